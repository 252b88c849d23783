"""The schema of a model directory's `model.json`, and its reader."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, field_serializer, model_validator

from capmake.artifacts.integrity import CHECKSUMS_KEY, read_checksums
from capmake.config.decoding import DecodingConfig
from capmake.config.metric_names import TokenizerName
from capmake.config.models import ModelConfig
from capmake.errors import CapmakeError, check_format, summarize_exception
from capmake.features.recipe import AnyRecipe
from capmake.utils.weights import read_config

FORMAT = 4
FORMAT_WITHOUT_CHECKSUMS = 3
PLUGIN_HINT = "Pass `--plugin FILE.py` to `capmake caption`, or import the plug-in before `capmake.load`."


class Member(BaseModel):
    name: str
    weight: float = 1
    model: ModelConfig
    encoders: list[str]  # recipe keys, in the order of the decoder's inputs
    feature_dims: list[int]
    training: dict[str, Any]  # informational; loading does not use it
    word_vectors_revision: str | None = None  # informational: the Hub commit of `model.word_vectors`


class ModelDescription(BaseModel):
    format: int = FORMAT
    max_words: int
    decoding: DecodingConfig
    bad_endings: list[str]
    tokeniser: TokenizerName = "ptb"
    encoders: list[AnyRecipe]
    members: list[Member]

    @field_serializer("decoding")
    def _serialize_decoding(self, decoding: DecodingConfig) -> dict[str, Any]:
        """Omit the settings of other searches."""
        return decoding.to_dict()

    @model_validator(mode="after")
    def _check_encoder_keys(self) -> Self:
        """Check that each member's encoders have a recipe. A key is a digest, so this detects an altered recipe."""
        keys = {recipe.key for recipe in self.encoders}
        for member in self.members:
            if not keys.issuperset(member.encoders):
                raise ValueError(f"the recipes under `encoders` are not those that {member.name} was trained with")
        return self


def read_description(path: Path) -> tuple[ModelDescription, dict[Path, str]]:
    """Return the description at `path`, and the other files' checksums, of which format 3 has none."""
    values = read_config(path)
    is_format_3 = values.get("format") == FORMAT_WITHOUT_CHECKSUMS
    if not is_format_3:
        check_format(values.get("format"), FORMAT, path)
    checksums = {}
    if not is_format_3 or CHECKSUMS_KEY in values:
        checksums = read_checksums(values, path)
    try:
        return ModelDescription.model_validate(values), checksums
    except CapmakeError as error:  # a decoder that is not registered
        raise CapmakeError(f"{path}: {error}. {PLUGIN_HINT}") from None
    except ValueError as error:
        raise CapmakeError(f"{path} is corrupt: {summarize_exception(error)}") from None
