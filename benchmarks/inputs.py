"""Generate seeded captions and features, and make untrained models emit captions of the same distribution."""

from __future__ import annotations

import pickle
from collections import defaultdict
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor, nn

    from benchmarks.measure import WorkloadConfig

VOCABULARY_SIZE = 9500
LSTM_VOCABULARY_SIZE = 9956
REGION_COUNT = 36
SAMPLES_PER_ITEM = 5
MAX_WORDS = 20
XE_BATCH_COUNT = 32
FIRST_WORD_ID = 4  # lower ids are special tokens in capmake or in a peer
ZIPF_EXPONENT = 1.3  # gives the most frequent word about the probability that a trained model assigns to it
# The probability that a caption ends after n words, given that it has n. Captions have 8 to 16 words, 10.5 on average.
END_PROBABILITIES = np.array([0] * 8 + [0.15, 0.25, 0.33, 0.38, 0.4, 0.4, 0.4, 0.4, 1])

Caption = list[int]


class Items(NamedTuple):
    features: np.ndarray  # [items, tokens, dim]
    references: list[list[Caption]]
    vocabulary_size: int


def compute_word_probabilities(vocabulary_size: int) -> np.ndarray:
    """Compute a Zipf distribution over the word ids."""
    ranks = np.arange(1, vocabulary_size - FIRST_WORD_ID + 1)
    weights = np.concatenate([np.full(FIRST_WORD_ID, 1e-12), ranks**-ZIPF_EXPONENT])
    return weights / weights.sum()


def generate_captions(
    item_count: int, captions_per_item: int, vocabulary_size: int = VOCABULARY_SIZE, seed: int = 0
) -> list[list[Caption]]:
    rng = np.random.default_rng(seed)
    shape = (item_count, captions_per_item, len(END_PROBABILITIES))
    lengths = (rng.random(shape) < END_PROBABILITIES).argmax(2)
    word_ids = rng.choice(vocabulary_size, shape, p=compute_word_probabilities(vocabulary_size))
    captions = []
    for item_ids, item_lengths in zip(word_ids, lengths, strict=True):
        captions.append([ids[:length].tolist() for ids, length in zip(item_ids, item_lengths, strict=True)])
    return captions


def generate_items(row: str, setting: WorkloadConfig) -> Items:
    """Generate the batch of the benchmark row `row`."""
    if row.endswith("lstm"):
        shape = (setting.items or 128, 1, 4096)
        vocabulary_size = setting.words or LSTM_VOCABULARY_SIZE
    else:
        shape = (setting.items or 10, setting.regions or REGION_COUNT, 2048)
        vocabulary_size = setting.words or VOCABULARY_SIZE
    captions_per_item = 1 if row == "xe_lstm" else 5
    features = np.random.default_rng(0).random(shape, np.float32)
    return Items(features, generate_captions(shape[0], captions_per_item, vocabulary_size), vocabulary_size)


def generate_reference_batches(row: str, items: Items) -> list[list[list[Caption]]]:
    """Generate the references of successive steps. Under XE they vary, since they determine the tensor shapes."""
    if not row.startswith("xe"):
        return [items.references]
    item_count = len(items.references)
    captions_per_item = len(items.references[0])
    seeds = range(XE_BATCH_COUNT)
    return [generate_captions(item_count, captions_per_item, items.vocabulary_size, seed) for seed in seeds]


def generate_reward_inputs() -> tuple[list[list[Caption]], list[Caption]]:
    """Generate the references of 5,000 items, and samples for the first 128."""
    samples = generate_captions(128, SAMPLES_PER_ITEM, seed=1)
    return generate_captions(5000, 5), list(chain.from_iterable(samples))


def format_caption(caption: Caption) -> str:
    return " ".join(f"w{word_id}" for word_id in caption)


def write_frequencies(references: list[list[str]], output_path: Path) -> None:
    """Write the peers' cache of document frequencies."""
    counts: dict[tuple[str, ...], float] = defaultdict(float)
    for captions in references:
        for ngram in _collect_ngrams(captions):
            counts[ngram] += 1
    output_path.parent.mkdir(exist_ok=True)
    output_path.write_bytes(pickle.dumps({"document_frequency": counts, "ref_len": len(references)}))


def _collect_ngrams(captions: list[str]) -> set[tuple[str, ...]]:
    ngrams = set()
    for caption in captions:
        words = caption.split()
        for order in range(1, 5):
            for offset in range(len(words) - order + 1):
                ngrams.add(tuple(words[offset : offset + order]))
    return ngrams


def imitate_reference_distribution(encoder: nn.Module, output: nn.Linear, end_id: int, first_step: int = 0) -> None:
    """Set the bias of `output` to the word distribution, and its end logit by the steps since `encoder` last ran.

    With random weights alone, a caption would never end.
    """
    import torch

    output.bias.data.copy_(torch.from_numpy(np.log(compute_word_probabilities(output.out_features))))
    end_log_odds = np.log(END_PROBABILITIES.clip(1e-12) / (1 - END_PROBABILITIES).clip(1e-12))
    step = 0

    def reset_step(*_: object) -> None:
        nonlocal step
        step = first_step

    def set_end_logit(_: object, __: object, logits: Tensor) -> None:
        nonlocal step
        logits.data[..., end_id] = end_log_odds[np.clip(step, 0, len(end_log_odds) - 1)]
        step += 1

    encoder.register_forward_hook(reset_step)
    output.register_forward_hook(set_end_logit)
