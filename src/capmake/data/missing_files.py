"""Stop a run whose splits have lost too many files, also where a missing file's split cannot be computed.

A hash-based split depends on the file's bytes, and a directory-based split on its path. So the store records the scored
ids of each dataset, and a file that is deleted later still counts against its split.
"""

import logging
from collections.abc import Sequence
from pathlib import Path

from capmake.config.datasets import DatasetConfig
from capmake.data.listing import SIDECAR_EXTENSIONS
from capmake.data.readers.annotations import ORPHANED_SIDECARS
from capmake.data.readers.formats import Annotations
from capmake.errors import CapmakeError, format_truncated_list
from capmake.utils.files import compute_digest, read_json, write_json

log = logging.getLogger(__name__)

MAX_UNMATCHED_TEXT_FILES = 3  # such as a README, which look like the sidecars of deleted files


def read_scored_splits(store: Path | None, dataset: DatasetConfig) -> dict[str, str]:
    """Return the split of each validation and test id at the last run with these settings."""
    if store is None:
        return {}
    try:
        return dict(read_json(_get_record_path(store, dataset)))
    except (FileNotFoundError, ValueError):  # a corrupt record is written again
        return {}


def write_scored_splits(store: Path, name: str, dataset: DatasetConfig, splits: dict[str, str]) -> None:
    """Record `splits`, and warn of the ids that are no longer in their recorded split."""
    previous_splits = read_scored_splits(store, dataset)
    removed_ids = [item_id for item_id, split in previous_splits.items() if splits.get(item_id) != split]
    if removed_ids:
        log.warning(
            "%s: %d items have left val or test since the last run: %s",
            name,
            len(removed_ids),
            format_truncated_list(removed_ids),
        )
    write_json(_get_record_path(store, dataset), splits)


def _get_record_path(store: Path, dataset: DatasetConfig) -> Path:
    settings = dataset.model_dump(mode="json", include={"format", "split", "hold_out", "seed"})
    paths = [str(path.absolute()) for path in [*dataset.list_annotation_paths(), dataset.media] if path]
    return store / "splits" / f"{compute_digest([settings, paths])}.json"


def check_missing(
    name: str, role: str, problem: str, missing_ids: Sequence[str], item_count: int, max_fraction: float
) -> None:
    """Raise CapmakeError if `missing_ids` are more than `max_fraction` of `item_count`."""
    if len(missing_ids) > max_fraction * item_count:
        raise CapmakeError(
            f"Dataset {name}: {len(missing_ids):,} of {item_count:,} {role} items have {problem}: "
            f"{format_truncated_list(missing_ids, 20)}. "
            f"Supply what is missing, list them under `datasets.{name}.exclude`, or raise its `max_missing`."
        )


def check_orphaned_sidecars(
    name: str, dataset: DatasetConfig, annotations: Annotations, scored_splits: dict[str, str], max_fraction: float
) -> None:
    """Apply the same limits to sidecars, where deleting a media file also removes its id from the annotations."""
    orphans = annotations.left_out.get(ORPHANED_SIDECARS, [])
    if not orphans:
        return
    orphan_paths = set(map(Path, orphans))
    scored_orphans: list[Path] = []
    for item_id in scored_splits.keys() - annotations.captions.keys():
        for directory in dataset.captions:
            for extension in SIDECAR_EXTENSIONS:
                sidecars = {directory / f"{item_id}.{extension}", (directory / item_id).with_suffix(f".{extension}")}
                scored_orphans += sidecars & orphan_paths
    if len(scored_orphans) > dataset.max_missing * len(scored_splits):
        orphans, role = sorted(map(str, scored_orphans)), "validation and test"
    elif len(orphans) > max(MAX_UNMATCHED_TEXT_FILES, max_fraction * (len(orphans) + len(annotations.captions))):
        role = "captioned"
    else:
        return
    raise CapmakeError(
        f"Dataset {name}: {len(orphans):,} {role} items have a text file and no media file: "
        f"{format_truncated_list(orphans, 20)}. "
        f"Supply the media files, delete the text files, or raise `datasets.{name}.max_missing`."
    )
