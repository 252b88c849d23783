"""Write the small images and videos that the tests decode."""

from fractions import Fraction

import numpy as np
from PIL import Image

COLORS = ["red", "green", "blue", "yellow"]
BAR_COUNT = 10


def draw_indexed_frame(index, width=160, height=120):
    """Draw the bits of `index` as bars across the top half. The bottom left quarter is red."""
    frame = np.zeros((height, width, 3), np.uint8)
    bit_positions = np.arange(width) * BAR_COUNT // width
    bits = index >> bit_positions & 1
    frame[: height // 2] = 255 * bits[:, None]
    frame[height // 2 :, : width // 2, 0] = 220
    return frame


def read_frame_index(frame):
    """Return the index that `draw_indexed_frame` drew."""
    height, width, _ = frame.shape
    index = 0
    for bit_position in range(BAR_COUNT):
        column = int((bit_position + 0.5) * width / BAR_COUNT)
        if frame[height // 4, column].mean() > 128:
            index |= 1 << bit_position
    return index


def write_video(path, frames, fps=30, codec="libx264", stamps=None, options=None, container_options=None):
    """Encode RGB `frames`. `stamps` are their timestamps in units of 1 / `fps`."""
    import av  # a GPU node may lack it

    path.parent.mkdir(parents=True, exist_ok=True)
    timestamps = stamps or range(len(frames))
    with av.open(str(path), "w", options=container_options) as container:
        stream = container.add_stream(codec, fps, options or {})
        stream.cctx.height, stream.cctx.width, _ = frames[0].shape
        for timestamp, pixels in zip(timestamps, frames, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = timestamp
            frame.time_base = Fraction(1, fps)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def draw_noisy_image(seed, color="grey"):
    """Return an image of `color` with noise that is unique to `seed`."""
    background = np.asarray(Image.new("RGB", (64, 48), color))
    noise = np.random.default_rng(seed).integers(-40, 40, background.shape)
    return (background + noise).clip(0, 255).astype(np.uint8)


def write_media(path, seed, color="grey"):
    """Write a noisy image, or a six-frame clip if `path` ends in .mp4 or .gif."""
    path.parent.mkdir(parents=True, exist_ok=True)
    frames = [draw_noisy_image([seed, index], color) for index in range(6)]
    first_image, *other_images = map(Image.fromarray, frames)
    if path.suffix == ".mp4":
        write_video(path, frames, fps=3)
    elif path.suffix == ".gif":
        first_image.save(path, save_all=True, append_images=other_images, duration=200)
    else:
        first_image.save(path)
    return path


def write_photo(path, seed, size=(64, 48)):
    """Write an image whose structure is coarse enough to survive resizing, as a photo's is."""
    path.parent.mkdir(parents=True, exist_ok=True)
    blocks = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    Image.fromarray(blocks).resize(size, Image.Resampling.BICUBIC).save(path)
    return path


def write_resized_copy(path, output_path, scale=0.5):
    output_path.parent.mkdir(parents=True, exist_ok=True)
    with Image.open(path) as image:
        size = (round(image.width * scale), round(image.height * scale))
        image.resize(size).save(output_path, quality=70)
    return output_path
