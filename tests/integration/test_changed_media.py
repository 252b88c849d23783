"""Test that stored features follow the content of media files."""

import os

from media_files import write_photo
from PIL import Image

from capmake.features.store import StoredFeatures


def test_swapped_files_of_equal_size_and_mtime_get_separate_features(study, weights):
    first, second = study.media / "0.png", study.media / "1.png"
    for seed, path in enumerate((first, second)):
        Image.open(write_photo(path, seed)).save(path, compress_level=0)
        os.utime(path, ns=(10**18, 10**18))
    assert first.stat().st_size == second.stat().st_size
    features = StoredFeatures(study.check_media().extract("resnet18", weights("resnet18")))
    before = [features[0].tobytes(), features[1].tobytes()]
    temporary_path = first.rename(study.directory / "temporary")
    second.rename(first)
    temporary_path.rename(second)
    features = StoredFeatures(study.check_media().extract("resnet18", weights("resnet18")))
    assert before[0] != before[1]
    assert [features[1].tobytes(), features[0].tobytes()] == before
