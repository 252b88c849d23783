"""Define the benchmark rows. docs/speed.md describes the workload of each."""

import shutil
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

LUO_CHECKOUTS = ("ImageCaptioning.pytorch", "cider")
DECORD_WORKLOAD = {"decord": "pixels:prepare_decord_clip"}


@dataclass(frozen=True)
class Row:
    name: str
    capmake_workload: str  # module:function
    peer_workload: str
    peer: str
    checkouts: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()
    uses_torch: bool = True
    optional_workloads: dict[str, str] = field(default_factory=dict)  # by the library that each requires

    def list_missing_dependencies(self, peers_directory: Path) -> list[str]:
        missing_checkouts = [name for name in self.checkouts if not (peers_directory / name).is_dir()]
        missing_programs = [name for name in self.programs if not shutil.which(name)]
        return missing_checkouts + missing_programs


def is_installed(library: str) -> bool:
    return find_spec(library) is not None


ROWS = [
    Row("xe_lstm", "ours:prepare_training_step", "deepcaption:prepare_training_step", "DeepCaption", ("DeepCaption",)),
    Row(
        "scst_lstm", "ours:prepare_training_step", "deepcaption:prepare_training_step", "DeepCaption", ("DeepCaption",)
    ),
    Row("xe_attention", "ours:prepare_training_step", "luo:prepare_training_step", "att2in2", LUO_CHECKOUTS),
    Row("scst_attention", "ours:prepare_training_step", "luo:prepare_training_step", "att2in2", LUO_CHECKOUTS),
    Row("xe_transformer", "ours:prepare_training_step", "luo:prepare_training_step", "its Transformer", LUO_CHECKOUTS),
    Row(
        "scst_transformer",
        "ours:prepare_training_step",
        "luo:prepare_training_step",
        "its cached Transformer",
        LUO_CHECKOUTS,
    ),
    Row("beam_attention", "ours:prepare_beam_search", "luo:prepare_beam_search", "att2in2", LUO_CHECKOUTS),
    Row(
        "beam_transformer",
        "ours:prepare_beam_search",
        "luo:prepare_beam_search",
        "its cached Transformer",
        LUO_CHECKOUTS,
    ),
    Row("reward", "ours:prepare_reward", "luo:prepare_reward", "cider", LUO_CHECKOUTS, uses_torch=False),
    Row(
        "validation",
        "scores:prepare_capmake_validation",
        "scores:prepare_pycocoevalcap_validation",
        "pycocoevalcap",
        uses_torch=False,
    ),
    Row(
        "score",
        "scores:prepare_capmake_process",
        "scores:prepare_pycocoevalcap_process",
        "pycocoevalcap",
        programs=("java",),
        uses_torch=False,
    ),
    Row("resnet", "pixels:prepare_capmake_resnet", "pixels:prepare_torchvision_resnet", "torchvision"),
    Row(
        "video",
        "pixels:prepare_capmake_clip",
        "pixels:prepare_ffmpeg_clip",
        "ffmpeg",
        programs=("ffmpeg",),
        uses_torch=False,
        optional_workloads=DECORD_WORKLOAD,
    ),
]
