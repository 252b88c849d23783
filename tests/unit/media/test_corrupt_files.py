"""Test that a media file with random edits is decoded or refused by path."""

import numpy as np
import pytest
from corruption import EDITS, corrupt_file, create_directory
from hypothesis import given
from media_files import write_media

from capmake import media


@pytest.mark.parametrize("extension", ["jpg", "png", "gif", "webp", "mp4"])
@given(EDITS)
def test_corrupt_media_give_image_or_error_with_path(tmp_path_factory, extension, edits):
    path = write_media(create_directory(tmp_path_factory) / f"file.{extension}", 0)
    corrupt_file(path, edits)
    try:
        frame = media.middle_frame(path)
    except media.UnreadableError as error:
        assert str(path) in str(error)
    else:
        assert (frame.dtype, frame.ndim, frame.shape[-1]) == (np.uint8, 3, 3)
