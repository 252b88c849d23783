"""A pre-norm Transformer with sinusoidal word positions, as in the challenge entry.

Unlike that entry's code, it uses PyTorch's layer norm, which divides by the biased standard deviation.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capmake.config.models import TransformerConfig
from capmake.models.cache import Buffer, BufferCache, SequenceBuffer
from capmake.models.decoder import Decoder, InitializationInputs, initialize_unigram_bias
from capmake.models.features import Features
from capmake.models.packing import Packing
from capmake.models.tokens import FeatureTokens, add_sinusoidal_positions
from capmake.text.tokenizer import PADDING
from capmake.utils.state_dict import read_weights

WORD_VECTOR_STD = 0.83  # after scaling by sqrt(hidden); close to that of the sinusoids


class Memory(NamedTuple):
    """What a group of queries attends to."""

    keys: Tensor  # [groups, length, hidden]
    values: Tensor  # [groups, length, hidden]
    mask: Tensor | None  # [groups or 1, length], false where excluded; None selects causal attention


class TransformerEncoding(NamedTuple):
    """Each decoder layer's [items, tokens, hidden] cross-attention keys and values."""

    keys: list[Tensor]
    values: list[Tensor]
    mask: Tensor  # [items, tokens], false at padding

    @property
    def item_count(self) -> int:
        return len(self.mask)


class LayerCache:
    """One layer's keys and values: per row for self-attention, and per item for cross-attention."""

    def __init__(self, cross_keys: Tensor, max_rows: int, max_steps: int) -> None:
        shape = (max_rows, max_steps, cross_keys.shape[2])
        self.keys = SequenceBuffer(cross_keys.new_empty(shape))
        self.values = SequenceBuffer(cross_keys.new_empty(shape))
        self.cross_keys = Buffer(torch.empty_like(cross_keys))
        self.cross_values = Buffer(torch.empty_like(cross_keys))

    def append_step(self, step: Memory, position: Tensor) -> Memory:
        """Write one step's keys and values at `position`, and return the memory of all steps up to it."""
        keys = self.keys.write_position(position, step.keys)
        values = self.values.write_position(position, step.values)
        mask = torch.arange(keys.shape[1], device=position.device) <= position
        return Memory(keys, values, mask[None])


class TransformerCache(BufferCache):
    def __init__(self, encoding: TransformerEncoding, max_rows: int, max_steps: int) -> None:
        self.layers = [LayerCache(keys, max_rows, max_steps) for keys in encoding.keys]
        self.mask = Buffer(torch.empty_like(encoding.mask))
        row_buffers: list[Buffer] = []
        item_buffers = [self.mask]
        for layer in self.layers:
            row_buffers += [layer.keys, layer.values]
            item_buffers += [layer.cross_keys, layer.cross_values]
        super().__init__(row_buffers, item_buffers)


class Attention(nn.Module):
    """Multi-head attention over packed [n, hidden] vectors, which `packing` arranges in groups."""

    def __init__(self, settings: TransformerConfig) -> None:
        super().__init__()
        self.head_count = settings.heads
        self.dropout_probability = settings.dropout
        self.query = nn.Linear(settings.hidden, settings.hidden)
        self.key = nn.Linear(settings.hidden, settings.hidden)
        self.value = nn.Linear(settings.hidden, settings.hidden)
        self.output = nn.Linear(settings.hidden, settings.hidden)

    def compute_memory(self, inputs: Tensor, packing: Packing, mask: Tensor | None = None) -> Memory:
        return Memory(packing.pad_vectors(self.key(inputs)), packing.pad_vectors(self.value(inputs)), mask)

    def forward(self, inputs: Tensor, packing: Packing, memory: Memory) -> Tensor:
        attended = self._attend_heads(inputs, packing, memory, self._split_heads(memory.values))
        return self.output(packing.pack_table(attended.transpose(1, 2).flatten(2)))

    def compute_weights(self, inputs: Tensor, packing: Packing, memory: Memory) -> Tensor:
        """Compute the [n, length] mean weights of the heads, by attending to one-hot values."""
        group_count, length, _ = memory.keys.shape
        one_hot = torch.eye(length, device=inputs.device).expand(group_count, self.head_count, -1, -1)
        return packing.pack_table(self._attend_heads(inputs, packing, memory, one_hot).mean(1))

    def _attend_heads(self, inputs: Tensor, packing: Packing, memory: Memory, values: Tensor) -> Tensor:
        queries = self._split_heads(packing.pad_vectors(self.query(inputs)))
        keys = self._split_heads(memory.keys)
        dropout = self.dropout_probability if self.training else 0
        if memory.mask is None:
            return F.scaled_dot_product_attention(queries, keys, values, dropout_p=dropout, is_causal=True)
        return F.scaled_dot_product_attention(queries, keys, values, memory.mask[:, None, None], dropout)

    def _split_heads(self, table: Tensor) -> Tensor:
        """View a [groups, length, hidden] `table` as [groups, heads, length, hidden / heads]."""
        return table.unflatten(2, (self.head_count, -1)).transpose(1, 2)


