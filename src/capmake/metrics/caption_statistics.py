"""Text statistics of a set of captions. They reveal reward hacking while the metric scores still rise."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

# The statistics that reward hacking raises, each with the phrase that describes it in messages.
REWARD_HACKING_STATISTICS = {"repeating": "repeat a phrase", "bad_endings": "end badly"}


class CaptionStatistics(NamedTuple):
    """The field names are columns of `scores.csv`."""

    words: float  # the mean caption length
    repeating: float  # the fraction of captions that repeat a trigram
    bad_endings: float
    distinct: float
    novel: float  # the fraction of captions that equal no training caption
    vocabulary: int  # the number of distinct words
    div_1: float
    div_2: float


def compute_caption_statistics(
    captions: Sequence[str], bad_endings: Collection[str], training_captions: Collection[str]
) -> CaptionStatistics:
    """Compute the statistics of tokenized `captions`. An empty caption counts as a bad ending."""
    word_count = 0
    repeating_count = 0
    bad_ending_count = 0
    novel_count = 0
    vocabulary = set()
    for caption in captions:
        words = caption.split()
        word_count += len(words)
        vocabulary.update(words)
        trigrams = _list_ngrams(words, 3)
        if len(set(trigrams)) < len(trigrams):
            repeating_count += 1
        if not words or words[-1] in bad_endings:
            bad_ending_count += 1
        if caption not in training_captions:
            novel_count += 1
    return CaptionStatistics(
        words=word_count / len(captions),
        repeating=repeating_count / len(captions),
        bad_endings=bad_ending_count / len(captions),
        distinct=len(set(captions)) / len(captions),
        novel=novel_count / len(captions),
        vocabulary=len(vocabulary),
        div_1=compute_diversity(captions, 1),
        div_2=compute_diversity(captions, 2),
    )


def compute_max_standard_error(item_count: int) -> float:
    """Return the largest standard error of a fraction that is measured on `item_count` items."""
    return 0.5 / item_count**0.5


def compute_diversity(captions: Sequence[str], order: int) -> float:
    """Compute Div-n (Shetty et al., 2017): the number of distinct n-grams of `order` over the number of words."""
    ngrams = set()
    word_count = 0
    for caption in captions:
        words = caption.split()
        ngrams.update(_list_ngrams(words, order))
        word_count += len(words)
    return len(ngrams) / max(1, word_count)


def _list_ngrams(words: list[str], order: int) -> list[tuple[str, ...]]:
    shifted_words = [words[start:] for start in range(order)]
    return list(zip(*shifted_words, strict=False))
