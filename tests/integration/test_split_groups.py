"""Test that `init`, `check` and training agree on the groups of copies and sibling clips."""

import shutil

import pytest
import yaml
from commands import run_command
from grouped_media import (
    FRACTIONS,
    add_copies,
    avoid_subprocesses,
    caption_all_files,
    create_photo_study,
    read_splits,
    write_clips,
)
from media_files import write_photo, write_resized_copy
from studies import Study

from capmake.execution import data_check
from capmake.utils.files import read_json


@pytest.fixture(autouse=True)
def decoded_paths(monkeypatch):
    return avoid_subprocesses(monkeypatch)


@pytest.fixture
def photos(tmp_path):
    return create_photo_study(tmp_path)


def test_reuse_runs_trains_again_after_grouping_moves_items(photos, weights, monkeypatch):
    def train():
        photos.check_media(hold_out=FRACTIONS).build_text_files().extract("resnet18", weights("resnet18"))
        return photos.train(photos.directory, reuse_runs=True, epochs=1).folder, read_splits(photos)

    add_copies(photos)
    with monkeypatch.context() as ungrouped:
        ungrouped.setattr("capmake.media.duplicates._match_signatures", lambda *_: False)
        old_directory, old_splits = train()
        assert train()[0] == old_directory
    new_directory, new_splits = train()
    assert any(old_splits[name] == "train" and split == "test" for name, split in new_splits.items())
    assert new_directory != old_directory


def test_check_and_run_agree_on_copy_across_declared_splits(photos, monkeypatch, decoded_paths):
    write_resized_copy(photos.media / "0.png", photos.media / "copy.jpg")
    shutil.copy(photos.media / "1.png", photos.media / "same.png")
    splits = {"0.png": "test", "1.png": "test", "2.png": "val", "3.png": "val"}
    caption_all_files(photos, lambda name: splits.get(name, "train"))
    run_command("init", photos.directory / "study", "--data", photos.media, "--captions", photos.table)
    monkeypatch.chdir(photos.directory / "study")
    with monkeypatch.context() as limited:
        limited.setattr(data_check, "MAX_DECODED_FILES", 10)
        output = " ".join(run_command("check").stdout.split())
    assert "Identical files in two splits: same.png (train) = 1.png (test)." in output
    assert "Not compared: the pixels" in output

    output = " ".join(run_command("check").stdout.split())
    assert "copy.jpg (train) is a near-duplicate of 0.png (test)" in output
    assert "leaves 2 of them out of training" in output
    decoded_paths.clear()
    photos.store = photos.directory / "study/results/store"
    problems = read_json(photos.check_media().results / "problems.json")
    assert {problem["id"]: (problem["status"], problem["cause"]) for problem in problems} == {
        "copy.jpg": ("leaked", "a near-duplicate of 0.png in the test split of walls"),
        "same.png": ("leaked", "the same bytes as 1.png in the test split of walls"),
    }
    assert decoded_paths == []


@pytest.mark.parametrize("layout", ["copies", "three videos", "five videos"])
def test_init_chooses_seed_that_fills_every_split_with_groups(tmp_path, layout):
    study = Study(tmp_path)
    if layout == "copies":
        for seed in range(6):
            write_photo(study.media / f"{seed}.png", seed)
        add_copies(study)
    else:
        write_clips(study, 3 if layout == "three videos" else 5, 4)
    run_command("init", tmp_path / "study", "--data", study.media, "--captions", study.table)
    dataset = yaml.safe_load((tmp_path / "study/config.yaml").read_text())["datasets"]["own"]
    splits = read_splits(study.check_media(hold_out=dataset["hold_out"], seed=dataset["seed"]))
    assert len(splits) == len(list(study.media.iterdir()))
    assert read_json(study.results / "summary.json")["walls"]["shared_sources"] == []
