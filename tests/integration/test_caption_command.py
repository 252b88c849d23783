"""`capmake caption` with a trained model and worker processes."""

import csv
import io
import json
import os
import shutil

import numpy as np
import pytest
from commands import run_command
from decoder_faults import inject_decoder_fault, kill_process, raise_segfault
from media_files import write_media
from studies import Study, write_csv
from worker_tasks import inject_probe_fault, raise_memory_error

import capmake
from capmake import media
from capmake.artifacts.integrity import DESCRIPTION_DIGEST_KEY, add_checksums
from capmake.decoding.search import Candidate
from capmake.inference.captioner import UnreadableFilesError
from capmake.inference.output_formats import FORMATS
from capmake.media import isolation
from capmake.utils.files import read_json, write_json


@pytest.fixture(scope="module")
def model(study_with_features, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("captioning")
    study_with_features.train(output_directory, epochs=30)
    return study_with_features.export(output_directory, precision="fp32")


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"new/007.mp4": "red", "new/12.JPG": "blue", "new/below/COCO_val2014_000000000042.png": "green"}
    return [str(write_media(tmp_path / name, 99, color).relative_to(tmp_path)) for name, color in names.items()]


def test_caption_writes_directory_in_every_format(model, files, tmp_path):
    captions = capmake.load(model).caption(files)
    pairs = [[file, caption] for file, caption in zip(files, captions, strict=True)]
    assert [line.split("\t") for line in run_command("caption", model, "new").stdout.splitlines()] == pairs
    assert [list(row.values()) for row in json.loads(run_command("caption", model, "new", "--json").stdout)] == pairs
    run_command("caption", model, "new", "-o", "out.csv")
    assert list(csv.reader(io.StringIO((tmp_path / "out.csv").read_text()))) == [["file", "caption"], *pairs]
    coco = json.loads(run_command("caption", model, "new", "--format", "coco").stdout)
    assert [(row["image_id"], row["caption"]) for row in coco] == list(zip((7, 12, 42), captions, strict=True))
    assert run_command("caption", model, files[0], "--format", "trecvid").stdout == f"007 {captions[0]}\n"


def test_caption_options_override_search(model, files):
    (row,) = json.loads(run_command("caption", model, files[1], "--beam", 3, "--n-best", 2, "--json").stdout)
    (candidates,) = capmake.load(model).candidates(files[1:2], search="beam", beam=3, n_best=2)
    assert [entry["caption"] for entry in row["n_best"]] == [candidate.caption for candidate in candidates]


def test_caption_continues_after_unreadable_file(model, files, tmp_path):
    truncated = write_media(tmp_path / "truncated.png", 0)  # it opens, and fails only when it is decoded
    truncated.write_bytes(truncated.read_bytes()[:2000])
    assert media.probe(truncated) is None
    first, second, _ = capmake.load(model).caption(files)
    mixed = ["missing.mp4", files[0], "truncated.png", files[1]]
    result = run_command("caption", model, *mixed, "--json", status=1)
    assert json.loads(result.stdout) == [{"file": files[0], "caption": first}, {"file": files[1], "caption": second}]
    assert [line.split(": ")[1] for line in result.stderr.splitlines()] == ["missing.mp4", "truncated.png"]
    with pytest.raises(UnreadableFilesError, match=r"missing\.mp4") as raised:
        capmake.load(model).caption(mixed)
    assert raised.value.captions == [None, first, None, second]


def test_character_tokenizer_joins_tokens_without_spaces(model, files, tmp_path):
    copy = shutil.copytree(model, tmp_path / "copy")
    words = read_json(copy / "vocabulary-0.json")
    characters = {word: chr(0x4E00 + index) for index, word in enumerate(words[2:])}
    write_json(copy / "vocabulary-0.json", [*words[:2], *characters.values()])
    description = read_json(copy / "model.json") | {"tokeniser": "characters"}
    del description[DESCRIPTION_DIGEST_KEY]
    (copy / "model.json").unlink()
    write_json(copy / "model.json", add_checksums(description, copy))
    (english,) = capmake.load(model).caption(files[1:2], forbid="unknown")
    (chinese,) = capmake.load(copy).caption(files[1:2], forbid="unknown")
    assert chinese == "".join(map(characters.get, english.split()))


