"""Test how clips are assigned to source videos."""

import pytest

from capmake.config.datasets import DatasetConfig
from capmake.data.source_videos import find_clips, parse_clip_name

DATASET = DatasetConfig(format="csv", captions="a.csv")


def find_sources(names, source_videos=None):
    clips = find_clips(DATASET, {name: name for name in names}, source_videos)
    return {name: clip.source for name, clip in clips.items()}


@pytest.mark.parametrize(
    "template",
    [
        "{video}_{start}_{end}.mp4",
        "-{video}_b_{start:06}_{end:06}.gif",
        "{video}_{start}.5_{end}.5",
        "{video}_{start}-{end}.mp4",
        "{video}-{start}-{end}.mp4",
        "{video} {start}s-{end}s.mp4",
        "{video}_{start}_to_{end}.mp4",
        "{video}-00.00.{start:02}.000-00.00.{end:02}.000.mp4",
        "{video}-Scene-{start:03}.mp4",
        "{video}_20240101_123456-Scene-{start:03}.mp4",
        "{video}_segment{start}.mp4",
        "{video}/scene_{start}.mp4",
        "{video}/clip_{start}_{end}.mp4",
        "{video}/Segment-{start}-{end}.mp4",
        "{video}/trimmed_{start}_{end}.mp4",
        "class{start}/{video}_{start}_{end}.mp4",
    ],
)
@pytest.mark.parametrize("offset", [0, 1], ids=["equal ranges", "distinct ranges"])
def test_find_clips_groups_names_by_source_video(template, offset):
    videos = {}
    for index, video in enumerate("abcd"):
        for start in range(offset * index, 40, 10):
            videos[template.format(video=video, start=start, end=start + 9)] = video
    sources = find_sources(videos)
    assert len(set(sources.values())) == len({(sources[name], video) for name, video in videos.items()}) == 4


@pytest.mark.parametrize(
    "names",
    [
        ["IMG_20240101_123456.mov", "VID_20240102_101010.mp4", "PXL_20240101_123456789.mp4"],
        ["trip_2024_01_15.mp4", "cctv_2024_01_15_10_30_45.mp4", "VID_20240101_000012_345.mp4"],
        ["trip-2024-01-15.mp4", "trip_15-01-2024.mp4", "2024-01-15 10-30-45.mkv", "cctv_2024-01-15_10-30.mp4"],
        ["2024-01-15T10-30-45.mp4", "Screen_2024-01-15-10-30-45-678.mp4", "VID-20240101-000012-345.mp4"],
        ["cam_1_2.mp4", "cam_1_3.mp4", "cam_1_4.mp4"],
        ["cam-1-2.mp4", "cam-2-1.mp4", "cam-3-4.mp4"],
        ["shoe_1_2.jpg", "shoe_3_4.jpg", "street-scene-1.jpg"],
        ["rampart1.mp4", "rampart2.mp4", "cats/clip_1.mp4", "cats/clip_2.mp4"],
    ],
)
def test_find_clips_ignores_dates_counters_and_images(names):
    assert find_sources(names) == {}


def test_parse_clip_name_converts_timestamps_to_seconds():
    assert parse_clip_name("a-00.01.10.500-01.00.00.000.mp4") == ("a", 70.5, 3600)


def test_annotated_sources_override_file_names():
    source_videos = {"clip_0_9.mp4": "a", "clip_10_19.mp4": "b", "other.mp4": "a"}
    assert find_sources(source_videos, source_videos) == source_videos


def test_annotated_clip_ids_do_not_separate_siblings():
    source_videos = {"a_0_9.mp4": "1", "a_10_19.mp4": "2"}
    assert set(find_sources(source_videos, source_videos).values()) == {"a"}
