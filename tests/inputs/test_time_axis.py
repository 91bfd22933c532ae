"""Time labels are detected, and mapped to a regular grid."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

from sktcsc import TensorCSCDictionaryLearning
from sktcsc._inputs.adapters import create_adapter
from sktcsc._inputs.time_labels import is_sampling_sequence, is_time_name
from sktcsc.plotting import plot_activations

HOURS = pd.date_range("2024-03-25", periods=300, freq="h")


def read_time_axis(index):
    return create_adapter(pd.Series(1.0, index)).time_axis


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.floats(0, 0.6), st.floats(0, 0.08), st.floats(1e-3, 1e6))
def test_row_indices_of_dates(seed, absent_fraction, jitter, seconds):
    rng = np.random.default_rng(seed)
    indices = np.flatnonzero(rng.random(400) >= absent_fraction)
    times = (indices + rng.uniform(-jitter, jitter, len(indices))) * seconds
    time_axis = read_time_axis(pd.to_datetime(times, unit="s"))
    assert_array_equal(time_axis.row_indices, indices - indices[0])
    assert_allclose(time_axis.elapsed[time_axis.row_indices], times - times[0], atol=1e-5)
    assert time_axis.step == pytest.approx(seconds, rel=0.02)


@pytest.mark.parametrize(("present_fraction", "jitter"), [(0.4, 0), (0.9, 0.1)])
def test_row_indices_of_numbers(present_fraction, jitter):
    rng = np.random.default_rng(0)
    indices = np.flatnonzero(rng.random(2000) < present_fraction)
    indices[500:] += 10
    times = pd.Index(indices + rng.uniform(-jitter, jitter, len(indices)), name="time")
    assert_array_equal(read_time_axis(times).row_indices, indices - indices[0])


def test_narrow_integer_times_do_not_overflow():
    times = pd.Index(np.arange(-120, 120, 2, dtype=np.int8), name="time")
    assert_array_equal(read_time_axis(times).row_indices, np.arange(120))


def test_last_time_level_is_the_time_axis():
    index = pd.MultiIndex.from_product([HOURS[::24], range(24)], names=["date", "hour"])
    assert read_time_axis(index).labels.name == "hour"


def test_burst_of_rows_does_not_set_the_step():
    times = HOURS.append(pd.date_range(HOURS[-1], periods=31, freq="min")[1:])
    assert_array_equal(read_time_axis(times).row_indices, np.arange(330))


@pytest.mark.parametrize("template", ["03-01-01-{}.wav", "101-12-{}", "1.2.{}"])
def test_identifiers_are_not_dates(template):
    assert read_time_axis([template.format(index) for index in range(9)]) is None


@pytest.mark.parametrize(
    "name", ["t", "Time (s)", "time_ms", "TIMESTAMP", "seconds", "elapsed_time", "timepoints"]
)
def test_time_names(name):
    assert is_time_name(name)


@pytest.mark.parametrize("name", ["response_time", "days_on_market", "index", "s", "s1", None, 0])
def test_other_names(name):
    assert not is_time_name(name)


def test_sampling_times_are_distinguished_from_a_feature():
    rng = np.random.default_rng(0)
    durations = rng.exponential(100, 300)
    assert is_sampling_sequence(durations.cumsum())
    assert is_sampling_sequence(-durations.cumsum())
    assert is_sampling_sequence(rng.permutation(400)[:300] / 128)
    assert not is_sampling_sequence(durations)
    assert not is_sampling_sequence(np.arange(300.0) % 24)
    assert not is_sampling_sequence(durations.round())
    assert not is_sampling_sequence(np.sort(durations.round()))


@pytest.mark.parametrize(
    ("date_format", "frequency"), [("%Y%m", "MS"), ("%Y%m%d", "D"), ("%Y%m%d%H%M", "30min")]
)
def test_dates_stored_as_integers(date_format, frequency):
    dates = pd.date_range("2023-12-01", periods=80, freq=frequency, name="date")
    time_axis = read_time_axis(dates.strftime(date_format).astype(int))
    assert_array_equal(time_axis.row_indices, np.arange(80))
    assert_array_equal(time_axis.elapsed, (dates - dates[0]).total_seconds())


@pytest.mark.parametrize("frequency", ["h", "D"])
def test_daylight_saving_time_leaves_no_absent_row(frequency):
    times = pd.date_range("2024-10-20", periods=300, freq=frequency, tz="Europe/Paris")
    for labels in (times, times.astype(str)):
        assert_array_equal(read_time_axis(labels).row_indices, np.arange(300))


def test_nights_and_weekends_are_shortened_to_one_length():
    offsets = pd.to_timedelta(5 * np.arange(78), "min")
    times = pd.DatetimeIndex(np.add.outer(pd.bdate_range("2024", periods=9), offsets).ravel())
    time_axis = read_time_axis(times)
    assert_array_equal(time_axis.row_indices, np.add.outer(85 * np.arange(9), range(78)).ravel())
    assert_array_equal(time_axis.elapsed[time_axis.row_indices], (times - times[0]).total_seconds())
    assert_array_equal(time_axis.get_labels(np.array([77, 79, 83, 85])), times[[77, 77, 78, 78]])


def test_outage_shorter_than_the_series_keeps_its_length():
    rows = np.r_[:80, 220:300]
    assert_array_equal(read_time_axis(HOURS[rows]).row_indices, rows)


def test_events_and_plots_use_a_numeric_time_column():
    times = 100 + np.r_[:20, 500:520] / 4
    signal = np.zeros(40)
    signal[29:32] = [1, 2, 1]
    table = pd.DataFrame({"Time (s)": times, "voltage": signal})
    model = TensorCSCDictionaryLearning(dict_init=[[1, 2, 1]], alpha=1, background=None, max_iter=0)
    assert list(model.fit(table).find_events(table)["time"]) == [times[30]]
    markers = plot_activations(model, table, ax=Figure().subplots())
    assert markers.get_offsets()[0, 0] == times[30]
    assert markers.axes.get_xlabel() == "Time (s)"
