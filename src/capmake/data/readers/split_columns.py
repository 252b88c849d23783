"""Find the column that gives each row's split, by its values as well as its heading."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from capmake.config.datasets import ColumnsConfig
from capmake.data.readers.columns import normalize_heading
from capmake.data.readers.options import format_columns_hint
from capmake.data.readers.tables import Row, format_cell
from capmake.data.split_names import get_most_held_out, parse_sibling_splits, parse_split
from capmake.errors import CapmakeError, format_truncated_list

MAX_DISTINCT_VALUES = 50  # a column with more is not examined further
SPLIT_HEADING = re.compile(r".*split.*|(?:data|image|video)?(?:set|subset|partition)(?:name|type)?")
SPLIT_CODE = re.compile(r"-?\d(?:\.0)?|tr|trn|va|vl|te|ts|tst", re.IGNORECASE)
FLAG_PREFIX = re.compile(r"(?i:is|in|for)(?:[\s_-]+|(?<=[a-z])(?=[A-Z]))")
TRUE_VALUES = {"true", "yes", "y", "x", "1", "1.0"}
FALSE_VALUES = {"false", "no", "n", "0", "0.0"}


class SplitColumn(NamedTuple):
    values: list[str]  # by row; "" for no split, and an unrecognized value as written
    headings: list[str]  # of the columns that gave `values`


class Flag(NamedTuple):
    """A boolean column that is named after a split."""

    heading: str
    split: str
    mask: list[bool]  # by row


def read_split_column(rows: Sequence[Row], columns: ColumnsConfig, source: object) -> SplitColumn:
    """Return the split of each of `rows`, which come from the file `source`."""
    value_counts = _count_values(rows, columns)
    if columns.split:
        return _read_configured_column(rows, columns.split, value_counts, source)

    headings = [heading for heading, counts in value_counts.items() if _is_split_column(heading, counts)]
    for heading in headings:
        if normalize_heading(heading) == "split":
            return SplitColumn(_read_splits(rows, heading), [heading])
    if not headings:
        return _combine_flags(_find_flags(rows, value_counts, source), len(rows))
    splits = _read_splits(rows, headings[0])
    for heading in headings[1:]:
        if _read_splits(rows, heading) != splits:
            raise CapmakeError(
                f"{source}: the columns {format_truncated_list(map(repr, headings))} give different splits. "
                f"Name one `split`, or {format_columns_hint(split='HEADING')}."
            )
    return SplitColumn(splits, headings[:1])


def _read_configured_column(
    rows: Sequence[Row], heading: str, value_counts: dict[str, Counter[str]], source: object
) -> SplitColumn:
    check_column_exists(rows, heading, "split", source)
    for written_heading, counts in value_counts.items():
        if normalize_heading(written_heading) == normalize_heading(heading):
            flag = _read_flag(rows, written_heading, counts)
            if flag:
                return _combine_flags([flag], len(rows))
    return SplitColumn(_read_splits(rows, heading), [heading])


def check_column_exists(rows: Sequence[Row], heading: str, role: str, source: object) -> None:
    """Raise CapmakeError if no row has the `heading` that the setting `columns.ROLE` names."""
    for headings in {row.headings for row in rows}:
        if normalize_heading(heading) in map(normalize_heading, headings):
            return
    if rows:
        existing_headings = format_truncated_list(map(repr, rows[0].headings), 20)
        raise CapmakeError(f"{source} has no column {heading!r} for `columns.{role}`. Found {existing_headings}.")


def _count_values(rows: Sequence[Row], columns: ColumnsConfig) -> dict[str, Counter[str]]:
    """Count the non-empty values of each column that has few distinct ones, by its heading's first spelling."""
    counts_by_heading: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        for heading, cell in zip(row.headings, row.cells, strict=True):
            counts = counts_by_heading[heading]
            if len(counts) <= MAX_DISTINCT_VALUES and not isinstance(cell, list | dict):
                counts[format_cell(cell)] += 1

    ignored_names = set(map(normalize_heading, columns.ignore))
    headings_by_name: dict[str, str] = {}
    merged_counts: dict[str, Counter[str]] = defaultdict(Counter)
    for heading, counts in counts_by_heading.items():
        name = normalize_heading(heading)
        if name not in ignored_names and (len(counts) <= MAX_DISTINCT_VALUES or name == "split"):
            del counts[""]
            merged_counts[headings_by_name.setdefault(name, heading)].update(counts)
    return merged_counts


