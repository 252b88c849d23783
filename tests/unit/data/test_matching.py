"""Test the matching of written names to media files."""

import pytest

from capmake.data.matching import NameIndex, match_path_suffixes
from capmake.errors import CapmakeError


def test_find_padded_restores_leading_zeros_unless_ambiguous():
    names = NameIndex(["/m/007.jpg", "/m/08.jpg", "/m/008.jpg", "/m/9.jpg", "/m/09.jpg"])
    assert list(map(names.find_padded, ["7", "08", "9", "70"])) == ["/m/007.jpg", "/m/08.jpg", "/m/9.jpg", None]
    with pytest.raises(CapmakeError, match="with its zeros"):
        names.find_padded("8")


@pytest.mark.parametrize(
    ("written_name", "expected"),
    [
        ("M/Y/1", "/m/y/1.jpg"),
        ("y/1.jpg", "/m/y/1.jpg"),
        ("a.jpg", "/m/A.JPG"),
        ("v.1", "/m/clips/v.1.mp4"),
        ("clips\\v.1.mp4", "/m/clips/v.1.mp4"),
        ("caf\xe9.png", "/m/cafe\u0301.png"),
        ("a.png", None),
        ("z/1.jpg", None),
        ("ips/v.1", None),
    ],
)
def test_find_matches_across_case_extension_and_directory(written_name, expected):
    names = NameIndex(["/m/A.JPG", "/m/clips/v.1.mp4", "/m/cafe\u0301.png", "/m/x/1.jpg", "/m/y/1.jpg"])
    assert names.find(written_name) == expected


def test_find_refuses_ambiguous_name():
    with pytest.raises(CapmakeError, match=r"could mean /m/x/1\.jpg, /m/y/1\.jpg"):
        NameIndex(["/m/x/1.jpg", "/m/y/1.jpg"]).find("1.jpg")


@pytest.mark.parametrize(
    ("written_path", "expected"),
    [
        ("E:\\farm\\images\\p0.jpg", "/m/images/p0.jpg"),
        ("/data/upload/3/p0.jpg", "/m/images/p0.jpg"),
        ("../img/P0", "/m/images/p0.jpg"),
        ("/home/me/cats/1.jpg", "/m/cats/1.jpg"),
        ("/home/me/1.jpg", None),
        ("/home/me/cats/2.jpg", None),
        ("/home/me/test/3.jpg", None),
        ("/home/me/p0.png", None),
    ],
)
def test_foreign_path_matches_longest_unique_suffix(written_path, expected):
    files = ["/m/images/p0.jpg", "/m/cats/1.jpg", "/m/dogs/1.jpg", "/m/dogs/2.jpg", "/m/train/3.jpg"]
    assert match_path_suffixes({"id": written_path}, files, "/m/") == ({expected: "id"} if expected else {})


def test_two_foreign_paths_with_equal_claim_match_nothing():
    assert match_path_suffixes({"a": "/up/3/p.jpg", "b": "/up/4/p.jpg"}, ["/m/p.jpg"], "/m/") == {}
