"""The provenance section: data, weights, settings, hardware, time, memory and versions."""

import platform
from collections.abc import Iterator
from importlib.metadata import version
from operator import itemgetter
from typing import Any

import pandas as pd

from capmake import __version__
from capmake.errors import format_truncated_list
from capmake.features.store import StoredFeatures
from capmake.report.components import COUNT_FORMAT, GENERAL_FORMAT, MEAN_FORMAT, Table
from capmake.report.descriptions import (
    describe_decoder,
    describe_encoder,
    describe_hardware,
    describe_search_settings,
    describe_training_settings,
)
from capmake.report.results import Results
from capmake.utils.files import read_json

PACKAGES = ["torch", "torchvision", "timm", "transformers", "av", "numpy", "pycocoevalcap"]
EXCLUSION_REASONS = {"leaked": "training files duplicated in validation or test", "unreadable": "unreadable files"}
REPORT_RULES = ("report", "exhibit")


def build_provenance(results: Results) -> Iterator[Table]:
    yield _build_data_table(results)
    yield _build_exclusion_table(results)
    yield _build_encoder_table(results)
    yield _build_model_table(results)
    yield _build_training_table(results)
    yield _build_usage_table(results)
    yield _build_version_table()


def _build_data_table(results: Results) -> Table:
    items = pd.read_parquet(results.directory / "media/index.parquet").query("status == 'ok'")
    captions = pd.read_parquet(results.directory / "manifest/captions.parquet", columns=["item"])
    items = items.assign(Items=1, Videos=items["kind"] == "video", Captions=captions["item"].value_counts())
    headings = ["Items", "Videos", "Captions"]
    totals = items.rename(columns=str.capitalize).groupby(["Dataset", "Split"], sort=False)[headings].sum()
    rows: list[Any] = totals.reset_index().to_dict("records")
    return Table("data", "Data", "Counts after exclusions.", rows, dict.fromkeys(headings, COUNT_FORMAT))


def _build_exclusion_table(results: Results) -> Table:
    exclusions: dict[tuple[str, str], list[str]] = {}  # by dataset and reason
    for dataset, summary in read_json(results.directory / "manifest/summary.json").items():
        for reason, names in summary["left_out"].items():
            exclusions[dataset, reason] = names
    for problem in results.media_problems:
        reason = EXCLUSION_REASONS.get(problem["status"], "files in both validation and test, which were kept")
        exclusions.setdefault((problem["dataset"], reason), []).append(f"{problem['id']} ({problem['cause']})")

    rows = []
    for (dataset, reason), names in exclusions.items():
        examples = format_truncated_list(names, 3)
        rows.append({"Dataset": dataset, "What": reason, "Count": len(names), "Such as": examples})
    description = "results/manifest/summary.json and results/media/problems.json list all exclusions."
    return Table("exclusions", "Exclusions", description, rows, {"Count": COUNT_FORMAT})


def _build_encoder_table(results: Results) -> Table:
    rows = []
    for name, feature_sets in results.plan.get_feature_sets_by_encoder(results.study).items():
        recipe = StoredFeatures(results.directory / f"features/{name}.h5").recipe
        row = {"Encoder": name, "In": ", ".join(feature_sets)}
        row.update(zip(("Network", "Weights or files", "Sees", "Tokens"), describe_encoder(recipe), strict=True))
        row["SHA-256"] = getattr(recipe, "sha256", "")[:16]
        rows.append(row)
    return Table("encoders", "Encoders", "Each model directory records the full checksum.", rows)


def _build_model_table(results: Results) -> Table:
    rows = []
    for name, model in results.models.items():
        if name in results.records:
            decoder = describe_decoder(model.members[0].model, results.records[name].settings.features)
        else:
            decoder = " + ".join(f"{member.weight:.2f} {member.name}" for member in model.members)
        hardware = read_json(results.directory / f"decoded/{name}.json")
        rows.append(
            {
                "Experiment": name,
                "Decoder": decoder,
                "Search": describe_search_settings(model.decoding),
                "Decoded": f"{hardware['precision']} on {hardware['device']}",
            }
        )
    return Table("models", "Models", "An ensemble lists its members with their weights.", rows)


def _build_training_table(results: Results) -> Table:
    rows = []
    for name, record in results.records.items():
        run = record.settings
        start = None
        if run.start:
            start = f"{run.start}, epoch {run.start_epoch}"
        rows.append(
            {
                "Experiment": name,
                "Starts from": start,
                "Optimiser": run.optimizer,
                "Rate": run.rate,
                "Clip": run.clip,
                "Decay": run.weight_decay,
                "Batch": run.batch_size,
                "Last epoch": record.history[-1]["epoch"],
                "Also": describe_training_settings(run),
                "Computed": describe_hardware(record),
                "Minutes": sum(map(itemgetter("seconds"), record.trained_history)) / 60,
            }
        )
    formats = dict.fromkeys(["Rate", "Clip", "Decay", "Batch", "Last epoch"], GENERAL_FORMAT) | {"Minutes": MEAN_FORMAT}
    return Table("training", "Training", "Minutes are summed over all epochs and jobs.", rows, formats)


def _build_usage_table(results: Results) -> Table:
    current_names = {None, *results.plan.decodings, *results.plan.runs, *results.study.encoders}
    jobs = map(read_json, (results.directory / "logs").rglob("*.usage.json"))
    jobs_by_rule: dict[str, list[dict[str, Any]]] = {}
    for job in sorted(jobs, key=itemgetter("began")):
        if job["name"] in current_names and job["rule"] not in REPORT_RULES:  # removed experiments leave logs
            jobs_by_rule.setdefault(job["rule"], []).append(job)

    rows = []
    for rule, rule_jobs in jobs_by_rule.items():
        seconds = sum(map(itemgetter("seconds"), rule_jobs))
        peak_megabytes = max(map(itemgetter("megabytes"), rule_jobs))
        rows.append({"Stage": rule, "Jobs": len(rule_jobs), "Seconds": seconds, "Peak MB": peak_megabytes})
    description = "Measured on each job's latest execution; cache hits reduce usage. Jobs may run concurrently."
    formats = dict.fromkeys(["Jobs", "Seconds", "Peak MB"], COUNT_FORMAT)
    return Table("stages", "Time and memory", description, rows, formats)


def _build_version_table() -> Table:
    rows = [
        {"Software": "capmake", "Version": __version__},
        {"Software": "Python", "Version": platform.python_version()},
    ]
    for package in PACKAGES:
        rows.append({"Software": package, "Version": version(package)})
    return Table("versions", "Versions", "Versions installed when the report was generated.", rows)
