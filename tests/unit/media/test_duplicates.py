"""Test near-duplicate detection."""

from itertools import product

import numpy as np
import pytest
from media_files import write_photo, write_resized_copy, write_video
from PIL import Image, ImageDraw
from studies import record_decoded_paths

from capmake.config.datasets import GenerateConfig
from capmake.media import duplicates
from capmake.media.check_cache import CheckCache
from capmake.media.file_check import FileCheck
from capmake.stages.generate import generate_data


@pytest.fixture(autouse=True)
def decoded_paths(monkeypatch):
    return record_decoded_paths(monkeypatch)


def find_matching_names(directory):
    cache = CheckCache()
    paths = sorted(directory.iterdir())
    checks = list(cache.check_files(map(str, paths)).values())
    assert not any(check.cause for check in checks)
    pairs = duplicates.find_duplicates(checks, checks, cache)
    return {frozenset((paths[first].name, paths[second].name)) for first, second in pairs if first != second}


def assert_only_copies_match(directory, scale=0.5):
    expected = set()
    for path in list(directory.iterdir()):
        copy = write_resized_copy(path, directory / f"copy-{path.stem}.jpg", scale)
        expected.add(frozenset((path.name, copy.name)))
    assert find_matching_names(directory) == expected


@pytest.mark.parametrize(("size", "scale"), [((96, 64), 0.5), ((640, 480), 0.2), ((2403, 1801), 0.37), ((90, 300), 2)])
def test_resized_photos_match_only_their_originals(tmp_path, size, scale):
    for seed in range(3):
        write_photo(tmp_path / f"{seed}.jpg", seed, size)
    assert_only_copies_match(tmp_path, scale)


def test_products_on_white_differ_by_shape_and_color(tmp_path):
    colors = ["#c02020", "#c06020", "#2060c0", "#606060", "#f0f0f0"]
    for index, (color, corner_count) in enumerate(product(colors, [4, 6, 40])):
        image = Image.new("RGB", (400, 400), "white")
        ImageDraw.Draw(image).regular_polygon((200, 200, 60), corner_count, fill=color)
        image.save(tmp_path / f"{index}.png")
    assert_only_copies_match(tmp_path)


def test_screenshots_differ_by_one_word(tmp_path):
    for word in ["saved", "failed", "queued", "paused"]:
        image = Image.new("RGB", (1280, 720), "white")
        draw = ImageDraw.Draw(image)
        draw.rectangle((0, 0, 1280, 60), fill="navy")
        for line in range(12):
            draw.text((40, 100 + 30 * line), f"Line {line} is the same in every screenshot", "black", font_size=16)
        draw.text((40, 500), f"The upload is {word}", "black", font_size=16)
        image.save(tmp_path / f"{word}.png")
    assert find_matching_names(tmp_path) == set()
    write_resized_copy(tmp_path / "saved.png", tmp_path / "copy.jpg", 0.75)
    assert find_matching_names(tmp_path) == {frozenset(("saved.png", "copy.jpg"))}


def test_copies_match_among_more_similar_screenshots_than_neighbor_slots(tmp_path):
    rng = np.random.default_rng(0)
    expected = set()
    for index in range(60):
        image = Image.new("RGB", (256, 192), "white")
        draw = ImageDraw.Draw(image)
        draw.rectangle((0, 0, 256, 20), fill="navy")
        for line in range(4):
            # Every 4 x 4 block has the same amount of text, so that the coarse descriptors are equal.
            for block in range(4):
                left = 64 * block + rng.integers(16, 40)
                draw.rectangle((left, 58 + 8 * line, left + 8, 60 + 8 * line), fill="black")
        image.save(tmp_path / f"{index}.png")
        if index < 10:
            write_resized_copy(tmp_path / f"{index}.png", tmp_path / f"copy{index}.jpg", 0.75)
            expected.add(frozenset((f"{index}.png", f"copy{index}.jpg")))
    assert find_matching_names(tmp_path) == expected


def test_aliased_and_quantized_copies_of_photos_match_only_their_originals(shared, tmp_path):
    paths = sorted(map(str, (shared / "data/flickr8k/images").iterdir()))[100:130]
    cache = CheckCache()
    originals = list(cache.check_files(paths).values())
    for extension, side in [("jpg", 150), ("gif", 224)]:
        copy_paths = [str(tmp_path / f"{index}.{extension}") for index in range(len(paths))]
        for path, copy_path in zip(paths, copy_paths, strict=True):
            Image.open(path).resize((side, side), Image.Resampling.NEAREST).save(copy_path, quality=90)
        pairs = duplicates.find_duplicates(list(cache.check_files(copy_paths).values()), originals, cache)
        assert all(copy_index == original_index for copy_index, original_index in pairs)
        assert len(pairs) >= 29


def test_flat_and_faintly_textured_images_do_not_match(tmp_path):
    for seed in range(6):
        Image.new("RGB", (64, 64), (128, 128, 128 + seed)).save(tmp_path / f"flat{seed}.png")
        noise = np.random.default_rng(seed).integers(120, 136, (64, 64, 3), np.uint8)
        Image.fromarray(noise).save(tmp_path / f"noise{seed}.png")
    assert find_matching_names(tmp_path) == set()


def test_video_matches_its_copies_and_not_other_motion(tmp_path):
    panorama = np.asarray(Image.open(write_photo(tmp_path / "panorama.png", 0, (256, 96))))
    frames = [np.ascontiguousarray(panorama[:, offset : offset + 128]) for offset in range(60)]
    directory = tmp_path / "videos"
    write_video(directory / "original.mp4", frames, fps=30)
    small_frames = [np.asarray(Image.fromarray(frame).resize((64, 48))) for frame in frames]
    write_video(directory / "copy.avi", small_frames[::2], fps=15, codec="mpeg4")
    write_video(directory / "reversed.mp4", frames[::-1], fps=30)
    write_video(directory / "frozen.mp4", [frames[30]] * 60, fps=30)
    assert find_matching_names(directory) == {frozenset(("original.mp4", "copy.avi"))}


@pytest.mark.slow
def test_demo_data_has_no_duplicates(tmp_path):
    generate_data(
        GenerateConfig(stills=100, clips=400), *(tmp_path / name for name in ("stills", "clips", "a.csv", "b.csv"))
    )
    assert find_matching_names(tmp_path / "stills") == find_matching_names(tmp_path / "clips") == set()


def test_comparison_count_is_linear_among_similar_images(monkeypatch):
    signatures = np.random.default_rng(0).integers(126, 130, (500, 16 * 16 * 3), np.uint8)
    checks = [FileCheck("", "", str(index), "still", signature=row.tobytes()) for index, row in enumerate(signatures)]
    comparisons = []
    monkeypatch.setattr(duplicates, "_match_signatures", lambda *pair: comparisons.append(pair))
    duplicates.find_duplicates(checks, checks, CheckCache())
    assert 0 < len(comparisons) <= 32 * len(checks)
