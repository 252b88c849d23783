"""An ensemble as one decoder. At each step it takes the weighted mean of the probabilities, not of their logarithms."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from capmake.backends.losses import compute_log_probabilities
from capmake.models.cache import Cache
from capmake.models.decoder import Decoder, Encoding
from capmake.models.features import Features


class EnsembleEncoding(NamedTuple):
    members: list[Encoding]

    @property
    def item_count(self) -> int:
        return self.members[0].item_count


class EnsembleCache(Cache):
    def __init__(self, members: list[Cache]) -> None:
        self.members = members

    def reorder_rows(self, parent_rows: Tensor) -> None:
        for cache in self.members:
            cache.reorder_rows(parent_rows)

    def select_rows(self, row_indices: Tensor) -> None:
        for cache in self.members:
            cache.select_rows(row_indices)


class EnsembleDecoder(Decoder[EnsembleEncoding, EnsembleCache]):
    """Member m reads the features at `encoder_indices[m]`. Members with a weight of zero are left out."""

    def __init__(
        self, members: Sequence[Decoder], weights: Sequence[float], encoder_indices: Sequence[Sequence[int]]
    ) -> None:
        super().__init__()
        self.members: Any = nn.ModuleList()
        self.encoder_indices = []
        self.log_weights = []
        for member, weight, indices in zip(members, weights, encoder_indices, strict=True):
            if weight:
                self.members.append(member)
                self.special_ids = member.special_ids  # the members that take part have the same tokenizer
                self.encoder_indices.append(indices)
                self.log_weights.append(math.log(weight / sum(weights)))

    def encode_features(self, features: Features) -> EnsembleEncoding:
        encodings = []
        for member, indices in zip(self.members, self.encoder_indices, strict=True):
            encodings.append(member.encode_features([features[index] for index in indices]))
        return EnsembleEncoding(encodings)

    def compute_logits(self, encoding: EnsembleEncoding, captions: Tensor, item_indices: Tensor) -> Tensor:
        member_logits = []
        for member, member_encoding in zip(self.members, encoding.members, strict=True):
            member_logits.append(member.compute_logits(member_encoding, captions, item_indices))
        return self._mix_logits(member_logits)

    def allocate_cache(self, encoding: EnsembleEncoding, max_rows: int, max_steps: int) -> EnsembleCache:
        caches = []
        for member, member_encoding in zip(self.members, encoding.members, strict=True):
            caches.append(member.allocate_cache(member_encoding, max_rows, max_steps))
        return EnsembleCache(caches)

    def prefill_cache(self, cache: EnsembleCache, encoding: EnsembleEncoding) -> None:
        for member, member_cache, member_encoding in zip(self.members, cache.members, encoding.members, strict=True):
            member.prefill_cache(member_cache, member_encoding)

    def decode_step(self, cache: EnsembleCache, previous_tokens: Tensor, position: Tensor) -> Tensor:
        member_logits = []
        for member, member_cache in zip(self.members, cache.members, strict=True):
            member_logits.append(member.decode_step(member_cache, previous_tokens, position))
        return self._mix_logits(member_logits)

    def _mix_logits(self, member_logits: Sequence[Tensor]) -> Tensor:
        if len(member_logits) == 1:
            return member_logits[0]
        terms = []
        for logits, log_weight in zip(member_logits, self.log_weights, strict=True):
            terms.append(compute_log_probabilities(logits) + log_weight)
        return torch.stack(terms).logsumexp(0)
