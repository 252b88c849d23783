"""Run stages through the workflow's job runner, in the working directory and on synthetic features."""

import shutil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.measure import run_in_subprocess
from capmake.execution.jobs import Job, run_job
from capmake.features.recipe import Recipe
from capmake.features.store import list_shard_locations, write_shard
from capmake.stages.features import SHARD_BYTES
from capmake.utils.files import read_json, write_json

INDEX_FILE, CAPTIONS_FILE, RECIPE_FILE = "index.parquet", "captions.parquet", "recipe.json"
SMALL_LSTM = {"architecture": "lstm", "embedding": 64, "hidden": 64, "layers": 1}


class StageUsage(NamedTuple):
    name: str
    seconds: float  # including imports
    peak_megabytes: float


def run_stage(name: str, function: str, /, **arguments: Any) -> StageUsage:
    """Run `function`, a `module:function` below `capmake.stages`, with `arguments` in a new process."""
    context = {"frame_index": INDEX_FILE, "captions": CAPTIONS_FILE, "threads": 2}
    log_path = Path(f"{name}.log")
    job = Job(rule=name, call=f"capmake.stages.{function}", arguments=arguments, context=context, log=log_path)
    run_in_subprocess(run_job, job)
    usage = read_json(Path(f"{name}.usage.json"))
    return StageUsage(name, usage["seconds"], usage["megabytes"])


def build_feature_index() -> StageUsage:
    arguments = {"recipe_file": RECIPE_FILE, "store": "store", "output_path": "index.h5"}
    return run_stage("feature index", "features:extract_features", **arguments)


def build_vocabulary() -> StageUsage:
    return run_stage("vocabulary", "vocabulary:build_vocabulary", settings={}, output_path="vocabulary.json")


def train_one_epoch(name: str, **settings: Any) -> StageUsage:
    """Delete the runs of the experiment `name`, then train and validate for one epoch with `settings`."""
    shutil.rmtree(f"runs-{name}", ignore_errors=True)
    arguments = {
        "name": name,
        "run": settings | {"epochs": 1},
        "runs": f"runs-{name}",
        "output_path": f"{name}.json",
        "reuse_runs": False,
        "vocabulary": "vocabulary.json",
        "features": ["index.h5"],
        "sweeps": [],
        "bad_endings": [],
    }
    if "start" in settings:
        arguments["parent"] = f"{settings['start']}.json"
    usage = run_stage("train", "train:run_experiment", **arguments)
    return usage._replace(name=f"start of {name}")


def store_random_features(items: pd.DataFrame, token_count: int, dim: int) -> None:
    """Store random features for all `items`, so that the features stage has nothing to extract."""
    recipe = Recipe(architecture="resnet18", weights="synthetic/weights", precision="fp32", sha256="")
    write_json(Path(RECIPE_FILE), recipe.model_dump(mode="json"))
    shard_directory = Path("store/features", recipe.key)
    if list_shard_locations(shard_directory):
        return
    rng = np.random.default_rng(0)
    items_per_shard = SHARD_BYTES // (4 * token_count * dim)
    digests = items["digest"].tolist()
    for offset in range(0, len(digests), items_per_shard):
        keys = digests[offset : offset + items_per_shard]
        features = rng.random((len(keys), token_count, dim), np.float32)
        write_shard(shard_directory, dict(zip(keys, features, strict=True)))
