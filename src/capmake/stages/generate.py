"""Generate the demo's two datasets."""

from itertools import cycle, islice
from pathlib import Path

from capmake.config.datasets import GenerateConfig
from capmake.data.synthetic import write_synthetic_dataset

CLIP_SPLIT_CYCLE = ["train", "val", "test", "train", "train"]


def generate_data(
    settings: GenerateConfig, stills: Path, clips: Path, still_captions: Path, clip_captions: Path
) -> None:
    """Write the directories `stills` and `clips` and their caption tables. All images are training items."""
    write_synthetic_dataset(stills, still_captions, "jpg", ["train"] * settings.stills, settings.seed)
    clip_splits = list(islice(cycle(CLIP_SPLIT_CYCLE), settings.clips))
    write_synthetic_dataset(clips, clip_captions, "mp4", clip_splits, settings.seed)
