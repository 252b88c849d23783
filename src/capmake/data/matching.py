"""Match a written name to a media file or an id, in any letter case and with or without its extension."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property

from capmake.data.listing import EXTENSIONS
from capmake.data.split_names import parse_split
from capmake.errors import CapmakeError, format_truncated_list

LIVE_PHOTO_EXTENSIONS = {"heic", "heif", "jpeg", "jpg"}  # of the image beside the .mov


def is_media(name: str) -> bool:
    """Return whether `name` has an image or video extension."""
    _, extension = _split_name(name)
    return bool(extension)


def _split_name(name: str) -> tuple[str, str]:
    """Normalize `name`, and return its stem and its media extension, which may be empty."""
    name = unicodedata.normalize("NFC", name).casefold().replace("\\", "/").removeprefix("./")
    stem, _, extension = name.rpartition(".")
    if stem and extension in EXTENSIONS:
        return stem, extension
    return name, ""


def _drop_live_photo_video(names: list[str]) -> list[str]:
    """Return only the image if `names` are the image and the video of one Live Photo."""
    if len(names) != 2:
        return names
    for image, video in (names, names[::-1]):
        stem, extension = _split_name(image)
        if extension in LIVE_PHOTO_EXTENSIONS and _split_name(video) == (stem, "mov"):
            return [image]
    return names


def match_path_suffixes(written_paths: Mapping[str, str], files: list[str], root: str) -> dict[str, str]:
    """Match paths from another machine to `files` below `root`, by their longest common suffix. Return ids by file.

    A match must be unique in both directions, so that a missing file is not replaced by another of the same name.
    """
    foreign_paths = {item: _split_name(path) for item, path in written_paths.items() if "/" in path or "\\" in path}
    if not foreign_paths:
        return {}
    files_by_suffix = defaultdict(list)
    directory_names = set()
    for file in files:
        stem, extension = _split_name(file.removeprefix(root))
        parts = stem.split("/")
        directory_names.update(parts[:-1])
        for start in range(len(parts)):
            for suffix_extension in (extension, ""):
                files_by_suffix["/".join(parts[start:]), suffix_extension].append(file)

    matches = defaultdict(list)  # suffix lengths and ids, by file
    for item, (stem, extension) in foreign_paths.items():
        parts = stem.split("/")
        for start in range(1, len(parts)):
            candidates = _drop_live_photo_video(files_by_suffix.get(("/".join(parts[start:]), extension), []))
            if len(candidates) == 1:
                local_parts = _split_name(candidates[0].removeprefix(root))[0].split("/")
                if not _is_other_directory(parts[start - 1], local_parts[:-1], directory_names):
                    matches[candidates[0]].append((len(parts) - start, item))
            if candidates:
                break

    items_by_file = {}
    for file, file_matches in matches.items():
        (best_length, best_item), *others = sorted(file_matches, reverse=True)
        if not others or others[0][0] < best_length:
            items_by_file[file] = best_item
    return items_by_file


def _is_other_directory(written_name: str, file_directories: list[str], directory_names: set[str]) -> bool:
    """Return whether `written_name` denotes a directory that the file is not in: `test/1.jpg` is not `train/1.jpg`."""
    if written_name in file_directories:
        return False
    if written_name in directory_names:
        return True
    local_splits = set(map(parse_split, file_directories)) - {None}
    written_split = parse_split(written_name)
    return bool(written_split and local_splits and written_split not in local_splits)


def _select_unique_match(written_name: str, matches: list[str], missing_parts: str) -> str | None:
    """Return the only one of `matches`, or None. With several, the error asks for `missing_parts`."""
    matches = _drop_live_photo_video(matches)
    if len(matches) > 1:
        raise CapmakeError(
            f"{written_name!r} could mean {format_truncated_list(matches)}. Write it with its {missing_parts}."
        )
    return matches[0] if matches else None


class NameIndex:
    """An index of paths or ids, for looking up the names that annotations use for them."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = dict.fromkeys(names)
        self._names_by_base_stem: dict[str, list[str]] = defaultdict(list)
        for name in self._names:
            stem, _ = _split_name(name)
            self._names_by_base_stem[stem.rpartition("/")[2]].append(name)

    def find(self, written_name: str, prefix: str = "") -> str | None:
        """Return the unique name that ends in `written_name`. `prefix + written_name` takes precedence."""
        if prefix + written_name in self._names:
            return prefix + written_name
        stem, extension = _split_name(written_name)
        candidates = self._names_by_base_stem.get(stem.rpartition("/")[2], [])
        if len(candidates) > 1 and "/" in stem.lstrip("/"):  # every file may be ID/image.jpg
            candidates = self._names_by_last_components.get(tuple(stem.split("/")[-2:]), [])
        matches = []
        for candidate in candidates:
            candidate_stem, candidate_extension = _split_name(candidate)
            is_same_type = candidate_extension == extension or not (candidate_extension and extension)
            if is_same_type and f"/{candidate_stem}".endswith("/" + stem.lstrip("/")):
                matches.append(candidate)
        return _select_unique_match(written_name, matches, "directory and extension")

    def find_padded(self, written_name: str, prefix: str = "") -> str | None:
        """Look up as `find` does, then match `7` to `007.jpg`, since spreadsheets and JSON drop leading zeros."""
        match = self.find(written_name, prefix)
        if match or not written_name.isdecimal():
            return match
        matches = self._names_by_unpadded_stem.get(written_name.lstrip("0"), [])
        return _select_unique_match(written_name, matches, "zeros and extension")

    @cached_property
    def _names_by_last_components(self) -> dict[tuple[str, ...], list[str]]:
        names = defaultdict(list)
        for name in self._names:
            stem, _ = _split_name(name)
            names[tuple(stem.split("/")[-2:])].append(name)
        return names

    @cached_property
    def _names_by_unpadded_stem(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for stem in filter(str.isdecimal, self._names_by_base_stem):
            names[stem.lstrip("0")].extend(self._names_by_base_stem[stem])
        return names
