"""Measure incremental feature extraction: `python -m benchmarks.growth DIR STUDY`.

DIR is the data directory of presets/msrvtt.yaml. The workflow is timed up to that preset's features, first without ten
of the training clips and then with them. STUDY must not exist. Its store can be reused for the complete preset.
"""

import subprocess
import sys
import time
from pathlib import Path

from capmake.utils.files import write_text
from capmake.utils.package_paths import PIPELINE_DIRECTORY

ADDED_CLIP_COUNT = 10


def time_extraction(training_clips: list[str], data_directory: Path, study_directory: Path) -> float:
    """Run the workflow with `training_clips` as the train split, and return the elapsed seconds."""
    split_path = study_directory / "train.txt"
    override_path = study_directory / "override.yaml"
    write_text(split_path, "\n".join(training_clips))
    write_text(override_path, f"datasets: {{msrvtt: {{splits: {{train: '{split_path}'}}}}}}")
    command = [sys.executable, "-m", "snakemake", "results/features/dinov2.h5", "--cores", "all"]
    command += ["--directory", study_directory, "--snakefile", PIPELINE_DIRECTORY / "Snakefile"]
    command += ["--config", f"data={data_directory}"]
    command += ["--configfile", PIPELINE_DIRECTORY / "presets/msrvtt.yaml", override_path]
    start_time = time.perf_counter()
    subprocess.run(command, check=True)
    return time.perf_counter() - start_time


def main(data_directory: Path, study_directory: Path) -> None:
    study_directory.mkdir(parents=True)
    clips = (data_directory / "train.txt").read_text().split()
    initial_seconds = time_extraction(clips[:-ADDED_CLIP_COUNT], data_directory, study_directory)
    incremental_seconds = time_extraction(clips, data_directory, study_directory)
    print(
        f"The first extraction took {initial_seconds:.1f} s, and {ADDED_CLIP_COUNT} more clips "
        f"{incremental_seconds:.1f} s: {incremental_seconds / initial_seconds:.1%}"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), Path(sys.argv[2]).absolute())
