"""The inputs of a training run."""

from dataclasses import dataclass
from pathlib import Path

from capmake.data.splits import Split
from capmake.features.store import StoredFeatures
from capmake.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class TrainingInputs:
    train: Split
    val: Split
    vocabulary: Tokenizer
    features: list[StoredFeatures]
    start_weights: Path | None
    word_vectors: Path | None = None
