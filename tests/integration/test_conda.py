"""Test the workflow with `--sdm conda`, which builds the environment defined in envs/."""

import re
import shutil

import pytest
from workflows import SMALL_STUDY, run_snakemake, write_study


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("conda"), reason="needs conda")
def test_every_job_runs_in_the_conda_environment(tmp_path, weights):
    config = SMALL_STUDY.replace("tokeniser: words", "") + "  scst: {start: xe, objective: scst, epochs: 1, devices: 2}"
    study = write_study(tmp_path / "study", config, weights)
    run_snakemake(study.directory, "--sdm", "conda", "--conda-prefix", tmp_path / "environments")
    log_paths = list(study.results.glob("logs/**/*.log"))
    assert len(log_paths) == 14
    interpreters = set()
    for path in log_paths:
        header_match = re.match("Started at .* by (.*)", path.read_text())
        interpreters.add(header_match[1])
    assert len(interpreters) == 1
    interpreter = interpreters.pop()
    assert interpreter.startswith(str(tmp_path / "environments"))
