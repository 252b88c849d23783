"""Test `capmake init` on common data directories."""

import shutil
from collections import Counter

import pytest
from commands import run_command
from hypothesis import given
from hypothesis import strategies as st
from media_files import write_media
from wall_study import (
    CAPTIONS,
    CONFIG_PATH,
    init_study,
    load_items,
    match_study_datasets,
    write_table,
    write_wall_images,
)

from capmake.config.loader import read_config
from capmake.data.hash_splits import draw_split

NAMES = list(CAPTIONS)


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_wall_images(tmp_path)


def get_splits(items):
    return {name: item.split for name, item in items.items()}


def get_first_captions(items):
    return {name: item.captions[0][0] for name, item in items.items()}


def get_init_error(data, *options, status=1):
    return run_command("init", "study", "--data", data, *options, status=status).stderr


def write_csv(data):
    write_table(data / "metadata.csv", header="file_name,text")


def write_tsv(data):
    write_table(data / "a.TSV", header="Caption\tImage", row_format="{1}\t{0}")


def write_jsonl(data):
    write_table(data / "a.jsonl", header="", row_format='{{"file_name": "{}", "text": "{}"}}')


def write_spreadsheet_export(data):
    captions = {int(name[:3]): caption for name, caption in CAPTIONS.items()}
    write_table(data / "a.csv", captions, "\ufeffWalls;\r\n;\r\nID;Text", "{};{}\r")


def write_sidecars(data):
    for name, caption in CAPTIONS.items():
        (data / name).with_suffix(".txt").write_text(caption)


@pytest.mark.parametrize("write_layout", [write_csv, write_tsv, write_jsonl, write_spreadsheet_export, write_sidecars])
def test_layouts_give_identical_items(data, write_layout):
    write_layout(data)
    (data / "README.txt").write_text("Some walls")
    paths_before = sorted(data.iterdir())
    items = init_study(data)
    assert get_first_captions(items) == CAPTIONS
    assert Counter(get_splits(items).values()) == {"train": 24, "val": 3, "test": 3}
    assert sorted(data.iterdir()) == paths_before


def test_added_files_move_no_item_and_copies_share_a_split(data):
    write_table(data / "a.csv")
    expected = get_splits(init_study(data))
    for name in NAMES:
        shutil.copy(data / name, data / f"copy of {name}")
        expected[f"copy of {name}"] = expected[name]
    new_names = [write_media(data / f"new{index}.png", 100 + index).name for index in range(10)]
    write_table(data / "a.csv", dict.fromkeys([*new_names, *expected], "A wall") | CAPTIONS)
    assert get_splits(load_items()).items() >= expected.items()


@given(st.text(), st.integers(0, 9))
def test_larger_validation_fraction_moves_no_test_item(key, seed):
    old_split = draw_split(key, {"val": 0.1, "test": 0.3}, seed)
    new_split = draw_split(key, {"val": 0.4, "test": 0.3}, seed)
    assert old_split == new_split or (old_split, new_split) == ("train", "val")


def test_hugging_face_directory_keeps_its_splits_and_gains_val(data):
    for split, names in (("train", NAMES[:25]), ("test", NAMES[25:])):
        (data / split).mkdir()
        captions = {}
        for index, name in enumerate(names):  # both directories have a 0.png
            (data / name).rename(data / split / f"{index}.png")
            captions[f"{index}.png"] = split
        write_table(data / split / "metadata.csv", captions, "file_name,text")
    run_command("init", "study", "--data", data)
    counts = Counter()
    for dataset in match_study_datasets().values():
        counts.update((item.split, item.captions[0][0]) for item in dataset.items)
    assert counts.keys() == {("train", "train"), ("val", "train"), ("test", "test")}
    assert (counts.total(), counts["test", "test"]) == (30, 5)


def test_nested_directories_give_splits_despite_missing_file(data):
    expected = {name: ["train", "val", "test"][index % 3] for index, name in enumerate(NAMES)}
    for name, split in expected.items():
        (data / "images" / split).mkdir(parents=True, exist_ok=True)
        (data / name).rename(data / "images" / split / name)
    write_table(data / "a.csv", CAPTIONS | {"missing.png": "A wall"})
    assert get_splits(init_study(data)) == expected


@pytest.mark.parametrize("write_layout", [write_csv, write_sidecars])
def test_list_files_give_splits(data, write_layout):
    write_layout(data)
    expected = {}
    for split, names in {"train": NAMES[:20], "val": NAMES[20:25], "test": NAMES[25:]}.items():
        (data / f"{split}Images.txt").write_text("\n".join(f"{data.name}/{name}" for name in names))
        expected.update(dict.fromkeys(names, split))
    assert get_splits(init_study(data)) == expected


def test_chinese_captions_get_character_tokenizer_and_no_english_settings(data):
    write_table(data / "a.csv", dict.fromkeys(CAPTIONS, "一面红色的墙"))
    init_study(data)
    config, _ = read_config(CONFIG_PATH)
    assert (config.tokeniser, config.bad_endings, "meteor" in config.metrics) == ("characters", [], False)


def test_ambiguous_data_and_existing_config_are_refused(data):
    assert "has no captions" in get_init_error(data)
    write_table(data / "a.tsv", header="footage\tcaption", row_format="{}\t{}")
    assert "no header row" in get_init_error(data)
    (data / "a.tsv").unlink()
    write_table(data / "a.csv", CAPTIONS | {"003.png": "A wall, red"})
    assert "a.csv, line 5" in get_init_error(data)
    write_table(data / "a.csv")
    write_table(data / "old.csv")
    assert "Choose with --captions" in get_init_error(data)
    init_study(data, "--captions", data / "old.csv")
    assert "exists already" in get_init_error(data)


def test_columns_and_encoding_options_reach_the_config(data):
    captions = dict.fromkeys(CAPTIONS, "mały pies")
    write_table(data / "a.csv", captions, "Foto,Opis", encoding="cp1250")
    (data / "README.txt").write_text("Some walls")
    assert "--columns file=HEADING" in get_init_error(data)
    items = init_study(data, "--columns", "file=Foto", "--columns", "caption=Opis", "--encoding", "cp1250")
    assert get_first_captions(items) == captions


@pytest.mark.parametrize(
    ("option", "status", "message"),
    [
        ("--columns=Foto", 2, "ROLE=HEADING"),
        ("--columns=photo=Foto", 1, "unknown key"),
        ("--encoding=hex", 1, "not a text encoding"),
    ],
)
def test_invalid_data_option_is_refused(data, option, status, message):
    assert message in get_init_error(data, option, status=status)


def test_ignore_splits_overrides_partial_file_name_splits(data):
    for name in NAMES[:6]:
        (data / name).rename(data / f"test_{name}")
    write_table(data / "a.csv", dict.fromkeys(sorted(path.name for path in data.iterdir()), "A wall"))
    assert "--ignore-splits" in get_init_error(data)
    assert Counter(get_splits(init_study(data, "--ignore-splits")).values()) == {"train": 24, "val": 3, "test": 3}
