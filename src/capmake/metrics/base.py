"""The contract of a metric, and the inputs that it receives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from capmake.metrics.sufficient_statistics import SufficientStatistics


class SharedResources(ExitStack):
    """A cache of the objects that several metrics use, such as an index or a subprocess."""

    def __init__(self) -> None:
        super().__init__()
        self._resources: dict[Hashable, Any] = {}

    def get_or_create[T](self, factory: Callable[..., T], *arguments: Hashable) -> T:
        """Return `factory(*arguments)`, which is called once. If the result has a `close`, it is called on exit."""
        key = (factory, *arguments)
        if key not in self._resources:
            resource = factory(*arguments)
            if hasattr(resource, "close"):
                self.callback(resource.close)
            self._resources[key] = resource
        return self._resources[key]


@dataclass(frozen=True, eq=False)
class MetricInputs:
    """The data that a metric is built from. All text is tokenized: lowercase tokens, separated by spaces."""

    references: Sequence[Sequence[str]]  # by item index
    corpus: Sequence[Sequence[str]] = ()  # other items' references, to count document frequencies in
    document_count: int | None = None  # without a `corpus`, only this many leading items count as documents
    prepare_per_batch: bool = False  # set if there are too many references to index at once
    resources: SharedResources = field(default_factory=SharedResources)

    def count_documents(self) -> int:
        """Return the number of items that document frequencies are counted in."""
        return len(self.corpus) or self.document_count or len(self.references)

    def select_references(self, item_indices: np.ndarray) -> tuple[list[Sequence[str]], np.ndarray]:
        """Return the references of the distinct items in `item_indices`, and `item_indices` remapped to that list."""
        unique_indices, remapped_indices = np.unique(item_indices, return_inverse=True)
        return [self.references[index] for index in unique_indices], remapped_indices


class CaptionBatch:
    """Tokenized captions. Caption `i` describes item `item_indices[i]`; items may repeat, in any order."""

    def __init__(self, item_indices: np.ndarray, words: Sequence[Sequence[str]]) -> None:
        self.item_indices = item_indices
        self.words = words
        self._texts: Sequence[str] | None = None

    @classmethod
    def from_texts(cls, item_indices: np.ndarray, texts: Sequence[str]) -> Self:
        """Create a batch from captions whose tokens are separated by spaces."""
        batch = cls(item_indices, [text.split() for text in texts])
        batch._texts = texts
        return batch

    @property
    def texts(self) -> Sequence[str]:
        """Each caption as one string."""
        if self._texts is None:
            self._texts = list(map(" ".join, self.words))
        return self._texts

    def __len__(self) -> int:
        return len(self.words)


class Metric(ABC):
    """A caption metric, where higher is better. It is built once for a set of items and then scores many batches."""

    signature: ClassVar[Mapping[str, str]] = {}  # the settings that the scores depend on, for the score signature

    def __init__(self, inputs: MetricInputs) -> None:
        self.inputs = inputs

    @classmethod  # noqa: B027 (overriding it is optional)
    def check_requirements(cls) -> None:
        """Raise CapmakeError if a program or file that the metric needs is missing."""

    @abstractmethod
    def score_items(self, batch: CaptionBatch) -> np.ndarray:
        """Return a finite score for each caption of `batch`. It must not depend on the other captions."""

    def compute_statistics(self, batch: CaptionBatch, item_scores: np.ndarray) -> SufficientStatistics:
        """Return a row for each caption, from whose sums the corpus score follows. The default is the mean score."""
        return SufficientStatistics.from_item_scores(item_scores)
