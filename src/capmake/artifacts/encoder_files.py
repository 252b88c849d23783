"""Copy encoders' local weights into a model directory, and resolve their paths there."""

import shutil
from pathlib import Path

from capmake.features.recipe import AnyRecipe, Recipe
from capmake.utils.weights import AUTO, get_local_path, list_encoder_configs

ENCODERS_PREFIX = "./encoders/"


def copy_encoder_files(recipe: AnyRecipe, directory: Path) -> AnyRecipe:
    """Copy the local weights of `recipe` into the model `directory`, and return a recipe with relative paths."""
    if not isinstance(recipe, Recipe):
        return recipe
    relative_paths = {}
    for field_name, source_paths in _list_local_files(recipe).items():
        relative_path = f"{ENCODERS_PREFIX}{recipe.key}/{field_name}"
        (directory / relative_path).mkdir(parents=True)
        for source_path in source_paths:
            shutil.copyfile(source_path, directory / relative_path / source_path.name)
        if len(source_paths) == 1:
            relative_path += f"/{source_paths[0].name}"
        relative_paths[field_name] = relative_path
    return recipe.model_copy(update=relative_paths)


def resolve_encoder_files(recipe: AnyRecipe, directory: Path) -> AnyRecipe:
    """Return `recipe` with absolute paths for the weights that are inside the model `directory`."""
    absolute_paths = {}
    for field_name, location in recipe.model_dump(include={"weights", "detector"}).items():
        if location.startswith(ENCODERS_PREFIX):
            absolute_paths[field_name] = str(directory.absolute() / location)
    return recipe.model_copy(update=absolute_paths)


def _list_local_files(recipe: Recipe) -> dict[str, list[Path]]:
    """Return the files that are not on the Hub, by the field of `recipe` that names them."""
    paths = {}
    if get_local_path(recipe.weights):
        paths["weights"] = [recipe.find_weights_file()]
        if recipe.architecture == AUTO:
            paths["weights"].extend(list_encoder_configs(recipe.weights))
    if recipe.tokens == "regions" and get_local_path(recipe.detector):
        paths["detector"] = [recipe.find_detector_file()]
    return paths
