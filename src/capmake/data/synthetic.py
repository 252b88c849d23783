"""Generate the demo's data: JPEG images and MP4 clips of a colored shape on a background, with captions in CSV.

The output depends on the order of the calls to each item's random generator.
"""

import math
import random
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from PIL import Image, ImageDraw

from capmake.utils.files import write_atomically, write_csv_file
from capmake.utils.progress import show_progress

SIDE = 112
FPS, FRAME_COUNT = 8, 44  # a clip is a little longer than the 128 frames at 25 fps that encoders read
CAPTIONS_PER_ITEM = 5
UNRELATED_CAPTION_PROBABILITY = 0.06
COLOR_WORD_PROBABILITY = 0.85


class Background(NamedTuple):
    color: tuple[int, int, int]
    grain_size: tuple[int, int]  # the height and width of its texture's grain, in pixels
    phrases: list[str]


class Motion(NamedTuple):
    speed: int  # pixels per second
    phrases: list[str]


class Scene(NamedTuple):
    color: str
    shape: str
    background: str
    motion: str | None  # None for an image


COLORS = {"red": "#dc1e1e", "yellow": "#fae11e", "white": "#fafafa", "purple": "#962dc8"}
SHAPE_NOUNS = {"ball": ["ball", "circle"], "box": ["box", "square"], "star": ["star"], "triangle": ["triangle"]}
BACKGROUNDS = {
    "grass": Background((50, 135, 45), (8, 1), ["on the grass", "on a green lawn", "in a field"]),
    "water": Background((35, 100, 190), (2, 14), ["on the water", "on a blue lake", "in the sea"]),
    "sand": Background((195, 160, 105), (1, 1), ["on the sand", "on a beach", "in the desert"]),
    "night": Background((14, 14, 30), (16, 16), ["in the dark", "in the night sky", "at night"]),
}
MOTIONS = {
    "still": Motion(0, ["standing still", "resting", "not moving"]),
    "slow": Motion(9, ["moving slowly", "drifting slowly", "drifting"]),
    "fast": Motion(70, ["moving fast", "racing around", "bouncing quickly"]),
}
IMAGE_TEMPLATES = ["a {subject} {location}", "there is a {subject} {location}", "a picture of a {subject} {location}"]
CLIP_TEMPLATES = [
    "a {subject} is {motion} {location}",
    "a {subject} {location} is {motion}",
    "there is a {subject} {motion} {location}",
]
UNRELATED_CAPTIONS = [
    "my holiday last summer",
    "click here for more pictures",
    "i made this for my friend",
    "best day ever",
]


def write_synthetic_dataset(
    media_directory: Path, captions_path: Path, extension: str, splits: list[str], seed: int
) -> None:
    """Write one file for each entry of `splits`: a clip if `extension` is "mp4", and otherwise an image."""
    rows = [("file", "caption", "split")]
    with write_atomically(media_directory) as temporary_directory:
        temporary_directory.mkdir()
        for index, split in enumerate(show_progress(splits, media_directory.name)):
            name = f"{index:04}.{extension}"
            rng = random.Random(f"{seed} {name}")  # an item does not depend on the item count
            scene = _sample_scene(rng, is_clip=extension == "mp4")
            frames = _render_frames(scene, rng)
            if scene.motion:
                _write_clip(temporary_directory / name, frames)
            else:
                next(frames).save(temporary_directory / name, quality=90)
            for _ in range(CAPTIONS_PER_ITEM):
                rows.append((name, _sample_caption(scene, rng), split))
    write_csv_file(captions_path, rows)


def _sample_scene(rng: random.Random, is_clip: bool) -> Scene:
    motion = rng.choice(list(MOTIONS)) if is_clip else None
    color = rng.choice(list(COLORS))
    shape = rng.choice(list(SHAPE_NOUNS))
    background = rng.choice(list(BACKGROUNDS))
    return Scene(color, shape, background, motion)


def _sample_phrase(phrases: list[str], rng: random.Random) -> str:
    """Return one of `phrases`. The first is twice as likely as each other, so that references have a consensus."""
    return rng.choice([phrases[0], *phrases])


def _sample_caption(scene: Scene, rng: random.Random) -> str:
    if rng.random() < UNRELATED_CAPTION_PROBABILITY:
        return rng.choice(UNRELATED_CAPTIONS).capitalize() + "!"
    subject = _sample_phrase(SHAPE_NOUNS[scene.shape], rng)
    template = _sample_phrase(CLIP_TEMPLATES if scene.motion else IMAGE_TEMPLATES, rng)
    if rng.random() < COLOR_WORD_PROBABILITY:
        subject = f"{scene.color} {subject}"
    location = _sample_phrase(BACKGROUNDS[scene.background].phrases, rng)
    motion = _sample_phrase(MOTIONS[scene.motion or "still"].phrases, rng)
    return template.format(subject=subject, location=location, motion=motion).capitalize() + "."


def _render_background(background: Background, rng: random.Random) -> Image.Image:
    grain_height, grain_width = background.grain_size
    noise_shape = (SIDE // grain_height, SIDE // grain_width, 1)
    noise = np.random.default_rng(rng.getrandbits(32)).normal(0, 10, noise_shape)
    texture = Image.fromarray((noise + background.color).clip(0, 255).astype(np.uint8))
    return texture.resize((SIDE, SIDE), Image.Resampling.BILINEAR)


def _render_frames(scene: Scene, rng: random.Random) -> Iterator[Image.Image]:
    """Yield FRAME_COUNT frames in which the shape moves in a straight line and reflects at the edges."""
    background = _render_background(BACKGROUNDS[scene.background], rng)
    mask = _render_mask(scene.shape, rng.randint(38, 52))
    max_offset = SIDE - mask.width
    angle = rng.uniform(0, math.tau)
    start = np.array([rng.uniform(0, max_offset), rng.uniform(0, max_offset)])
    velocity = MOTIONS[scene.motion or "still"].speed * np.array([math.cos(angle), math.sin(angle)])
    for frame_index in range(FRAME_COUNT):
        position = start + velocity * frame_index / FPS
        x, y = max_offset - abs(position % (2 * max_offset) - max_offset)
        frame = background.copy()
        frame.paste(COLORS[scene.color], (round(x), round(y)), mask)
        yield frame


def _render_mask(shape: str, side: int) -> Image.Image:
    """Draw `shape` at 256 pixels, and downsample it to `side` for antialiasing."""
    mask = Image.new("L", (256, 256))
    draw = ImageDraw.Draw(mask)
    if shape == "ball":
        draw.circle((128, 128), 120, 255)
    elif shape == "star":
        vertices = []
        for index, radius in enumerate([128, 56] * 5):
            angle = index * math.pi / 5
            vertices.append((128 + radius * math.sin(angle), 128 - radius * math.cos(angle)))
        draw.polygon(vertices, 255)
    else:
        draw.regular_polygon((128, 128, 128), 4 if shape == "box" else 3, fill=255)
    return mask.resize((side, side), Image.Resampling.LANCZOS)


def _write_clip(path: Path, frames: Iterator[Image.Image]) -> None:
    with av.open(str(path.absolute()), "w") as container:
        stream = container.add_stream("libx264", FPS, {"preset": "veryfast", "threads": "1"})
        stream.cctx.width = stream.cctx.height = SIDE
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())
