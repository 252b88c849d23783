"""The logic of the ablation benchmark. Nothing here asserts a time."""

from benchmarks import ablation
from benchmarks.measure import WorkloadConfig
from capmake.backends import optimizations
from capmake.backends.optimizations import Optimization


def test_every_optimization_is_measured_on_some_row(monkeypatch):
    monkeypatch.setattr(ablation, "has_bf16", lambda _: False)
    measured = set()
    for row in ablation.ROW_NAMES:
        measured.update(ablation.select_optimizations(row, "bf16"))
    assert measured == set(Optimization)


def test_round_runs_baseline_and_disables_one_optimization_at_a_time(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    row = "scst_attention"
    workload_config = WorkloadConfig(tmp_path, tmp_path, items=2, regions=2, words=50)
    work = ablation.prepare_work(row, workload_config)
    inactive_sets = []

    def record_and_run():
        with optimizations.activate_optimizations(ablation.CPU):
            inactive_sets.append([name for name in Optimization if not optimizations.is_active(name)])
        work()

    monkeypatch.setattr(ablation, "prepare_work", lambda *_: record_and_run)
    results = ablation.measure_row(row, workload_config, min_rounds=1, min_seconds=0)
    expected = [[result.optimization] for result in results]
    assert Optimization.DROP_FINISHED_ITEMS in ablation.select_optimizations(row, "fp32")
    assert sorted(inactive_sets) == sorted([[], [], *expected])  # the warm-up, the baseline and the variants
