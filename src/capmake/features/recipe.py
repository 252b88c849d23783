"""An encoder's recipe: its settings and the checksums of its files, which together determine its features."""

import os
from pathlib import Path
from typing import Literal, Self

from pydantic import TypeAdapter, model_validator

from capmake.config.encoders import ArchitectureName, EncoderConfig, ImportedFeaturesConfig
from capmake.errors import CapmakeError
from capmake.features.keys import compute_feature_key
from capmake.features.preprocessing import Preprocessing
from capmake.utils.hub import join_revision
from capmake.utils.weights import AUTO, DETR, find_verified_weights, list_local_files

ARRAY_SUFFIXES = (".npz", ".npy")


class Recipe(EncoderConfig):
    architecture: ArchitectureName = AUTO  # it need not be registered, since reading stored features runs no encoder
    sha256: str  # of the weights; empty for an encoder without weights
    configs_digest: str | None = None
    detector_sha256: str | None = None
    code_fingerprint: str | None = None  # of a plug-in; None for a built-in encoder
    revision: str | None = None  # the commit of `weights` on the Hub; None for local files and in earlier recipes
    detector_revision: str | None = None
    # Add a version for any change that alters features for the same settings, and keep the earlier ones working.
    # A recipe has the lowest version that gives the correct pixels, so that its stored features stay valid.
    preprocessing: Literal[1, 2] = 1
    measured_preprocessing: Preprocessing | None = None  # the parameters of version 2

    @model_validator(mode="after")
    def _check_preprocessing(self) -> Self:
        if (self.preprocessing == 2) != (self.measured_preprocessing is not None):
            raise ValueError("`preprocessing: 2` and `measured_preprocessing` require each other")
        return self

    @property
    def key(self) -> str:
        """The name of the recipe's directory in the store."""
        return compute_feature_key(self)

    def find_weights_file(self) -> Path:
        """Return the verified weights. Under `auto`, the verified config files are in the same directory."""
        if not self.weights:
            raise CapmakeError(f"The encoder {self.architecture!r} needs `weights`")
        name = join_revision(self.weights, self.revision)
        return find_verified_weights(name, self.architecture, self.sha256, self.configs_digest)

    def find_detector_file(self) -> Path:
        """Return the detector's verified weights."""
        return find_verified_weights(join_revision(self.detector, self.detector_revision), DETR, self.detector_sha256)


class ImportRecipe(ImportedFeaturesConfig):
    content: str  # a digest of the files

    @property
    def key(self) -> str:
        """The name of the recipe's directory in the store."""
        return f"imported-{self.width}-{self.match}-{self.content}"


AnyRecipe = Recipe | ImportRecipe
RECIPES: TypeAdapter[AnyRecipe] = TypeAdapter(AnyRecipe)


def list_user_files(encoder: EncoderConfig | ImportedFeaturesConfig) -> list[str]:
    """Return the local files that the recipe of `encoder` depends on."""
    if isinstance(encoder, EncoderConfig):
        return list_local_files(encoder.weights) + list_local_files(encoder.detector)
    files = []
    for path in encoder.list_source_paths():
        if path.is_dir():
            files.extend(list_array_files(path))
        else:
            files.append(str(path))
    return files


def list_array_files(directory: Path) -> list[str]:
    """Return the NumPy files in `directory` that are not hidden. They are strings, since there may be millions."""
    files = []
    for name in sorted(os.listdir(directory)):  # noqa: PTH208
        if name.lower().endswith(ARRAY_SUFFIXES) and not name.startswith("."):
            files.append(f"{directory}/{name}")
    return files
