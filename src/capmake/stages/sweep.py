"""The sweep stage: selects the trial with the best validation score. Runs that are `like` the sweep take its value."""

import logging
from pathlib import Path
from typing import Any

from capmake.artifacts.run_record import RunRecord
from capmake.config.schema import Sweepable
from capmake.utils.files import write_json

log = logging.getLogger(__name__)


def select_best_trial(trial_paths: list[Path], setting: Sweepable, output_path: Path) -> None:
    """Score each trial by its best epoch, and write the result. `trial_paths` are the trials' run records."""
    records = {path.stem: RunRecord.read(path) for path in trial_paths}
    metric_name = records[trial_paths[0].stem].settings.select
    trials = []
    for name, record in records.items():
        trial = {"name": name, "value": getattr(record.settings, setting), "score": record.best_metrics[metric_name]}
        trial["trained"] = max(metrics[metric_name] for metrics in record.trained_history)
        trials.append(trial)
    write_sweep_result(setting, metric_name, trials, output_path)


def write_sweep_result(setting: str, metric_name: str, trials: list[dict[str, Any]], output_path: Path) -> None:
    """Write `trials`, each with a name, value and score, and the best trial's value.

    Ties, as between trials that keep their starting weights, are broken by `trained`, the best score among trained
    epochs, and then by order.
    """
    best_trial = max(trials, key=lambda trial: (trial["score"], trial.get("trained", 0)))
    log.info("%s = %s wins with validation %s %.4f", setting, best_trial["value"], metric_name, best_trial["score"])
    write_json(output_path, {"setting": setting, "judge": metric_name, "value": best_trial["value"], "arms": trials})
