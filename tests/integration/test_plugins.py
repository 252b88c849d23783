"""The documented plug-ins in one study through Snakemake, and the jobs that an edit of each reruns."""

import subprocess
import sys

import pandas as pd
from plugins import write_example_plugin
from studies import Study
from workflows import list_planned_jobs, run_snakemake

PLUGIN_FILES = ["word_recall.py", "color_histogram.py", "gru_decoder.py"]
CONFIG = f"""
plugins: {PLUGIN_FILES}
datasets: {{walls: {{format: csv, captions: captions.csv, media: media}}}}
tokeniser: words
encoders: {{colors: {{architecture: color_histogram}}}}
features: {{image: [colors]}}
vocabulary: {{threshold: 2}}
metrics: [word_recall]
experiments:
  gru: {{features: image, model: {{architecture: gru, hidden: 8}}, batch_size: 4, epochs: 1}}
"""
TRAINING_JOBS = {"train/gru", "export/gru", "caption/gru", "score", "report"}
EXPECTED_JOBS = {
    "word_recall.py": {"score", "report"},
    "color_histogram.py": {"weights/colors", "features/colors", *TRAINING_JOBS},
    "gru_decoder.py": TRAINING_JOBS,
}


def test_editing_plugin_reruns_only_the_jobs_that_use_it(tmp_path):
    Study(tmp_path).write_dataset(16, ["png"])
    (tmp_path / "config.yaml").write_text(CONFIG)
    plugin_paths = [write_example_plugin(filename, tmp_path) for filename in PLUGIN_FILES]
    run_snakemake(tmp_path)
    assert pd.read_csv(tmp_path / "results/scores.csv")["word_recall"].between(0, 1).all()

    for path in plugin_paths:
        source = path.read_text()
        path.write_text(source + "\nEDITED = True\n")
        assert list_planned_jobs(tmp_path) == EXPECTED_JOBS[path.name]
        path.write_text(source)


def test_installed_distribution_registers_through_entry_point(tmp_path):
    write_example_plugin("word_recall.py", tmp_path)
    metadata_directory = tmp_path / "word_recall-1.0.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Metadata-Version: 2.1\nName: word-recall\nVersion: 1.0\n")
    (metadata_directory / "entry_points.txt").write_text("[capmake.metrics]\nword_recall = word_recall\n")
    script = "from capmake.registry import METRICS; print(METRICS.get_component('word_recall').label)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "Word recall\n"
