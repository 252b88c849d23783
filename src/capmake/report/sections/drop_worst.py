"""The drop-worst section: its effect on scores, and examples of dropped and kept captions."""

from collections.abc import Iterator

import pandas as pd

from capmake.report.components import GENERAL_FORMAT, PERCENT_FORMAT, SCORE_FORMAT, SIGNED_FORMAT, Row, Table
from capmake.report.results import Results

EXAMPLE_COUNT = 4  # at each end of the ranking
EFFECT_FORMATS = {
    "After epoch": GENERAL_FORMAT,
    "Ever dropped": PERCENT_FORMAT,
    "Always dropped": PERCENT_FORMAT,
    "Best before": SCORE_FORMAT,
    "Best after": SCORE_FORMAT,
    "Test difference": SIGNED_FORMAT,
}


def build_drop_worst(results: Results) -> Iterator[Table]:
    effect_rows = []
    example_rows: list[Row] = []
    for name, record in results.records.items():
        if record.settings.drop_worst:
            ranking = pd.read_parquet(results.directory / f"dropped/{name}.parquet").query("ranked > 0")
            effect_rows.append(_build_effect_row(results, name, ranking))
            example_rows.extend(_build_example_rows(results, name, ranking))
    description = (
        "Fractions of the training captions, and the best validation CIDEr-D before and after dropping began. "
        "Additional training confounds this comparison; only an otherwise identical control run isolates the effect."
    )
    yield Table("drop_worst", "Effect", description, effect_rows, EFFECT_FORMATS)
    description = "The highest- and lowest-ranked captions. results/dropped lists every caption."
    yield Table("dropped_captions", "Captions dropped and kept", description, example_rows, {"Loss": "{:.2f}"})


def _build_effect_row(results: Results, name: str, ranking: pd.DataFrame) -> Row:
    record = results.records[name]
    last_full_epoch = max(record.settings.drop_worst_after, record.settings.start_epoch or 0)
    scores_before = []
    scores_after = []
    for metrics in record.history:
        if metrics["epoch"] <= last_full_epoch:
            scores_before.append(metrics["cider_d"])
        else:
            scores_after.append(metrics["cider_d"])

    control = _find_control_run(results, name)
    test_difference = None
    if control:
        test_scores = results.scores["test"][results.primary_metric]
        test_difference = test_scores[name] - test_scores[control]
    return {
        "Experiment": name,
        "After epoch": last_full_epoch,
        "Ever dropped": (ranking["dropped"] > 0).mean(),
        "Always dropped": (ranking["dropped"] == ranking["ranked"]).mean(),
        "Best before": max(scores_before, default=None),
        "Best after": max(scores_after),
        "Without it": control,
        "Test difference": test_difference,
    }


def _build_example_rows(results: Results, name: str, ranking: pd.DataFrame) -> Iterator[Row]:
    for outcome, ordered_ranking in (("Dropped", ranking), ("Kept", ranking[::-1])):
        for example in ordered_ranking.drop_duplicates("caption").head(EXAMPLE_COUNT).to_dict("records"):
            yield {
                "Experiment": name,
                "Fate": outcome,
                "Item": example["id"],
                "Caption": results.detokenize(example["caption"]),
                "Loss": example["loss"],
            }


def _find_control_run(results: Results, name: str) -> str | None:
    """Return a run without drop-worst that has the other settings and the search of the run `name`."""
    ignored_keys = {"drop_worst", "drop_worst_after", "tuned_by"}
    expected_settings = results.records[name].settings.model_dump(exclude=ignored_keys)
    for candidate, record in results.records.items():
        if record.settings.drop_worst or results.plan.decodings[candidate] != results.plan.decodings[name]:
            continue
        if record.settings.model_dump(exclude=ignored_keys) == expected_settings:
            return candidate
    return None
