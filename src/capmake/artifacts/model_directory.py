"""The model directory: all that captioning needs, except encoders from the Hub. Loading runs no code from it.

model.json               format version, decoding defaults, encoders' recipes, members' settings, files' checksums
weights-N.safetensors    the decoder of member N; a model that is not an ensemble has one member
vocabulary-N.json        its words or subwords, by id
frequencies.safetensors  the document frequency of each training n-gram, by its hash, for consensus decoding
stills.safetensors       for each video encoder, the training videos' mean vector, used as the features of an image
encoders/                copies of the encoders' weights that came from local files
"""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import safetensors.numpy

from capmake.artifacts.encoder_files import copy_encoder_files, resolve_encoder_files
from capmake.artifacts.integrity import add_checksums, verify_checksum, verify_tensor_file, verify_zero_runs
from capmake.artifacts.model_description import FORMAT, ModelDescription, read_description
from capmake.config.decoding import DecodingConfig
from capmake.errors import CapmakeError, summarize_exception
from capmake.text.subwords import load_tokenizer, save_tokenizer
from capmake.text.tokenizer import Tokenizer
from capmake.utils.files import write_atomically, write_json

DESCRIPTION_FILE = "model.json"
WEIGHTS_FILE = "weights-{}.safetensors"
VOCABULARY_FILE = "vocabulary-{}.json"
FREQUENCIES_FILE = "frequencies.safetensors"
IMAGE_FEATURES_FILE = "stills.safetensors"


class MemberFiles(NamedTuple):
    weights: Path
    vocabulary: Tokenizer


@dataclass(frozen=True)
class ModelDirectory:
    description: ModelDescription
    member_files: list[MemberFiles]  # in the order of `description.members`
    frequencies_path: Path
    image_features: dict[str, np.ndarray]  # by the recipe key of a video encoder
    # The files that `verify` checks: each has its SHA-256, or None in format 3. A member's weights that were replaced
    # after `read` are not listed.
    large_files: dict[Path, str | None] = field(default_factory=dict)

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Read and check the description, vocabularies and image features. `verify` checks the large files."""
        description, checksums = read_description(_get_required_file(directory, DESCRIPTION_FILE))
        description.encoders = [resolve_encoder_files(recipe, directory) for recipe in description.encoders]

        frequencies_path = _get_required_file(directory, FREQUENCIES_FILE)
        image_features_path = _get_required_file(directory, IMAGE_FEATURES_FILE)
        image_features = _read_image_features(image_features_path, checksums.pop(image_features_path, None))
        large_files: dict[Path, str | None] = {frequencies_path: None}
        member_files = []
        for index in range(len(description.members)):
            weights_path = _get_required_file(directory, WEIGHTS_FILE.format(index))
            vocabulary_path = _get_required_file(directory, VOCABULARY_FILE.format(index))
            if vocabulary_path in checksums:
                verify_checksum(vocabulary_path, checksums.pop(vocabulary_path))
            member_files.append(MemberFiles(weights_path, load_tokenizer(vocabulary_path)))
            large_files[weights_path] = None
        large_files.update(checksums)
        return cls(description, member_files, frequencies_path, image_features, large_files)

    def verify(self) -> None:
        """Check the weights, the frequencies and the encoders' files, and raise CapmakeError for a corrupt one."""
        for path, sha256 in self.large_files.items():
            if sha256 is None:
                verify_tensor_file(path)
            else:
                verify_checksum(path, sha256)

    def write(self, output_path: Path) -> None:
        """Write the model directory atomically, in the current format."""
        self.verify()  # or a corrupt source file would get a valid checksum
        with write_atomically(output_path) as temporary_path:
            temporary_path.mkdir()
            encoders = [copy_encoder_files(recipe, temporary_path) for recipe in self.description.encoders]
            shutil.copyfile(self.frequencies_path, temporary_path / FREQUENCIES_FILE)
            (temporary_path / IMAGE_FEATURES_FILE).write_bytes(safetensors.numpy.save(self.image_features))
            for index, files in enumerate(self.member_files):
                shutil.copyfile(files.weights, temporary_path / WEIGHTS_FILE.format(index))
                save_tokenizer(files.vocabulary, temporary_path / VOCABULARY_FILE.format(index))
            description = self.description.model_copy(update={"format": FORMAT, "encoders": encoders})
            values = add_checksums(description.model_dump(mode="json"), temporary_path)
            write_json(temporary_path / DESCRIPTION_FILE, values)


def combine_models(
    paths: Sequence[Path], weights: Sequence[float], decoding: DecodingConfig | None = None
) -> ModelDirectory:
    """Verify the model directories at `paths` and return their ensemble, with the first one's other settings.

    An encoder that several members use is listed once.
    """
    models = [ModelDirectory.read(path) for path in paths]
    members = []
    member_files = []
    recipes = {}
    image_features = {}
    for model, weight in zip(models, weights, strict=True):
        model.verify()
        member_files.extend(model.member_files)
        image_features.update(model.image_features)
        for recipe in model.description.encoders:
            recipes[recipe.key] = recipe
        for member in model.description.members:
            members.append(member.model_copy(update={"weight": member.weight * weight / sum(weights)}))

    for path, model in zip(paths, models, strict=True):
        for key, features in model.image_features.items():
            if not np.allclose(features, image_features[key]):
                raise CapmakeError(
                    f"{path} was trained on other videos than a later member, so their features for images differ"
                )

    first_description = models[0].description
    description = ModelDescription(
        max_words=max(model.description.max_words for model in models),
        decoding=decoding or first_description.decoding,
        bad_endings=first_description.bad_endings,
        tokeniser=first_description.tokeniser,
        encoders=list(recipes.values()),
        members=members,
    )
    return ModelDirectory(description, member_files, models[0].frequencies_path, image_features)


def _get_required_file(directory: Path, name: str) -> Path:
    path = directory / name
    if not path.is_file():
        raise CapmakeError(f"{directory} is not a model directory: it has no {name}")
    return path


def _read_image_features(path: Path, sha256: str | None) -> dict[str, np.ndarray]:
    """Read the features for images, verified by `sha256`, or by their content if it is None."""
    if sha256 is not None:
        verify_checksum(path, sha256)
    try:
        image_features = safetensors.numpy.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise CapmakeError(f"{path} is corrupt or unreadable: {summarize_exception(error)}") from None
    if sha256 is None:
        for features in image_features.values():
            verify_zero_runs(path, features)
    return image_features
