"""`capmake.score` and `capmake.compare`."""

import pytest

import capmake
from capmake.errors import CapmakeError

DISJOINT = {1: ["one two three four five"], 2: ["red green blue pink grey"]}


def test_cider_of_one_item_requires_corpus():
    caption = {1: "one two three four five"}
    with pytest.raises(CapmakeError, match=r"undefined for one item.*`corpus`"):
        capmake.score(DISJOINT, caption, ["cider"], tokeniser="words")
    assert capmake.score(DISJOINT, caption, ["cider"], corpus=DISJOINT, tokeniser="words") == pytest.approx(
        {"cider": 10}
    )


def test_systems_with_different_items_are_tested_on_shared_items():
    references = {1: "a dog", 2: "one cat", 3: "two birds", 4: "some fish"}
    first = {1: "a dog", 2: "a cow", 3: "a cow"}
    second = {2: "one cat", 3: "two birds", 4: "a cow"}
    comparison = capmake.compare(references, [first, second], "rouge_l", tokeniser="words", resamples=10)
    assert [system.scores["rouge_l"] for system in comparison.systems] == pytest.approx([1 / 3, 2 / 3])
    (difference,) = comparison.differences
    assert (difference.items, difference.lead) == (2, 1)


def test_signature_does_not_depend_on_metric_order():
    comparison = capmake.compare(DISJOINT, [DISJOINT], ["cider", "rouge_l", "bleu_2"], tokeniser="words", resamples=0)
    expected = "|tokeniser:words|bleu:closest,unsmoothed|rouge:beta=1.2|cider:n=4,sigma=6|frequencies:references"
    assert comparison.signature.endswith(expected)
