"""The stage that records attention maps."""

import pytest
from studies import SMALL_MODELS, Study

from capmake.data.splits import load_split
from capmake.stages.looks import record_attention_maps
from capmake.utils.files import read_json, write_json


@pytest.mark.parametrize(("encoder_order", "layout"), [([0, 1], "grid"), ([1, 0], "time")])
def test_each_word_has_one_digit_per_token_of_first_encoder(study_with_features, tmp_path, encoder_order, layout):
    study = Study(study_with_features.directory)
    study.features = [study_with_features.features[index] for index in encoder_order]
    study.train(tmp_path, model=SMALL_MODELS["attention_lstm"], epochs=1)
    item_kinds = load_split(study.index, study.captions, "test").items["kind"].tolist()
    write_json(tmp_path / "captions.json", [{"caption": "a red wall"}] * len(item_kinds))
    arguments = [study.export(tmp_path), study.index, study.captions, study.features, tmp_path / "captions.json"]
    record_attention_maps(*arguments, tmp_path / "maps.json")

    maps = read_json(tmp_path / "maps.json")
    assert maps["tokens"] == layout
    for kind, word_maps in zip(item_kinds, maps["items"].values(), strict=True):
        assert [word for word, _ in word_maps] == ["a", "red", "wall"]
        for _, digits in word_maps:
            assert max(digits) == "9"
            if layout == "grid":
                assert len(digits) == 2 * 2
            else:
                assert (len(digits) == 1) == (kind == "still")
