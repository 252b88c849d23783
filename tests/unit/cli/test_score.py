"""`capmake score`."""

import csv
import json

import pytest
from commands import run_command

import capmake

REFERENCES = "file;caption\n007.jpg;one two three four five\nb.jpg;red green blue pink grey\nc.jpg;left out\n"


@pytest.fixture
def score_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "references.csv").write_text(REFERENCES)
    rows = [
        {"image_id": "b", "caption": "red green blue pink grey"},
        {"image_id": 7, "caption": "one two three four five"},
    ]
    (tmp_path / "exact.json").write_text(json.dumps(rows))
    (tmp_path / "half.txt").write_text("007.JPG one two three four five\nb.jpg =nothing\n")
    return ["score", "references.csv", "--tokeniser", "words", "--metrics", "CIDEr-D,rouge_l"]


def test_json_output_has_scores_coverage_and_tests(score_command):
    output = json.loads(run_command(*score_command, "exact.json", "half.txt", "exact.json", "--json").stdout)
    assert [(entry["file"], entry["items"], entry["scores"]) for entry in output["systems"][:2]] == [
        ("exact.json", 2, pytest.approx({"cider_d": 10, "rouge_l": 1})),
        ("half.txt", 2, pytest.approx({"cider_d": 5, "rouge_l": 0.5})),
    ]
    assert output["items"] == 3
    assert output["systems"][1]["intervals"]["rouge_l"] == pytest.approx([0, 1])
    assert [(entry["lead"], entry["p"]) for entry in output["differences"] if entry["first"] == entry["second"]] == [
        (0, 1)
    ] * 2
    assert "|tokeniser:words|" in output["signature"]


def test_text_output_shows_coverage_and_item_csv_escapes_formulas(score_command, tmp_path):
    assert "half.txt: 2 of 3 items" in run_command(*score_command, "half.txt", "--per-item", "items.csv").stdout
    with (tmp_path / "items.csv").open() as file:
        rows = [(row["id"], row["caption"], float(row["rouge_l"])) for row in csv.DictReader(file)]
    assert rows == [("007.jpg", "one two three four five", 1), ("b.jpg", "'=nothing", 0)]


def test_corpus_option_allows_one_item_and_changes_signature(score_command, tmp_path):
    (tmp_path / "one.txt").write_text("b red green blue pink grey\n")
    assert "undefined for one item" in run_command(*score_command, "one.txt", status=1).stderr
    output = run_command(*score_command, "one.txt", "--corpus", "references.csv").stdout
    assert "cider_d  10.0000" in output
    assert "frequencies:corpus-" in output


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["--metrics", "blue"], "unknown metric 'blue'"), (["--per-item", "half.txt"], "one of the inputs")],
)
def test_invalid_option_gives_one_line_error(score_command, arguments, cause):
    (line,) = run_command(*score_command, "half.txt", *arguments, status=1).stderr.splitlines()
    assert cause in line


@pytest.mark.parametrize("references", ["lines.txt", "references.csv"])
def test_line_aligned_files_without_ids_are_refused(score_command, tmp_path, references):
    (tmp_path / "lines.txt").write_text("A dog runs.\nThe cat sleeps.\nTwo birds sing.\n")
    (tmp_path / "system.txt").write_text("A dog walks.\nThe cat sits.\nTwo birds fly.\n")
    assert "need ids" in run_command("score", references, "system.txt", *score_command[2:], status=1).stderr


def test_per_item_suffix_of_another_format_is_refused(score_command):
    assert (
        "does not write .xlsx" in run_command(*score_command, "half.txt", "--per-item", "items.xlsx", status=1).stderr
    )


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (r'{"image_id": "b", "caption": "a dog \ud83d"}', "id b "),
        pytest.param(f'{{"image_id": {"1234" * 1250}, "caption": "a dog"}}', "12341234", id="huge_number"),
        pytest.param(f'{{"image_id": "{"1234" * 1250}", "caption": "a dog"}}', "12341234", id="huge_string"),
    ],
)
def test_invalid_value_in_file_names_id(score_command, tmp_path, row, message):
    (tmp_path / "system.json").write_text(f'[{{"image_id": 7, "caption": "one"}}, {row}]')
    (line,) = run_command(*score_command, "system.json", status=1).stderr.splitlines()
    assert message in line


def test_flagged_references_and_items_with_no_others_are_left_out_and_counted(tmp_path):
    annotations = [
        {"image_id": 1, "caption": "a dog"},
        {"image_id": 1, "caption": "too blurry", "is_precanned": True},
        {"image_id": 2, "caption": "one cat"},
        {"image_id": 3, "caption": "spam", "is_rejected": True},
    ]
    references, system = tmp_path / "references.json", tmp_path / "system.json"
    references.write_text(json.dumps({"annotations": annotations}))
    system.write_text(json.dumps({"1": "too blurry", "2": "one cat", "3": "spam"}))
    arguments = ["score", references, system, "--metrics", "rouge_l", "--tokeniser", "words"]
    output = json.loads(run_command(*arguments, "--json").stdout)
    assert (output["systems"][0]["items"], output["systems"][0]["scores"]) == (2, {"rouge_l": 0.5})
    assert list(output["left_out"].values()) == [2, 1]
    assert "2 references flagged as rejected or precanned" in run_command(*arguments).stdout


def test_shared_flagged_and_chinese_cases_give_expected_scores(shared):
    directory, metrics = shared / "cases/scores", ["cider_d", "bleu_4"]
    scores = capmake.score(directory / "flagged_references.json", directory / "flagged_system.json", metrics)
    assert scores == pytest.approx({"cider_d": 3.8209, "bleu_4": 0.4435}, abs=5e-5)
    paths = [directory / "chinese_segmented_references.json", directory / "chinese_system.json"]
    assert "tokeniser `characters`" in run_command("score", *paths, status=1).stderr
    scores = capmake.score(*paths, metrics, tokeniser="characters")
    assert scores == pytest.approx({"cider_d": 4.6031, "bleu_4": 1}, abs=5e-5)


def test_null_caption_in_file_is_named_and_scored_as_empty(score_command, tmp_path, caplog):
    (tmp_path / "system.json").write_text('{"7": "one two three four five", "b": null}')
    assert "rouge_l   0.5000" in run_command(*score_command, "system.json").stdout
    assert "null, and is read as empty, for the ids b" in caplog.text
