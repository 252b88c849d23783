"""Settings of the search that generates a model's captions."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from capmake.config.section import ConfigSection, OneOrMore, RequestedPrecision

Constraint = Literal["repeats", "unknown", "bad_endings"]

BAD_ENDINGS = "a an the and or of in on at to for with near upon before after is are am his their".split()  # noqa: SIM905
SEARCH_KEYS: dict[str, set[str]] = {
    "greedy": set(),
    "beam": {"beam", "length_penalty", "groups", "diversity"},
    "sample": {"temperature", "top_p", "seed"},
    "consensus": {"temperature", "top_p", "seed", "samples"},
}


def _parse_words(value: Any) -> Any:
    """Convert a list of words, or a string of words separated by spaces or commas, to a lowercase list."""
    if isinstance(value, str):
        value = value.replace(",", " ").split()
    if not isinstance(value, list):
        return value
    words = []
    for word in value:
        if isinstance(word, bool):
            raise ValueError('put quotes around "on", "off", "yes" and "no", which YAML reads as booleans')
        if isinstance(word, str):
            word = word.strip().lower()
        words.append(word)
    return words


Words = Annotated[list[str], BeforeValidator(_parse_words), Field(max_length=10_000)]


class DecodingConfig(ConfigSection):
    search: Literal["greedy", "beam", "sample", "consensus"] = "greedy"
    """The search algorithm"""
    forbid: OneOrMore[Constraint] = Field(list(get_args(Constraint)))
    """Bans on repeated words, `<UNK>`, and bad endings or empty captions. `tokeniser: characters` allows repeats"""
    n_best: int = Field(1, ge=1, le=1000)
    """Captions per item in the caption files: the top n of beam search or consensus, or n samples"""
    beam: int = Field(5, ge=1, le=1000)
    """Beam width"""
    length_penalty: float = Field(0, ge=0, le=10)
    """A finished caption's log-probability is divided by its token count to this power. 1 favours longer captions"""
    groups: int = Field(1, ge=1, le=1000)
    """Diverse beam search: the number of equal groups in the beam, which are expanded in turn"""
    diversity: float = Field(0.5, ge=0, le=1000)
    """The log-probability penalty for each earlier group that selected the same token at this step"""
    samples: int = Field(64, ge=2, le=1000)
    """Consensus: captions sampled per item"""
    temperature: float = Field(1, ge=0.001, le=1000)
    """Sampling and consensus: divides the logits"""
    top_p: float = Field(1, gt=0, le=1)
    """Sampling and consensus: sample from the smallest set of tokens with this cumulative probability"""
    seed: int = Field(0, ge=0, lt=2**63)
    """Sampling and consensus: the random seed. Only a sample also depends on the preceding items"""
    precision: RequestedPrecision = "auto"
    """Defaults to the experiment's. `auto` is resolved on the machine that decodes"""

    @model_validator(mode="after")
    def _check_search_settings(self) -> Self:
        for search, keys in SEARCH_KEYS.items():
            unused_keys = (keys & self.model_fields_set) - SEARCH_KEYS[self.search]
            if unused_keys:
                raise ValueError(f"`{min(unused_keys)}` needs `search: {search}`")
        if self.beam % self.groups:
            raise ValueError(f"{self.groups} `groups` do not divide the `beam` of {self.beam}")
        if self.n_best > self.rows_per_item:
            raise ValueError(f"`n_best` {self.n_best} needs a `beam` as wide, as many `samples`, or `search: sample`")
        return self

    @property
    def rows_per_item(self) -> int:
        """The number of captions per item that are decoded in parallel."""
        return {"greedy": 1, "beam": self.beam, "sample": self.n_best, "consensus": self.samples}[self.search]

    @property
    def is_unconstrained_greedy(self) -> bool:
        """Whether this is the search that validates each epoch."""
        return self.search == "greedy" and not self.forbid

    def to_dict(self) -> dict[str, Any]:
        """Return the settings that apply to this `search`."""
        return self.model_dump(include={"search", "forbid", "n_best", "precision", *SEARCH_KEYS[self.search]})


def override_decoding(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Apply `overrides` to `base`. Another `search` keeps only `forbid` and `precision`, and None removes a key."""
    if overrides.get("search", base.get("search")) != base.get("search"):
        base = {key: base[key] for key in base.keys() & {"forbid", "precision"}}
    return {key: value for key, value in (base | overrides).items() if value is not None}
