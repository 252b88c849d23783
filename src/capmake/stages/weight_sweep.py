"""The sweep of an ensemble's weights. Nothing is trained, so one job decodes the validation split for every trial."""

from pathlib import Path

from capmake.artifacts.model_directory import combine_models
from capmake.config.decoding import DecodingConfig
from capmake.config.ensembles import EnsembleConfig
from capmake.config.plan import format_sweep_value
from capmake.data.splits import load_split
from capmake.inference.captioner import Captioner
from capmake.metrics.scorer import Scorer
from capmake.stages.caption import caption_split
from capmake.stages.sweep import write_sweep_result


def sweep_weights(
    name: str,
    trial_configs: list[EnsembleConfig],
    decoding: DecodingConfig,
    members: list[Path],
    frame_index: Path,
    captions: Path,
    features: list[Path],
    output_path: Path,
) -> None:
    """Score the ensemble of `members` with the weights of each of `trial_configs`, and write the result."""
    val = load_split(frame_index, captions, "val")
    scorer = Scorer(val.references)
    metric_name = trial_configs[0].select
    trials = []
    for ensemble in trial_configs:
        trial_name = f"{name}-{format_sweep_value(ensemble.weights)}"
        captioner = Captioner(combine_models(members, ensemble.weights, decoding))
        candidates_by_item = caption_split(captioner, val, features, trial_name)
        best_captions = [candidates[0].caption for candidates in candidates_by_item]
        score = scorer.score(best_captions, [metric_name]).corpus[metric_name]
        trials.append({"name": trial_name, "value": ensemble.weights, "score": score})
    write_sweep_result("weights", metric_name, trials, output_path)
