"""Document frequencies by n-gram hash, so that a model directory can store them without the training text."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import safetensors.numpy

from capmake.metrics.kernels import Trie
from capmake.utils.files import write_bytes

HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # odd, so multiplying by it loses no bits
BUCKET_BOUNDARIES = np.arange(1, 16, dtype=np.uint64) << np.uint64(60)  # keys are counted by bucket, to bound memory


class Frequencies(NamedTuple):
    """The field names are the keys of the stored file."""

    keys: np.ndarray  # uint64, ascending: hashes of the n-grams that occur in several documents
    counts: np.ndarray
    documents: int

    @classmethod
    def from_sorted_keys(cls, key_arrays: Iterable[np.ndarray], document_count: int) -> Self:
        """Count the keys of `key_arrays`, which are sorted and have a key once per document with that n-gram."""
        bucketed_arrays = [np.split(array, array.searchsorted(BUCKET_BOUNDARIES)) for array in key_arrays]
        keys = []
        counts = []
        for bucket in zip(*bucketed_arrays, strict=True):
            bucket_keys, bucket_counts = np.unique(np.concatenate(bucket), return_counts=True)
            is_repeated = bucket_counts > 1  # CIDEr weights an n-gram of one document as it does an unseen n-gram
            keys.append(bucket_keys[is_repeated])
            counts.append(bucket_counts[is_repeated].astype(np.int32))
        return cls(np.concatenate(keys), np.concatenate(counts), document_count)

    def get_counts(self, keys: np.ndarray) -> np.ndarray:
        """Return the document frequency of each of `keys`, or 0 if it is not stored."""
        if not len(self.keys):
            return np.zeros(len(keys), np.int32)
        indices = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[indices] == keys, self.counts[indices], 0)

    def save(self, path: Path) -> None:
        write_bytes(path, safetensors.numpy.save({key: np.asarray(value) for key, value in self._asdict().items()}))

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays = safetensors.numpy.load_file(path)
        return cls(arrays["keys"], arrays["counts"], int(arrays["documents"]))


def hash_ngrams(trie: Trie, words: Iterable[str]) -> np.ndarray:
    """Return a hash of each n-gram of `trie`. It depends only on the n-gram's words; `words` are in order of id."""
    digests = b"".join(hashlib.blake2b(word.encode(), digest_size=8).digest() for word in words)
    word_hashes = np.frombuffer(digests, "<u8")
    keys = np.zeros(trie.order_ends[-1], np.uint64)
    keys[: len(word_hashes)] = word_hashes
    prefixes = np.repeat(np.arange(len(keys)), np.diff(trie.child_offsets))
    for start, end in zip(trie.order_ends[:-1], trie.order_ends[1:], strict=True):
        children = slice(start - trie.vocabulary_size, end - trie.vocabulary_size)
        keys[start:end] = keys[prefixes[children]] * HASH_MULTIPLIER + keys[trie.last_words[children]]
    return keys
