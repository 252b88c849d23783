"""Test the manifest and media stages."""

import shutil

import numpy as np
import pandas as pd
import pytest
from grouped_media import avoid_subprocesses
from media_files import write_media
from studies import write_csv

from capmake.config.datasets import DatasetConfig, VocabularyConfig
from capmake.data.splits import load_split
from capmake.errors import CapmakeError
from capmake.stages.manifest import build_manifest
from capmake.stages.media import build_index
from capmake.stages.vocabulary import build_vocabulary
from capmake.text.subwords import load_tokenizer
from capmake.text.vocabulary import END_ID, END_WORD, PADDING, UNKNOWN_ID, UNKNOWN_WORD, WordTokenizer
from capmake.utils.files import read_json, write_json


@pytest.fixture(autouse=True)
def decoded_paths(monkeypatch):
    return avoid_subprocesses(monkeypatch)


def load_ids(study, split):
    return load_split(study.index, study.captions, split).image_ids


def test_summary_counts_items_and_lists_unpaired_entries(study):
    write_media(study.media / "uncaptioned.png", 99)
    write_csv(study.table, [*study.rows, ("gone.png", "A wall", "train"), ("0.png", "...", "train")])
    study.check_media(max_unreadable=0.2)
    summary = read_json(study.results / "summary.json")["walls"]
    assert summary["splits"]["train"] == {"items": 6, "captions": 18}
    assert summary["left_out"] == {
        "captions without words": ["0.png"],
        "media files without captions": [str(study.media / "uncaptioned.png")],
        "captioned ids without a media file": ["gone.png"],
    }
    references = load_split(study.index, study.captions, "test").references[0]
    assert references == ["a red wall", "this wall is red", "a red wall number 3"]


def test_list_files_assign_splits(study):
    lists = {
        "train": "0.png\n1.png\n1.png",
        "val": "\ufeff2.PNG\r\n\r\n3\r\n",
        "test": "https://a.example/4.png\n5.png",
    }
    for split, text in lists.items():
        (study.directory / split).write_bytes(text.encode())
    study.check_media(splits={split: study.directory / split for split in lists})
    assert [load_ids(study, split) for split in lists] == [["0.png", "1.png"], ["2.png", "3.png"], ["4.png", "5.png"]]
    assert len(read_json(study.results / "summary.json")["walls"]["left_out"]["ids in no split"]) == 6


def test_unmatched_dataset_error_shows_ids_and_files(study):
    write_csv(study.table, [("img_1.jpg", "A wall", "train")])
    with pytest.raises(CapmakeError, match=r"no caption matches.*img_1\.jpg.*holds 0\.png"):
        study.check_media()


def test_empty_split_raises(study):
    write_csv(study.table, [row for row in study.rows if row[2] != "val"])
    with pytest.raises(CapmakeError, match=r"val split is empty.*without captions.*10\.png"):
        study.check_media()


@pytest.mark.parametrize("break_file", [lambda path: path.unlink(), lambda path: path.write_text("<html>404</html>")])
def test_missing_or_corrupt_test_file_raises_unless_excluded(study, break_file):
    break_file(study.media / "3.png")
    with pytest.raises(CapmakeError, match=r"(?=.*3\.png)(?=.*exclude)"):
        study.check_media(max_unreadable=1)
    assert load_ids(study.check_media(exclude=["3.png"]), "test") == ["7.png", "11.png"]
    with pytest.raises(CapmakeError, match=r"`exclude` names 33\.png"):
        study.check_media(exclude=["33.png"])


def test_max_missing_omits_and_lists_missing_test_files(study):
    (study.media / "3.png").unlink()
    with pytest.raises(CapmakeError, match="1 of 3 test items have no file"):
        study.check_media(max_missing=0.3)
    assert load_ids(study.check_media(max_missing=0.4), "test") == ["7.png", "11.png"]
    assert "3.png" in (study.results / "summary.json").read_text()


def test_unreadable_training_files_are_omitted_up_to_max_unreadable(study):
    (study.media / "1.png").write_bytes(b"")
    with pytest.raises(CapmakeError, match=r"1 of 6 training files.*1\.png.*empty"):
        study.check_media()
    assert "1.png" not in load_ids(study.check_media(max_unreadable=0.2), "train")
    (problem,) = read_json(study.results / "problems.json")
    assert (problem["id"], problem["cause"]) == ("1.png", "the file is empty")


