"""The output of the `train` rule: a run's metrics by epoch, and the selection of its best epoch.

The models' field names are the keys of the stored record.
"""

from collections.abc import Collection
from math import inf
from operator import itemgetter
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from capmake.artifacts.run_directory import RunDirectory
from capmake.config.metric_names import EPOCH_METRICS
from capmake.config.runs import RunConfig
from capmake.utils.files import read_json

EpochMetrics = dict[str, Any]  # of one epoch: `epoch`, losses, rewards, validation scores, device and precision


class StoppingDecision(BaseModel):
    faults: dict[int, str] = {}  # the exceeded limits, by unhealthy epoch, up to `stop`
    stop: int | None = None
    reason: str = "No early-stopping criterion was met."

    @property
    def is_degraded(self) -> bool:
        return self.stop in self.faults


class RunRecord(BaseModel):
    settings: RunConfig  # with the sweeps' best values, `start_epoch` and `last_epoch` filled in
    folder: Path
    history: list[EpochMetrics]  # after a start from another run, the first row validates the starting weights
    verdict: StoppingDecision | None = None  # of every policy-gradient run, even if early stopping is disabled
    search_scores: dict[int, float] = {}  # by kept epoch: the `select` metric on validation, with the model's search

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.model_validate(read_json(path))

    @property
    def trained_history(self) -> list[EpochMetrics]:
        """The history without the starting weights' row."""
        if self.settings.start:
            return self.history[1:]
        return self.history

    @property
    def is_finished(self) -> bool:
        if self.verdict and self.verdict.stop and self.settings.stopping.enabled:
            return True
        return any(metrics["epoch"] == self.settings.last_epoch for metrics in self.history)

    @property
    def best_metrics(self) -> EpochMetrics:
        """The first epoch with the highest greedy validation score. Other runs start from it."""
        return max(self._get_eligible_history(), key=itemgetter(self.settings.select))

    @property
    def best_epoch(self) -> int:
        return int(self.best_metrics["epoch"])

    @property
    def exported_epoch(self) -> int:
        """The kept epoch that scores highest with the model's search. A tie goes to `best_epoch`."""
        if not self.search_scores:
            return self.best_epoch
        return max(self.search_scores, key=lambda epoch: (self.search_scores[epoch], epoch == self.best_epoch))

    @property
    def exported_metrics(self) -> EpochMetrics:
        return self.get_metrics(self.exported_epoch)

    def get_metrics(self, epoch: int) -> EpochMetrics:
        return next(metrics for metrics in self.history if metrics["epoch"] == epoch)

    def get_eligible_epochs(self) -> set[int]:
        return {metrics["epoch"] for metrics in self._get_eligible_history()}

    def get_early_stopping_best(self) -> EpochMetrics:
        """Return the metrics of the epoch that early stopping selects, even if it is disabled."""
        return max(self._get_healthy_history(), key=itemgetter(self.settings.select))

    def get_best_epochs(self, metric_names: Collection[str] | None = None) -> set[int]:
        """Return the best epoch so far by each of `metric_names`, by default EPOCH_METRICS and `select`."""
        if metric_names is None:
            metric_names = [*EPOCH_METRICS, self.settings.select]
        history = self._get_eligible_history()
        if not history:
            return set()
        return {max(history, key=itemgetter(name))["epoch"] for name in metric_names}

    def get_verified_weights_path(self, epoch: int) -> Path:
        return RunDirectory(self.folder).get_verified_weights(epoch)

    def _get_eligible_history(self) -> list[EpochMetrics]:
        if self.verdict and self.settings.stopping.enabled:
            return self._get_healthy_history()
        # An epoch from before averaging or drop-worst began would not be what the experiment's settings describe.
        last_excluded_epoch = self.settings.average_after or 0
        if self.settings.drop_worst:
            last_excluded_epoch = max(last_excluded_epoch, self.settings.drop_worst_after)
        return [metrics for metrics in self.trained_history if metrics["epoch"] > last_excluded_epoch]

    def _get_healthy_history(self) -> list[EpochMetrics]:
        """Return the healthy epochs up to the early stop, including the starting weights."""
        assert self.verdict
        last_epoch = self.verdict.stop or inf
        history = []
        for metrics in self.history:
            if metrics["epoch"] <= last_epoch and metrics["epoch"] not in self.verdict.faults:
                history.append(metrics)
        return history
