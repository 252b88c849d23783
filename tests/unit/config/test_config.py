import pytest
import yaml
from paths import PROJECT

from capmake.config import check_config
from capmake.errors import CapmakeError

BASE = """
datasets: {pets: {format: csv, captions: pets.csv, media: pets}}
encoders: {small: {architecture: resnet18, weights: a/b}}
features: {image: [small], twice: [small, small]}
experiments:
  xe: {features: image, model: {hidden: 8}, batch_size: 16, rate: 0.01, epochs: 10}
  scst: {like: epoch, reward: bleu_4}
sweeps:
  clip: {start: xe, objective: scst, reward: cider, epochs: 1, vary: {clip: [0, 0.1]}}
  epoch: {like: clip, vary: {start_epoch: [5, 7]}}
"""
ENSEMBLE = {"members": ["xe", "scst"]}


def build_plan(**changes):
    """`a__b=value` sets the key b under a."""
    values = yaml.safe_load(BASE)
    for path, value in changes.items():
        *parents, key = path.split("__")
        section = values
        for parent in parents:
            section = section[parent]
        section[key] = value
    return check_config(values)[1]


def test_sweep_expands_into_unreported_trials():
    assert build_plan().sweeps == {"clip": ["clip-0", "clip-0.1"], "epoch": ["epoch-5", "epoch-7"]}
    assert build_plan().reported == ["xe", "scst"]


def test_muon_weight_decay_is_not_inherited_by_other_optimizer():
    others = {"experiments__copy": {"like": "xe", "optimizer": "adam"}, "experiments__scst__optimizer": "muon"}
    runs = build_plan(experiments__xe__optimizer="muon", experiments__xe__weight_decay=0.1, **others).runs
    assert [runs[name].weight_decay for name in ("clip-0", "copy", "scst")] == [1e-6, 1e-6, 0.1]


def test_chained_sweeps_accumulate_tuned_by():
    runs = build_plan().runs
    assert (runs["clip-0"].clip, runs["clip-0"].tuned_by) == (0, {})
    assert (runs["epoch-7"].start_epoch, runs["epoch-7"].tuned_by) == (7, {"clip": "clip"})
    assert runs["scst"].tuned_by == {"clip": "clip", "start_epoch": "epoch"}


def test_explicit_setting_or_single_value_overrides_sweep():
    run = build_plan(experiments__scst__start_epoch=3).runs["scst"]
    assert (run.start_epoch, run.tuned_by) == (3, {"clip": "clip"})
    pinned = build_plan(sweeps__clip__vary={"clip": 0.5})
    assert (pinned.runs["scst"].clip, list(pinned.sweeps)) == (0.5, ["epoch"])


def test_scst_inherits_model_and_batch_size_but_not_rate_or_select():
    run = build_plan().runs["scst"]
    assert (run.features, run.model.hidden, run.batch_size) == ("image", 8, 16)
    assert (run.rate, run.select, build_plan().runs["clip-0"].select) == (5e-5, "bleu_4", "cider")


def test_changed_objective_resets_rate():
    assert build_plan(experiments__scst={"like": "xe", "start": "xe", "objective": "scst"}).runs["scst"].rate == 5e-5


def test_seeds_expand_into_one_run_each():
    repeated = build_plan(experiments__scst__seeds=[3, 4])
    assert [(name, repeated.runs[name].seed) for name in repeated.experiments["scst"]] == [
        ("scst", 3),
        ("scst-seed4", 4),
    ]


def test_like_merges_the_model():
    model = build_plan(experiments__deep={"like": "xe", "model": {"layers": 3}}).runs["deep"].model
    assert (model.hidden, model.layers) == (8, 3)


