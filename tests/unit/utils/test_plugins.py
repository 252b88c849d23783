import importlib.util
import pickle
import sys

import pytest

from capmake.errors import CapmakeError
from capmake.utils.plugins import load_plugins


@pytest.fixture(autouse=True)
def isolated_imports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("sample_plugin", None)


@pytest.mark.parametrize("name", ["sample_plugin.py", "sample_plugin"])
def test_load_plugins_imports_once_and_supports_pickle(tmp_path, capsys, name):
    path = tmp_path / "sample_plugin.py"
    path.write_text("print('imported')\nclass Sample: pass\n")
    load_plugins([name, name])
    load_plugins([path])
    assert capsys.readouterr().out == "imported\n"
    assert importlib.util.find_spec("sample_plugin").origin == str(path)
    sample_class = sys.modules["sample_plugin"].Sample
    assert type(pickle.loads(pickle.dumps(sample_class()))) is sample_class


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["missing.py"], "missing.py does not exist"),
        (["missing_package.module"], "neither installed nor in"),
        (["a/sample_plugin"], "neither a module name nor a .py file"),
        (["json.py"], "name of the existing module json"),
        (["my-plugin.py"], "not a Python identifier"),
        (["sample_plugin.py", "a/sample_plugin.py"], "have one module name"),
    ],
)
def test_load_plugins_rejects_invalid_name(tmp_path, names, message):
    (tmp_path / "a").mkdir()
    for filename in ["a/json.py", "my-plugin.py", "sample_plugin.py", "a/sample_plugin.py", "json.py"]:
        (tmp_path / filename).touch()
    with pytest.raises(CapmakeError, match=message):
        load_plugins(names)


@pytest.mark.parametrize("name", ["sample_plugin.py", "sample_plugin"])
def test_load_plugins_propagates_import_error_of_plugin_on_every_call(tmp_path, name):
    (tmp_path / "sample_plugin.py").write_text("import missing_dependency\n")
    for _ in range(2):
        with pytest.raises(ModuleNotFoundError, match="missing_dependency"):
            load_plugins([name])
