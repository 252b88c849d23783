"""Test the demo's generated data."""

import numpy as np
import pandas as pd
import pytest

from capmake import media
from capmake.config.datasets import GenerateConfig
from capmake.data.synthetic import MOTIONS
from capmake.stages.generate import generate_data


def generate_files(directory, clip_count):
    output_paths = [directory / name for name in ("stills", "clips", "stills.csv", "clips.csv")]
    generate_data(GenerateConfig(stills=2, clips=clip_count), *output_paths)
    return directory


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    return generate_files(tmp_path_factory.mktemp("generated"), 20)


def test_generated_files_are_reproducible_and_independent_of_item_count(data_directory, tmp_path):
    paths = list(generate_files(tmp_path, 10).glob("*/*"))
    assert len(paths) == 12
    for path in paths:
        assert path.read_bytes() == (data_directory / path.relative_to(tmp_path)).read_bytes()
    assert (data_directory / "clips.csv").read_text().startswith((tmp_path / "clips.csv").read_text())


def test_generated_clips_fill_all_splits(data_directory):
    table = pd.read_csv(data_directory / "clips.csv")
    assert table.groupby("split")["file"].nunique().to_dict() == {"test": 4, "train": 12, "val": 4}


def test_generated_clips_move_as_captioned(data_directory):
    table = pd.read_csv(data_directory / "clips.csv")
    mean_changes = {}
    for motion_name, motion in MOTIONS.items():
        changes = []
        for name in table[table["caption"].str.contains("|".join(motion.phrases))]["file"].unique():
            clip = media.centre_clip(data_directory / "clips" / name, fps=8, frames=16).astype(int)
            changes.append(np.abs(np.diff(clip, axis=0)).mean())
        mean_changes[motion_name] = np.mean(changes)
    assert 3 * mean_changes["still"] < mean_changes["slow"] < mean_changes["fast"] / 3
