"""Measure drop-worst on Flickr8k with 20% of the training captions assigned to wrong images.

uv run python -m benchmarks.drop_worst FLICKR8K STUDY [--store DIR]
"""

import argparse
import json
import random
import subprocess
import sys
from pathlib import Path

import pandas as pd

from capmake.data.readers.formats import read_annotations
from capmake.data.readers.tables import read_lines
from capmake.text.ptb import tokenize_ptb
from capmake.utils.files import write_text

MISMATCHED_FRACTION = 0.2
SPLIT_FILES = {"train": "trainImages", "val": "devImages", "test": "testImages"}
BASELINE_EXPERIMENT = {
    "features": "pooled",
    "model": {"architecture": "attention_lstm", "embedding": 128, "hidden": 192, "attention": 1, "dropout": 0.3},
    "batch_size": 24,
    "captions_per_item": 5,
    "rate": 2.5e-3,
    "rate_decay": 0.7,
    "rate_decay_every": 2,
    "epochs": 10,
    "decoding": {"search": "beam", "length_penalty": 1},
}
# Dropping starts early, because a model this small may peak before the published start, after epoch 6.
DROP_WORST_EXPERIMENT = {"like": "plain", "drop_worst": MISMATCHED_FRACTION, "drop_worst_after": 2}


def create_mismatched_captions(data_directory: Path) -> pd.DataFrame:
    """Return all captions. The mismatched ones exchange images among themselves, so each image keeps five."""
    captions = read_annotations("flickr8k", [data_directory / "Flickr8k.token.txt"]).captions
    rows = []
    for split, name in SPLIT_FILES.items():
        for _, image in read_lines(data_directory / f"Flickr_8k.{name}.txt"):
            for caption in captions[image]:
                rows.append((image, caption, split))
    table = pd.DataFrame(rows, columns=["file", "caption", "split"])
    training_rows = list(table.index[table["split"] == "train"])
    selected_rows = sorted(random.Random(0).sample(training_rows, round(MISMATCHED_FRACTION * len(training_rows))))
    original_files = table["file"].copy()
    # The rotation far exceeds an image's five captions, so none keeps its image. The order is unrelated to content.
    offset = len(selected_rows) // 2
    table.loc[selected_rows, "file"] = original_files[selected_rows[offset:] + selected_rows[:offset]].to_numpy()
    return table.assign(mismatched=table["file"] != original_files)


def run_study(table: pd.DataFrame, data_directory: Path, study_directory: Path, store_directory: Path) -> None:
    dataset = {"format": "csv", "captions": "captions.csv", "media": str(data_directory / "images")}
    config = {
        "title": "Drop-worst on mismatched captions",
        "datasets": {"flickr8k": dataset},
        "encoders": {"resnet50": {"architecture": "resnet50", "weights": "timm/resnet50.a1_in1k"}},
        "features": {"pooled": ["resnet50"]},
        "experiments": {"plain": BASELINE_EXPERIMENT, "drop_worst": DROP_WORST_EXPERIMENT},
        "store": str(store_directory),
    }
    write_text(study_directory / "captions.csv", table.to_csv(index=False))
    write_text(study_directory / "config.yaml", json.dumps(config, indent=1))
    command = [sys.executable, "-m", "snakemake", "--cores", "all", "results/report.html"]
    subprocess.run([*command, "--directory", str(study_directory)], cwd=Path(__file__).parents[1], check=True)


def print_drop_rates(table: pd.DataFrame, results_directory: Path) -> None:
    mismatched = table[table["mismatched"]]
    mismatched_pairs = set(zip(mismatched["file"], tokenize_ptb(mismatched["caption"].tolist()), strict=True))
    rankings = pd.read_parquet(results_directory / "dropped/drop_worst.parquet")
    rankings["mismatched"] = pd.MultiIndex.from_frame(rankings[["id", "caption"]]).isin(mismatched_pairs)
    for is_mismatched, group in rankings.groupby("mismatched"):
        label = "mismatched" if is_mismatched else "other"
        drop_rate = group["dropped"].sum() / group["ranked"].sum()
        print(f"{len(group):,} {label} captions: {drop_rate:.1%} dropped per epoch")


def print_scores(results_directory: Path) -> None:
    for split, items in pd.read_parquet(results_directory / "item_scores.parquet").groupby("split"):
        scores = items.pivot_table("cider_d", "item", "experiment")
        gain = scores["drop_worst"] - scores["plain"]
        print(
            f"{split} CIDEr-D: {scores['plain'].mean():.3f} without, {scores['drop_worst'].mean():.3f} with; "
            f"gain {gain.mean():.3f}, standard error {gain.sem():.3f} over the paired images"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that presets/flickr8k-study.yaml reads")
    parser.add_argument("study", type=Path, help="a new directory")
    parser.add_argument("--store", type=Path, help="another study's feature store")
    arguments = parser.parse_args()
    data_directory = arguments.data.absolute()
    study_directory = arguments.study.absolute()
    store_directory = arguments.store or study_directory / "results/store"
    table = create_mismatched_captions(data_directory)
    run_study(table, data_directory, study_directory, store_directory.absolute())
    print_drop_rates(table, study_directory / "results")
    print_scores(study_directory / "results")


if __name__ == "__main__":
    main()
