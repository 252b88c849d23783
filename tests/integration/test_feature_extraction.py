"""The features stage: what it extracts, what it reuses, and in which precision."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from media_files import write_media
from studies import write_csv
from tiny_encoders import save_tiny_encoder

from capmake.errors import CapmakeError
from capmake.features.store import StoredFeatures, list_shard_locations
from capmake.utils.files import compute_file_digest


@pytest.mark.parametrize("has_bf16", [False, True])
def test_auto_precision_follows_hardware_and_then_store(study, weights, monkeypatch, has_bf16):
    study.check_media()
    for is_supported in (has_bf16, not has_bf16):
        monkeypatch.setattr("capmake.backends.device.has_bf16", lambda _, result=is_supported: result)
        recipe = StoredFeatures(study.extract("resnet18", weights("resnet18"), precision="auto")).recipe
        assert recipe.precision == ("bf16" if has_bf16 else "fp32")
    assert [directory.name for directory in (study.store / "features").iterdir()] == [recipe.key]


def test_video_encoder_assigns_mean_of_training_videos_to_images(study_with_features):
    items = pd.read_parquet(study_with_features.index)
    features = StoredFeatures(study_with_features.features[1])
    video_rows = items.query("kind == 'video' and split == 'train'").index
    expected = np.mean([features[row] for row in video_rows], (0, 1))
    for image_row in items.query("kind == 'still'").index:
        np.testing.assert_allclose(features[image_row][0], expected, 1e-5, 1e-6)
    assert not np.allclose(features[video_rows[0]], features[video_rows[-1]])


def test_video_encoder_without_training_videos_is_refused(study, weights):
    with pytest.raises(CapmakeError, match="reads only videos, and the train split has none"):
        study.check_media().extract("i3d_r50_inflated", weights("resnet50"))


def test_only_new_content_is_extracted(study, weights, monkeypatch, tmp_path):
    monkeypatch.setattr("capmake.stages.features.SHARD_BYTES", 4 * 2048)
    before = StoredFeatures(study.check_media().extract("resnet18", weights("resnet18")))
    (directory,) = (study.store / "features").iterdir()
    assert len(list(directory.glob("*.h5"))) == 3
    previous_locations = list_shard_locations(directory)

    (study.media / "0.png").rename(study.media / "renamed.png")
    write_media(study.media / "new.png", 77)
    rows = [("new.png", "A wall", "train")]
    for filename, _, split in study.rows:
        rows.append(("renamed.png" if filename == "0.png" else filename, "Edited", split))
    write_csv(study.table, rows)
    moved_weights = shutil.copy(weights("resnet18"), tmp_path / "moved.safetensors")
    after = StoredFeatures(study.check_media().extract("resnet18", moved_weights))
    added_locations = dict(list_shard_locations(directory).items() - previous_locations.items())
    assert list(added_locations) == [compute_file_digest(study.media / "new.png")]
    assert len(list(directory.glob("*.h5"))) == 4
    np.testing.assert_array_equal(after[1], before[0])

    study.extract("resnet18", moved_weights, size=40)
    assert len(list((study.store / "features").iterdir())) == 2


@pytest.mark.parametrize("architecture", ["resnet18", "auto"])
def test_extraction_resumed_within_batch_is_bit_identical(study, weights, monkeypatch, tmp_path, architecture):
    if architecture == "auto":
        weights_path = tmp_path / "dinov2"
        save_tiny_encoder("dinov2", weights_path)
    else:
        weights_path = weights(architecture)
    monkeypatch.setattr("capmake.stages.features.SHARD_BYTES", 1)
    uninterrupted = StoredFeatures(study.check_media().extract(architecture, weights_path))
    expected = [uninterrupted[row] for row in range(12)]
    for row in range(5, 12):
        Path(uninterrupted.get_location(row).shard).unlink()
    resumed = StoredFeatures(study.extract(architecture, weights_path))
    np.testing.assert_array_equal([resumed[row] for row in range(12)], expected)


def test_worker_module_imports_no_torch_or_transformers():
    script = "import sys, capmake.features.pixels; assert not {'torch', 'transformers', 'timm'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
