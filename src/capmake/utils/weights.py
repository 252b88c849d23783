"""Find a network's files. The config names a Hub repository, a directory with the same files, or a weights file."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from capmake.errors import CapmakeError, summarize_exception
from capmake.utils import hub
from capmake.utils.files import compute_digest, compute_file_digest, read_json

log = logging.getLogger(__name__)

AUTO = "auto"  # the architecture that a repository's own config names
DETR = "DETR"
WEIGHTS_FILES = ("model.safetensors", "pytorch_model.bin")  # OpenAI's smaller CLIPs have only the second
WEIGHTS_SUFFIXES = (".safetensors", ".pth", ".pt", ".pyth", ".ckpt", ".bin")
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")  # transformers 5 saves the second for CLIP
KINETICS_URL = "https://dl.fbaipublicfiles.com/pytorchvideo/model_zoo/kinetics/I3D_8x8_R50.pyth"


def get_local_path(name: str) -> Path | None:
    """Return the file or directory that `name` means, or None if it is a Hub name or empty."""
    if not name:
        return None
    path = Path(name).expanduser()
    if name.endswith(WEIGHTS_SUFFIXES) or name.startswith((".", "/", "~")) or path.is_dir():
        return path.absolute()
    return None


def find_weights(name: str, architecture: str) -> Path:
    """Return the path of the weights, after a download if necessary. There is no fallback to another model."""
    local_path = get_local_path(name)
    if local_path and name.endswith(WEIGHTS_SUFFIXES):
        if not local_path.is_file():
            source = f"Download {KINETICS_URL}" if architecture == "i3d_r50" else "Get the file"
            raise CapmakeError(f"The {architecture} weights are missing. {source} and put it at {local_path}")
        return local_path
    if local_path or architecture == AUTO:
        return find_file(name, *get_weights_filenames(architecture))
    repository, revision = hub.split_revision(name)
    url = f"https://huggingface.co/{repository}/resolve/{revision or 'main'}/{WEIGHTS_FILES[0]}"
    path = f"weights/{Path(repository).name}.safetensors"
    setting = "detector" if architecture == DETR else "weights"
    advice = f"Save {url} as {Path.cwd() / path} and give the encoder `{setting}: {path}`."
    return find_file(name, WEIGHTS_FILES[0], advice=advice)


def get_weights_filenames(architecture: str) -> tuple[str, ...]:
    """Return the names that the file of weights may have in a repository, in order of preference."""
    if architecture == AUTO:
        return WEIGHTS_FILES
    return WEIGHTS_FILES[:1]


def find_file(name: str, *filenames: str, advice: str = "") -> Path:
    """Return the first of `filenames` that the directory or repository has, after a download if none is cached."""
    path = _find_existing_file(name, *filenames)
    if path:
        return path
    return _download_first_file(name, filenames, advice)


def find_local_file(name: str, *filenames: str) -> Path | None:
    """Return the first of `filenames` that is on disk. A Hub name without a revision matches any cached snapshot."""
    path = _find_existing_file(name, *filenames)
    if path or get_local_path(name) or hub.split_revision(name)[1]:
        return path
    return next(list_cached_files(name, filenames), None)


def list_cached_files(name: str, filenames: tuple[str, ...]) -> Iterator[Path]:
    """Yield each of `filenames` in each cached snapshot of the repository, the snapshot of `name` first."""
    for snapshot in dict.fromkeys([name, *hub.list_cached_snapshots(name)]):
        for filename in filenames:
            path = hub.find_cached_file(snapshot, filename)
            if path:
                yield path


def list_encoder_configs(name: str) -> list[Path]:
    """Return the files that describe an encoder and its preprocessing: one for timm, and two for transformers."""
    config_path = find_file(name, "config.json")
    if is_timm_config(config_path):
        return [config_path]
    processor_path = _find_processor_config(name)
    return [config_path, processor_path or _download_first_file(name, PROCESSOR_FILES)]


def compute_configs_digest(name: str) -> str:
    """Return one digest of the files in `list_encoder_configs`."""
    return compute_digest([compute_file_digest(path) for path in list_encoder_configs(name)])


def is_timm_config(path: Path) -> bool:
    """Return whether a `config.json` is timm's."""
    return "pretrained_cfg" in read_config(path)


