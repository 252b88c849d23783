"""Find the source video of each clip, from the annotations or from the clip's file name."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from capmake.config.datasets import SPLITS, DatasetConfig
from capmake.data.listing import EXTENSIONS, IMAGE_EXTENSIONS
from capmake.data.readers.text_files import read_document

# 10, 10.5, 10s, or LosslessCut's 00.01.10.500
TIME = r"([0-9]{2}(?:\.[0-9]{2}){2}\.[0-9]{3}|[0-9]{1,9}(?:\.[0-9]+)?)s?"
TIME_RANGE_NAME = re.compile(rf"(.+)[_ -]{TIME}(?:[_-]|_to_){TIME}")
# PySceneDetect's VIDEO-Scene-001, and VIDEO_segment_1
NUMBERED_NAME = re.compile(r"(?:(.+)[_ -])?(?:scene|segment|seg|chunk|part)[_ -]?([0-9]{1,9})", re.IGNORECASE)
# A prefix that names no video, as in VIDEO/clip_0_10.mp4
GENERIC_PREFIX = re.compile(
    r"(?:(?:sub)?clip|chunk|cut|out(?:put)?|part|scene|seg(?:ment)?|shot|vid(?:eo)?)?", re.IGNORECASE
)
# 2024_01_15, 15-01-2024, 2024-01-15 10-30-45, 20240115_123456 and 20240115_123456_789, as cameras write them
DATE_SUFFIX = re.compile(
    r"(?<![0-9A-Za-z])"
    r"(?:(?:19|20)[0-9]{2}[_-]?(?:0[1-9]|1[0-2])[_-]?[0-3][0-9]|[0-3][0-9]-[0-3][0-9]-(?:19|20)[0-9]{2})"
    r"(?:[_ -][0-9]+|(?:[_ T-][0-9]{2}){2,3}|[_ T-][0-9]{2}(?:[_-]?[0-9]{2}){2}[_-][0-9]+)?$"
)
MIN_ORDERED_FRACTION = 0.8


class Clip(NamedTuple):
    source: str
    start: float  # seconds, or the number of a scene
    end: float


def find_clips(
    dataset: DatasetConfig, paths: dict[str, str], source_videos: Mapping[str, str] | None = None
) -> dict[str, Clip]:
    """Return the source and time range by id, for the items of `paths` that were cut from a longer video.

    `source_videos` has the sources that the annotations name, by id. They take precedence over file names.
    """
    clips = _find_named_clips(paths)
    if dataset.format == "msrvtt":
        clips |= _read_msrvtt_clips(dataset)
    source_videos = source_videos or {}
    # A column with another value for every item may identify the clip itself.
    has_shared_source = len(set(source_videos.values())) < len(source_videos)
    for item_id, source in source_videos.items():
        if item_id not in clips:
            clips[item_id] = Clip(source, 0, 0)
        elif has_shared_source:
            clips[item_id] = clips[item_id]._replace(source=source)
    return clips


def parse_clip_name(path: str) -> Clip | None:
    """Parse a video's name as VIDEO_START_END or VIDEO-Scene-N. Return None for an image, a date or a timestamp."""
    name = path.rpartition("/")[2]
    stem, _, extension = name.rpartition(".")
    if extension.casefold() in IMAGE_EXTENSIONS - {"gif"}:
        return None
    if extension.casefold() in EXTENSIONS:
        name = stem
    match = NUMBERED_NAME.fullmatch(name)
    if match:
        return Clip(match[1] or "", int(match[2]), int(match[2]) + 1)
    match = TIME_RANGE_NAME.fullmatch(name)
    if not match or DATE_SUFFIX.search(name):
        return None
    return Clip(match[1], _parse_seconds(match[2]), _parse_seconds(match[3]))


def _parse_seconds(text: str) -> float:
    if text.count(".") < 2:
        return float(text)
    hours, minutes, seconds = text.split(".", 2)
    return 3600 * int(hours) + 60 * int(minutes) + float(seconds)


def _find_named_clips(paths: dict[str, str]) -> dict[str, Clip]:
    """Return the clips by id, for the items whose file name has a time range or a scene number."""
    clips_by_prefix: dict[str, dict[str, Clip]] = defaultdict(dict)
    directories = {}
    for item_id, path in paths.items():
        clip = parse_clip_name(path or item_id)
        if clip:
            clips_by_prefix[clip.source][item_id] = clip
            directories[item_id] = (path or item_id).rpartition("/")[0]
    # One prefix throughout, in more directories than there are splits, is that of the tool that cut the clips.
    has_constant_prefix = len(clips_by_prefix) == 1 and len(set(directories.values())) > len(SPLITS)

    clips: dict[str, Clip] = {}
    for prefix, siblings in clips_by_prefix.items():
        if not _are_time_ranges(siblings.values()):
            continue
        located_clips = {(directories[item_id], clip) for item_id, clip in siblings.items()}
        has_recurring_names = len(located_clips) > len(set(siblings.values()))
        directory_is_source = has_constant_prefix or has_recurring_names or GENERIC_PREFIX.fullmatch(prefix)
        for item_id, clip in siblings.items():
            if directory_is_source:
                clip = clip._replace(source=f"{directories[item_id]}/{prefix}")
            clips[item_id] = clip
    return clips


def _are_time_ranges(clips: Iterable[Clip]) -> bool:
    """Return False for counters such as CAMERA_TAKE, where the first number repeats or is not below the second."""
    ranges = {(clip.start, clip.end) for clip in clips}
    ordered_count = sum(start < end for start, end in ranges)
    start_count = len({start for start, _ in ranges})
    return ordered_count >= MIN_ORDERED_FRACTION * len(ranges) and 2 * start_count >= len(ranges)


def _read_msrvtt_clips(dataset: DatasetConfig) -> dict[str, Clip]:
    clips = {}
    for path in dataset.captions:
        for video in read_document(path, dataset.encoding)["videos"]:
            start, end = video.get("start time"), video.get("end time")
            if not (isinstance(start, int | float) and isinstance(end, int | float)):
                start = end = 0
            if video.get("url"):
                clips[str(video["video_id"])] = Clip(str(video["url"]), start, end)
    return clips
