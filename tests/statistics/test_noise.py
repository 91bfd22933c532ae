"""Noise estimates and principal axes against planted values."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from inpainting_helpers import make_random_mask
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from scipy.fft import dctn
from scipy.ndimage import gaussian_filter
from skimage import data

from sktcsc._statistics.noise import NoiseSpectrum, estimate_noise_std
from sktcsc._statistics.principal_axes import compute_principal_axes, project_channels

SMOOTH_IMAGE = gaussian_filter(data.camera()[100:260, 200:360] * 1.0, 2)


def estimate_std(sample):
    return estimate_noise_std([sample[None, ..., None]], seed=0)[0]


@pytest.mark.parametrize("missing_fraction", [0, 0.5])
@pytest.mark.parametrize("std", [2, 25])
def test_white_noise_std(missing_fraction, std):
    noisy = SMOOTH_IMAGE + np.random.default_rng(0).normal(0, std, SMOOTH_IMAGE.shape)
    noisy[make_random_mask(noisy.shape, missing_fraction, seed=1)] = np.nan
    assert estimate_std(noisy) == pytest.approx(std, rel=0.12)


@pytest.mark.parametrize("filter_widths", [(0.8, 0.8), (0, 1)])
def test_correlated_noise_std(filter_widths):
    noise = gaussian_filter(np.random.default_rng(0).normal(size=SMOOTH_IMAGE.shape), filter_widths)
    assert estimate_std(SMOOTH_IMAGE + 15 * noise / noise.std()) == pytest.approx(15, rel=0.12)


@pytest.mark.parametrize("std", [0.3, 1])
def test_increments_of_a_random_walk_are_not_noise(std):
    walk = np.random.default_rng(1).standard_normal(8000).cumsum()
    noise = np.random.default_rng(0).normal(0, std, 8000)
    assert estimate_std(walk + noise) == pytest.approx(std, rel=0.25)


def test_too_few_entries_give_nan():
    assert np.isnan(estimate_std(np.random.default_rng(0).normal(size=(6, 6))))


def test_dct_variances_match_simulated_noise():
    rng = np.random.default_rng(0)
    filtered = gaussian_filter(rng.normal(size=(400, 400)), (1.2, 0))
    noise = 2 * filtered / filtered.std() + rng.normal(size=filtered.shape)
    patches = sliding_window_view(noise, (6, 4))[::3, ::3]
    expected = np.square(dctn(patches, axes=(2, 3), norm="ortho")).mean(axis=(0, 1)).ravel()
    spectrum = NoiseSpectrum(np.array([4.0, 1.0]), np.array([[1.2, 0], [0, 0]]))
    assert_allclose(spectrum.compute_dct_variances((6, 4)), expected, rtol=0.06)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.integers(3, 7), min_size=1, max_size=3), st.integers(1, 4), st.booleans())
def test_principal_axes_diagonalize_each_sample(shape, n_channels, differentiate):
    stack = np.random.default_rng(0).normal(size=(2, *shape, n_channels))
    sums_of_squares, axes = compute_principal_axes(stack, differentiate)
    for sample, expected in zip(project_channels(stack, axes), sums_of_squares):
        differences = [np.diff(sample, axis=axis) for axis in range(len(shape))]
        arrays = differences if differentiate else [sample]
        rows = np.concatenate([array.reshape(-1, n_channels) for array in arrays])
        assert_allclose(rows.T @ rows, np.diag(np.sort(expected)[::-1]), rtol=1e-5, atol=1e-3)
    assert_allclose(project_channels(project_channels(stack, axes), axes.mT), stack, atol=1e-5)
