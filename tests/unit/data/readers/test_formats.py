"""Test the reader of each annotation format."""

import csv
import json

import pytest
from dataset_files import write_content
from hypothesis import given
from hypothesis import strategies as st

from capmake.data.readers.detect import detect_format
from capmake.data.readers.formats import read_annotations
from capmake.data.readers.tables import NA_MARKERS
from capmake.errors import CapmakeError

CLEAN = 'file,caption,split\n007.jpg,"A dog, running",train\nb.jpg,NA,val\n'
CELL_TEXT = (
    st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\r\t\0"))
    .map(str.strip)
    .filter(lambda text: text not in NA_MARKERS and not text.startswith("["))
)


def read_as_format(directory, format, content):
    return read_annotations(format, [write_content(directory / "captions.txt", content)])


@pytest.mark.parametrize(
    ("format", "content", "captions"),
    [
        ("flickr8k", "a.jpg#0\tA dog .\r\n\r\na.jpg#1\tDog #1\n", {"a.jpg": ["A dog .", "Dog #1"]}),
        ("tgif", 'https://x.example/ab/t_1.gif\t"a cat\n', {"t_1.gif": ['"a cat']}),
        (
            "conceptual",
            '\ufeff"a cat\thttp://x.example/a.jpg\r\n\thttps://x.example/b c\nhe said "hi"\thttp://y.example/a.jpg\n\n',
            {"0": ['"a cat'], "1": [""], "2": ['he said "hi"']},
        ),
        (
            "csv",
            "file,Caption 1,Caption 2\na.jpg,A dog,A pup\nb.jpg,,A cat\n",
            {"a.jpg": ["A dog", "A pup"], "b.jpg": ["A cat"]},
        ),
        (
            "json",
            '\ufeff{"file_name": "a", "text": ["x", "y"]}\r\n\r\n{"Text": "z", "file_name": 7}',
            {"a": ["x", "y"], "7": ["z"]},
        ),
        ("csv", 'ID,Video file,Captions\n1,b.mp4,"[\'x, y\', ""it\'s""]"\n', {"b.mp4": ["x, y", "it's"]}),
        ("trecvid", "my dog.mp4\tA dog\n", {"my dog.mp4": ["A dog"]}),
        ("json", '[{"image_id": 7, "caption": "x"}]', {"7": ["x"]}),
        ("json", '{"007": ["x", "y"], "b": "z"}', {"007": ["x", "y"], "b": ["z"]}),
        ("vatex", '[{"videoID": "a_1_2", "enCap": ["x"], "chCap": ["y"]}]', {"a_1_2": ["x"]}),
        ("msvd", "VideoID,Start,End,Language,Description\na,1,2,English,x\na,1,2,German,y\n", {"a_1_2": ["x"]}),
        (
            "trecvid",
            "\ufeff01 A man\u2028walks\n01\tHe walks\n2 \n",
            {"01": ["A man\u2028walks", "He walks"], "2": [""]},
        ),
    ],
)
def test_format_is_detected_and_read(tmp_path, format, content, captions):
    assert read_as_format(tmp_path, format, content).captions == captions
    assert detect_format(tmp_path / "captions.txt") == format


def test_coco_keeps_file_names_and_uncaptioned_images(tmp_path):
    images = [{"id": 7, "file_name": "a.jpg"}, {"id": 8, "file_name": "b.jpg"}]
    annotations = read_as_format(
        tmp_path, "coco", json.dumps({"images": images, "annotations": [{"image_id": 7, "caption": "A\ndog"}]})
    )
    assert (annotations.captions, annotations.files) == ({"7": ["A\ndog"], "8": []}, {"7": "a.jpg", "8": "b.jpg"})


def test_karpathy_uses_coco_ids_and_maps_restval_to_train(tmp_path):
    images = [
        {"filename": "a.jpg", "cocoid": 9, "split": "restval", "sentences": [{"raw": "A dog.", "tokens": ["a"]}]},
        {"filename": "b.jpg", "imgid": 9, "split": "test", "sentences": []},
    ]
    annotations = read_as_format(tmp_path, "karpathy", json.dumps({"images": images}))
    assert (annotations.captions, annotations.splits) == (
        {"9": ["A dog."], "b.jpg": []},
        {"9": "train", "b.jpg": "test"},
    )
    assert annotations.files["9"] == "a.jpg"


def test_msrvtt_maps_validate_to_val(tmp_path):
    document = {"videos": [{"video_id": "v1", "split": "validate"}], "sentences": [{"video_id": "v1", "caption": "x"}]}
    assert read_as_format(tmp_path, "msrvtt", json.dumps(document)).splits == {"v1": "val"}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "My captions,,\n\n" + CLEAN + ",,\n\n",
        "sep=;\nFile;Caption;Split\n007.jpg;A dog, running;Train\nb.jpg;NA;validation\n",
        "split\tText\tFile Name\tid\ntrain\tA dog, running\t007.jpg\t1\nval\tNA\tb.jpg\t2",
        'file, caption, split,\n007.jpg, "A dog, running", train,\nfile, caption, split\nb.jpg , NA , val\n',
    ],
)
def test_csv_dialects_read_identically(tmp_path, content):
    annotations = read_as_format(tmp_path, "csv", content)
    assert annotations.captions == {"007.jpg": ["A dog, running"], "b.jpg": [""]}
    assert annotations.splits == {"007.jpg": "train", "b.jpg": "val"}


