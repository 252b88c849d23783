"""Export a trained run, or an ensemble of model directories, as a model directory."""

from pathlib import Path

from capmake.artifacts.export import build_model_directory
from capmake.artifacts.model_directory import combine_models
from capmake.artifacts.run_record import RunRecord
from capmake.config.decoding import DecodingConfig
from capmake.config.ensembles import EnsembleConfig
from capmake.config.metric_names import TokenizerName
from capmake.features.store import StoredFeatures
from capmake.text.subwords import load_tokenizer
from capmake.utils.files import read_json
from capmake.utils.revisions import get_results_directory, read_pinned_revision


def export_model(
    record: Path,
    vocabulary: Path,
    frequencies: Path,
    features: list[Path],
    decoding: DecodingConfig,
    bad_endings: list[str],
    output_path: Path,
    tokeniser: TokenizerName,
) -> None:
    """Write the epoch that the run's record chose on validation as a model directory."""
    run = RunRecord.read(record)
    stores = [StoredFeatures(path) for path in features]
    model = build_model_directory(
        record.stem, run, run.exported_epoch, load_tokenizer(vocabulary), frequencies, stores, decoding, bad_endings
    )
    model.description.tokeniser = tokeniser
    word_vectors = getattr(run.settings.model, "word_vectors", None)
    revision = read_pinned_revision(get_results_directory(output_path), word_vectors)
    model.description.members[0].word_vectors_revision = revision
    model.write(output_path)


def export_ensemble(
    members: list[Path], ensemble: EnsembleConfig, decoding: DecodingConfig, sweeps: list[Path], output_path: Path
) -> None:
    """Write the ensemble of `members`, with the best weights of the sweep in `sweeps` if there is one."""
    weights = ensemble.weights
    if sweeps:
        weights = read_json(sweeps[0])["value"]
    combine_models(members, weights, decoding).write(output_path)
