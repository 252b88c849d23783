"""The selection of a run's best and exported epochs."""

import pytest

from capmake.artifacts.run_record import RunRecord
from capmake.config.runs import RunConfig


def build_record(greedy_scores, **settings):
    history = [{"epoch": epoch, "cider_d": score} for epoch, score in enumerate(greedy_scores, 1)]
    return RunRecord(settings=RunConfig(**settings), folder="unused", history=history)


def test_drop_worst_run_exports_no_epoch_from_before_dropping():
    greedy_scores = [0.1, 0.9, 0.3, 0.2]
    assert build_record(greedy_scores, drop_worst_after=2).exported_epoch == 2
    record = build_record(greedy_scores, drop_worst=0.2, drop_worst_after=2)
    assert (record.exported_epoch, record.get_best_epochs(["cider_d"])) == (3, {3})


@pytest.mark.parametrize(("search_scores", "expected"), [({1: 0.5, 2: 0.4}, 1), ({1: 0.5, 2: 0.5}, 2), ({}, 2)])
def test_search_scores_select_exported_epoch_but_not_best_epoch(search_scores, expected):
    record = build_record([0.1, 0.9])
    record.search_scores = search_scores
    assert (record.exported_epoch, record.best_epoch) == (expected, 2)
