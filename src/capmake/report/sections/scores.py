"""The scores section: test and validation scores, paired tests and variation over seeds."""

from collections.abc import Iterator
from statistics import fmean, stdev

from capmake.report import charts
from capmake.report.components import GENERAL_FORMAT, SCORE_FORMAT, SIGNED_FORMAT, Chart, Row, Table, TestedDifference
from capmake.report.descriptions import (
    HUMAN_LABEL,
    describe_objective,
    describe_search,
    exports_start_epoch,
    get_metric_label,
    label_metrics,
)
from capmake.report.results import Results


def build_scores(results: Results) -> Iterator[Table | Chart]:
    yield _build_test_table(results)
    yield _build_start_table(results)
    yield _build_seed_table(results)
    yield _build_validation_table(results)
    yield _build_interval_chart(results)


def _build_test_table(results: Results) -> Table:
    rows = []
    for name, scores in results.comparisons.scores.items():
        rows.append(_describe_model(results, name) | label_metrics(scores, results.metrics))
    formats = _get_metric_formats(results, SCORE_FORMAT) | {"Epoch": GENERAL_FORMAT}
    description = (
        "Below each score is its 95% bootstrap confidence interval over items. CIDEr-D is pycocoevalcap's CIDEr."
    )

    human = results.comparisons.human
    if human:
        rows.append({"Experiment": HUMAN_LABEL} | label_metrics(human.scores, human.scores.keys()))
        description += (
            f" The human row scores the first reference of {len(human.items[results.primary_metric]):,} items against "
            "the remaining references, so it uses one reference fewer."
        )
    for name, published in results.study.published.items():
        published_scores = label_metrics(published.scores, published.scores.keys())
        rows.append({"Experiment": f"Published: {name}", "Trained by": published.source} | published_scores)
        formats |= dict.fromkeys(published_scores, SCORE_FORMAT)
    if results.study.published:
        description += " Published rows are reported by their authors and were not reproduced."
    return Table("test", "Test", f"{description} Signature: {_format_signature(results)}", rows, formats)


def _build_start_table(results: Results) -> Table:
    rows = []
    for pair in results.comparisons.against_start:
        row: Row = {
            "Experiment": pair.model,
            "Start": results.describe_start(pair.model, pair.other),
            "Real": "yes" if pair.real else "no",
        }
        for metric in results.metrics:
            row[get_metric_label(metric)] = TestedDifference(pair.leads[metric], pair.p[metric])
        rows.append(row)
    description = (
        "Test differences from a run's initial weights, with the same decoding settings, or from an ensemble's "
        "best member on validation. p-values are from a paired permutation test. “Real” means significant: "
        "p < 0.05 for "
        f"{get_metric_label(results.primary_metric)} after Holm's correction. The test covers item sampling, "
        "not variation between training seeds."
    )
    formats = _get_metric_formats(results, SIGNED_FORMAT)
    return Table("against_start", "Differences from the baseline", description, rows, formats)


def _build_seed_table(results: Results) -> Table:
    rows = []
    has_common_start = False
    for experiment, names in results.plan.experiments.items():
        if len(names) < 2:
            continue
        if results.plan.runs[names[0]].start:
            has_common_start = True
        scores = results.scores["test"].loc[names]
        for statistic, compute_statistic in (("Mean", fmean), ("Standard deviation", stdev)):
            row: Row = {"Experiment": experiment, "Seeds": len(names), "Figure": statistic}
            for metric in results.metrics:
                row[get_metric_label(metric)] = compute_statistic(scores[metric].tolist())
            rows.append(row)
    description = "Test split. Differences below the standard deviation are within the variation between seeds."
    if has_common_start:
        description += " Seeds of a fine-tuned run use the same initial weights, so pretraining variance is excluded."
    formats = {"Seeds": GENERAL_FORMAT} | _get_metric_formats(results, SCORE_FORMAT)
    return Table("seeds", "Variation across seeds", description, rows, formats)


def _build_validation_table(results: Results) -> Table:
    rows = []
    for name, scores in results.scores["val"][results.metrics].iterrows():
        rows.append({"Experiment": name} | label_metrics(dict(scores), results.metrics))
    description = "Epochs, settings and the best model were selected on these scores."
    return Table("validation", "Validation", description, rows, _get_metric_formats(results, SCORE_FORMAT))


def _build_interval_chart(results: Results) -> Chart:
    metric = results.primary_metric
    estimates = {name: scores[metric] for name, scores in results.comparisons.scores.items()}
    if results.comparisons.human:
        estimates[HUMAN_LABEL] = results.comparisons.human.scores[metric]
    title = f"Test {get_metric_label(metric)}"
    description = "95% confidence intervals. A paired test can be significant even where two intervals overlap."
    return Chart("scores", title, description, charts.render_intervals(estimates, results.styles, title))


def _get_metric_formats(results: Results, value_format: str) -> dict[str, str]:
    return dict.fromkeys(map(get_metric_label, results.metrics), value_format)


def _format_signature(results: Results) -> str:
    """Return the scores' signature, with the policy-gradient runs' `reward_end_token` setting."""
    end_token_settings = set()
    for record in results.records.values():
        if record.settings.objective != "xe":
            end_token_settings.add(record.settings.reward_end_token)
    if not end_token_settings:
        return results.comparisons.signature
    if len(end_token_settings) > 1:
        mode = "by-experiment"
    elif True in end_token_settings:
        mode = "counted"
    else:
        mode = "not-counted"
    return f"{results.comparisons.signature}|reward-end-token:{mode}"


def _describe_model(results: Results, name: str) -> Row:
    """Return the test table's descriptive columns for the model `name`."""
    model = results.models[name]
    record = results.records.get(name)
    epoch = None
    if record:
        epoch = record.exported_epoch
        method = describe_objective(record.settings)
        if exports_start_epoch(record):
            method += "; kept its start"
    else:
        method = f"Ensemble of {len(model.members)}"
        zero_weight_count = sum(member.weight == 0 for member in model.members)
        if zero_weight_count:
            method += f"; {zero_weight_count} without weight"
    return {"Experiment": name, "Trained by": method, "Search": describe_search(model.decoding), "Epoch": epoch}
