"""Check a study's inputs for `capmake check`, and estimate the downloads and disk space that a run needs."""

from collections.abc import Iterator

from capmake.config.encoders import EncoderConfig
from capmake.config.plan import Plan
from capmake.config.schema import Config
from capmake.errors import format_truncated_list
from capmake.execution.data_check import describe_data
from capmake.execution.preflight import check_inputs, list_pending_downloads
from capmake.media import CLIP_FRAMES
from capmake.utils.disk import get_free_bytes
from capmake.utils.files import read_json
from capmake.utils.weights import AUTO, WEIGHTS_FILES, find_local_file, find_weights, get_local_path

TYPICAL_FEATURE_DIM = 768  # for weights that are not downloaded yet
TYPICAL_REGION_COUNT = 20
BYTES_PER_VALUE = 4


def check_study(study: Config, plan: Plan) -> Iterator[str]:
    """Yield the output lines. Raise the errors that would stop the workflow."""
    check_inputs(study)
    yield f"Config: {len(plan.runs):,} training runs, and {len(plan.reported):,} models to score"
    used_names = plan.get_feature_sets_by_encoder(study)
    encoders = []
    for name, encoder in study.encoders.items():
        if name in used_names and isinstance(encoder, EncoderConfig):
            encoders.append(encoder)
    yield f"Weights to download: {format_truncated_list(_list_weights_to_download(encoders, plan), 20)}"
    pending_downloads = list_pending_downloads(study)
    if pending_downloads:
        download_list = format_truncated_list(pending_downloads, 20)
        yield f"Data to download: {download_list}. The run validates it after the download."
    elif not _have_annotations(study):
        yield "Data: generated and validated during the run."
    else:
        item_count = yield from describe_data(study)
        yield _describe_disk_usage(study, encoders, item_count)


def _have_annotations(study: Config) -> bool:
    paths = []
    for dataset in study.datasets.values():
        paths += dataset.list_annotation_paths()
    return all(path.exists() for path in paths)


def _list_weights_to_download(encoders: list[EncoderConfig], plan: Plan) -> Iterator[str]:
    """Yield the Hub models that are not in the local cache. Raise CapmakeError for a missing local path."""
    architectures: dict[str, str] = {}
    for encoder in encoders:
        if encoder.weights:  # a plug-in may have none
            architectures[encoder.weights] = encoder.architecture
    for encoder in encoders:
        if encoder.tokens == "regions":
            architectures[encoder.detector] = "DETR"
    architectures |= dict.fromkeys(plan.list_language_models(), AUTO)
    for name, architecture in architectures.items():
        if get_local_path(name):
            find_weights(name, architecture)
        elif not find_local_file(name, *WEIGHTS_FILES):
            yield name


def _describe_disk_usage(study: Config, encoders: list[EncoderConfig], item_count: int) -> str:
    required_gigabytes = item_count * sum(map(_estimate_bytes_per_item, encoders)) / 1e9
    free_gigabytes = get_free_bytes(study.store.expanduser()) / 1e9
    return (
        f"Disk for features: about {required_gigabytes:,.2f} GB in {study.store}, "
        f"which has {free_gigabytes:,.0f} GB free"
    )


def _estimate_bytes_per_item(encoder: EncoderConfig) -> int:
    frame_count = {"middle": 1, "clip": CLIP_FRAMES // encoder.stride, "whole": encoder.count}[encoder.frames]
    grid_token_count = encoder.grid**2
    if encoder.with_pooled:
        grid_token_count += frame_count
    token_counts = {"pooled": 1, "grid": grid_token_count, "time": frame_count, "regions": TYPICAL_REGION_COUNT}
    return BYTES_PER_VALUE * _estimate_feature_dim(encoder) * token_counts[encoder.tokens]


def _estimate_feature_dim(encoder: EncoderConfig) -> int:
    if encoder.architecture != AUTO:
        return 512 if encoder.architecture in ("resnet18", "resnet34") else 2048
    config_path = find_local_file(encoder.weights, "config.json")
    if not config_path:
        return TYPICAL_FEATURE_DIM
    config = read_json(config_path)
    config = config.get("vision_config", config)
    hidden_sizes = config.get("hidden_sizes", [TYPICAL_FEATURE_DIM])
    feature_dim: int = config.get("hidden_size") or config.get("num_features") or hidden_sizes[-1]
    return feature_dim
