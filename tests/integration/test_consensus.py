"""Consensus decoding with a trained model, against pycocoevalcap's CIDEr-D."""

import numpy as np
import pytest
from consensus import compute_reference_agreements

import capmake
from capmake.data.splits import load_split
from capmake.features.store import StoredFeatures, read_items


def test_consensus_selects_highest_agreement_independently_of_batch(study_with_features, tmp_path):
    study = study_with_features
    study.train(tmp_path, epochs=10)
    captioner = capmake.load(study.export(tmp_path))
    items = list(read_items([*map(StoredFeatures, study.features)], np.arange(3)))
    training_references = load_split(study.index, study.captions, "train").references
    consensus = captioner.build_caption_generator(search="consensus", samples=12, n_best=2, seed=5, precision="fp32")
    all_samples = consensus.samplers[0].generate_candidates(items)
    for item, samples, candidates in zip(items, all_samples, consensus.generate_candidates(items), strict=True):
        pool = [sample.caption for sample in samples]
        assert len(pool) == 12
        expected_scores = dict(zip(pool, compute_reference_agreements(pool, training_references), strict=True))
        captions, scores = map(list, zip(*candidates, strict=True))
        assert scores == pytest.approx(sorted(expected_scores.values(), reverse=True)[:2])
        assert scores == pytest.approx(list(map(expected_scores.get, captions)))
        assert list(consensus.generate_candidates([item])) == [candidates]
