"""Write small studies and run Snakemake on them in a subprocess."""

import os
import re
import subprocess
import sys

from paths import PROJECT
from studies import Study

SMALL_STUDY = """
datasets: {walls: {format: csv, captions: captions.csv, media: media}}
tokeniser: words
encoders: {small: {architecture: resnet18, weights: WEIGHTS, size: 32}}
features: {image: [small]}
vocabulary: {threshold: 2}
metrics: [bleu_4, cider_d]
experiments:
  xe: {features: image, model: {embedding: 16, hidden: 32, layers: 1}, batch_size: 2, rate: 0.01, epochs: 3}
"""


def write_study(directory, config, weights):
    study = Study(directory).write_dataset(16, ["png", "mp4", "gif"])
    (directory / "config.yaml").write_text(config.replace("WEIGHTS", str(weights("resnet18"))))
    return study


def build_command(study, *arguments, project=PROJECT, target="results/report.html"):
    options = ["--cores", "all", "--directory", study, "--snakefile", project / "Snakefile"]
    return [sys.executable, "-m", "snakemake", *target.split(), *options, *arguments]


def run_snakemake(study, *arguments, project=PROJECT, succeeds=True, target="results/report.html"):
    """Build `target` in the directory `study`, assert that the outcome matches `succeeds`, and return the output."""
    search_path = filter(None, [str(project / "src"), os.getenv("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(search_path)}
    process = subprocess.run(
        build_command(study, *arguments, project=project, target=target),
        cwd=project,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert (process.returncode == 0) == succeeds, process.stdout[-4000:]
    return process.stdout


def list_planned_jobs(study, *arguments, project=PROJECT):
    """Return the jobs of a dry run, as `rule` or `rule/name`."""
    output = run_snakemake(study, "-n", *arguments, project=project)
    return set(re.findall(r"^    log: results/logs/(.+)\.log$", output, re.M))
