"""An LSTM whose first input is the projected features, followed by the start token and the words.

The dropout before batch norm, and that norm's momentum, follow DeepCaption's code.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

from capmake.config.models import LSTMConfig
from capmake.models.cache import Buffer, BufferCache
from capmake.models.decoder import Decoder, InitializationInputs, initialize_unigram_bias
from capmake.models.features import Features
from capmake.text.tokenizer import PADDING


class LSTMEncoding(NamedTuple):
    """Each layer's [items, hidden] states after the features."""

    hidden_states: list[Tensor]
    cell_states: list[Tensor]

    @property
    def item_count(self) -> int:
        return len(self.hidden_states[0])


class LSTMCache(BufferCache):
    def __init__(self, encoding: LSTMEncoding, max_rows: int) -> None:
        self.hidden_states = [Buffer(state.new_empty(max_rows, state.shape[1])) for state in encoding.hidden_states]
        self.cell_states = [Buffer(state.new_empty(max_rows, state.shape[1])) for state in encoding.cell_states]
        super().__init__([*self.hidden_states, *self.cell_states])


class LSTMDecoder(Decoder[LSTMEncoding, LSTMCache]):
    def __init__(self, settings: LSTMConfig, feature_dims: Sequence[int], vocabulary_size: int) -> None:
        super().__init__()
        self.use_unigram_bias = settings.unigram_bias
        self.project = nn.Linear(sum(feature_dims), settings.embedding)
        self.dropout = nn.Dropout(settings.dropout)
        self.norm = nn.BatchNorm1d(settings.embedding, momentum=0.01)
        self.embed = nn.Embedding(vocabulary_size, settings.embedding)
        # Not one multi-layer `nn.LSTM`: cuDNN reinitializes its dropout state after each reseeding, so at every step.
        self.layers = nn.ModuleList([nn.LSTM(settings.embedding, settings.hidden)])
        for _ in range(settings.layers - 1):
            self.layers.append(nn.LSTM(settings.hidden, settings.hidden))
        self.output = nn.Linear(settings.hidden, vocabulary_size)

    def initialize_weights(self, inputs: InitializationInputs) -> None:
        if self.use_unigram_bias:
            initialize_unigram_bias(self.output, inputs)

    def encode_features(self, features: Features) -> LSTMEncoding:
        pooled = torch.cat([batch.compute_mean() for batch in features], 1)
        self.norm.train(self.training and len(pooled) > 1)  # a single row has no variance, so use the running one
        inputs = self.norm(self.dropout(self.project(pooled).float()))[None]
        encoding = LSTMEncoding([], [])
        for index, layer in enumerate(self.layers):
            if index:
                inputs = self.dropout(inputs)
            inputs, (hidden, cell) = layer(inputs)
            encoding.hidden_states.append(hidden.squeeze(0))
            encoding.cell_states.append(cell.squeeze(0))
        return encoding

    def compute_logits(self, encoding: LSTMEncoding, captions: Tensor, item_indices: Tensor) -> Tensor:
        mask = captions != PADDING
        target_indices = mask.flatten().cumsum(0).view_as(mask) - 1  # of each target, among the returned logits
        order = pack_padded_sequence(target_indices, mask.sum(1).cpu(), batch_first=True, enforce_sorted=False)
        sorted_items = item_indices[order.sorted_indices]
        inputs = self.embed(self.shift_right(captions)[mask][order.data])
        for index, layer in enumerate(self.layers):
            if index:
                inputs = self.dropout(inputs)
            hidden = encoding.hidden_states[index].index_select(0, sorted_items)
            cell = encoding.cell_states[index].index_select(0, sorted_items)
            outputs, _ = layer(PackedSequence(inputs, order.batch_sizes), (hidden[None], cell[None]))
            inputs = outputs.data
        return self.output(inputs.index_select(0, order.data.argsort()))

    def allocate_cache(self, encoding: LSTMEncoding, max_rows: int, max_steps: int) -> LSTMCache:
        return LSTMCache(encoding, max_rows)

    def prefill_cache(self, cache: LSTMCache, encoding: LSTMEncoding) -> None:
        cache.reset_rows(encoding.item_count, self.device)
        for index in range(len(self.layers)):
            cache.hidden_states[index].write_rows(encoding.hidden_states[index])
            cache.cell_states[index].write_rows(encoding.cell_states[index])

    def decode_step(self, cache: LSTMCache, previous_tokens: Tensor, position: Tensor) -> Tensor:
        inputs = self.embed(previous_tokens)[None]
        for index, layer in enumerate(self.layers):
            if index:
                inputs = self.dropout(inputs)
            hidden_buffer = cache.hidden_states[index]
            cell_buffer = cache.cell_states[index]
            inputs, (hidden, cell) = layer(inputs, (hidden_buffer.value[None], cell_buffer.value[None]))
            hidden_buffer.write_rows(hidden.squeeze(0))
            cell_buffer.write_rows(cell.squeeze(0))
        return self.output(inputs.squeeze(0))
