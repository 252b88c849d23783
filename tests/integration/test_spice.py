"""SPICE's requirement checks and its input and output files, with a fake `java`. The real jar is not run."""

import os
import re
import shutil
import sys

import pytest
from workflows import SMALL_STUDY, run_snakemake, write_study

import capmake
from capmake.errors import CapmakeError
from capmake.metrics import spice
from capmake.metrics.contract import check_metric

FAKE_JAVA_SCRIPT = """#!{python}
import json, sys
if sys.argv[1] == "-version":
    sys.stderr.write('openjdk version "{version}" 2024-01-16')
else:
    open("arguments.txt", "w").write(" ".join(sys.argv))
    rows = json.load(open(sys.argv[4]))[::-1]
    scores = [{{"image_id": row["image_id"], "scores": {{"All": {{"f": row["test"] in row["refs"]}}}}}} for row in rows]
    json.dump(scores, open(sys.argv[sys.argv.index("-out") + 1], "w"))
"""


@pytest.fixture
def install_fake_spice(tmp_path, monkeypatch):
    def install(version, downloaded):
        (tmp_path / "spice/lib").mkdir(parents=True)
        for name in spice.CORENLP_JARS if downloaded else ():
            (tmp_path / name).touch()
        if version:
            (tmp_path / "java").write_text(FAKE_JAVA_SCRIPT.format(python=sys.executable, version=version))
            (tmp_path / "java").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        assert bool(shutil.which("java")) == bool(version)
        monkeypatch.setattr(spice, "get_jar_path", lambda name: str(tmp_path / name))

    return install


@pytest.mark.parametrize(
    ("version", "downloaded", "message"),
    [
        ("11.0.22", False, r"needs CoreNLP 3\.6\.0.*get_stanford_models` downloads it\)\. Or"),
        ("17.0.15", True, "needs Java 11 or older .* has 17"),
        (None, False, "CoreNLP.*; and Java 11 .* has none"),
    ],
)
def test_missing_requirements_are_named(install_fake_spice, version, downloaded, message):
    install_fake_spice(version, downloaded)
    with pytest.raises(CapmakeError, match=message):
        capmake.score({1: ["a dog"]}, {1: "a dog"}, ["spice"])


def test_spice_receives_tokenized_captions_and_returns_mean(install_fake_spice):
    install_fake_spice("1.8.0_402", True)
    references = {1: ["A cat.", "A dog."], 2: ["A cow"], 3: ["A hen"], 4: ["A fox"]}
    assert capmake.score(references, {1: "a dog", 2: "a", 3: "a", 4: "a"}, ["spice"]) == {"spice": 0.25}


def test_spice_satisfies_contract(install_fake_spice):
    install_fake_spice("11.0.22", True)
    check_metric("spice")


def test_score_rule_memory_includes_spice_heap(install_fake_spice, tmp_path, weights, monkeypatch):
    study = write_study(tmp_path / "study", SMALL_STUDY, weights)
    (tmp_path / "sitecustomize.py").write_text("from capmake.metrics import spice\nspice.check_spice = lambda: None")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    dry_run = run_snakemake(study.directory, "-n", "--config", "metrics=[cider_d,spice]")
    requested_mb = int(re.search(r"rule score:.*?mem_mb=(\d+)", dry_run, re.S)[1])
    install_fake_spice("11.0.22", True)
    spice.compute_spice([["a dog"]], ["a dog"])
    heap_mb = int(re.search(r"-Xmx(\d+)m", (tmp_path / "spice/arguments.txt").read_text())[1])
    assert requested_mb > heap_mb + 4000
