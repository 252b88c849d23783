"""Write the fixtures in `cc021ef/` from generated data. It runs only with the code and libraries of commit cc021ef.

    python write_cc021ef.py WORK_DIRECTORY OUTPUT_DIRECTORY

The stored formats record absolute paths, so the committed fixtures were written with `/study` as WORK_DIRECTORY.
"""

import csv
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import torch
import transformers
import yaml
from capmake.files import read_json, write_json
from capmake.packaged import PIPELINE
from capmake.training.experiment import run_experiment
from PIL import Image
from tokenizers import ByteLevelBPETokenizer
from torch.optim.optimizer import register_optimizer_step_post_hook

import capmake
from capmake.config import check_config
from capmake.config.encoders import Encoder
from capmake.config.runs import Run
from capmake.errors import CapmakeError
from capmake.features.recipe import ImportRecipe, Recipe

COLORS = ["red", "green", "blue", "yellow"]
SPLITS = ["train", "train", "train", "train", "val", "test"]
SEARCHES = [{}, {"search": "greedy"}, {"search": "beam", "beam": 3}]
INTERRUPTED_RUNS = {"lstm": 8, "transformer": 16}  # optimizer calls before SIGTERM; Muon runs make two per step
CONFIG = """
title: Released formats
datasets: {walls: {format: csv, captions: captions.csv, media: media}}
precision: fp32
tokeniser: words
encoders: {tiny: {weights: ./encoder, tokens: grid, grid: 2}}
features: {image: [tiny]}
vocabulary: {threshold: 2}
metrics: [cider_d]
experiments:
  lstm:
    features: image
    model: {embedding: 12, hidden: 12, layers: 2, dropout: 0}
    batch_size: 8
    rate: 0.03
    epochs: 30
  transformer:
    like: lstm
    model: {architecture: transformer, hidden: 12, feedforward: 16, heads: 2, layers: 1, encoder_layers: 1,
            dropout: 0, feature_dropout: 0, tied: true}
    optimizer: muon
    average_after: 0
    drop_worst: 0.2
    drop_worst_after: 0
    rate: 0.02
  attention_lstm:
    like: lstm
    model: {architecture: attention_lstm, embedding: 12, hidden: 12, attention: 8, dropout: 0}
    decoding: {search: beam, beam: 2}
  language_model:
    like: lstm
    model: {architecture: language_model, weights: ./gpt2, freeze: false, dropout: 0, feature_dropout: 0}
    rate: 0.01
  ensemble:
    members: [lstm, attention_lstm]
    weights: [1, 2]
    decoding: {search: beam, beam: 2}
"""
ENCODER_SETTINGS = [
    {"weights": "owner/name"},
    {"weights": "owner/name", "crop": False, "frames": "whole", "count": 6, "size": 168, "precision": "bf16"},
    {"weights": "owner/name", "tokens": "grid", "grid": 4, "with_pooled": True},
    {"weights": "owner/name", "tokens": "time", "stride": 16},
    {"weights": "owner/name", "architecture": "resnet152"},
    {"weights": "owner/name", "architecture": "resnet101", "tokens": "regions", "threshold": 0.3},
    {"weights": "i3d.pyth", "architecture": "i3d_r50"},
    {"weights": "owner/name", "architecture": "i3d_r50_inflated", "size": 64, "stride": 16},
]


def draw_image(seed, color):
    """Return a 40 x 48 image of `color` with a smooth brightness pattern that depends on `seed`."""
    pattern = np.random.default_rng(seed).integers(0, 256, (5, 6), np.uint8)
    brightness = Image.fromarray(pattern).resize((48, 40), Image.Resampling.BICUBIC).convert("RGB")
    return Image.blend(Image.new("RGB", (48, 40), color), brightness, 0.3)


def write_clip(path, image):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 3)
        stream.width, stream.height = image.size
        for shift in range(6):
            pixels = np.roll(np.asarray(image), shift, axis=1)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())


