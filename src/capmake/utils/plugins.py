"""Import plug-ins, which register their components in `capmake.registry` as they are imported."""

import importlib
import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path

from capmake.errors import CapmakeError

_loaded_files: dict[str, Path] = {}  # by module name


def load_plugins(names: Iterable[str | Path]) -> None:
    """Import each of `names` once. A name is a module's, or the path of a `.py` file.

    A file becomes the module named after its stem. Its directory, or the working directory for a module name, is
    appended to `sys.path`, so that it can import its siblings and a spawned process can unpickle its classes.
    """
    file_paths: dict[str, Path] = {}
    for name in map(str, names):
        if not name.endswith(".py"):
            _import_module(name)
            continue
        path = Path(name).expanduser().resolve()
        if file_paths.setdefault(path.stem, path) != path:
            raise CapmakeError(f"The plug-ins {file_paths[path.stem]} and {path} have one module name. Rename one.")
        _import_file(path)


def _import_module(name: str) -> None:
    if not all(part.isidentifier() for part in name.split(".")):
        raise CapmakeError(f"The plug-in {name!r} is neither a module name nor a .py file")
    _append_search_path(Path.cwd())
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):  # the plug-in exists, and one of its imports is missing
            raise
        raise CapmakeError(f"The plug-in module {name} is neither installed nor in {Path.cwd()}") from None


def _import_file(path: Path) -> None:
    module_name = path.stem
    if not path.is_file():
        raise CapmakeError(f"The plug-in file {path} does not exist")
    if not module_name.isidentifier():
        raise CapmakeError(f"The name of the plug-in file {path} is not a Python identifier. Rename the file.")
    if module_name not in _loaded_files:
        _check_module_name_is_free(path)
    _append_search_path(path.parent)
    loaded_path = getattr(sys.modules.get(module_name), "__file__", None)
    if loaded_path and Path(loaded_path).resolve() == path:
        return

    spec = importlib.util.spec_from_file_location(module_name, path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules[module_name] = module
    _loaded_files[module_name] = path
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[module_name]
        raise


def _check_module_name_is_free(path: Path) -> None:
    """Raise CapmakeError if the plug-in file `path` would shadow another module."""
    if path.stem != "__main__":
        spec = importlib.util.find_spec(path.stem)
        if spec is None or spec.origin is None or Path(spec.origin).resolve() == path:
            return
    raise CapmakeError(f"The plug-in file {path} has the name of the existing module {path.stem}. Rename the file.")


def _append_search_path(directory: Path) -> None:
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
    importlib.invalidate_caches()
