"""Normalize captions in any script to lowercase words without punctuation, and convert those back to written text."""

import unicodedata
from collections.abc import Sequence

import regex

from capmake.config.metric_names import TokenizerName
from capmake.errors import CapmakeError
from capmake.text import ptb
from capmake.text.detokenize import detokenize_ptb

LETTER = r"[\p{L}\p{M}\p{N}]"
SCRIPTS = ["Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan"]  # written without spaces
UNSPACED = "[[" + "".join(rf"\p{{Script={script}}}" for script in SCRIPTS) + f"ー]&&{LETTER}]"
JOINER = "['\u2019\u200c\u200d-]"  # apostrophes, the joiners of Persian and Indic words, and the hyphen
SPACED = f"[{LETTER}--{UNSPACED}]"
MAX_LETTERS_PER_SEGMENT = 3  # the mean above which a caption in such a script counts as unsegmented

PATTERNS = {
    "words": regex.compile(f"{LETTER}+(?:{JOINER}{LETTER}+)*"),
    "characters": regex.compile(rf"(?V1)(?!\p{{M}}){UNSPACED}\p{{M}}*|{SPACED}+(?:{JOINER}{SPACED}+)*"),
}
UNSPACED_LETTER = regex.compile(f"(?V1){UNSPACED}")
INSERTED_SPACE = regex.compile(f"(?V1)(?<={UNSPACED}) | (?={UNSPACED})")
NON_ASCII_LETTER = regex.compile(r"(?V1)[[\p{L}\p{M}]--[\p{ASCII}\p{Variation_Selector}]]")


def tokenize_captions(captions: Sequence[str], tokenizer_name: TokenizerName = "ptb") -> list[str]:
    """Return each caption's lowercase tokens, joined by single spaces, without punctuation."""
    if tokenizer_name != "characters" and is_mostly_unspaced(captions):
        raise CapmakeError(describe_unsegmented_text(captions))
    captions = [unicodedata.normalize("NFC", caption) for caption in captions]
    if tokenizer_name != "ptb":
        return [_split_by_pattern(caption, tokenizer_name) for caption in captions]
    tokenized = ptb.tokenize_ptb(captions)
    for index, caption in enumerate(captions):
        if _has_lost_letters(caption, tokenized[index]):  # the PTB tokenizer deletes the letters of some scripts
            tokenized[index] = _split_by_pattern(caption, "words")
    return tokenized


def detokenize_caption(tokens: str, tokenizer_name: TokenizerName) -> str:
    """Convert space-separated `tokens` to written text, for which `tokenize_captions` returns the same tokens."""
    if tokenizer_name == "ptb":
        return detokenize_ptb(tokens)
    if tokenizer_name == "characters":
        return INSERTED_SPACE.sub("", tokens)
    return tokens


def _split_by_pattern(caption: str, tokenizer_name: TokenizerName) -> str:
    return " ".join(PATTERNS[tokenizer_name].findall(caption.lower()))


def _has_lost_letters(caption: str, tokens: str) -> bool:
    """Return whether `caption` has a non-ASCII letter that `tokens` lacks."""
    if caption.isascii():
        return False
    letters = set(NON_ASCII_LETTER.findall(caption.casefold()))
    return not letters.issubset(tokens.casefold())


def is_mostly_unspaced(captions: Sequence[str]) -> bool:
    """Return whether most `captions` are in a script that is written without spaces, and are not segmented."""
    unsegmented_count = 0
    for caption in captions:
        if caption.isascii():
            continue
        letter_count = len(UNSPACED_LETTER.findall(caption))
        if letter_count > MAX_LETTERS_PER_SEGMENT * len(caption.split()):
            unsegmented_count += 1
    return 2 * unsegmented_count > len(captions)


def uses_unspaced_script(captions: Sequence[str]) -> bool:
    """Return whether most `captions` are in a script that is written without spaces, segmented or not."""
    match_count = sum(1 for caption in captions if not caption.isascii() and UNSPACED_LETTER.search(caption))
    return 2 * match_count > len(captions)


def describe_unsegmented_text(captions: Sequence[str]) -> str:
    """Return the error message for `captions` that only the tokenizer `characters` can split."""
    example = next(filter(UNSPACED_LETTER.search, captions))[:40]
    return f"Captions such as {example!r} have no spaces. Choose the tokeniser `characters`."
