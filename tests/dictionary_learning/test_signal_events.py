"""The events of long signals do not depend on the noise, the artifacts or the units."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter
from scipy.stats import mode

from sktcsc import TensorCSCDictionaryLearning
from sktcsc._dictionary_learning.events.noise_model import fit_whitening_filters, whiten_atoms
from sktcsc._dictionary_learning.events.onsets import find_onsets
from sktcsc._dictionary_learning.events.pursuit import Correlator, find_local_maxima, pursue_atoms
from sktcsc.metrics import atom_recovery

LAGS = np.arange(-20, 21)
WAVEFORM = (1 - (LAGS / 4) ** 2) * np.exp(-((LAGS / 4) ** 2) / 2)
STEPS = np.arange(8000)
PEAKS = 100 + 200 * np.arange(40) + np.random.default_rng(0).integers(-50, 50, 40)


def synthesize_signal(peaks, amplitudes=1.0, waveform=WAVEFORM, step_count=STEPS.size):
    impulses = np.zeros(step_count)
    impulses[peaks] = amplitudes
    return np.convolve(impulses, waveform, "same")


def sample_noise(std, pole=0.0, seed=1, step_count=STEPS.size):
    return lfilter([std], [1, -pole], np.random.default_rng(seed).normal(size=step_count))


def fit_learner(signal, **parameters):
    channel_axis = -1 if signal.ndim == 2 else None
    return TensorCSCDictionaryLearning(channel_axis=channel_axis, **parameters).fit([signal])


def count_errors(actual, expected, tolerance=3):
    """Return the numbers of missed and of additional events."""
    found_count = (abs(actual - expected[:, None]) <= tolerance).any(axis=1).sum()
    return len(expected) - found_count, len(actual) - found_count


CLEAN = synthesize_signal(PEAKS) + sample_noise(0.05)
DEFECTS = {
    "drift": CLEAN + 0.05 * STEPS,
    "level shift": CLEAN + 10 * (STEPS > 4000),
    "hum": CLEAN + 2 * np.sin(1.3 * STEPS),
    "coloured noise": CLEAN + sample_noise(0.04, pole=0.99, seed=2),
    "movement": CLEAN + 30 * np.exp(-(((STEPS - 4000) / 60) ** 2)),
    "falling gain": CLEAN * np.geomspace(1, 0.05, len(STEPS)),
    "noisy channel": np.c_[sample_noise(3, seed=2), CLEAN],
    "counter": np.c_[CLEAN, STEPS],
    "wrapping counter": np.c_[CLEAN, STEPS % 16],
    "fast trigger": np.c_[CLEAN, 5 * (STEPS % 37 < 4)],
    "sinusoidal channel": np.c_[CLEAN, np.sin(STEPS / 10)],
    "two-tone channel": np.c_[CLEAN, np.sin(0.3 * STEPS) + 0.4 * np.sin(0.9 * STEPS)],
    "slow two-tone channel": np.c_[CLEAN, np.sin(0.02 * STEPS) + np.sin(0.05 * STEPS)],
    "drift without noise": synthesize_signal(PEAKS) + 1e-3 * STEPS,
    "trigger": np.c_[CLEAN, 5 * (STEPS % 900 < 20)],
    "missing entries": np.where(np.random.default_rng(2).random(8000) < 0.05, np.nan, CLEAN),
}


@pytest.fixture(scope="module")
def model():
    return fit_learner(CLEAN)


@pytest.mark.parametrize("defect", DEFECTS)
def test_defects_change_neither_the_events_nor_the_atom(defect):
    signal = DEFECTS[defect]
    model = fit_learner(signal)
    # A step or a movement may hide the two events next to it.
    max_errors = 2 if defect in ("level shift", "movement") else 1
    assert sum(count_errors(model.find_events([signal])["axis_0"], PEAKS)) <= max_errors
    expected = np.zeros((1, len(WAVEFORM), model.n_channels_))
    expected[0, :, int(defect == "noisy channel")] = WAVEFORM
    assert atom_recovery(expected, model.components_) > 0.95


@pytest.mark.parametrize("pole", [0.0, 0.95, 1.0])
def test_noise_has_no_events(model, pole):
    noise = sample_noise(1, pole) + 3 * np.sin(0.4 * STEPS)
    assert len(fit_learner(noise, max_iter=3, tol=0).find_events([noise])["atom"]) == 0
    assert len(model.find_events([noise])["atom"]) == 0


@settings(max_examples=8, deadline=None, derandomize=True)
@given(exponent=st.integers(-9, 9), offset=st.floats(-1e3, 1e3))
def test_amplitudes_are_in_the_units_of_the_signal(model, exponent, offset):
    scale = 10.0**exponent
    events = model.find_events([scale * (CLEAN + offset)])
    assert_allclose(events["axis_0"], PEAKS, atol=1)
    assert_allclose(events["amplitude"] * model.components_.max() / scale, 1, rtol=0.15)


def test_an_event_of_another_shape_is_listed_once(model):
    other = 3 * np.exp(-((LAGS / 7) ** 2)) * np.sin(LAGS / 3)
    signal = CLEAN + synthesize_signal(PEAKS[[9]], waveform=other - WAVEFORM)
    assert count_errors(model.find_events([signal])["axis_0"], PEAKS, tolerance=10) == (0, 0)


def test_overlapping_events_are_separated():
    peaks = np.concatenate([PEAKS, PEAKS[::5] + 22])
    signal = synthesize_signal(peaks) + sample_noise(0.05)
    model = fit_learner(signal, dict_init=WAVEFORM[None], max_iter=0)
    assert count_errors(model.find_events([signal])["axis_0"], peaks) == (0, 0)


def test_dense_events_are_not_taken_for_noise():
    rng = np.random.default_rng(0)
    peaks = 30 + rng.integers(13, 45, 130).cumsum()
    signal = synthesize_signal(peaks, rng.choice([-1, 1], 130), step_count=4000)
    signal += sample_noise(0.01, step_count=4000)
    model = fit_learner(signal)
    assert atom_recovery(WAVEFORM[None, :, None], model.components_) > 0.97
    assert sum(count_errors(model.find_events([signal])["axis_0"], peaks)) <= 6


def test_many_scattered_missing_steps_are_not_dropouts(model):
    signal = np.where(np.random.default_rng(2).random(len(CLEAN)) < 0.4, np.nan, CLEAN)
    assert sum(count_errors(model.find_events([signal])["axis_0"], PEAKS)) <= 4


def test_a_dropout_over_most_of_a_signal_does_not_change_its_events(model):
    signal = 1e-3 * np.concatenate([CLEAN, np.full(2 * len(CLEAN), np.nan)])
    signal[len(CLEAN) - 1] = 2e-4  # The interpolation continues this value.
    assert count_errors(model.find_events([signal])["axis_0"], PEAKS) == (0, 0)


def plant_white_atoms(length, event_count, noise):
    """Return a signal, its three atoms of white noise, and the peaks of their occurrences."""
    rng = np.random.default_rng(3)
    atoms = rng.normal(size=(3, length))
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    signal = sample_noise(noise)
    starts = rng.integers(len(signal) - length, size=event_count)
    atom_indices = np.arange(event_count) % 3
    for start, index in zip(starts, atom_indices):
        signal[start : start + length] += rng.uniform(2, 4) * atoms[index]
    return signal, atoms[..., None], starts + abs(atoms).argmax(axis=1)[atom_indices]


def test_dense_white_events_do_not_raise_alpha():
    signal, atoms, peaks = plant_white_atoms(length=32, event_count=450, noise=0.03)
    model = fit_learner(signal, dict_init=atoms, max_iter=0)
    assert sum(count_errors(model.find_events([signal])["axis_0"], peaks)) <= 0.1 * len(peaks)


@pytest.mark.parametrize("event_count", [250, 330])
def test_dense_weak_events_are_found_under_default_settings(event_count):
    signal, atoms, peaks = plant_white_atoms(length=64, event_count=event_count, noise=0.2)
    model = fit_learner(signal)
    assert atom_recovery(atoms, model.components_) > 0.95
    events = model.find_events([signal])
    # A white atom has several entries near its maximum, so a learned one may peak at another lag.
    actual = []
    for atom in np.unique(events["atom"]):
        positions = events["axis_0"][events["atom"] == atom]
        actual.extend(positions + mode(peaks - positions[:, None], axis=None).mode)
    assert sum(count_errors(np.array(actual), peaks, tolerance=0)) <= 0.15 * len(peaks)


def test_amplitude_modulated_noise_has_no_events():
    steps = np.arange(30_000)
    noise = sample_noise(1, step_count=len(steps)) * (1 + 0.5 * np.sin(steps / 40))
    assert len(fit_learner(noise, max_iter=3, tol=0).find_events([noise])["atom"]) == 0


def test_only_sums_of_sinusoids_count_as_noise_free():
    tones = np.sin(np.outer(STEPS, [0.01, 0.23, 1.7])).sum(axis=1) + 5
    smooth_noise = gaussian_filter1d(sample_noise(1), 20, truncate=10)
    signal = np.c_[tones.astype(np.float32), smooth_noise, CLEAN + 100 * tones]
    assert_array_equal(fit_whitening_filters(signal, max_order=32).any(axis=1), [False, True, True])


def test_long_events_without_onsets_fit_in_the_atoms():
    signal, atoms, _ = plant_white_atoms(length=64, event_count=36, noise=0.2)
    model = fit_learner(signal)
    assert 64 <= model.atom_shape_[0] <= 3 * 64
    assert atom_recovery(atoms, model.components_) > 0.95


def test_a_few_events_give_their_atom():
    model = fit_learner(CLEAN[:800])
    assert atom_recovery(WAVEFORM[None, :, None], model.components_) > 0.95
    assert count_errors(model.find_events([CLEAN[:800]])["axis_0"], PEAKS[:4]) == (0, 0)


def test_ripples_at_the_end_of_a_smooth_atom_are_ignored():
    waveform = np.exp(-((LAGS / 6) ** 2))
    atom = waveform + 0.05 * (LAGS > 16) * (-1.0) ** LAGS
    taps = np.array([1.0, -2.0, 1.0])
    [actual] = whiten_atoms(atom[None, :, None], taps[None])
    assert_allclose(actual[:, 0], lfilter(taps, 1, waveform), atol=0.005)


def test_an_adjacent_wave_at_a_fixed_lag_has_no_onset():
    peaks = 150 + 300 * np.arange(26) + np.random.default_rng(0).integers(-30, 30, 26)
    energy = sample_noise(1) ** 2
    energy += synthesize_signal(peaks, 2000, np.ones(7)) + synthesize_signal(
        peaks - 70, 100, np.ones(7)
    )
    assert count_errors(find_onsets(energy, max_window_length=64).indices, peaks, 32) == (0, 0)


def test_each_event_gets_the_atom_of_its_shape():
    other = np.hanning(41) * np.cos(1.2 * LAGS)
    signal = synthesize_signal(PEAKS[::2]) + synthesize_signal(PEAKS[1::2], 0.5, other)
    signal += sample_noise(0.03, pole=0.7)
    atoms = fit_learner(signal).find_events([signal])["atom"]
    assert_array_equal(atoms, np.tile([atoms[0], 1 - atoms[0]], 20))


def test_a_slow_wave_after_each_event_is_not_another_event():
    signal = CLEAN + synthesize_signal(PEAKS + 70, 0.3, np.hanning(61))
    assert count_errors(fit_learner(signal).find_events([signal])["axis_0"], PEAKS) == (0, 0)


def test_noise_bursts_are_events():
    envelope = synthesize_signal(
        PEAKS * 4 + 100, waveform=np.exp(-np.arange(201) / 40), step_count=32_000
    )
    signal = sample_noise(1, step_count=32_000) * (0.02 + envelope)
    actual = fit_learner(signal, max_iter=3, tol=0).find_events([signal])["axis_0"]
    assert count_errors(actual, PEAKS * 4, tolerance=60) == (0, 0)


def test_each_cycle_of_a_pulse_without_quiet_intervals_is_an_event():
    peaks = np.random.default_rng(0).integers(66, 75, 56).cumsum()
    lags = np.arange(-60, 61)
    pulse = np.exp(-((lags / 14) ** 2)) + 0.4 * np.exp(-(((lags - 28) / 18) ** 2))
    signal = synthesize_signal(peaks, 1, pulse, peaks[-1] + 40)[40:]
    signal += sample_noise(0.02, step_count=len(signal))
    actual = fit_learner(signal).find_events([signal])["axis_0"]
    assert count_errors(actual, peaks - 40, tolerance=6) == (0, 0)


def test_positive_codes_give_positive_amplitudes():
    signal = synthesize_signal(PEAKS, np.tile([1, -1], 20)) + sample_noise(0.05)
    model = fit_learner(signal, dict_init=WAVEFORM[None], max_iter=0)
    assert_allclose(model.find_events([signal])["amplitude"], np.tile([1, -1], 20), rtol=0.15)
    assert model.set_params(positive=True).find_events([signal])["amplitude"].min() > 0


def test_an_event_wraps_around_a_circular_boundary():
    signal = np.roll(CLEAN, -PEAKS[0])
    model = fit_learner(signal, dict_init=WAVEFORM[None], max_iter=0, boundary="circular")
    assert_array_equal(model.find_events([signal])["axis_0"], PEAKS - PEAKS[0])


def test_segments_of_a_long_signal_join_without_errors(model):
    events = model.set_params(n_jobs=2).find_events([np.tile(CLEAN, 33)])
    model.set_params(n_jobs=None)
    assert_allclose(events["axis_0"], (PEAKS + 8000 * np.arange(33)[:, None]).ravel(), atol=1)


def test_times_come_from_the_sampling_rate_or_the_time_axis(model):
    events = model.find_events([CLEAN], sampling_rate=250)
    assert_allclose(events["time"], PEAKS / 250, atol=1.1 / 250)
    series = pd.Series(CLEAN, pd.Index(10 + STEPS / 250, name="seconds"))
    assert_allclose(model.find_events([series])["time"], 10 + events["time"])
    with pytest.raises(ValueError, match="sampling_rate"):
        model.find_events([CLEAN], sampling_rate=0)


def test_the_noise_model_ignores_events():
    signal = sample_noise(0.1, pole=0.8) + synthesize_signal(PEAKS, 20)
    [taps] = fit_whitening_filters(signal[:, None], max_order=3)
    assert_allclose(taps / taps[0], [1, -0.8, 0, 0], atol=0.1)
    assert 1 / taps[0] == pytest.approx(0.1, rel=0.1)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(seed=st.integers(0, 999), radius=st.integers(1, 9))
def test_local_maxima_match_their_definition(seed, radius):
    values = np.random.default_rng(seed).normal(size=60)
    expected = [
        index
        for index, value in enumerate(values)
        if value > 0 and value == values[max(index - radius, 0) : index + radius + 1].max()
    ]
    assert_array_equal(find_local_maxima(values, radius), expected)


def test_pursuit_recovers_overlapping_atoms_exactly():
    atoms = np.random.default_rng(0).normal(size=(2, 24, 3))
    atoms /= np.linalg.norm(atoms, axis=(1, 2), keepdims=True)
    expected = [(10, 0, 3.0), (18, 1, -2.0), (700, 1, 1.0)]
    signal = np.zeros((900, 3), np.float32)
    for start, atom, value in expected:
        signal[start : start + 24] += value * atoms[atom]
    correlations = Correlator(signal, 24).correlate(atoms).copy()
    matches = pursue_atoms(correlations, atoms, np.full_like(correlations, 0.3), positive=False)
    assert_allclose(sorted(zip(*matches)), expected, atol=1e-3)
