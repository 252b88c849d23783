"""The ids that the COCO and TRECVID formats derive from file names."""

import json

import pytest

from capmake.decoding.search import Candidate
from capmake.errors import CapmakeError
from capmake.inference.captioner import CaptionResult
from capmake.inference.output_formats import format_captions


def format_files(output_format, files):
    results = [CaptionResult(file, [Candidate("a dog", -1.0)]) for file in files]
    return "".join(format_captions(output_format, files, results))


@pytest.mark.parametrize(
    ("files", "expected"),
    [(["a/007.mp4", "COCO_val2014_000000000042.png"], [7, 42]), (["a/007.mp4", "cat.jpeg"], ["007", "cat"])],
)
def test_coco_ids_are_integers_only_if_all_stems_are(files, expected):
    assert [row["image_id"] for row in json.loads(format_files("coco", files))] == expected


def test_coco_format_rejects_colliding_ids():
    with pytest.raises(CapmakeError, match=r"same id: new/007\.mp4, new/7\.jpg"):
        format_files("coco", ["new/007.mp4", "new/12.jpg", "new/7.jpg"])


def test_trecvid_format_rejects_id_with_space():
    with pytest.raises(CapmakeError, match=r"cannot contain a space: a b\.mp4"):
        format_files("trecvid", ["a.mp4", "a b.mp4"])
