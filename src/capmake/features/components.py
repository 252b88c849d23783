"""Build the registered encoder that a recipe names, and fingerprint a plug-in's code."""

from typing import TYPE_CHECKING

from capmake.errors import CapmakeError
from capmake.features.recipe import Recipe
from capmake.registry import ENCODERS
from capmake.utils.fingerprint import compute_plugin_code_fingerprint

if TYPE_CHECKING:
    from capmake.features.base import Encoder


def build_encoder(recipe: Recipe) -> "Encoder":
    """Build the encoder of `recipe`, frozen and on the CPU. A plug-in must have the code that the recipe records."""
    if recipe.architecture not in ENCODERS:
        raise CapmakeError(
            f"The encoder {recipe.architecture!r} is not registered. Load or install the plug-in that registers it. "
            f"The registered encoders are {', '.join(ENCODERS.list_names())}."
        )
    component = ENCODERS.get_component(recipe.architecture)
    fingerprint = compute_plugin_fingerprint(recipe.architecture)
    if fingerprint != recipe.code_fingerprint:
        raise CapmakeError(
            f"The code of the encoder {recipe.architecture!r} in {component.module_name} has changed since the "
            "training features were extracted. Restore that version of the plug-in, or run the study again."
        )
    encoder: Encoder = component.load_class()(recipe)
    return encoder.eval().requires_grad_(False)


def compute_plugin_fingerprint(architecture: str) -> str | None:
    """Return the code digest of a plug-in encoder, or None for a built-in one."""
    component = ENCODERS.get_component(architecture)
    if component.module_name.partition(".")[0] == "capmake":
        return None
    return compute_plugin_code_fingerprint(component)
