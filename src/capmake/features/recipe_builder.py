"""Build a recipe from an encoder's settings, by resolving and hashing its files."""

from pathlib import Path
from typing import Any

from capmake.config.encoders import EncoderConfig, ImportedFeaturesConfig
from capmake.errors import CapmakeError
from capmake.features.components import compute_plugin_fingerprint
from capmake.features.recipe import AnyRecipe, ImportRecipe, Recipe, list_array_files
from capmake.utils.files import compute_digest, compute_file_digest
from capmake.utils.revisions import pin_weights, split_pinned_name
from capmake.utils.weights import AUTO, DETR, compute_configs_digest, find_weights


def make_recipe(encoder: EncoderConfig | ImportedFeaturesConfig, results_directory: Path | None = None) -> AnyRecipe:
    """Resolve and hash the encoder's files. Hub models get the revisions that are pinned in `results_directory`."""
    if isinstance(encoder, ImportedFeaturesConfig):
        return _make_import_recipe(encoder)
    fields = encoder.model_dump()
    fields.update(_resolve_weights(encoder, results_directory))
    fields["code_fingerprint"] = compute_plugin_fingerprint(encoder.architecture)
    if encoder.tokens == "regions":
        detector = pin_weights(encoder.detector, DETR, results_directory)
        fields["detector"], fields["detector_revision"] = split_pinned_name(detector)
        fields["detector_sha256"] = compute_file_digest(find_weights(detector, DETR))
    return Recipe(**fields)


def _resolve_weights(encoder: EncoderConfig, results_directory: Path | None) -> dict[str, Any]:
    """Return the recipe fields that are derived from `encoder.weights`."""
    if not encoder.weights:
        return {"sha256": ""}
    pinned_name = pin_weights(encoder.weights, encoder.architecture, results_directory)
    weights_path = find_weights(pinned_name, encoder.architecture)
    fields: dict[str, Any] = {"sha256": compute_file_digest(weights_path)}
    fields["weights"], fields["revision"] = split_pinned_name(pinned_name)
    if encoder.architecture == AUTO:
        from capmake.features.processors import measure_version_2  # it loads PyTorch, and the Snakefile imports this

        fields["configs_digest"] = compute_configs_digest(pinned_name)
        measured = measure_version_2(weights_path.parent, encoder.size, encoder.crop)
        if measured:
            fields.update(preprocessing=2, measured_preprocessing=measured)
    return fields


def _make_import_recipe(config: ImportedFeaturesConfig) -> ImportRecipe:
    digests = {}
    for dataset, paths in config.files.items():
        digests[dataset] = list(map(_compute_content_digest, paths))
    return ImportRecipe(**config.model_dump(), content=compute_digest(digests))


def _compute_content_digest(path: Path) -> str:
    try:
        if path.is_dir():
            files = map(Path, list_array_files(path))
            return compute_digest([(file.name, compute_file_digest(file)) for file in files])
        return compute_file_digest(path)
    except OSError as error:
        raise CapmakeError(f"The features to import cannot be read. {error.filename}: {error.strerror}") from None
