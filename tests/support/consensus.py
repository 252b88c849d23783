"""The oracle of consensus decoding: pycocoevalcap's CIDEr-D with given document frequencies."""

from pycocoevalcap.cider.cider_scorer import CiderScorer


def compute_reference_agreements(pool, training_references):
    """Score each caption of `pool` against the others."""
    frequency_counter = CiderScorer()
    for references in training_references:
        frequency_counter += ("", references)
    frequency_counter.compute_doc_freq()
    scores = []
    for index, caption in enumerate(pool):
        scorer = CiderScorer()
        for _ in training_references:  # the oracle's document count is the number of items that it scores
            scorer += (caption, pool[:index] + pool[index + 1 :])
        scorer.document_frequency = frequency_counter.document_frequency
        scores.append(scorer.compute_cider()[0])
    return scores
