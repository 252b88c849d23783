"""GPT-2 as a decoder. Its blocks are Transformer decoder layers without cross-attention, so they load into those.

The added cross-attention is initialized to output zero, so training starts from exactly the language model.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from capmake.config.models import LanguageModelConfig, TransformerConfig
from capmake.models.decoder import InitializationInputs
from capmake.models.transformer import TransformerDecoder
from capmake.text.subwords import SubwordTokenizer
from capmake.utils.state_dict import read_weights
from capmake.utils.weights import AUTO, find_verified_weights

# From a module's name in a GPT-2 block to its name in a `DecoderLayer`.
GPT2_MODULE_NAMES = {
    "ln_1": "norm",
    "attn.c_proj": "attention.output",
    "ln_2": "feedforward.0",
    "mlp.c_fc": "feedforward.1",
    "mlp.c_proj": "feedforward.4",
}
FUSED_ATTENTION_NAMES = ("attention.query", "attention.key", "attention.value")  # the thirds of `attn.c_attn`


class LanguageModelDecoder(TransformerDecoder):
    def __init__(self, settings: LanguageModelConfig, feature_dims: Sequence[int], vocabulary_size: int) -> None:
        assert settings.shape, "the train stage reads `shape` from the language model's files"
        shared_settings = settings.model_dump(include={"dropout", "feature_dropout", "token_positions"})
        transformer_settings = TransformerConfig(**shared_settings, encoder_layers=0).model_copy(update=settings.shape)
        super().__init__(transformer_settings, feature_dims, vocabulary_size)
        self.positions = nn.Embedding(settings.shape["positions"], transformer_settings.hidden)
        pretrained_parts: list[nn.Module | Tensor] = [self.embed, self.positions, self.output.weight]
        for layer in self.layers:
            layer.feedforward[2] = nn.GELU("tanh")
            nn.init.zeros_(layer.cross_attention.output.weight)
            nn.init.zeros_(layer.cross_attention.output.bias)
            pretrained_parts += [layer.attention, layer.feedforward[1:]]
        for part in pretrained_parts:
            part.requires_grad_(not settings.freeze)

    def initialize_weights(self, inputs: InitializationInputs) -> None:
        assert isinstance(inputs.tokenizer, SubwordTokenizer), "a language model is trained on its subwords"
        source = inputs.tokenizer.source
        state = read_weights(find_verified_weights(source.weights, AUTO, source.sha256))
        self.load_pretrained(state, source.end, list(source.pieces))

    @torch.no_grad()
    def load_pretrained(self, state: Mapping[str, Tensor], end_id: int, subword_ids: Sequence[int]) -> None:
        """Load GPT-2's `state`. `end_id` and `subword_ids` are its ids of the vocabulary's end token and subwords."""
        state = {key.removeprefix("transformer."): value for key, value in state.items()}
        embeddings = state["wte.weight"][[end_id, end_id, *subword_ids]]  # in the order of `SubwordTokenizer`
        embeddings[self.special_ids.unknown] = embeddings.mean(0)
        self.embed.weight.copy_(embeddings)
        # Centering leaves the softmax unchanged, and avoids logits near -100, which bf16 represents coarsely.
        self.output.weight.copy_(embeddings - embeddings.mean(0))
        self.output.bias.zero_()
        self.positions.weight.copy_(state["wpe.weight"])
        for parameter_name in ("weight", "bias"):
            self.norm.get_parameter(parameter_name).copy_(state[f"ln_f.{parameter_name}"])
            for index, layer in enumerate(self.layers):
                _load_block(layer, state, f"h.{index}", parameter_name)

    def _embed_tokens(self, token_ids: Tensor, positions: Tensor) -> Tensor:
        return self.embed(token_ids) + self.positions(positions)


def _load_block(layer: nn.Module, state: Mapping[str, Tensor], prefix: str, parameter_name: str) -> None:
    """Copy the weights or the biases of the GPT-2 block `prefix`, whose matrices are stored transposed."""
    for gpt2_name, name in GPT2_MODULE_NAMES.items():
        value = state[f"{prefix}.{gpt2_name}.{parameter_name}"].t()
        layer.get_parameter(f"{name}.{parameter_name}").copy_(value)
    fused = state[f"{prefix}.attn.c_attn.{parameter_name}"].t()
    for name, value in zip(FUSED_ATTENTION_NAMES, fused.chunk(3), strict=True):
        layer.get_parameter(f"{name}.{parameter_name}").copy_(value)
