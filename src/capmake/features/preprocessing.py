"""The parameters of an encoder's preprocessing. Decoding workers import this, so it imports no torch."""

from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict

MAX_ASPECT = 3  # a wider image is resized to this ratio, which bounds the memory of a clip

Resampling = Literal["NEAREST", "LANCZOS", "BILINEAR", "BICUBIC", "BOX", "HAMMING"]  # Pillow's names
ChannelValues = tuple[float, float, float]


class ChannelStatistics(NamedTuple):
    mean: ChannelValues
    std: ChannelValues


IMAGENET_STATISTICS = ChannelStatistics(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))


class Preprocessing(BaseModel):
    """Resize to `resize_side`, crop the central square of side `size`, order the channels, and normalize."""

    model_config = ConfigDict(frozen=True)

    size: int
    resize_side: int
    keep_aspect: bool = False  # whether `resize_side` is the shorter side, or both sides
    resampling: Resampling = "BICUBIC"
    bgr: bool = False
    mean: ChannelValues  # of pixel values in [0, 1], in the network's channel order
    std: ChannelValues

    @property
    def crop_fraction(self) -> float | None:
        """Return the fraction of the shorter side that the crop keeps, or None if the aspect ratio is not kept."""
        if not self.keep_aspect:
            return None
        return self.size / self.resize_side

    def get_resize_shape(self, width: int, height: int) -> tuple[int, int]:
        """Return the width and height to which an image is resized before the crop."""
        if self.keep_aspect:
            return scale_short_side(self.resize_side, width, height)
        return self.resize_side, self.resize_side

    def remove_crop(self) -> Self:
        """Return a copy that resizes the whole image to the network's square."""
        return self.model_copy(update={"resize_side": self.size, "keep_aspect": False})

    def scale_to(self, size: int) -> Self:
        """Return a copy that crops the same part of an image, with `size` as the output side."""
        resize_side = round(size * self.resize_side / self.size)
        return self.model_copy(update={"size": size, "resize_side": resize_side})


def scale_short_side(short_side: int, width: int, height: int) -> tuple[int, int]:
    """Return the width and height whose smaller one is `short_side`, with an aspect ratio of at most MAX_ASPECT."""
    aspect = min(max(width, height) / min(width, height), MAX_ASPECT)
    long_side = round(short_side * aspect)
    if width > height:
        return long_side, short_side
    return short_side, long_side
