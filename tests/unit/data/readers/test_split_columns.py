"""Test which column gives each row's split."""

import pytest
from dataset_files import read_content, read_file, write_parquet

from capmake.errors import CapmakeError


@pytest.mark.parametrize(
    ("heading", "values", "expected"),
    [
        ("set", ["train", "val", "test"], ["train", "val", "test"]),
        ("Subset", ["", "Training", "testing"], [None, "train", "test"]),
        ("partition", ["train2017", "val2017", "test-dev"], ["train", "val", "test"]),
        ("subset", ["train", "train", "\uff54\uff45\uff53\uff54"], ["train", "train", "test"]),
        ("usage", ["train", "eval", "holdout"], ["train", "val", "test"]),
        ("note", ["", "", "test"], [None, None, "test"]),
        ("group", ["train", "spare", "test"], ["train", "spare", "test"]),
        ("partition", ["0", "1", "2"], ["0", "1", "2"]),
        ("is_test", ["False", "False", "True"], ["train", "train", "test"]),
        ("is_train", ["1", "1", "0"], ["train", "train", "test"]),
        ("phase", ["train", "test_seen", "val_unseen"], ["train", "test", "val"]),
        ("isValid", ["0", "0", "1"], ["train", "train", "val"]),
        ("invalid", ["False", "False", "True"], [None] * 3),
        ("evaluation", ["1", "1", "0"], [None] * 3),
        ("dataset", ["own", "own", "web"], [None] * 3),
        ("label", ["test tube", "flask", "flask"], [None] * 3),
        ("label", ["train", "bus", "car"], [None] * 3),
        ("status", ["valid", "valid", "valid"], [None] * 3),
        ("set", ["kitchen", "train", "garden"], [None] * 3),
    ],
)
def test_split_column_is_found_by_its_values(tmp_path, heading, values, expected):
    records = [{"id": index, "caption": "A dog", heading: value} for index, value in enumerate(values)]
    table = "\n".join(",".join(map(str, row)) for row in [records[0], *(record.values() for record in records)])
    coco = {"images": records, "annotations": [{"image_id": 0, "caption": "A dog"}]}
    parquet = read_file(write_parquet(tmp_path / "a.parquet", records))
    for annotations in (
        read_content(tmp_path, table),
        read_content(tmp_path, records),
        read_content(tmp_path, coco),
        parquet,
    ):
        assert [annotations.splits.get(item) for item in "012"] == expected


def test_conflicting_split_columns_need_the_setting(tmp_path):
    content = "file,caption,old,new\na.jpg,x,train,test\nb.jpg,y,test,train\n"
    with pytest.raises(CapmakeError, match="'old', 'new' give different splits"):
        read_content(tmp_path, content)
    assert read_content(tmp_path, content, split="new").splits == {"a.jpg": "test", "b.jpg": "train"}


@pytest.mark.parametrize(
    ("headings", "expected"), [("car,bus,train", {}), ("train,val,test", {"a": "train", "b": "val", "c": "test"})]
)
def test_one_hot_columns_give_splits_only_if_complementary(tmp_path, headings, expected):
    assert read_content(tmp_path, f"file,caption,{headings}\na,x,1,0,0\nb,x,0,1,0\nc,x,0,0,1\n").splits == expected


def test_lone_test_flag_needs_the_setting(tmp_path):
    content = "file,caption,test\na,x,0\nb,y,1\n"
    with pytest.raises(CapmakeError, match="--columns split=test"):
        read_content(tmp_path, content)
    assert read_content(tmp_path, content, split="test").splits == {"a": "train", "b": "test"}
    assert read_content(tmp_path, content, ignore="test").splits == {}
