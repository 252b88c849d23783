"""The checks of language and word segmentation."""

import pytest

import capmake
from capmake.errors import CapmakeError

SEGMENTED_REFERENCES = {"a": ["一只 黑猫 睡 在 沙发 上", "黑猫 在 睡觉"], "b": ["三个 学生 走进 教室", "学生 们 上课"]}


ENGLISH_REFERENCES = {"a": ["a man in a red shirt rides a bike"], "b": ["two dogs run on the beach"]}


@pytest.mark.parametrize("tokeniser", ["ptb", "words"])
@pytest.mark.parametrize(
    "captions", [{"a": "一只黑猫睡在沙发上", "b": "三个学生走进教室"}, {"a": "黑猫睡", "b": "学生们"}]
)
def test_unsegmented_captions_with_segmented_references_name_tokeniser(captions, tokeniser):
    with pytest.raises(CapmakeError, match="Choose the tokeniser `characters`"):
        capmake.score(SEGMENTED_REFERENCES, captions, "bleu_1", tokeniser=tokeniser)
    assert capmake.score(SEGMENTED_REFERENCES, captions, "bleu_1", tokeniser="characters")["bleu_1"] > 0.3


def test_segmented_captions_with_segmented_references_are_scored():
    captions = {item: texts[0] for item, texts in SEGMENTED_REFERENCES.items()}
    assert capmake.score(SEGMENTED_REFERENCES, captions, "rouge_l", tokeniser="words") == {"rouge_l": 1}


def test_unsegmented_references_with_segmented_captions_name_tokeniser():
    references = {item: texts[0].replace(" ", "") for item, texts in SEGMENTED_REFERENCES.items()}
    captions = {item: texts[0] for item, texts in SEGMENTED_REFERENCES.items()}
    with pytest.raises(CapmakeError, match=r"references of System 1.*tokeniser `characters`"):
        capmake.score(references, captions, "bleu_1", tokeniser="words")


def test_wrong_one_word_captions_are_not_taken_as_unsegmented():
    assert capmake.score(SEGMENTED_REFERENCES, {"a": "学生", "b": "黑猫"}, "rouge_l", None, "words") == {"rouge_l": 0}


@pytest.mark.parametrize("spaced_side", ["references", "captions"])
def test_text_spaced_by_character_on_one_side_is_refused(spaced_side):
    by_word = {item_id: texts[0] for item_id, texts in SEGMENTED_REFERENCES.items()}
    by_character = {item_id: " ".join(text.replace(" ", "")) for item_id, text in by_word.items()}
    arguments = {"references": by_word, "captions": by_word, spaced_side: by_character}
    with pytest.raises(CapmakeError, match=r"segmented differently.*tokeniser `characters`"):
        capmake.score(**arguments, metrics="bleu_4", tokeniser="words")
    assert capmake.score(**arguments, metrics="bleu_4", tokeniser="characters") == pytest.approx({"bleu_4": 1})


def test_occasional_boundary_difference_is_scored():
    captions = {"a": "一只 黑 猫 睡 在 沙发 上", "b": "三个 学生们 走进 教室"}
    assert capmake.score(SEGMENTED_REFERENCES, captions, "bleu_1", tokeniser="words")["bleu_1"] > 0.5


def test_only_system_in_another_language_gets_warning(caplog):
    english = {"a": "a person is cycling", "b": "a puppy on the sand"}
    german = {"a": "ein Mann in einem roten Hemd fährt Rad", "b": "zwei Hunde laufen am Strand"}
    capmake.compare(ENGLISH_REFERENCES, [english, german], "bleu_1", tokeniser="words", resamples=0)
    (message,) = caplog.messages
    assert message.startswith("System 2: the captions and their references share almost no word (7.7%")


def test_language_that_shares_only_common_word_gets_warning(caplog):
    references = {1: "a dog runs on the grass", 2: "a man rides a bike", 3: "a girl plays in a park"}
    captions = {1: "a cadela corre na grama", 2: "a mulher anda de bicicleta", 3: "a menina brinca no parque"}
    capmake.score(references, captions, "bleu_4", tokeniser="words")
    assert "share almost no word (0.0%" in caplog.text


def test_wrong_templated_captions_get_no_warning(caplog):
    references = {1: "this wall is red", 2: "this wall is blue"}
    capmake.score(references, {1: "this wall is green", 2: "this wall is green"}, "bleu_1", tokeniser="words")
    assert not caplog.messages