class EncoderLayer(nn.Module):
    def __init__(self, settings: TransformerConfig) -> None:
        super().__init__()
        self.dropout = nn.Dropout(settings.dropout)
        self.norm = nn.LayerNorm(settings.hidden)
        self.attention = Attention(settings)
        self.feedforward = _build_feedforward(settings)

    def forward(self, x: Tensor, tokens_by_item: Packing, mask: Tensor) -> Tensor:
        normalized = self.norm(x)
        memory = self.attention.compute_memory(normalized, tokens_by_item, mask)
        x = x + self.dropout(self.attention(normalized, tokens_by_item, memory))
        return x + self.dropout(self.feedforward(x))


class DecoderLayer(nn.Module):
    def __init__(self, settings: TransformerConfig) -> None:
        super().__init__()
        self.dropout = nn.Dropout(settings.dropout)
        self.norm = nn.LayerNorm(settings.hidden)
        self.attention = Attention(settings)
        self.cross_norm = nn.LayerNorm(settings.hidden)
        self.cross_attention = Attention(settings)
        self.feedforward = _build_feedforward(settings)

    def forward(
        self,
        x: Tensor,
        tokens_by_row: Packing,
        tokens_by_item: Packing,
        cross_memory: Memory,
        cache: LayerCache | None = None,
        position: Tensor | None = None,
    ) -> Tensor:
        """Transform the [n, hidden] tokens of whole captions or, with `cache`, each row's token at `position`."""
        normalized = self.norm(x)
        memory = self.attention.compute_memory(normalized, tokens_by_row)
        if cache is not None:
            assert position is not None
            memory = cache.append_step(memory, position)
        x = x + self.dropout(self.attention(normalized, tokens_by_row, memory))
        x = x + self.dropout(self.cross_attention(self.cross_norm(x), tokens_by_item, cross_memory))
        return x + self.dropout(self.feedforward(x))


