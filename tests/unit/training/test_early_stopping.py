"""Early stopping for policy gradients."""

import pytest

from capmake.artifacts.run_record import RunRecord
from capmake.config.runs import RunConfig
from capmake.metrics.caption_statistics import CaptionStatistics
from capmake.training.early_stopping import evaluate_early_stopping

HUMAN_STATISTICS = CaptionStatistics(
    words=11, repeating=0.01, bad_endings=0.01, distinct=1, novel=1, vocabulary=1500, div_1=0, div_2=0
)


START_METRICS = HUMAN_STATISTICS._asdict() | {"words": 10, "repeating": 0.04, "distinct": 0.8, "vocabulary": 200}
START_METRICS |= {"cider": 0.5, "cider_d": 0.4, "bleu_4": 0.16}


def build_record(*changes, item_count=10_000, **settings):
    """Build a run whose plain CIDEr rises at every epoch. Each of `changes` overrides the metrics of one epoch."""
    run = RunConfig(**{"objective": "scst", "reward": "cider", "select": "cider", "start": "xe"} | settings)
    history = []
    for epoch, change in enumerate([{}, *changes]):
        history.append(START_METRICS | {"epoch": epoch, "cider": 0.5 + epoch / 100} | change)
    return RunRecord(
        settings=run,
        folder="",
        history=history,
        verdict=evaluate_early_stopping(run, history, HUMAN_STATISTICS, item_count),
    )


@pytest.mark.parametrize(
    ("change", "violation"),
    [
        ({"repeating": 0.1}, "10% of the captions repeat a phrase"),
        ({"bad_endings": 0.04}, "4% of the captions end badly"),
        ({"words": 15}, "the mean caption length is 15.0 words"),
        ({"words": 6.5}, "the mean caption length is 6.5 words"),
        ({"vocabulary": 40}, "only 40 words are in use"),
        ({"distinct": 0.15}, "only 15% of the captions are distinct"),
        ({"cider_d": 0.35}, "cider_d fell from 0.400 to 0.350"),
    ],
)
def test_two_consecutive_unhealthy_epochs_stop_run_at_best_healthy_epoch(change, violation):
    record = build_record({}, change, {}, change, change, {})
    assert (record.verdict.stop, record.best_epoch) == (5, 3)
    assert record.verdict.reason == f"Validation metrics degraded: {violation}."
    assert record.verdict.is_degraded
    assert list(record.verdict.faults) == [2, 4, 5]


def test_shorter_captions_with_rising_scores_are_healthy():
    record = build_record(*[{"words": 8, "distinct": 0.4, "vocabulary": 100, "repeating": 0.08}] * 30)
    assert (record.verdict.stop, record.verdict.faults, record.best_epoch) == (None, {}, 30)


def test_held_out_metric_excludes_reward_metrics():
    assert build_record({"bleu_4": 0.1}).verdict.faults == {}
    assert list(build_record({"bleu_4": 0.1}, reward="cider_d").verdict.faults) == [1]


def test_limits_widen_for_small_validation_split():
    assert build_record({"repeating": 0.12}, item_count=100).verdict.faults == {}
    noisy_changes = [{"bleu_4": 0.2}, {"bleu_4": 0.15}]
    assert build_record(*noisy_changes, reward="cider_d", item_count=30).verdict.faults == {}
    assert list(build_record(*noisy_changes, reward="cider_d", item_count=1000).verdict.faults) == [2]


def test_unhealthy_last_epoch_is_reported():
    decision = build_record({}, {"words": 20}).verdict
    assert decision.reason == "Epoch 2 exceeded the early-stopping limits: the mean caption length is 20.0 words."


def test_plateau_stops_run_and_no_gain_selects_start():
    record = build_record({}, *[{"cider": 0.505}] * 5, stopping={"patience": 3})
    assert (record.verdict.stop, record.best_epoch) == (4, 1)
    assert build_record({"cider": 0.49}).best_epoch == 0


def test_disabled_stopping_reports_decision_without_applying_it():
    record = build_record({}, {"words": 20}, {"words": 20}, {"words": 20}, stopping=False)
    assert (record.verdict.stop, record.get_early_stopping_best()["epoch"], record.best_epoch) == (3, 1, 4)
