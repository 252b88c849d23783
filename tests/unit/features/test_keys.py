"""The feature key. tests/integration/test_released.py checks the keys of the first release."""

import hashlib

from capmake.features.preprocessing import Preprocessing
from capmake.features.recipe import Recipe

RESNET = {"architecture": "resnet18", "weights": "a.pth", "sha256": "a", "precision": "fp32"}
REGIONS = {"tokens": "regions", "detector_sha256": "a"}
MEASURED = Preprocessing(size=32, resize_side=36, mean=(0, 0, 0), std=(1, 1, 1))
LOCATION_FIELDS = {"weights": "owner/model", "revision": "a", "detector": "owner/detr", "detector_revision": "b"}
VARIANTS = [
    {},
    {"architecture": "resnet34"},
    {"sha256": "b"},
    {"configs_digest": "a"},
    {"code_fingerprint": "a"},
    {"precision": "bf16"},
    {"size": 64},
    {"architecture": "auto", "weights": "owner/model", "crop": True},
    {"architecture": "auto", "weights": "owner/model", "crop": False},
    {"preprocessing": 2, "measured_preprocessing": MEASURED},
    {"frames": "clip"},
    {"frames": "clip", "stride": 4},
    {"frames": "whole"},
    {"frames": "whole", "count": 4},
    {"tokens": "time"},
    {"tokens": "grid"},
    {"tokens": "grid", "grid": 3},
    {"tokens": "grid", "with_pooled": True},
    REGIONS,
    REGIONS | {"threshold": 0.5},
    REGIONS | {"detector_size": 480},
    REGIONS | {"detector_sha256": "b"},
]


def test_each_setting_that_changes_features_changes_key():
    assert len({Recipe(**RESNET | variant).key for variant in VARIANTS}) == len(VARIANTS)


def test_each_recipe_field_is_tested_as_hashed_or_not_hashed():
    """A new setting that compute_feature_key ignores would reuse stale features."""
    assert set(LOCATION_FIELDS).union(*VARIANTS) == set(Recipe.model_fields)


def test_location_of_weights_and_unused_stride_keep_key():
    assert Recipe(**RESNET | REGIONS | LOCATION_FIELDS, stride=4).key == Recipe(**RESNET | REGIONS).key


def test_added_setting_keeps_key():
    class ExtendedRecipe(Recipe):
        new_setting: int = 1

    assert ExtendedRecipe(**RESNET).key == Recipe(**RESNET).key


def test_version_2_key_hashes_every_preprocessing_field():
    hashed_json = (
        '{"architecture": "resnet18", "frames": "middle", "measured_preprocessing": {"bgr": false, '
        '"keep_aspect": false, "mean": [0.0, 0.0, 0.0], "resampling": "BICUBIC", "resize_side": 36, "size": 32, '
        '"std": [1.0, 1.0, 1.0]}, "precision": "fp32", "preprocessing": 2, "sha256": "a", "size": 224}'
    )
    recipe = Recipe(**RESNET, preprocessing=2, measured_preprocessing=MEASURED)
    assert recipe.key == "resnet18-" + hashlib.sha256(hashed_json.encode()).hexdigest()[:16]
    assert all(f'"{name}"' in hashed_json for name in Preprocessing.model_fields)
