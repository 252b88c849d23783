"""The sweeps section: the validation score of each trial."""

from collections.abc import Iterator

from capmake.config.plan import Plan, format_sweep_value
from capmake.report import charts
from capmake.report.components import Chart
from capmake.report.descriptions import format_count, get_metric_label
from capmake.report.results import Results
from capmake.utils.files import read_json

MAX_AXIS_LABEL_LENGTH = 50


def build_sweeps(results: Results) -> Iterator[Chart]:
    for name in [*results.plan.sweeps, *results.plan.weight_sweeps]:
        yield _build_sweep_chart(results, name)


def _build_sweep_chart(results: Results, name: str) -> Chart:
    sweep = read_json(results.directory / f"sweeps/{name}.json")
    values = []
    scores = []
    below_start_count = 0
    for trial in sweep["arms"]:
        trained_score = trial.get("trained", trial["score"])
        values.append(trial["value"])
        scores.append(trained_score)
        if trained_score < trial["score"]:
            below_start_count += 1
    best_index = values.index(sweep["value"])
    value_labels = list(map(format_sweep_value, values))

    setting = sweep["setting"]
    title = f"{setting} = {value_labels[best_index]}"
    if name != setting:
        title = f"{name}: {title}"
    usage = "selected value" if _is_sweep_used(results.plan, name) else "best value, which no experiment uses"
    margin = _describe_margin(scores, best_index)
    description = (
        f"The filled marker is the {usage}. It {margin}. "
        "Each trial ran once, so a small margin may be within run-to-run variance."
    )
    if below_start_count:
        trial_count = format_count(below_start_count, "trial")
        description += f" Markers show trained epochs; {trial_count} scored below the initial weights."

    x_label = setting
    if setting == "weights":
        x_label = f"Weights of {' : '.join(results.plan.list_members(name))}"[:MAX_AXIS_LABEL_LENGTH]
    y_label = f"Validation {get_metric_label(sweep['judge'])}"
    svg = charts.render_sweep(value_labels, scores, best_index, x_label, y_label)
    return Chart(f"sweep_{name}", title, description, svg)


def _describe_margin(scores: list[float], best_index: int) -> str:
    other_scores = scores[:best_index] + scores[best_index + 1 :]
    margin = scores[best_index] - max(other_scores)
    if margin > 0:
        return f"exceeds the second-best score by {margin:.2g}"
    if margin < 0:
        return "has the best score at its exported epoch"
    return "is tied with another value"


def _is_sweep_used(plan: Plan, name: str) -> bool:
    """Return whether a run or an ensemble takes a setting from the sweep `name`."""
    is_used_by_run = any(name in run.tuned_by.values() for run in plan.runs.values())
    return is_used_by_run or any(ensemble.tuned_by == name for ensemble in plan.ensembles.values())
