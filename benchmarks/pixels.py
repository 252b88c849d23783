"""Prepare the media workloads: ResNet-152 features of JPEG files, and the 128 center frames of a 480p video."""

import subprocess
from functools import partial
from itertools import batched, islice
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.measure import Work, WorkloadConfig

BATCH_SIZE = 16
VIDEO_SECONDS, VIDEO_FPS = 15, 30
FIRST_FRAME_INDEX = (VIDEO_SECONDS * 25 - 128) // 2


def prepare_capmake_resnet(_: str, setting: WorkloadConfig) -> Work:
    import torch
    import torchvision

    from capmake.backends.device import keep_freed_memory
    from capmake.config.encoders import EncoderConfig
    from capmake.features.encoder import FeatureEncoder
    from capmake.features.recipe_builder import make_recipe

    keep_freed_memory()  # as the features stage does
    torch.save(torchvision.models.resnet152().state_dict(), "resnet152.pth")
    settings = EncoderConfig(architecture="resnet152", weights="resnet152.pth", precision=setting.precision)
    encoder = FeatureEncoder(make_recipe(settings))
    sources = [(path, None) for path in _write_images(setting)]
    return lambda: list(encoder.encode(sources, torch.get_num_threads()))


def prepare_torchvision_resnet(_: str, setting: WorkloadConfig) -> Work:
    import torch
    from torchvision import models, transforms

    from capmake.backends.device import get_default_device
    from capmake.features.preprocessing import IMAGENET_STATISTICS

    network = models.resnet152().to(get_default_device()).eval()
    paths = _write_images(setting)
    network.fc = torch.nn.Identity()
    preprocess = transforms.Compose(
        [transforms.Resize((224, 224)), transforms.ToTensor(), transforms.Normalize(*IMAGENET_STATISTICS)]
    )

    @torch.no_grad()
    def encode_batch(batch: tuple[Path, ...]) -> object:
        pixels = torch.stack([preprocess(Image.open(path).convert("RGB")) for path in batch])
        with setting.enable_autocast():
            return network(pixels.to(get_default_device())).cpu()

    return lambda: list(map(encode_batch, batched(paths, BATCH_SIZE)))


def prepare_capmake_clip(_: str, __: WorkloadConfig) -> Work:
    from capmake.media import centre_clip

    return partial(centre_clip, _write_video())


def prepare_ffmpeg_clip(_: str, __: WorkloadConfig) -> Work:
    import av

    command = ["ffmpeg", "-v", "error", "-y", "-i", _write_video(), "-r", "25", "copy.mp4"]

    def transcode_and_decode() -> object:
        subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
        with av.open("copy.mp4") as container:
            container.streams.video[0].thread_type = "AUTO"
            frames = islice(container.decode(video=0), FIRST_FRAME_INDEX, FIRST_FRAME_INDEX + 128)
            return np.stack([frame.to_ndarray(format="rgb24") for frame in frames])

    return transcode_and_decode


def prepare_decord_clip(_: str, __: WorkloadConfig) -> Work:
    import decord

    path = _write_video()
    frame_indices = (FIRST_FRAME_INDEX + np.arange(128)) * VIDEO_FPS // 25
    return lambda: decord.VideoReader(path).get_batch(frame_indices).asnumpy()


def _generate_image(seed: int, width: int, height: int) -> np.ndarray:
    """Generate upscaled noise with fine grain, which costs a codec about as much as a photograph."""
    rng = np.random.default_rng(seed)
    coarse_noise = rng.integers(0, 256, (height // 16, width // 16, 3), np.uint8)
    image = Image.fromarray(coarse_noise).resize((width, height))
    return (np.asarray(image) + rng.normal(0, 4, (height, width, 1))).clip(0, 255).astype(np.uint8)


def _write_images(setting: WorkloadConfig) -> list[Path]:
    paths = [Path(f"{index}.jpg") for index in range(setting.items or BATCH_SIZE)]
    for index, path in enumerate(paths):
        Image.fromarray(_generate_image(index, 640, 480)).save(path, quality=90)
    return paths


def _write_video() -> str:
    """Write a video that pans over a wide image, unless an earlier workload has written it, and return its path."""
    import av

    if not Path("video.mp4").exists():
        panorama = _generate_image(0, 854 + 2 * VIDEO_SECONDS * VIDEO_FPS, 480)
        with av.open("video.mp4", "w") as container:
            stream = container.add_stream("libx264", VIDEO_FPS)
            stream.cctx.width, stream.cctx.height = 854, 480
            for left in range(0, 2 * VIDEO_SECONDS * VIDEO_FPS, 2):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(panorama[:, left : left + 854].copy(), "rgb24")))
            container.mux(stream.encode())
    return "video.mp4"
