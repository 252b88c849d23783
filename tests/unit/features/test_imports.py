"""Import precomputed features into the store."""

import json
import shutil
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pytest
from model_files import write_bottom_up
from studies import write_csv

from capmake.config.datasets import DatasetConfig
from capmake.errors import CapmakeError
from capmake.features.store import StoredFeatures
from capmake.stages.manifest import build_manifest
from capmake.stages.media import build_index

FILE_FORMATS = ["tsv", "npz", "npy", "h5"]


def create_features(item_count=12, width=5):
    features = {}
    for index in range(item_count):
        features[str(index)] = np.random.default_rng(index).random((10 + index, width), np.float32)
    return features


def write_features(directory, file_format, features):
    path = directory / f"source.{file_format}"
    if file_format == "tsv":
        write_bottom_up(path, features)
    elif file_format == "h5":
        with h5py.File(path, "w") as file:
            file.update(features)
    else:
        path.mkdir()
        for name, array in features.items():
            if file_format == "npz":
                np.savez(path / f"{name}.npz", feat=array)
            else:
                np.save(path / f"{name}.npy", array)
    return path


def assert_stored(index_path, features, scales=None):
    for item in pd.read_parquet(index_path.with_name("index.parquet")).itertuples():
        expected = features[item.id.removesuffix(".png")] * (scales[item.dataset] if scales else 1)
        np.testing.assert_array_equal(StoredFeatures(index_path)[item.Index], expected)


@pytest.mark.parametrize("file_format", FILE_FORMATS)
def test_items_get_matching_features_and_extra_entries_are_ignored(study, tmp_path, file_format):
    files = write_features(tmp_path, file_format, dict(reversed(create_features(20).items())))
    assert_stored(study.check_media().import_features(files, width=5), create_features())


@pytest.mark.parametrize("file_format", FILE_FORMATS)
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"7": None}, r"no features for 1 of 12 items: 7\.png"),
        ({"7": np.ones((10, 4))}, r"source.*features of 7 have the shape \[10, 4\], and the encoder's `width` is 5"),
        ({"7": np.full((10, 5), np.inf)}, "features of 7 are not all finite"),
        ({"7": np.ones((5000, 5))}, "features of 7 have 5,000 tokens"),
    ],
)
def test_missing_or_invalid_features_error_names_id(study, tmp_path, file_format, changes, message):
    features = {name: array for name, array in (create_features() | changes).items() if array is not None}
    with pytest.raises(CapmakeError, match=message):
        study.check_media().import_features(write_features(tmp_path, file_format, features), width=5)


def test_vectors_grids_and_other_dtypes_become_float32_tokens(study, tmp_path):
    other_shapes = {"0": np.ones(5, np.float16), "1": np.arange(30.0).reshape(2, 3, 5)}
    index_path = study.check_media().import_features(
        write_features(tmp_path, "npy", create_features() | other_shapes), width=5
    )
    assert_stored(index_path, create_features() | {"0": np.ones((1, 5)), "1": np.arange(30).reshape(6, 5)})
    assert StoredFeatures(index_path)[0].dtype == np.float32


def test_tsv_with_bom_header_blank_lines_and_duplicates_is_read(study, tmp_path):
    path = write_bottom_up(tmp_path / "a.tsv", {f"{name}.PNG": array for name, array in create_features().items()})
    lines = path.read_bytes().splitlines()
    lines[5] = b"%s\tb'%s'" % tuple(lines[5].rsplit(b"\t", 1))
    path.write_bytes(b"\xef\xbb\xbfImage_ID\timage_w\r\n" + b"\n\t\t\n\n".join([*lines, lines[3]]))
    assert_stored(study.check_media().import_features(path, width=5), create_features())


