"""Test frame selection by time, and recovery from lost packets."""

import av
import numpy as np
import pytest
from media_files import draw_indexed_frame, draw_noisy_image, read_frame_index, write_video
from media_probes import read_frame_indices, zero_packets

from capmake import media
from capmake.media.video import FrameDecoder

FRAMES = [draw_indexed_frame(index) for index in range(300)]
SMALL_FRAMES = [draw_indexed_frame(index, 80, 48) for index in range(120)]


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("h264.mp4", "libx264", {"g": "40", "bf": "3"}),
        ("open_gop.mp4", "libx264", {"x264-params": "keyint=19:open-gop=1:scenecut=0:b-adapt=0"}),
        ("h264.mkv", "libx264", {"g": "40"}),
        ("h264.avi", "libx264", {"x264-params": "bframes=3:b-adapt=0"}),
        ("h264.ts", "libx264", {"g": "40"}),
        ("mpeg4.avi", "mpeg4", {"bf": "2"}),
        ("vp9.webm", "libvpx-vp9", {"deadline": "realtime", "g": "50"}),
        ('a "clip": 100%d, \u732b.mp4', "libx264", {}),
    ],
)
def test_center_clip_has_frame_displayed_at_each_time(tmp_path, caplog, name, codec, options):
    path = write_video(tmp_path / name, FRAMES, codec=codec, options=options)
    assert read_frame_index(media.middle_frame(path)) == pytest.approx(150, abs=1)
    expected = [(125 + step) * 30 // 25 for step in range(-64, 64)]
    assert [read_frame_index(frame) for frame in media.centre_clip(path)] == pytest.approx(expected, abs=1)
    assert not caplog.records


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("h264.ts", "libx264", {"x264-params": "keyint=19:open-gop=1:scenecut=0:b-adapt=0"}),
        ("h264.avi", "libx264", {"x264-params": "keyint=19:open-gop=1:scenecut=0:bframes=3:b-adapt=0"}),
        ("one_key_frame.ts", "libx264", {"x264-params": "keyint=1000:scenecut=0"}),
        ("mpeg4.avi", "mpeg4", {"bf": "2"}),
    ],
)
def test_long_unseekable_video_is_decoded_from_key_frame(tmp_path, monkeypatch, caplog, name, codec, options):
    path = write_video(tmp_path / name, FRAMES, fps=2, codec=codec, options=options)
    with av.open(path) as container:
        packets = list(FrameDecoder(container, container.streams.video[0]).demux_with_preroll(75))
    assert (len(packets) < 250) == (name != "one_key_frame.ts")
    clip = media.centre_clip(path)
    monkeypatch.setattr(media.video, "PREROLL_SECONDS", 10**6)
    np.testing.assert_array_equal(clip, media.centre_clip(path))
    assert not caplog.records


def test_key_frame_decoded_before_pause_is_not_selected_during_pause(tmp_path):
    options = {"x264-params": "keyint=30:scenecut=0:bframes=2:b-adapt=0"}
    path = write_video(tmp_path / "slides.ts", FRAMES[:60], 5, stamps=[*range(30), *range(430, 460)], options=options)
    assert read_frame_index(media.middle_frame(path)) == 29


@pytest.mark.parametrize("fps", [1, 30])
def test_uniform_times_select_midpoints_of_equal_intervals(tmp_path, fps):
    path = write_video(tmp_path / "a.mp4", FRAMES, fps)
    assert list(map(read_frame_index, media.read_frames(path, media.probe(path).get_uniform_times(3)))) == [
        50,
        150,
        250,
    ]


def test_variable_frame_rate_middle_frame_is_selected_by_time(tmp_path):
    timestamps = [*range(100), *range(100, 500, 10)]  # 100 frames at 30 fps, then 40 at 3 fps
    path = write_video(tmp_path / "vfr.mkv", FRAMES[:140], stamps=timestamps)
    assert read_frame_index(media.middle_frame(path)) == pytest.approx(114, abs=1)


def test_frames_before_edit_list_start_are_excluded(tmp_path):
    path = write_video(tmp_path / "trimmed.mp4", FRAMES, stamps=range(-45, 255))
    assert read_frame_indices(path) == pytest.approx([172, 95, 247], abs=1)


@pytest.mark.parametrize(("frame_count", "expected"), [(45, [22, 0, 44]), (1, [0, 0, 0])])
def test_short_videos_are_padded(tmp_path, frame_count, expected):
    assert read_frame_indices(write_video(tmp_path / "short.mp4", FRAMES[:frame_count])) == expected


def test_non_utf8_metadata_is_ignored(tmp_path):
    path = write_video(tmp_path / "old.avi", FRAMES[:30], codec="mpeg4")
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"Caf\xe9", 1))
    assert read_frame_index(media.middle_frame(path)) == 15


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_lost_packet_is_skipped_with_warning(tmp_path, caplog, name):
    path = write_video(tmp_path / name, SMALL_FRAMES, options={"g": "10", "bf": "0"})
    zero_packets(path, [19])
    assert read_frame_index(media.middle_frame(path)) == pytest.approx(60, abs=1)  # decoded without reaching the loss
    assert caplog.messages == [f"{path}: 1 corrupt video packet(s), the first at 0.6 s"]
    frames = media.read_frames(path, np.array([0.01, 19.5 / 30, 3.01]))
    assert [read_frame_index(frame) for frame in frames] == [0, 18, 90]
    assert caplog.messages[-1] == f"{path}: skipped 1 video packet(s) that cannot be decoded"


def test_concealed_error_is_reported(tmp_path, caplog):
    path = write_video(tmp_path / "a.avi", [draw_noisy_image(seed) for seed in range(10)], codec="mpeg4")
    zero_packets(path, [3], prefix_size=300)
    media.centre_clip(path)
    assert caplog.messages == [f"{path}: the decoder concealed errors in corrupt video frames"]


def test_video_with_many_lost_packets_is_unreadable(tmp_path):
    path = write_video(tmp_path / "a.mp4", SMALL_FRAMES, options={"g": "10"})
    zero_packets(path, range(20, 100))
    with pytest.raises(media.UnreadableError, match=r"a\.mp4: more than 30 video packets"):
        media.centre_clip(path)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_times_before_late_key_frame_show_that_frame(tmp_path, caplog, name):
    options = {"x264-params": "keyint=80:scenecut=0:bframes=0"}
    source_path = write_video(tmp_path / "source.mp4", SMALL_FRAMES, options=options)
    with av.open(source_path) as source, av.open(tmp_path / name, "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        packets = list(source.demux(video=0))[10:-1]
        start_timestamp = packets[0].pts
        for packet in packets:
            packet.pts = packet.dts = packet.pts - start_timestamp
            packet.stream = stream
            output.mux(packet)
    assert read_frame_index(media.middle_frame(tmp_path / name)) == 80
    assert [read_frame_index(frame) for frame in media.centre_clip(tmp_path / name)[[0, -1]]] == [80, 119]
    assert not caplog.records


def test_size_change_between_distant_frames_keeps_first_size(tmp_path):
    first_path = write_video(tmp_path / "first.ts", SMALL_FRAMES[:50], fps=1)
    larger_frames = [draw_indexed_frame(index) for index in range(50, 100)]
    second_path = write_video(tmp_path / "second.ts", larger_frames, fps=1, stamps=range(52, 102))
    (tmp_path / "a.ts").write_bytes(first_path.read_bytes() + second_path.read_bytes())
    assert media.read_frames(tmp_path / "a.ts", np.array([10.0, 90.0])).shape == (2, 48, 80, 3)