def test_changed_architecture_or_objective_resets_defaults():
    runs = build_plan(
        experiments__base={"features": "image", "model": {"architecture": "transformer"}, "warmup_steps": 400},
        experiments__attention={"like": "xe", "model": {"architecture": "attention_lstm"}, "drop_worst": 0.2},
        experiments__rl={"like": "base", "start": "base", "objective": "leave_one_out"},
    ).runs
    assert (runs["attention"].model.hidden, runs["attention"].batch_size) == (512, 16)
    assert (runs["base"].rate, runs["base"].betas) == (pytest.approx(512**-0.5 / 20), (0.9, 0.98))
    assert (runs["rl"].rate, runs["rl"].warmup_steps, runs["rl"].samples) == (5e-5, 0, 5)


def test_shorthands_expand_and_null_or_false_unsets():
    expanded_plan = build_plan(
        experiments__one={"features": "image", "model": "transformer", "decoding": "beam", "resplit": 1},
        experiments__two={"like": "one", "resplit": False, "decoding": {"search": "greedy", "beam": None}},
        experiments__three={"start": "one", "objective": "leave_one_out", "samples": 9},
        experiments__four={"like": "three", "objective": "reinforce"},
    )
    assert [expanded_plan.decodings[name].search for name in ("one", "two")] == ["beam", "greedy"]
    assert (
        expanded_plan.runs["two"].model.heads,
        expanded_plan.runs["two"].resplit,
        expanded_plan.runs["four"].samples,
    ) == (8, None, 9)


def test_decoding_is_inherited_and_excluded_from_run_config():
    changes = {"experiments__xe__decoding": {"search": "beam", "beam": 3, "forbid": "repeats"}}
    wider = build_plan(**changes, experiments__scst__decoding={"beam": 4})
    assert (wider.decodings["clip-0"].beam, wider.decodings["scst"].beam, wider.runs) == (3, 4, build_plan().runs)
    other = build_plan(**changes, experiments__scst__decoding={"search": "greedy"}).decodings["scst"]
    assert other.to_dict() == {"search": "greedy", "forbid": ["repeats"], "n_best": 1, "precision": "auto"}


def test_study_precision_applies_to_sections_without_precision():
    expanded_plan = build_plan(
        precision="fp32", experiments__xe__precision="bf16", experiments__other={"features": "image"}
    )
    assert [expanded_plan.runs[name].precision for name in ("xe", "scst", "other")] == ["bf16", "bf16", "fp32"]
    assert [expanded_plan.decodings[name].precision for name in ("xe", "scst", "other")] == ["bf16", "bf16", "fp32"]


def test_stopping_defaults_to_enabled_and_select_to_top_weighted_reward():
    assert build_plan().runs["scst"].stopping.enabled
    expanded_plan = build_plan(
        sweeps__clip__stopping=False, experiments__scst__reward={"bleu_4": 2, "cider_d": 1, "cider": 0}
    )
    run = expanded_plan.runs["scst"]
    assert (run.stopping.enabled, run.reward, run.select) == (False, {"bleu_4": 2, "cider_d": 1}, "bleu_4")
    assert build_plan(sweeps__clip__stopping=False, experiments__scst__stopping=True).runs["scst"].stopping.enabled


