"""Describe a data directory as the datasets of a config."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from capmake.config.datasets import SPLITS, DatasetConfig
from capmake.data.listing import SIDECAR_EXTENSIONS, escape_path, list_files, list_media
from capmake.data.matching import NameIndex
from capmake.data.pairing import read_dataset
from capmake.data.readers.detect import detect_format
from capmake.data.readers.formats import get_url_filename
from capmake.data.readers.shards import SHARD_EXTENSIONS, has_embedded_media
from capmake.data.readers.text_files import read_lines, read_text
from capmake.data.split_names import find_split_word
from capmake.errors import CapmakeError, format_truncated_list
from capmake.starter.sources import (
    TABLE_EXTENSIONS,
    TEXT_TABLE_EXTENSIONS,
    Source,
    SourceReader,
    get_suffix,
    infer_source_splits,
)
from capmake.starter.splits import DatasetCandidate, complete_splits

MAX_MEDIA_BESIDE_SHARDS = 9  # such as the illustrations of a dataset card


class Survey(NamedTuple):
    datasets: dict[str, dict[str, Any]]  # the config's `datasets`
    training_captions: dict[str, list[str]]  # by media path


def survey_data(
    data_directory: Path, caption_paths: list[Path], study_directory: Path, dataset_settings: Mapping[str, Any]
) -> Survey:
    """Describe the datasets in `data_directory`. Embedded media are unpacked below `study_directory`."""
    printable_path = escape_path(str(data_directory))
    if printable_path != str(data_directory):
        raise CapmakeError(f"The path {printable_path} is not UTF-8. Rename the directory.")
    reader = SourceReader(data_directory, list_media(data_directory), dataset_settings)
    shards = []
    if len(reader.media_files) <= MAX_MEDIA_BESIDE_SHARDS:
        shards = _find_shards(reader, caption_paths)
    if shards:
        groups = [_read_shard_group(shards, study_directory, dataset_settings)]
    elif reader.media_files:
        groups = _find_groups(reader, caption_paths)
    else:
        raise CapmakeError(f"{data_directory} holds no images or videos, and no Parquet or tar shards that embed them")

    training_captions = complete_splits(groups)
    datasets = {}
    for part_number, group in enumerate(groups, 1):
        name = "own" if len(groups) == 1 else f"part{part_number}"
        datasets[name] = _relativize_paths(group.settings, data_directory)
    return Survey(datasets, training_captions)


def _find_shards(reader: SourceReader, caption_paths: list[Path]) -> list[Path]:
    """Return the tar shards, or else the Parquet files with embedded media. img2dataset writes both types."""
    paths = caption_paths or list(map(Path, list_files(reader.data_directory, SHARD_EXTENSIONS.values())))
    tar_paths = [path for path in paths if get_suffix(path) == "tar"]
    if tar_paths:
        return tar_paths
    columns = reader.base_config.columns
    return [path for path in paths if get_suffix(path) == "parquet" and has_embedded_media(path, columns)]


def _read_shard_group(
    shards: list[Path], study_directory: Path, dataset_settings: Mapping[str, Any]
) -> DatasetCandidate:
    settings = {"format": detect_format(shards[0]), "captions": _unwrap_single(shards), **dataset_settings}
    annotations, _, media_paths = read_dataset(shards[0].name, DatasetConfig(**settings), study_directory)
    return DatasetCandidate(annotations, media_paths, settings)


def _find_groups(reader: SourceReader, caption_paths: list[Path]) -> list[DatasetCandidate]:
    extensions = {"json", *SIDECAR_EXTENSIONS, *TABLE_EXTENSIONS}
    candidates = list(map(Path, list_files(reader.data_directory, extensions)))
    list_paths = _find_split_lists([path for path in candidates if path not in caption_paths], reader)
    if caption_paths:
        sources = list(map(reader.read_source, caption_paths))
    elif not reader.requires_table and _has_sidecars(candidates, reader.media_files):
        sources = [reader.read_source(reader.data_directory)]
    else:
        sources = reader.find_sources([path for path in candidates if path not in list_paths])

    if reader.base_config.split:
        return _group_sources(sources, reader, {})
    groups = _group_sources(sources, reader, list_paths)
    if not any({"val", "test"} & set(group.get_item_splits().values()) for group in groups):
        source_paths = {source.path for source in sources}
        _check_no_unread_splits([path for path in candidates if path not in source_paths], sources, reader)
    return groups


def _check_no_unread_splits(unused_paths: list[Path], sources: list[Source], reader: SourceReader) -> None:
    """Refuse to draw new splits while a file such as splits.json or test.csv names the captioned media files."""
    media_names = set()
    for source in sources:
        for media_path in source.media_paths.values():
            media_names.add(media_path.rpartition("/")[2])
    for path in unused_paths:
        is_table = get_suffix(path) in {"json", *TEXT_TABLE_EXTENSIONS}
        is_split_table = is_table and find_split_word(path.name) in ("val", "test")
        is_split_index = (is_table or get_suffix(path) == "txt") and "split" in path.name.casefold()
        if not (is_split_table or is_split_index):
            continue
        words = re.findall(r"[^\s,;|\"'/\\\[\]]+", read_text(path, reader.base_config.encoding))
        named_files = media_names.intersection(words)
        if len(named_files) > 1:
            raise CapmakeError(
                f"{path} seems to assign splits to {format_truncated_list(sorted(named_files), 2)}, and is not read. "
                "Give the captions a `split` column, or list the files in train.txt, val.txt and test.txt. "
                "If it does not assign splits, pass --ignore-splits."
            )


def _has_sidecars(candidates: list[Path], media_files: list[str]) -> bool:
    """Return whether at least half of `media_files` have a sidecar among `candidates`."""
    stems = set()
    for path in candidates:
        if get_suffix(path) in SIDECAR_EXTENSIONS:
            stems.add(str(path.with_suffix("")).casefold())
    captioned_count = 0
    for media_path in map(str.casefold, media_files):
        if media_path in stems or media_path.rpartition(".")[0] in stems:
            captioned_count += 1
    return 2 * captioned_count >= len(media_files)


def _find_split_lists(candidates: list[Path], reader: SourceReader) -> dict[Path, str]:
    """Return the split of each file among `candidates` that lists media files, as train.txt does."""
    media_names = NameIndex(reader.media_files)
    splits_by_path = {}
    for path in candidates:
        split = find_split_word(path.name)
        if get_suffix(path) != "txt" or split is None:
            continue
        if media_names.find(str(path.with_suffix(""))):  # the sidecar of train_3.jpg
            continue
        lines = list(read_lines(path, reader.base_config.encoding))
        match_count = sum(bool(media_names.find(get_url_filename(line))) for _, line in lines)
        if 2 * match_count > len(lines):
            splits_by_path[path] = split
    if splits_by_path and "train" not in splits_by_path.values() and not reader.base_config.split:
        raise CapmakeError(f"{format_truncated_list(splits_by_path)} lists a split. List the others in train.txt.")
    return splits_by_path


def _group_sources(sources: list[Source], reader: SourceReader, list_paths: dict[Path, str]) -> list[DatasetCandidate]:
    """Make one dataset of the `sources` that share a format, a media directory and a split."""
    lists_by_split = {}
    for list_split in SPLITS:
        paths = [path for path in list_paths if list_paths[path] == list_split]
        if paths:
            lists_by_split[list_split] = _unwrap_single(paths)

    source_splits = infer_source_splits(sources)
    sources_by_key = defaultdict(list)
    for source in sources:
        split = None
        if not (list_paths or source.annotations.splits):
            split = source_splits[source.path]
        sources_by_key[source.format, source.media_directory, split].append(source)

    groups = []
    for (format, media_directory, split), members in sources_by_key.items():
        paths = [member.path for member in members]
        settings: dict[str, Any] = {"format": format, "captions": _unwrap_single(paths), "media": media_directory}
        if lists_by_split:
            settings["splits"] = dict(lists_by_split)
        elif split:
            settings["split"] = split
        settings.update(reader.dataset_settings)
        merged_source = members[0]
        if len(members) > 1:
            merged_source = reader.read_source(*paths)
        groups.append(DatasetCandidate(merged_source.annotations, merged_source.media_paths, settings))
    return groups


def _unwrap_single(paths: list[Path]) -> Path | list[Path]:
    if len(paths) == 1:
        return paths[0]
    return paths


def _relativize_paths(value: Any, data_directory: Path) -> Any:
    """Make the paths in `value` relative to `data_directory`, so that the data can be moved."""
    if isinstance(value, dict):
        return {key: _relativize_paths(entry, data_directory) for key, entry in value.items()}
    if isinstance(value, list):
        return [_relativize_paths(entry, data_directory) for entry in value]
    if isinstance(value, Path) and value.is_relative_to(data_directory):
        return value.relative_to(data_directory)
    return value
