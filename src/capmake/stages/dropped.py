"""List how often drop-worst dropped each training caption of a run."""

from pathlib import Path

import pandas as pd

from capmake.artifacts.run_directory import CorruptRunError, RunDirectory
from capmake.artifacts.run_record import RunRecord
from capmake.data.splits import load_training_splits
from capmake.utils.files import write_atomically


def list_dropped(record: Path, frame_index: Path, captions: Path, output_path: Path) -> None:
    """Write a row for each caption, worst first: the counts of epochs that ranked and dropped it, and its last loss."""
    run = RunRecord.read(record)
    train, _ = load_training_splits(frame_index, captions, run.settings.resplit)
    table = train.items[["dataset", "id"]].join(pd.Series(train.references, train.row_indices, name="caption"))
    table = table.explode("caption", ignore_index=True)
    table = table.assign(ranked=0, dropped=0, loss=float("nan"))
    run_directory = RunDirectory(run.folder)
    for metrics in run.trained_history:
        if not run.settings.drop_worst or metrics["epoch"] <= run.settings.drop_worst_after:
            continue
        ranking = _read_ranking(run_directory.get_ranking_path(metrics["epoch"]))
        caption_indices = ranking["example"]
        table.loc[caption_indices, "ranked"] += 1
        table.loc[caption_indices, "dropped"] += ranking["dropped"].to_numpy()
        table.loc[caption_indices, "loss"] = ranking["loss"].to_numpy()
    with write_atomically(output_path) as temporary_path:
        table.sort_values(["dropped", "loss"], ascending=False).to_parquet(temporary_path, index=False)


def _read_ranking(path: Path) -> pd.DataFrame:
    try:
        return pd.read_parquet(path)
    except (OSError, ValueError):
        raise CorruptRunError(path) from None
