"""Units, outliers, constant samples and bounds."""

import numpy as np
import pytest
from inpainting_helpers import compute_rms, fill_sample, make_inpainter, mask_entries
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from skimage import data

from sktcsc._inpainting.outliers import mask_outliers

GRAY = data.camera()[100:164, 200:264].astype(float)
PHOTO = data.chelsea()[80:128, 140:188].astype(float)
NOISE = np.random.default_rng(0).standard_normal((600, 4))
SENSORS = lfilter([0.3], [1, -0.95], NOISE, axis=0) @ (np.eye(4) + 1)


@pytest.mark.parametrize("sample", [SENSORS[:, :3], PHOTO])
def test_channels_in_other_units_get_the_same_fill(sample):
    incomplete = mask_entries(sample)
    units = np.array([1e3, 1, 1e-3])
    expected = fill_sample(incomplete, channel_axis=-1)
    actual = fill_sample(incomplete * units, channel_axis=-1) / units
    assert compute_rms(actual - expected) < 1e-3 * compute_rms(expected - sample)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("refine", [True, False])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_absent_channel_is_predicted_as_fit_saw_it(refine, method):
    series = SENSORS * [1, 1, 1, 50] + [0, 0, 0, 1000]
    incomplete = mask_entries(series[400:], 0.1) * [1, 1, 1, np.nan]
    model = make_inpainter(channel_axis=-1, refine=refine)
    getattr(model, method)([series[:400], incomplete])
    if method == "partial_fit":
        model.partial_fit([incomplete])
    [filled] = model.transform([incomplete])
    truth = series[400:, 3]
    assert compute_rms(filled[:, 3] - truth) < 0.8 * compute_rms(truth - 1000)


def test_image_channel_that_fit_never_saw_warns():
    with pytest.warns(UserWarning, match="Channel 1 of sample 0 has no observed entry"):
        filled = fill_sample(PHOTO * [1, np.nan, 1])
    assert_allclose(filled[..., 1], PHOTO[..., ::2].mean(), rtol=1e-3)


@pytest.mark.parametrize("limit", [1.2, 0.9])  # Peaks reach 1.6.
def test_masked_peaks_of_clipped_sound_are_recovered(limit):
    steps = np.arange(2000)
    sound = np.sin(steps / 5) + 0.6 * np.sin(steps / 3.1 + 1)
    is_clipped = abs(sound) > limit
    filled = fill_sample(np.where(is_clipped, np.nan, sound))
    assert compute_rms((filled - sound)[is_clipped]) < 0.05


@pytest.mark.parametrize("unit", [1, 1 / 15, 1 / 4000])  # The peak exceeds 255, or 1.
def test_masked_peak_of_a_saturated_star_is_recovered(unit):
    squared_radii = np.square(np.indices((64, 64)) - 30.3).sum(axis=0)
    sky = 100 + 5000 * np.exp(-squared_radii / 18) + np.random.default_rng(0).normal(0, 3, (64, 64))
    filled = fill_sample(np.where(sky > 3000, np.nan, sky * unit))
    assert filled.max() / unit == pytest.approx(sky.max(), rel=0.1)


@pytest.mark.parametrize("white", [1, 255, 255e-6])
def test_photo_stays_within_its_range(white):
    photo = np.clip(np.round(1.9 * (GRAY - 40)), 0, 255) * white / 255
    filled = fill_sample(mask_entries(photo, 0.6))
    assert (filled.min(), filled.max()) == (0, pytest.approx(white))


def test_fill_stays_within_the_dtype_range():
    wave = 140 * np.sin(np.arange(400) / 5.3)
    recording = np.ma.array(wave.clip(-128, 127).astype(np.int8), mask=abs(wave) > 125)
    filled = fill_sample(recording)
    assert (filled.min(), filled.max()) == (-128, 127)


def test_fill_stays_within_saturation_limits():
    series = np.clip(60 * np.sin(np.arange(400) / 3.7) + 20, -15, 63)
    filled = fill_sample(mask_entries(series))
    assert (filled.min(), filled.max()) == (-15, 63)


def test_counter_never_decreases():
    counter = 1e6 + np.cumsum(50.0 * (np.arange(400) % 16 == 0))
    incomplete = mask_entries(counter)
    filled = fill_sample(incomplete)
    assert np.diff(filled).min() == 0
    assert_array_equal(filled[~np.isnan(incomplete)], counter[~np.isnan(incomplete)])


