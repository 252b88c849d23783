"""The base class of BLEU and CIDEr, which share one n-gram index and one pass over each batch."""

from itertools import islice

from capmake.metrics.base import CaptionBatch, Metric, MetricInputs
from capmake.metrics.ngrams import NgramEngine, NgramStatistics, count_documents


class NgramMatcher:
    """Compares batches with the references of `inputs`, and caches the result for the latest batch."""

    def __init__(self, inputs: MetricInputs) -> None:
        self._inputs = inputs
        self._cached: tuple[CaptionBatch, NgramStatistics] | None = None
        document_count = inputs.count_documents()
        if inputs.prepare_per_batch:
            self._frequencies = count_documents(inputs.corpus or islice(inputs.references, document_count))
        else:
            self._engine = NgramEngine([*inputs.corpus, *inputs.references], document_count)

    def match_batch(self, batch: CaptionBatch) -> NgramStatistics:
        """Return the CIDEr scores and BLEU counts of `batch`."""
        if self._cached is None or self._cached[0] is not batch:
            self._cached = batch, self._compute_statistics(batch)
        return self._cached[1]

    def _compute_statistics(self, batch: CaptionBatch) -> NgramStatistics:
        if not self._inputs.prepare_per_batch:
            return self._engine.compare_captions(batch.item_indices + len(self._inputs.corpus), batch.words)
        references, item_indices = self._inputs.select_references(batch.item_indices)
        references.append(batch.texts)  # as an extra item, so that the captions' n-grams get weights too
        return NgramEngine(references, frequencies=self._frequencies).compare_captions(item_indices, batch.words)


class NgramMetric(Metric):
    def __init__(self, inputs: MetricInputs) -> None:
        super().__init__(inputs)
        self.matcher = inputs.resources.get_or_create(NgramMatcher, inputs)
