"""Write the subwords of a language model that the training captions use."""

import math
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from capmake.data.splits import load_split
from capmake.errors import CapmakeError
from capmake.text.subwords import (
    SubwordSource,
    SubwordTokenizer,
    encode_gpt2_word,
    load_gpt2_tokenizer,
    save_tokenizer,
)
from capmake.utils.files import compute_file_digest
from capmake.utils.revisions import get_results_directory, pin_weights
from capmake.utils.weights import AUTO, find_file, find_weights, read_config

REQUIRED_GPT2_SETTINGS = {
    "activation_function": "gelu_new",
    "layer_norm_epsilon": 1e-5,
    "scale_attn_weights": True,
    "model_type": "gpt2",
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}
TOKEN_BUDGET_FACTOR = 1.5  # relative to the training captions' mean subword count per word


def select_subwords(weights: str, frame_index: Path, captions: Path, output_path: Path) -> None:
    """Write the subwords of the GPT-2 `weights` that occur in the training split to `output_path`."""
    weights = pin_weights(weights, AUTO, get_results_directory(output_path))
    config = _read_gpt2_config(weights)
    word_counts: Counter[str] = Counter()
    for references in load_split(frame_index, captions, "train").references:
        word_counts.update(" ".join(references).split())
    used_ids: set[int] = set()
    subword_count = 0
    for word, count in word_counts.items():
        gpt2_ids = encode_gpt2_word(weights, word)
        used_ids.update(gpt2_ids)
        subword_count += count * len(gpt2_ids)
    subwords_per_word = subword_count / word_counts.total()
    source = SubwordSource(
        weights=weights,
        sha256=compute_file_digest(find_weights(weights, AUTO)),
        shape=_get_shape(config),
        end=config["eos_token_id"],
        pieces=_get_subwords(weights, sorted(used_ids)),
        ids_per_word=math.ceil(TOKEN_BUDGET_FACTOR * subwords_per_word),
    )
    save_tokenizer(SubwordTokenizer(source), output_path)


def _read_gpt2_config(weights: str) -> dict[str, Any]:
    """Read the `config.json` of `weights`, and raise CapmakeError for an architecture other than GPT-2's."""
    config = read_config(find_file(weights, "config.json"))
    for key, expected in REQUIRED_GPT2_SETTINGS.items():
        if config.get(key, expected) != expected:
            raise CapmakeError(f"{weights} is not built like GPT-2: its `{key}` is {config[key]}, not {expected}")
    return config


def _get_shape(config: dict[str, Any]) -> dict[str, int]:
    return {
        "hidden": config["n_embd"],
        "layers": config["n_layer"],
        "heads": config["n_head"],
        "feedforward": config.get("n_inner") or 4 * config["n_embd"],
        "positions": config["n_positions"],
    }


def _get_subwords(weights: str, gpt2_ids: Iterable[int]) -> dict[int, str]:
    """Return the bytes of each of `gpt2_ids` as Latin-1 text. GPT-2 stores bytes as printable characters."""
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    bytes_by_code_point = {ord(character): byte for byte, character in bytes_to_unicode().items()}
    tokenizer = load_gpt2_tokenizer(weights)
    return {gpt2_id: tokenizer.id_to_token(gpt2_id).translate(bytes_by_code_point) for gpt2_id in gpt2_ids}