@pytest.mark.parametrize(
    ("indices", "values"),
    [
        (np.arange(5, 600, 40), np.linspace(60, 300, 15)),
        (np.r_[100:130, 400:420], 9999),
        (np.r_[100:130, 400:420], -99.9),
        (np.r_[100:130, 400:420], 32767),
        (np.arange(5, 600, 15), 500),
    ],
)
def test_spikes_and_markers_do_not_affect_other_entries(indices, values):
    series = mask_entries(SENSORS[:, 0] + 10, 0.1)
    series[indices] = np.nan
    expected = fill_sample(series)
    series[indices] = expected[indices] = values
    assert compute_rms(fill_sample(series) - expected) < 0.02


@pytest.mark.parametrize(
    "series",
    [
        0.01 * NOISE[:, 0] + 5 * (np.arange(600) % 100 < 15),  # A machine that is switched on.
        np.resize([0.0, 1, 0, 1, 0, 1, 0, 1, 0, 20], 600),  # Discrete states.
        0.01 * NOISE[:, 0] + 5 * (np.arange(600) % 24 == 0),  # A daily pulse.
        (230 + NOISE[:, 0]) * (np.arange(600) % 100 > 20),  # A supply that is switched off.
        np.exp(NOISE[:, 0]),
    ],
)
def test_events_and_heavy_tails_are_no_outliers(series):
    assert_array_equal(mask_outliers(series[None, :, None]).ravel(), series)


@pytest.mark.parametrize(
    ("level", "run_length", "missing_fraction"),
    [(2000, 20, 0.1), (2000, 20, 0.6), (2000, 4, 0.2), (-1500, 20, 0.2), (990, 20, 0.2)],
)
@pytest.mark.filterwarnings("ignore:.*repeats the value")
def test_exact_second_state_is_filled_as_well_as_by_a_line(level, run_length, missing_fraction):
    steps = np.arange(600)
    series = np.where(steps % 100 < run_length, level, 50 + NOISE[:, 0])
    incomplete = mask_entries(series, missing_fraction)
    is_observed = ~np.isnan(incomplete)
    line = np.interp(steps, steps[is_observed], series[is_observed])
    assert compute_rms(fill_sample(incomplete) - series) < 1.05 * compute_rms(line - series)


@pytest.mark.parametrize("marker", [-1, -200, -999])
def test_rare_negative_run_in_a_positive_series_is_a_marker(marker):
    is_marker = np.arange(600) % 200 < 10
    series = np.where(is_marker, marker, 50 + NOISE[:, 0])
    assert_array_equal(np.isnan(mask_outliers(series[None, :, None]).ravel()), is_marker)


def test_marker_that_may_be_a_state_is_named_in_a_warning():
    truth = 50 + SENSORS[:, 0]
    series = mask_entries(np.where(np.arange(600) % 200 < 30, -200, truth), 0.1)
    with pytest.warns(UserWarning, match="missing_values=-200"):
        fill_sample(series)
    assert abs(fill_sample(series, missing_values=-200) - truth).max() < 2 * truth.std()


@pytest.mark.parametrize("sample", [GRAY, PHOTO, SENSORS[:, 0]])
def test_hot_pixel_does_not_affect_other_entries(sample):
    incomplete = mask_entries(sample)
    incomplete.flat[2] = sample.flat[2]
    baseline_error = compute_rms((fill_sample(incomplete) - sample)[4:])
    incomplete.flat[2] = 1000 * sample.max()
    filled = fill_sample(incomplete)
    assert filled.flat[2] == incomplete.flat[2]
    assert compute_rms((filled - sample)[4:]) < 1.05 * baseline_error


def test_image_in_other_units_does_not_affect_the_others():
    images = GRAY.reshape(2, 32, 2, 32).swapaxes(1, 2).reshape(4, 32, 32)
    X = mask_entries(images)
    units = np.array([1000, 1, 1, 1])[:, None, None]
    mixed = make_inpainter().fit_transform(X * units) / units
    for actual, expected, truth in zip(mixed, make_inpainter().fit_transform(X), images):
        assert compute_rms(actual - truth) < 1.05 * compute_rms(expected - truth)


@pytest.mark.parametrize("constant", [0, 7])
@pytest.mark.parametrize("mode", ["fit", "batches", "partial_fit"])
def test_constant_samples_do_not_affect_the_fit(mode, constant):
    def fit_model(X):
        model = make_inpainter(batch_size=2 if mode == "batches" else None)
        if mode != "partial_fit":
            return model.fit(X)
        for batch in np.split(X, len(X)):
            model.partial_fit(batch)
        return model

    X = mask_entries(GRAY[None, :40, :40])
    constants = mask_entries(np.full((5, 40, 40), constant))
    expected = fit_model(X).transform(X)
    actual = fit_model(np.r_[constants, X, constants]).transform(X)
    assert compute_rms(actual - expected) < 0.05 * compute_rms(expected - GRAY[:40, :40])
