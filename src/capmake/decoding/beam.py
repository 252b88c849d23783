"""Batched beam search, for any decoder.

Each step keeps an item's `beam` most probable continuations. Those that end move from the beam to the item's finished
captions, and at the length limit all count as ended. A row is pruned as soon as none of its continuations could enter
the finished captions, so early termination changes no result.

Diverse beam search (Vijayakumar et al., 2016) divides the beam into groups, which select in turn. Its penalty affects
that selection only, and is not part of a caption's score.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from capmake.backends.losses import compute_log_probabilities
from capmake.backends.optimizations import Optimization, is_active
from capmake.config.decoding import DecodingConfig
from capmake.decoding.stepwise import Sequences, should_stop_decoding
from capmake.models.decoder import Decoder, Encoding
from capmake.models.packing import Packing
from capmake.text.tokenizer import PADDING

# Takes [rows, vocabulary] scores and the [rows, position] earlier token ids. Returns -inf for forbidden tokens.
ConstraintFunction = Callable[[Tensor, Tensor], Tensor]


class Hypotheses(NamedTuple):
    """The unfinished captions, one per row of the cache."""

    tokens: Tensor  # [rows, max_steps]
    scores: Tensor  # [rows] log-probabilities
    last_tokens: Tensor  # [rows]
    group_indices: Tensor  # [rows]
    rows_by_item: Packing


class Continuations(NamedTuple):
    """Hypotheses extended by one token. Each field is [items, continuations]."""

    scores: Tensor
    parent_rows: Tensor
    token_ids: Tensor
    group_indices: Tensor


@torch.no_grad()
def run_beam_search(
    model: Decoder, encoding: Encoding, max_steps: int, settings: DecodingConfig, apply_constraints: ConstraintFunction
) -> Sequences:
    """Return [items, n_best, max_steps] token ids and [items, n_best] scores, best first.

    A score is the log-probability divided by the token count to the power `length_penalty`. If an item has fewer than
    `n_best` captions, the remaining scores are -inf.
    """
    item_count = encoding.item_count
    device = model.device
    cache = model.create_cache(encoding, item_count * settings.beam, max_steps)
    hypotheses = _create_empty_hypotheses(item_count, max_steps, model.special_ids.start, device)
    finished = Sequences(
        torch.full((item_count, settings.n_best, max_steps), PADDING, device=device),
        torch.full((item_count, settings.n_best), -torch.inf, device=device),
    )
    for step, position in enumerate(torch.arange(max_steps, device=device).split(1)):
        logits = model.decode_step(cache, hypotheses.last_tokens, position)
        log_probabilities = apply_constraints(compute_log_probabilities(logits), hypotheses.tokens[:, :step])
        candidates = _expand_hypotheses(hypotheses, log_probabilities, settings.beam)
        selected = _select_continuations(candidates, settings, is_first_step=step == 0)
        tokens = hypotheses.tokens[selected.parent_rows]  # [items, beam, max_steps]
        tokens[:, :, step] = selected.token_ids

        # NaN ranks first in `topk`, so it reaches the result, where the caller detects it.
        ended_mask = (selected.token_ids == model.special_ids.end) | (step == max_steps - 1) | selected.scores.isnan()
        final_scores = selected.scores.masked_fill(~ended_mask, -torch.inf) / (step + 1) ** settings.length_penalty
        finished = _merge_finished(finished, Sequences(tokens, final_scores), settings)
        active_mask = ~ended_mask & _compute_viable_mask(selected.scores, ended_mask, finished, settings)
        if should_stop_decoding(active_mask, step):
            break

        if is_active(Optimization.DROP_FINISHED_ROWS):
            kept = Packing.from_mask(active_mask)
            rows_by_item = Packing.from_group_indices(kept.group_indices, item_count)
            cache.select_rows(kept.pack_table(selected.parent_rows))
        else:
            kept = rows_by_item = Packing.from_shape(item_count, active_mask.shape[1], device)
            cache.reorder_rows(selected.parent_rows)
        hypotheses = Hypotheses(
            tokens=kept.pack_table(tokens),
            scores=kept.pack_table(selected.scores.masked_fill(~active_mask, -torch.inf)),
            last_tokens=kept.pack_table(selected.token_ids),
            group_indices=kept.pack_table(selected.group_indices),
            rows_by_item=rows_by_item,
        )
    return finished


def _create_empty_hypotheses(item_count: int, max_steps: int, start_id: int, device: torch.device) -> Hypotheses:
    return Hypotheses(
        tokens=torch.full((item_count, max_steps), PADDING, device=device),
        scores=torch.zeros(item_count, device=device),
        last_tokens=torch.full((item_count,), start_id, device=device),
        group_indices=torch.zeros(item_count, dtype=torch.long, device=device),
        rows_by_item=Packing.from_shape(item_count, 1, device),
    )


def _expand_hypotheses(hypotheses: Hypotheses, log_probabilities: Tensor, beam_width: int) -> Continuations:
    """List each row's `beam_width` best continuations, since no more than that can be selected from one row."""
    rows_by_item = hypotheses.rows_by_item
    token_scores, token_ids = log_probabilities.topk(min(beam_width, log_probabilities.shape[1]))
    scores = rows_by_item.pad_vectors(hypotheses.scores[:, None] + token_scores)
    scores = scores.masked_fill(~rows_by_item.create_mask()[:, :, None], -torch.inf)
    parent_rows = torch.arange(len(token_ids), device=token_ids.device)[:, None].expand_as(token_ids)
    group_indices = hypotheses.group_indices[:, None].expand_as(token_ids)
    return Continuations(
        scores=scores.flatten(1),
        parent_rows=rows_by_item.pad_vectors(parent_rows).flatten(1),
        token_ids=rows_by_item.pad_vectors(token_ids).flatten(1),
        group_indices=rows_by_item.pad_vectors(group_indices).flatten(1),
    )


