"""`capmake.score` and `capmake.compare`: metrics for written captions from any source."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, combinations
from typing import NamedTuple

import numpy as np

from capmake.config.metric_names import DEFAULT_METRICS, TokenizerName
from capmake.errors import CapmakeError
from capmake.metrics.driver import ScoringDriver
from capmake.metrics.inputs import TextSource, read_corpus, read_references, read_system
from capmake.metrics.scorer import Scores
from capmake.metrics.signature import format_signature
from capmake.metrics.significance import compute_interval, run_paired_test

log = logging.getLogger(__name__)

MAX_RESAMPLES = 100_000


@dataclass(frozen=True)
class System:
    captions: dict[str, str]  # by the references' ids, which are sorted so that no file's order affects an interval
    scores: dict[str, float]
    items: dict[str, np.ndarray]  # by metric, in the order of `captions`
    intervals: dict[str, tuple[float, float]]


class Difference(NamedTuple):
    first: int  # indices into `Comparison.systems`
    second: int
    metric: str
    items: int  # the number of items that both systems have captioned
    lead: float  # the second system's score minus the first's
    p: float


@dataclass(frozen=True)
class Comparison:
    signature: str  # equal signatures mean comparable scores
    items: int  # the number of items that have references
    systems: list[System]
    differences: list[Difference]
    left_out: dict[str, int] = field(default_factory=dict)  # counts of unused references, by reason


def score(
    references: TextSource,
    captions: TextSource,
    metrics: Sequence[str] = DEFAULT_METRICS,
    corpus: TextSource | None = None,
    tokeniser: TokenizerName = "ptb",
) -> dict[str, float]:
    """Score a caption for each id against that id's references. The ids `7` and `"7"` are the same.

    CIDEr's document frequencies come from `corpus`, or else from the references of the captioned ids.
    """
    return compare(references, [captions], metrics, corpus, tokeniser, resamples=0).systems[0].scores


def compare(
    references: TextSource,
    systems: Sequence[TextSource],
    metrics: Sequence[str] = DEFAULT_METRICS,
    corpus: TextSource | None = None,
    tokeniser: TokenizerName = "ptb",
    resamples: int = 1000,
    seed: int = 0,
) -> Comparison:
    """Score several `systems` as `score` does, with item scores, 95% intervals, and a test for each pair."""
    metric_names = [metrics] if isinstance(metrics, str) else list(dict.fromkeys(metrics))
    if not metric_names:
        raise CapmakeError("`metrics` is empty; name at least one metric")
    if not 0 <= resamples <= MAX_RESAMPLES:
        raise CapmakeError(f"`resamples` may be 0 to {MAX_RESAMPLES:,}")

    with ScoringDriver(metric_names, tokeniser) as driver:
        annotations = read_references(references)
        item_count = len(annotations.captions)
        system_captions = []
        for source in systems:
            captions = read_system(source, annotations, references)
            if len(captions) < item_count:
                log.warning("Scoring %d of the %d ids that have references", len(captions), item_count)
            system_captions.append(dict(sorted(captions.items())))
        documents = read_corpus(corpus, references) if corpus else []
        comparer = _SystemComparer(driver, annotations.captions, system_captions, documents)
        results = []
        for index, source in enumerate(systems):
            system_name = f"System {index + 1}" if isinstance(source, Mapping) else str(source)
            results.append(comparer.evaluate_system(index, system_name, resamples, seed))
        differences = []
        if resamples:
            for first, second in combinations(range(len(systems)), 2):
                differences += comparer.test_pair(first, second, resamples, seed)

    left_out_counts = {reason: len(names) for reason, names in annotations.left_out.items()}
    signature = format_signature(metric_names, tokeniser, comparer.corpus, resamples, seed)
    return Comparison(signature, item_count, results, differences, left_out_counts)


class _SystemComparer:
    """Scores systems that may have captioned different items. A pair is tested on the items that both have."""

    def __init__(
        self,
        driver: ScoringDriver,
        references: Mapping[str, list[str]],
        systems: list[dict[str, str]],
        documents: list[list[str]],
    ) -> None:
        captioned_ids = set(chain(*systems))
        used_references = {item_id: texts for item_id, texts in references.items() if item_id in captioned_ids}
        driver.add_texts(list(chain(*used_references.values(), *documents, *map(dict.values, systems))))
        self.corpus = list(map(driver.get_tokens, documents))
        self._driver = driver
        self._references = {item_id: driver.get_tokens(texts) for item_id, texts in used_references.items()}
        self._systems = systems
        self._scores: dict[tuple[int, tuple[str, ...]], Scores] = {}  # by system index and item ids

    def evaluate_system(self, index: int, system_name: str, resample_count: int, seed: int) -> System:
        captions = self._systems[index]
        references = [self._references[item_id] for item_id in captions]
        scores = self._driver.score_system(system_name, references, captions.values(), self.corpus)
        self._scores[index, tuple(captions)] = scores
        intervals = {}
        if resample_count:
            for name, statistics in scores.statistics.items():
                intervals[name] = compute_interval(statistics, resample_count, seed)
        return System(captions, scores.corpus, scores.items, intervals)

    def test_pair(self, first: int, second: int, resample_count: int, seed: int) -> list[Difference]:
        item_ids = tuple(sorted(self._systems[first].keys() & self._systems[second].keys()))
        if len(item_ids) < 2:
            return []
        first_statistics = self._score_subset(first, item_ids).statistics
        second_statistics = self._score_subset(second, item_ids).statistics
        differences = []
        for name in first_statistics:
            lead, p_value = run_paired_test(first_statistics[name], second_statistics[name], resample_count, seed)
            differences.append(Difference(first, second, name, len(item_ids), lead, p_value))
        return differences

    def _score_subset(self, index: int, item_ids: tuple[str, ...]) -> Scores:
        if (index, item_ids) not in self._scores:
            references = [self._references[item_id] for item_id in item_ids]
            captions = self._driver.get_tokens(self._systems[index][item_id] for item_id in item_ids)
            self._scores[index, item_ids] = self._driver.score_tokens(references, captions, self.corpus)
        return self._scores[index, item_ids]
