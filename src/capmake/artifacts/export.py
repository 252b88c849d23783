"""Describe one epoch of a run as a model directory."""

from pathlib import Path

from capmake.artifacts.model_description import Member, ModelDescription
from capmake.artifacts.model_directory import MemberFiles, ModelDirectory
from capmake.artifacts.run_record import RunRecord
from capmake.config.decoding import DecodingConfig
from capmake.features.store import StoredFeatures
from capmake.text.tokenizer import Tokenizer


def build_model_directory(
    name: str,
    record: RunRecord,
    epoch: int,
    vocabulary: Tokenizer,
    frequencies_path: Path,
    stores: list[StoredFeatures],
    decoding: DecodingConfig,
    bad_endings: list[str],
) -> ModelDirectory:
    """Describe `epoch` of the run in `record` as a model directory, without writing it."""
    member = Member(
        name=name,
        model=record.settings.model,
        encoders=[store.recipe.key for store in stores],
        feature_dims=[store.dim for store in stores],
        training={"settings": record.settings.model_dump(), "exported": record.get_metrics(epoch)},
    )
    description = ModelDescription(
        max_words=record.settings.max_words,
        decoding=decoding,
        bad_endings=bad_endings,
        encoders=[store.recipe for store in stores],
        members=[member],
    )
    image_features = {}
    for store in stores:
        if store.image_features is not None:
            image_features[store.recipe.key] = store.image_features
    return ModelDirectory(
        description,
        [MemberFiles(record.get_verified_weights_path(epoch), vocabulary)],
        frequencies_path,
        image_features,
    )
