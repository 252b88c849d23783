"""Test whole datasets in common layouts, through `capmake init` and through a written config."""

import io
import os
from pathlib import Path

import numpy as np
import pytest
from commands import run_command
from dataset_files import write_content, write_parquet, write_tar, write_xlsx
from PIL import Image

from capmake.config.datasets import DatasetConfig
from capmake.config.loader import read_config
from capmake.data.listing import get_annotation_state, list_media
from capmake.data.manifest import match_datasets
from capmake.data.pairing import read_dataset
from capmake.data.readers import unpacking
from capmake.data.source_videos import find_clips
from capmake.errors import CapmakeError
from capmake.stages.manifest import build_manifest
from capmake.utils.files import read_json, write_json

INDICES = range(20)
TRAIN_INDICES, TEST_INDICES = INDICES[:15], INDICES[15:]


@pytest.fixture
def data(tmp_path, monkeypatch):
    (tmp_path / "study").mkdir()
    (tmp_path / "data").mkdir()
    monkeypatch.chdir(tmp_path / "study")
    return tmp_path / "data"


def encode_image(index):
    output = io.BytesIO()
    Image.fromarray(np.random.default_rng(index).integers(0, 256, (16, 16, 3), np.uint8)).save(output, "PNG")
    return output.getvalue()


def write_images(directory, indices=INDICES, name="p{}.png"):
    for index in indices:
        write_content(directory / name.format(index), encode_image(index))


def write_table(path, indices=INDICES, name="p{}.png"):
    return write_content(path, "file,caption\n" + "".join(f"{name.format(index)},wall {index}\n" for index in indices))


def get_splits(datasets):
    """Return each image's split by index, after checking that its caption and its pixels belong together."""
    splits = {}
    for matched in match_datasets(datasets, 0, "words").values():
        for item in matched.items:
            index = int(item.captions[0][0].split()[-1])
            assert Path(item.path).read_bytes() == encode_image(index)
            splits[index] = item.split
    assert sorted(splits) == list(INDICES)
    return splits


def init_study(data):
    files_before = sorted(data.rglob("*"))
    run_command("init", ".", "--data", data)
    datasets = read_config(Path("config.yaml"))[0].datasets
    splits = get_splits(datasets)
    assert sorted(data.rglob("*")) == files_before
    return splits


def write_split_column(data):
    write_images(data)
    rows = [f"p{index}.png,wall {index},{'test' if index in TEST_INDICES else 'train'}\n" for index in INDICES]
    return {"format": "csv", "captions": write_content(data / "a.csv", "file,caption,subset\n" + "".join(rows))}


def write_split_directories(data):
    write_images(data / "training_data/train2017", TRAIN_INDICES)
    write_images(data / "training_data/test_images", TEST_INDICES)
    return {"format": "csv", "captions": write_table(data / "a.csv")}


def write_split_file_names(data):
    write_images(data, TRAIN_INDICES, "train_{}.png")
    write_images(data, TEST_INDICES, "test_{}.png")
    for path in list(data.iterdir()):
        write_content(path.with_suffix(".caption"), f"wall {path.stem.partition('_')[2]}")
    return {"format": "sidecar", "captions": data}


def write_split_tables(data):
    write_images(data / "images")
    tables = [write_table(data / "training/train.csv", TRAIN_INDICES)]
    tables.append(write_table(data / "training/testset.csv", TEST_INDICES))
    return {"format": "csv", "captions": tables}


def write_split_foreign_paths(data):
    write_images(data)
    rows = [f"E:\\farm\\{'test' if i in TEST_INDICES else 'train'}\\p{i}.png,wall {i}\n" for i in INDICES]
    return {"format": "csv", "captions": write_content(data / "a.csv", "".join(rows))}


