"""capmake: from captioned images and videos to trained captioning models and one report."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from capmake import media
    from capmake.inference.captioner import load
    from capmake.metrics.api import compare, score

__version__ = "0.1.0"
__all__ = ["compare", "load", "media", "score"]

_DEFINING_MODULES = {
    "load": "capmake.inference.captioner",
    "score": "capmake.metrics.api",
    "compare": "capmake.metrics.api",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that scoring does not import PyTorch and training does not import PyAV."""
    if name == "media":
        return import_module("capmake.media")
    if name in _DEFINING_MODULES:
        return getattr(import_module(_DEFINING_MODULES[name]), name)
    raise AttributeError(f"module 'capmake' has no attribute {name!r}")
