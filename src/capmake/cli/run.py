"""Define `capmake run`, which starts Snakemake."""

import os
import sys
from pathlib import Path

import click

from capmake.cli.paths import CONFIG_PATH
from capmake.utils.package_paths import PIPELINE_DIRECTORY

# Snakemake's options, as prefixes: --config also matches --configfile.
CONFIG_OPTIONS = ("-C", "--config", "-d", "--directory", "-h", "--help")
RESOURCE_OPTIONS = ("-c", "--cores", "-j", "--jobs", "--profile", "-e", "--executor")
VERBOSITY_OPTIONS = ("-n", "--dry", "-q", "--quiet", "--verbose")


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(arguments: tuple[str, ...]) -> None:
    """Build results/report.html in the current directory, on all cores.

    ARGUMENTS go to Snakemake: another target, `--cores 2`, or `--dry-run` to see what would run and why.
    `--profile slurm` and `--profile cluster` submit the jobs to a scheduler.
    """
    # Snakemake would run the demo if there is no config, and gives less detail about an invalid one.
    if not _has_option(arguments, CONFIG_OPTIONS):
        from capmake.config.loader import read_config
        from capmake.execution.preflight import check_inputs

        config, _ = read_config(CONFIG_PATH)
        check_inputs(config)

    command = [sys.executable, "-m", "snakemake"]
    if not _has_option(arguments, RESOURCE_OPTIONS):
        command += ["--cores", "all"]
    if not _has_option(arguments, VERBOSITY_OPTIONS):
        command += ["--quiet", "rules", "host"]
    command += ["--snakefile", str(PIPELINE_DIRECTORY / "Snakefile"), *_resolve_profiles(arguments)]
    os.execv(sys.executable, command)  # so that signals reach Snakemake itself


def _has_option(arguments: tuple[str, ...], prefixes: tuple[str, ...]) -> bool:
    return any(argument.startswith(prefixes) for argument in arguments)


def _resolve_profiles(arguments: tuple[str, ...]) -> list[str]:
    """Return `arguments` with each value of `--profile` resolved."""
    resolved_arguments: list[str] = []
    for argument in arguments:
        if argument.startswith("--profile="):
            resolved_arguments += ["--profile", _resolve_profile(argument.removeprefix("--profile="))]
        elif resolved_arguments[-1:] == ["--profile"]:
            resolved_arguments.append(_resolve_profile(argument))
        else:
            resolved_arguments.append(argument)
    return resolved_arguments


def _resolve_profile(name: str) -> str:
    """Map `slurm` and `profiles/slurm` to the packaged profile, unless `name` is an existing path."""
    packaged_directory = PIPELINE_DIRECTORY / "profiles" / name.removeprefix("profiles/")
    if packaged_directory.is_dir() and not Path(name).exists():
        return str(packaged_directory)
    return name
