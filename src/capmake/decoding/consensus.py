"""Consensus (minimum Bayes risk) decoding: select the sample with the highest mean CIDEr-D against the others.

It compares only text, so the samples may come from models with different vocabularies. It reads no references.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import batched, islice

import numpy as np
import torch
from torch import Tensor

from capmake.decoding.search import Candidate, CaptionGenerator, Item, Search
from capmake.metrics.frequencies import Frequencies
from capmake.metrics.ngrams import NgramEngine

ITEMS_PER_BATCH = 64
MAX_STRATUM_OFFSET = 0.999  # so that no number rounds up to 1 in fp32


class StratifiedSampler(Search):
    """Samples every item with the same random numbers, so that its captions do not depend on the other items.

    The numbers of each step are stratified, so a token's frequency among the samples is close to its probability.
    """

    @cached_property
    def _latin_hypercube(self) -> Tensor:
        """Return [max_steps, samples] numbers in [0, 1), with one per stratum in each row."""
        rng = np.random.default_rng(self.settings.seed)
        sample_count = self.settings.n_best
        strata = rng.permuted(np.tile(np.arange(sample_count), (self.max_steps, 1)), axis=1)
        uniform = (strata + rng.random(strata.shape) * MAX_STRATUM_OFFSET) / sample_count
        return torch.from_numpy(uniform).to(self.model.device, torch.float32)

    def _draw_uniform(self, row_indices: Tensor, step: int) -> Tensor:
        return self._latin_hypercube[step, row_indices % self.settings.n_best]


class Consensus(CaptionGenerator):
    def __init__(self, samplers: Sequence[Search], frequencies: Frequencies, n_best: int) -> None:
        self.samplers = samplers
        self.frequencies = frequencies
        self.n_best = n_best

    def generate_candidates(self, items: Iterable[Item]) -> Iterator[list[Candidate]]:
        """Yield each item's best distinct samples, scored by mean CIDEr-D against its other samples."""
        for batch in batched(items, ITEMS_PER_BATCH):
            pools = self._sample_pools(batch)
            agreements = iter(NgramEngine(pools, frequencies=self.frequencies).compute_agreement().tolist())
            for pool in pools:
                scores = dict(zip(pool, islice(agreements, len(pool)), strict=True))
                ranked_captions = sorted(scores, key=scores.__getitem__, reverse=True)
                yield [Candidate(caption, scores[caption]) for caption in ranked_captions[: self.n_best]]

    def _sample_pools(self, items: Sequence[Item]) -> list[list[str]]:
        """Return each item's captions from all samplers."""
        pools: list[list[str]] = [[] for _ in items]
        for sampler in self.samplers:
            for pool, candidates in zip(pools, sampler.generate_candidates(items), strict=True):
                pool.extend(candidate.caption for candidate in candidates)
        return pools


def allocate_samples(sample_count: int, weights: Sequence[float]) -> list[int]:
    """Divide `sample_count` into integers in proportion to `weights`."""
    boundaries = np.round(sample_count * np.cumsum([0, *weights]) / sum(weights))
    return np.diff(boundaries).astype(int).tolist()
