"""Read a study's result files for the report's sections."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from pathlib import Path

import pandas as pd

from capmake.artifacts.model_description import ModelDescription
from capmake.artifacts.model_directory import ModelDirectory
from capmake.artifacts.run_record import RunRecord
from capmake.config.plan import Plan
from capmake.config.schema import Config
from capmake.data.splits import Split, load_split
from capmake.metrics.caption_statistics import CaptionStatistics, compute_caption_statistics
from capmake.metrics.comparisons import AT_START, Comparisons
from capmake.report.charts import COLORS, Style, assign_styles
from capmake.text.normalization import detokenize_caption
from capmake.utils.files import read_json


@dataclass
class Results:
    study: Config
    plan: Plan
    directory: Path

    def load_split(self, name: str) -> Split:
        return load_split(self.directory / "media/index.parquet", self.directory / "manifest/captions.parquet", name)

    @cached_property
    def test(self) -> Split:
        return self.load_split("test")

    @cached_property
    def train(self) -> Split:
        return self.load_split("train")

    @cached_property
    def comparisons(self) -> Comparisons:
        return Comparisons.model_validate(read_json(self.directory / "comparisons.json"))

    @property
    def primary_metric(self) -> str:
        return self.comparisons.headline

    @property
    def metrics(self) -> list[str]:
        """The study's metrics in column order, with the primary metric first."""
        return list(dict.fromkeys([self.primary_metric, *reversed(self.study.metrics)]))

    @cached_property
    def scores(self) -> dict[str, pd.DataFrame]:
        """By split: a row for each model, with its scores and caption statistics."""
        path = self.directory / "scores.csv"
        table = pd.read_csv(path, keep_default_na=False, na_values="", dtype={"experiment": str})
        return {str(split): rows.set_index("experiment") for split, rows in table.groupby("split")}

    @cached_property
    def item_scores(self) -> dict[str, pd.DataFrame]:
        """By model: a row for each test item, with its caption and scores."""
        return self._read_item_scores("test")

    @cached_property
    def start_item_scores(self) -> dict[str, pd.DataFrame]:
        """Like `item_scores`, for the weights that each run started from."""
        tables = {}
        for name, record in self.records.items():
            if record.settings.start:
                tables[name] = self.item_scores[record.settings.start]
        return tables | self._read_item_scores(AT_START)

    @cached_property
    def training_captions(self) -> set[str]:
        return self.train.get_reference_set()

    @cached_property
    def reference_statistics(self) -> CaptionStatistics:
        """The caption statistics of each test item's first reference."""
        first_references = [references[0] for references in self.test.references]
        return compute_caption_statistics(first_references, self.study.bad_endings, self.training_captions)

    @cached_property
    def models(self) -> dict[str, ModelDescription]:
        return {name: ModelDirectory.read(self.directory / "models" / name).description for name in self.plan.reported}

    @cached_property
    def records(self) -> dict[str, RunRecord]:
        return {name: RunRecord.read(self.directory / f"training/{name}.json") for name in self.plan.trained}

    @cached_property
    def media_problems(self) -> list[dict[str, str]]:
        return read_json(self.directory / "media/problems.json")

    @cached_property
    def panels(self) -> list[list[str]]:
        """The trained experiments in balanced groups with distinct colors. A run joins its start's group if it fits."""
        names = [name for name in self.plan.experiments if name in self.plan.runs]
        lineages = {name: self._get_lineage(name, names) for name in names}
        names_by_root: dict[int, list[str]] = {}
        for name in sorted(names, key=lineages.__getitem__):
            names_by_root.setdefault(lineages[name][0], []).append(name)

        target_size = len(names) / math.ceil(len(names) / len(COLORS))
        panels: list[list[str]] = [[]]
        for related_names in names_by_root.values():
            for batch in batched(related_names, len(COLORS)):
                if len(panels[-1]) >= target_size or len(panels[-1]) + len(batch) > len(COLORS):
                    panels.append([])
                panels[-1].extend(batch)
        return panels

    @cached_property
    def styles(self) -> dict[str, Style]:
        """The line style of each model. All seeds of an experiment have the same."""
        experiments = []
        for panel in self.panels:
            experiments.extend(panel)
        experiment_styles = assign_styles([*experiments, *self.plan.ensembles])
        styles = {}
        for experiment, models in self.plan.experiments.items():
            styles.update(dict.fromkeys(models, experiment_styles[experiment]))
        return styles

    def detokenize(self, tokens: str) -> str:
        """Return a tokenized caption as text, as the models' captions are shown."""
        return detokenize_caption(tokens, self.study.tokeniser)

    def describe_start(self, model: str, start: str) -> str:
        """Describe the baseline `start` that `model` is compared with."""
        if model in self.records:
            return f"{start} at epoch {self.records[model].settings.start_epoch}"
        if self.plan.decodings[model] != self.plan.decodings[start]:
            return f"{start} with different decoding settings"
        return start

    def _read_item_scores(self, split: str) -> dict[str, pd.DataFrame]:
        table = pd.read_parquet(self.directory / "item_scores.parquet", filters=[("split", "==", split)])
        return {str(name): rows.reset_index(drop=True) for name, rows in table.groupby("experiment", sort=False)}

    def _get_lineage(self, name: str, names: list[str]) -> list[int]:
        """Return the indices in `names` of the chain of starts that ends with the run `name`."""
        start = self.plan.runs[name].start
        if not start:
            return [names.index(name)]
        return [*self._get_lineage(start, names), names.index(name)]
