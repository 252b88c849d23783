"""The plan of a study: its training runs, ensembles and sweeps by name. `expansion.py` builds it from the config."""

from dataclasses import dataclass, field
from itertools import chain

from capmake.config.decoding import DecodingConfig
from capmake.config.ensembles import EnsembleConfig
from capmake.config.runs import RunConfig
from capmake.config.schema import Config

MAX_ATTENTION_EXPERIMENTS = 4


@dataclass(frozen=True)
class Plan:
    """A sweep with only one value runs nothing, and is in neither `sweeps` nor `weight_sweeps`."""

    runs: dict[str, RunConfig] = field(default_factory=dict)  # experiments, their repeats, and sweep trials
    ensembles: dict[str, EnsembleConfig] = field(default_factory=dict)
    experiments: dict[str, list[str]] = field(default_factory=dict)  # an ensemble's name, or one run name per seed
    sweeps: dict[str, list[str]] = field(default_factory=dict)  # the run names of the trials
    weight_sweeps: dict[str, list[EnsembleConfig]] = field(default_factory=dict)  # the trials
    decodings: dict[str, DecodingConfig] = field(default_factory=dict)  # by run, ensemble or sweep

    @property
    def reported(self) -> list[str]:
        """The models that are scored on the test split, which excludes sweep trials."""
        return list(chain.from_iterable(self.experiments.values()))

    @property
    def trained(self) -> list[str]:
        """The reported models that are not ensembles."""
        return [name for name in self.reported if name in self.runs]

    def list_members(self, name: str) -> list[str]:
        """Return the runs that make up the run, ensemble or weight sweep `name`."""
        if name in self.weight_sweeps:
            return self.weight_sweeps[name][0].members
        if name in self.ensembles:
            return self.ensembles[name].members
        return [name]

    def get_subword_model(self, name: str) -> str | None:
        """Return the language model whose tokenizer the run `name` uses, or None for the study's vocabulary."""
        model = self.runs[name].model
        if not model.provides("subwords"):
            return None
        return getattr(model, "weights", None)

    def get_word_vector_model(self, name: str) -> str | None:
        """Return the language model that initializes the embeddings of the run `name`, if any."""
        run = self.runs[name]
        if run.start:
            return None
        return getattr(run.model, "word_vectors", None)

    def list_language_models(self) -> list[str]:
        """Return the `weights` of each run's subword model and word vector model."""
        language_models = []
        for name in self.runs:
            language_models += [self.get_subword_model(name), self.get_word_vector_model(name)]
        return list(filter(None, language_models))

    def list_base_models(self, name: str) -> list[str]:
        """Return the models that `name` is built on: an ensemble's members, or a run's `start`."""
        if name in self.ensembles:
            return self.list_members(name)
        start = self.runs[name].start
        if start is None:
            return []
        return [start]

    def list_runs_with_start_captions(self) -> list[str]:
        """Return the reported runs whose initial captions may differ from those of their `start` experiment."""
        return [name for name in self.trained if self._needs_start_captions(name)]

    def _needs_start_captions(self, name: str) -> bool:
        run = self.runs[name]
        if not run.start:
            return False
        if self.list_possible_start_epochs(run) or run.max_words != self.runs[run.start].max_words:
            return True
        # A run starts from the best epoch by greedy score, and another search may export a different one.
        return self.decodings[name] != self.decodings[run.start] or not self.decodings[name].is_unconstrained_greedy

    def list_start_epochs(self, name: str) -> list[int]:
        """Return the epochs of the run `name` at which other runs may start."""
        epochs: set[int] = set()
        for run in self.runs.values():
            if run.start == name:
                epochs.update(self.list_possible_start_epochs(run))
        return sorted(epochs)

    def list_possible_start_epochs(self, run: RunConfig) -> list[int]:
        """Return each `start_epoch` that `run` may have, or none if it starts at its parent's best epoch."""
        candidates = [run]
        if "start_epoch" in run.tuned_by:
            candidates = [self.runs[trial] for trial in self.sweeps[run.tuned_by["start_epoch"]]]
        return [candidate.start_epoch for candidate in candidates if candidate.start_epoch]

    def get_feature_sets_by_encoder(self, config: Config) -> dict[str, list[str]]:
        """Map each encoder that some run uses to the feature sets through which it is used."""
        feature_sets_by_encoder: dict[str, list[str]] = {}
        for run in self.runs.values():
            assert run.features is not None
            for encoder in config.features[run.features]:
                feature_sets = feature_sets_by_encoder.setdefault(encoder, [])
                if run.features not in feature_sets:
                    feature_sets.append(run.features)
        return feature_sets_by_encoder

    def list_attention_experiments(self, config: Config) -> list[str]:
        """Return the first experiments whose decoder attends to spatial or temporal tokens."""
        names = []
        for name in self.experiments:
            run = self.runs.get(name)
            if run and run.model.provides("attention_maps") and _has_positioned_tokens(run, config):
                names.append(name)
        return names[:MAX_ATTENTION_EXPERIMENTS]

    def count_concurrent_runs(self, name: str) -> int:
        """Estimate how many runs can train at the same time as the run `name`, including itself."""
        for trials in self.sweeps.values():
            if name in trials:
                return len(trials)
        has_start = bool(self.runs[name].start)
        return sum(bool(self.runs[other_name].start) == has_start for other_name in self.trained)


def _has_positioned_tokens(run: RunConfig, config: Config) -> bool:
    assert run.features is not None
    encoders = config.features[run.features]
    return any(getattr(config.encoders[encoder], "tokens", "pooled") != "pooled" for encoder in encoders)


def format_sweep_value(value: float | list[float]) -> str:
    """Format a swept value as it appears in a trial's name."""
    if isinstance(value, list):
        return ":".join(map(format_sweep_value, value))
    return f"{value:.12g}"
