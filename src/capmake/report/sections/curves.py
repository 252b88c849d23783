"""The learning curves section: per-epoch metrics and early-stopping decisions."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from capmake.artifacts.run_record import RunRecord
from capmake.report import charts
from capmake.report.components import Chart, Table
from capmake.report.descriptions import describe_stopping, get_metric_label
from capmake.report.results import Results

MARKER_LEGEND = "Markers: diamond, initial weights; dot, exported epoch; cross, early-stopping epoch."
LINE_LEGEND = "Translucent lines: training. Opaque lines: validation."


class CurvePlot(NamedTuple):
    name: str  # the chart is named `curve_NAME`
    key: str  # in an epoch's metrics
    title: str
    description: str
    runs: Literal["all", "xe", "policy_gradient"] = "all"
    training_key: str | None = None  # of a second, translucent curve
    is_fraction: bool = False

    def includes_run(self, record: RunRecord) -> bool:
        run_type = "xe" if record.settings.objective == "xe" else "policy_gradient"
        return self.runs in ("all", run_type) and bool(_get_points(record, self.key))


OBJECTIVE_PLOTS = [
    CurvePlot(
        name="loss",
        key="val_loss",
        training_key="train_loss",
        title="Cross-entropy per token",
        description=f"{LINE_LEGEND} Label smoothing and drop-worst apply only to training.",
        runs="xe",
    ),
    CurvePlot(
        name="reward",
        key="val_reward",
        training_key="train_reward",
        title="Mean reward per sample",
        description=f"{LINE_LEGEND} Reward scales differ between runs; compare slopes.",
        runs="policy_gradient",
    ),
    CurvePlot(
        name="policy_loss",
        key="val_loss",
        training_key="train_loss",
        title="Policy-gradient loss",
        description=f"{LINE_LEGEND} The loss approaches zero as sample rewards approach the baseline.",
        runs="policy_gradient",
    ),
    CurvePlot(
        name="zero_advantage",
        key="train_zero_advantage",
        title="Zero advantages",
        description="Fraction of samples whose reward equals the baseline, giving zero gradient.",
        runs="policy_gradient",
        is_fraction=True,
    ),
]


def build_curves(results: Results) -> Iterator[Table | Chart]:
    reward_metrics: set[str] = set()
    rows = []
    for name, record in results.records.items():
        if record.verdict:
            reward_metrics.update(record.settings.reward)
            rows.append({"Experiment": name, "Verdict": describe_stopping(record)})
    for metric in dict.fromkeys(["cider_d", *sorted(reward_metrics), "bleu_4"]):
        title = f"Validation {get_metric_label(metric)}"
        yield from build_curve_charts(results, CurvePlot(metric, metric, title, f"Greedy decoding. {MARKER_LEGEND}"))
    for plot in OBJECTIVE_PLOTS:
        yield from build_curve_charts(results, plot)
    yield Table("stopping", "Early stopping", "Evaluated on each epoch's greedy validation captions.", rows)


def build_curve_charts(results: Results, plot: CurvePlot) -> Iterator[Chart]:
    """Yield a chart of `plot` for each panel of experiments that has runs for it."""
    for panel_index, panel in enumerate(results.panels):
        curves: list[charts.Curve] = []
        for experiment in panel:
            curves.extend(_build_experiment_curves(results, experiment, plot))
        if not curves:
            continue
        chart_name = f"curve_{plot.name}"
        if panel_index > 0:
            chart_name += f"_{panel_index + 1}"
        svg = charts.render_curves(curves, plot.title, plot.is_fraction)
        yield Chart(chart_name, plot.title, plot.description, svg)


def _build_experiment_curves(results: Results, experiment: str, plot: CurvePlot) -> Iterator[charts.Curve]:
    """Yield the curves of each seed of `experiment`. Only the first seed has a legend entry."""
    for name in results.plan.experiments[experiment]:
        record = results.records.get(name)
        if record is None or not plot.includes_run(record):
            continue
        label = ""
        line_width = 0.8
        if name == experiment:
            label = charts.truncate_label(name)
            line_width = 1.6
            if record.settings.resplit is not None:
                label += " (resplit)"
        marked_epochs = {charts.START_MARKER: record.settings.start_epoch, charts.EXPORT_MARKER: record.exported_epoch}
        if record.verdict:
            marked_epochs[charts.STOP_MARKER] = record.verdict.stop

        style = results.styles[name]
        yield charts.Curve(label, _get_points(record, plot.key), style | {"linewidth": line_width}, marked_epochs)
        if plot.training_key:
            yield charts.Curve("", _get_points(record, plot.training_key), style | {"alpha": 0.3, "linewidth": 3})


def _get_points(record: RunRecord, key: str) -> dict[int, float]:
    return {metrics["epoch"]: metrics[key] for metrics in record.history if key in metrics}
