"""Detect captions that cannot match their references because of their language or their word segmentation."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from capmake.config.metric_names import TokenizerName
from capmake.errors import CapmakeError
from capmake.text.normalization import describe_unsegmented_text, is_mostly_unspaced, uses_unspaced_script

log = logging.getLogger(__name__)

MIN_SHARED_WORD_FRACTION = 0.1  # related languages share a few words, such as `man` and `park`
MAX_BOUNDARY_MISMATCH_FRACTION = 0.2  # with 1.5 characters per word, spacing by character changes a third of the pairs


def check_word_overlap(
    references: Sequence[Sequence[str]], captions: Sequence[str], tokenizer_name: TokenizerName, system_name: str
) -> None:
    """Refuse `captions` that are segmented differently from `references`, and warn if they share almost no word.

    Both are tokenized, with one caption for each item.
    """
    if tokenizer_name != "characters":
        _check_segmentation(references, captions, system_name)
    common_words = _find_common_words(references)
    common_count = 0
    uncommon_count = 0
    shared_count = 0
    for texts, caption in zip(references, captions, strict=True):
        words = set(caption.split())
        uncommon_words = words - common_words
        common_count += len(words) - len(uncommon_words)
        uncommon_count += len(uncommon_words)
        shared_count += len(uncommon_words & _collect_words(texts))
    if common_count > uncommon_count:  # templated text, in the references' language
        return
    shared_fraction = shared_count / max(uncommon_count, 1)
    if shared_fraction < MIN_SHARED_WORD_FRACTION:
        log.warning(
            "%s: the captions and their references share almost no word (%.1f%% of the captions' words, without those "
            "that most references have). Check that they are in the same language and that the ids match.",
            system_name,
            100 * shared_fraction,
        )


def _find_common_words(references: Sequence[Sequence[str]]) -> set[str]:
    """Return the words that occur in the references of several items, and of more than half of them."""
    item_counts: Counter[str] = Counter()
    for texts in references:
        item_counts.update(_collect_words(texts))
    return {word for word, count in item_counts.items() if count > max(1, len(references) / 2)}


def _collect_words(texts: Sequence[str]) -> set[str]:
    return set(" ".join(texts).split())


def _check_segmentation(references: Sequence[Sequence[str]], captions: Sequence[str], system_name: str) -> None:
    """Raise CapmakeError if both sides use a script without spaces, and their word boundaries are not comparable."""
    reference_texts = [text for texts in references for text in texts]
    if not (uses_unspaced_script(reference_texts) and uses_unspaced_script(captions)):
        return
    if is_mostly_unspaced(captions) or _are_single_unknown_words(captions, reference_texts):
        raise CapmakeError(f"{system_name}: {describe_unsegmented_text(captions)}")
    if is_mostly_unspaced(reference_texts):
        raise CapmakeError(f"The references of {system_name}: {describe_unsegmented_text(reference_texts)}")

    # Compare at character level: where both sides have the same two characters, they should agree on the space.
    match_count = 0
    mismatches = []
    for texts, caption in zip(references, captions, strict=True):
        reference_pairs: set[tuple[str, str, bool]] = set()
        for text in texts:
            reference_pairs.update(_iterate_character_pairs(text))
        for left, right, has_space in _iterate_character_pairs(caption):
            if (left, right, has_space) in reference_pairs:
                match_count += 1
            elif (left, right, not has_space) in reference_pairs:
                mismatches.append(caption)
    mismatch_fraction = len(mismatches) / max(1, match_count + len(mismatches))
    if len(mismatches) > 1 and mismatch_fraction > MAX_BOUNDARY_MISMATCH_FRACTION:
        raise CapmakeError(
            f"{system_name}: captions such as {mismatches[0][:40]!r} are segmented differently from their references "
            f"({mismatch_fraction:.0%} of the shared character pairs). Choose the tokeniser `characters`."
        )


def _iterate_character_pairs(text: str) -> Iterator[tuple[str, str, bool]]:
    """Yield each two consecutive non-ASCII characters of `text`, and whether a space separates them."""
    characters = []
    for word in text.split():
        for position, character in enumerate(word):
            characters.append((character, position == 0))
    for (left, _), (right, starts_word) in pairwise(characters):
        if not (left.isascii() or right.isascii()):
            yield left, right, starts_word


def _are_single_unknown_words(captions: Sequence[str], reference_texts: Sequence[str]) -> bool:
    """Tell whether most `captions` are one word that no reference has, as a short unsegmented caption is."""
    vocabulary = _collect_words(reference_texts)
    match_count = sum(1 for caption in captions if " " not in caption and caption not in vocabulary)
    return 2 * match_count > len(captions)
