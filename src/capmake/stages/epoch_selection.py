"""Score a run's kept epochs on validation with the search that its model directory will use."""

import logging
from collections.abc import Collection
from pathlib import Path

from capmake.artifacts.export import build_model_directory
from capmake.artifacts.run_directory import RunDirectory
from capmake.artifacts.run_record import RunRecord
from capmake.config.decoding import DecodingConfig
from capmake.training.inputs import TrainingInputs

log = logging.getLogger(__name__)


def score_kept_epochs(
    name: str,
    record: RunRecord,
    epochs: Collection[int],
    inputs: TrainingInputs,
    decoding: DecodingConfig,
    bad_endings: list[str],
    frequencies: Path,
) -> dict[int, float]:
    """Return the `select` metric for each of `epochs` that has weights, or nothing if the greedy scores decide."""
    kept_epochs = [epoch for epoch in sorted(epochs) if RunDirectory(record.folder).get_weights_path(epoch).exists()]
    if len(kept_epochs) < 2 or decoding.is_unconstrained_greedy:
        return {}

    from capmake.features.store import read_items
    from capmake.inference.captioner import Captioner  # PyTorch takes seconds to import
    from capmake.metrics.scorer import Scorer

    metric = record.settings.select
    scorer = Scorer(inputs.val.references)
    scores = {}
    for epoch in kept_epochs:
        model = build_model_directory(
            name, record, epoch, inputs.vocabulary, frequencies, inputs.features, decoding, bad_endings
        )
        features = read_items(inputs.features, inputs.val.row_indices)
        captions = list(Captioner(model).build_caption_generator().generate_captions(features))
        scores[epoch] = scorer.score(captions, [metric]).corpus[metric]
        log.info("Epoch %d has validation %s %.4f with %s search", epoch, metric, scores[epoch], decoding.search)
    return scores
