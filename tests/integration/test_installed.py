"""The installed package, outside any checkout. The tutorial's commands are run verbatim."""

import os
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from media_files import COLORS, write_media
from model_files import write_gpt2
from paths import PROJECT
from studies import Study
from tiny_encoders import save_tiny_encoder

from capmake.utils.files import read_json

UV = os.environ.get("UV", "uv")
SMALL_CONFIG = """
datasets: {{walls: {{format: csv, captions: captions.csv, media: media}}}}
data: {data}
encoders: {{small: {{architecture: resnet18, weights: {weights}, size: 32}}}}
features: {{image: small}}
metrics: [cider_d]
experiments: {{xe: {{features: image, model: {{embedding: 8, hidden: 8}}, epochs: 1}}}}
"""


def run_command(*command, **options):
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout[-2000:] + process.stderr[-4000:]
    return process.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    directory = tmp_path_factory.mktemp("repository")
    for name in run_command("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=PROJECT).splitlines():
        if (PROJECT / name).is_file():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(PROJECT / name, directory / name)
    run_command(
        "bash", "-c", "git init && git add . && git -c user.name=test -c user.email= commit -m all", cwd=directory
    )
    return directory


def install_package(requirement, directory):
    """Install `requirement` read-only, with this environment's dependencies. Return a function that runs a script."""
    site = directory / "site"
    run_command(
        UV, "pip", "install", "--python", sys.executable, "--no-deps", "--target", site, requirement, cwd=directory
    )
    run_command("chmod", "-R", "a-w", site)
    command_prefix = []
    if os.geteuid() == 0:  # root would ignore the file permissions
        command_prefix = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    paths = {
        "PYTHONPATH": str(site),
        "PATH": f"{site}/bin:{os.environ['PATH']}",
        "HF_HUB_CACHE": str(directory / "hub"),
    }
    environment = os.environ | paths | {"HF_HUB_OFFLINE": "1", "XDG_CACHE_HOME": str(directory / "cache")}

    def run_script(script):
        return run_command(*command_prefix, "bash", "-ec", script, cwd=directory, env=environment)

    print_directory = "from capmake.utils.package_paths import PIPELINE_DIRECTORY; print(PIPELINE_DIRECTORY)"
    output = run_script(f"touch site/probe || {sys.executable} -c '{print_directory}'")
    assert Path(output.strip()) == site / "capmake/pipeline"
    return run_script


def test_tutorial_runs_from_wheel(repository, tmp_path):
    run_command(UV, "build", "--wheel", "--out-dir", tmp_path, repository)
    run_script = install_package(next(tmp_path.glob("*.whl")), tmp_path)
    for name, save in (
        ("facebook--dinov2-small", partial(save_tiny_encoder, "dinov2")),
        ("distilbert--distilgpt2", write_gpt2),
    ):
        hub = tmp_path / f"hub/models--{name}"  # a small mock model, in the Hub cache
        save(hub / "snapshots/tiny")
        (hub / "refs").mkdir()
        (hub / "refs/main").write_text("tiny")
    names = [write_media(tmp_path / f"clips/{n}.mp4", n, COLORS[n % 4]).name for n in range(12)]
    rows = [f"{name},The wall is {COLORS[n % 4]}\n" for n, name in enumerate(names)]
    (tmp_path / "clips/captions.csv").write_text("".join(["file,caption\n", *rows]))
    write_media(tmp_path / "new.mp4", 99, "red")

    output = run_script("".join(re.findall(r"```sh\n(.*?)```", (PROJECT / "docs/tutorial.md").read_text(), re.S)))
    assert re.search(r"^\.\./new\.mp4\tthe wall is \w+$", output, re.M)
    assert "Signature: capmake:" in output
    assert "best" in (tmp_path / "study/results/report.html").read_text()


def test_study_runs_from_git_url(repository, tmp_path, weights):
    run_script = install_package(f"git+{repository.as_uri()}", tmp_path)
    assert "Data: generated and validated" in run_script("capmake init study && cd study && capmake check")
    (tmp_path / "data").mkdir()
    config = SMALL_CONFIG.format(data=Study(tmp_path / "data").write_dataset().directory, weights=weights("resnet18"))
    (tmp_path / "study/config.yaml").write_text(config)
    run_script("cd study && capmake run")
    assert len(read_json(tmp_path / "study/results/captions/xe/test.json")) == 3
    assert (tmp_path / "study/results/report.html").exists()
