"""Compute a decoder's attention weights for each word of a caption."""

from collections.abc import Iterator

import numpy as np
import torch

from capmake.models.decoder import Decoder
from capmake.models.features import Features
from capmake.text.tokenizer import Tokenizer

REGION_GRID = 16  # cells per side


def compute_cell_coverage(boxes: np.ndarray) -> np.ndarray:
    """Compute the [regions, cells] fraction of each box's area in each grid cell, in row-major order.

    `boxes` is [regions, 4]: left, top, right and bottom, relative to the image size.
    """
    edges = np.linspace(0, 1, REGION_GRID + 1)
    left, top, right, bottom = boxes.T[:, :, None]
    widths = np.diff(edges.clip(left, right))
    heights = np.diff(edges.clip(top, bottom))
    areas = (heights[:, :, None] * widths[:, None]).reshape(len(boxes), -1)
    return areas / areas.sum(1, keepdims=True).clip(1e-9)


@torch.no_grad()
def compute_word_weights(
    decoder: Decoder, features: Features, tokenizer: Tokenizer, caption: str
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each word of one item's `caption` with its [feature tokens] weights, averaged over its subwords."""
    words = caption.split()
    token_ids = tokenizer.encode_words(words)[: tokenizer.get_max_steps(len(words) + 1)]
    if not token_ids:
        return
    tokens = torch.tensor([token_ids], device=decoder.device)
    weights = decoder.compute_attention_weights(decoder.encode_features(features), tokens)[0].cpu().numpy()
    spellings = tokenizer.get_spellings()
    word_offsets = [index for index in range(1, len(token_ids)) if spellings[token_ids[index]].startswith(b" ")]
    for word, subword_weights in zip(words, np.split(weights, word_offsets), strict=False):
        yield word, subword_weights.mean(0)
