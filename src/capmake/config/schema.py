"""The settings of a whole study. The string after each setting is its description in docs/reference.md."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from capmake.config.datasets import WITH_EMBEDDED_MEDIA, DatasetConfig, DownloadConfig, GenerateConfig, VocabularyConfig
from capmake.config.decoding import BAD_ENDINGS, Words
from capmake.config.encoders import EVERY_DATASET, AnyEncoderConfig, ImportedFeaturesConfig
from capmake.config.metric_names import DEFAULT_METRICS, MetricName, TokenizerName
from capmake.config.section import ConfigSection, Name, OneOrMore, RequestedPrecision, Seed
from capmake.config.training import CheckpointConfig, TrainingConfig
from capmake.errors import format_unknown_choice

Sweepable = Literal[
    "start_epoch", "clip", "weight_decay", "rate", "batch_size", "drop_worst", "label_smoothing", "xe_weight"
]
Weights = list[Annotated[float, Field(ge=0, le=1e6)]]
PluginNames = Annotated[OneOrMore[str], Field(max_length=100)]


def _expand_shorthand(key: str) -> BeforeValidator:
    """Return a validator that converts a string to `{key: string}`."""

    def expand_string(value: Any) -> Any:
        if isinstance(value, str):
            return {key: value}
        return value

    return BeforeValidator(expand_string)


class EntryConfig(TrainingConfig):
    """An experiment or sweep as written. `model` and `decoding` are validated after `like` is resolved."""

    like: Name | None = None
    """Copy every setting but `seeds` from an experiment, or from a sweep's best trial"""
    model: Annotated[dict[str, Any], _expand_shorthand("architecture")] = {}
    """A model's settings, or just its architecture"""
    decoding: Annotated[dict[str, Any], _expand_shorthand("search")] = {}
    """Settings of [decoding](#decoding), or just the search"""
    members: list[str] = Field([], min_length=2, max_length=50)
    """The trained experiments that form this ensemble. Only `weights` and `decoding` may accompany it"""
    weights: Weights = []
    """One weight for each member; equal by default"""


class ExperimentConfig(EntryConfig):
    seeds: OneOrMore[Seed] = Field([0], min_length=1, max_length=100)
    """One run for each seed. The first has the experiment's name, and the others are named `NAME-seedN`"""


class SweepConfig(EntryConfig):
    vary: dict[
        Literal[Sweepable, "weights"], Annotated[OneOrMore[float | Weights], Field(min_length=1, max_length=100)]
    ] = Field(min_length=1, max_length=1)
    """One setting and its values. The other keys are an experiment's, without `seeds`"""


class PublishedScoresConfig(ConfigSection):
    scores: dict[MetricName, float] = Field(min_length=1)
    """Test scores by metric, on pycocoevalcap's scale"""
    source: str
    """Where they were published"""


class PluginSettings(BaseModel):
    """The one key that is validated before the others, whose valid choices depend on it."""

    plugins: PluginNames = []


