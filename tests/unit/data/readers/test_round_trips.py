"""Test every annotation reader: a valid file round-trips, and a corrupt one is read or refused by path."""

import csv
import io
import json
from typing import get_args

import pytest
from corruption import EDITS, TEXT, corrupt_file, create_directory
from dataset_files import write_parquet, write_tar, write_xlsx
from hypothesis import given
from hypothesis import strategies as st

from capmake.config.datasets import Format
from capmake.data.readers.detect import detect_format
from capmake.data.readers.formats import read_annotations
from capmake.errors import CapmakeError

CAPTION_LISTS = st.lists(st.lists(TEXT.map("a{}z".format), min_size=1, max_size=3), min_size=1, max_size=4)
ID_TEMPLATES = {"conceptual": "{}", "coco": "{}", "msvd": "v{}_1_2", "webdataset": "v{}"}
LINE_TEMPLATES = {
    "flickr8k": "{item}#0\t{caption}\n",
    "tgif": "https://x.example/{item}\t{caption}\n",
    "conceptual": "{caption}\thttps://x.example/a\n",
    "trecvid": "{item} {caption}\n",
}


def assign_ids(format, caption_lists):
    """Return `caption_lists` by ids that are valid in `format`."""
    if format == "conceptual":  # one caption per item
        caption_lists = [[caption] for captions in caption_lists for caption in captions]
    template = ID_TEMPLATES.get(format, "v{}.gif")
    return {template.format(index): captions for index, captions in enumerate(caption_lists)}


def list_pairs(captions_by_id):
    pairs = []
    for item, captions in captions_by_id.items():
        for caption in captions:
            pairs.append((item, caption))
    return pairs


def format_table(rows, delimiter=","):
    output = io.StringIO()
    csv.writer(output, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return output.getvalue()


def build_document(format, captions_by_id):
    pairs = list_pairs(captions_by_id)
    if format == "vatex":
        return [{"videoID": item, "enCap": captions} for item, captions in captions_by_id.items()]
    if format == "coco":
        return {"annotations": [{"image_id": item, "caption": caption} for item, caption in pairs]}
    if format == "msrvtt":
        return {"videos": [], "sentences": [{"video_id": item, "caption": caption} for item, caption in pairs]}
    assert format == "karpathy"
    images = []
    for item, captions in captions_by_id.items():
        images.append({"filename": item, "split": "val", "sentences": [{"raw": caption} for caption in captions]})
    return {"images": images}


def format_annotations(format, captions_by_id):
    pairs = list_pairs(captions_by_id)
    if format in LINE_TEMPLATES:
        return "".join(LINE_TEMPLATES[format].format(item=item, caption=caption) for item, caption in pairs)
    if format == "csv":
        return format_table([("file", "caption"), *pairs], delimiter=",;\t|"[len(pairs) % 4])
    if format == "msvd":
        rows = [[*item.split("_"), "English", caption] for item, caption in pairs]
        return format_table([["VideoID", "Start", "End", "Language", "Description"], *rows])
    if format == "json":
        return "".join(json.dumps({"file": item, "caption": caption}) + "\n" for item, caption in pairs)
    return json.dumps(build_document(format, captions_by_id), indent=1, ensure_ascii=False)


def write_annotations(directory, format, captions_by_id, bom="", newline="\n"):
    """Write `captions_by_id` into `directory`, and return the path to read."""
    path = directory / "captions"
    pairs = list_pairs(captions_by_id)
    if format == "sidecar":
        for item, captions in captions_by_id.items():
            (directory / item).touch()
            (directory / f"{item}.txt").write_text(bom + "\n".join(captions), "utf-8", newline=newline)
        return directory
    if format == "spreadsheet":
        return write_xlsx(path, {"Sheet1": [("file", "caption"), *pairs]})
    if format == "parquet":
        return write_parquet(path, [{"file": item, "caption": caption} for item, caption in pairs])
    if format == "webdataset":
        members = {f"{item}.txt": (bom + newline.join(captions)).encode() for item, captions in captions_by_id.items()}
        return write_tar(path, members)
    path.write_text(bom + format_annotations(format, captions_by_id), "utf-8", newline=newline)
    return path


@pytest.mark.parametrize("format", get_args(Format))
@given(CAPTION_LISTS, st.sampled_from(["", "\ufeff"]), st.sampled_from(["\n", "\r\n"]))
def test_captions_round_trip(tmp_path_factory, format, caption_lists, bom, newline):
    expected = assign_ids(format, caption_lists)
    path = write_annotations(create_directory(tmp_path_factory), format, expected, bom, newline)
    assert read_annotations(format, [path]).captions == expected


@pytest.mark.parametrize("format", get_args(Format))
@given(CAPTION_LISTS, EDITS)
def test_corrupt_annotations_give_text_or_error_with_path(tmp_path_factory, format, caption_lists, edits):
    path = write_annotations(create_directory(tmp_path_factory), format, assign_ids(format, caption_lists))
    corrupt_file(min(path.glob("*.txt")) if path.is_dir() else path, edits)
    for configured_format in (format, None):
        try:
            annotations = read_annotations(configured_format or detect_format(path), [path])
        except CapmakeError as error:
            assert str(path) in str(error)
        else:
            assert all(isinstance(caption, str) for _, caption in list_pairs(annotations.captions))
