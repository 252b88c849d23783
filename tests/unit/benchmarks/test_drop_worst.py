"""Test the label noise of the drop-worst benchmark."""

from benchmarks import drop_worst


def test_only_20_percent_of_training_captions_are_mismatched(shared):
    table = drop_worst.create_mismatched_captions(shared / "data/flickr8k")
    assert table.groupby("split")["mismatched"].sum().to_dict() == {"train": 6000, "val": 0, "test": 0}
    assert set(table.groupby(["file", "split"]).size()) == {5}
