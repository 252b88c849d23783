"""Reading references and captions, and matching their ids."""

from contextlib import nullcontext

import pytest

import capmake
from capmake.errors import CapmakeError

DISJOINT = {1: ["one two three four five"], 2: ["red green blue pink grey"]}


def test_ids_match_as_text_in_any_order():
    captions = {"2": "Red green blue pink grey.", 1: "one two three four five"}
    assert capmake.score(DISJOINT, captions, ["cider_d"], tokeniser="words") == pytest.approx({"cider_d": 10})


@pytest.mark.parametrize(
    ("captions", "message"),
    [({1: "a", "1": "b"}, "twice: 1"), ({3: "a"}, "no references: 3"), ({1: ["a", "b"]}, "come twice: 1")],
)
def test_invalid_ids_are_named(captions, message):
    with pytest.raises(CapmakeError, match=message):
        capmake.score(DISJOINT, captions)


@pytest.mark.parametrize(
    ("reference", "caption_name", "cause"),
    [
        ("7", "clips/007.mp4", ""),
        ("test/1.jpg", "data/test/1.jpg", ""),
        ("test/1.jpg", "data/val/1.jpg", "no references: data/val/1.jpg"),
        ("B.JPG", "b.jpg", "Use one spelling"),
    ],
)
def test_caption_name_matches_only_references_of_same_file(reference, caption_name, cause):
    with pytest.raises(CapmakeError, match=cause) if cause else nullcontext():
        scores = capmake.score(
            {reference: ["a dog"], "b.jpg": ["one cat"]}, {caption_name: "a dog"}, "rouge_l", None, "words"
        )
        assert scores == {"rouge_l": 1}


@pytest.mark.parametrize("role", ["references", "captions"])
@pytest.mark.parametrize(
    ("item_id", "caption", "message"),
    [
        ("clip7", None, "id clip7 is null"),
        ("clip7", float("nan"), "id clip7 is nan"),
        ("clip7", "a dog \ud83d", r"id clip7 has the unpaired surrogate '\\ud83d'"),
        pytest.param(1234 * 10**4996, "a dog", r"id 1\.234.*e\+4999 has more than", id="huge_id"),
    ],
)
def test_invalid_value_in_mapping_names_id(role, item_id, caption, message):
    arguments = {"references": {"clip7": "a dog"}, "captions": {"clip7": "a dog"}, role: {item_id: caption}}
    with pytest.raises(CapmakeError, match=f"The {role}: .*{message}"):
        capmake.score(**arguments, metrics="rouge_l", tokeniser="words")


@pytest.mark.parametrize("role", ["references", "captions", "both", "corpus"])
def test_bare_lines_whose_second_word_is_article_are_refused(tmp_path, role):
    path = tmp_path / "lines.txt"
    path.write_text("Chop the onions\nAdd the oil\nStir the sauce\n")
    texts = {1: "chop the onions", 2: "add the oil", 3: "stir the sauce"}
    arguments = {"references": texts, "captions": texts, role: path}
    if role == "both":
        arguments = {"references": path, "captions": path}
    with pytest.raises(CapmakeError, match=r"lines\.txt: lines need ids"):
        capmake.score(**arguments, metrics="rouge_l", tokeniser="words")


def test_word_ids_that_other_side_confirms_are_accepted(tmp_path):
    spaced_path = tmp_path / "spaced.txt"
    spaced_path.write_text("beach two dogs run\npark three men ride\n")
    tabbed_path = tmp_path / "tabbed.txt"
    tabbed_path.write_text("beach\ttwo dogs run\npark\tthree men ride\n")
    for other_side in (tabbed_path, {"beach": "two dogs run", "park": "three men ride"}):
        assert capmake.score(spaced_path, other_side, "rouge_l", tokeniser="words") == {"rouge_l": 1}
        assert capmake.score(other_side, spaced_path, "rouge_l", tokeniser="words") == {"rouge_l": 1}
