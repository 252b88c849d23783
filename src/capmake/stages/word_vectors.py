"""Write a vector for each vocabulary word, computed from a language model's subword embeddings."""

from pathlib import Path

import numpy as np
import safetensors.numpy

from capmake.errors import CapmakeError
from capmake.text.subwords import encode_gpt2_word, load_tokenizer
from capmake.utils.files import write_bytes
from capmake.utils.revisions import get_results_directory, pin_weights
from capmake.utils.weights import AUTO, find_file

EMBEDDINGS_KEY = "wte.weight"


def extract_word_vectors(weights: str, vocabulary: Path, output_path: Path) -> None:
    """Write each word's mean subword embedding as [words, dim] principal components, by decreasing variance."""
    weights = pin_weights(weights, AUTO, get_results_directory(output_path))
    embeddings = _read_embeddings(weights)
    word_means = []
    for word in load_tokenizer(vocabulary).words:
        word_means.append(embeddings[encode_gpt2_word(weights, word)].mean(0, float))
    vectors = np.stack(word_means)
    vectors -= vectors.mean(0)
    principal_axes = np.linalg.eigh(vectors.T @ vectors).eigenvectors[:, ::-1]
    components = (vectors @ principal_axes).astype(np.float32)
    write_bytes(output_path, safetensors.numpy.save({"vectors": components}))


def _read_embeddings(weights: str) -> np.ndarray:
    """Read the [subwords, dim] embedding table of the GPT-2 `weights`."""
    with safetensors.safe_open(find_file(weights, "model.safetensors"), "np") as file:
        for key in file.keys():  # noqa: SIM118 (it is not a dict)
            if key.endswith(EMBEDDINGS_KEY):
                return file.get_tensor(key)
    raise CapmakeError(f"word_vectors: {weights} is not built like GPT-2; it has no {EMBEDDINGS_KEY}")
