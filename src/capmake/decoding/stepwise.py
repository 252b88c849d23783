"""Greedy decoding and sampling, for any decoder.

CPU time is proportional to the row count, so with `DROP_FINISHED_ROWS` a row is dropped as soon as it ends. GPU time is
dominated by kernel launches and synchronization, so there all rows are kept, and termination is checked periodically.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from capmake.backends.losses import compute_log_probabilities
from capmake.backends.optimizations import Optimization, is_active
from capmake.models.decoder import Decoder, Encoding
from capmake.text.tokenizer import PADDING

TERMINATION_CHECK_INTERVAL = 4  # steps

# Takes [rows, vocabulary] logits, the [rows, position] earlier token ids and the [rows] initial row indices.
# Returns [rows] token ids and their [rows] scores.
TokenSelector = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


class Sequences(NamedTuple):
    tokens: Tensor  # [..., max_steps] ids: the caption, the end token unless the length limit came first, and padding
    scores: Tensor  # [...], summed over those tokens


@torch.no_grad()
def decode_greedily(model: Decoder, encoding: Encoding, max_steps: int) -> Tensor:
    """Return [items, max_steps] token ids, each the argmax given the earlier ones."""

    def select_tokens(logits: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
        return select_argmax(logits)

    return decode_sequences(model, encoding, 1, max_steps, select_tokens).tokens


def sample_sequences(model: Decoder, encoding: Encoding, rows_per_item: int, max_steps: int) -> Sequences:
    """Draw `rows_per_item` captions per item.

    The scores are log-probabilities with their autograd graph, under the dropout masks that the sampler used.
    """

    def select_tokens(logits: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
        log_probabilities = compute_log_probabilities(logits)
        uniform = torch.rand(len(logits), device=logits.device)
        token_ids = sample_inverse_cdf(log_probabilities.detach().exp(), uniform)
        return token_ids, log_probabilities.gather(1, token_ids[:, None])[:, 0]

    return decode_sequences(model, encoding, rows_per_item, max_steps, select_tokens)


def select_argmax(scores: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's best token id and its score."""
    best = scores.max(1)
    return best.indices, best.values


def sample_inverse_cdf(weights: Tensor, uniform: Tensor) -> Tensor:
    """Draw [rows] token ids in proportion to [rows, vocabulary] `weights`, from one `uniform` number per row."""
    cumulative = weights.cumsum(1)
    thresholds = uniform[:, None] * cumulative[:, -1:]
    token_ids = torch.searchsorted(cumulative, thresholds, right=True)[:, 0]
    return token_ids.clamp(max=weights.shape[1] - 1)  # only NaN weights exceed it, and the scores propagate the NaN


def should_stop_decoding(unfinished_mask: Tensor, step: int) -> bool:
    """Return whether all rows are known to have ended. This is the only synchronization of a search that keeps rows."""
    is_check_due = is_active(Optimization.DROP_FINISHED_ROWS) or (step + 1) % TERMINATION_CHECK_INTERVAL == 0
    return is_check_due and not unfinished_mask.any()


def decode_sequences(
    model: Decoder, encoding: Encoding, rows_per_item: int, max_steps: int, select_tokens: TokenSelector
) -> Sequences:
    """Decode `rows_per_item` adjacent rows per item, with the tokens that `select_tokens` chooses."""
    device = model.device
    row_count = encoding.item_count * rows_per_item
    cache = model.create_cache(encoding, row_count, max_steps)
    if rows_per_item > 1:
        item_rows = torch.arange(encoding.item_count, device=device)
        cache.reorder_rows(item_rows[:, None].expand(-1, rows_per_item))

    tokens = torch.full((row_count, max_steps), PADDING, device=device)
    scores = torch.zeros(row_count, device=device)
    row_indices = torch.arange(row_count, device=device)  # of the cache's rows, in `tokens` and `scores`
    unfinished_mask = torch.ones(row_count, dtype=torch.bool, device=device)
    token_ids = torch.full((row_count,), model.special_ids.start, device=device)
    for step, position in enumerate(torch.arange(max_steps, device=device).split(1)):
        logits = model.decode_step(cache, token_ids, position)
        token_ids, token_scores = select_tokens(logits, tokens[row_indices, :step], row_indices)
        tokens[row_indices, step] = token_ids.where(unfinished_mask, PADDING)
        scores = scores.index_add(0, row_indices, token_scores.float().where(unfinished_mask, 0))
        unfinished_mask = unfinished_mask & (token_ids != model.special_ids.end)
        if should_stop_decoding(unfinished_mask, step):
            break
        if is_active(Optimization.DROP_FINISHED_ROWS) and not unfinished_mask.all():
            kept_rows = unfinished_mask.nonzero()[:, 0]
            cache.select_rows(kept_rows)
            row_indices = row_indices[kept_rows]
            token_ids = token_ids[kept_rows]
            unfinished_mask = unfinished_mask[kept_rows]
    return Sequences(tokens, scores)
