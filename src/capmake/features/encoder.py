"""Run a recipe's encoder on media files. Both feature extraction and captioning use this module."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from capmake.backends.device import get_default_device, resolve_precision
from capmake.config.section import RequestedPrecision
from capmake.errors import CapmakeError
from capmake.features import pooling
from capmake.features.base import EncoderOutput
from capmake.features.components import build_encoder
from capmake.features.pixels import Pixels, Source, read_pixels
from capmake.features.preprocessing import IMAGENET_STATISTICS, ChannelValues
from capmake.features.recipe import Recipe
from capmake.media import UnreadableError
from capmake.utils.prefetch import prefetch_items

PIXELS_PER_BATCH = {"cpu": 8 * 224**2, "cuda": 256 * 224**2}  # a CPU is fastest while the maps fit in its cache
MIN_BATCH_SIZE = 2  # PyTorch selects a much slower 3D convolution for a batch of one small clip
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


class FeatureEncoder:
    """Decodes, normalizes and batches files for an `Encoder`, and converts its output to `[tokens, dim]` features."""

    def __init__(self, recipe: Recipe, precision: RequestedPrecision | None = None) -> None:
        """Load the networks of `recipe` on the default device. `precision` overrides the recipe's."""
        self.recipe = recipe
        self.device = get_default_device()
        self.dtype = DTYPES[resolve_precision(precision or recipe.precision, self.device)]
        self.network = build_encoder(recipe)
        self.network.to(self.device, self.dtype, memory_format=self.network.memory_format)  # type: ignore[call-overload]
        self.preprocessing = self.network.get_preprocessing()
        # Workers unpickle this function. It refers to no encoder class, so they import neither torch nor a plug-in.
        self._read_pixels = partial(
            read_pixels,
            recipe=recipe,
            preprocessing=self.preprocessing,
            keep_clip_aspect=self.network.keeps_clip_aspect,
        )
        if recipe.tokens == "regions":
            from capmake.features.detector import Detector  # transformers takes seconds to import

            self.detector = Detector(recipe.find_detector_file(), recipe.threshold, self.device, self.dtype)

    def encode(self, sources: Iterable[Source], workers: int = 1) -> Iterator[np.ndarray]:
        """Yield float32 [tokens, dim] features for each source. `workers` processes decode ahead of the network."""
        for result in self.encode_each(sources, workers):
            if isinstance(result, UnreadableError):
                raise result
            yield result

    def encode_each(self, sources: Iterable[Source], workers: int) -> Iterator[np.ndarray | UnreadableError]:
        """Yield what `encode` yields, but an unreadable file's error instead of raising it."""
        from capmake.media.isolation import map_isolated  # a GPU node may lack its libraries

        decoded = map_isolated(self._read_pixels, sources, workers)
        for batch in prefetch_items(self._group_into_batches(decoded)):
            if isinstance(batch, UnreadableError):
                yield batch
            else:
                yield from self._encode_batch(batch)

    @torch.inference_mode()
    def find_region_boxes(self, source: Source, regions: np.ndarray) -> np.ndarray:
        """Return the [regions, 4] boxes of stored `regions`, matched by distance since precision may reorder them."""
        pixels = self._read_pixels(*source)
        boxes = self._detect_boxes(pixels)
        maps, _ = self._run_network(pixels.frames[None])
        candidates = pooling.pool_regions(maps[0], boxes)
        distances = torch.cdist(torch.tensor(regions).double(), candidates.cpu().double())
        return boxes.cpu()[distances.argmin(1)].numpy()

    def _group_into_batches(
        self, decoded: Iterable[Pixels | UnreadableError]
    ) -> Iterator[list[Pixels] | UnreadableError]:
        """Yield batches of consecutive items that have one shape, and each error at its position in the order."""
        batch: list[Pixels] = []
        for item in decoded:
            if batch and not self._fits_batch(item, batch):
                yield batch
                batch = []
            if isinstance(item, UnreadableError):
                yield item
            else:
                batch.append(item)
        if batch:
            yield batch

    def _fits_batch(self, item: Pixels | UnreadableError, batch: list[Pixels]) -> bool:
        if isinstance(item, UnreadableError) or item.frames.shape != batch[0].frames.shape:
            return False
        pixel_count = item.frames[..., 0].size
        return len(batch) < max(MIN_BATCH_SIZE, PIXELS_PER_BATCH[self.device.type] // pixel_count)

    @torch.inference_mode()
    def _encode_batch(self, batch: list[Pixels]) -> list[np.ndarray]:
        clips = np.stack([pixels.frames for pixels in batch])
        item_tokens = []
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # a recipe has one precision on any device
            for maps, vectors, pixels in zip(*self._run_network(clips), batch, strict=True):
                item_tokens.append(self._compute_tokens(maps, vectors, pixels))
        token_counts = list(map(len, item_tokens))
        all_tokens = torch.cat(item_tokens).cpu()  # one host-device synchronization for the batch
        return [tokens.numpy() for tokens in all_tokens.split(token_counts)]

    def _run_network(self, clips: np.ndarray) -> EncoderOutput:
        """Encode uint8 [items, frames, height, width, 3] pixels, and return the output in float32."""
        maps, vectors = self.network.encode_clips(
            self._normalize_pixels(clips, self.preprocessing.mean, self.preprocessing.std)
        )
        if maps.dim() != 5 or maps.shape[:3] != vectors.shape or len(maps) != len(clips):
            raise CapmakeError(
                f"The encoder {self.recipe.architecture!r} returned maps of shape {list(maps.shape)} and vectors of "
                f"shape {list(vectors.shape)} for {len(clips)} items. Expected [items, time, dim, height, width] and "
                "[items, time, dim]."
            )
        return EncoderOutput(maps.float(), vectors.float())

    def _compute_tokens(self, maps: Tensor, vectors: Tensor, pixels: Pixels) -> Tensor:
        """Convert one item's [time, dim, height, width] `maps` and [time, dim] `vectors` to [tokens, dim]."""
        if self.recipe.tokens == "pooled":
            return vectors.mean(0, keepdim=True)
        if self.recipe.tokens == "time":
            return vectors
        if self.recipe.tokens == "regions":
            return pooling.pool_regions(maps, self._detect_boxes(pixels))
        cells = pooling.pool_grid(maps, self.recipe.grid)
        if self.recipe.with_pooled:
            return torch.cat([cells, vectors])
        return cells

    def _detect_boxes(self, pixels: Pixels) -> Tensor:
        """Run the detector on one item. Padding a batch to a common shape would move the boxes."""
        assert pixels.detector_frames is not None
        return self.detector.detect_boxes(self._normalize_pixels(pixels.detector_frames, *IMAGENET_STATISTICS))

    def _normalize_pixels(self, pixels: np.ndarray, mean: ChannelValues, std: ChannelValues) -> Tensor:
        """Convert uint8 [..., height, width, 3] to normalized [..., 3, height, width] on the device."""
        shift, scale = 255 * torch.tensor([mean, std], device=self.device)
        normalized = (torch.tensor(pixels, device=self.device) - shift) / scale
        return normalized.to(self.dtype).movedim(-1, -3)
