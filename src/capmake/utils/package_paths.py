"""Locate the Snakefile, workflow and presets: inside the package in a wheel, or at the root of a checkout."""

from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parents[1]
PIPELINE_DIRECTORY = PACKAGE_DIRECTORY / "pipeline"
if not PIPELINE_DIRECTORY.is_dir():
    PIPELINE_DIRECTORY = PACKAGE_DIRECTORY.parents[1]


def list_presets() -> list[str]:
    return sorted(path.stem for path in (PIPELINE_DIRECTORY / "presets").glob("*.yaml"))
