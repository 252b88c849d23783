"""Size the recommended recipe for the amount and the kind of training data."""

from collections import Counter
from math import ceil, inf
from typing import Any, NamedTuple

from capmake.data.listing import IMAGE_EXTENSIONS
from capmake.text.normalization import is_mostly_unspaced, tokenize_captions

MAX_SAMPLED_CAPTIONS = 50_000
MAX_UNKNOWN_FRACTION = 0.03  # of the training words
MAX_THRESHOLD = 4
ENGLISH_WORDS = {"the", "and", "with", "this", "are"}
MIN_ENGLISH_FRACTION = 0.01
MAX_STORE_BYTES = 8e9
TOKEN_BYTES = 4 * 384
SMALL_DATASET_ITEMS = 3000
SMALL_DATASET_STEPS, LARGE_DATASET_STEPS = 350, 1100
MIN_EPOCHS, MAX_EPOCHS = 4, 10


class ModelSize(NamedTuple):
    max_captions: float
    hidden_dim: int
    feedforward_dim: int
    layer_count: int
    ensemble_size: int


MODEL_SIZES = [
    ModelSize(3_000, 128, 256, 2, 2),
    ModelSize(100_000, 192, 512, 2, 2),
    ModelSize(1_000_000, 384, 1536, 3, 1),
    ModelSize(inf, 512, 2048, 6, 1),
]


def fit_recipe(training_captions: dict[str, list[str]]) -> dict[str, Any]:
    """Return the variables of config.yaml.jinja for `training_captions`, which are keyed by media path."""
    captions: list[str] = []
    video_count = 0
    for path, item_captions in training_captions.items():
        captions += filter(str.strip, item_captions)
        extension = path.rpartition(".")[2].lower()
        if extension == "gif" or extension not in IMAGE_EXTENSIONS:
            video_count += 1
    item_count = len(training_captions)
    return {
        "item_count": item_count,
        "caption_count": len(captions),
        "is_video": 2 * video_count > item_count,
        "grid_size": _choose_grid_size(item_count),
        **_fit_text_settings(captions),
        **_fit_training_settings(item_count, len(captions)),
    }


def _fit_text_settings(captions: list[str]) -> dict[str, Any]:
    sample = captions[:: ceil(len(captions) / MAX_SAMPLED_CAPTIONS)]
    is_unspaced = is_mostly_unspaced(sample)
    word_counts: Counter[str] = Counter()
    lengths = []
    for tokens in tokenize_captions(sample, "characters" if is_unspaced else "words"):
        words = tokens.split()
        word_counts.update(words)
        lengths.append(len(words))
    english_count = sum(word_counts[word] for word in ENGLISH_WORDS)
    is_english = english_count > MIN_ENGLISH_FRACTION * word_counts.total()

    if is_unspaced:
        tokenizer = "characters"
    elif is_english:
        tokenizer = "ptb"
    else:
        tokenizer = "words"
    threshold = MAX_THRESHOLD
    if len(sample) == len(captions):
        threshold = _choose_threshold(word_counts)
    length_p95 = sorted(lengths)[int(0.95 * len(lengths))]
    return {
        "tokenizer": tokenizer,
        "is_english": is_english,
        "threshold": threshold,
        "max_words": _clamp_value(length_p95 + 1, 20, 200),
    }


def _fit_training_settings(item_count: int, caption_count: int) -> dict[str, Any]:
    size = next(size for size in MODEL_SIZES if caption_count <= size.max_captions)
    if item_count < SMALL_DATASET_ITEMS:
        target_steps, dropout, feature_dropout = SMALL_DATASET_STEPS, 0.2, 0.3
    else:
        target_steps, dropout, feature_dropout = LARGE_DATASET_STEPS, 0.15, 0.1
    captions_per_item = _clamp_value(round(caption_count / item_count), 1, 5)
    max_batch_size = 32 if caption_count < 100_000 else 128
    batch_size = _clamp_value(item_count // 20, 2, max_batch_size)
    captions_per_step = batch_size * captions_per_item
    epoch_count = _clamp_value(round(target_steps * captions_per_step / caption_count), MIN_EPOCHS, MAX_EPOCHS)
    step_count = epoch_count * caption_count // captions_per_step
    return {
        "model": {
            "hidden": size.hidden_dim,
            "feedforward": size.feedforward_dim,
            "layers": size.layer_count,
            "heads": max(4, size.hidden_dim // 64),
            "dropout": dropout,
            "feature_dropout": feature_dropout,
        },
        "ensemble_size": size.ensemble_size,
        "batch_size": batch_size,
        "captions_per_item": captions_per_item,
        "epoch_count": epoch_count,
        "learning_rate": round(min(0.004, 0.768 / size.hidden_dim), 4),
        "warmup_steps": _clamp_value(step_count // 20, 1, 1000),
    }


def _clamp_value(value: int, minimum: int, maximum: int) -> int:
    return min(max(value, minimum), maximum)


def _choose_grid_size(item_count: int) -> int:
    """Return the largest grid whose features fit in MAX_STORE_BYTES."""
    for grid_size in (16, 8, 4):
        if item_count * grid_size**2 * TOKEN_BYTES < MAX_STORE_BYTES:
            return grid_size
    return 2


def _choose_threshold(word_counts: Counter[str]) -> int:
    """Return the highest vocabulary threshold that leaves at most MAX_UNKNOWN_FRACTION of the words unknown."""
    for threshold in range(MAX_THRESHOLD, 1, -1):
        unknown_count = sum(count for count in word_counts.values() if count < threshold)
        if unknown_count <= MAX_UNKNOWN_FRACTION * word_counts.total():
            return threshold
    return 1
