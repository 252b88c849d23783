"""The n-gram engine: indexes references once, then computes CIDEr, CIDEr-D and BLEU's counts for any batch."""

from collections.abc import Iterable, Sequence
from itertools import batched, chain, repeat
from typing import NamedTuple

import numpy as np

from capmake.metrics import kernels
from capmake.metrics.frequencies import Frequencies, hash_ngrams
from capmake.metrics.kernels import MAX_ORDER, ReferenceIndex, Sentences, Trie

ITEMS_PER_PART = 50_000


def compute_offsets(groups: Sequence[Sequence[object]]) -> np.ndarray:
    """Return the [groups + 1] start offsets of `groups` in their concatenation."""
    return np.cumsum([0, *map(len, groups)], dtype=np.int64)


class Corpus:
    """Every item's references as word ids."""

    def __init__(self, references: Sequence[Sequence[str]], separator: str | None = None) -> None:
        self.word_ids: dict[str, int] = {}
        self.item_offsets = compute_offsets(references)
        words = []
        offsets = [0]
        for sentence in chain.from_iterable(references):
            words += [self.word_ids.setdefault(word, len(self.word_ids)) for word in sentence.split(separator)]
            offsets.append(len(words))
        self.sentences = Sentences(np.array(words, np.int32), np.array(offsets, np.int64))

    def encode_captions(self, captions: Sequence[Sequence[str]]) -> Sentences:
        """Convert `captions` to ids. A word that no reference has gets a new id, so that its repeats still count."""
        words = list(chain.from_iterable(captions))
        ids = np.fromiter(map(self.word_ids.get, words, repeat(-1)), np.int32, len(words))
        unknown_ids: dict[str, int] = {}
        for position in np.flatnonzero(ids < 0).tolist():
            ids[position] = unknown_ids.setdefault(words[position], len(self.word_ids) + len(unknown_ids))
        return Sentences(ids, compute_offsets(captions))

    def validate_item_indices(self, item_indices: np.ndarray, caption_count: int) -> np.ndarray:
        """Return `item_indices` as int64, or raise IndexError. The kernels do no bounds checks."""
        item_indices = np.array(item_indices, np.int64)
        item_count = len(self.item_offsets) - 1
        if len(item_indices) != caption_count or not ((item_indices >= 0) & (item_indices < item_count)).all():
            raise IndexError(f"item_indices must have {caption_count} values in [0, {item_count})")
        return item_indices


class NgramStatistics(NamedTuple):
    """One row per caption. The scores of any subset follow from its rows alone."""

    cider: np.ndarray
    cider_d: np.ndarray
    bleu_counts: np.ndarray  # [captions, 2 * MAX_ORDER + 2]: matches, n-grams, length, closest reference length


class NgramEngine:
    def __init__(
        self,
        references: Sequence[Sequence[str]],
        document_count: int | None = None,
        frequencies: Frequencies | None = None,
    ) -> None:
        """Index `references`. Without `frequencies`, count them in the first `document_count` items, by default all."""
        document_count = document_count or len(references)
        corpus = Corpus(references)
        offsets = corpus.sentences.offsets
        trie, ngrams = _build_trie(corpus)
        counts = np.zeros(trie.order_ends[-1] + 1, np.int32)
        postings = kernels.build_postings(ngrams, offsets, corpus.item_offsets, document_count, counts)
        if frequencies:
            counts[:-1] = frequencies.get_counts(hash_ngrams(trie, corpus.word_ids))
            document_count = frequencies.documents
        idf = np.log(document_count) - np.log(np.maximum(counts, 1))
        norms = kernels.compute_reference_norms(postings, idf, trie.order_ends, len(offsets) - 1)
        self._corpus = corpus
        self._index = ReferenceIndex(trie, postings, corpus.item_offsets, np.diff(offsets), norms, idf)

    def compare_captions(self, item_indices: np.ndarray, captions: Sequence[Sequence[str]]) -> NgramStatistics:
        """Compare `captions[i]`, a list of words, with the references of item `item_indices[i]`."""
        item_indices = self._corpus.validate_item_indices(item_indices, len(captions))
        sentences = self._corpus.encode_captions(captions)
        cider_scores, match_counts, closest_lengths = kernels.compare_captions(self._index, sentences, item_indices)
        lengths = np.diff(sentences.offsets)
        ngram_counts = np.maximum(0, lengths[:, None] - np.arange(MAX_ORDER))
        bleu_counts = np.column_stack([match_counts, ngram_counts, lengths, closest_lengths])
        return NgramStatistics(cider_scores[:, 0], cider_scores[:, 1], bleu_counts)

    def compute_agreement(self) -> np.ndarray:
        """Return each reference's CIDEr-D against the other references of its item."""
        item_sizes = np.diff(self._corpus.item_offsets)
        item_indices = np.repeat(np.arange(len(item_sizes)), item_sizes)
        cider_scores, _, _ = kernels.compare_captions(self._index, self._corpus.sentences, item_indices)
        self_similarities = 10 * (self._index.norms > 0).mean(1)
        reference_counts = item_sizes[item_indices]
        return (cider_scores[:, 1] * reference_counts - self_similarities) / np.maximum(1, reference_counts - 1)


def count_documents(references: Iterable[Sequence[str]]) -> Frequencies:
    """Count document frequencies in parts, so that memory holds little more than one hash per item and n-gram."""
    key_arrays = []
    document_count = 0
    for items in batched(references, ITEMS_PER_PART):
        corpus = Corpus(items)
        trie, ngrams = _build_trie(corpus)
        counts = np.zeros(trie.order_ends[-1], np.int32)
        kernels.build_postings(ngrams, corpus.sentences.offsets, corpus.item_offsets, len(items), counts)
        key_arrays.append(np.sort(hash_ngrams(trie, corpus.word_ids).repeat(counts)))
        document_count += len(items)
    return Frequencies.from_sorted_keys(key_arrays, document_count)


def _build_trie(corpus: Corpus) -> tuple[Trie, np.ndarray]:
    """Return the trie of `corpus`, and the [MAX_ORDER, words] ids of the n-grams that start at each word."""
    words, offsets = corpus.sentences
    vocabulary_size = max(1, len(corpus.word_ids))
    remaining_lengths = np.repeat(offsets[1:], np.diff(offsets)) - np.arange(len(words))
    ngrams = np.full((MAX_ORDER, len(words)), -1, np.int32)
    ngrams[0] = words
    keys = []
    order_ends = [vocabulary_size]
    for order in range(1, MAX_ORDER):
        positions = np.flatnonzero(remaining_lengths > order)
        # A key is a prefix's id and one more word, so sorting makes each prefix's children contiguous.
        prefixes = ngrams[order - 1, positions].astype(np.int64)
        unique_keys, ranks = np.unique(prefixes * vocabulary_size + words[positions + order], return_inverse=True)
        ngrams[order, positions] = order_ends[-1] + ranks
        keys.append(unique_keys)
        order_ends.append(order_ends[-1] + len(unique_keys))
    prefixes, last_words = np.divmod(np.concatenate(keys), vocabulary_size)
    child_offsets = np.searchsorted(prefixes, np.arange(order_ends[-1] + 1))
    return Trie(vocabulary_size, last_words.astype(np.int32), child_offsets, np.array(order_ends)), ngrams