def write_split_parquet(data):
    for split, indices in (("train", TRAIN_INDICES), ("test", TEST_INDICES)):
        records = []
        for row_index, index in enumerate(indices):  # names repeat within and between the shards
            image = {"bytes": encode_image(index), "path": f"{row_index % 10}.png"}
            records.append({"image": image, "text": f"wall {index}"})
        write_parquet(data / f"data/{split}-00000-of-00001.parquet", records)
    return {"format": "parquet", "captions": data / "data", "media": None}


def write_split_webdataset(data):
    for split, indices in (("train", TRAIN_INDICES), ("test", TEST_INDICES)):
        members = {}
        for row_index, index in enumerate(indices):
            members[f"{row_index:06}.png"] = encode_image(index)
            members[f"{row_index:06}.json"] = b'{"url": "https://x.example/a.png", "width": 16}'
            members[f"{row_index:06}.txt"] = f"wall {index}".encode()
        write_tar(data / split / "00000.tar", members)
    return {"format": "webdataset", "captions": data, "media": None}


@pytest.mark.parametrize(
    "write_layout",
    [
        write_split_column,
        write_split_directories,
        write_split_file_names,
        write_split_tables,
        write_split_foreign_paths,
        write_split_parquet,
        write_split_webdataset,
    ],
)
def test_declared_test_split_is_kept_by_init_and_by_hold_out(data, write_layout):
    settings = {"media": data, "hold_out": {"val": 0.4}} | write_layout(data)
    for splits in (get_splits({"walls": DatasetConfig(**settings)}), init_study(data)):
        assert {index for index, split in splits.items() if split == "test"} == set(TEST_INDICES)


@pytest.mark.parametrize("name", ["captions.xlsx", "metadata.parquet"])
def test_init_reads_binary_table(data, name):
    write_images(data)
    rows = [(f"p{index}.png", f"wall {index}") for index in INDICES]
    if name.endswith("xlsx"):
        write_xlsx(data / name, {"Sheet1": [("file", "caption"), *rows]})
    else:
        write_parquet(data / name, [{"file_name": file, "text": text} for file, text in rows])
    init_study(data)


def test_init_writes_valid_config_when_directories_give_all_splits(data):
    indices_by_split = {"train": INDICES[:14], "val": INDICES[14:17], "test": INDICES[17:]}
    for split, indices in indices_by_split.items():
        write_images(data / f"{split}2017", indices)
    write_content(data / "tokens.txt", "".join(f"p{index}.png#0\twall {index}\n" for index in INDICES))
    assert init_study(data) == {index: split for split, indices in indices_by_split.items() for index in indices}


def test_init_refuses_to_ignore_a_separate_split_table(data):
    write_images(data)
    write_table(data / "a.csv")
    write_json(data / "splits.json", {"test": ["p0.png", "p1.png"]})
    assert "splits.json seems to assign splits" in run_command("init", ".", "--data", data, status=1).stderr


def test_clips_in_a_shard_keep_their_source_video(data):
    members = {f"clips/v_{start}_{start + 5}.{extension}": b"x" for start in (0, 5) for extension in ("mp4", "txt")}
    dataset = DatasetConfig(format="webdataset", captions=write_tar(data / "0.tar", members))
    clips = find_clips(dataset, read_dataset("clips", dataset)[2])
    assert list(clips.values()) == [("v", 0, 5), ("v", 5, 10)]


def test_init_prefers_csv_export_to_its_spreadsheet(data):
    write_images(data)
    write_table(data / "a.csv")
    write_xlsx(data / "a.xlsx", {"Sheet1": [("file", "caption"), ("p0.png", "outdated")]})
    init_study(data)


def test_live_photo_caption_goes_to_the_image(data):
    for name in ("p0.HEIC", "p0.MOV", "p0.txt"):
        write_content(data / name, "A dog")
    _, _, paths = read_dataset("walls", DatasetConfig(format="sidecar", captions=data, media=data))
    assert paths == {"p0.HEIC": f"{data}/p0.HEIC"}


