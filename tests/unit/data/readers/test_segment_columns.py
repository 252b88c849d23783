"""Test the refusal of rows that describe time segments."""

import pytest
from dataset_files import read_content, write_content

from capmake.data.readers.formats import read_annotations
from capmake.errors import CapmakeError


@pytest.mark.parametrize(
    "content",
    [
        "video,start,end,caption\nv.mp4,0,5,A dog\n",
        "video,Start Time (s),End Time (s),caption\nv,0,5,A dog\n",
        [{"file": "v.mp4", "start_seconds": 0, "end_seconds": 5, "caption": "A dog"}],
        {"v": {"duration": 9, "timestamps": [[0, 5]], "sentences": ["A dog"]}},
        {"annotations": [{"image_id": "v", "start": 0, "end": 5, "caption": "A dog"}]},
    ],
)
def test_segment_columns_are_refused(tmp_path, content):
    with pytest.raises(CapmakeError, match="describe a segment of v"):
        read_content(tmp_path, content)


def test_segment_columns_of_cut_clips_are_accepted(tmp_path):
    assert read_content(tmp_path, "video,start,end,caption\nv_000010_15.mp4,10,15,A dog\n").captions
    assert read_content(tmp_path, "video,start,end,caption\nv.mp4,10,15,A dog\n", ignore=["start", "end"]).captions


@pytest.mark.parametrize(
    "headings",
    [
        "Start (mm:ss),End (mm:ss)",
        "start [s],end [s]",
        "start_timecode,end_timecode",
        "clip_start_sec,clip_end_sec",
        "from,to",
        "in,out",
        "onset,offset",
        "t0,t1",
    ],
)
@pytest.mark.parametrize("times", ["0,5", "00:00,00:05.5", "1m5s,1m9s"])
def test_time_headings_are_refused_with_the_init_option(tmp_path, headings, times):
    with pytest.raises(CapmakeError, match=r"describe a segment of v\.mp4.*--columns '?ignore="):
        read_content(tmp_path, f"file,caption,{headings}\nv.mp4,A dog,{times}\n")


@pytest.mark.parametrize("value", [[0, 5], "[0, 5]", "00:00:01,000 --> 00:00:05,000", {"start": 0, "end": 5}])
@pytest.mark.parametrize("key", ["timestamp", "segment"])
def test_time_range_in_one_cell_is_refused(tmp_path, key, value):
    with pytest.raises(CapmakeError, match="describe a segment of v"):
        read_content(tmp_path, [{"video": "v", "caption": "A dog", key: value}])


@pytest.mark.parametrize(
    "fields",
    [
        {"segment": "retail"},
        {"from": "Oslo", "to": "Bergen"},
        {"offset": 512},
        {"timestamp": 12},
        {"start_time": "2024-01-05 10:00", "end_time": "2024-01-05 10:01"},
        {"start_time": 1.7e9, "end_time": 1.7e9 + 1},
    ],
)
def test_columns_without_media_times_are_accepted(tmp_path, fields):
    assert read_content(tmp_path, [{"video": "v", "caption": "A dog", **fields}]).captions == {"v": ["A dog"]}


def test_scoring_refuses_only_several_ranges_per_id(tmp_path):
    content = "video,caption,start,end\nv,x,3,8\nv,y,3,8\nw,z,1,9\n"
    path = write_content(tmp_path / "a.csv", content)
    assert read_annotations("csv", [path]).captions == {"v": ["x", "y"], "w": ["z"]}
    write_content(path, content + "w,z,9,12\n")
    with pytest.raises(CapmakeError, match=r"line 5: .* several time ranges"):
        read_annotations("csv", [path])
    write_content(path, {"v": {"timestamps": [[0, 5], [5, 9]], "sentences": ["x", "y"]}})
    with pytest.raises(CapmakeError, match="several time ranges"):
        read_annotations("json", [path])
