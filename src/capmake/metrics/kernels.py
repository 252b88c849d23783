"""The compiled loops of the n-gram engine, over flat integer arrays."""

from typing import NamedTuple

import numpy as np
from numba import njit

MAX_ORDER = 4
CIDER_SIGMA = 6.0


class Sentences(NamedTuple):
    words: np.ndarray  # the word ids of all sentences, concatenated
    offsets: np.ndarray  # [sentences + 1]


class Trie(NamedTuple):
    """Assigns an id to every n-gram of the references. A word's id is its unigram's, and longer n-grams follow."""

    vocabulary_size: int
    last_words: np.ndarray  # [n-grams - vocabulary_size], sorted among the children of one n-gram
    child_offsets: np.ndarray  # [n-grams + 1], into last_words
    order_ends: np.ndarray  # [MAX_ORDER], the first id after each order


class Postings(NamedTuple):
    """The count of each n-gram in each reference, sorted by item and then by n-gram."""

    offsets: np.ndarray  # [items + 1]
    ngrams: np.ndarray
    references: np.ndarray
    counts: np.ndarray


class ReferenceIndex(NamedTuple):
    trie: Trie
    postings: Postings
    item_offsets: np.ndarray  # [items + 1], the index of each item's first reference
    lengths: np.ndarray  # [references]
    norms: np.ndarray  # [references, MAX_ORDER], of the tf-idf vectors
    idf: np.ndarray  # [n-grams + 1]; the last is for n-grams that no reference has


@njit(cache=True)
def build_postings(
    ngrams: np.ndarray, offsets: np.ndarray, item_offsets: np.ndarray, document_count: int, frequencies: np.ndarray
) -> Postings:
    """Index `ngrams`, and add the document frequencies of the first `document_count` items to `frequencies`.

    `ngrams` is [MAX_ORDER, words], with -1 past the end of a sentence. `offsets` delimits the sentences.
    """
    capacity = np.count_nonzero(ngrams >= 0)
    postings = Postings(
        np.zeros(len(item_offsets), np.int64),
        np.empty(capacity, np.int32),
        np.empty(capacity, np.int32),
        np.zeros(capacity, np.int16),
    )
    size = 0
    for item in range(len(item_offsets) - 1):
        word_count = offsets[item_offsets[item + 1]] - offsets[item_offsets[item]]
        pairs = np.empty(MAX_ORDER * word_count, np.int64)  # the n-gram in the high 32 bits, the reference in the low
        pair_count = 0
        for reference in range(item_offsets[item], item_offsets[item + 1]):
            for position in range(offsets[reference], offsets[reference + 1]):
                for order in range(MAX_ORDER):
                    pairs[pair_count] = np.int64(ngrams[order, position]) << 32 | reference
                    pair_count += 1
        previous_pair = -1
        for pair in np.sort(pairs):
            if pair < 0:
                continue
            if pair != previous_pair:
                postings.ngrams[size] = pair >> 32
                postings.references[size] = pair & 0xFFFFFFFF
                size += 1
                if item < document_count and pair >> 32 != previous_pair >> 32:
                    frequencies[pair >> 32] += 1
            postings.counts[size - 1] += 1
            previous_pair = pair
        postings.offsets[item + 1] = size
    return postings


@njit(cache=True)
def compute_reference_norms(
    postings: Postings, idf: np.ndarray, order_ends: np.ndarray, reference_count: int
) -> np.ndarray:
    """Return the [references, MAX_ORDER] norms of the tf-idf vectors."""
    squared_norms = np.zeros((reference_count, MAX_ORDER))
    for posting in range(postings.offsets[-1]):
        ngram = postings.ngrams[posting]
        order = 0
        while ngram >= order_ends[order]:
            order += 1
        squared_norms[postings.references[posting], order] += (postings.counts[posting] * idf[ngram]) ** 2
    return np.sqrt(squared_norms)


