import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import convolve2d
from skimage import data

from sktcsc.preprocessing import local_contrast_normalize

IMAGE = data.chelsea()[100:140, 150:195]


def test_result_matches_direct_convolution():
    gaussian = np.exp(-(np.arange(-6, 7) ** 2) / (2 * 4.773**2))
    window = np.outer(gaussian, gaussian) / gaussian.sum() ** 2
    green = IMAGE[..., 1] / 255
    mean = convolve2d(green, window, "same", "symm")
    deviation = np.sqrt(convolve2d(green**2, window, "same", "symm") - mean**2)
    expected = (green - mean) / np.maximum(deviation, np.median(deviation))
    [result] = local_contrast_normalize([IMAGE])
    assert_allclose(result[..., 1], expected - expected.mean(), atol=1e-9)


def test_constant_regions_stay_constant_and_nan_stays_nan():
    image = np.full((60, 60), 0.3)
    assert_array_equal(local_contrast_normalize([image])[0], 0)
    image[:5, :5] = 1
    image[30, 30] = np.nan
    [result] = local_contrast_normalize([image])
    assert_array_equal(np.isnan(result), np.isnan(image))
    assert np.ptp(result[40:]) < 1e-9


@pytest.mark.parametrize("image", [IMAGE, IMAGE[..., 0]])
def test_missing_sample_axis_raises(image):
    with pytest.raises(ValueError, match=r"\[image\]"):
        local_contrast_normalize(image)


def test_outlier_does_not_affect_distant_pixels():
    image = 280 + np.sin(np.arange(64)[:, None] / 2 + np.arange(64) / 3)
    with_outlier = image.copy()
    with_outlier[3, 3] = 65535
    expected, actual = local_contrast_normalize([image, with_outlier])
    assert_allclose(actual[32:, 32:], expected[32:, 32:], atol=0.05)
