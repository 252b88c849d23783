"""Read each annotation format into `Annotations`."""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from capmake.config.datasets import ColumnsConfig, Format
from capmake.data.listing import SIDECAR_EXTENSIONS, escape_path, list_files, list_media
from capmake.data.matching import NameIndex
from capmake.data.path_splits import infer_annotation_splits
from capmake.data.readers.annotations import ORPHANED_SIDECARS, validate_id
from capmake.data.readers.annotations import Annotations as Annotations
from capmake.data.readers.columns import normalize_heading
from capmake.data.readers.json_rows import build_row, read_json_rows
from capmake.data.readers.options import ReadOptions
from capmake.data.readers.records import FLAGGED_REFERENCES as FLAGGED_REFERENCES
from capmake.data.readers.records import add_rows, add_source_videos, add_splits, is_flagged
from capmake.data.readers.segment_columns import SegmentChecker
from capmake.data.readers.shards import SHARD_EXTENSIONS, list_shards, read_samples
from capmake.data.readers.tables import Row, read_table
from capmake.data.readers.text_files import read_bytes, read_document, read_lines
from capmake.data.readers.unpacking import unpack_shard
from capmake.errors import CapmakeError

MSVD_HEADINGS = ("videoid", "start", "end", "language", "description")
PARQUET_SIGNATURE = b"PAR1"

FLICKR8K = r"([^\t]+?)#\d+(?:\s+(.*))?"
TGIF = r"(\S+\.(?i:gif))(?:\s+(.*))?"
# `capmake caption` puts a tab after a name, which may hold spaces.
TRECVID = r"([^\t]+?\.\w{2,4}(?=\t)|\S+)(?:\s+(.*))?"
CONCEPTUAL = r"([^\t]*)(?:^|\t) *((?i:https?)://[^\t]*)"


def get_url_filename(text: str) -> str:
    """Return the name under which a URL's file is saved. Other text is returned unchanged."""
    if text.startswith(("http://", "https://")):
        return text.rpartition("/")[2]
    return text


def _match_lines(path: Path, options: ReadOptions, pattern: str, layout: str) -> Iterator[tuple[str, str, str]]:
    """Yield the two groups of `pattern` and the location, for each line."""
    compiled_pattern = re.compile(pattern, re.DOTALL)
    for line_number, line in read_lines(path, options.encoding):
        match = compiled_pattern.fullmatch(line)
        if not match:
            raise CapmakeError(f"{path}, line {line_number}: expected {layout}, found {line[:60]!r}")
        yield match[1], match[2] or "", f"{path}, line {line_number}"


def _read_flickr8k(path: Path, annotations: Annotations, options: ReadOptions) -> None:
    for name, caption, location in _match_lines(path, options, FLICKR8K, "`FILE#NUMBER`, a tab and a caption"):
        annotations.add(name, caption, location)


def _read_tgif(path: Path, annotations: Annotations, options: ReadOptions) -> None:
    for url, caption, location in _match_lines(path, options, TGIF, "a GIF's URL, a tab and a caption"):
        annotations.add(get_url_filename(url), caption, location)
        annotations.links.setdefault(get_url_filename(url), url)


def _read_conceptual(path: Path, annotations: Annotations, options: ReadOptions) -> None:
    """Use the row index as the id, since the URLs' last components collide. Quotes are ordinary characters."""
    rows = _match_lines(path, options, CONCEPTUAL, "a caption, a tab and a URL")
    for line_number, (caption, url, location) in enumerate(rows, 1):
        if location != f"{path}, line {line_number}":
            raise CapmakeError(
                f"{path}, line {line_number} is empty, and images are named by their row. "
                "Delete the line if it was added, or put its URL back if it was cleared."
            )
        row_index = len(annotations.captions)
        annotations.links[f"{row_index}.jpg"] = url  # the decoder identifies the type from the content
        annotations.add(row_index, caption, location)


def _read_trecvid(path: Path, annotations: Annotations, options: ReadOptions) -> None:
    for item, caption, location in _match_lines(path, options, TRECVID, "`ID sentence`"):
        annotations.add(item, caption, location)


def _read_csv(path: Path, annotations: Annotations, options: ReadOptions) -> None:
    if read_bytes(path, len(PARQUET_SIGNATURE)) == PARQUET_SIGNATURE:
        _read_shard("parquet", path, annotations, options)
    else:
        add_rows(annotations, read_table(path, options.columns, options.encoding), options, path)


def _read_json(path: Path, annotations: Annotations, options: ReadOptions) -> None:
    add_rows(annotations, list(read_json_rows(path, options)), options, path)


