"""Identify a table's file and caption columns from its headings, or a JSON object's from its keys."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from capmake.config.datasets import ColumnsConfig
from capmake.data.readers.options import format_columns_hint
from capmake.errors import format_truncated_list

# Headings are in the form that `normalize_heading` returns, in order of precedence.
FILE_WORDS = ["file", "filename", "path", "filepath"]
MEDIA_WORDS = ["image", "video", "clip", "photo", "picture", "img", "media"]
MEDIA_HEADINGS = [word + ending for ending in [*FILE_WORDS, "", "name", "id"] for word in MEDIA_WORDS]
FILE_HEADINGS = [*FILE_WORDS, *MEDIA_HEADINGS, "id", "images", "videos", "name"]
CONVERSATION_HEADINGS = ["conversations", "conversation", "messages"]
CAPTION_HEADINGS = ["caption", "captions", "text", "sentence", "sentences", "description", "comment", "captionstr"]
CAPTION_HEADINGS += CONVERSATION_HEADINGS
FALLBACK_CAPTION_HEADINGS = ["alttext", "alt", "txt", "title", "name"]
SOURCE_VIDEO_HEADINGS = ["sourcevideo", "sourcevideoid", "originalvideo", "parentvideo", "youtubeid", "ytid", "videoid"]

CAPTION_VARIANT = re.compile(r"(?!.*(?:ids?|tokens|count|length|score|number|index)$)(?!num).*caption.*")


class Layout(NamedTuple):
    """Column indices by role."""

    file: list[int]
    caption: list[int]
    unused_caption: list[int]  # their headings suggest captions, and `caption` takes precedence
    other: list[int]  # all but `file`, `caption` and the ignored columns


def normalize_heading(heading: str) -> str:
    return re.sub(r"[\s_-]+", "", heading.casefold())


def _strip_number(heading: str) -> str:
    return re.sub(r"[.#]?(?<!\d)\d+$", "", normalize_heading(heading))


def _strip_enumerator(heading: str) -> str:
    """Normalize `Caption 2`, `caption_b` and `captionB` to `caption`."""
    return _strip_number(re.sub(r"(?:[\s_.-][A-Za-z]|(?<=[a-z])[A-Z])$", "", heading.strip()))


def _select_first(names: dict[int, str], choices: Sequence[str]) -> list[int]:
    """Return every index whose name is the first of `choices` to occur in `names`."""
    present_names = set(names.values())
    for choice in choices:
        if choice in present_names:
            return [index for index, name in names.items() if name == choice]
    return []


def find_layout(headings: Sequence[str], columns: ColumnsConfig, has_id: bool = False, fallback: bool = True) -> Layout:
    """Assign roles to `headings`. The `columns` setting overrides the recognized ones.

    With `has_id`, the id comes from elsewhere. With `fallback`, weaker headings such as `title` can be the caption.
    """
    ignored_names = set(map(normalize_heading, columns.ignore))
    names = {}
    for index, name in enumerate(map(normalize_heading, headings)):
        if name not in ignored_names:
            names[index] = name

    file_indices = []
    if not has_id:
        file_indices = _find_file_columns(names, columns)
    for index in file_indices:
        del names[index]

    caption_indices: list[int] = []
    unused_indices: list[int] = []
    configured_names = set(map(normalize_heading, columns.caption))
    if not configured_names:
        base_names = {index: _strip_enumerator(headings[index]) for index in names}
        caption_indices, unused_indices = _find_caption_columns(base_names, fallback)
    elif configured_names <= set(names.values()):
        caption_indices = [index for index, name in names.items() if name in configured_names]
    for index in caption_indices:
        del names[index]
    return Layout(file_indices, caption_indices, unused_indices, other=list(names))


def _find_file_columns(names: dict[int, str], columns: ColumnsConfig) -> list[int]:
    if columns.file:
        return _select_first(names, [normalize_heading(columns.file)])
    reserved_names = set(map(normalize_heading, [*columns.caption, columns.source_video or ""]))
    candidates = {}
    for index, name in names.items():
        if name not in reserved_names:
            candidates[index] = _strip_number(name)
    return _select_first(candidates, FILE_HEADINGS)


def _find_caption_columns(base_names: dict[int, str], fallback: bool) -> tuple[list[int], list[int]]:
    """Return the indices of the caption columns, and of the other columns whose headings suggest captions."""
    variants = {index: name for index, name in base_names.items() if CAPTION_VARIANT.fullmatch(name)}
    caption_indices = _select_first(base_names, CAPTION_HEADINGS)
    if fallback and not caption_indices and len(set(variants.values())) < 2:
        caption_indices = list(variants) or _select_first(base_names, FALLBACK_CAPTION_HEADINGS)
    unused_indices = []
    for index, name in base_names.items():
        if index not in caption_indices and (index in variants or name in CAPTION_HEADINGS):
            unused_indices.append(index)
    return caption_indices, unused_indices


def describe_missing_columns(headings: Sequence[str], columns: ColumnsConfig) -> str:
    """Return the part of an error message that lists `headings` and says how to name the columns."""
    listed = format_truncated_list((f"{heading!r:.40}" for heading in headings if heading), 20)
    if columns.file or columns.caption:
        expected = format_truncated_list(map(repr, filter(None, [columns.file, *columns.caption])), 20)
        return f"Found {listed}; the dataset's `columns` names {expected}."
    hint = format_columns_hint(file="HEADING", caption="HEADING")
    return f"Found {listed}. Name them `file` and `caption`, or {hint}. Without a header, use column numbers from 1."
