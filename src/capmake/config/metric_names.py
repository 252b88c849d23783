"""Register the built-in metrics, and define the config types for metric and tokenizer names."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from capmake.errors import format_unknown_choice
from capmake.registry import METRICS

METRICS.register("bleu_1", "capmake.metrics.bleu:Bleu1", label="BLEU-1", requires=["references"])
METRICS.register("bleu_2", "capmake.metrics.bleu:Bleu2", label="BLEU-2", requires=["references"])
METRICS.register("bleu_3", "capmake.metrics.bleu:Bleu3", label="BLEU-3", requires=["references"])
METRICS.register("bleu_4", "capmake.metrics.bleu:Bleu4", label="BLEU-4", requires=["references"])
METRICS.register("meteor", "capmake.metrics.meteor:Meteor", label="METEOR", requires=["references", "java"])
METRICS.register("rouge_l", "capmake.metrics.rouge:RougeL", label="ROUGE-L", requires=["references"])
METRICS.register("cider", "capmake.metrics.cider:Cider", label="CIDEr", requires=["references"])
METRICS.register("cider_d", "capmake.metrics.cider:CiderD", label="CIDEr-D", requires=["references"])
METRICS.register("spice", "capmake.metrics.spice:Spice", label="SPICE", requires=["references", "java"])

DEFAULT_METRICS = ("bleu_1", "bleu_2", "bleu_3", "bleu_4", "meteor", "rouge_l", "cider", "cider_d")
EPOCH_METRICS = ("bleu_1", "bleu_2", "bleu_3", "bleu_4", "rouge_l", "cider", "cider_d")  # in every run's history

# A metric's name becomes a column beside these, in a run's history and in the score tables.
RESERVED_NAMES = {
    *("epoch", "rate", "device", "precision", "experiment", "split", "item", "id", "caption", "tokens"),
    *("words", "repeating", "bad_endings", "distinct", "novel", "vocabulary", "div_1", "div_2"),
    *("n_best_div_1", "n_best_div_2", "train_loss", "val_loss", "train_reward", "val_reward", "seconds"),
}


@dataclass(frozen=True)
class MetricChoices:
    """`Annotated` metadata that validates a string against the metric registry."""

    allow_java: bool

    def list_choices(self) -> list[str]:
        """Return the valid names, in the order of their registration."""
        return [name for name in METRICS.list_names() if self._is_allowed(name)]

    def validate_name(self, name: str) -> str:
        """Return `name`, or raise ValueError with the valid choices."""
        if name not in METRICS:
            raise ValueError(format_unknown_choice("metric", name, self.list_choices()))
        if name in RESERVED_NAMES:
            raise ValueError(f"{name!r} is already a column of the results; register the metric under another name")
        if not self._is_allowed(name):
            choices = ", ".join(map(repr, self.list_choices()))
            raise ValueError(f"{name!r} requires Java, so it is valid only under `metrics`; choose from {choices}")
        return name

    def _is_allowed(self, name: str) -> bool:
        return self.allow_java or "java" not in METRICS.get_component(name).requires

    def __get_pydantic_core_schema__(self, source_type: Any, handler: Any) -> Any:
        from pydantic_core import core_schema  # the CLI imports this module, and starts without pydantic

        return core_schema.no_info_after_validator_function(self.validate_name, handler(source_type))


MetricName = Annotated[str, MetricChoices(allow_java=True)]
EpochMetricName = Annotated[str, MetricChoices(allow_java=False)]  # for `reward` and `select`
TokenizerName = Literal["ptb", "words", "characters"]
