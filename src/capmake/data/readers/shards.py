"""Read the records and the embedded media of Parquet files and WebDataset tar shards."""

import tarfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from capmake.config.datasets import ColumnsConfig
from capmake.data.listing import EXTENSIONS, SIDECAR_EXTENSIONS, escape_path, list_files
from capmake.data.matching import is_media
from capmake.data.readers.columns import MEDIA_WORDS, find_layout, normalize_heading
from capmake.data.readers.options import ReadOptions, format_columns_hint
from capmake.data.readers.tables import decode_cell
from capmake.data.readers.text_files import decode_text, parse_documents, split_lines
from capmake.errors import CapmakeError, format_truncated_list, summarize_exception

SHARD_EXTENSIONS = {"parquet": "parquet", "webdataset": "tar"}  # by format
MAX_MEDIA_BYTES = 2 << 30
MAX_TEXT_BYTES = 16 << 20
PARQUET_BATCH_ROWS = 16


class Sample(NamedTuple):
    name: str | None  # its id or file name, if the shard records one
    fields: dict[str, Any]


class Media(NamedTuple):
    extension: str
    content: bytes


def list_shards(format: str, paths: Sequence[Path]) -> list[Path]:
    """Replace each directory in `paths` by the shards below it."""
    shards = []
    for path in paths:
        if not path.is_dir():
            shards.append(path)
            continue
        names = list_files(path, {SHARD_EXTENSIONS[format]})
        if not names:
            raise CapmakeError(f"{path} holds no .{SHARD_EXTENSIONS[format]} files")
        shards += map(Path, names)
    return shards


def read_samples(format: str, shard: Path, options: ReadOptions) -> list[Sample]:
    """Read the records of a shard without its media."""
    if format == "parquet":
        return _read_parquet_samples(shard, options.columns)
    return _read_tar_samples(shard, options.columns, options.encoding)


def read_media(format: str, shard: Path, columns: ColumnsConfig) -> Iterator[Media | None]:
    """Yield the media of each sample, in the order of `read_samples`."""
    if format == "parquet":
        return _read_parquet_media(shard, columns)
    return _read_tar_media(shard)


def has_embedded_media(parquet_path: Path, columns: ColumnsConfig) -> bool:
    with _open_parquet(parquet_path) as file:
        return _find_media_column(parquet_path, file.schema_arrow, columns) is not None


@contextmanager
def _open_parquet(path: Path) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as stream, pq.ParquetFile(stream, pre_buffer=False, buffer_size=1 << 20) as file:
            yield file
    except (pa.ArrowException, OSError, UnicodeDecodeError, OverflowError) as error:
        raise CapmakeError(f"{path} is not a readable Parquet file: {summarize_exception(error)}") from None


def _is_binary_field(field: Any) -> bool:
    """Return whether a field holds bytes, directly or in Hugging Face's `{bytes, path}` struct."""
    import pyarrow as pa

    if pa.types.is_struct(field.type):
        return "bytes" in field.type.names
    return field.type in (pa.binary(), pa.large_binary(), pa.binary_view())


def _find_media_column(path: Path, schema: Any, columns: ColumnsConfig) -> str | None:
    names = [field.name for field in schema if _is_binary_field(field) and field.name not in columns.ignore]
    for choices in ([normalize_heading(columns.file or "")], [*MEDIA_WORDS, *EXTENSIONS]):
        preferred = [name for name in names if normalize_heading(name) in choices]
        if len(preferred) == 1:
            return preferred[0]
    if len(names) > 1:
        raise CapmakeError(
            f"{path}: the columns {format_truncated_list(map(repr, names))} all hold bytes. "
            f"To choose one, {format_columns_hint(file='HEADING')}."
        )
    return names[0] if names else None


def _read_parquet_samples(path: Path, columns: ColumnsConfig) -> list[Sample]:
    with _open_parquet(path) as file:
        schema = file.schema_arrow
        media_column = _find_media_column(path, schema, columns)
        headings = [field.name for field in schema if not _is_binary_field(field)]
        records = file.read(headings).to_pylist()
        stored_names = [None] * len(records)
        if media_column and "path" in getattr(schema.field(media_column).type, "names", ()):
            stored_names = file.read([f"{media_column}.path"]).flatten().column(0).to_pylist()

    layout = find_layout(headings, columns)
    if not (layout.file and layout.caption) and not media_column:
        return [Sample(None, record) for record in records]  # `add_rows` reports the missing columns
    samples = []
    for record, stored_name in zip(records, stored_names, strict=True):
        name = stored_name
        if media_column and layout.file and layout.caption and (columns.file or not stored_name):
            name = record[headings[layout.file[0]]]
        fields = dict(record)
        for key, value in record.items():
            if isinstance(value, str):
                fields[key] = decode_cell(value)
        if not media_column:
            samples.append(Sample(None, fields))
        elif name is None:
            samples.append(Sample("", fields))
        else:
            samples.append(Sample(str(name), fields))
    return samples