def _is_split_column(heading: str, counts: Counter[str]) -> bool:
    name = normalize_heading(heading)
    if name == "split":
        return bool(counts)
    if name in ("file", "id", "caption", "text"):
        return False
    splits_by_value = parse_sibling_splits(counts)
    splits = set(splits_by_value.values())
    split_row_count = sum(counts[value] for value in splits_by_value)
    is_majority = 2 * split_row_count > counts.total()
    if SPLIT_HEADING.fullmatch(name):
        # Codes such as 0, 1 and 2 are kept, and refused later, since ignoring them would train on the test rows.
        is_coded = name != "dataset" and len(counts) in (2, 3) and all(map(SPLIT_CODE.fullmatch, counts))
        return is_majority or is_coded or bool(splits - {"train"})
    # Under other headings, `train` can be a class and `valid` a status.
    return {"train", "test"} <= splits or (is_majority and (len(splits) > 1 or "test" in splits))


def _read_splits(rows: Sequence[Row], heading: str) -> list[str]:
    values = _fill_merged_values(read_column(rows, heading))
    splits_by_value = parse_sibling_splits(set(values))
    return [splits_by_value.get(value, value) for value in values]


def read_column(rows: Sequence[Row], heading: str) -> list[str]:
    """Return each row's cell under any spelling of `heading`, or "" if it has none."""
    name = normalize_heading(heading)
    indices_by_headings = defaultdict(list)
    for headings in {row.headings for row in rows}:
        for index, written_heading in enumerate(headings):
            if normalize_heading(written_heading) == name:
                indices_by_headings[headings].append(index)
    values = []
    for row in rows:
        row_value = ""
        for index in indices_by_headings[row.headings]:
            value = format_cell(row.cells[index])
            if value and row_value and value != row_value:
                raise CapmakeError(f"{row.location}: several columns have the heading {heading!r}. Keep one.")
            row_value = value or row_value
        values.append(row_value)
    return values


def _fill_merged_values(values: list[str]) -> list[str]:
    """Fill down a column that names each split once, which is how a merged cell is exported to CSV."""
    non_empty_values = list(filter(None, values))
    if len(non_empty_values) < 2 or len(set(non_empty_values)) < len(non_empty_values) or not values[0]:
        return values
    if "train" not in map(parse_split, non_empty_values):
        return values
    filled_values: list[str] = []
    for value in values:
        filled_values.append(value or filled_values[-1])
    return filled_values


def _read_flag(rows: Sequence[Row], heading: str, counts: Counter[str]) -> Flag | None:
    prefix = FLAG_PREFIX.match(heading)
    split = parse_split(heading[prefix.end() :] if prefix else heading)
    if not (split and counts and set(map(str.casefold, counts)) <= TRUE_VALUES | FALSE_VALUES):
        return None
    return Flag(heading, split, [value.casefold() in TRUE_VALUES for value in read_column(rows, heading)])


def _find_flags(rows: Sequence[Row], value_counts: dict[str, Counter[str]], source: object) -> list[Flag]:
    """Return the boolean columns that have a prefix, as `is_test` does, or that complement each other."""
    flags = []
    for heading, counts in value_counts.items():
        flag = _read_flag(rows, heading, counts)
        if flag is None or not any(flag.mask):
            continue
        is_quality_flag = heading.casefold().endswith("valid") and 2 * sum(flag.mask) > len(rows)
        if not is_quality_flag:
            flags.append(flag)
    if _are_complementary(flags):
        return flags

    prefixed_flags = []
    for flag in flags:
        if FLAG_PREFIX.match(flag.heading):
            prefixed_flags.append(flag)
        elif flag.split == "test":  # unlike `train` and `evaluation`, it is rarely a label
            raise CapmakeError(
                f"{source}: the boolean column {flag.heading!r} may mark the test split. If it does, "
                f"{format_columns_hint(split=flag.heading)}. If not, give it under `ignore` in place of `split`."
            )
    return prefixed_flags


def _are_complementary(flags: list[Flag]) -> bool:
    """Return whether `flags` name several splits, and no row is in two of them."""
    if len({flag.split for flag in flags}) < 2:
        return False
    masks = [flag.mask for flag in flags]
    return max(map(sum, zip(*masks, strict=True))) == 1


def _combine_flags(flags: list[Flag], row_count: int) -> SplitColumn:
    """Return the split that each row's flags give. A row without one is in the first split that has no flag."""
    if not flags:
        return SplitColumn([""] * row_count, [])
    flagged_splits = {flag.split for flag in flags}
    default_split = "test"
    for split in ("train", "test", "val"):
        if split not in flagged_splits:
            default_split = split
            break
    splits = []
    for index in range(row_count):
        row_splits = [flag.split for flag in flags if flag.mask[index]]
        splits.append(get_most_held_out(row_splits) or default_split)
    return SplitColumn(splits, [flag.heading for flag in flags])
