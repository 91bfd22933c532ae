"""Pillow images, labelled arrays, and the masks of other array libraries."""

import io
from pathlib import Path

import dask.array
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from skimage import data

from sktcsc import TensorCSCDictionaryLearning, TensorCSCInpainter, mask_missing
from sktcsc._inputs.arrays import to_float_array

IMAGE = data.chelsea()[80:104, 140:170]
MISSING = np.zeros((24, 30), bool)
MISSING[10:12, 3:25] = True
INCOMPLETE = np.where(MISSING[..., None], np.nan, IMAGE)


def impute_samples(X, **parameters):
    return TensorCSCInpainter(4, max_iter=1, **parameters).fit_transform(X)


def save_and_reopen(image, file_format):
    image.save(file := io.BytesIO(), file_format)
    return Image.open(file)


def draw_mask(foreground, background):
    return Image.fromarray(np.where(MISSING[..., None], foreground, background).astype(np.uint8))


@pytest.mark.parametrize(
    "mask",
    [
        save_and_reopen(draw_mask([255] * 3, [0] * 3), "GIF"),
        draw_mask([255, 0, 0], [0] * 3),
        draw_mask([0, 0, 9, 255], [0, 0, 0, 255]),
        draw_mask([0, 0, 0, 255], [255, 255, 255, 0]),
        save_and_reopen(draw_mask([0, 0, 0, 255], [255, 255, 255, 0]), "GIF"),
        Image.fromarray(MISSING),
        Image.fromarray(MISSING.astype(np.uint16)),
        Image.fromarray(MISSING.astype(np.float32) / 4),
    ],
)
def test_mask_image_covers_whole_pixels(mask):
    assert_array_equal(mask_missing(Image.fromarray(IMAGE), mask), INCOMPLETE)
    assert_array_equal(mask_missing([IMAGE, IMAGE], mask), [INCOMPLETE] * 2)
    assert_array_equal(mask_missing(np.array([IMAGE, IMAGE]), [mask, mask]), [INCOMPLETE] * 2)


def test_mask_image_with_white_background_raises():
    with pytest.raises(ValueError, match="covers every pixel"):
        mask_missing(IMAGE, draw_mask([255, 0, 0], [255] * 3))


@pytest.mark.parametrize("mode", ["P", "CMYK", "YCbCr", "HSV"])
def test_images_are_converted_to_rgb(mode):
    image = Image.fromarray(IMAGE).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert abs(to_float_array(image) - IMAGE).mean() < 3


def test_images_of_several_sizes():
    images = [Image.fromarray(IMAGE), Image.fromarray(IMAGE[:20])]
    incomplete = mask_missing(images, [Image.fromarray(MISSING), Image.fromarray(MISSING[:20])])
    assert_array_equal(incomplete[1], INCOMPLETE[:20])
    models = (
        TensorCSCDictionaryLearning(2, max_iter=1).fit(X) for X in (images, [IMAGE, IMAGE[:20]])
    )
    assert_array_equal(*(model.components_ for model in models))


def test_data_array_mask_is_aligned_and_labels_are_kept():
    coords = {"y": np.arange(24.0), "x": np.arange(30.0)}
    field = xr.DataArray(IMAGE, coords, ("y", "x", "band"), "albedo", {"unit": "1"})
    mask = xr.DataArray(MISSING, coords, ("y", "x"))[::-1].T
    incomplete = mask_missing(field, mask)
    xr.testing.assert_identical(incomplete, field.copy(data=INCOMPLETE))
    xr.testing.assert_identical(
        impute_samples([incomplete])[0], field.copy(data=impute_samples([INCOMPLETE])[0])
    )
    assert impute_samples(incomplete.expand_dims("scene")).dims == ("scene", "y", "x", "band")
    with pytest.raises(ValueError, match="coordinates"):
        mask_missing(field, mask.assign_coords(x=coords["x"] + 0.5))
    with pytest.raises(ValueError, match="dimensions"):
        mask_missing(field, mask.rename(x="longitude"))


