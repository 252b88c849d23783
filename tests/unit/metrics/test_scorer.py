"""The n-gram metrics and ROUGE-L, against pycocoevalcap and CIDEr's definition."""

import math
from collections import Counter
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from capmake.config.metric_names import EPOCH_METRICS
from capmake.metrics import kernels
from capmake.metrics.scorer import Scorer


def build_sentence_strategy(words, min_length):
    return st.lists(st.sampled_from(words), min_size=min_length, max_size=9).map(" ".join)


# Few words make repeats and matches common. Captions also have words that no reference has.
ITEMS = st.lists(
    st.tuples(
        st.lists(build_sentence_strategy([*"abcd", "1\xa01/2"], 1), min_size=1, max_size=5),
        build_sentence_strategy([*"abcdxy", "1"], 0),
    ),
    min_size=2,
    max_size=6,
)


def count_ngrams(text, order):
    return Counter(zip(*(text.split()[start:] for start in range(order)), strict=False))


def compute_tf_idf(text, order, corpus):
    vector = {}
    for ngram, count in count_ngrams(text, order).items():
        document_count = sum(any(ngram in count_ngrams(reference, order) for reference in texts) for texts in corpus)
        vector[ngram] = count * math.log(len(corpus) / max(1, document_count))
    return vector


def compute_cosine(first, second):
    norms = math.hypot(*first.values()) * math.hypot(*second.values())
    if not norms:
        return 0
    return sum(first[ngram] * second.get(ngram, 0) for ngram in first) / norms


def compute_plain_cider(references, captions, corpus):
    """Compute the mean cosine of tf-idf vectors, as the CIDEr paper defines it, times ten."""
    scores = []
    for texts, caption in zip(references, captions, strict=True):
        cosines = []
        for order in (1, 2, 3, 4):
            caption_vector = compute_tf_idf(caption, order, corpus)
            cosines += [compute_cosine(caption_vector, compute_tf_idf(text, order, corpus)) for text in texts]
        scores.append(10 * np.mean(cosines))
    return scores


@given(ITEMS)
def test_corpus_and_item_scores_equal_oracles(items):
    references, captions = zip(*items, strict=True)
    coco_inputs = dict(enumerate(references)), {index: [caption] for index, caption in enumerate(captions)}
    expected = {"cider_d": Cider().compute_score(*coco_inputs), "rouge_l": Rouge().compute_score(*coco_inputs)}
    for order, pair in enumerate(zip(*Bleu(4).compute_score(*coco_inputs, verbose=0), strict=True), 1):
        expected[f"bleu_{order}"] = pair
    cider_scores = compute_plain_cider(references, captions, references)
    expected["cider"] = np.mean(cider_scores), cider_scores
    actual = Scorer(references).score(captions, EPOCH_METRICS)
    for metric in EPOCH_METRICS:
        assert actual.corpus[metric] == pytest.approx(expected[metric][0], abs=1e-9)
        assert actual.items[metric] == pytest.approx(expected[metric][1], abs=1e-9)


@given(ITEMS, ITEMS)
def test_cider_with_separate_corpus_equals_oracle(items, corpus_items):
    (references, captions), corpus = zip(*items, strict=True), [texts for texts, _ in corpus_items]
    actual = Scorer(references, corpus).score(captions, ["cider"])
    assert actual.items["cider"] == pytest.approx(compute_plain_cider(references, captions, corpus), abs=1e-9)


def test_exact_captions_with_large_vocabulary_get_maximum_scores():
    references = [[f"a{n} b{n} c{n} d{n}"] for n in range(20_000)] + [["the same four words"] * 300]
    scores = Scorer(references).score([texts[0] for texts in references], ["cider_d", "bleu_4"])
    assert scores.corpus == pytest.approx({"cider_d": 10, "bleu_4": 1})


def test_ngram_metrics_share_one_pass(monkeypatch):
    compare_captions = Mock(wraps=kernels.compare_captions)
    monkeypatch.setattr(kernels, "compare_captions", compare_captions)
    Scorer([["a dog"], ["one cat"]]).score(["a dog", "a cat"], EPOCH_METRICS)
    assert compare_captions.call_count == 1
