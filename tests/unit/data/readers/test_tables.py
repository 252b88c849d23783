"""Test the headers and cells of delimited text and spreadsheets."""

import json

import pytest
from dataset_files import read_content, read_file, write_xlsx

from capmake.errors import CapmakeError

EXPECTED = {"a.jpg": ["A dog"], "b.jpg": ["A cat"]}


@pytest.mark.parametrize(
    "content",
    [
        "filepath\ttitle\na.jpg\tA dog\nb.jpg\tA cat\n",
        "videoid,contentUrl,name\na.jpg,https://x.example/1.mp4,A dog\nb.jpg,https://x.example/2.mp4,A cat\n",
        "name,Caption (EN)\na.jpg,A dog\nb.jpg,A cat\n",
        "title,imageName,description\nx,a.jpg,A dog\ny,b.jpg,A cat\n",
        "a.jpg,A dog\nb.jpg,A cat\n",
        "A dog\ta.jpg\nA cat\tb.jpg\n",
        "a.jpg|A dog|train\nb.jpg|A cat|test\n",
    ],
)
@pytest.mark.parametrize("name", ["captions.csv", "captions.txt"])
def test_other_headings_or_none_are_read(tmp_path, content, name):
    assert read_content(tmp_path, content, name).captions == EXPECTED


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("Foto;text;Texto\na.jpg;x;A dog\nb.jpg;y;A cat\n", {"file": "foto", "caption": "Texto"}),
        ("Ann Lee,a.jpg,A dog\nBo Li,b.jpg,A cat\n", {"file": 2, "caption": 3}),
    ],
)
def test_columns_setting_selects_columns(tmp_path, content, columns):
    assert read_content(tmp_path, content, **columns).captions == EXPECTED


@pytest.mark.parametrize(
    "columns", [{"caption": ["caption", "typo"]}, {"file": "typo"}, {"split": "typo"}, {"source_video": "typo"}]
)
def test_columns_setting_with_absent_heading_is_refused(tmp_path, columns):
    with pytest.raises(CapmakeError, match=r"(?=.*'typo')(?=.*'file', 'caption')"):
        read_content(tmp_path, "file,caption\na.jpg,A dog\n", **columns)


@pytest.mark.parametrize("serialize", [json.dumps, repr, ascii])
def test_list_cell_is_decoded(tmp_path, serialize):
    captions = ["café door", 'a \U0001f415\'s "toy"', "back\\slash"]
    cell = serialize([*captions, None]).replace('"', '""')
    assert read_content(tmp_path, f'file,caption\na.jpg,"{cell}"\n').captions == {"a.jpg": captions}


def test_missing_value_markers_are_not_captions(tmp_path):
    annotations = read_content(tmp_path, "file,caption 1,caption 2\na.jpg,A dog,NA\nb.jpg,#N/A,A cat\n")
    assert annotations.captions == EXPECTED


def test_merged_cells_read_as_the_clean_table(tmp_path):
    rows = [("My captions",), (), ("File", "Caption", "Set"), (7, "A dog", "train"), (None, "A pup"), (8, "A cat")]
    rows += [(9, "A cow", "test"), (10, "A hen")]
    workbook = write_xlsx(tmp_path / "a.xlsx", {"Notes": [("Hello",)], "Data": rows}, ["A4:A5", "C4:C6", "C7:C8"])
    export = "\n".join(",".join(str(cell or "") for cell in row) for row in rows)
    for annotations in (read_file(workbook), read_content(tmp_path, export)):
        assert annotations.captions == {"7": ["A dog", "A pup"], "8": ["A cat"], "9": ["A cow"], "10": ["A hen"]}
        assert annotations.splits == {"7": "train", "8": "train", "9": "test", "10": "test"}


def test_sheet_names_give_splits(tmp_path):
    sheets = {"Train": [("file", "text"), ("a.jpg", "A dog")], "Test set": [("file", "text"), ("b.jpg", "A cat")]}
    assert read_file(write_xlsx(tmp_path / "a.xlsx", sheets)).splits == {"a.jpg": "train", "b.jpg": "test"}


@pytest.mark.parametrize("line", ["beach A dog runs", "beach\tdogs run", "video7 dogs run", "7 dogs run, then jump"])
def test_line_with_an_id_is_read(tmp_path, line):
    assert list(read_content(tmp_path, line, "captions.txt").captions) == [line.split()[0]]
