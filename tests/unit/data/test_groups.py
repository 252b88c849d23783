"""Test that copies and sibling clips are assigned to the same split."""

import hashlib
import json
from collections import Counter

import pytest
from grouped_media import (
    FRACTIONS,
    add_copies,
    avoid_subprocesses,
    caption_all_files,
    create_photo_study,
    read_splits,
    write_clips,
)
from media_files import write_resized_copy
from studies import Study

from capmake.config.datasets import DatasetConfig
from capmake.data import manifest
from capmake.data.pairing import read_dataset
from capmake.data.splits import load_training_splits
from capmake.utils.files import read_json, write_json


@pytest.fixture(autouse=True)
def decoded_paths(monkeypatch):
    return avoid_subprocesses(monkeypatch)


@pytest.fixture
def photos(tmp_path):
    return create_photo_study(tmp_path)


def compute_released_split(path):
    """Compute the split that the first release assigned for a file below 16 KB, with seed 0 and FRACTIONS."""
    content = path.read_bytes()
    key = f"{len(content)}:{hashlib.sha256(content * 2).hexdigest()}"
    quantile = int(hashlib.sha256(json.dumps([0, key]).encode()).hexdigest()[:16], 16) / 16**16
    if quantile < 0.2:
        return "test"
    return "val" if quantile > 0.8 else "train"


def test_hold_out_keeps_released_splits_and_adds_copies_to_their_originals(photos, decoded_paths):
    expected = {path.name: compute_released_split(path) for path in photos.media.iterdir()}
    assert read_splits(photos.check_media(hold_out=FRACTIONS)) == expected
    assert len(decoded_paths) == 30
    expected |= {f"copy-{name[:-4]}.jpg": split for name, split in expected.items()}
    assert read_splits(add_copies(photos).check_media(hold_out=FRACTIONS)) == expected
    summary = read_json(photos.results / "summary.json")["walls"]["splits"]
    assert {split: counts["items"] for split, counts in summary.items()} == Counter(expected.values())


def test_hold_out_groups_copies_across_datasets(photos):
    other = Study(photos.directory / "other")
    for path in photos.media.iterdir():
        write_resized_copy(path, other.media / f"{path.stem}.jpg")
    datasets = {}
    for seed, study in enumerate((photos, caption_all_files(other))):
        datasets[str(seed)] = DatasetConfig(
            format="csv", captions=study.table, media=study.media, hold_out=FRACTIONS, seed=seed
        )
    originals, copies = manifest.match_datasets(datasets, 0, "words").values()
    assert {item.id[:-4]: item.split for item in originals.items} == {item.id[:-4]: item.split for item in copies.items}


def test_hold_out_does_not_score_copy_of_declared_test_file(photos):
    test_names = [f"{index}.png" for index in range(10)]
    caption_all_files(add_copies(photos), lambda name: "test" if name in test_names else "")
    splits = read_splits(photos.check_media(hold_out={"val": 0.4}))
    assert len(splits) == 50
    assert not splits.keys() & {f"copy-{index}.jpg" for index in range(10)}


def test_hold_out_keeps_clips_of_one_video_together(tmp_path):
    splits = read_splits(write_clips(Study(tmp_path), 16, 2).check_media(hold_out={"val": 0.3, "test": 0.3}))
    assert len(splits) == 32
    assert len({(name.partition("_")[0], split) for name, split in splits.items()}) == 16


def test_hold_out_groups_items_by_annotated_source_video(photos, monkeypatch):
    def read_dataset_with_sources(name, dataset):
        annotations, files, paths = read_dataset(name, dataset)
        annotations.source_videos = {item_id: str(int(item_id[:-4]) % 10) for item_id in paths}
        return annotations, files, paths

    monkeypatch.setattr(manifest, "read_dataset", read_dataset_with_sources)
    splits = read_splits(photos.check_media(hold_out={"val": 0.3, "test": 0.3}))
    assert len({(int(name[:-4]) % 10, split) for name, split in splits.items()}) == 10


def test_msrvtt_clips_are_grouped_by_url(tmp_path):
    videos = [
        {"video_id": f"v{index}", "split": "train", "url": f"https://a.example/{index % 20}"} for index in range(60)
    ]
    sentences = [{"video_id": video["video_id"], "caption": "A wall"} for video in videos]
    write_json(tmp_path / "a.json", {"videos": videos, "sentences": sentences})
    dataset = DatasetConfig(format="msrvtt", captions=tmp_path / "a.json", hold_out={"val": 0.3, "test": 0.3})
    items = manifest.match_datasets({"a": dataset}, 0, "words")["a"].items
    assert len({(int(item.id[1:]) % 20, item.split) for item in items}) == 20


def test_resplit_keeps_copies_together(photos):
    add_copies(photos).check_media(hold_out=FRACTIONS)
    for seed in range(5):
        train, val = load_training_splits(photos.index, photos.captions, seed)
        train_seeds, val_seeds = (set(split.items["id"].str.extract(r"(\d+)")[0]) for split in (train, val))
        assert val_seeds
        assert not train_seeds & val_seeds
