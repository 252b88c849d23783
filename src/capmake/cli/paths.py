"""Name the paths that the study commands share."""

from pathlib import Path

CONFIG_PATH = Path("config.yaml")  # relative to the study directory
