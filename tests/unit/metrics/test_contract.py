"""The metric contract, on the built-in metrics and on metrics that violate it."""

import numpy as np
import pytest

from capmake.config.metric_names import EPOCH_METRICS
from capmake.errors import CapmakeError
from capmake.metrics.base import CaptionBatch, Metric, MetricInputs
from capmake.metrics.contract import check_metric
from capmake.metrics.rouge import RougeL
from capmake.metrics.scorer import compute_item_scores


class ScalarMetric(Metric):
    def score_items(self, batch):
        return 0.5


class NanMetric(Metric):
    def score_items(self, batch):
        return [1 if words else np.nan for words in batch.words]


class BatchNormalizedMetric(RougeL):
    def score_items(self, batch):
        return super().score_items(batch) / len(batch)


class ErrorRateMetric(RougeL):
    def score_items(self, batch):
        return 1 - super().score_items(batch)


@pytest.mark.parametrize("name", EPOCH_METRICS)
def test_builtin_metric_satisfies_contract(name):
    check_metric(name)


@pytest.mark.parametrize(
    ("metric_class", "message"),
    [
        (ScalarMetric, "one score per caption"),
        (NanMetric, "must be finite"),
        (BatchNormalizedMetric, "in a batch and"),
        (ErrorRateMetric, "Higher scores"),
    ],
)
def test_contract_violation_is_described(metric_class, message):
    with pytest.raises(AssertionError, match=message):
        check_metric(metric_class)


@pytest.mark.parametrize(("metric_class", "message"), [(ScalarMetric, r"shape \(\)"), (NanMetric, "nan for .* ''")])
def test_invalid_scores_raise_error_that_names_metric(metric_class, message):
    batch = CaptionBatch.from_texts(np.array([0, 0]), ["a dog", ""])
    with pytest.raises(CapmakeError, match=f"'custom' returned .*{message}"):
        compute_item_scores("custom", metric_class(MetricInputs([["a dog"]])), batch)
