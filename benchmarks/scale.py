"""Measure the stages up to the start of training: `python -m benchmarks.scale DIRECTORY [SCALE...]`.

SCALE multiplies the item and caption counts of presets/thesis.yaml. Words are sampled independently from a Zipf
distribution, which gives more distinct n-grams than real captions have. The media files are empty, and their frame
index and features are synthetic.
"""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import chdir
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import jobs
from benchmarks.measure import run_in_subprocess
from capmake.config.datasets import SPLITS
from capmake.data.listing import get_directory_state
from capmake.utils.files import compute_item_digest, write_csv_file, write_json, write_text
from capmake.utils.package_paths import PIPELINE_DIRECTORY

ITEM_COUNT, CAPTION_COUNT, HELD_OUT_ITEM_COUNT = 208_496, 539_826, 1000
VOCABULARY_SIZE, MIN_CAPTION_WORDS, MEAN_CAPTION_WORDS = 30_000, 5, 11
FILES_PER_DIRECTORY = 10_000
DIGITS_TO_LETTERS = str.maketrans("0123456789", "etaoinshrd")
CSV_DATASET = {"format": "csv", "captions": "captions.csv", "media": "media"}
SPLIT_FILES = {split: f"{split}.txt" for split in SPLITS}
COCO_DATASET = {"format": "coco", "captions": "captions.json", "media": "media", "splits": SPLIT_FILES}


def generate_words(rng: np.random.Generator) -> Iterator[str]:
    vocabulary = [str(rank).translate(DIGITS_TO_LETTERS) + "ly" for rank in range(VOCABULARY_SIZE)]
    cumulative_weights = np.cumsum(1 / np.arange(1, VOCABULARY_SIZE + 1))
    while True:
        ranks = cumulative_weights.searchsorted(rng.random(10**6) * cumulative_weights[-1])
        yield from map(vocabulary.__getitem__, ranks.tolist())


def generate_rows(file_names: list[str], caption_count: int) -> Iterator[tuple[str, str, str]]:
    """Yield the header and `caption_count` rows of the caption table."""
    yield "file", "caption", "split"
    rng = np.random.default_rng(0)
    words = generate_words(rng)
    lengths = MIN_CAPTION_WORDS + rng.poisson(MEAN_CAPTION_WORDS - MIN_CAPTION_WORDS, caption_count)
    for caption_index, length in enumerate(lengths.tolist()):
        item_index = caption_index % len(file_names)
        if item_index < HELD_OUT_ITEM_COUNT:
            split = "val"
        elif item_index < 2 * HELD_OUT_ITEM_COUNT:
            split = "test"
        else:
            split = "train"
        yield file_names[item_index], " ".join(islice(words, length)).capitalize() + ".", split


def generate_dataset(scale: float) -> None:
    file_names = []
    for item_index in range(round(scale * ITEM_COUNT)):
        file_name = f"{item_index // FILES_PER_DIRECTORY}/{item_index:09}.jpg"
        if item_index % FILES_PER_DIRECTORY == 0:
            Path("media", file_name).parent.mkdir(parents=True, exist_ok=True)
        Path("media", file_name).touch()
        file_names.append(file_name)
    write_csv_file(Path("captions.csv"), generate_rows(file_names, round(scale * CAPTION_COUNT)))


def convert_to_coco() -> None:
    """Write the captions as COCO JSON with split lists. Include every COCO key, since the whole file is parsed."""
    table = pd.read_csv("captions.csv")
    image_ids, file_names = pd.factorize(table["file"])
    constant_fields = {"license": 1, "height": 480, "width": 640, "date_captured": "2013-11-14 16:28:13"}
    images = []
    for image_id, file_name in enumerate(file_names):
        image = {"id": image_id, "file_name": file_name, **constant_fields}
        image["coco_url"] = f"http://images.example.org/train2014/{file_name}"
        image["flickr_url"] = f"http://farm.example.org/4153/5173548/{file_name}"
        images.append(image)
    annotations = []
    for image_id, caption in zip(image_ids.tolist(), table["caption"], strict=True):
        annotations.append({"image_id": image_id, "id": len(annotations), "caption": caption})
    for split, files in table.groupby("split")["file"]:
        write_text(Path(SPLIT_FILES[split]), "\n".join(files.unique()))
    write_text(Path("captions.json"), json.dumps({"images": images, "annotations": annotations}))


def generate_features() -> None:
    items = pd.read_parquet("items.parquet")
    items = items.assign(digest=list(map(compute_item_digest, items["id"])), kind="still", status="ok")
    items["group"] = items["digest"]
    items.to_parquet(jobs.INDEX_FILE)
    jobs.store_random_features(items, token_count=1, dim=64)


def measure_planning() -> tuple[float, float]:
    """Return the seconds for a dry run of the preset's experiments, and for listing the media files alone."""
    import yaml

    preset = yaml.safe_load((PIPELINE_DIRECTORY / "presets/thesis.yaml").read_text())
    config = {key: preset[key] for key in ("encoders", "features", "experiments", "sweeps")}
    write_json(Path("config.yaml"), config | {"datasets": {"synthetic": CSV_DATASET}})
    media_directory = Path("media").absolute()
    get_directory_state(media_directory)  # warm the kernel's directory cache for both measurements

    start_time = time.perf_counter()
    get_directory_state(media_directory)
    listing_seconds = time.perf_counter() - start_time

    command = [sys.executable, "-m", "snakemake", "--cores", "2", "--dry-run"]
    command += ["--snakefile", PIPELINE_DIRECTORY / "Snakefile"]
    start_time = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start_time, listing_seconds


def measure_stages(scale: float) -> Iterator[jobs.StageUsage]:
    if not Path("captions.csv").exists():
        run_in_subprocess(generate_dataset, scale)
    if not Path("captions.json").exists():
        run_in_subprocess(convert_to_coco)
    manifest_arguments = {
        "items_table": "items.parquet",
        "captions": jobs.CAPTIONS_FILE,
        "summary": "summary.json",
        "tokeniser": "ptb",
        "max_unreadable": 0,
    }
    for name, dataset in (("manifest from COCO JSON", COCO_DATASET), ("manifest from CSV", CSV_DATASET)):
        yield jobs.run_stage(name, "manifest:build_manifest", datasets={"synthetic": dataset}, **manifest_arguments)
    run_in_subprocess(generate_features)
    yield jobs.build_feature_index()
    yield jobs.build_vocabulary()
    yield jobs.run_stage("frequencies", "frequencies:count_frequencies", output_path="frequencies.safetensors")
    yield jobs.train_one_epoch("xe", model=jobs.SMALL_LSTM, steps_per_epoch=1)
    yield jobs.train_one_epoch("scst", model=jobs.SMALL_LSTM, steps_per_epoch=1, objective="scst", start="xe")


def main(root_directory: Path, scales: list[str]) -> None:
    for scale in scales:
        directory = root_directory / scale
        directory.mkdir(parents=True, exist_ok=True)
        with chdir(directory):
            for usage in measure_stages(float(scale)):
                print(f"{scale}× {usage.name}: {usage.seconds:.1f} s, {usage.peak_megabytes / 1000:.2f} GB", flush=True)
            planning_seconds, listing_seconds = measure_planning()
        print(f"{scale}× planning: {planning_seconds:.1f} s; file listing alone: {listing_seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2:] or ["1", "10"])
