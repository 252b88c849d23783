"""Consensus decoding, against pycocoevalcap's CIDEr-D with the training set's document frequencies."""

import math

import numpy as np
from consensus import compute_reference_agreements
from hypothesis import given
from hypothesis import strategies as st

from capmake.decoding.consensus import allocate_samples
from capmake.metrics.frequencies import Frequencies
from capmake.metrics.ngrams import NgramEngine, count_documents

CAPTIONS = st.lists(st.sampled_from("abcd"), max_size=6).map(" ".join)
CAPTION_GROUPS = st.lists(st.lists(CAPTIONS, min_size=2, max_size=5), min_size=1, max_size=6)


@given(CAPTION_GROUPS, CAPTION_GROUPS)
def test_agreement_equals_cider_d_against_other_samples(tmp_path_factory, training_references, pools):
    path = tmp_path_factory.getbasetemp() / "frequencies.safetensors"
    count_documents(training_references).save(path)
    actual = NgramEngine(pools, frequencies=Frequencies.load(path)).compute_agreement()
    expected = np.concatenate([compute_reference_agreements(pool, training_references) for pool in pools])
    np.testing.assert_allclose(actual, expected, atol=1e-9)


@given(st.integers(2, 100), st.lists(st.integers(0, 9), min_size=1, max_size=6).filter(any))
def test_allocate_samples_is_proportional_to_weights(sample_count, weights):
    counts = allocate_samples(sample_count, weights)
    assert sum(counts) == sample_count
    for count, weight in zip(counts, weights, strict=True):
        exact_count = sample_count * weight / sum(weights)
        assert math.floor(exact_count) - 1 <= count <= math.ceil(exact_count) + 1
        if weight == 0:
            assert count == 0
