"""Test that no split shrinks silently when files are deleted."""

import pytest
from grouped_media import FRACTIONS, avoid_subprocesses, create_photo_study, read_splits

from capmake.errors import CapmakeError


@pytest.fixture(autouse=True)
def decoded_paths(monkeypatch):
    return avoid_subprocesses(monkeypatch)


@pytest.fixture
def photos(tmp_path):
    return create_photo_study(tmp_path)


def use_sidecars_if_requested(study, settings):
    if settings.get("format") == "sidecar":
        for path in list(study.media.iterdir()):
            path.with_suffix(".txt").write_text("A wall")
        study.table = study.media


@pytest.mark.parametrize("settings", [{}, {"split": "train"}, {"format": "sidecar"}])
def test_hold_out_stops_after_half_the_files_are_deleted(photos, settings):
    use_sidecars_if_requested(photos, settings)
    for index in range(16):
        (photos.media / f"{index}.png").unlink()
    with pytest.raises(CapmakeError, match=r"16 (of 30 )?captioned items have .*no (media )?file"):
        photos.check_media(hold_out=FRACTIONS, **settings)


@pytest.mark.parametrize("settings", [{}, {"format": "sidecar"}])
def test_hold_out_stops_after_one_test_file_is_deleted(photos, settings):
    use_sidecars_if_requested(photos, settings)
    names = {split: name for name, split in read_splits(photos.check_media(hold_out=FRACTIONS, **settings)).items()}
    (photos.media / names["train"]).rename(photos.directory / "moved.png")
    assert len(read_splits(photos.check_media(hold_out=FRACTIONS, **settings))) == 29
    (photos.directory / "moved.png").rename(photos.media / names["train"])
    (photos.media / names["test"]).unlink()
    with pytest.raises(CapmakeError, match=rf"test items have .*{names['test'][:-3]}"):
        photos.check_media(hold_out=FRACTIONS, **settings)
    assert len(read_splits(photos.check_media(hold_out=FRACTIONS, max_missing=0.5, **settings))) == 29
