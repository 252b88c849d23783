"""Time capmake and its peers one after the other, with the same inputs and thread count.

uv run --group decord python -m benchmarks --peers DIR [--json]
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.measure import Measurement, WorkloadConfig, detect_hardware, measure_workload, run_in_subprocess
from benchmarks.rows import ROWS, Row, is_installed

SIZE_OPTIONS = ("items", "regions", "words")


def compare_with_peer(row: Row, setting: WorkloadConfig) -> dict[str, Any]:
    """Measure `row`. `ratio` uses the unmodified peer, in fp32; the other ratios use one precision for both."""
    fp32_setting = setting._replace(precision="fp32")
    missing_dependencies = row.list_missing_dependencies(setting.peers)
    uses_bf16 = row.uses_torch and setting.precision == "bf16"
    measurement = measure_workload(row.capmake_workload, row.name, setting)
    result = {
        "name": row.name,
        "peer": row.peer,
        "absent": missing_dependencies,
        "precision": setting.precision if row.uses_torch else None,
        "seconds": measurement.seconds,
        "peer_seconds": None,
        "ratio": None,
        "ratio_fp32": None,
        "ratio_autocast": None,
        "peak_mb": measurement.peak_mb,
        "peer_peak_mb": None,
        "peak_gpu_mb": measurement.peak_gpu_mb,
        "peer_peak_gpu_mb": None,
    }
    if not missing_dependencies:
        peer_measurement = measure_workload(row.peer_workload, row.name, fp32_setting)
        result["peer_seconds"] = peer_measurement.seconds
        result["peer_peak_mb"] = peer_measurement.peak_mb
        result["peer_peak_gpu_mb"] = peer_measurement.peak_gpu_mb
        result["ratio"] = peer_measurement.seconds / measurement.seconds
        if uses_bf16:
            fp32_measurement = measure_workload(row.capmake_workload, row.name, fp32_setting)
            result["ratio_fp32"] = peer_measurement.seconds / fp32_measurement.seconds
            autocast_measurement = measure_peer_with_autocast(row, setting)
            if autocast_measurement:
                result["ratio_autocast"] = autocast_measurement.seconds / measurement.seconds
        elif row.uses_torch:
            result["ratio_fp32"] = result["ratio"]
    for library, workload in row.optional_workloads.items():
        result[f"{library}_seconds"] = None
        if is_installed(library):
            result[f"{library}_seconds"] = measure_workload(workload, row.name, setting).seconds
    return result


def measure_peer_with_autocast(row: Row, setting: WorkloadConfig) -> Measurement | None:
    try:
        return measure_workload(row.peer_workload, row.name, setting)
    except (RuntimeError, TypeError) as error:  # the peers do not support autocast; NumPy rejects bf16 tensors
        print(f"{row.name}: {row.peer} fails under autocast: {error}", file=sys.stderr)
        return None


def format_result(result: dict[str, Any]) -> str:
    line = f"{result['name']:<17}{1000 * result['seconds']:>9.1f} ms{result['peak_mb']:>6} MB  {result['peer']}: "
    if result["absent"]:
        return f"{line}absent ({', '.join(result['absent'])})"
    line += f"{1000 * result['peer_seconds']:.1f} ms, {result['peer_peak_mb']} MB, ratio {result['ratio']:.2f}"
    for key, label in (("ratio_fp32", "fp32"), ("ratio_autocast", "bf16")):
        if result["precision"] == "bf16" and result[key]:
            line += f"; both in {label} {result[key]:.2f}"
    if result.get("decord_seconds"):
        line += f"; decord: {1000 * result['decord_seconds']:.1f} ms"
    elif "decord_seconds" in result:
        line += "; decord: absent"
    return line


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    peers_help = "the directory with checkouts of ImageCaptioning.pytorch, cider and DeepCaption"
    parser.add_argument("--peers", type=Path, required=True, help=peers_help)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--only", nargs="+", choices=[row.name for row in ROWS], metavar="NAME")
    parser.add_argument("--msrvtt", type=Path, help="test_videodatainfo.json; the default is synthetic captions")
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16"], default="auto", help="capmake's precision")
    for option in SIZE_OPTIONS:
        parser.add_argument(f"--{option}", type=int, metavar="N", help="override the training and beam rows' default")
    arguments = parser.parse_args()
    if not arguments.peers.is_dir():
        parser.error(f"{arguments.peers} is not a directory")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    hardware = run_in_subprocess(detect_hardware, arguments.precision)
    sizes = {option: getattr(arguments, option) for option in SIZE_OPTIONS}
    msrvtt_path = arguments.msrvtt.absolute() if arguments.msrvtt else None
    if not arguments.json:
        print(f"{hardware['device']}, capmake in {hardware['precision']}")
    results = []
    for row in ROWS:
        if arguments.only and row.name not in arguments.only:
            continue
        with tempfile.TemporaryDirectory() as directory:
            setting = WorkloadConfig(
                arguments.peers.absolute(), Path(directory), msrvtt_path, hardware["precision"], **sizes
            )
            result = compare_with_peer(row, setting)
        result["device"] = hardware["device"]
        results.append(result)
        if not arguments.json:
            print(format_result(result), flush=True)
    if arguments.json:
        print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
