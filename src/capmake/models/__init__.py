"""The decoder architectures. `capmake.models.decoder` defines their contract."""

from collections.abc import Callable, Sequence

from capmake.config.models import ModelConfig
from capmake.models.decoder import Decoder
from capmake.registry import DECODERS
from capmake.text.tokenizer import SpecialIds
from capmake.text.vocabulary import WordTokenizer


def build_decoder(
    settings: ModelConfig,
    feature_dims: Sequence[int],
    vocabulary_size: int,
    special_ids: SpecialIds = WordTokenizer.special_ids,
) -> Decoder:
    """Build the decoder that `settings` names, with random weights, for a tokenizer of that size and those ids."""
    decoder_class: Callable[..., Decoder] = DECODERS.get_component(settings.architecture).load_class()
    decoder = decoder_class(settings, feature_dims, vocabulary_size)
    decoder.special_ids = special_ids
    return decoder