@given(
    st.lists(CELL_TEXT, min_size=1),
    st.sampled_from(",;\t"),
)
def test_csv_round_trips_any_caption(tmp_path_factory, captions, delimiter):
    path = tmp_path_factory.mktemp("csv") / "captions.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("image", "caption"), *(("a", text) for text in captions)])
    assert read_annotations("csv", [path]).captions == {"a": captions}


@pytest.mark.parametrize(
    ("format", "content", "cause"),
    [
        ("csv", "file,caption\na.jpg,A dog, running\n", "line 2: .*more cells"),
        ("csv", 'file,caption\na.jpg,A dog\nb.jpg,"A cat\nc.jpg,A cow\n', "line 3: check the quotes"),
        ("csv", "Footage,Says\na.jpg,A dog\n", "no header row.*'Footage', 'Says'.*`columns: "),
        ("csv", "ID,Footage,Caption\n1,030.mp4,A pup\n", "line 2: the file may be 1 or 030.mp4. Rename 'Footage'"),
        ("csv", "file,file,caption\na.jpg,b.jpg,A pup\n", "line 2: several columns could be the id"),
        ("json", '{"file": "a", "text": "b"}\n\n{"file": "c"}\n', "line 3: the keys need"),
        ("json", '{"a": "A dog", "a": "A cat"}', "the key 'a' is repeated"),
        ("csv", 'file\tcaption\na\t"A dog\nb\tA 5"\n', "line 2: .*runs on into the next row"),
        ("coco", '{"images": [{"id": 0, "file_name": "a"}, {"id": 0, "file_name": "b"}]}', "0 means both a and b"),
        ("csv", "file,caption\n,A dog\n", "line 2: expected an id"),
        ("csv", CLEAN + "b.jpg,A cat,test\n", "line 4: b.jpg is in both val and test"),
        ("csv", "file,caption\na.jpg,Собака бежит по пляжу\n".encode("cp1251"), "not UTF-8"),
        ("csv", "file,caption\n", "no captions"),
        ("flickr8k", "image,caption\n", "line 1: expected `FILE#NUMBER`"),
        ("conceptual", "a dog,http://x.example/a.jpg\n", "line 1: expected a caption, a tab and a URL"),
        ("conceptual", "a\thttp://x.example\n\t\nb\thttp://x.example\n", "line 2 is empty"),
        ("karpathy", '{"images": [{"id": 0, "file_name": "a"}]}', "not in the karpathy format: the key 'filename'"),
        ("trecvid", "1 " + "word " * 2000, "line 1: .*more than 5,000 characters"),
        ("coco", '{"videos": []}', "not in the coco format: the key 'annotations'"),
        ("coco", "[1]", "not in the coco format"),
        ("msrvtt", '{"videos": [\n', "line 2: not JSON"),
        ("coco", "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_file_error_names_path_and_cause(tmp_path, format, content, cause):
    with pytest.raises(CapmakeError, match=f"captions.txt.*{cause}"):
        read_as_format(tmp_path, format, content)


@pytest.mark.parametrize(
    ("format", "path", "item_count", "caption_count"),
    [
        ("coco", "cases/formats/coco_captions.json", 40, 200),
        ("csv", "cases/formats/flickr8k_kaggle_captions.txt", 40, 200),
        ("conceptual", "cases/formats/conceptual_captions.tsv", 40, 40),
        ("karpathy", "cases/formats/karpathy_flickr8k.json", 30, 150),
        ("msvd", "cases/formats/msvd_video_corpus.csv", 4, 120),
        ("vatex", "cases/formats/vatex.json", 5, 50),
        ("tgif", "cases/formats/tgif.tsv", 10, 10),
        ("trecvid", "cases/scores/trecvid2018_references.txt", 1903, 9515),
        ("flickr8k", "data/flickr8k/Flickr8k.token.txt", 8092, 40460),
        ("msrvtt", "data/msrvtt/test_videodatainfo.json", 2990, 59800),
    ],
)
def test_real_file_gives_expected_counts(shared, format, path, item_count, caption_count):
    assert detect_format(shared / path) == format
    captions = read_annotations(format, [shared / path]).captions
    assert (len(captions), sum(map(len, captions.values()))) == (item_count, caption_count)


def test_list_of_records_with_annotations_key_is_not_coco(tmp_path):
    path = tmp_path / "captions.json"
    path.write_text('[{"file": "a.jpg", "caption": "A dog", "annotations": []}]')
    assert detect_format(path) == "json"
