"""The spline background, and the interpolation of missing entries that precedes its fit."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

from sktcsc._csc.background import (
    _apply_basis,
    fit_background,
    get_background_grid,
    interpolate_missing,
    render_background,
)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 1000),
    shape=st.lists(st.integers(1, 14), min_size=1, max_size=3).map(tuple),
    spacing=st.floats(1, 20),
    missing=st.sampled_from([0.0, 0.5, 0.95]),
)
def test_background_stays_in_range_and_sums_with_the_detrended_sample(
    seed, shape, spacing, missing
):
    rng = np.random.default_rng(seed)
    values = 1000 + rng.normal(size=(1, *shape, 2))
    values.ravel()[1:][rng.random(values.size - 1) < missing] = np.nan
    observed = ~np.isnan(values)
    spacings = (spacing,) * len(shape)
    coefficients, detrended = fit_background(values, observed, spacings)
    background = render_background(coefficients, shape, spacings)
    assert (
        np.nanmin(values) - 1e-4 <= background.min() <= background.max() <= np.nanmax(values) + 1e-4
    )
    assert_allclose((background + detrended)[observed], values[observed], atol=1e-9)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(1, 2000), st.sampled_from([0.0, 0.5, 0.998]))
def test_signals_are_interpolated_linearly(seed, length, missing):
    rng = np.random.default_rng(seed)
    times = np.arange(length)
    values = rng.normal(size=(2, length, 2))
    observed = rng.random((2, length, 2)) > missing
    filled = interpolate_missing(np.where(observed, values, np.nan), observed)
    for sample, channel in np.ndindex(2, 2):
        series = values[sample, :, channel]
        mask = observed[sample, :, channel]
        expected = np.interp(times, times[mask], series[mask]) if mask.any() else 0
        assert_allclose(filled[sample, :, channel], expected, atol=1e-12)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 30), min_size=2, max_size=2).map(tuple), st.floats(0.5, 40))
def test_spline_and_its_adjoint_match_scipy(shape, spacing):
    grid = get_background_grid(shape, (spacing,) * 2)
    bases = []
    for size, count in zip(shape, grid):
        knots = (size - 1) / 2 + spacing * (np.arange(count + 3) - (count + 2) / 2)
        bases.append(BSpline.design_matrix(np.arange(size, dtype=float), knots, 2).toarray())
    for adjoint, sizes, subscripts in [(False, grid, "nklc->nijc"), (True, shape, "nijc->nklc")]:
        stack = np.random.default_rng(0).normal(size=(2, *sizes, 3))
        expected = np.einsum(f"ik,jl,{subscripts}", *bases, stack, optimize=True)
        assert_allclose(_apply_basis(stack, shape, (spacing,) * 2, adjoint), expected, atol=1e-12)


def test_detrending_removes_only_low_frequencies():
    time = np.arange(800.0)
    low_frequency = np.sin(time / 100)
    high_frequency = np.sin(time)
    _, detrended = fit_background((low_frequency + high_frequency)[None, :, None], None, (8.0,))
    assert_allclose(detrended[0, 20:-20, 0], high_frequency[20:-20], atol=0.02)
