"""Decodes items' features to caption text, with the search that the settings select."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import batched
from math import inf
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from capmake.backends.context import forward_context
from capmake.backends.device import resolve_precision
from capmake.backends.losses import compute_log_probabilities
from capmake.config.decoding import DecodingConfig
from capmake.decoding.beam import run_beam_search
from capmake.decoding.constraints import Constraints
from capmake.decoding.stepwise import Sequences, decode_sequences, sample_inverse_cdf, select_argmax
from capmake.errors import CapmakeError
from capmake.models.decoder import Decoder, Encoding
from capmake.models.features import collate_features
from capmake.text.tokenizer import Tokenizer

ROWS_PER_BATCH = 256

Item = Sequence[np.ndarray]  # one [tokens, dim] array per encoder


class Candidate(NamedTuple):
    caption: str
    score: float  # the log-probability, with a beam's length penalty; or the mean CIDEr-D of consensus decoding


class CaptionGenerator(ABC):
    @abstractmethod
    def generate_candidates(self, items: Iterable[Item]) -> Iterator[list[Candidate]]:
        """Yield up to `n_best` captions per item: best first, or samples in the order drawn."""

    def generate_captions(self, items: Iterable[Item]) -> Iterator[str]:
        """Yield each item's first candidate."""
        for candidates in self.generate_candidates(items):
            yield candidates[0].caption


class Search(CaptionGenerator):
    """Greedy decoding, sampling or beam search with one decoder."""

    def __init__(
        self,
        model: Decoder,
        tokenizer: Tokenizer,
        max_words: int,
        settings: DecodingConfig,
        bad_endings: Collection[str],
    ) -> None:
        assert model.special_ids == tokenizer.special_ids, "pass the tokenizer's `special_ids` to `build_decoder`"
        self.model = model
        self.tokenizer = tokenizer
        self.settings = settings
        self.max_steps = tokenizer.get_max_steps(max_words)
        self.precision = resolve_precision(settings.precision, model.device)
        self._constraints = Constraints(settings.forbid, bad_endings, tokenizer, model.device)
        self._generator = torch.Generator(model.device).manual_seed(settings.seed)

    def generate_candidates(self, items: Iterable[Item]) -> Iterator[list[Candidate]]:
        items_per_batch = max(1, ROWS_PER_BATCH // self.settings.rows_per_item)
        for batch in batched(items, items_per_batch):
            with torch.inference_mode(), forward_context(self.model, self.precision):
                encoding = self.model.encode_features(collate_features(batch, self.model.device))
                sequences = self._decode_sequences(encoding)
            scores = sequences.scores.view(len(batch), -1)
            self._check_scores(scores)
            tokens = sequences.tokens.view(len(batch), -1, self.max_steps).cpu().numpy()
            yield from map(self._create_candidates, tokens, scores.tolist())

    def _decode_sequences(self, encoding: Encoding) -> Sequences:
        if self.settings.search == "beam":
            return run_beam_search(self.model, encoding, self.max_steps, self.settings, self._constraints.mask_scores)
        return decode_sequences(self.model, encoding, self.settings.n_best, self.max_steps, self._select_tokens)

    def _select_tokens(self, logits: Tensor, earlier_tokens: Tensor, row_indices: Tensor) -> tuple[Tensor, Tensor]:
        scores = self._constraints.mask_scores(compute_log_probabilities(logits), earlier_tokens)
        if self.settings.search == "greedy":
            return select_argmax(scores)
        probabilities = (scores / self.settings.temperature).softmax(1)
        weights = apply_top_p(probabilities, self.settings.top_p)
        token_ids = sample_inverse_cdf(weights, self._draw_uniform(row_indices, earlier_tokens.shape[1]))
        return token_ids, scores.gather(1, token_ids[:, None])[:, 0]

    def _draw_uniform(self, row_indices: Tensor, step: int) -> Tensor:
        """Return one random number in [0, 1) per row."""
        return torch.rand(len(row_indices), generator=self._generator, device=row_indices.device)

    def _check_scores(self, scores: Tensor) -> None:
        nan_count = int(scores.isnan().any(1).sum())
        if nan_count:
            raise CapmakeError(
                f"Decoding produced NaN scores for {nan_count} of {len(scores)} items (precision={self.precision}). "
                "Check the weights and features for non-finite values."
            )

    def _create_candidates(self, tokens: np.ndarray, scores: list[float]) -> list[Candidate]:
        """Convert one item's [n_best, max_steps] `tokens` to text, without the forbidden captions."""
        candidates = []
        for words, score in zip(self.tokenizer.decode(tokens), scores, strict=True):
            if score > -inf:
                caption = " ".join(self._constraints.trim_bad_endings(words))
                candidates.append(Candidate(caption, score))
        if not candidates:
            raise CapmakeError(
                f"The constraints forbid every caption of this model (forbid={list(self.settings.forbid)}). "
                "Remove an entry from `forbid`."
            )
        if self.settings.search == "beam":
            return self._deduplicate_candidates(candidates)
        return candidates

    def _deduplicate_candidates(self, candidates: list[Candidate]) -> list[Candidate]:
        """Keep the best of captions that trimming made equal, and move a caption that it emptied to the end."""
        by_caption: dict[str, Candidate] = {}
        for candidate in candidates:
            by_caption.setdefault(candidate.caption, candidate)
        if "bad_endings" in self.settings.forbid and "" in by_caption:
            by_caption[""] = by_caption.pop("")
        return list(by_caption.values())


def apply_top_p(probabilities: Tensor, top_p: float) -> Tensor:
    """Zero all but the smallest set of tokens in each row whose total probability reaches `top_p`."""
    if top_p == 1:
        return probabilities
    sorted_probabilities, token_ids = probabilities.sort(1, descending=True)
    preceding_mass = sorted_probabilities.cumsum(1) - sorted_probabilities
    return probabilities.scatter(1, token_ids, sorted_probabilities.masked_fill(preceding_mass >= top_p, 0))
