"""Build a run's record from its run directory."""

from functools import cached_property
from pathlib import Path

from capmake.artifacts.run_directory import RunDirectory
from capmake.artifacts.run_record import EpochMetrics, RunRecord
from capmake.config.metric_names import EPOCH_METRICS
from capmake.config.runs import RunConfig
from capmake.metrics.caption_statistics import compute_caption_statistics
from capmake.metrics.scorer import Scorer
from capmake.training.early_stopping import evaluate_early_stopping
from capmake.training.inputs import TrainingInputs


class RunRecorder:
    """Adds the caption statistics, and a `select` metric outside EPOCH_METRICS, to each epoch's stored metrics.

    Both come from the saved validation captions, so that changing their code or settings invalidates no run.
    """

    def __init__(self, run: RunConfig, inputs: TrainingInputs, bad_endings: list[str]) -> None:
        self._run = run
        self._references = inputs.val.references
        self._bad_endings = bad_endings
        self._training_captions = inputs.train.get_reference_set()
        first_references = [texts[0] for texts in self._references]
        self._human_statistics = compute_caption_statistics(first_references, bad_endings, self._training_captions)
        self._caption_metrics: dict[tuple[Path, int], EpochMetrics] = {}  # by run directory and epoch

    def build_record(self, run_directory: RunDirectory) -> RunRecord:
        """Return the record of the epochs in `run_directory`, up to the last epoch or the early stop."""
        run = self._run
        history = []
        for metrics in run_directory.read_history():
            if metrics["epoch"] <= (run.last_epoch or 0):
                history.append(metrics | self._get_caption_metrics(run_directory, metrics["epoch"]))
        decision = None
        if run.objective != "xe" and history:
            decision = evaluate_early_stopping(run, history, self._human_statistics, len(self._references))
            if decision.stop and run.stopping.enabled:  # a job without early stopping may have trained further
                history = [metrics for metrics in history if metrics["epoch"] <= decision.stop]
        return RunRecord(settings=run, folder=run_directory.path, history=history, verdict=decision)

    def _get_caption_metrics(self, run_directory: RunDirectory, epoch: int) -> EpochMetrics:
        key = (run_directory.path, epoch)
        if key not in self._caption_metrics:
            captions = run_directory.read_captions(epoch)
            metrics = compute_caption_statistics(captions, self._bad_endings, self._training_captions)._asdict()
            if self._run.select not in EPOCH_METRICS:
                metrics |= self._scorer.score(captions, [self._run.select]).corpus
            self._caption_metrics[key] = metrics
        return self._caption_metrics[key]

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self._references)
