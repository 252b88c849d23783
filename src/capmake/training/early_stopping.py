"""Early stopping for policy gradients.

The decision is a function of the validation history alone, so it can be reported even where stopping is disabled.
"""

from collections.abc import Iterator, Sequence

from capmake.artifacts.run_record import EpochMetrics, StoppingDecision
from capmake.config.runs import RunConfig
from capmake.metrics.caption_statistics import REWARD_HACKING_STATISTICS, CaptionStatistics, compute_max_standard_error

HELD_OUT_METRICS = ("cider_d", "bleu_4", "rouge_l")  # the first that is not in the reward is monitored
MAX_CONSECUTIVE_UNHEALTHY_EPOCHS = 2


def evaluate_early_stopping(
    run: RunConfig, history: Sequence[EpochMetrics], human_statistics: CaptionStatistics, item_count: int
) -> StoppingDecision:
    """Find the unhealthy epochs of `history`, whose first row is the starting model's, and the epoch to stop at.

    `human_statistics` are those of one reference for each of the `item_count` validation items.
    """
    decision = StoppingDecision()
    best_metrics = history[0]
    unhealthy_count = 0
    for index, metrics in enumerate(history[1:], 1):
        epoch = metrics["epoch"]
        violations = list(_find_violations(run, metrics, history[:index], human_statistics, item_count))
        if violations:
            decision.faults[epoch] = "; ".join(violations)
            unhealthy_count += 1
        else:
            unhealthy_count = 0
            if metrics[run.select] > best_metrics[run.select]:
                best_metrics = metrics
        if unhealthy_count >= MAX_CONSECUTIVE_UNHEALTHY_EPOCHS:
            decision.stop = epoch
            decision.reason = f"Validation metrics degraded: {decision.faults[epoch]}."
            return decision
        if epoch - best_metrics["epoch"] >= run.stopping.patience:
            decision.stop = epoch
            decision.reason = f"The validation score plateaued: no improvement since epoch {best_metrics['epoch']}."
            return decision
    if decision.faults:
        epoch = max(decision.faults)
        decision.reason = f"Epoch {epoch} exceeded the early-stopping limits: {decision.faults[epoch]}."
    return decision


def _find_violations(
    run: RunConfig,
    metrics: EpochMetrics,
    earlier_history: Sequence[EpochMetrics],
    human_statistics: CaptionStatistics,
    item_count: int,
) -> Iterator[str]:
    """Describe each limit of `run.stopping` that `metrics` exceed.

    A statistic's baseline is the starting model's value or the references', whichever is the more lenient.
    """
    limits = run.stopping
    noise = compute_max_standard_error(item_count)
    lower_baselines = {}
    upper_baselines = {}
    for key, human_value in human_statistics._asdict().items():
        lower_baselines[key], upper_baselines[key] = sorted((earlier_history[0][key], human_value))

    for key, description in REWARD_HACKING_STATISTICS.items():
        if metrics[key] > upper_baselines[key] + getattr(limits, key) + noise:
            yield f"{metrics[key]:.0%} of the captions {description}"
    min_length = lower_baselines["words"] * (1 - limits.length)
    max_length = upper_baselines["words"] * (1 + limits.length)
    if not min_length <= metrics["words"] <= max_length:
        yield f"the mean caption length is {metrics['words']:.1f} words"
    if metrics["vocabulary"] < lower_baselines["vocabulary"] * (1 - limits.variety):
        yield f"only {metrics['vocabulary']} words are in use"
    if metrics["distinct"] < lower_baselines["distinct"] * (1 - limits.variety):
        yield f"only {metrics['distinct']:.0%} of the captions are distinct"

    metric_name = _select_held_out_metric(run)
    max_score = max(earlier_metrics[metric_name] for earlier_metrics in earlier_history)
    tolerance = limits.score * max_score + noise * max_score**0.5  # a low score comes from few matches, so it is noisy
    if max_score - metrics[metric_name] > tolerance:
        yield f"{metric_name} fell from {max_score:.3f} to {metrics[metric_name]:.3f}"


def _select_held_out_metric(run: RunConfig) -> str:
    for name in HELD_OUT_METRICS:
        if name not in run.reward:
            return name
    return HELD_OUT_METRICS[-1]
