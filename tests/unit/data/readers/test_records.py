"""Test the conversion of rows and JSON objects to annotations."""

import json

import pytest
from dataset_files import read_content

from capmake.errors import CapmakeError

EXPECTED = {"a.jpg": ["A dog"], "b.jpg": ["A cat"]}


def test_lettered_caption_columns_count_and_others_are_named(tmp_path):
    annotations = read_content(tmp_path, "file,caption,caption_b,Caption C,caption_de,caption_id\na.jpg,x,y,z,Hund,7\n")
    assert annotations.captions == {"a.jpg": ["x", "y", "z"]}
    assert list(annotations.left_out.values()) == [["caption_de"]]


def build_turns(caption):
    return [{"from": "human", "value": "<image>\nDescribe it."}, {"from": "gpt", "value": caption}]


@pytest.mark.parametrize(
    "build_document",
    [
        lambda pairs: {name: {"caption": text, "tags": "pet, fur"} for name, text in pairs},
        lambda pairs: {name: [{"caption": text}] for name, text in pairs},
        lambda pairs: {
            "dataset_name": "textcaps",
            "data": [{"image_id": name, "caption_id": 1, "caption_str": text} for name, text in pairs],
        },
        lambda pairs: [{"id": "x", "image": name, "conversations": build_turns(text)} for name, text in pairs],
        lambda pairs: [
            {"images": [name], "messages": [{"role": "assistant", "content": [{"type": "text", "text": text}]}]}
            for name, text in pairs
        ],
    ],
)
def test_json_layouts_are_read(tmp_path, build_document):
    assert read_content(tmp_path, build_document([("a.jpg", "A dog"), ("b.jpg", "A cat")])).captions == EXPECTED


def test_whole_float_ids_are_integers(tmp_path):
    assert read_content(tmp_path, {"annotations": [{"image_id": 7.0, "caption": "A dog"}]}).captions == {"7": ["A dog"]}


def test_json_keys_give_splits(tmp_path):
    document = {"train": [{"file": "a.jpg", "text": "A dog"}], "test": [{"file": "b.jpg", "text": "A cat"}]}
    assert read_content(tmp_path, document).splits == {"a.jpg": "train", "b.jpg": "test"}


@pytest.mark.parametrize("layout", ["coco", "list", "jsonl", "csv"])
def test_flagged_references_are_left_out_and_counted(tmp_path, layout):
    records = []
    table = "image_id,caption,is_rejected,is_precanned\n"
    for caption, is_rejected, is_precanned in [("x", False, False), ("y", True, False), ("z", False, True)]:
        records.append({"image_id": 7, "caption": caption, "is_rejected": is_rejected, "is_precanned": is_precanned})
        table += f"7,{caption},{is_rejected},{is_precanned}\n"
    contents = {
        "coco": {"annotations": records},
        "list": records,
        "jsonl": "\n".join(map(json.dumps, records)),
        "csv": table,
    }
    annotations = read_content(tmp_path, contents[layout])
    assert (annotations.captions, list(annotations.left_out.values())) == ({"7": ["x"]}, [["7", "7"]])


def test_null_caption_is_empty_and_its_id_is_named(tmp_path, caplog):
    assert read_content(tmp_path, [{"image_id": 71, "caption": None}]).captions == {"71": [""]}
    assert "ids 71" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"annotations": [{"image_id": 71, "caption": None}]}, "id 71 is null"),
        ([{"image_id": 71, "caption": "a \ud83d"}], "id 71 has the unpaired surrogate"),
        ({"a\ud83d": "A dog"}, r"id 'a\\ud83d' is not valid"),
        ('[{"image_id": ' + "9" * 5000 + ', "caption": "x"}]', r"9{20}\.\.\. has more than"),
        ("9" * 5000 + " A dog", r"9{20}'\.\.\. has more than"),
        ([{"image": "a.jpg", "conversations": build_turns("x") * 2}], "entry 1: the conversation has 2 answers"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_invalid_input_is_refused_with_its_id(tmp_path, content, message):
    with pytest.raises(CapmakeError, match=message):
        read_content(tmp_path, content, "captions.txt")


@pytest.mark.parametrize(
    ("headings", "expected"),
    [("text,text_x,text_y", ["text_x", "text_y"]), ("text,caption_n,width", ["caption_n"])],
)
def test_numeric_columns_are_not_captions_and_are_named(tmp_path, headings, expected):
    annotations = read_content(tmp_path, f"file,{headings}\na.jpg,A dog,10,2.5\nb.jpg,A cat,,-3\n")
    assert annotations.captions == EXPECTED
    assert list(annotations.left_out.values()) == [expected]


def test_numeric_caption_in_text_column_is_kept(tmp_path):
    content = "file,caption,caption_b\na,12,7\nb,30,A sign\n"
    assert read_content(tmp_path, content).captions == {"a": ["12", "7"], "b": ["30", "A sign"]}


def test_table_cells_in_json_are_decoded(tmp_path):
    records = [{"file": "a", "caption": "['x', 'y']"}, {"file": "b", "caption": "#N/A"}]
    assert read_content(tmp_path, records).captions == {"a": ["x", "y"], "b": [""]}


@pytest.mark.parametrize(
    ("headings", "columns", "expected"),
    [
        ("file,video_id", {}, {"a": "v", "b": "v"}),
        ("file,Source Video", {}, {"a": "v", "b": "v"}),
        ("video_id,youtube_id", {}, {"a": "v", "b": "v"}),
        ("file,film", {"source_video": "film"}, {"a": "v", "b": "v"}),
        ("clip_id,video_id", {"source_video": "video_id"}, {"a": "v", "b": "v"}),
        ("file,video_id", {"ignore": "video_id"}, {}),
        ("video_id,film", {}, {}),
    ],
)
def test_source_video_column_is_read(tmp_path, headings, columns, expected):
    content = f"{headings},caption\na,v,x\nb,v,y\nc,,z\n"
    assert read_content(tmp_path, content, **columns).source_videos == expected
