"""The attention LSTM of Rennie et al. (2017), named att2in2 in ImageCaptioning.pytorch.

The attended vector enters only the cell candidate, which is the maximum of two halves and has no tanh. Unlike that
code, this omits the biases that another bias or the softmax makes redundant.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from capmake.config.models import AttentionLSTMConfig
from capmake.models.cache import Buffer, BufferCache
from capmake.models.decoder import Decoder, InitializationInputs, initialize_unigram_bias
from capmake.models.features import Features
from capmake.models.tokens import FeatureTokens
from capmake.text.tokenizer import PADDING


class AttentionLSTMEncoding(NamedTuple):
    values: Tensor  # [items, tokens, hidden]
    keys: Tensor  # [items, tokens, attention]
    mask: Tensor  # [items, tokens], false at padding

    @property
    def item_count(self) -> int:
        return len(self.values)


class AttentionLSTMCache(BufferCache):
    def __init__(self, encoding: AttentionLSTMEncoding, max_rows: int) -> None:
        state_shape = (max_rows, encoding.values.shape[2])
        self.hidden = Buffer(encoding.values.new_empty(state_shape, dtype=torch.float32))
        self.cell = Buffer(encoding.values.new_empty(state_shape, dtype=torch.float32))
        self.values = Buffer(torch.empty_like(encoding.values))
        self.keys = Buffer(torch.empty_like(encoding.keys))
        self.mask = Buffer(torch.empty_like(encoding.mask))
        super().__init__([self.hidden, self.cell], [self.values, self.keys, self.mask])


class AttentionLSTMDecoder(Decoder[AttentionLSTMEncoding, AttentionLSTMCache]):
    def __init__(self, settings: AttentionLSTMConfig, feature_dims: Sequence[int], vocabulary_size: int) -> None:
        super().__init__()
        self.use_unigram_bias = settings.unigram_bias
        self.hidden_dim = settings.hidden
        self.tokens = FeatureTokens(feature_dims, settings.hidden, settings.dropout, settings.token_positions)
        self.dropout = nn.Dropout(settings.dropout)
        self.embed = nn.Sequential(nn.Embedding(vocabulary_size, settings.embedding), nn.ReLU(), self.dropout)
        self.key = nn.Linear(settings.hidden, settings.attention)
        self.query = nn.Linear(settings.hidden, settings.attention, bias=False)
        self.attention_activation = nn.Tanh()
        self.relevance = nn.Linear(settings.attention, 1, bias=False)
        self.from_word = nn.Linear(settings.embedding, 5 * settings.hidden)  # three gates and two candidate halves
        self.from_hidden = nn.Linear(settings.hidden, 5 * settings.hidden, bias=False)
        self.from_attended = nn.Linear(settings.hidden, 2 * settings.hidden, bias=False)
        self.output = nn.Linear(settings.hidden, vocabulary_size)

    def initialize_weights(self, inputs: InitializationInputs) -> None:
        if self.use_unigram_bias:
            initialize_unigram_bias(self.output, inputs)

    def encode_features(self, features: Features) -> AttentionLSTMEncoding:
        values, mask = self.tokens(features)
        keys = self.key(values.flatten(0, 1)).unflatten(0, mask.shape)
        return AttentionLSTMEncoding(values, keys, mask)

    def compute_logits(self, encoding: AttentionLSTMEncoding, captions: Tensor, item_indices: Tensor) -> Tensor:
        row_count, length = captions.shape
        cache = self.create_cache(encoding, max(row_count, encoding.item_count), length)
        cache.select_rows(item_indices)
        mask = captions.T != PADDING  # [length, rows], since the loop is over positions
        row_counts = [count for count in mask.sum(1).tolist() if count]
        word_terms = self.from_word(self.embed(self.shift_right(captions).T[mask]))
        hidden_states = []
        for position, word_term in enumerate(word_terms.split(row_counts)):
            if position and row_counts[position] < row_counts[position - 1]:
                unfinished_mask = mask[position, mask[position - 1]]
                cache.select_rows(unfinished_mask.nonzero()[:, 0])
            hidden_states.append(self._advance_state(cache, word_term))
        time_major_indices = mask.flatten().cumsum(0).view_as(mask) - 1
        outputs = torch.cat(hidden_states).index_select(0, time_major_indices.T[mask.T])
        return self.output(self.dropout(outputs))

    def allocate_cache(self, encoding: AttentionLSTMEncoding, max_rows: int, max_steps: int) -> AttentionLSTMCache:
        return AttentionLSTMCache(encoding, max_rows)

    def prefill_cache(self, cache: AttentionLSTMCache, encoding: AttentionLSTMEncoding) -> None:
        cache.reset_rows(encoding.item_count, self.device)
        zeros = torch.zeros(encoding.item_count, self.hidden_dim, device=self.device)  # fp32, also under autocast
        cache.hidden.write_rows(zeros)
        cache.cell.write_rows(zeros)
        cache.values.write_rows(encoding.values)
        cache.keys.write_rows(encoding.keys)
        cache.mask.write_rows(encoding.mask)

    def decode_step(self, cache: AttentionLSTMCache, previous_tokens: Tensor, position: Tensor) -> Tensor:
        hidden = self._advance_state(cache, self.from_word(self.embed(previous_tokens)))
        return self.output(self.dropout(hidden))

    def compute_attention_weights(self, encoding: AttentionLSTMEncoding, captions: Tensor) -> Tensor:
        cache = self.create_cache(encoding, *captions.shape)
        weights = []
        for previous_tokens in self.shift_right(captions).T:
            weights.append(self._compute_step_attention(cache))
            self._advance_state(cache, self.from_word(self.embed(previous_tokens)))
        return torch.cat(weights, 1)

    def _advance_state(self, cache: AttentionLSTMCache, word_term: Tensor) -> Tensor:
        """Update the states in `cache`, and return the [rows, hidden] hidden state."""
        preactivations = word_term + self.from_hidden(cache.hidden.value)
        gates, candidates = preactivations.split([3 * self.hidden_dim, 2 * self.hidden_dim], 1)
        input_gate, forget_gate, output_gate = gates.sigmoid().chunk(3, 1)
        attended = cache.rows_by_item.pack_table(self._compute_step_attention(cache) @ cache.values.value)
        candidates = candidates + self.from_attended(attended)
        candidate = torch.maximum(*candidates.chunk(2, 1))
        cell = forget_gate * cache.cell.value + input_gate * candidate
        hidden = output_gate * cell.tanh()
        cache.hidden.write_rows(hidden)
        cache.cell.write_rows(cell)
        return hidden

    def _compute_step_attention(self, cache: AttentionLSTMCache) -> Tensor:
        """Compute the [items, rows per item, tokens] attention weights of the current hidden state."""
        queries = cache.rows_by_item.pad_vectors(self.query(cache.hidden.value))  # [items, rows per item, attention]
        sums = cache.keys.value[:, None] + queries[:, :, None]  # [items, rows per item, tokens, attention]
        scores = self.relevance(self.attention_activation(sums)).squeeze(3)
        return scores.masked_fill(~cache.mask.value[:, None], -torch.inf).softmax(2)
