"""Settings and registration of the built-in decoders. The default sizes are those of the papers."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from capmake.config.section import ConfigSection, Fraction
from capmake.errors import CapmakeError, format_unknown_choice
from capmake.registry import DECODERS

DEFAULT_ARCHITECTURE = "lstm"

Dimension = Annotated[int, Field(ge=1, le=16_384)]


class DecoderConfig(ConfigSection):
    """The base class of a decoder's settings."""

    architecture: str  # the decoder's name in the registry

    @property
    def size(self) -> str:
        """The dimensions, as the report shows them."""
        values = self.model_dump(exclude={"architecture"})
        return ", ".join(f"{key} {value}" for key, value in values.items()) or "fixed size"

    def provides(self, capability: str) -> bool:
        """Return whether the decoder was registered with `capability`, such as "attention_maps"."""
        return capability in DECODERS.get_component(self.architecture).provides


class LSTMConfig(DecoderConfig):
    architecture: Literal["lstm"] = "lstm"
    """An LSTM on mean-pooled features; the default"""
    embedding: Dimension = 512
    """Word embedding dimension"""
    hidden: Dimension = 1024
    """Hidden state dimension"""
    layers: int = Field(2, ge=1, le=64)
    """Number of LSTM layers"""
    dropout: Fraction = 0.5
    """Dropout on the features and between layers"""
    unigram_bias: bool = False
    """Initialize the output bias to the tokens' log-frequencies in the training captions"""

    @property
    def size(self) -> str:
        return f"{self.layers} × {self.hidden}"


class AttentionLSTMConfig(DecoderConfig):
    architecture: Literal["attention_lstm"] = "attention_lstm"
    """An LSTM with attention over the feature tokens (att2in2)"""
    embedding: Dimension = 512
    """Word embedding dimension"""
    hidden: Dimension = 512
    """Hidden state dimension"""
    attention: Dimension = 512
    """Dimension of the attention layer"""
    dropout: Fraction = 0.5
    """Dropout on the feature tokens, word embeddings and hidden state"""
    token_positions: bool = False
    """Add positional encodings to the feature tokens, so that the order of frames or grid cells matters"""
    unigram_bias: bool = True
    """Initialize the output bias to the tokens' log-frequencies in the training captions"""

    @property
    def size(self) -> str:
        return f"{self.hidden}"


class TransformerConfig(DecoderConfig):
    architecture: Literal["transformer"] = "transformer"
    """An encoder-decoder transformer. The defaults are base; huge is `hidden: 1024, feedforward: 4096`"""
    hidden: Dimension = 512
    """Model dimension"""
    feedforward: int = Field(2048, ge=1, le=65_536)
    """Inner dimension of the feed-forward layers"""
    heads: int = Field(8, ge=1, le=256)
    """Number of attention heads"""
    layers: int = Field(6, ge=1, le=64)
    """Number of decoder layers"""
    encoder_layers: int = Field(6, ge=0, le=64)
    """Number of encoder layers over the feature tokens"""
    dropout: Fraction = 0.1
    """Dropout in every layer"""
    feature_dropout: Fraction = 0.5
    """Dropout on the projected feature tokens"""
    token_positions: bool = False
    """Add positional encodings to the feature tokens, so that the order of frames or grid cells matters"""
    unigram_bias: bool = True
    """Initialize the output bias to the tokens' log-frequencies in the training captions"""
    tied: bool = False
    """Tie the word embeddings to the output layer"""
    word_vectors: str | None = Field(None, min_length=1)
    """A GPT-2's `repository[@revision]` or directory. It initializes the embeddings, which helps with few captions"""

    @model_validator(mode="after")
    def _check_head_count(self) -> Self:
        if self.hidden % self.heads:
            raise ValueError(f"{self.heads} `heads` do not divide `hidden` {self.hidden}")
        return self

    @property
    def size(self) -> str:
        return f"({self.encoder_layers} + {self.layers}) × {self.hidden}"


class LanguageModelConfig(DecoderConfig):
    architecture: Literal["language_model"] = "language_model"
    """A pretrained GPT-2 with its own subwords. Lengths, rewards and constraints still count words"""
    weights: str = Field("distilbert/distilgpt2", min_length=1)
    """A `repository[@revision]` or directory with GPT-2's architecture and a `tokenizer.json`"""
    freeze: bool = True
    """Train only the new cross-attention, the layer norms and the output bias. Without it, use a `rate` near 1e-4"""
    dropout: Fraction = 0.1
    """Dropout in every layer"""
    feature_dropout: Fraction = 0.1
    """Dropout on the projected feature tokens"""
    token_positions: bool = False
    """Add positional encodings to the feature tokens, so that the order of frames or grid cells matters"""
    shape: dict[str, int] | None = None
    """Read from the language model's files; setting it is an error"""

    @property
    def size(self) -> str:
        return self.weights


def get_decoder_config_class(architecture: object) -> type[DecoderConfig]:
    """Return the config class of a registered `architecture`, or raise CapmakeError."""
    if not isinstance(architecture, str) or architecture not in DECODERS:
        message = format_unknown_choice("architecture", architecture, DECODERS.list_names())
        raise CapmakeError(f"{message}, or load the plug-in that registers it")
    config_class = DECODERS.get_component(architecture).load_config_class() or DecoderConfig
    if not issubclass(config_class, DecoderConfig):
        raise CapmakeError(f"the config class of the decoder {architecture!r} must subclass {__name__}.DecoderConfig")
    return config_class


def validate_decoder_config(values: object) -> object:
    """Validate a dict of `values` with the config class of its `architecture`. Pass other types through."""
    if not isinstance(values, dict):
        return values
    architecture = values.get("architecture", DEFAULT_ARCHITECTURE)
    return get_decoder_config_class(architecture).model_validate(values)


# The type of a pydantic field that holds the settings of any registered decoder.
ModelConfig = Annotated[SerializeAsAny[DecoderConfig], BeforeValidator(validate_decoder_config)]

DECODERS.register("lstm", "capmake.models.lstm:LSTMDecoder", label="LSTM", config=LSTMConfig)
DECODERS.register(
    "attention_lstm",
    "capmake.models.attention_lstm:AttentionLSTMDecoder",
    label="Attention LSTM",
    config=AttentionLSTMConfig,
    provides=["attention_maps"],
)
DECODERS.register(
    "transformer",
    "capmake.models.transformer:TransformerDecoder",
    label="Transformer",
    config=TransformerConfig,
    provides=["attention_maps"],
)
DECODERS.register(
    "language_model",
    "capmake.models.language_model:LanguageModelDecoder",
    label="Language model",
    config=LanguageModelConfig,
    provides=["attention_maps", "pretrained_weights", "subwords"],
)
