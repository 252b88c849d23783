"""Test that the arguments of every workflow rule match the signature of its stage function."""

import inspect
import pkgutil
import subprocess
import sys
from collections import defaultdict

import pytest
import yaml
from paths import PROJECT
from workflows import run_snakemake

from capmake.execution.arguments import bind_arguments
from capmake.execution.jobs import Job
from capmake.utils.files import read_json

# Runs in a subprocess, because the Snakefile changes the working directory and the environment, and acquires a lock.
LIST_JOBS_SCRIPT = """
import json, sys
from pathlib import Path
from snakemake import api
from capmake.execution.jobs import Job

with api.SnakemakeApi() as snakemake:
    configured = snakemake.workflow(api.ResourceSettings(cores=2), snakefile=Path(sys.argv[1]))
    configured.dag(api.DAGSettings(targets=set(sys.argv[2:])))
    workflow = configured._workflow
    workflow._prepare_dag(forceall=False, ignore_incomplete=False, lock_warn_only=True)
    workflow._build_dag()
    jobs = [Job.from_snakemake(job.rule.name, job).model_dump_json() for job in workflow.dag.jobs]
    rule_names = [rule.name for rule in workflow.rules if not rule.norun]
Path("jobs.json").write_text(json.dumps([rule_names, jobs]))
"""
TARGETS = ["results/report.html", "results/tables/scores.csv", "results/downloads/receipt.json"]


def test_every_rule_passes_exactly_the_parameters_of_its_function(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = yaml.safe_load((PROJECT / "config.yaml").read_text())
    config["experiments"]["gpt2"] = {"features": "image", "model": "language_model"}
    config["experiments"]["transformer"]["model"]["word_vectors"] = "distilbert/distilgpt2"
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    subprocess.run([sys.executable, "-c", LIST_JOBS_SCRIPT, PROJECT / "Snakefile", *TARGETS], check=True)
    rule_names, serialized_jobs = read_json(tmp_path / "jobs.json")
    jobs = [Job.model_validate_json(serialized) for serialized in serialized_jobs]
    assert {job.rule for job in jobs} == set(rule_names)

    passed_names = defaultdict(set)
    for job in jobs:
        function = pkgutil.resolve_name(job.call)
        arguments = bind_arguments(function, job.read_arguments(), job.context)
        passed_names[function].update(arguments)
    # Every parameter, including one with a default value, must be passed by at least one job.
    for function, names in passed_names.items():
        assert names == set(inspect.signature(function).parameters), function


def run_stage(target, threads=1, reuse_runs=False):
    return target, threads, reuse_runs


def test_bind_arguments_rejects_undeclared_argument():
    with pytest.raises(TypeError, match=r"passes reuse, which .*run_stage does not declare"):
        bind_arguments(run_stage, {"target": "a", "reuse": True}, {})


def test_bind_arguments_rejects_missing_argument():
    with pytest.raises(TypeError, match="target"):
        bind_arguments(run_stage, {}, {"threads": 2})


def test_bind_arguments_omits_rerun_triggers_and_unused_context():
    arguments = {"target": "a", "stamp": "a.stamp", "config": "a.json", "rerun_on": 1}
    assert bind_arguments(run_stage, arguments, {"threads": 2, "name": "xe"}) == {"target": "a", "threads": 2}


def test_dry_run_with_two_targets_finds_settings_files_of_second_target(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "1")  # with this seed, Snakemake plans the targets in argument order
    output = run_snakemake(tmp_path, "--dry-run", target="results/generated/stills.csv results/vocabulary.json")
    assert "rule vocabulary" in output
