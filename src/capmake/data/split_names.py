"""Recognize the names of splits in cell values, headings and path components."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from functools import lru_cache

SPLIT_SPELLINGS = {
    **dict.fromkeys(["train", "training", "restval"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev", "eval", "evaluation"], "val"),
    **dict.fromkeys(["test", "testing", "holdout", "heldout"], "test"),
}
# Words that can accompany a split's name without changing its meaning: `test_images`, but not `test_tubes`.
QUALIFIER = (
    "(?:image|img|photo|picture|pic|frame|video|clip|file|set|subset|split|dataset|sample|caption|shard|part)s?"
    "|data|media|raw|public|private|final|[a-z]"
)
SPLIT_WORD = re.compile(rf"({'|'.join(SPLIT_SPELLINGS)}|trainval)(?:(?![a-z]$)(?:{QUALIFIER}))?")


def get_most_held_out(splits: Iterable[str | None]) -> str | None:
    """Resolve conflicting evidence toward `test`, then `val`, so that held-out items stay out of training."""
    present_splits = set(splits)
    for split in ("test", "val", "train"):
        if split in present_splits:
            return split
    return None


@lru_cache(maxsize=4096)
def parse_name(name: str) -> tuple[frozenset[str], tuple[str, ...]]:
    """Return the splits that `name` mentions, and its words that are neither splits, qualifiers nor numbers."""
    spaced_name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name)).casefold()
    spaced_name = re.sub(r"\b(hold|held)[ _-]out", r"\1out", spaced_name)
    splits, other_words = set(), []
    for word in re.findall(r"[^\W\d_]+", spaced_name):
        match = SPLIT_WORD.fullmatch(word)
        if match and match[1] == "trainval":
            splits |= {"train", "val"}
        elif match:
            splits.add(SPLIT_SPELLINGS[match[1]])
        elif not re.fullmatch(QUALIFIER, word):
            other_words.append(word)
    return frozenset(splits), tuple(other_words)


def combine_splits(splits: frozenset[str]) -> str | None:
    """Map `trainval` to train and `test-dev` to test. `train_test` names no single split."""
    if {"train", "test"} <= splits:
        return None
    if "train" in splits:
        return "train"
    return get_most_held_out(splits)


def parse_split(name: str) -> str | None:
    """Return the split that all of `name` denotes, as `Validation`, `train2017` and `test_images` do."""
    splits, other_words = parse_name(name)
    if other_words:
        return None
    return combine_splits(splits)


def find_split_word(name: str) -> str | None:
    """Return the only split that `name` mentions among any other words, as in `Flickr_8k.devImages.txt`."""
    splits, _ = parse_name(name)
    if "train" in splits and len(splits) > 1:
        return None
    return get_most_held_out(splits)


def parse_sibling_splits(names: Collection[str]) -> dict[str, str]:
    """Return the split of each of `names` that has one. They are a column's values, or sibling directories.

    Beside a plain `train`, a split word among other words is enough, as in `test_unseen`.
    """
    has_train = "train" in map(parse_split, names)
    splits_by_name = {}
    for name in names:
        split = parse_split(name)
        if split is None and has_train and find_split_word(name) != "train":  # `train_station` is a class
            split = find_split_word(name)
        if split:
            splits_by_name[name] = split
    return splits_by_name
