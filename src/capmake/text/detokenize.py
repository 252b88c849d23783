"""Convert PTB tokens to written text: `the dog 's toy -lrb- red -rrb-` becomes `the dog's toy (red)`.

Caption files are tokenized again for scoring, so a space is removed only where the PTB tokenizer splits again. A model
can emit any sequence, such as `man n't`; where no rule applies, the space stays.
"""

import re

BRACKETS = {"-lrb-": "(", "-rrb-": ")", "-lsb-": "[", "-rsb-": "]", "-lcb-": "{", "-rcb-": "}"}
BRACKET_ESCAPE = re.compile("|".join(BRACKETS))

# Also `well-known`, `his/her`, `1,000` and `u.s.`, but no URL, whose path would absorb the next token.
WORD = r"(?:[^\W_]+(?:[-&'.,:][^\W_]+)*\.?|[^\W_]+(?:[-/][^\W_]+)+)"
NUMBER = r"[0-9]+(?:[.,][0-9]+)*"
CLITIC = r"'(?:s|m|d|re|ve|ll)"
CURRENCY = r"[$#¥]"  # the tokenizer writes `#` for `£`, and `$` for `€`
OPENING_BRACKET = r"[(\[{]"
CLOSING_BRACKET = r"[)\]}]"
# The tokenizer splits these words, unless a clitic follows.
SPLIT_WORDS = {"can not", "gon na", "wan na", "got ta", "lem me", "gim me", "'t is", "'t was"}
# It reads these as one token each if the brackets are joined: a telephone number, and an emoticon.
AMBIGUOUS_BRACKETS = re.compile(r"\( (?:[0-9]{2,3} \) [0-9]{3}|xx \))")

# Patterns for two adjacent tokens that are written without a space.
JOIN_RULES = [
    (OPENING_BRACKET, f"{WORD}|{CURRENCY}|{OPENING_BRACKET}|<UNK>"),
    (f"{WORD}|{CLITIC}|[%°]|{CLOSING_BRACKET}|<UNK>", CLOSING_BRACKET),
    (f"{WORD}|{CLOSING_BRACKET}|<UNK>", "'s"),
    (r"[a-z]{2,}|i|n't|'d", CLITIC),
    (r"[a-z]*[a-mo-z]", "n't"),
    (r"y'", "all"),
    (r"j'", "[aeéhiouy][a-zé]*"),
    (r"more", "'n"),
    (CURRENCY, NUMBER),
    (NUMBER, "[%°]"),
    (r"°", "[cf]"),
    (r"[¿¡]", r"[^\W_]+"),
]
JOINED_PAIR = re.compile("|".join(f"(?:{left}) (?:{right})" for left, right in JOIN_RULES))


def detokenize_ptb(tokens: str) -> str:
    """Restore the brackets, contractions and signs in `tokens`, which are separated by spaces."""
    words = BRACKET_ESCAPE.sub(lambda escape: BRACKETS[escape[0]], tokens).split()
    pieces = words[:1]
    for index in range(1, len(words)):
        if not _is_joined(words, index):
            pieces.append(" ")
        pieces.append(words[index])
    return "".join(pieces)


def _is_joined(words: list[str], index: int) -> bool:
    """Return whether `words[index]` follows the previous token without a space."""
    pair = f"{words[index - 1]} {words[index]}"
    if pair in SPLIT_WORDS:
        following = "".join(words[index + 1 : index + 2])
        return not re.fullmatch(f"{CLITIC}|n't", following)
    if AMBIGUOUS_BRACKETS.match(" ".join(words[index - 1 : index + 3])):
        return False
    return bool(JOINED_PAIR.fullmatch(pair))