def test_file_identical_to_test_file_is_removed_from_train(study):
    shutil.copy(study.media / "3.png", study.media / "0.png")
    study.check_media()
    (problem,) = read_json(study.results / "problems.json")
    assert (problem["id"], problem["cause"]) == ("0.png", "the same bytes as 3.png in the test split of walls")
    assert "0.png" not in load_ids(study, "train")
    assert "3.png" in load_ids(study, "test")


def test_id_in_train_and_test_lists_is_removed_from_train(study):
    for split, text in {"train": "0\n1\n4", "val": "2\n3", "test": "4\n5"}.items():
        (study.directory / split).write_text(text)
    study.check_media(splits={split: study.directory / split for split in ("train", "val", "test")})
    assert (load_ids(study, "train"), load_ids(study, "test")) == (["0.png", "1.png"], ["4.png", "5.png"])


def test_media_stage_decodes_only_changed_files(study, decoded_paths):
    before = pd.read_parquet(study.check_media().index).set_index("id")["digest"]
    decoded_paths.clear()
    write_media(study.media / "5.png", 500)
    after = pd.read_parquet(study.check_media().index).set_index("id")["digest"]
    assert decoded_paths == [str(study.media / "5.png")]
    assert list(after.index[after != before]) == ["5.png"]


def test_joined_datasets_prefix_equal_ids_and_vocabulary_uses_selected_dataset(study):
    other = study.directory / "other"
    rows = [(name, "A door door", split) for name, split in [("0.png", "train"), ("3.png", "test")]]
    for seed, (name, _, _) in enumerate(rows, 100):
        write_media(other / name, seed)
    write_csv(study.directory / "other.csv", rows)
    datasets = {
        "walls": DatasetConfig(format="csv", captions=study.table, media=study.media),
        "doors": DatasetConfig(format="csv", captions=study.directory / "other.csv", media=other),
    }
    build_manifest(datasets, 0, study.items, study.captions, study.results / "summary.json", "ptb")
    build_index(study.items, study.store, 0, 1, study.index, study.results / "t", study.results / "p")
    assert load_ids(study, "test") == ["walls/3.png", "walls/7.png", "walls/11.png", "doors/3.png"]
    build_vocabulary(study.index, study.captions, VocabularyConfig(datasets="doors", threshold=2), study.vocabulary)
    assert load_tokenizer(study.vocabulary).words[2:] == ["door"]


def test_vocabulary_threshold_counts_only_training_captions(study):
    write_csv(study.table, [*study.rows, ("3.png", "secret secret secret secret secret secret", "test")])
    words = load_tokenizer(study.check_media().build_text_files(threshold=6).vocabulary).words
    assert words[2:] == ["wall", "a", "blue", "green", "is", "number", "red", "this"]
    assert load_tokenizer(study.build_text_files(threshold=7).vocabulary).words[2:] == ["wall", "a"]


def test_vocabulary_encoding_terminates_pads_and_truncates():
    vocabulary = WordTokenizer(["a", "dog"])
    encoded = vocabulary.encode(["a", "a cat", "a dog a dog"], max_words=3)
    np.testing.assert_array_equal(encoded, [[2, END_ID, PADDING], [2, UNKNOWN_ID, END_ID], [2, 3, 2]])
    assert vocabulary.decode(encoded) == [["a"], ["a", UNKNOWN_WORD], ["a", "dog", "a"]]
    assert vocabulary.decode(encoded, keep_end=True)[0] == ["a", END_WORD]


def test_coco_ids_are_integers_and_lists_accept_file_names(study):
    images = [{"id": 100 + index, "file_name": f"{index}.png"} for index in range(6)]
    annotations = [{"image_id": image["id"], "caption": "A wall"} for image in images]
    write_json(study.table, {"images": images, "annotations": annotations})
    for split, text in {"train": "100\n101", "val": "102\n103", "test": "4.png\n5.png"}.items():
        (study.directory / split).write_text(text)
    study.check_media(format="coco", splits={split: study.directory / split for split in ("train", "val", "test")})
    assert load_ids(study, "test") == [104, 105]
