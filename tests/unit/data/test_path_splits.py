"""Test the splits that directories and file names give."""

import pytest

from capmake.data.path_splits import (
    check_no_partial_file_name_splits,
    infer_directory_splits,
    infer_file_name_splits,
    infer_written_directory_splits,
)
from capmake.errors import CapmakeError


@pytest.mark.parametrize(
    "expected",
    [
        {"birds_train": "train", "birds_test": "test", "BirdsVal": "val"},
        {"train": "train", "val": "val", "test_unseen": "test", "extra": None},
        {"train/train": "train", "train/test_tubes": "train", "val/test_tubes": "val"},
        {"TrainValVideo": "train", "TestVideo": "test"},
        {"train_station": None, "test_tubes": None, "trains": None, "contest": None},
        {"test_data/train": "train", "test_data/val": "val"},
        {"test/train": "test", "test/bus": "test"},
        {"train/bus": "train", "val/train": "val"},
    ],
)
def test_directory_names_give_splits(expected):
    assert infer_directory_splits({name: f"{name}/1.jpg" for name in expected}) == expected


@pytest.mark.parametrize(
    "expected",
    [
        {"/home/ann/dev/farm/img": None, "E:\\farm\\images": None},
        {"/home/test/img": None, "/home/ann/img": None},
        {"/home/ann/dev/farm/train": "train", "E:\\farm\\train": "train", "E:\\farm\\test": "test"},
        {"/data/train/img": "train", "/data/dev/img": "val"},
        {"/mnt/a/train/img": "train", "/mnt/b/test/img": "test"},
        {"/data/images": None, "/data/test": "test"},
    ],
)
def test_foreign_prefix_gives_no_split(expected):
    assert infer_written_directory_splits({name: f"{name}/1.jpg" for name in expected}) == expected


def check_names(counts_by_prefix):
    paths = {}
    for prefix, count in counts_by_prefix.items():
        for index in range(count):
            paths[f"{prefix}{index}"] = f"{prefix}{index}.jpg"
    check_no_partial_file_name_splits(paths, infer_file_name_splits(paths))


@pytest.mark.parametrize("counts", [{"cat_train_": 23, "cat_test_": 6, "x": 1}, {"test_": 6, "x": 24}])
def test_partial_file_name_splits_are_refused(counts):
    with pytest.raises(CapmakeError, match=r"give none: x0\.jpg"):
        check_names(counts)


@pytest.mark.parametrize("counts", [{"train_station_": 3, "test_tube_": 3, "x": 24}, {"test": 2, "x": 28}])
def test_incidental_split_words_in_file_names_are_accepted(counts):
    check_names(counts)
