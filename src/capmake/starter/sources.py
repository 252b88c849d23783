"""Find and read the annotation files in a data directory."""

import logging
from collections.abc import Mapping
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

from capmake.config.datasets import WITH_COLUMNS, DatasetConfig, Format
from capmake.config.section import validate_section
from capmake.data.listing import escape_path
from capmake.data.pairing import find_files
from capmake.data.path_splits import infer_annotation_splits
from capmake.data.readers.annotations import Annotations
from capmake.data.readers.detect import detect_format
from capmake.data.readers.formats import read_annotations
from capmake.errors import CapmakeError, format_truncated_list

log = logging.getLogger(__name__)

TEXT_TABLE_EXTENSIONS = {"csv", "jsonl", "ndjson", "tsv"}  # an unreadable one is an error; other files may be anything
BINARY_TABLE_EXTENSIONS = {"ods", "parquet", "xls", "xlsm", "xlsx"}  # a text export beside one takes precedence
TABLE_EXTENSIONS = TEXT_TABLE_EXTENSIONS | BINARY_TABLE_EXTENSIONS
MAX_CANDIDATES = 50


class Source(NamedTuple):
    """An annotation file, or a directory of sidecars."""

    path: Path
    format: Format
    media_directory: Path
    annotations: Annotations
    media_paths: dict[str, str]  # by id


def get_suffix(path: Path) -> str:
    """Return the extension of `path` in lowercase, without its dot."""
    return path.suffix[1:].lower()


class SourceReader:
    """Read annotation files with the user's `dataset_settings`, and match them to `media_files`."""

    def __init__(self, data_directory: Path, media_files: list[str], dataset_settings: Mapping[str, Any]) -> None:
        self.data_directory = data_directory
        self.media_files = media_files
        self.dataset_settings = dataset_settings
        placeholder_settings = {"format": "csv", "captions": data_directory, **dataset_settings}
        self.base_config = validate_section(DatasetConfig, placeholder_settings)

    @property
    def requires_table(self) -> bool:
        return bool(self.base_config.columns.file or self.base_config.columns.caption)

    def read_source(self, path: Path, *other_paths: Path) -> Source:
        """Read files of one format. Names are relative to the directory of `path`, if that holds media."""
        columns, encoding = self.base_config.columns, self.base_config.encoding
        format = detect_format(path, columns, encoding)
        if self.requires_table and format not in WITH_COLUMNS:
            raise CapmakeError(f"{path} is in the {format} format, which has no file or caption column for --columns")
        annotations = read_annotations(format, [path, *other_paths], columns, encoding=encoding)

        media_directory = path if path.is_dir() else path.parent
        media_files = []
        if media_directory.is_relative_to(self.data_directory):
            media_files = [file for file in self.media_files if file.startswith(f"{media_directory}/")]
        if not media_files:
            media_directory, media_files = self.data_directory, self.media_files
        dataset = DatasetConfig(format=format, captions=[path], media=media_directory, split=["train"])
        media_paths = find_files(path.name, dataset, annotations, media_files)
        return Source(path, format, media_directory, annotations, media_paths)

    def find_sources(self, candidates: list[Path]) -> list[Source]:
        """Return the files among `candidates` that caption the media files."""
        if len(candidates) > MAX_CANDIDATES:
            candidates = [path for path in candidates if get_suffix(path) in TABLE_EXTENSIONS] or candidates
        if len(candidates) > MAX_CANDIDATES:
            raise CapmakeError(
                f"{len(candidates):,} files in {self.data_directory} could hold the captions. "
                "Name the right one with --captions."
            )
        sources = []
        errors = {}
        for path in candidates:
            try:
                sources.append(self.read_source(path))
            except CapmakeError as error:
                if get_suffix(path) not in TEXT_TABLE_EXTENSIONS:
                    errors[path] = error
                elif len(candidates) == 1:
                    raise
                else:
                    hint = "If the captions are in another file, name it with --captions."
                    raise CapmakeError(f"{error} {hint}") from None
        # Any text passes as `ID sentence` lines.
        sources = [source for source in sources if source.format != "trecvid"] or sources
        sources = _drop_exported_tables(sources)
        if not sources:
            raise self._build_no_captions_error(errors)

        source_paths = {source.path for source in sources}
        unused_names = [escape_path(path.name) for path in candidates if path not in source_paths]
        if unused_names:
            log.warning("Not taken as captions: %s", format_truncated_list(unused_names))
        _check_sources_are_disjoint(sources)
        return sources

    def _build_no_captions_error(self, errors: dict[Path, CapmakeError]) -> CapmakeError:
        for path, error in errors.items():
            if get_suffix(path) in BINARY_TABLE_EXTENSIONS and not path.name.startswith("~$"):  # Excel's lock file
                return error
        message = (
            f"{self.data_directory} has no captions: "
            "no table or JSON file, and no .txt or .caption beside each media file."
        )
        if errors:
            message += f" {next(iter(errors.values()))}"
        return CapmakeError(message)


def infer_source_splits(sources: list[Source]) -> dict[Path, str | None]:
    """Return the split that the path of each of `sources` names."""
    paths = [source.path for source in sources]
    return dict(zip(paths, infer_annotation_splits(paths), strict=True))


def _check_sources_are_disjoint(sources: list[Source]) -> None:
    """Refuse two versions of one table. A small overlap between two splits is a leak, which `check` reports."""
    splits = infer_source_splits(sources)
    for first, second in combinations(sources, 2):
        shared_count = len(set(first.media_paths.values()) & set(second.media_paths.values()))
        is_majority = 2 * shared_count > min(len(first.media_paths), len(second.media_paths))
        if shared_count and (splits[first.path] == splits[second.path] or is_majority):
            raise CapmakeError(f"Both {first.path} and {second.path} caption the same files. Choose with --captions.")


def _drop_exported_tables(sources: list[Source]) -> list[Source]:
    """Drop each spreadsheet or Parquet file whose media files a text file also captions."""
    covered_paths: set[str] = set()
    for source in sources:
        if get_suffix(source.path) not in BINARY_TABLE_EXTENSIONS:
            covered_paths.update(source.media_paths.values())
    kept_sources = []
    for source in sources:
        is_covered = covered_paths.issuperset(source.media_paths.values())
        if not (is_covered and get_suffix(source.path) in BINARY_TABLE_EXTENSIONS):
            kept_sources.append(source)
    return kept_sources
