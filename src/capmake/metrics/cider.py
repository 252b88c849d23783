"""CIDEr and CIDEr-D."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from capmake.errors import CapmakeError
from capmake.metrics.base import CaptionBatch, MetricInputs
from capmake.metrics.ngram_metric import NgramMetric


class Cider(NgramMetric):
    """Plain CIDEr, as in DeepCaption: no clipping and no length penalty."""

    signature: ClassVar[Mapping[str, str]] = {"cider": "n=4,sigma=6"}

    def __init__(self, inputs: MetricInputs) -> None:
        if inputs.count_documents() < 2:
            raise CapmakeError(
                "CIDEr is undefined for one item, since it weights n-grams by inverse document frequency. "
                "Score more items, or pass other items' references as `corpus` to supply document frequencies."
            )
        super().__init__(inputs)

    def score_items(self, batch: CaptionBatch) -> np.ndarray:
        return self.matcher.match_batch(batch).cider


class CiderD(Cider):
    """CIDEr-D, which pycocoevalcap calls CIDEr."""

    def score_items(self, batch: CaptionBatch) -> np.ndarray:
        return self.matcher.match_batch(batch).cider_d
