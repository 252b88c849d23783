"""References and captions for scoring, from a mapping or from a file in any of the annotation formats."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from itertools import filterfalse
from os import PathLike
from pathlib import Path, PurePath
from typing import Any

from capmake.data.matching import NameIndex, is_media
from capmake.data.readers.annotations import MAX_ID_CHARACTERS, Annotations
from capmake.data.readers.detect import detect_format
from capmake.data.readers.formats import FLAGGED_REFERENCES, read_annotations
from capmake.data.readers.text_files import read_lines
from capmake.errors import CapmakeError, format_truncated_list

log = logging.getLogger(__name__)

TextSource = Mapping[Any, str | Sequence[str]] | str | PathLike[str]  # by id, or a file

FLAGGED_ITEMS = "items that have only flagged references"
ID_CHARACTER = re.compile(r"[\d_/]")


def read_references(source: TextSource, role: str = "references") -> Annotations:
    """Read `source` without its empty and flagged references. `role` names it in messages."""
    annotations = _read_source(source, role)
    spelling_counts = Counter(map(str.casefold, filter(is_media, annotations.captions)))
    ambiguous_ids = [item_id for item_id in annotations.captions if spelling_counts[item_id.casefold()] > 1]
    if ambiguous_ids:
        raise CapmakeError(
            f"The {role} spell one file in several ways: {format_truncated_list(ambiguous_ids)}. Use one spelling."
        )

    texts_by_id: dict[str, list[str]] = {}
    blank_ids = []
    for item_id, texts in annotations.captions.items():
        for text in texts:
            if text.strip():
                texts_by_id.setdefault(item_id, []).append(text)
            else:
                blank_ids.append(item_id)
    annotations.captions = texts_by_id
    if blank_ids:
        log.warning("Leaving out %d empty %s", len(blank_ids), role)
        annotations.left_out.setdefault("empty captions", []).extend(blank_ids)
    for item_id in dict.fromkeys(annotations.left_out.get(FLAGGED_REFERENCES, ())):
        if item_id not in annotations.captions:
            annotations.leave_out(FLAGGED_ITEMS, item_id)
    return annotations


def read_corpus(source: TextSource, references_source: TextSource) -> list[list[str]]:
    """Return each item's references from `source`, to count document frequencies in."""
    if source != references_source:  # whose ids the captions have confirmed
        _check_lines_have_ids(source)
    return list(read_references(source, "corpus").captions.values())


def read_system(source: TextSource, references: Annotations, references_source: TextSource) -> dict[str, str]:
    """Return each caption by the references' id. It may be named by that id, by its file, or by a path to that file.

    Captions of items that have only flagged references are left out. In a file of `ID sentence` lines, a plain word
    counts as an id only if the other side, `source` or `references_source`, has it as an unambiguous id.
    """
    if _find_ambiguous_line(source):
        _check_lines_have_ids(references_source)
    prefix = "" if isinstance(source, Mapping) else f"{source}: "
    texts_by_name = _read_source(source, "captions").captions
    if not texts_by_name:
        raise CapmakeError("There are no captions to score")
    known_ids = {*references.captions, *references.left_out.get(FLAGGED_ITEMS, ())}
    ids_by_name = _match_ids(texts_by_name, known_ids, references.files)
    unknown_names = [name for name, item_id in ids_by_name.items() if item_id not in known_ids]
    if 2 * len(unknown_names) > len(texts_by_name):
        _check_lines_have_ids(references_source)
        _check_lines_have_ids(source)
    if unknown_names:
        raise CapmakeError(
            f"{prefix}These ids have a caption and no references: {format_truncated_list(unknown_names)}. "
            f"The references have ids such as {format_truncated_list(references.captions, 2)}."
        )

    texts_by_id: dict[str, list[str]] = {}
    for name, texts in texts_by_name.items():
        texts_by_id.setdefault(ids_by_name[name], []).extend(texts)
    invalid_ids = [item_id for item_id, texts in texts_by_id.items() if len(texts) != 1]
    if invalid_ids:
        raise CapmakeError(
            f"{prefix}Each id needs one caption, and these have none or come twice: "
            f"{format_truncated_list(invalid_ids)}"
        )

    flagged_ids = [item_id for item_id in texts_by_id if item_id not in references.captions]
    if len(flagged_ids) == len(texts_by_id):
        raise CapmakeError(f"{prefix}All captions are of {FLAGGED_ITEMS}: {format_truncated_list(flagged_ids)}")
    if flagged_ids:
        log.warning("%sLeaving out the captions of %d %s", prefix, len(flagged_ids), FLAGGED_ITEMS)
    return {item_id: texts[0] for item_id, texts in texts_by_id.items() if item_id in references.captions}