class Config(ConfigSection):
    title: str = "Captioning study"
    """The report's heading"""
    plugins: PluginNames = []
    """Modules, or `.py` files relative to the study, that [register](extending.md) metrics, encoders or decoders"""
    data: Path = Path()
    """The base directory for the paths of datasets, imported features and downloads"""
    generate: GenerateConfig | None = None
    """[Generate synthetic data](#generated-data) into `results/generated`, as the demo does"""
    downloads: dict[Path, DownloadConfig] = Field({}, max_length=1000)
    """By path: [where to fetch](#a-download) a file or directory that does not exist"""
    datasets: dict[Name, DatasetConfig] = Field(min_length=1)
    """[Datasets](#a-dataset) by name"""
    max_unreadable: float = Field(0.05, ge=0, le=1)
    """Maximum fraction of missing training files. The same limit applies separately to unreadable files"""
    tokeniser: TokenizerName = "ptb"
    """`words` is for languages other than English, and `characters` for scripts without spaces"""
    encoders: dict[Name, AnyEncoderConfig] = Field(min_length=1)
    """[Networks](#an-encoder) or [imported features](#imported-features) by name"""
    features: dict[Name, Annotated[OneOrMore[Name], Field(min_length=1)]] = Field(min_length=1)
    """Feature sets by name, each a list of encoders of any dimensions"""
    vocabulary: VocabularyConfig = VocabularyConfig()
    """Which [words](#the-vocabulary) a model can generate"""
    bad_endings: Words = BAD_ENDINGS
    """Words that a caption should not end on; searches avoid them and the report counts them. Quote "on" in a list"""
    experiments: dict[Name, ExperimentConfig] = Field(min_length=1, max_length=200)
    """[Experiments](#an-experiment) by name"""
    sweeps: dict[Name, SweepConfig] = Field({}, max_length=50)
    """[Sweeps](#a-sweep) by name"""
    metrics: OneOrMore[MetricName] = Field(list(DEFAULT_METRICS), min_length=1)
    """The metrics in `scores.csv` and the report"""
    published: dict[str, PublishedScoresConfig] = Field({}, max_length=100)
    """[Other systems' scores](#published-scores) by name, for the report to show beside the study's"""
    store: Path = Path("results/store")
    """The directory of the feature store and the cached media checks"""
    checkpoints: CheckpointConfig = CheckpointConfig()
    """How often training saves [checkpoints](#checkpoints), and which it keeps"""
    reuse_runs: bool = False
    """Keep using trained runs after the training code changed; see [Workflow](workflow.md)"""
    precision: RequestedPrecision = "auto"
    """The default for every encoder, run and search. `auto` is bf16 where the hardware supports it"""

    def is_encoder_used(self, name: str) -> bool:
        """Return whether a feature set lists the encoder `name`."""
        return any(name in encoders for encoders in self.features.values())

    def with_precision[S: ConfigSection](self, section: S) -> S:
        """Return the encoder, run or search `section` with the study's precision if its own is `auto`."""
        if getattr(section, "precision", None) != "auto":
            return section
        return section.model_copy(update={"precision": self.precision})

    def resolve_paths(self) -> Self:
        """Return a copy with all data paths joined to `data`, and with the study's precision applied to encoders."""
        downloads = {self.data.expanduser() / path.expanduser(): source for path, source in self.downloads.items()}
        datasets = {name: dataset.resolve_paths(self.data) for name, dataset in self.datasets.items()}
        encoders: dict[str, ConfigSection] = {}
        for name, encoder in self.encoders.items():
            if isinstance(encoder, ImportedFeaturesConfig):
                encoders[name] = encoder.resolve_paths(self.data)
            else:
                encoders[name] = self.with_precision(encoder)
        return self.model_copy(update={"downloads": downloads, "datasets": datasets, "encoders": encoders})

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        for name, encoders in self.features.items():
            for encoder in encoders:
                if encoder not in self.encoders:
                    raise ValueError(f"features.{name}: {format_unknown_choice('encoder', encoder, self.encoders)}")
        for dataset in self.vocabulary.datasets:
            if dataset not in self.datasets:
                raise ValueError(f"vocabulary.datasets: {format_unknown_choice('dataset', dataset, self.datasets)}")
        duplicate_names = self.experiments.keys() & self.sweeps.keys()
        if duplicate_names:
            raise ValueError(f"{min(duplicate_names)!r} names both an experiment and a sweep")
        return self

    @model_validator(mode="after")
    def _check_encoder_inputs(self) -> Self:
        for name, encoder in self.encoders.items():
            if isinstance(encoder, ImportedFeaturesConfig):
                unknown_datasets = encoder.files.keys() - {EVERY_DATASET, *self.datasets}
                if unknown_datasets:
                    message = format_unknown_choice("dataset", min(unknown_datasets), self.datasets)
                    raise ValueError(f"encoders.{name}.files: {message}")
            elif self.is_encoder_used(name):
                self._check_datasets_have_media(name)
        return self

    def _check_datasets_have_media(self, encoder_name: str) -> None:
        for name, dataset in self.datasets.items():
            if not dataset.media and dataset.format not in WITH_EMBEDDED_MEDIA:
                raise ValueError(f"datasets.{name}: give `media`, the directory that the encoder {encoder_name} reads")