def read_config(path: Path) -> dict[str, Any]:
    """Read the JSON object in one of a model's config files."""
    try:
        config = read_json(path)
    except (OSError, RecursionError, ValueError) as error:
        raise CapmakeError(f"{path} cannot be read as JSON: {summarize_exception(error)}") from None
    if not isinstance(config, dict):
        raise CapmakeError(f"{path} does not contain a JSON object")
    return config


def find_verified_weights(name: str, architecture: str, sha256: str | None, configs_digest: str | None = None) -> Path:
    """Return the weights of `name` whose checksum is `sha256`, in a directory whose configs have `configs_digest`.

    Any cached snapshot with these checksums has the same content, so the Hub is queried only if there is none.
    """
    is_local = bool(get_local_path(name))
    if not is_local:
        cached_path = _find_cached_weights(name, architecture, sha256, configs_digest)
        if cached_path:
            return cached_path
    path = find_weights(name, architecture)
    advice = ""
    if not is_local and not hub.split_revision(name)[1]:
        advice = f". The main branch of {name} has changed; download the earlier revision into the Hub cache"
    snapshot = name if is_local else hub.join_revision(name, path.parent.name)
    if configs_digest and compute_configs_digest(snapshot) != configs_digest:
        paths = " and ".join(map(str, list_encoder_configs(snapshot)))
        raise CapmakeError(f"The JSON files {paths} are not those that these features came from{advice}")
    if compute_file_digest(path) != sha256:
        raise CapmakeError(f"{path} is not the file that these features came from, whose SHA-256 is {sha256}{advice}")
    return path


def list_local_files(name: str) -> list[str]:
    """Return the local files that `name` refers to. A Hub name has none."""
    path = get_local_path(name)
    if path is None:
        return []
    if path.is_dir():
        return sorted(map(str, path.iterdir()))
    return [str(path)]


def _find_existing_file(name: str, *filenames: str) -> Path | None:
    """Return the first of `filenames` in the local directory, or in the cached snapshot of exactly this revision."""
    directory = get_local_path(name)
    for filename in filenames:
        path = directory / filename if directory else hub.find_cached_file(name, filename)
        if path and path.is_file():
            return path
    return None


def _download_first_file(name: str, filenames: tuple[str, ...], advice: str = "") -> Path:
    directory = get_local_path(name)
    if directory:
        raise CapmakeError(f"{directory / filenames[0]} is missing")
    for filename in filenames:
        try:
            return hub.download_file(name, filename)
        except hub.DownloadError as error:
            log.info("The download failed: %s", error.__cause__)
            cause = str(error)
    if not advice:
        url = f"https://huggingface.co/{hub.split_revision(name)[0]}"
        advice = f"Save {filenames[0]} and the JSON files of {url} in a directory, and use its path as the name."
    raise CapmakeError(f"The weights {name} could not be downloaded ({cause}). {advice}")


def _find_processor_config(name: str) -> Path | None:
    """Return the file on disk that has the image processor's settings."""
    path = _find_existing_file(name, *PROCESSOR_FILES)
    if path and path.name == PROCESSOR_FILES[1] and "image_processor" not in read_config(path):
        return None  # before transformers 5, this file had only the settings of the combined processor
    return path


def _find_cached_weights(name: str, architecture: str, sha256: str | None, configs_digest: str | None) -> Path | None:
    checksums: dict[Path, str] = {}  # snapshots link to shared blobs, each of which is hashed once
    for path in list_cached_files(name, get_weights_filenames(architecture)):
        if configs_digest and not _has_configs(path.parent, configs_digest):
            continue
        blob_path = path.resolve()
        if blob_path not in checksums:
            checksums[blob_path] = compute_file_digest(blob_path)
        if checksums[blob_path] == sha256:
            return path
    return None


def _has_configs(directory: Path, configs_digest: str) -> bool:
    try:
        return compute_configs_digest(str(directory.absolute())) == configs_digest
    except CapmakeError:  # the snapshot lacks one of the files
        return False
