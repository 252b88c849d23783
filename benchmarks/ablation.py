"""Measures each CPU optimization alone, on the work of the training and beam rows.

uv run python -m benchmarks.ablation [--only ROW...] [--precision bf16] [--json]

A round runs a row once with all optimizations and once without each one, in shuffled order. The speedup is the median
over the rounds of the time without the optimization divided by the time with it. Every call of a row repeats the same
batch and seed, so the variants do equal work, and oneDNN's one-time cost for each new shape is not counted.
"""

import argparse
import json
import os
import random
import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import chdir
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks import ours
from benchmarks.measure import Work, WorkloadConfig
from benchmarks.rows import ROWS
from capmake.backends.device import get_device_name, has_bf16, keep_freed_memory
from capmake.backends.optimizations import Optimization, disable_optimizations
from capmake.training.epoch_state import EpochState

CPU = torch.device("cpu")
ROW_NAMES = [row.name for row in ROWS if row.name.startswith(("xe_", "scst_", "beam_"))]

# Patterns of the rows that an optimization affects. One that is not listed is measured on every row.
AFFECTED_ROWS = {
    Optimization.DEFERRED_WEIGHT_GRADIENTS: ["xe_lstm", "xe_attention", "scst_*"],
    Optimization.SPARSE_EMBEDDING_GRADIENTS: ["scst_*"],  # teacher forcing embeds all tokens in one call
    Optimization.DROPOUT_16_BIT: ["xe_*"],  # it changes the random stream, and so a policy gradient's sample lengths
    Optimization.UNROLLED_LSTM: ["*_lstm"],
    Optimization.DROP_FINISHED_ROWS: ["scst_*", "beam_*"],
    Optimization.DROP_FINISHED_ITEMS: ["*_attention", "scst_transformer", "beam_transformer"],
    Optimization.TRIMMED_CACHE: ["scst_transformer", "beam_transformer"],
}


class Result(NamedTuple):
    row: str
    optimization: str
    baseline_seconds: float  # the median with all optimizations
    speedup: float
    min_speedup: float
    max_speedup: float
    round_count: int


def select_optimizations(row: str, precision: str) -> list[Optimization]:
    """List the optimizations that can affect `row` on this CPU."""
    selected = []
    for optimization in Optimization:
        if optimization == Optimization.FP32_BF16_EMULATION and (precision != "bf16" or has_bf16(CPU)):
            continue
        if any(fnmatch(row, pattern) for pattern in AFFECTED_ROWS.get(optimization, ["*"])):
            selected.append(optimization)
    return selected


def prepare_work(row: str, workload_config: WorkloadConfig) -> Work:
    """Return a function that does the same work of `row` at every call."""
    if row.startswith("beam"):
        return ours.prepare_beam_search(row, workload_config)
    trainer = ours.create_trainer(row, workload_config)
    trainer.run = trainer.run.model_copy(update={"rate": 0})  # constant weights give the same samples

    def run_step() -> object:
        return list(trainer.run_steps(EpochState(epoch=1)))

    return run_step


def time_round(work: Work, optimizations: list[Optimization], rng: random.Random) -> dict[Optimization | None, float]:
    """Time `work` without each of `optimizations`. The key None has the time with all of them."""
    variants = [None, *optimizations]
    rng.shuffle(variants)
    seconds = {}
    for variant in variants:
        with disable_optimizations([variant] if variant else []):
            start_time = time.perf_counter()
            work()
            seconds[variant] = time.perf_counter() - start_time
    return seconds


def measure_row(row: str, workload_config: WorkloadConfig, min_rounds: int, min_seconds: float) -> list[Result]:
    work = prepare_work(row, workload_config)
    optimizations = select_optimizations(row, workload_config.precision)
    work()  # allocates the optimizer state and creates oneDNN's primitives
    rng = random.Random(0)
    baselines: list[float] = []
    speedups = defaultdict(list)
    deadline = time.perf_counter() + min_seconds
    while len(baselines) < min_rounds or time.perf_counter() < deadline:
        seconds = time_round(work, optimizations, rng)
        baselines.append(seconds[None])
        for optimization in optimizations:
            speedups[optimization].append(seconds[optimization] / seconds[None])
    baseline = statistics.median(baselines)
    results = []
    for name, ratios in speedups.items():
        results.append(Result(row, name, baseline, statistics.median(ratios), min(ratios), max(ratios), len(ratios)))
    return results


def print_row(results: list[Result]) -> None:
    first = results[0]
    print(f"{first.row}: {1000 * first.baseline_seconds:.0f} ms, {first.round_count} rounds")
    for result in results:
        extremes = f"({result.min_speedup:.2f} to {result.max_speedup:.2f})"
        print(f"  {result.optimization:<28}{result.speedup:5.2f}× {extremes}", flush=True)


def print_summary(results: list[Result]) -> None:
    """Print each optimization's largest speedup, and its row."""
    best_results = {}
    for result in sorted(results, key=lambda result: result.speedup):
        best_results[result.optimization] = result
    print("Largest speedup of each optimization:")
    for result in best_results.values():
        print(f"  {result.optimization:<28}{result.speedup:5.2f}× in {result.row}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=ROW_NAMES, default=ROW_NAMES, metavar="ROW")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--rounds", type=int, default=3, help="minimum number of rounds per row")
    parser.add_argument("--seconds", type=float, default=12, help="minimum duration per row")
    for size in ("items", "regions", "words"):
        parser.add_argument(f"--{size}", type=int, metavar="N", help="overrides the row's size")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error(f"--rounds must be at least 1, and is {arguments.rounds}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    keep_freed_memory()
    if not arguments.json:
        print(f"{get_device_name(CPU)}, {arguments.precision}")
    results = []
    for row in arguments.only:
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            sizes = {"items": arguments.items, "regions": arguments.regions, "words": arguments.words}
            workload_config = WorkloadConfig(Path(), Path(directory), precision=arguments.precision, **sizes)
            row_results = measure_row(row, workload_config, arguments.rounds, arguments.seconds)
        results += row_results
        if not arguments.json:
            print_row(row_results)
    if arguments.json:
        print(json.dumps([result._asdict() for result in results], indent=1))
    else:
        print_summary(results)


if __name__ == "__main__":
    main()