class Variable:
    """As in netCDF4, the mask is available only after the values are read."""

    def __init__(self, values):
        self.values = np.ma.array(np.nan_to_num(values, nan=-9999), mask=np.isnan(values))
        self.shape = values.shape
        self.ndim = values.ndim

    def __array__(self, dtype=None, copy=None):
        return self.values


BANDS = np.moveaxis(INCOMPLETE, -1, 0)


@pytest.mark.parametrize(
    "X",
    [
        [Variable(BANDS)],
        [dask.array.from_array(Variable(BANDS).values, asarray=False)],
        [[Variable(band).values for band in BANDS]],
        [[Variable(band) for band in BANDS]],
        np.where(np.isnan(BANDS), np.array(pd.NA, object), BANDS)[None],
        np.where(np.isnan(BANDS), None, BANDS)[None],
    ],
)
def test_library_masks_equal_nan(X):
    assert_array_equal(impute_samples(X, channel_axis=0), impute_samples([BANDS], channel_axis=0))


@pytest.mark.parametrize("estimator_class", [TensorCSCDictionaryLearning, TensorCSCInpainter])
@pytest.mark.parametrize(
    ("marker", "dtype"),
    [(-32768, np.int16), (-3.4028235e38, np.float32), (1e20, np.float32), (-np.inf, float)],
)
def test_missing_values_equals_nan(estimator_class, marker, dtype):
    marked = np.where(MISSING[..., None], marker, IMAGE.astype(float)).astype(dtype)
    before = marked.copy()
    with_nan = INCOMPLETE.astype(to_float_array(marked).dtype)
    model = estimator_class(4, max_iter=1, missing_values=marker).fit([marked])
    assert model.score([marked]) == estimator_class(4, max_iter=1).fit([with_nan]).score([with_nan])
    assert_array_equal(marked, before)
    with pytest.raises(ValueError, match="missing_values"):
        estimator_class().fit([marked])


@pytest.mark.parametrize(
    ("dtype", "valid_scale", "invalid_scale"), [(np.float32, 1e26, 1e35), (np.float64, 1e95, 1e300)]
)
@pytest.mark.parametrize("power", [1, -1])
def test_extreme_magnitudes_work_or_raise(dtype, valid_scale, invalid_scale, power):
    X = INCOMPLETE[None].astype(dtype)
    factor = valid_scale**power
    assert_allclose(impute_samples(X * factor) / factor, impute_samples(X), atol=1)
    reconstructions = []
    for samples in (X * factor, X):
        model = TensorCSCDictionaryLearning(4, max_iter=1).fit(samples)
        reconstructions += model.decode(model.encode(samples))
    assert_allclose(reconstructions[0] / factor, reconstructions[1], atol=1)
    with pytest.raises(ValueError, match="Rescale"):
        impute_samples(X * invalid_scale**power)


@pytest.mark.parametrize(
    "X",
    [
        [np.where(np.arange(400) % 50 < 5, 2e6, 0.01) * np.linspace(1, 1.1, 400)],
        [np.where(np.arange(400) % 50 < 5, 1200, np.linspace(0, 0.1, 400))],
        [np.clip(4e4 * np.sin(np.arange(400) / 9), -32768, 32767)],
        np.linspace(1, 2, 20)[:, None] * [1e9, 0.1, 0.2, 3],
    ],
)
def test_large_data_values_are_not_markers(X):
    assert_array_equal(impute_samples(X), X)


class Scan:
    """As in nibabel and astropy, it has a shape but is not an array."""

    shape = (24, 30, 3)


@pytest.mark.parametrize("item", ["photo.png", Path("photo.png"), None, Scan(), {"a": 1}])
def test_non_array_item_raises_with_its_index(item):
    with pytest.raises(TypeError, match=f"Sample 1 must be an array; got {type(item).__name__}"):
        impute_samples([IMAGE, item])
    with pytest.raises(TypeError, match=r"Sample 0 .*Image\.open"):
        impute_samples([item, item])
    with pytest.raises(TypeError, match="X must be an array"):
        impute_samples(item)
