"""The score stage."""

import json

import pandas as pd
import pytest
from studies import Study, write_csv

from capmake.errors import CapmakeError
from capmake.stages.score import score_study


def run_score_stage(directory, reference, caption):
    """Score a model that gives `caption` for each item, where each has `reference`. Return its row for `test`."""
    study = Study(directory)
    write_csv(study.table, [(index, reference, ["train", "val", "test"][index // 2]) for index in range(6)])
    study.check_media(media=None)
    (directory / "model").mkdir()
    systems = [directory / "model/val.json", directory / "model/test.json"]
    for path, ids in zip(systems, ("23", "45"), strict=True):
        n_best = [{"caption": caption, "score": 0}] * 2
        path.write_text(json.dumps([{"image_id": item, "caption": caption, "n_best": n_best} for item in ids]))
    outputs = [directory / name for name in ("scores.csv", "items.parquet", "comparisons.json")]
    score_study(systems, [], study.index, study.captions, ["rouge_l"], [], "ptb", {}, *outputs)
    return pd.read_csv(outputs[0]).set_index("split").loc["test"]


def test_score_stage_tokenizes_written_captions_and_n_best_lists(tmp_path):
    row = run_score_stage(tmp_path, "The dog's toy (red) can't be seen.", "the dog's toy (red) can't be seen")
    assert (row["rouge_l"], row["words"], row["n_best_div_2"]) == (1, 11, 10 / 22)


def test_score_stage_warns_of_another_language(tmp_path, caplog):
    run_score_stage(tmp_path, "a dog runs", "ein hund rennt")
    assert "model/test.json: the captions and their references share almost no word" in caplog.text


def test_score_stage_refuses_unsegmented_captions(tmp_path):
    with pytest.raises(CapmakeError, match="tokeniser `characters`"):
        run_score_stage(tmp_path, "黑猫 在 睡觉", "黑猫睡")
