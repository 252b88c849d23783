"""Run the stages of a small study as function calls, without Snakemake."""

import csv
from dataclasses import dataclass
from pathlib import Path

from media_files import COLORS, write_media

from capmake.artifacts.run_record import RunRecord
from capmake.backends.distributed import get_distributed_context
from capmake.config.datasets import DatasetConfig, VocabularyConfig
from capmake.config.decoding import BAD_ENDINGS, DecodingConfig
from capmake.config.encoders import EncoderConfig, ImportedFeaturesConfig
from capmake.config.runs import RunConfig
from capmake.config.training import CheckpointConfig
from capmake.media import check_cache
from capmake.stages.export import export_model
from capmake.stages.features import extract_features
from capmake.stages.frequencies import count_frequencies
from capmake.stages.manifest import build_manifest
from capmake.stages.media import build_index
from capmake.stages.train import run_experiment
from capmake.stages.vocabulary import build_vocabulary
from capmake.stages.weights import write_recipe

SMALL_MODELS = {
    "lstm": {"architecture": "lstm", "embedding": 16, "hidden": 32, "dropout": 0.1},
    "attention_lstm": {"architecture": "attention_lstm", "embedding": 16, "hidden": 32, "attention": 8, "dropout": 0.1},
    "transformer": {"architecture": "transformer", "hidden": 16, "feedforward": 32, "layers": 1, "encoder_layers": 1},
}


def record_decoded_paths(monkeypatch):
    """Run the media checks in this process, and return the list that receives the path of each decoded file."""
    paths = []

    def map_in_process(function, requests, worker_count):
        for request in requests:
            if function is check_cache.check_file:
                paths.append(request[0])
            yield function(*request)

    monkeypatch.setattr(check_cache, "map_isolated", map_in_process)
    return paths


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("file", "caption", "split"), *rows])


@dataclass
class Study:
    """Call the stages on a CSV dataset in `directory`."""

    directory: Path

    def __post_init__(self):
        self.media = self.directory / "media"
        self.table = self.directory / "captions.csv"
        self.results = self.directory / "results"
        self.items = self.results / "items.parquet"
        self.captions = self.results / "captions.parquet"
        self.index = self.results / "index.parquet"
        self.vocabulary = self.results / "vocabulary.json"
        self.store = self.results / "store"
        self.features = []
        self.frequencies = self.results / "frequencies.safetensors"

    def write_dataset(self, count=12, extensions=("png",)):
        """Write `count` items, half of them for training. The captions name the color, so a model can learn them."""
        self.rows = []
        for index in range(count):
            filename = f"{index}.{extensions[index % len(extensions)]}"
            color = COLORS[index // 4 % 4]
            split = ["train", "train", "val", "test"][index % 4]
            write_media(self.media / filename, index, color)
            for caption in (f"A {color} wall.", f"This wall is {color}!", f"A {color} wall, number {index}"):
                self.rows.append((filename, caption, split))
        write_csv(self.table, self.rows)
        return self

    def check_media(self, max_unreadable=0.05, format="csv", **settings):
        dataset = DatasetConfig(format=format, captions=self.table, **{"media": self.media} | settings)
        outputs = [self.items, self.captions, self.results / "summary.json"]
        build_manifest({"walls": dataset}, max_unreadable, *outputs, "ptb", self.store, 2)
        outputs = [self.index, self.results / "thumbnails.parquet", self.results / "problems.json"]
        build_index(self.items, self.store, max_unreadable, 2, *outputs)
        return self

    def extract(self, architecture, weights, **settings):
        settings = {"size": 32, "precision": "fp32"} | settings
        encoder = EncoderConfig(architecture=architecture, weights=str(weights), **settings)
        return self._store_features(architecture, encoder)

    def import_features(self, files, **settings):
        return self._store_features("imported", ImportedFeaturesConfig(files=files, **settings))

    def _store_features(self, name, encoder):
        recipe_path = self.results / f"{name}.json"
        output_path = self.results / f"{name}.h5"
        write_recipe(encoder, recipe_path)
        extract_features(self.index, recipe_path, self.store, 2, output_path)
        self.features = list(dict.fromkeys([*self.features, output_path]))
        return output_path

    def build_text_files(self, **settings):
        build_vocabulary(self.index, self.captions, VocabularyConfig(**{"threshold": 2} | settings), self.vocabulary)
        count_frequencies(self.index, self.captions, self.frequencies)
        return self

    def train(self, output, name="xe", reuse_runs=False, keep="all", starts=(), minutes=10, **settings):
        """Train run `name` and return its record. A separate `output` directory isolates tests that share a study."""
        settings = {"model": SMALL_MODELS["lstm"], "batch_size": 8, "epochs": 2, "rate": 0.01} | settings
        settings["model"] = {"architecture": "lstm"} | settings["model"]
        run = RunConfig(**settings)
        output_path = output / f"{name}.json"
        parent = None
        if run.start:
            parent = output / f"{run.start}.json"
        inputs = [self.index, self.captions, self.vocabulary, self.features]
        options = {"starts": starts, "checkpoints": CheckpointConfig(keep=keep, minutes=minutes)}
        run_experiment(name, run, *inputs, [], BAD_ENDINGS, output / "runs", reuse_runs, output_path, parent, **options)
        get_distributed_context().all_reduce_sum(0)  # barrier under torchrun: rank 0 writes `output_path`
        return RunRecord.read(output_path)

    def export(self, output, name="xe", **decoding):
        """Export a run that `train` wrote into `output`, and return its model directory."""
        inputs = [output / f"{name}.json", self.vocabulary, self.frequencies, self.features]
        export_model(*inputs, DecodingConfig(**{"forbid": []} | decoding), BAD_ENDINGS, output / name, "ptb")
        return output / name
