"""DataArrays and Datasets are read by their labels, and their results can be saved."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from sktcsc import TensorCSCDictionaryLearning, TensorCSCInpainter, mask_missing
from sktcsc._inputs.samples import Samples

DAYS = pd.date_range("2000-01-01", periods=120)
TRUTH = np.sin(np.arange(120)[:, None] / [3, 4])
INCOMPLETE = np.where(np.random.default_rng(0).random(TRUTH.shape) < 0.1, np.nan, TRUTH)
SERIES = xr.DataArray(INCOMPLETE, {"time": DAYS}, ("time", "probe"), "level", {"unit": "m"})
SIZES = {"time": 9, "lat": 7, "lon": 8, "y": 7, "x": 8, "band": 6, "station": 5, "trial": 3}


def impute_samples(X, **parameters):
    return TensorCSCInpainter(2, max_iter=1, **parameters).fit_transform(X)


def make_array(dims):
    dims = dims.split()
    shape = [SIZES.get(dim, 2) for dim in dims]
    return xr.DataArray(np.random.default_rng(0).normal(size=shape), dims=dims)


def read_samples(X, **parameters):
    samples = Samples(X, **parameters)
    samples.axes = samples.choose_axes(None)
    return samples, samples.load_stack(range(len(samples)))


@pytest.fixture(scope="module")
def expected():
    [imputed] = impute_samples([INCOMPLETE], channel_axis=-1)
    assert_allclose(imputed, TRUTH, atol=0.2)
    return SERIES.copy(data=imputed)


def test_time_series_in_any_form(expected):
    by_record, expected_by_record = (array.swap_dims(time="record") for array in (SERIES, expected))
    xr.testing.assert_identical(impute_samples(by_record[::-1]), expected_by_record[::-1])
    xr.testing.assert_identical(impute_samples(SERIES), expected)
    xr.testing.assert_identical(impute_samples(SERIES.T, channel_axis="probe"), expected.T)
    xr.testing.assert_identical(impute_samples([SERIES.T])[0], expected.T)
    xr.testing.assert_identical(
        impute_samples(SERIES.to_dataset("probe")), expected.to_dataset("probe")
    )


@pytest.mark.parametrize(
    ("dims", "channel_axis", "stack_shape"),
    [
        ("time lat lon", "auto", (1, 9, 7, 8, 1)),
        ("lat lon time", "auto", (1, 7, 8, 9, 1)),
        ("y x", "auto", (1, 7, 8, 1)),
        ("band y x", "auto", (1, 7, 8, 6)),
        ("time band y x", "auto", (1, 9, 7, 8, 6)),
        ("time y x polarization", "auto", (1, 9, 7, 8, 2)),
        ("time depth lat lon", "auto", (1, 9, 7, 8, 2)),
        ("time trial lat lon depth", "auto", (1, 9, 7, 8, 6)),
        ("station time", "auto", (1, 9, 5)),
        ("station time variable", "auto", (1, 9, 10)),
        ("station time variable", -1, (5, 9, 2)),
        ("time lat lon", "time", (1, 7, 8, 9)),
        ("trial time", "auto", (3, 9, 1)),
        ("trial electrode time", "auto", (3, 9, 2)),
        ("trial depth y x", "depth", (3, 7, 8, 2)),
    ],
)
def test_dimension_names_determine_the_axes(dims, channel_axis, stack_shape):
    array = make_array(dims)
    samples, stack = read_samples(array, channel_axis=channel_axis)
    assert stack.shape == stack_shape
    xr.testing.assert_identical(samples.assemble([-stack]), -array)


def test_channel_axis_name_equals_its_index():
    array = make_array("y depth x")
    by_name = TensorCSCDictionaryLearning(2, max_iter=1, channel_axis="depth").fit([array])
    by_index = TensorCSCDictionaryLearning(2, max_iter=1, channel_axis=1).fit([array.values])
    assert_array_equal(by_name.components_, by_index.components_)
    for sample in (array.values, array.rename(depth="height")):
        with pytest.raises(ValueError, match=r"name of a dimension.*'depth'"):
            by_name.transform([sample])


@pytest.mark.parametrize("dims", ["time lat lon", "lat lon time", "trial time"])
def test_absent_times_are_inserted_along_any_axis(dims):
    array = make_array(dims).assign_coords(time=DAYS[:9])
    present = array.isel(time=[8, 0, 1, 2, 5, 6, 7])
    samples, stack = read_samples(present)
    assert_array_equal(stack, read_samples(present.reindex_like(array))[1])
    xr.testing.assert_identical(samples.assemble([stack]), present)


@pytest.mark.parametrize("calendar", ["noleap", "360_day", "all_leap"])
@pytest.mark.parametrize("start", ["0001-01-01", "2000-01-01", "2001-01-01"])
def test_cftime_calendars(calendar, start):
    times = xr.date_range(start, periods=120, calendar=calendar, use_cftime=True)
    array = xr.DataArray(TRUTH, {"valid": times}, ("valid", "probe")).drop_isel(valid=70)
    time_axis = read_samples(array)[0].get_time_axis(0)
    assert_array_equal(time_axis.row_indices, np.delete(np.arange(120), 70))
    assert time_axis.step == 86400


def make_dataset():
    return xr.Dataset(
        {
            "elevation": make_array("lat lon"),
            "temperature": make_array("lon time lat").astype("float32"),
            "flag": make_array("time lat lon") > 0,
            "crs": 4326,
        },
        attrs={"title": "forecast"},
    )


def test_dataset_variables_are_channels():
    dataset = make_dataset()
    samples, stack = read_samples(dataset)
    assert samples.channel_names == ["temperature", "flag"]
    assert_array_equal(stack[0, ..., 1], dataset.flag.transpose("time", "lon", "lat"))
    assert_array_equal(np.squeeze(samples.get_dtype_range(0)), [[-np.inf, 0], [np.inf, 1]])
    result = samples.assemble([stack * [2, 1]])
    xr.testing.assert_identical(result, dataset.assign(temperature=2 * dataset.temperature))
    assert result.dtypes == dataset.dtypes


def test_dataset_of_a_series_and_a_profile():
    dataset = xr.Dataset({"rain": make_array("time"), "moisture": make_array("depth time")})
    samples, stack = read_samples(dataset.assign_coords(depth=[10, 50]))
    assert samples.channel_names == ["rain", "moisture[10]", "moisture[50]"]
    assert_array_equal(stack[0], np.c_[dataset.rain, dataset.moisture.T])


def test_dataset_mask_is_broadcast_to_the_variables():
    dataset = make_dataset()[["temperature", "flag"]]
    for mask in (make_array("lat lon") > 0, dataset > 0):
        xr.testing.assert_equal(mask_missing(dataset, mask), dataset.where(~mask).astype(float))
    with pytest.raises(ValueError, match="must be a DataArray"):
        mask_missing(dataset, np.eye(7, 8))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (make_dataset().assign(rain=make_array("time") * np.nan), "'rain' has missing values"),
        (xr.Dataset({"crs": 4326}), "without a numeric data variable"),
        ([make_array("band y x"), make_array("y x band")], "order of their dimensions"),
    ],
)
def test_invalid_input_raises(X, message):
    with pytest.raises(ValueError, match=message):
        impute_samples(X)


@pytest.mark.parametrize("key", ["_FillValue", "missing_value"])
def test_undecoded_marker_attribute_is_missing(key):
    array = xr.DataArray(np.uint8([1, 255, 3]), dims="time", attrs={key: 255, "unit": "m"})
    samples, stack = read_samples(array)
    assert_array_equal(stack.ravel(), [1, np.nan, 3])
    assert samples.assemble([stack]).attrs == {"unit": "m"}


@pytest.mark.parametrize("load", [xr.load_dataarray, xr.load_dataset])
def test_results_outside_the_packed_range_are_saved(load, tmp_path):
    encoding = {"dtype": "int16", "scale_factor": 1 / 32000, "_FillValue": -32768, "zlib": True}
    array = SERIES.assign_attrs(valid_range=np.int16([-32000, 32000]))
    array.to_netcdf(tmp_path / "input.nc", encoding={"level": encoding})
    samples, stack = read_samples(load(tmp_path / "input.nc"))
    samples.assemble([3 * stack]).to_netcdf(tmp_path / "output.nc")
    saved = xr.load_dataarray(tmp_path / "output.nc")
    assert_allclose(saved, 3 * INCOMPLETE, atol=1e-4)
    assert saved.encoding["zlib"]
    assert saved.attrs == {"unit": "m"}