def _read_shard(format: str, path: Path, annotations: Annotations, options: ReadOptions) -> None:
    """Read a Parquet file or tar shard. With `options.cache_directory`, unpack its media and record each id's path."""
    samples = read_samples(format, path, options)
    media_paths: Sequence[str | None] = [None] * len(samples)
    if options.cache_directory:
        sample_names = [sample.name or "" for sample in samples]
        media_paths = unpack_shard(format, path, options.columns, sample_names, options.cache_directory)
    rows: list[Row] = []
    items: dict[tuple[str, str | None], str] = {}  # by name and media path; rows that share both are one item
    new_ids: set[str] = set()
    for index, (sample, media_path) in enumerate(zip(samples, media_paths, strict=True)):
        item = None
        if sample.name is not None:
            key = (sample.name, media_path)
            is_adjacent_copy = index > 0 and media_path is not None and media_path == media_paths[index - 1]
            if key not in items or not (sample.name or is_adjacent_copy):
                items[key] = _choose_sample_id(path, index, sample.name, [annotations.captions, new_ids])
                new_ids.add(items[key])
            item = items[key]
            if media_path:
                annotations.unpacked_paths[item] = media_path
        rows.append(build_row(f"{path}, row {index + 1}", sample.fields, item))
    add_rows(annotations, rows, options, path)


def _choose_sample_id(shard: Path, index: int, name: str, taken_ids: list[Container[str]]) -> str:
    """Return the sample's name, or `SHARD/ROW` if it has none or another sample has the same."""
    item = name
    prefix = escape_path(shard.stem)
    while not item or any(item in ids for ids in taken_ids):
        item = f"{prefix}/{index}"
        prefix = f"{escape_path(shard.absolute().parent.name)}/{prefix}"
    return item


def _read_sidecars(directory: Path, annotations: Annotations, options: ReadOptions) -> None:
    """Read the captions of `dog.jpg` from `dog.txt`, `dog.jpg.txt` or `dog.caption`, one on each line."""
    if not directory.is_dir():
        raise CapmakeError(f"{directory} is not a directory. Under `format: sidecar`, `captions` names the media's.")
    media_by_parent = defaultdict(list)
    for path in list_media(directory):
        media_by_parent[path.rpartition("/")[0]].append(path)
    names_by_parent = {parent: NameIndex(paths) for parent, paths in media_by_parent.items()}

    sidecars_by_item = defaultdict(list)
    for sidecar in list_files(directory, SIDECAR_EXTENSIONS):
        parent, _, name = sidecar.rpartition(".")[0].rpartition("/")
        media_path = None
        if parent in names_by_parent:
            media_path = names_by_parent[parent].find(name, f"{parent}/")
        if not media_path:
            annotations.leave_out(ORPHANED_SIDECARS, escape_path(sidecar))
        elif escape_path(media_path) != media_path:
            annotations.leave_out("text files whose path is not UTF-8", escape_path(sidecar))
        else:
            sidecars_by_item[media_path.removeprefix(f"{directory}/")].append(sidecar)

    for item, sidecars in sidecars_by_item.items():
        # Where both exist, kohya's tools keep the sentence in .caption and a list of tags in .txt.
        preferred = [sidecar for sidecar in sidecars if sidecar.casefold().endswith(".caption")] or sidecars
        for sidecar in sidecars:
            if sidecar not in preferred:
                annotations.leave_out(".txt files beside a .caption file", escape_path(sidecar))
                continue
            for line_number, line in list(read_lines(Path(sidecar), options.encoding)) or [(1, "")]:
                annotations.add(item, line, f"{sidecar}, line {line_number}")


def _read_msvd(path: Path, annotations: Annotations, options: ReadOptions) -> None:
    rows = read_table(path, ColumnsConfig(file="VideoID", caption=["Description"]), options.encoding)
    if not rows:
        return
    names = list(map(normalize_heading, rows[0].headings))
    english_rows = []
    items = []
    for row in rows:
        cells = dict(zip(names, row.cells, strict=True))
        video, start, end, language, caption = (cells[heading] or "" for heading in MSVD_HEADINGS)
        if language.casefold() != "english":
            annotations.leave_out("rows that are not in English", row.location.removeprefix(f"{path}, "))
            continue
        item = f"{video}_{start}_{end}"
        annotations.add(item, caption, row.location)
        english_rows.append(row)
        items.append(item)
    add_splits(annotations, english_rows, items, options.columns, path)


