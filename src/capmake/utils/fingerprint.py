"""Fingerprint a stage's code: the import closure of its entry module, and of the components that it selects.

A fingerprint changes with what the code does. It does not depend on comments, docstrings, layout, the installation
directory or the Python version. No module is imported to compute it.
"""

import ast
import hashlib
import importlib.util
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from capmake.errors import CapmakeError
from capmake.registry import Component
from capmake.utils.files import compute_digest, compute_file_digest
from capmake.utils.package_paths import PACKAGE_DIRECTORY

ImportStatement = ast.Import | ast.ImportFrom


class ModuleSummary(NamedTuple):
    code_digest: str
    imports: list[str]  # names of capmake modules, and of a plug-in's own modules


def compute_code_fingerprint(entry_module: str, components: Collection[Component] = ()) -> str:
    """Return a digest of the modules that `entry_module` and `components` reach, and of their `templates`."""
    digests = {}
    for module in find_import_closure(entry_module, components):
        digests[module] = _summarize_module(module).code_digest
    for package in {module.rpartition(".")[0] for module in digests if module.startswith("capmake.")}:
        for path in _get_source_path(package).parent.glob("templates/*"):
            digests[f"{package}/{path.name}"] = compute_file_digest(path)
    return compute_digest(digests)


def compute_plugin_code_fingerprint(component: Component) -> str:
    """Return a digest of a plug-in's own modules. It excludes capmake's, so an upgrade does not change it."""
    digests = []
    for module in find_import_closure(component.module_name):
        if not module.startswith("capmake."):
            digests.append(_summarize_module(module).code_digest)
    return compute_digest(sorted(digests))


def find_import_closure(entry_module: str, components: Collection[Component] = ()) -> set[str]:
    """Return these modules and their transitive imports from capmake or a plug-in, including those in functions."""
    closure = {entry_module}
    for component in components:
        closure.add(component.module_name)
        if isinstance(component.config, type):
            closure.add(component.config.__module__)
        elif component.config:
            closure.add(component.config.partition(":")[0])
    pending = list(closure)
    while pending:
        imports = set(_summarize_module(pending.pop()).imports)
        pending.extend(imports - closure)
        closure |= imports
    return closure


def summarize_source(source: str | bytes, package: str = "", root: Path | None = None) -> ModuleSummary:
    """Hash the syntax tree of `source`, and list the capmake modules that it imports.

    For a plug-in, also list the modules below `root`, its entry of `sys.path`. Relative imports start at `package`.
    """
    tokens: list[str] = []
    statements: list[ImportStatement] = []
    _serialize_node(ast.parse(source), tokens, statements)
    code_digest = hashlib.sha256("\n".join(tokens).encode()).hexdigest()
    imports = []
    for statement in statements:
        for name in _list_imported_names(statement, package):
            if name.startswith("capmake."):
                imports.append(_resolve_capmake_module(name))
            elif root and _is_plugin_module(name, package, root):
                imports.extend(_list_existing_modules(name, root))
    return ModuleSummary(code_digest, imports)


def _summarize_module(module: str) -> ModuleSummary:
    if module.partition(".")[0] == "capmake":
        return _summarize_capmake_module(module)
    root = _find_root_directory(module)
    if root is None or not _get_source_path(module, root).is_file():
        raise CapmakeError(f"The source file of the plug-in module {module} was not found")
    path = _get_source_path(module, root)
    package = ".".join(path.parent.relative_to(root).parts)
    return summarize_source(path.read_bytes(), package, root)


@cache
def _summarize_capmake_module(module: str) -> ModuleSummary:
    return summarize_source(_get_source_path(module).read_bytes())


@cache
def _get_source_path(module: str, root: Path = PACKAGE_DIRECTORY.parent) -> Path:
    path = root.joinpath(*module.split("."))
    if (path / "__init__.py").is_file():
        return path / "__init__.py"
    return path.with_suffix(".py")


def _find_root_directory(module: str) -> Path | None:
    """Return the directory that contains the top-level package of `module`, without importing it."""
    try:
        spec = importlib.util.find_spec(module.partition(".")[0])
    except ValueError:  # an imported module without a spec, such as `__main__`
        return None
    if spec and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations))).parent
    if spec and spec.origin and spec.has_location:
        return Path(spec.origin).parent
    return None


def _is_plugin_module(name: str, package: str, root: Path) -> bool:
    """Return whether `name` is in the plug-in's top-level package, or beside a plug-in that is not installed."""
    top_level_name = name.partition(".")[0]
    if top_level_name == package.partition(".")[0]:
        return True
    is_installed = root.name in ("site-packages", "dist-packages")
    return not is_installed and top_level_name != "capmake" and _find_root_directory(name) == root


def _list_existing_modules(name: str, root: Path) -> Iterator[str]:
    """Yield each prefix of the dotted `name` that has a source file below `root`."""
    while name:
        if _get_source_path(name, root).is_file():
            yield name
        name = name.rpartition(".")[0]


def _serialize_node(node: Any, tokens: list[str], imports: list[ImportStatement]) -> None:
    """Append to `tokens` and `imports`. `ast.dump` and `ast.unparse` differ between Python versions."""
    if isinstance(node, list):
        for child in node:
            _serialize_node(child, tokens, imports)
    elif not isinstance(node, ast.AST):
        tokens.append(ascii(node))
    elif not _is_inert(node):
        if isinstance(node, ImportStatement):
            imports.append(node)
        if isinstance(node, ast.JoinedStr):  # early 3.12 releases put empty strings into a format specification
            node.values = [part for part in node.values if getattr(part, "value", None) != ""]
        tokens.append(type(node).__name__)
        for field, value in ast.iter_fields(node):
            if value or isinstance(node, ast.Constant):  # a field that a later version adds is empty in older code
                tokens.append(field)
                _serialize_node(value, tokens, imports)
        tokens.append(")")


def _is_inert(node: ast.AST) -> bool:
    """Return whether `node` is a docstring or an `if TYPE_CHECKING` block, neither of which runs."""
    match node:
        case ast.Expr(value=ast.Constant()) | ast.If(test=ast.Name(id="TYPE_CHECKING"), orelse=[]):
            return True
    return False


def _list_imported_names(statement: ImportStatement, package: str) -> list[str]:
    """Return the absolute dotted name of each module or attribute that `statement` imports."""
    prefix = ""
    if isinstance(statement, ast.ImportFrom):
        if statement.level > len(package.split(".")) or (statement.level and not package):
            return []  # an invalid relative import, which the plug-in may catch
        relative_name = "." * statement.level + (statement.module or "")
        prefix = importlib.util.resolve_name(relative_name, package) + "."
    return [prefix + alias.name for alias in statement.names]


def _resolve_capmake_module(name: str) -> str:
    """Return `name` if it is a module, or else the module that has it as an attribute."""
    parent, _, last_part = name.rpartition(".")
    if _get_source_path(name).is_file() and last_part.islower():  # macOS would find image.py for `Image`
        return name
    return parent
