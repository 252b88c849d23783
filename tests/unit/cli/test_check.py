"""Test the output of `capmake check`."""

import shutil

import pytest
from commands import run_command
from media_files import write_media
from wall_study import CAPTIONS, init_study, write_table, write_wall_images

from capmake.utils.package_paths import list_presets


def test_check_reports_counts_split_column_unmatched_files_and_leaks(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    data = write_wall_images(tmp_path)
    cells = ["A wall,train"] * 26 + ["A door,val"] * 2 + ["A door,test"] * 2
    rows = dict(zip(CAPTIONS, cells, strict=True))
    write_table(data / "a.csv", rows | {"gone.png": "A wall,train"}, "file,caption,phase")
    shutil.copy(data / "000.png", data / "029.png")
    write_media(data / "stray.png", 99)
    init_study(data)
    monkeypatch.chdir("study")
    caplog.clear()
    output = " ".join(run_command("check").stdout.split())
    for expected in (
        "train 26 items 26 captions val 2 items",
        "1 captioned ids without a media file: gone.png",
        "stray.png",
        "000.png (train) = 029.png (test)",
        "0.0% of train and 50.0% of val",
        "Disk for features",
    ):
        assert expected in output
    assert "come from the column 'phase': 000.png is train" in caplog.text


@pytest.mark.parametrize("preset", list_presets())
def test_check_names_downloads_or_missing_data_of_preset(tmp_path, monkeypatch, preset):
    run_command("init", tmp_path, "--preset", preset)
    monkeypatch.chdir(tmp_path)
    if preset.startswith(("thesis", "msrvtt")):
        assert "there." in run_command("check", status=1).stderr
    elif preset in ("challenge", "coco"):  # some of their files have no working URL
        assert "Missing: " in run_command("check", status=1).stderr
    else:
        assert "Data to download: data/" in run_command("check").stdout


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "no config.yaml"),
        ("a: [1\nb: 2", "line 2"),
        ("a: 1\na: 2", "line 2: the key 'a'"),
        ("a: 1", "unknown key"),
    ],
)
def test_invalid_config_gives_one_line_error(tmp_path, monkeypatch, text, cause):
    monkeypatch.chdir(tmp_path)
    if text:
        (tmp_path / "config.yaml").write_text(text)
    (line,) = run_command("check", status=1).stderr.splitlines()
    assert cause in line
