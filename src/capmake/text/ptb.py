"""Stanford's PTB tokenizer, which published caption scores use: lower case, clitics split off, no punctuation.

Departs from pycocoevalcap in that a caption's tokens never depend on its neighbors, and in that a line break of any
kind inside a caption is a space.
"""

import re
import subprocess
from collections.abc import Sequence

from capmake.errors import CapmakeError
from capmake.utils.java import get_jar_path, get_java_command

MAX_CHARACTERS = 5000

# pycocoevalcap also lists the brackets, but in upper case, so they stay as `-lrb-` and the like.
PUNCTUATION = frozenset(["''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";"])
LINE_BREAKS = re.compile("[\n\r\v\f\x85\u2028\u2029]")
# The tokenizer looks ahead across line breaks, so a line with a neutral word follows every caption.
SEPARATOR = "\nx\n"


def tokenize_ptb(captions: Sequence[str]) -> list[str]:
    """Return each caption's tokens, joined by single spaces."""
    unique_captions = list(dict.fromkeys(captions))
    for caption in unique_captions:
        if len(caption) > MAX_CHARACTERS:
            raise CapmakeError(f"A caption has more than {MAX_CHARACTERS:,} characters: {caption[:60]!r}...")
    text = "".join(LINE_BREAKS.sub(" ", caption) + SEPARATOR for caption in unique_captions)
    command = get_java_command(
        "-cp", get_jar_path("tokenizer/stanford-corenlp-3.4.1.jar"), "edu.stanford.nlp.process.PTBTokenizer"
    )
    command += ["-preserveLines", "-lowerCase"]
    process = subprocess.run(command, input=text.encode(errors="replace"), capture_output=True)
    lines = process.stdout.decode().split("\n")[:-1:2]
    if process.returncode or len(lines) != len(unique_captions):
        raise CapmakeError(f"The PTB tokeniser failed: {process.stderr.decode(errors='replace')[-500:]}")
    tokens_by_caption = dict(zip(unique_captions, map(_remove_punctuation, lines), strict=True))
    return [tokens_by_caption[caption] for caption in captions]


def _remove_punctuation(line: str) -> str:
    return " ".join(token for token in line.rstrip().split(" ") if token not in PUNCTUATION)
