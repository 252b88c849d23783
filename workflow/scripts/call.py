"""Run a rule: call the library function in `params.call` with the rule's wildcards, named files and settings."""

import sys
from pathlib import Path

if __name__ == "__main__":  # `snakemake` is undefined in a spawned process that imports this script again
    source_directory = Path(snakemake.scriptdir).parents[1] / "src"
    sys.path.append(str(source_directory))  # a conda environment has only the dependencies

    from capmake.execution.jobs import Job, run_job

    run_job(Job.from_snakemake(snakemake.rule, snakemake))
