"""The inpainter on time series: cycles, outages, deviations and the limit on gaps."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from inpainting_helpers import (
    compute_rms,
    fill_sample,
    make_inpainter,
    make_random_mask,
    make_sensor_table,
    mask_entries,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from sktcsc import mask_missing
from sktcsc._inpainting import channel_groups


def make_daily_cycles():
    rng = np.random.default_rng(0)
    return rng.random((24, 4))[np.arange(1200) % 24] + 0.02 * rng.standard_normal((1200, 4))


def test_gaps_in_a_sum_of_sines():
    steps = np.arange(900)[:, None]
    series = np.sin(steps / 7 + np.arange(3)) + 0.5 * np.sin(steps / 2.3 - np.arange(3))
    missing_mask = np.arange(900) % 200 // 12 == 8
    filled = fill_sample(mask_missing(series, missing_mask), channel_axis=-1)
    assert compute_rms((filled - series)[missing_mask]) < 0.1


def test_delayed_copy_of_a_channel_is_predicted_by_autoregression():
    source = np.random.default_rng(0).normal(size=1505)
    series = np.column_stack([source[5:], source[:-5]])
    missing_mask = make_random_mask(series.shape, 0.04) & [False, True]
    model = make_inpainter(channel_axis=-1)
    X = [mask_missing(series, missing_mask)]
    model.fit(X)
    model.stage_weights_ = {"autoregressive": 1.0}
    [filled] = model.transform(X)
    assert compute_rms((filled - series)[missing_mask]) < 0.3


def test_autoregression_is_accurate_for_sines_up_to_both_ends():
    steps = np.arange(400)
    series = np.sin(steps / 5) + 0.6 * np.sin(steps / 3.1 + 1)
    X = [mask_missing(series, (steps % 50 == 3) | (steps >= 396))]
    model = make_inpainter().fit(X)
    model.stage_weights_ = {"cosine": 1.0, "autoregressive": 1.0}
    assert abs(model.transform(X)[0] - series).max() < 0.03


def test_outage_follows_the_daily_cycle():
    series = make_daily_cycles()
    missing_mask = np.arange(1200) // 72 == 8
    filled = fill_sample(mask_missing(series, missing_mask), channel_axis=-1)
    assert compute_rms((filled - series)[missing_mask]) < 0.04


@pytest.mark.parametrize("training_fraction", [0.0, 0.3])
def test_outage_follows_the_daily_cycle_although_fit_saw_other_gaps(training_fraction):
    series = make_daily_cycles()
    missing_mask = np.arange(1200) // 72 == 8
    model = make_inpainter(channel_axis=-1)
    model.fit([mask_missing(series[:300], make_random_mask(300, training_fraction))])
    [filled] = model.transform([mask_missing(series, missing_mask)])
    assert compute_rms((filled - series)[missing_mask]) < 0.04


def test_short_series_uses_its_cycle():
    rng = np.random.default_rng(0)
    series = np.tile(rng.normal(size=12), 10) + np.arange(120) / 40
    incomplete = mask_entries(series + 0.05 * rng.normal(size=120), 0.2)
    model = make_inpainter()
    [filled] = model.fit_transform([incomplete])
    assert model.stage_weights_["channels"] > 0.8
    assert compute_rms((filled - series)[np.isnan(incomplete)]) < 0.1


@pytest.mark.parametrize("rise", [4, 30])
def test_trend_does_not_obscure_the_cycle(rise):
    steps = np.arange(4000)
    series = rise * steps / 4000 + np.sin(2 * np.pi * steps / 144)
    missing_mask = steps // 432 == 4
    noisy = series + np.random.default_rng(0).normal(0, 0.05, 4000)
    filled = fill_sample(mask_missing(noisy, missing_mask))
    assert compute_rms((filled - series)[missing_mask]) < 0.1  # A line has an error of 0.7.


def test_sensor_with_one_reading_per_cycle_gets_no_cycle():
    series = make_daily_cycles()
    hours = np.arange(1200)
    series[:, 0] = np.sin(hours / 60)
    missing_mask = (hours % 24 > 0)[:, None] & (np.arange(4) == 0)
    line = np.interp(hours, hours[::24], series[::24, 0])
    filled = fill_sample(mask_missing(series, missing_mask), channel_axis=-1)
    assert compute_rms(filled[:, 0] - series[:, 0]) < 2 * compute_rms(line - series[:, 0])


@pytest.mark.parametrize(("n_channels", "gap_length"), [(1, 1), (3, 1), (1, 60), (2, 20)])
def test_random_walk_gets_straight_lines(n_channels, gap_length):
    rng = np.random.default_rng(0)
    walks = pd.DataFrame(rng.standard_normal((1200, n_channels)).cumsum(axis=0))
    missing_mask = (rng.random(1200 // gap_length) < 0.12).repeat(gap_length)
    incomplete = walks.mask(pd.Series(missing_mask), axis=0)
    lines = incomplete.interpolate(limit_direction="both")
    filled = fill_sample(incomplete)
    assert compute_rms(filled - walks) < 1.02 * compute_rms(lines - walks)
    if gap_length > 1:
        assert_allclose(filled, lines, atol=1e-4)


@pytest.mark.parametrize("scattered_fraction", [0, 0.1])
def test_sensor_that_starts_late_is_filled_from_the_others(scattered_fraction):
    truth = make_sensor_table(600, 2)
    truth["late"] = 5 - 3 * truth.sensor_1 + 0.02 * np.random.default_rng(1).normal(size=600)
    table = truth.mask(make_random_mask(truth.shape, scattered_fraction))
    table.iloc[:420, 2] = np.nan
    model = make_inpainter().fit(table)
    assert compute_rms((model.transform(table) - truth).late[:420]) < 0.1 * truth.late.std()
    model.stage_weights_ = {"channels": 1.0}
    assert compute_rms((model.transform(table) - truth).late[:420]) < 0.15 * truth.late.std()


def test_late_sensor_follows_drifting_sensors_within_its_deviations():
    rng = np.random.default_rng(0)
    walks = rng.normal(size=(1000, 2)).cumsum(axis=0) + np.linspace([0, 0], [100, -40], 1000)
    truth = np.column_stack([walks, walks @ [1, 0.5] + rng.normal(size=1000)])
    X = [truth.copy()]
    X[0][:600, 2] = np.nan
    [filled], [std] = make_inpainter(channel_axis=-1).fit(X).transform(X, return_std=True)
    assert compute_rms((filled - truth)[:600, 2]) < 0.2 * truth[:, 2].std()
    assert 0.7 < std[:600, 2].mean() < 4  # The noise has a deviation of 1.


def test_sensor_that_fit_never_saw_stays_missing():
    table = make_sensor_table(100, 2).mask(make_random_mask((100, 2), 0.1)).assign(empty=np.nan)
    for output in make_inpainter().fit(table).transform(table, return_std=True):
        assert output.isna().sum().tolist() == [0, 0, 100]
    assert (make_inpainter(keep_empty_features=True).fit_transform(table)["empty"] == 0).all()


def test_wide_series_is_filled_in_groups_of_correlated_channels(monkeypatch):
    monkeypatch.setattr(channel_groups, "MAX_RANK", 6)
    rng = np.random.default_rng(0)
    series = rng.normal(size=(100, 2))[:, np.arange(12) % 2] + 0.02 * rng.normal(size=(100, 12))
    incomplete = mask_entries(series, 0.2)
    filled = fill_sample(incomplete, channel_axis=-1)
    assert compute_rms((filled - series)[np.isnan(incomplete)]) < 0.1


def test_deviations_of_a_random_walk_are_those_of_a_brownian_bridge():
    steps = np.arange(3000)
    walk = pd.Series(np.random.default_rng(0).normal(size=3000).cumsum(), name="position")
    X = [walk.mask((steps % 150 > 70) & (steps % 150 < 86))]
    [_], [std] = make_inpainter().fit(X).transform(X, return_std=True)
    distances = np.arange(17)
    profile = std.to_numpy().reshape(-1, 150)[:, 70:87].mean(axis=0)
    assert std.name == "position"
    assert_allclose(profile, np.sqrt(distances * (16 - distances) / 16), rtol=0.25)
    assert (np.diff(profile[:8]) > 0).all()


def test_deviations_follow_each_channel_in_its_units():
    noise = np.random.default_rng(0).normal(size=(4000, 2))
    truth = make_sensor_table(4000, 2)
    truth[:] = np.column_stack([1000 * noise[:, 0], lfilter([1], [1, -0.99], noise[:, 1])])
    missing_mask = make_random_mask(truth.shape, 0.15)
    table = truth.mask(missing_mask)
    filled, std = make_inpainter().fit(table).transform(table, return_std=True)
    pd.testing.assert_frame_equal(std > 0, table.isna())
    coverage = (abs(filled - truth) <= 1.645 * std).where(missing_mask).mean()
    assert_allclose(coverage.astype(float), 0.9, atol=0.06)


@pytest.fixture(scope="module")
def incomplete_table():
    table = make_sensor_table(200, 2)
    for start, length in (0, 2), (20, 1), (40, 3), (70, 4), (100, 30), (195, 5):
        table.iloc[start : start + length, 0] = np.nan
    table = table.drop(table.index[150:160])
    table.iloc[150, 1] = np.nan  # One row, but eleven hours.
    return table, make_inpainter().fit(table)


@pytest.mark.parametrize("max_gap", [4, "4h", timedelta(hours=4), np.timedelta64(240, "m")])
def test_max_gap_leaves_longer_gaps_missing(incomplete_table, max_gap):
    table, model = incomplete_table
    unlimited = model.set_params(max_gap=None).transform(table)
    assert_array_equal(model.set_params(max_gap=np.inf).transform(table), unlimited)
    filled, std = model.set_params(max_gap=max_gap).transform(table, return_std=True)
    expected = np.zeros(table.shape, bool)
    expected[[*range(70, 74), *range(100, 130), *range(185, 190)], 0] = True
    expected[150, 1] = True
    assert_array_equal(filled, unlimited.mask(expected))
    assert_array_equal(std.isna(), expected)


@pytest.mark.parametrize(
    ("max_gap", "shape", "message"),
    [
        ("3h", (50,), "no dates"),
        ("soon", (50,), "no duration"),
        ("3", (50,), "no unit"),
        (-1, (50,), "max_gap, in steps"),
        (3, (20, 20), "without a time axis"),
    ],
)
def test_max_gap_that_cannot_apply_raises(max_gap, shape, message):
    with pytest.raises(ValueError, match=message):
        make_inpainter(max_gap=max_gap).fit([np.random.default_rng(0).random(shape)])


def test_score_does_not_depend_on_units(incomplete_table):
    table, model = incomplete_table
    rescaled = table * [1e4, 1e-2]
    score = model.set_params(max_gap=None).score(table)
    assert -1 < score < 0
    assert make_inpainter().fit(rescaled).score(rescaled) == pytest.approx(score, rel=1e-3)


def test_indicators_are_appended_to_a_series():
    table = make_sensor_table(60, 2).reset_index()
    table.loc[[3, 7], "sensor_1"] = np.nan
    model = make_inpainter(add_indicator=True)
    filled = model.fit_transform(table.drop(index=20))
    assert list(filled) == [*table, "missingindicator_sensor_1"]
    assert list(model.get_feature_names_out()) == list(filled)
    assert np.flatnonzero(filled.missingindicator_sensor_1).tolist() == [3, 7]


def test_small_samples_do_not_affect_each_other():
    noise = np.random.default_rng(0).normal(size=(6, 200))
    signals = mask_entries(np.sin(np.arange(200) / 3 + np.arange(6)[:, None]) + 0.1 * noise)
    model = make_inpainter(atom_shape=(8,)).fit(signals)
    names = ["channels", "cosine", "patch_groups", "autoregressive", "sparse"]
    model.stage_weights_ = dict.fromkeys(names, 0.5)
    model._stage_options = {"channels": 19}
    subset = model.transform(signals[4:1:-1], return_std=True)
    for actual, expected in zip(subset, model.transform(signals, return_std=True)):
        assert_allclose(actual, expected[4:1:-1], atol=1e-7)