def test_caption_sidecar_takes_precedence_over_tags_and_changes_the_state(data):
    write_images(data, [0])
    write_content(data / "p0.txt", "1dog, outdoors")
    state = get_annotation_state(data)
    write_content(data / "p0.caption", "A dog")
    annotations, _, _ = read_dataset("walls", DatasetConfig(format="sidecar", captions=data, media=data))
    assert annotations.captions == {"p0.png": ["A dog"]}
    assert list(annotations.left_out.values()) == [[f"{data}/p0.txt"]]
    assert get_annotation_state(data) != state


def test_file_name_that_is_not_utf8_is_listed(data):
    write_images(data)
    for index in INDICES:
        write_content(data / f"p{index}.txt", f"wall {index}")
    for name in (b"caf\xe9.png", b"ni\xf1o.png", b"ni\xf1o.txt"):
        write_content(data / os.fsdecode(name), b"wall")
    init_study(data)
    datasets = read_config(Path("config.yaml"))[0].datasets
    build_manifest(datasets, 0, Path("items"), Path("captions"), Path("summary.json"), "words")
    left_out = read_json(Path("summary.json"))["own"]["left_out"]
    assert left_out["media files without captions"] == [f"{data}/caf\\xe9.png", f"{data}/ni\\xf1o.png"]


def test_json_round_trips_file_name_that_is_not_utf8(tmp_path):
    write_json(tmp_path / "a.json", [os.fsdecode(b"caf\xe9.png")])
    assert list(map(os.fsencode, read_json(tmp_path / "a.json"))) == [b"caf\xe9.png"]


def test_shard_is_unpacked_once_and_again_after_a_change(data, monkeypatch):
    dataset = DatasetConfig(
        format="webdataset", captions=write_tar(data / "0.tar", {"a.png": b"old", "a.txt": b"A dog"})
    )
    old_paths = read_dataset("walls", dataset)[2]
    with monkeypatch.context() as patch:
        patch.setattr(unpacking, "read_media", None)
        assert read_dataset("walls", dataset)[2] == old_paths
    Path(old_paths["a"]).unlink()
    assert Path(read_dataset("walls", dataset)[2]["a"]).read_bytes() == b"old"

    write_tar(data / "new.tar", {"a.png": b"new", "a.txt": b"A dog"}).replace(data / "0.tar")
    assert Path(read_dataset("walls", dataset)[2]["a"]).read_bytes() == b"new"
    assert not Path(old_paths["a"]).exists()
    assert list_media(data.parent) == []  # a later `init` does not take the cache for data


def test_member_names_do_not_determine_output_paths(data):
    shard = write_tar(data / "0.tar", {"../../a.png": b"pixels", "../../a.txt": b"A dog"})
    read_dataset("walls", DatasetConfig(format="webdataset", captions=shard))
    (output_path,) = data.parent.rglob("*.png")
    assert output_path.is_relative_to(Path("results/unpacked").absolute())


@pytest.mark.parametrize("byte_count", [700, 2048, 2100])
def test_truncated_shard_is_refused(data, byte_count):
    shard = write_tar(data / "0.tar", {"a.png": b"x" * 300, "a.txt": b"A dog", "b.png": b"y", "b.txt": b"A cat"})
    os.truncate(shard, byte_count)
    with pytest.raises(CapmakeError, match=r"0\.tar is not a readable"):
        read_dataset("walls", DatasetConfig(format="webdataset", captions=shard))


def test_parquet_rows_that_repeat_an_image_are_one_item(data):
    records = [{"jpg": content, "caption": text} for content, text in [(b"1", "x"), (b"1", "y"), (b"2", "z")]]
    dataset = DatasetConfig(format="parquet", captions=write_parquet(data / "a.parquet", records))
    assert read_dataset("walls", dataset)[0].captions == {"a/0": ["x", "y"], "a/2": ["z"]}


def test_parquet_without_embedded_media_needs_media_setting(data):
    shard = write_parquet(data / "a.parquet", [{"file": "a.jpg", "caption": "A dog"}])
    with pytest.raises(CapmakeError, match="Set the dataset's `media`"):
        read_dataset("walls", DatasetConfig(format="parquet", captions=shard))