class TransformerDecoder(Decoder[TransformerEncoding, TransformerCache]):
    def __init__(self, settings: TransformerConfig, feature_dims: Sequence[int], vocabulary_size: int) -> None:
        super().__init__()
        self.use_unigram_bias = settings.unigram_bias
        self.encoder = nn.ModuleList(EncoderLayer(settings) for _ in range(settings.encoder_layers))
        self.encoder_norm = nn.LayerNorm(settings.hidden)
        self.embed = nn.Embedding(vocabulary_size, settings.hidden)
        self.dropout = nn.Dropout(settings.dropout)
        self.layers: Any = nn.ModuleList(DecoderLayer(settings) for _ in range(settings.layers))
        self.norm = nn.LayerNorm(settings.hidden)
        self.output = nn.Linear(settings.hidden, vocabulary_size)
        for parameter in self.parameters():
            if parameter.dim() > 1:
                nn.init.xavier_uniform_(parameter)
        if settings.tied:
            self.output.weight = self.embed.weight
        self.tokens = FeatureTokens(feature_dims, settings.hidden, settings.feature_dropout, settings.token_positions)

    def initialize_weights(self, inputs: InitializationInputs) -> None:
        if inputs.word_vectors_path:
            self.load_word_vectors(read_weights(inputs.word_vectors_path)["vectors"])
        if self.use_unigram_bias:
            initialize_unigram_bias(self.output, inputs)

    @torch.no_grad()
    def load_word_vectors(self, vectors: Tensor) -> None:
        """Initialize the embeddings from [vocabulary, any dim] `vectors`, whose columns decrease in variance.

        A random rotation distributes the variance evenly over the embedding's dimensions.
        """
        dim = self.embed.embedding_dim
        components = vectors[:, :dim]
        rotation = nn.init.orthogonal_(torch.empty(components.shape[1], dim))
        rotated = components @ rotation
        self.embed.weight.copy_(rotated / rotated.std() * WORD_VECTOR_STD / dim**0.5)

    def encode_features(self, features: Features) -> TransformerEncoding:
        tokens, mask = self.tokens(features)
        tokens_by_item = Packing.from_mask(mask)
        x = tokens_by_item.pack_table(tokens).float()  # bf16 would round away the layers' residual updates
        for layer in self.encoder:
            x = layer(x, tokens_by_item, mask)
        x = self.encoder_norm(x)
        encoding = TransformerEncoding([], [], mask)
        for layer in self.layers:
            memory = layer.cross_attention.compute_memory(x, tokens_by_item)
            encoding.keys.append(memory.keys)
            encoding.values.append(memory.values)
        return encoding

    def compute_logits(self, encoding: TransformerEncoding, captions: Tensor, item_indices: Tensor) -> Tensor:
        mask = captions != PADDING
        max_length = int(mask.sum(1).max())
        tokens_by_row = Packing.from_mask(mask[:, :max_length])
        tokens_by_item = Packing.from_group_indices(item_indices[tokens_by_row.group_indices], encoding.item_count)
        x = self.dropout(self._embed_tokens(self.shift_right(captions)[mask], tokens_by_row.slot_indices))
        for layer, keys, values in zip(self.layers, encoding.keys, encoding.values, strict=True):
            x = layer(x, tokens_by_row, tokens_by_item, Memory(keys, values, encoding.mask))
        return self.output(self.norm(x))

    def allocate_cache(self, encoding: TransformerEncoding, max_rows: int, max_steps: int) -> TransformerCache:
        return TransformerCache(encoding, max_rows, max_steps)

    def prefill_cache(self, cache: TransformerCache, encoding: TransformerEncoding) -> None:
        cache.reset_rows(encoding.item_count, self.device)
        cache.mask.write_rows(encoding.mask)
        for layer_cache, keys, values in zip(cache.layers, encoding.keys, encoding.values, strict=True):
            layer_cache.keys.clear_rows(encoding.item_count)
            layer_cache.values.clear_rows(encoding.item_count)
            layer_cache.cross_keys.write_rows(keys)
            layer_cache.cross_values.write_rows(values)

    def decode_step(self, cache: TransformerCache, previous_tokens: Tensor, position: Tensor) -> Tensor:
        tokens_by_row = Packing.from_shape(len(previous_tokens), 1, previous_tokens.device)
        x = self.dropout(self._embed_tokens(previous_tokens, position))
        for layer, layer_cache in zip(self.layers, cache.layers, strict=True):
            cross_memory = Memory(layer_cache.cross_keys.value, layer_cache.cross_values.value, cache.mask.value)
            x = layer(x, tokens_by_row, cache.rows_by_item, cross_memory, layer_cache, position)
        return self.output(self.norm(x))

    def compute_attention_weights(self, encoding: TransformerEncoding, captions: Tensor) -> Tensor:
        """Compute the mean cross-attention weights over the layers and their heads."""
        layer_weights = []

        def record_weights(attention: Attention, arguments: tuple[Tensor, Packing, Memory]) -> None:
            layer_weights.append(attention.compute_weights(*arguments))

        with ExitStack() as hooks:
            for layer in self.layers:
                hooks.enter_context(layer.cross_attention.register_forward_pre_hook(record_weights))
            self.compute_logits(encoding, captions, torch.arange(len(captions), device=captions.device))
        return torch.stack(layer_weights).mean(0).unflatten(0, captions.shape)

    def _embed_tokens(self, token_ids: Tensor, positions: Tensor) -> Tensor:
        embeddings = self.embed(token_ids) * self.embed.embedding_dim**0.5
        return add_sinusoidal_positions(embeddings, positions)


def _build_feedforward(settings: TransformerConfig) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(settings.hidden),
        nn.Linear(settings.hidden, settings.feedforward),
        nn.ReLU(inplace=True),
        nn.Dropout(settings.dropout),
        nn.Linear(settings.feedforward, settings.hidden),
    )
