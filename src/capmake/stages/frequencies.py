"""The frequencies stage: counts the training items that have each n-gram, for consensus decoding's idf weights."""

from math import ceil
from pathlib import Path

from capmake.data.splits import load_split
from capmake.metrics.ngrams import count_documents

MAX_CAPTIONS = 500_000  # more would hardly change the weights, and every model directory holds a copy


def count_frequencies(frame_index: Path, captions: Path, output_path: Path) -> None:
    """Write the document frequencies of the training split, subsampled to about MAX_CAPTIONS, to `output_path`."""
    references = load_split(frame_index, captions, "train").references
    stride = ceil(sum(map(len, references)) / MAX_CAPTIONS)
    count_documents(references[::stride]).save(output_path)
