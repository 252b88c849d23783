"""A base class for decoders whose state is one tensor per caption, such as a GRU. It implements the cache."""

from abc import abstractmethod
from typing import NamedTuple

from torch import Tensor

from capmake.models.cache import Buffer, BufferCache
from capmake.models.decoder import Decoder
from capmake.models.features import Features


class RecurrentEncoding(NamedTuple):
    state: Tensor  # [items, ...]

    @property
    def item_count(self) -> int:
        return len(self.state)


class RecurrentCache(BufferCache):
    def __init__(self, encoding: RecurrentEncoding, max_rows: int) -> None:
        self.state = Buffer(encoding.state.new_empty(max_rows, *encoding.state.shape[1:]))
        super().__init__([self.state])


class RecurrentDecoder(Decoder[RecurrentEncoding, RecurrentCache]):
    """Keeps the state in fp32, also under autocast."""

    @abstractmethod
    def compute_initial_state(self, features: Features) -> Tensor:
        """Compute the [items, ...] state before the start token."""

    @abstractmethod
    def advance_state(self, state: Tensor, previous_tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return the [rows, ...] state after the [rows] `previous_tokens`, and the [rows, vocabulary] logits."""

    def encode_features(self, features: Features) -> RecurrentEncoding:
        return RecurrentEncoding(self.compute_initial_state(features).float())

    def allocate_cache(self, encoding: RecurrentEncoding, max_rows: int, max_steps: int) -> RecurrentCache:
        return RecurrentCache(encoding, max_rows)

    def prefill_cache(self, cache: RecurrentCache, encoding: RecurrentEncoding) -> None:
        cache.reset_rows(encoding.item_count, self.device)
        cache.state.write_rows(encoding.state)

    def decode_step(self, cache: RecurrentCache, previous_tokens: Tensor, position: Tensor) -> Tensor:
        state, logits = self.advance_state(cache.state.value, previous_tokens)
        cache.state.write_rows(state.float())
        return logits