def test_model_of_imported_features_reads_feature_files_and_rejects_media(tmp_path):
    study = Study(tmp_path)
    arrays = np.random.default_rng(0).random((8, 3, 5))
    splits = ["train", "train", "val", "test"] * 2
    write_csv(study.table, [(index, f"wall {index % 2}", split) for index, split in enumerate(splits)])
    (tmp_path / "arrays").mkdir()
    for index, array in enumerate(arrays):
        np.save(tmp_path / f"arrays/{index}.npy", array)
    study.check_media(media=None).build_text_files().import_features(tmp_path / "arrays", width=5)
    study.train(tmp_path)
    model = study.export(tmp_path)
    captions = capmake.load(model).caption_features([array] for array in arrays)
    expected = "".join(f"{index}\t{caption}\n" for index, caption in enumerate(captions))
    assert run_command("caption", model, tmp_path / "arrays").stdout == expected
    assert "takes no pixels" in run_command("caption", model, write_media(tmp_path / "a.jpg", 0), status=1).stderr


def test_detokenize_candidates_converts_ptb_tokens_to_text(model):
    candidates = [Candidate("the dog 's toy -lrb- red -rrb- ca n't be seen", -1.0)]
    assert capmake.load(model).detokenize_candidates(candidates) == [("the dog's toy (red) can't be seen", -1.0)]


@pytest.mark.parametrize("name", ["out.jsonl", "out.NDJSON"])
def test_jsonl_suffix_writes_one_object_per_line(model, files, tmp_path, name):
    run_command("caption", model, "new", "-o", name)
    rows = [json.loads(line) for line in (tmp_path / name).read_text().splitlines()]
    captions = capmake.load(model).caption(files)
    assert rows == [{"file": file, "caption": caption} for file, caption in zip(files, captions, strict=True)]


@pytest.mark.parametrize("options", ["-o out", "-o run.v2", "-o a.txt --format trecvid", "-o a.json --format coco"])
def test_neutral_or_matching_suffix_is_accepted(model, files, tmp_path, options):
    run_command("caption", model, files[1], *options.split())
    assert (tmp_path / options.split()[1]).read_text()


@pytest.mark.parametrize(
    ("inject_fault", "fault", "cause"),
    [
        (inject_decoder_fault, raise_segfault, "crashed"),
        (inject_decoder_fault, kill_process, "ran out of memory or was killed"),
        (inject_probe_fault, raise_segfault, "crashed"),
        (inject_probe_fault, raise_memory_error, "ran out of memory or was killed"),
    ],
)
def test_caption_continues_after_worker_failure(model, files, monkeypatch, inject_fault, fault, cause):
    captioner = capmake.load(model)
    expected = captioner.caption(files)
    shutil.copy(files[2], "4.png")
    inject_fault(monkeypatch, fault)
    with pytest.raises(UnreadableFilesError, match=f"4.png: the decoder {cause}") as raised:
        captioner.caption([*files[:2], "4.png", files[2]])
    assert raised.value.captions == [*expected[:2], None, expected[2]]


def test_caption_called_per_file_starts_no_new_workers(model, files, monkeypatch):
    captioner = capmake.load(model)
    captioner.caption(files)
    monkeypatch.setattr(isolation, "SPAWN_CONTEXT", None)  # starting a worker would fail
    for file in files:
        assert captioner.caption([file])


def test_unknown_suffixes_in_directory_are_counted_and_named(model, files, tmp_path, caplog):
    for name in ("a.CR2", "below/b.cr2", "notes", ".DS_Store"):
        (tmp_path / "new" / name).touch()
    assert len(run_command("caption", model, "new").stdout.splitlines()) == len(files)
    assert caplog.messages == [
        "Skipping 2 files with the unknown suffix .cr2: new/a.CR2, new/below/b.cr2",
        "Skipping 1 file with no suffix: new/notes",
    ]


@pytest.mark.parametrize("output_format", FORMATS)
def test_file_names_that_are_not_utf8_are_escaped(model, files, tmp_path, output_format):
    names = [os.fsdecode(b"caf\xe9.mp4"), os.fsdecode(b"th\xe9.jpg")]
    for source, name in zip(files[:2], names, strict=True):
        shutil.copy(source, name)
    printed = run_command("caption", model, *names, "--format", output_format).stdout
    run_command("caption", model, *names, "--format", output_format, "-o", "out")
    assert printed == (tmp_path / "out").read_text()
    assert "caf\\udce9" in printed
    if output_format == "json":
        assert [row["file"] for row in json.loads(printed)] == names
