"""The scoring driver: from written captions to scores, for the score stage, `capmake score` and the API."""

from collections.abc import Iterable, Sequence
from typing import Self, get_args

from capmake.config.metric_names import TokenizerName
from capmake.errors import CapmakeError, format_unknown_choice
from capmake.metrics.base import SharedResources
from capmake.metrics.overlap import check_word_overlap
from capmake.metrics.scorer import Scorer, Scores, load_metric_class
from capmake.text.normalization import tokenize_captions

References = Sequence[Sequence[str]]  # tokenized, by item


class ScoringDriver:
    """A context manager. Compute intervals and tests inside it, since statistics may use a metric's subprocess."""

    def __init__(self, metric_names: Sequence[str], tokenizer_name: TokenizerName) -> None:
        """Check the names and each metric's requirements, before any text is read."""
        for name in metric_names:
            load_metric_class(name).check_requirements()
        if tokenizer_name not in get_args(TokenizerName):
            raise CapmakeError(format_unknown_choice("tokeniser", tokenizer_name, get_args(TokenizerName)))
        self._metric_names = metric_names
        self._tokenizer_name = tokenizer_name
        self._tokens_by_text: dict[str, str] = {}
        self._resources = SharedResources()
        self._scorers: dict[tuple[References, References], Scorer] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._resources.close()

    def add_texts(self, texts: Sequence[str]) -> None:
        """Tokenize `texts` for `get_tokens`. Pass all text in one call, since the PTB tokenizer starts a JVM."""
        self._tokens_by_text.update(zip(texts, tokenize_captions(texts, self._tokenizer_name), strict=True))

    def get_tokens(self, texts: Iterable[str]) -> list[str]:
        """Return the tokenized form of each of `texts`, which were passed to `add_texts`."""
        return [self._tokens_by_text[text] for text in texts]

    def score_system(
        self, system_name: str, references: References, captions: Iterable[str], corpus: References = ()
    ) -> Scores:
        """Check that the written `captions` are comparable with `references`, and score them."""
        tokenized_captions = self.get_tokens(captions)
        check_word_overlap(references, tokenized_captions, self._tokenizer_name, system_name)
        return self.score_tokens(references, tokenized_captions, corpus)

    def score_tokens(self, references: References, captions: Sequence[str], corpus: References = ()) -> Scores:
        """Score one tokenized caption for each item. Systems with equal `references` share one index."""
        key = (tuple(map(tuple, references)), tuple(map(tuple, corpus)))
        if key not in self._scorers:
            self._scorers[key] = Scorer(references, corpus, self._resources)
        return self._scorers[key].score(captions, self._metric_names)