def test_corrupt_file_error_names_file(study, tmp_path):
    study.check_media()
    tsv, directory, hdf5 = (
        write_features(tmp_path, file_format, create_features()) for file_format in ("tsv", "npz", "h5")
    )
    tsv_bytes = tsv.read_bytes()
    np.savez(directory / "3.npz", x=np.ones(5))
    hdf5.write_bytes(hdf5.read_bytes()[:2000])
    other = write_bottom_up(tmp_path / "other.tsv", {"2": np.ones((3, 5))})
    for files, content, message in [
        (tsv, tsv_bytes[:-30], r"source\.tsv, line 12: the features of 11 cannot be read"),
        (tsv, tsv_bytes.replace(b"\t", b","), r"source\.tsv, line 1: expected image_id"),
        ([tsv, other], tsv_bytes, r"source\.tsv, line 3 and .*other\.tsv, line 1 give 2 different features"),
        (directory, tsv_bytes, r"3\.npz: .*the key `feat` is missing; it has x"),
        (hdf5, tsv_bytes, r"source\.h5 is corrupt"),
        (tmp_path / "nowhere", tsv_bytes, "nowhere: No such file"),
    ]:
        tsv.write_bytes(content)
        with pytest.raises(CapmakeError, match=message):
            study.import_features(files, width=5)


def test_copied_source_is_reused_and_edited_source_is_imported(study, tmp_path):
    directory = write_features(tmp_path, "npy", create_features())
    study.check_media().import_features(directory, width=5)
    shards = set(study.store.glob("features/*/*.h5"))
    study.import_features(shutil.copytree(directory, tmp_path / "copy"), width=5)
    assert set(study.store.glob("features/*/*.h5")) == shards
    np.save(directory / "0.npy", np.ones((2, 5)))
    assert_stored(study.import_features(directory, width=5), create_features() | {"0": np.ones((2, 5))})


def test_name_that_matches_id_and_other_file_requires_match_setting(study, tmp_path):
    files = write_features(tmp_path, "npy", create_features())
    for shift in (1, 2):  # the second time, the store holds the first pairing
        images = [{"id": index, "file_name": f"{(index + shift) % 12}.png"} for index in range(12)]
        annotations = [{"image_id": index, "caption": "A wall"} for index in range(12)]
        study.table.write_text(json.dumps({"images": images, "annotations": annotations}))
        study.check_media(format="coco", split=["train", "val", "test"])
        with pytest.raises(CapmakeError, match="`match: id` or `match: file`"):
            study.import_features(files, width=5)
        assert_stored(study.import_features(files, width=5, match="id"), create_features())
        by_file = {str(index): create_features()[str((index + shift) % 12)] for index in range(12)}
        assert_stored(study.import_features(files, width=5, match="file"), by_file)


def test_datasets_with_shared_ids_require_files_by_dataset(study, tmp_path):
    datasets, files = {}, {}
    for name, split, scale in (("first", "train", 1), ("second", ["val", "test"], 2)):
        (tmp_path / name).mkdir()
        write_csv(tmp_path / name / "a.csv", [(index, "A wall", "") for index in range(4)])
        datasets[name] = DatasetConfig(format="csv", captions=tmp_path / name / "a.csv", split=split)
        files[name] = write_features(
            tmp_path / name, "npy", {index: scale * array for index, array in create_features(4).items()}
        )
    build_manifest(datasets, 0, study.items, study.captions, study.results / "summary.json", "ptb")
    build_index(study.items, study.store, 0, 1, study.index, study.results / "t.parquet", study.results / "p.json")
    assert_stored(study.import_features(files, width=5), create_features(), {"first": 1, "second": 2})
    with pytest.raises(CapmakeError, match=r"Several datasets have the ids .*Give `files` by dataset"):
        study.import_features(list(files.values()), width=5)
    with pytest.raises(CapmakeError, match="0, 1, 2, 3 belong both to a training item and"):
        study.import_features(dict.fromkeys(files, files["first"]), width=5)
    with pytest.raises(CapmakeError, match="no features for the dataset second"):
        study.import_features({"first": files["first"]}, width=5)


@pytest.mark.parametrize("file_format", FILE_FORMATS)
def test_import_memory_is_bounded_by_shard_size(study, tmp_path, monkeypatch, file_format):
    write_csv(study.table, [(index, "A wall", ["train", "val", "test"][index % 3]) for index in range(100)])
    files = write_features(
        tmp_path, file_format, {str(index): np.full((50, 2048), index, np.float32) for index in range(100)}
    )  # 41 MB
    study.check_media(media=None)
    monkeypatch.setattr("capmake.stages.features.SHARD_BYTES", 1 << 20)
    tracemalloc.start()
    try:
        study.import_features(files)
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()
