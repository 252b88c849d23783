"""Settings of one training run, other than its model's."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from capmake.config.metric_names import EpochMetricName
from capmake.config.section import ConfigSection, Fraction, Name, RequestedPrecision, Seed


class StoppingConfig(ConfigSection):
    enabled: bool = True
    """If false, training continues, and the report shows where it would have stopped"""
    patience: int = Field(10, ge=1)
    """Stop this many epochs after the best healthy one"""
    repeating: float = Field(0.05, ge=0, le=1)
    """Unhealthy if the fraction of captions with a repeated trigram exceeds its baseline by this much"""
    bad_endings: float = Field(0.02, ge=0, le=1)
    """Unhealthy if the fraction of captions with a bad ending exceeds its baseline by this much"""
    length: float = Field(0.33, ge=0, le=1)
    """Unhealthy if the mean caption length differs from its baseline by this fraction"""
    variety: float = Field(0.75, ge=0, le=1)
    """Unhealthy if the count of distinct words or distinct captions is this fraction below its baseline"""
    score: float = Field(0.1, ge=0, le=1)
    """Unhealthy if the first of CIDEr-D, BLEU-4 and ROUGE-L outside the reward is this fraction below its best"""


class CheckpointConfig(ConfigSection):
    minutes: float = Field(10, ge=0)
    """The interval between checkpoints within an epoch. One is also saved after each epoch and on SIGTERM"""
    keep: Literal["needed", "all"] = "needed"
    """Which epochs' weights to keep. `needed` is the best by each metric, and those that other runs start from"""


def _parse_reward(value: Any) -> Any:
    """Give equal weights to a name or a list of names, and remove the metrics of a dict whose weight is 0."""
    if isinstance(value, str):
        return {value: 1}
    if isinstance(value, list):
        return dict.fromkeys(map(str, value), 1)
    if isinstance(value, dict):
        return {name: weight for name, weight in value.items() if weight != 0}
    return value


def _parse_stopping(value: Any) -> Any:
    if isinstance(value, bool):
        return {"enabled": value}
    return value


def _convert_false_to_none(value: Any) -> Any:
    if value is False:
        return None
    return value


RewardWeights = Annotated[
    dict[EpochMetricName, Annotated[float, Field(gt=0, le=1e6)]], BeforeValidator(_parse_reward), Field(min_length=1)
]


class TrainingConfig(ConfigSection):
    features: Name | None = None
    """The name of a feature set"""
    max_words: int = Field(20, ge=1, le=1000)
    """Maximum caption length in decoding; longer training captions are truncated"""
    resplit: Annotated[Seed | None, BeforeValidator(_convert_false_to_none)] = None
    """A seed. Validate on as many training items as the validation split has, at most a tenth, and train on the rest"""
    start: Name | None = None
    """Start from this experiment's weights, with a new optimizer"""
    start_epoch: int | None = Field(None, ge=1)
    """The epoch of `start` to load, instead of its best"""

    objective: Literal["xe", "scst", "leave_one_out", "reinforce"] = "xe"
    """Cross-entropy (XE), or a policy gradient"""
    label_smoothing: Fraction = 0
    """XE: the fraction of each target's probability that is spread over the vocabulary"""
    drop_worst: Fraction = 0
    """XE: the fraction of each batch's captions, those with the highest loss, to ignore"""
    drop_worst_after: int = Field(6, ge=0)
    """The last epoch without `drop_worst`"""
    frequency_aware: bool = False
    """XE: give less weight to the words that the model predicts most often"""
    reward: RewardWeights = {"cider_d": 1}
    """Policy gradient: a metric's name, or a weighted sum such as `{cider_d: 1, bleu_4: 0.5}`"""
    reward_end_token: bool = True
    """Count the end of a caption as a word in the reward"""
    samples: int = Field(1, ge=1, le=1000)
    """Policy gradient: captions sampled per item. `leave_one_out` defaults to 5"""
    xe_weight: float = Field(0, ge=0, le=1e6)
    """Policy gradient: the weight of an added cross-entropy loss"""
    stopping: Annotated[StoppingConfig, BeforeValidator(_parse_stopping)] = StoppingConfig()
    """Policy gradient: the [stopping rule](#the-stopping-rule)'s settings, or false"""

    optimizer: Literal["adam", "rmsprop", "muon"] = "adam"
    """RMSprop is centred. Muon updates the hidden matrices, and AdamW the other parameters"""
    betas: tuple[Fraction, Fraction] = (0.9, 0.999)
    """Adam's betas. A Transformer's XE with a warm-up defaults to [0.9, 0.98]"""
    epsilon: float = Field(1e-8, gt=0)
    """The optimizer's epsilon. A Transformer's XE with a warm-up defaults to 1e-9"""
    rate: float = Field(1e-3, gt=0)
    """Peak learning rate. A policy gradient defaults to 5e-5, and XE with a warm-up to 1 / √(`hidden` × its steps)"""
    rate_decay: float = Field(1, gt=0, le=1)
    """The factor that multiplies the learning rate every `rate_decay_every` epochs"""
    rate_decay_every: int = Field(3, ge=1)
    """The decay interval in epochs, counted from the start of this run"""
    warmup_steps: int = Field(0, ge=0)
    """Linear warm-up for this many steps, followed by inverse square root decay"""
    cycle_epochs: int = Field(0, ge=0)
    """Alternatively, cosine annealing to zero with a restart after this many epochs"""
    average_after: int | None = Field(None, ge=0)
    """After this epoch, validate and export the mean of all later steps' weights"""
    weight_decay: float = Field(1e-6, ge=0)
    """L2, added to the gradient. Under Muon it is decoupled, and 0.1 is usual"""
    clip: float = Field(0.1, ge=0)
    """The bound on each gradient element; 0 is off"""

    batch_size: int = Field(128, ge=2, le=65_536)
    """Items in a batch"""
    captions_per_item: int = Field(1, ge=1, le=1000)
    """Captions per item in a batch, which share one encoder pass. An epoch repeats an item until all are used"""
    token_dropout: Fraction = 0
    """The fraction of each encoder's tokens that a training step omits, which lowers the cost of a fine grid"""
    accumulate: int = Field(1, ge=1, le=10_000)
    """Batches per step. The gradient is that of one large batch, but drop-worst and batch norm see each alone"""
    devices: int = Field(1, ge=1, le=64)
    """GPUs of one machine that share each batch, or processes where there is no GPU"""
    steps_per_epoch: int | None = Field(None, ge=1)
    """End each epoch after this many steps, on a new shuffle of the captions"""
    epochs: int = Field(20, ge=1, le=10_000)
    """Epochs that this experiment trains. Their numbering continues from `start_epoch`"""
    last_epoch: int | None = Field(None, ge=1, le=10_000)
    """Alternatively, the number of the last epoch"""
    select: EpochMetricName = "cider_d"
    """The validation metric that selects the exported epoch. A policy gradient defaults to its top-weighted reward"""
    precision: RequestedPrecision = "auto"
    """The precision of training and validation; `auto` uses the study's"""