def write_dataset():
    Path("media").mkdir()
    rows = [("file", "caption", "split")]
    for index in range(24):
        color = COLORS[index // 6]
        path = Path("media", f"{index}.{['jpg', 'png', 'mp4', 'jpg', 'jpg'][index % 5]}")
        if path.suffix == ".mp4":
            write_clip(path, draw_image(index, color))
        else:
            draw_image(index, color).save(path)
        for caption in (f"A {color} wall.", f"A {color} wall stands here", f"This wall is {color}!"):
            rows.append((path.name, caption, SPLITS[index % 6]))
    with Path("captions.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def write_networks():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "mlp_ratio": 1}
    encoder = transformers.Dinov2Model(transformers.Dinov2Config(**sizes, image_size=32, patch_size=8))
    encoder.save_pretrained("encoder")
    transformers.BitImageProcessor(size={"shortest_edge": 36}, crop_size=32).save_pretrained("encoder")
    sizes = {"vocab_size": 270, "n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 64}
    gpt2 = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    gpt2.save_pretrained("gpt2")
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([" this wall is a wall"] * 9, vocab_size=270, special_tokens=["<|endoftext|>"])
    tokenizer.save("gpt2/tokenizer.json")


def write_interrupted_run(name, optimizer_call_count, runs_directory):
    """Train the experiment `name` until SIGTERM arrives after `optimizer_call_count` optimizer calls."""
    config, plan = check_config(yaml.safe_load(CONFIG))
    run = Run.model_validate(plan.runs[name].model_dump(mode="json"))  # as the rule passes it, with 0 as 0.0
    calls = []

    def count_call(*_):
        calls.append(None)
        if len(calls) == optimizer_call_count:
            signal.raise_signal(signal.SIGTERM)

    inputs = ["media/index.parquet", "manifest/captions.parquet", "vocabulary.json"]
    arguments = [Path("results", path) for path in inputs]
    arguments += [[Path("results/features/tiny.h5")], [], config.bad_endings, runs_directory, False, Path("unused")]
    with register_optimizer_step_post_hook(count_call):
        try:
            run_experiment(name, run, *arguments)
        except CapmakeError as error:
            print(error)


def get_captions(model_directory):
    captioner = capmake.load(model_directory)
    files = sorted(Path("media").iterdir())[::2]
    results = []
    for search in SEARCHES:
        best = [candidates[0] for candidates in captioner.candidates(files, **search)]
        by_file = {file.name: candidate._asdict() for file, candidate in zip(files, best, strict=True)}
        results.append({"search": search, "candidates": by_file})
    return results


def get_recipe_keys():
    recipes = [ImportRecipe(files="features.tsv", content="0123456789abcdef")]
    for settings in ENCODER_SETTINGS:
        encoder = Encoder(**{"precision": "fp32"} | settings)
        checksums = {"sha256": "a" * 64}
        if encoder.architecture == "auto":
            checksums["configs_digest"] = "b" * 16
        if encoder.tokens == "regions":
            checksums["detector_sha256"] = "c" * 64
        recipes.append(Recipe(**encoder.model_dump(), **checksums))
    return {recipe.key: recipe.model_dump(mode="json") for recipe in recipes}


def describe_plan(config_path):
    config, plan = check_config(yaml.safe_load(config_path.read_text()))
    weight_sweeps = {}
    for name, ensembles in plan.weight_sweeps.items():
        weight_sweeps[name] = [ensemble.model_dump(mode="json") for ensemble in ensembles]
    return {
        "encoders": {
            name: encoder.model_dump(mode="json", exclude={"files"}) for name, encoder in config.encoders.items()
        },
        "runs": {name: run.model_dump(mode="json") for name, run in plan.runs.items()},
        "ensembles": {name: ensemble.model_dump(mode="json") for name, ensemble in plan.ensembles.items()},
        "decodings": {name: decoding.plain() for name, decoding in plan.decodings.items()},
        "experiments": plan.experiments,
        "sweeps": plan.sweeps,
        "weight_sweeps": weight_sweeps,
    }


def write_fixtures(work_directory, output_directory):
    work_directory.mkdir()
    os.chdir(work_directory)
    write_dataset()
    write_networks()
    Path("config.yaml").write_text(CONFIG.lstrip())
    subprocess.run([sys.executable, "-m", "capmake", "run", "results/scores.csv"], check=True)

    study_directory = output_directory / "study"
    for name in ("media", "encoder", "results/store/features", "results/models"):
        shutil.copytree(name, study_directory / name)
    for name in ("config.yaml", "captions.csv", "results/features/tiny.h5"):
        (study_directory / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(name, study_directory / name)
    histories = {}
    for name, optimizer_call_count in INTERRUPTED_RUNS.items():
        write_interrupted_run(name, optimizer_call_count, study_directory / "results/runs")
        histories[name] = read_json(Path(f"results/training/{name}.json"))["history"][:3]
    for lock_file in study_directory.glob("results/runs/*/lock"):
        lock_file.unlink()

    write_json(output_directory / "uninterrupted_histories.json", histories)
    captions = {path.name: get_captions(path) for path in sorted(Path("results/models").iterdir())}
    write_json(output_directory / "captions.json", captions)
    write_json(output_directory / "recipe_keys.json", get_recipe_keys())
    for config_path in [PIPELINE / "config.yaml", *(PIPELINE / "presets").glob("*.yaml")]:
        plan_path = output_directory / "plans" / config_path.with_suffix(".json").name
        write_json(plan_path, describe_plan(config_path))


if __name__ == "__main__":
    write_fixtures(Path(sys.argv[1]).absolute(), Path(sys.argv[2]).absolute())
