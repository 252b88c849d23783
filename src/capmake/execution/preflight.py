"""Check before any job starts that each input exists, or will be generated or downloaded."""

from pathlib import Path

from capmake.config.encoders import ImportedFeaturesConfig
from capmake.config.schema import Config
from capmake.errors import CapmakeError, format_truncated_list
from capmake.metrics.spice import check_spice

GENERATED_DIRECTORY = Path("results/generated")
DEFAULT_ADVICE = "Point `data` at the data; a relative path starts at the study directory."


def is_generated(study: Config, path: Path) -> bool:
    """Return whether the `generate` rule writes `path`."""
    return bool(study.generate) and path.absolute().is_relative_to(GENERATED_DIRECTORY.absolute())


def list_pending_downloads(study: Config) -> list[Path]:
    """Return the download targets that do not exist yet."""
    paths = list(study.downloads)
    for dataset in study.datasets.values():
        if dataset.follow_links and dataset.media:
            paths.append(dataset.media)
    return [path for path in paths if not path.exists()]


def check_inputs(study: Config) -> None:
    """Raise CapmakeError if a dataset, an imported feature file or a metric's runtime is missing."""
    pending_downloads = list(map(Path.absolute, list_pending_downloads(study)))
    if pending_downloads and not study.data.expanduser().is_dir():  # a mistyped path must not start a download
        raise CapmakeError(f"The data directory {study.data.absolute()} does not exist. Make it, to download into it.")

    sources = []
    for dataset in study.datasets.values():
        paths = list(dataset.list_annotation_paths())
        if dataset.media:
            paths.append(dataset.media)
        _check_paths_exist(study, paths, pending_downloads, dataset.source)
        if dataset.source and dataset.source not in sources:
            sources.append(dataset.source)
    for name, encoder in study.encoders.items():
        if isinstance(encoder, ImportedFeaturesConfig) and study.is_encoder_used(name):
            _check_paths_exist(study, encoder.list_source_paths(), pending_downloads, " ".join(sources))
    if "spice" in study.metrics:
        check_spice()


def _check_paths_exist(study: Config, paths: list[Path], pending_downloads: list[Path], advice: str) -> None:
    missing_paths = []
    for path in map(Path.absolute, paths):
        is_downloaded = any(map(path.is_relative_to, pending_downloads))
        if not (path.exists() or is_generated(study, path) or is_downloaded):
            missing_paths.append(path)
    if missing_paths:
        raise CapmakeError(f"Missing: {format_truncated_list(missing_paths)}. {advice or DEFAULT_ADVICE}")