@njit(cache=True)
def compare_captions(
    index: ReferenceIndex, captions: Sentences, item_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each caption's [CIDEr, CIDEr-D], BLEU's clipped match counts, and the closest reference length."""
    cider_scores = np.zeros((len(item_indices), 2))
    match_counts = np.zeros((len(item_indices), MAX_ORDER), np.int64)
    closest = np.zeros(len(item_indices), np.int64)
    for row, item in enumerate(item_indices):
        words = captions.words[captions.offsets[row] : captions.offsets[row + 1]]
        products, squared_norms = _compute_dot_products(index, words, item, match_counts[row])
        first_reference = index.item_offsets[item]
        closest[row] = index.lengths[first_reference]
        for reference in range(len(products)):
            length = index.lengths[first_reference + reference]
            if (abs(length - len(words)), length) < (abs(closest[row] - len(words)), closest[row]):
                closest[row] = length
            difference = max(length, 1) - max(len(words), 1)  # pycocoevalcap measures length in bigrams
            penalty = np.exp(-difference * difference / (2 * CIDER_SIGMA * CIDER_SIGMA))
            for order in range(MAX_ORDER):
                norms = np.sqrt(squared_norms[order]) * index.norms[first_reference + reference, order]
                if norms > 0:
                    weight = 10 / (norms * MAX_ORDER * len(products))
                    cider_scores[row, 0] += weight * products[reference, order, 0]
                    cider_scores[row, 1] += weight * products[reference, order, 1] * penalty
    return cider_scores, match_counts, closest


@njit(cache=True)
def _compute_dot_products(
    index: ReferenceIndex, words: np.ndarray, item: int, match_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the tf-idf dot products of `words`, [references, MAX_ORDER, plain and clipped], and their squared norms.

    Add BLEU's clipped matches to `match_counts`.
    """
    offsets, ngrams, references, counts = index.postings
    first_reference = index.item_offsets[item]
    end = offsets[item + 1]
    products = np.zeros((index.item_offsets[item + 1] - first_reference, MAX_ORDER, 2))
    squared_norms = np.zeros(MAX_ORDER)
    for position in range(len(words)):
        ngram = -1
        for order in range(min(MAX_ORDER, len(words) - position)):
            ngram = _find_child(index.trie, ngram, words[position + order], order)
            count = _count_at_first_occurrence(words, position, order + 1)
            weight = index.idf[ngram] * index.idf[ngram]
            squared_norms[order] += count * count * weight
            posting = _bisect_left(ngrams, offsets[item], end, ngram)
            max_count = 0
            while posting < end and ngrams[posting] == ngram:
                reference = references[posting] - first_reference
                products[reference, order, 0] += count * counts[posting] * weight
                products[reference, order, 1] += min(count, counts[posting]) * counts[posting] * weight
                max_count = max(max_count, counts[posting])
                posting += 1
            match_counts[order] += min(count, max_count)
    return products, squared_norms


@njit(cache=True)
def _find_child(trie: Trie, ngram: int, word: int, order: int) -> int:
    """Return the id of `ngram`, which has `order` words, followed by `word`; or -1 if no reference has that."""
    if word >= trie.vocabulary_size or (order and ngram < 0):
        return -1
    if not order:
        return word
    end = trie.child_offsets[ngram + 1]
    child = _bisect_left(trie.last_words, trie.child_offsets[ngram], end, word)
    if child < end and trie.last_words[child] == word:
        return trie.vocabulary_size + child
    return -1


@njit(cache=True)
def _count_at_first_occurrence(words: np.ndarray, position: int, length: int) -> int:
    """Count the occurrences of the n-gram at `position`. Return 0 if it occurs earlier, so that each counts once."""
    count = 0
    for start in range(len(words) - length + 1):
        matched_length = 0
        while matched_length < length and words[start + matched_length] == words[position + matched_length]:
            matched_length += 1
        if matched_length == length:
            if start < position:
                return 0
            count += 1
    return count


@njit(cache=True)
def _bisect_left(values: np.ndarray, low: int, high: int, target: int) -> int:
    while low < high:
        middle = (low + high) >> 1
        if values[middle] < target:
            low = middle + 1
        else:
            high = middle
    return low
