"""Which code a stage's fingerprint covers, and what changes it."""

import subprocess
import sys

import pytest

from capmake.artifacts.run_directory import TRAINING_MODULE
from capmake.registry import DECODERS, Component
from capmake.utils.fingerprint import find_import_closure, summarize_source

SOURCE = '''
"""Module."""
from capmake import media
from capmake.errors import CapmakeError

class Box[T](Base, flag=True):
    size: int = 0
    """A setting's description."""

    def describe(self, *, empty="", missing=None):
        import capmake.utils.files
        return f"{self.size!r:>{width}} é", {**extra}, [x async for x in self if not x], 1e-3, b"a"
'''


def test_digest_ignores_comments_docstrings_and_layout():
    expected = summarize_source("def f(x):\n    return x + 1").code_digest
    source = '"""Module."""\nif TYPE_CHECKING:\n    import a\ndef f(x):\n    """Add."""\n    return (x  +  1)  # one'
    assert summarize_source(source).code_digest == expected


def test_digest_distinguishes_programs():
    sources = ["x = 0", "x = False", "x = None", "x = ''", "x = 0.0", "x = [a, [b]]", "x = [[a], b]", "x = [[a, b]]"]
    sources += [
        "if a:\n  b\n  c",
        "if a:\n  b\nc",
        "if a:\n  b\nelse:\n  c",
        "x[a:]",
        "x[:a]",
        "{**a, b: c}",
        "{b: a, **c}",
    ]
    assert len({summarize_source(source).code_digest for source in sources}) == len(sources)


def test_digest_is_the_value_that_python_3_12_to_3_15_give():
    assert summarize_source(SOURCE).code_digest[:16] == "916cdfe43e16cc7e"


def test_imports_resolve_to_modules():
    assert summarize_source(SOURCE).imports == ["capmake.media", "capmake.errors", "capmake.utils.files"]


def test_plugin_closure_has_its_local_imports_and_no_library(tmp_path, monkeypatch):
    (tmp_path / "sample_package").mkdir()
    (tmp_path / "sample_package/__init__.py").touch()
    (tmp_path / "sample_package/metric.py").write_text("import json, yaml, sample_sibling\nfrom .helper import score")
    (tmp_path / "sample_package/helper.py").touch()
    (tmp_path / "sample_sibling.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    component = Component("sample", "sample_package.metric:Sample", "Sample", None, frozenset(), frozenset())
    expected = {"capmake.errors", "sample_package", "sample_package.metric", "sample_package.helper", "sample_sibling"}
    assert find_import_closure("capmake.errors", [component]) == expected


def test_training_closure_has_every_module_that_training_loads():
    script = f"import sys, {TRAINING_MODULE}; print(*[name for name in sys.modules if name.startswith('capmake.')])"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    packages = {name.rpartition(".")[0] for name in loaded}
    assert {"capmake.utils.state_dict", "capmake.backends.device"} <= loaded
    assert loaded - packages <= find_import_closure(TRAINING_MODULE)


@pytest.mark.parametrize(
    ("architecture", "expected"),
    [("lstm", {"lstm"}), ("transformer", {"transformer"}), ("language_model", {"language_model", "transformer"})],
)
def test_training_closure_has_only_the_selected_decoder(architecture, expected):
    closure = find_import_closure(TRAINING_MODULE, [DECODERS.get_component(architecture)])
    decoders = ["lstm", "attention_lstm", "transformer", "language_model"]
    assert {name for name in decoders if f"capmake.models.{name}" in closure} == expected


@pytest.mark.parametrize(
    ("entry_module", "absent_prefixes"),
    [
        (
            TRAINING_MODULE,
            ("capmake.report", "capmake.media", "capmake.data.readers.formats"),
        ),
        ("capmake.stages.features", ("capmake.report", "capmake.models", "capmake.training")),
    ],
)
def test_closure_excludes_unrelated_packages(entry_module, absent_prefixes):
    closure = find_import_closure(entry_module)
    assert [module for module in closure if module.startswith(absent_prefixes)] == []