def _read_parquet_media(path: Path, columns: ColumnsConfig) -> Iterator[Media | None]:
    with _open_parquet(path) as file:
        media_column = _find_media_column(path, file.schema_arrow, columns)
        if media_column is None:
            raise CapmakeError(
                f"{path} has no embedded media. Set the dataset's `media` to the directory of its files."
            )
        default_extension = "mp4" if normalize_heading(media_column) in ("video", "clip", "mp4") else "jpg"
        for batch in file.iter_batches(PARQUET_BATCH_ROWS, columns=[media_column]):
            for value in batch.column(0).to_pylist():
                content, name = value, ""
                if isinstance(value, dict):
                    content, name = value["bytes"], str(value.get("path"))
                if not isinstance(content, bytes):
                    yield None
                elif is_media(name):
                    yield Media(_get_extension(name), content)
                else:
                    yield Media(default_extension, content)


def _get_extension(name: str) -> str:
    return name.rpartition(".")[2].casefold()


@contextmanager
def _open_tar(path: Path) -> Iterator[tuple[tarfile.TarFile, dict[str, dict[str, tarfile.TarInfo]]]]:
    """Yield the archive, and its regular files by sample key and extension."""
    try:
        with path.open("rb") as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
            members = archive.getmembers()
            stream.seek(archive.offset)
            if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile stops silently at a bad header
                raise tarfile.ReadError(f"it is truncated or corrupt at byte {archive.offset:,}")
            yield archive, _group_members(path, members)
    except (tarfile.TarError, OSError) as error:
        raise CapmakeError(f"{path} is not a readable, uncompressed tar file: {summarize_exception(error)}") from None


def _group_members(path: Path, members: list[tarfile.TarInfo]) -> dict[str, dict[str, tarfile.TarInfo]]:
    samples: dict[str, dict[str, tarfile.TarInfo]] = defaultdict(dict)
    for member in members:
        name = escape_path(member.name).removeprefix("./")
        extension = _get_extension(name)
        is_hidden = name.rpartition("/")[2].startswith(".")
        if not member.isreg() or is_hidden or extension not in {*EXTENSIONS, *SIDECAR_EXTENSIONS, "json"}:
            continue
        role, max_bytes = extension, MAX_TEXT_BYTES
        if extension in EXTENSIONS:
            role, max_bytes = "media", MAX_MEDIA_BYTES
        if member.size > max_bytes:
            raise CapmakeError(f"{path}: {name} is larger than the limit of {max_bytes >> 20:,} MB")
        key = name.rpartition(".")[0]
        if role != "media" and is_media(key):  # dog.jpg.txt
            key = key.rpartition(".")[0]
        if role in samples[key]:
            raise CapmakeError(f"{path}: the sample {key} has several {role} files; expected one")
        samples[key][role] = member
    return {key: roles for key, roles in samples.items() if "media" in roles or roles.keys() & SIDECAR_EXTENSIONS}


def _read_member(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    stream = archive.extractfile(member)
    assert stream is not None  # it is a regular file
    return stream.read()


def _read_tar_samples(path: Path, columns: ColumnsConfig, encoding: str | None) -> list[Sample]:
    samples = []
    caption_key = columns.caption[0] if columns.caption else "caption"
    with _open_tar(path) as (archive, members_by_key):
        for key, members in members_by_key.items():
            texts = {}
            for role, member in members.items():
                if role != "media":
                    texts[role] = decode_text(_read_member(archive, member), f"{path}: {key}.{role}", encoding)
            fields: dict[str, Any] = {}
            if "json" in texts:
                _, document = next(parse_documents(texts["json"], f"{path}: {key}.json"))
                if isinstance(document, dict):
                    fields = document
            sidecar_text = texts.get("caption", texts.get("txt"))
            if sidecar_text is not None and not (columns.caption and caption_key in fields):
                fields[caption_key] = [line for _, line in split_lines(sidecar_text)]
            samples.append(Sample(key, fields or {caption_key: ""}))
    return samples


def _read_tar_media(path: Path) -> Iterator[Media | None]:
    with _open_tar(path) as (archive, members_by_key):
        for members in members_by_key.values():
            member = members.get("media")
            if member:
                yield Media(_get_extension(member.name), _read_member(archive, member))
            else:
                yield None