def test_ensemble_uses_swept_weights_unless_overridden():
    expanded_plan = build_plan(
        sweeps__mix=ENSEMBLE | {"vary": {"weights": [[1, 0], [1, 3]]}},
        experiments__tuned={"like": "mix"},
        experiments__pinned={"like": "mix", "weights": [2, 1]},
        experiments__equal=ENSEMBLE,
    )
    assert (expanded_plan.reported, expanded_plan.trained) == (
        ["xe", "scst", "tuned", "pinned", "equal"],
        ["xe", "scst"],
    )
    assert [trial.weights for trial in expanded_plan.weight_sweeps["mix"]] == [[1, 0], [1, 3]]
    assert [expanded_plan.ensembles[name].tuned_by for name in ("tuned", "pinned", "equal")] == ["mix", None, None]
    assert [expanded_plan.ensembles[name].weights for name in ("pinned", "equal")] == [[2, 1], [1, 1]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"experiments__xe__epoch": 3}, r"experiments.xe: unknown key 'epoch'; choose from .*epochs"),
        ({"experiments__xe__clip": True}, r"experiments.xe: `clip` is not a boolean"),
        ({"titel": "x"}, r"unknown key 'titel'; choose from title"),
        ({"datasets__pets__format": "voc"}, r"datasets.pets.format: .*'coco'"),
        ({"datasets__pets": {"format": "tgif", "captions": "a.tsv"}}, r"datasets.pets: tgif files name no splits"),
        ({"features__image": ["big"]}, r"features.image: unknown encoder 'big'; choose from small"),
        ({"experiments__xe__features": "video"}, r"xe.features: unknown feature set 'video'; choose from image"),
        ({"experiments__scst__like": "epochs"}, r"scst.like: unknown experiment or sweep 'epochs'"),
        ({"experiments__scst__features": "twice"}, r"come from xe"),
        ({"experiments__scst__model": {"hidden": 9}}, r"come from xe"),
        ({"experiments__xe__start": "scst"}, r"cycle"),
        ({"experiments__xe__objective": "scst"}, r"xe: scst needs a trained model"),
        ({"experiments__xe__reward": "cider"}, r"needs `objective: scst`"),
        ({"experiments__xe__epochs": 6}, r"cannot start at epoch 7, since xe ends at epoch 6"),
        ({"experiments__scst__last_epoch": 7}, r"`last_epoch` 7 is not after the start at epoch 7"),
        ({"sweeps__epoch__vary": {"start_epoch": [1.5, 2]}}, r"epoch.vary.start_epoch: .*integer"),
        ({"experiments__=cmd": {"features": "image"}}, r"experiments.=cmd"),
        (
            {"experiments__xe__model": {"architecture": "gru"}},
            r"xe.model: unknown architecture 'gru'; choose from lstm",
        ),
        ({"experiments__xe__model": {"heads": 2}}, r"xe.model: unknown key 'heads'; choose from .*hidden"),
        ({"experiments__xe__model": {"architecture": "transformer", "hidden": 9}}, r"8 `heads` do not divide"),
        ({"experiments__xe__decoding": {"beam": 3}}, r"xe.decoding: `beam` needs `search: beam`"),
        ({"experiments__xe__decoding": {"search": "beam", "n_best": 6}}, r"`n_best` 6 needs .* as wide"),
        ({"experiments__scst__drop_worst": 0.2}, r"scst: `drop_worst` needs `objective: xe`"),
        ({"experiments__scst__resplit": 1}, r"come from xe"),
        ({"experiments__xe__drop_worst": 0.2, "experiments__xe__drop_worst_after": 10}, r"would drop nothing"),
        ({"experiments__xe__rate_decay_every": 2}, r"`rate_decay_every` needs `rate_decay`"),
        ({"experiments__scst__objective": "leave_one_out", "experiments__scst__samples": 1}, r"at least 2 `samples`"),
        ({"experiments__both": {"members": ["xe", "clip-0"]}}, r"unknown trained experiment 'clip-0'; choose from xe"),
        ({"experiments__both": ENSEMBLE | {"weights": [1]}}, r"a number for each of the 2 members"),
        ({"experiments__both": ENSEMBLE | {"epochs": 1}}, r"both: an ensemble is not trained, so `epochs`"),
        ({"experiments__both": ENSEMBLE, "experiments__more": {"start": "both"}}, r"both is an ensemble"),
        ({"sweeps__clip__vary": {"weights": [[1, 0], [0, 1]]}}, r"clip: `weights` needs `members`"),
        ({"sweeps__mix": ENSEMBLE | {"vary": {"weights": [0.3, 0.7]}}}, r"mix: each trial needs a list"),
        ({"sweeps__clip__clip": 1}, r"`clip` is varied"),
        ({"experiments__more": {"start": "xe", "start_epoch": 2, "epochs": 3, "drop_worst": 0.2}}, r"would drop noth"),
        ({"encoders__small__grid": 3}, r"encoders.small: `grid` needs `tokens: grid`"),
        ({"encoders__small__tokens": "boxes"}, r"^encoders.small.tokens: [^\n]*'regions'$"),
        ({"encoders__small": {"files": {"cats": "a.tsv"}}}, r"small.files: unknown dataset 'cats'"),
        ({"datasets__pets__media": None}, r"pets: give `media`, the directory that the encoder small reads"),
        ({"encoders__small": {"weights": "a.pth"}}, r"small: a file of weights needs an `architecture`"),
        ({"encoders__small__crop": True}, r"resnet18 needs a `size` and has no `crop`"),
        ({"experiments__scst__reward": {"meteor": 1}}, r"scst.reward.meteor.*'rouge_l'"),
        ({"experiments__xe__stopping": False}, r"xe: `stopping` needs `objective: scst`"),
        ({"experiments__xe__average_after": 10}, r"would average nothing"),
        ({"experiments__xe__decoding": {"search": "beam", "groups": 2}}, r"2 `groups` do not divide the `beam` of 5"),
        (
            {
                "experiments__gpt": {"like": "xe", "model": "language_model"},
                "experiments__both": {"members": ["xe", "gpt"]},
            },
            r"both: a language model joins other models only through `decoding: consensus`",
        ),
        ({"bad_endings": yaml.safe_load("[a, on]")}, r'put quotes around "on"'),
        ({"vocabulary": {"datasets": ["coco"]}}, r"unknown dataset 'coco'; choose from pets"),
    ],
)
def test_invalid_config_error_names_key_and_choices(changes, message):
    with pytest.raises(CapmakeError, match=message):
        build_plan(**changes)