def _add_record_metadata(
    path: Path, annotations: Annotations, records: list[Any], id_key: str, columns: ColumnsConfig
) -> None:
    """Add the splits and source videos of JSON `records`, whose ids are under `id_key`."""
    rows = []
    items = []
    for record in records:
        rows.append(build_row(str(path), record))
        items.append(validate_id(record[id_key], path))
    add_splits(annotations, rows, items, columns, path)
    add_source_videos(annotations, rows, items, columns, path)


def _read_vatex(path: Path, annotations: Annotations, options: ReadOptions) -> None:
    videos = read_document(path, options.encoding)
    rows = [Row(str(path), ("id", "caption"), [video["videoID"], video["enCap"]]) for video in videos]
    add_rows(annotations, rows, ReadOptions(), path)
    _add_record_metadata(path, annotations, videos, "videoID", options.columns)


def _read_coco(path: Path, annotations: Annotations, options: ReadOptions) -> None:
    document = read_document(path, options.encoding)
    images = document.get("images", [])
    for image in images:
        item = validate_id(image["id"], path)
        annotations.captions.setdefault(item, [])
        file_name = str(image.get("file_name", item))  # references for scoring often name no files
        if annotations.files.setdefault(item, file_name) != file_name:
            raise CapmakeError(
                f"{path}: the image id {item} means both {annotations.files[item]} and {file_name}. "
                "Files that number their images separately must be separate datasets."
            )
    _add_record_metadata(path, annotations, images, "id", options.columns)
    segment_checker = SegmentChecker(options)
    location = str(path)
    for record in document["annotations"]:
        item = validate_id(record["image_id"], path)
        row = build_row(location, record)
        if is_flagged(row):
            annotations.leave_out(FLAGGED_REFERENCES, item)
            continue
        segment_checker.check_row(row, annotations.files.get(item, item))
        annotations.add(item, record["caption"], path)


def _read_karpathy(path: Path, annotations: Annotations, options: ReadOptions) -> None:
    for image in read_document(path, options.encoding)["images"]:
        item = validate_id(image.get("cocoid", image["filename"]), path)
        annotations.captions.setdefault(item, [])
        annotations.files[item] = image["filename"]  # COCO's names are unique across directories, so no `filepath`
        annotations.assign_split(item, image["split"], path)
        for sentence in image["sentences"]:
            annotations.add(item, sentence["raw"], path)


def _read_msrvtt(path: Path, annotations: Annotations, options: ReadOptions) -> None:
    document = read_document(path, options.encoding)
    for video in document["videos"]:
        item = validate_id(video["video_id"], path)
        annotations.captions.setdefault(item, [])
        annotations.assign_split(item, video["split"], path)
    for sentence in document["sentences"]:
        annotations.add(sentence["video_id"], sentence["caption"], path)


READERS: dict[Format, Callable[[Path, Annotations, ReadOptions], None]] = {
    "coco": _read_coco,
    "conceptual": _read_conceptual,
    "csv": _read_csv,
    "flickr8k": _read_flickr8k,
    "json": _read_json,
    "karpathy": _read_karpathy,
    "msrvtt": _read_msrvtt,
    "msvd": _read_msvd,
    "parquet": partial(_read_shard, "parquet"),
    "sidecar": _read_sidecars,
    "spreadsheet": _read_csv,
    "tgif": _read_tgif,
    "trecvid": _read_trecvid,
    "vatex": _read_vatex,
    "webdataset": partial(_read_shard, "webdataset"),
}


def read_annotations(
    format: Format,
    paths: Sequence[Path],
    columns: ColumnsConfig | None = None,
    cache_directory: Path | None = None,
    encoding: str | None = None,
) -> Annotations:
    """Read and merge annotation files. With `cache_directory`, also unpack the media that shards embed.

    A dataset passes its `columns`. Without them the captions are read for scoring, where an id may have a time range.
    """
    options = ReadOptions(columns or ColumnsConfig(), encoding, cache_directory, pairs_media=columns is not None)
    if format in SHARD_EXTENSIONS:
        paths = list_shards(format, paths)
    annotations = Annotations()
    for path, split in zip(paths, infer_annotation_splits(paths), strict=True):
        annotations.source_split = split
        try:
            READERS[format](path, annotations, options)
        except KeyError as error:
            raise CapmakeError(f"{path} is not in the {format} format: the key {error} is missing") from None
        except (TypeError, AttributeError) as error:
            raise CapmakeError(f"{path} is not in the {format} format: {error}") from None
    if not any(annotations.captions.values()):
        raise CapmakeError(f"{', '.join(map(str, paths))} holds no captions")
    return annotations
