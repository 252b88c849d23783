import functools
import os
from pathlib import Path

import hypothesis
import pytest
import torch
from model_files import write_weights
from studies import Study

from capmake.backends.cpu import matmul
from capmake.backends.optimizations import Optimization, disable_optimizations

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("seeded")
if "PYTEST_XDIST_WORKER" in os.environ:  # the workers share the cores
    torch.set_num_threads(1)
    os.environ["OMP_WAIT_POLICY"] = "passive"  # for their subprocesses


@pytest.fixture(scope="session")
def shared():
    """Return the directory of research data and cases, which the project may not redistribute."""
    if "CAPMAKE_SHARED" not in os.environ:
        pytest.skip("CAPMAKE_SHARED is not set")
    return Path(os.environ["CAPMAKE_SHARED"])


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    """Return a function from an architecture's name to a file of random weights for it."""
    directory = tmp_path_factory.mktemp("weights")
    suffixes = {"i3d_r50": "pyth", "resnet101": "pth"}

    @functools.cache
    def get_weights_path(architecture):
        suffix = suffixes.get(architecture, "safetensors")
        return write_weights(directory / f"{architecture}.{suffix}", architecture)

    return get_weights_path


@pytest.fixture(params=["optimized", "unoptimized"])
def backend(request, monkeypatch):
    """Run a test with every CPU optimization and with none. The latter has a GPU's layers and static shapes."""
    monkeypatch.setattr(matmul, "is_onednn_faster", lambda row_count, _: row_count % 2)  # use both libraries
    with disable_optimizations(Optimization if request.param == "unoptimized" else []):
        yield


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path).write_dataset()


@pytest.fixture(scope="session")
def study_with_features(tmp_path_factory, weights):
    """Return a study of images and videos that is ready to train, with grid features and temporal features."""
    study = Study(tmp_path_factory.mktemp("study_with_features"))
    study.write_dataset(32, ["png", "mp4", "jpg"]).check_media().build_text_files()
    study.extract("resnet18", weights("resnet18"), size=64, tokens="grid", grid=2)
    study.extract("i3d_r50_inflated", weights("resnet50"), stride=32, tokens="time")
    return study