def _select_continuations(candidates: Continuations, settings: DecodingConfig, is_first_step: bool) -> Continuations:
    """Select each group's best continuations of its rows. At the first step, all groups share one row."""
    group_width = min(settings.beam // settings.groups, candidates.scores.shape[1])
    penalties = torch.zeros_like(candidates.scores)
    selections: list[Continuations] = []
    for group_index in range(settings.groups):
        if selections:
            previous = selections[-1]
            used_tokens = previous.token_ids.masked_fill(previous.scores == -torch.inf, PADDING)
            use_counts = (candidates.token_ids[:, :, None] == used_tokens[:, None]).sum(2)
            penalties += settings.diversity * use_counts
        scores = candidates.scores
        if not is_first_step:
            scores = scores.masked_fill(candidates.group_indices != group_index, -torch.inf)
        indices = (scores - penalties).topk(group_width).indices
        selection = Continuations(
            scores=scores.gather(1, indices),
            parent_rows=candidates.parent_rows.gather(1, indices),
            token_ids=candidates.token_ids.gather(1, indices),
            group_indices=torch.full_like(indices, group_index),
        )
        selections.append(selection)
    return Continuations(*(torch.cat(field, 1) for field in zip(*selections, strict=True)))


def _merge_finished(finished: Sequences, ended: Sequences, settings: DecodingConfig) -> Sequences:
    """Return the `n_best` best of both. Entries of `ended` that have not ended have the score -inf."""
    ended_scores = ended.scores
    if settings.groups > 1:  # two groups may end on the same caption
        is_equal = (ended.tokens[:, :, None] == ended.tokens[:, None]).all(3) & (ended_scores > -torch.inf)[:, None]
        ended_scores = ended_scores.masked_fill(is_equal.tril(-1).any(2), -torch.inf)
    scores, indices = torch.cat([finished.scores, ended_scores], 1).topk(settings.n_best)
    tokens = torch.cat([finished.tokens, ended.tokens], 1)
    return Sequences(tokens.take_along_dim(indices[:, :, None], 1), scores)


def _compute_viable_mask(scores: Tensor, ended_mask: Tensor, finished: Sequences, settings: DecodingConfig) -> Tensor:
    """Mark the [items, beam] continuations that can still change `finished`."""
    max_steps = finished.tokens.shape[2]
    # A log-probability only decreases, and its divisor is largest at the length limit.
    upper_bounds = scores / max_steps**settings.length_penalty
    viable_mask = upper_bounds > finished.scores[:, -1:]
    if settings.groups == 1:
        return viable_mask
    # A row that cannot win still penalizes later groups, so it stays while any row of its item can win.
    is_item_viable = (viable_mask & ~ended_mask).any(1, keepdim=True)
    return is_item_viable & (scores > -torch.inf)
