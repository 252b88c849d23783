import numpy as np
import pytest

from capmake.features.calibration import UnsupportedProcessorError, measure_preprocessing


@pytest.mark.parametrize("convert", [np.sqrt, lambda levels: levels[[1, 0, 2]], lambda levels: levels - levels.mean()])
def test_other_color_transform_is_refused(convert):
    def process_image(image):
        return convert(np.asarray(image.resize((32, 32))).transpose(2, 0, 1) / 255)

    with pytest.raises(UnsupportedProcessorError, match="changes colors"):
        measure_preprocessing(process_image, "BICUBIC", None, crop=True)
