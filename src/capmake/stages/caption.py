"""Caption the study's splits with a model directory, in COCO's results format."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from capmake.artifacts.model_directory import ModelDirectory
from capmake.artifacts.run_record import RunRecord
from capmake.backends.device import get_default_device, get_device_name, resolve_precision
from capmake.data.splits import Split, load_split
from capmake.decoding.search import Candidate
from capmake.features.store import StoredFeatures, read_items
from capmake.inference.captioner import Captioner, load
from capmake.utils.files import write_json
from capmake.utils.progress import show_progress


def caption_splits(
    model: Path, frame_index: Path, captions: Path, features: list[Path], output_paths: list[Path], hardware: Path
) -> None:
    """Caption the split that each of `output_paths` is named after, and record the device in `hardware`."""
    captioner = load(model)
    for output_path in output_paths:
        _write_captions(captioner, load_split(frame_index, captions, output_path.stem), features, output_path)
    device = get_default_device()
    precision = resolve_precision(captioner.description.decoding.precision, device)
    write_json(hardware, {"precision": precision, "device": get_device_name(device)})


def caption_start(
    model: Path, record: Path, parent: Path, frame_index: Path, captions: Path, features: list[Path], output_path: Path
) -> None:
    """Caption the test split with the search of `model` and the weights of `parent` that its run started from."""
    start_epoch = RunRecord.read(record).settings.start_epoch or 0
    start_weights = RunRecord.read(parent).get_verified_weights_path(start_epoch)
    model_directory = ModelDirectory.read(model)
    start_files = model_directory.member_files[0]._replace(weights=start_weights)
    captioner = Captioner(replace(model_directory, member_files=[start_files]))
    _write_captions(captioner, load_split(frame_index, captions, "test"), features, output_path)


def _write_captions(captioner: Captioner, split: Split, features: list[Path], output_path: Path) -> None:
    rows = []
    candidate_lists = caption_split(captioner, split, features, output_path.stem)
    for image_id, tokenized_candidates in zip(split.image_ids, candidate_lists, strict=True):
        candidates = captioner.detokenize_candidates(tokenized_candidates)
        row: dict[str, Any] = {"image_id": image_id, "caption": candidates[0].caption}
        if captioner.description.decoding.n_best > 1:
            row["n_best"] = [candidate._asdict() for candidate in candidates]
        rows.append(row)
    write_json(output_path, rows)


def caption_split(captioner: Captioner, split: Split, features: list[Path], label: str) -> Iterable[list[Candidate]]:
    """Yield each item's tokenized candidates, from the feature indexes at `features`, under a progress `label`."""
    stores = {store.recipe.key: store for store in map(StoredFeatures, features)}
    items = read_items([stores[recipe.key] for recipe in captioner.description.encoders], split.row_indices)
    return show_progress(
        captioner.build_caption_generator().generate_candidates(items), label, len(split.row_indices), "item"
    )
