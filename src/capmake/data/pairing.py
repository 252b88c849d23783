"""Read a dataset's annotations, and pair each id with its media file."""

from pathlib import Path

from capmake.config.datasets import WITH_EMBEDDED_MEDIA, DatasetConfig
from capmake.data.listing import UNPACKED_DIRECTORY, escape_path, list_media
from capmake.data.matching import NameIndex, match_path_suffixes
from capmake.data.readers.annotations import Annotations
from capmake.data.readers.formats import read_annotations
from capmake.errors import CapmakeError, format_truncated_list


def read_dataset(
    name: str, dataset: DatasetConfig, study_directory: Path = Path()
) -> tuple[Annotations, list[str], dict[str, str]]:
    """Return the annotations, all media paths in printable form, and the media path of each id that has one.

    Embedded media are unpacked below `study_directory`.
    """
    files = []
    if dataset.media:
        files = list_media(dataset.media.absolute())
    if dataset.format in WITH_EMBEDDED_MEDIA and not files:
        cache_directory = study_directory / UNPACKED_DIRECTORY
        annotations = read_annotations(
            dataset.format, dataset.captions, dataset.columns, cache_directory, dataset.encoding
        )
        if not annotations.unpacked_paths:
            raise CapmakeError(
                f"Dataset {name}: {format_truncated_list(dataset.captions)} embeds no media. "
                "Set `media` to the directory of its files."
            )
        return annotations, list(annotations.unpacked_paths.values()), annotations.unpacked_paths
    annotations = read_annotations(dataset.format, dataset.captions, dataset.columns, encoding=dataset.encoding)
    return annotations, list(map(escape_path, files)), find_files(name, dataset, annotations, files)


def find_files(name: str, dataset: DatasetConfig, annotations: Annotations, files: list[str]) -> dict[str, str]:
    """Return the path among `files` of each id that has one. A path that is not UTF-8 matches no id."""
    if dataset.media is None:
        return dict.fromkeys(annotations.captions, "")
    root = f"{dataset.media.absolute()}/"
    if not dataset.media.is_dir():
        raise CapmakeError(f"Dataset {name}: the media directory {dataset.media.absolute()} does not exist")
    if escape_path(root) != root:
        raise CapmakeError(f"Dataset {name}: the path {escape_path(root)} is not UTF-8. Rename the directory.")
    usable_files = [path for path in files if escape_path(path) == path]
    names = NameIndex(usable_files)

    items_by_path: dict[str, str] = {}
    unmatched_names = {}
    for item in annotations.captions:
        written_name = annotations.files.get(item, item)
        path = names.find_padded(written_name, root)
        if path is None:
            unmatched_names[item] = written_name
        elif items_by_path.setdefault(path, item) != item:
            raise CapmakeError(
                f"Dataset {name}: {items_by_path[path]!r} and {item!r} both mean {path}. Use one spelling."
            )
    for path, item in match_path_suffixes(unmatched_names, usable_files, root).items():
        items_by_path.setdefault(path, item)

    if not items_by_path:
        relative_paths = (escape_path(path.removeprefix(root)) for path in files)
        raise CapmakeError(
            f"Dataset {name}: no caption matches a media file. "
            f"{format_truncated_list(dataset.captions)} names {format_truncated_list(unmatched_names.values(), 3)}; "
            f"{dataset.media} holds {format_truncated_list(relative_paths, 3)}."
        )
    paths = {item: path for path, item in items_by_path.items()}
    return {item: paths[item] for item in annotations.captions if item in paths}
