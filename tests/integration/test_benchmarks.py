"""Test that the benchmark scripts run. No test asserts a duration."""

import importlib
import json
import pkgutil
import subprocess
import sys

from paths import PROJECT

import benchmarks
from benchmarks.rows import ROWS


def test_missing_peer_is_reported_and_capmake_is_measured(tmp_path):
    command = [sys.executable, "-m", "benchmarks", "--peers", tmp_path, "--json", "--only", "beam_attention"]
    (row,) = json.loads(subprocess.run(command, cwd=PROJECT, capture_output=True, check=True).stdout)
    assert (row["name"], row["absent"], row["ratio"]) == ("beam_attention", ["ImageCaptioning.pytorch", "cider"], None)
    assert row["seconds"] > 0
    assert list(tmp_path.iterdir()) == []


def test_benchmark_modules_import_and_workloads_resolve():
    for module in pkgutil.iter_modules(benchmarks.__path__):
        importlib.import_module(f"benchmarks.{module.name}")
    for row in ROWS:
        for workload in (row.capmake_workload, row.peer_workload, *row.optional_workloads.values()):
            assert callable(pkgutil.resolve_name(f"benchmarks.{workload}"))