def _match_ids(names: Collection[str], ids: Collection[str], files: dict[str, str]) -> dict[str, str]:
    """Map each of `names` to the id that it means, or to the empty string. `files` maps ids to file names."""
    ids_by_alias = {file: item_id for item_id, file in files.items()}
    ids_by_alias.update({item_id: item_id for item_id in sorted(ids)})
    if all(name in ids_by_alias for name in names):
        return {name: ids_by_alias[name] for name in names}
    aliases = NameIndex(ids_by_alias)
    ids_by_name = {}
    for name in names:
        alias = name if name in ids_by_alias else _find_alias(aliases, name)
        ids_by_name[name] = ids_by_alias.get(alias, "")
    return ids_by_name


def _find_alias(aliases: NameIndex, name: str) -> str:
    """Return the alias that matches a suffix of the path `name`, or its numeric stem; otherwise the empty string."""
    parts = name.replace("\\", "/").split("/")
    for start in range(len(parts)):
        alias = aliases.find_padded("/".join(parts[start:]))
        if alias and (not start or len(PurePath(alias).parts) <= len(parts) - start):  # val/1.jpg is not test/1.jpg
            return alias
    if is_media(name):
        alias = aliases.find_padded(PurePath(name).stem)
        if alias and alias.isdecimal():
            return alias
    return ""


def _read_source(source: TextSource, role: str) -> Annotations:
    if isinstance(source, Mapping):
        return _read_mapping(source, role)
    annotations = read_annotations(detect_format(Path(source)), [Path(source)])
    for reason, names in annotations.left_out.items():
        log.warning("%s: leaving out %d %s", source, len(names), reason)
    return annotations


def _read_mapping(texts_by_id: Mapping[Any, Any], role: str) -> Annotations:
    ids = [_format_id(key, role) for key in texts_by_id]
    duplicate_ids = [item_id for item_id, count in Counter(ids).items() if count > 1]
    if duplicate_ids:
        raise CapmakeError(f"These ids are in the {role} twice: {format_truncated_list(duplicate_ids)}")
    annotations = Annotations()
    for item_id, value in zip(ids, texts_by_id.values(), strict=True):
        annotations.captions[item_id] = []
        texts = value if isinstance(value, list | tuple) else [value]
        for text in texts:
            annotations.add(item_id, text, f"The {role}")
    return annotations


def _format_id(key: object, role: str) -> str:
    """Convert `key` to a string. `str` raises ValueError for an integer of more than 4,300 digits."""
    if isinstance(key, int) and Decimal(key).adjusted() >= MAX_ID_CHARACTERS:
        raise CapmakeError(f"The {role}: the id {Decimal(key):.10e} has more than {MAX_ID_CHARACTERS:,} digits")
    return str(key)


def _check_lines_have_ids(source: TextSource) -> None:
    """Refuse a text file of bare sentences, whose first words would be read as the ids of `ID sentence` lines."""
    line = _find_ambiguous_line(source)
    if line:
        raise CapmakeError(
            f"{source}: lines need ids, and {line[:60]!r} starts with a plain word. Start each line with an id and a "
            "tab. For line-aligned files, `awk '{print NR \"\\t\" $0}' FILE` adds the line numbers."
        )


def _find_ambiguous_line(source: TextSource) -> str | None:
    """Return an example if `source` is a text file in which most lines could be sentences without an id."""
    if isinstance(source, Mapping) or detect_format(Path(source)) != "trecvid":
        return None
    lines = [line for _, line in read_lines(Path(source))]
    ambiguous_lines = list(filterfalse(_starts_with_id, lines))
    if 2 * len(ambiguous_lines) > len(lines):
        return ambiguous_lines[0]
    return None


def _starts_with_id(line: str) -> bool:
    """Tell whether `line` has a tab or starts with more than a plain word, as `clip7 dogs run` or `a.jpg a dog` do."""
    first_word = line.split()[0]
    return "\t" in line or is_media(first_word) or bool(ID_CHARACTER.search(first_word))