def test_thesis_preset_matches_published_settings():
    thesis = check_config(yaml.safe_load((PROJECT / "presets/thesis.yaml").read_text()))[1]
    second, third, fourth = (thesis.runs[name] for name in ("scst_cider", "scst_cider_d", "scst_video"))
    assert [(run.features, run.reward, run.last_epoch) for run in (second, third, fourth)] == [
        ("image", {"cider": 1}, 50),
        ("image", {"cider_d": 1}, 120),
        ("image_video", {"cider_d": 1}, 120),
    ]
    assert (fourth.rate, fourth.reward_end_token, fourth.batch_size, fourth.model.hidden) == (5e-5, False, 128, 1024)
    assert not any(run.stopping.enabled for run in thesis.runs.values() if run.start)
    assert set(fourth.tuned_by) == {"clip", "weight_decay", "start_epoch"}
    assert [thesis.runs[trial].start_epoch for trial in thesis.sweeps["initial_epoch"]] == list(range(5, 17))
    assert len(thesis.experiments["scst_video"]) == 5


def test_challenge_preset_matches_published_settings():
    entry = check_config(yaml.safe_load((PROJECT / "presets/challenge.yaml").read_text()))[1]
    ce, rl = ([entry.runs[member] for member in entry.list_members(name)] for name in ("ensemble_ce", "ensemble_rl"))
    assert [(run.model.hidden, run.resplit) for run in ce] == [
        (2400, None),
        (512, None),
        (1024, None),
        (2400, 1),
        (1024, 1),
    ]
    assert {(run.batch_size, run.drop_worst, run.drop_worst_after) for run in ce} == {(250, 0.2, 6)}
    assert [run.rate for run in ce[:3]] == pytest.approx([5e-4, 512**-0.5 / 200, 1024**-0.5 / 200])
    assert [run.model for run in rl] == [run.model for run in ce[:3]]
    assert {(run.objective, run.samples, run.batch_size, run.rate) for run in rl} == {("leave_one_out", 5, 50, 1e-5)}
    assert {entry.decodings[name].rows_per_item for name in entry.reported} == {5}
