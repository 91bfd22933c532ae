"""Tiles, channel groups and the statistical solvers, against dense versions and planted truths."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from scipy.stats import multivariate_normal

from sktcsc._inpainting.channel_groups import group_channels
from sktcsc._inpainting.gaussian import fit_gaussian
from sktcsc._inpainting.missing_pattern import split_missing_mask
from sktcsc._inpainting.mixture import MixtureModel
from sktcsc._inpainting.stages.autoregressive import (
    _backcast_series,
    fit_whitening_filter,
    solve_missing,
)
from sktcsc._inpainting.tiles import find_tiles
from sktcsc._inpainting.uncertainty import ErrorModel, fit_error_model

quick = settings(max_examples=20, deadline=None, derandomize=True)


@quick
@given(st.floats(0.0005, 0.5), st.integers(1, 9), st.integers(1, 10_000))
def test_tiles_contain_each_missing_entry_once_with_its_halo(fraction, halo, max_entries):
    missing_mask = np.random.default_rng(0).random((1, 90, 70, 2)) < fraction
    counts = np.zeros((90, 70), int)
    for tile in find_tiles(missing_mask, [halo, halo], max_entries):
        counts[tile.core] += 1
        for core, outer, size in zip(*tile, counts.shape):
            assert outer == slice(max(0, core.start - halo), min(size, core.stop + halo))
    assert counts.max() == 1
    assert counts[missing_mask[0].any(axis=-1)].all()


def test_channel_groups_keep_correlated_channels_together():
    rng = np.random.default_rng(0)
    sources = rng.permutation(np.arange(300) % 2)
    series = rng.normal(size=(200, 2))[:, sources] + 0.1 * rng.normal(size=(200, 300))
    groups = group_channels(series, 0)
    assert sorted(np.concatenate(groups)) == list(range(300))
    assert [len(set(sources[group])) for group in groups] == [1, 1, 1, 1]


def test_gaussian_fill_is_the_conditional_mean():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 2)) @ rng.normal(size=(2, 6)) + 0.1 * rng.normal(size=(300, 6))
    model = fit_gaussian(rows, 0)
    covariance = np.linalg.inv(np.eye(6) - model.axes.T @ model.axes)
    slopes = np.linalg.solve(covariance[2:, 2:], covariance[2:, :2])
    filled = model.fill_rows(np.where(np.arange(6) < 2, np.nan, rows))
    assert_allclose(
        model.standardize(filled)[:, :2], model.standardize(rows)[:, 2:] @ slopes, 0, 1e-6
    )
    assert_array_equal(filled[:, 2:], rows[:, 2:])


def test_gaussian_fit_recovers_correlations_from_incomplete_rows():
    rng = np.random.default_rng(0)
    expected = 0.6 ** abs(np.subtract.outer(np.arange(4), np.arange(4)))
    rows = rng.multivariate_normal(np.zeros(4), expected, 5000)
    model = fit_gaussian(np.where(rng.random(rows.shape) < 0.35, np.nan, rows), 0)
    covariance = np.linalg.inv(np.eye(4) - model.axes.T @ model.axes)
    stds = np.sqrt(covariance.diagonal())
    assert_allclose(covariance / np.outer(stds, stds), expected, atol=0.05)
    unexplained = 1 / np.linalg.inv(expected).diagonal()
    assert_allclose(model.compute_unexplained_fractions(), unexplained, atol=0.05)


def test_mixture_fill_matches_dense_posteriors():
    axes = np.array([[0.6, 0.6, 0.3]])
    model = MixtureModel(np.array([0.3, 0.7]), np.array([[0, 0, 0], [1, -1, 2]]), np.ones(3), axes)
    covariance = np.linalg.inv(np.eye(3) - axes.T @ axes)
    covariance /= covariance.diagonal().mean()
    observed = np.array([0.4, -0.6])
    block = covariance[:2, :2]
    weights = model.priors * [multivariate_normal(m[:2], block).pdf(observed) for m in model.means]
    fills = model.means[:, 2] + (observed - model.means[:, :2]) @ np.linalg.solve(
        block, covariance[:2, 2]
    )
    actual = model.fill_rows(np.array([[*observed, np.nan]]))[0, 2]
    assert actual == pytest.approx(np.average(fills, weights=weights))


def test_whitening_filter_recovers_a_planted_autoregression():
    noise = np.random.default_rng(0).normal(size=(5000, 1))
    taps = fit_whitening_filter(lfilter([0.5], [1, -1.2, 0.6], noise, axis=0), 4)
    assert_allclose(taps.ravel(), [2, -2.4, 1.2, 0, 0], atol=0.12)


def test_backcast_continues_sines():
    steps = np.arange(-8, 300)[:, None]
    series = np.hstack([np.sin(steps / 5), np.cos(steps / 3)])
    assert_allclose(_backcast_series(series[8:], 8), series[:8], atol=1e-3)


@pytest.mark.parametrize(("outage_length", "expected_counts"), [(15, [115]), (300, [300, 100])])
def test_outages_are_separated_from_short_gaps(outage_length, expected_counts):
    missing_mask = np.zeros((1, 1000, 2), bool)
    missing_mask[0, ::10, 0] = True
    missing_mask[0, 50 : 50 + outage_length, 1] = True
    masks = split_missing_mask(missing_mask)
    assert [mask.sum() for mask in masks] == expected_counts
    assert_array_equal(sum(masks), missing_mask)


@quick
@given(order=st.integers(1, 5), n_channels=st.integers(1, 3), seed=st.integers(0, 99))
def test_banded_solution_matches_dense_least_squares(order, n_channels, seed):
    rng = np.random.default_rng(seed)
    series = rng.normal(size=(24, n_channels))
    taps = rng.normal(size=(order + 1, n_channels, n_channels))
    taps[0] += 4 * np.eye(n_channels)
    missing_mask = rng.random(series.shape) < 0.4
    missing_mask[0, 0] = True
    padding = [(order, 0), (0, 0)]
    history = rng.normal(size=(order, n_channels))
    padded = np.vstack([history, series]).ravel()
    matrix = sum(
        np.kron(np.eye(24, 24 + order, order - lag), tap.T) for lag, tap in enumerate(taps)
    )
    is_free = np.pad(missing_mask, padding).ravel()
    expected = np.linalg.lstsq(matrix[:, is_free], -matrix[:, ~is_free] @ padded[~is_free])[0]
    assert_allclose(
        solve_missing(history, series, missing_mask, taps)[missing_mask], expected, 1e-4, 1e-4
    )


def test_error_model_recovers_planted_deviations():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(6000, 2))
    channels = rng.integers(3, size=6000)
    expected = ErrorModel(np.array([0.5, 0.1]), np.array([-3.0, -2.0, -2.5]))
    errors = expected.predict_std(features, channels) * rng.normal(size=6000)
    actual = fit_error_model(features, channels, errors, 3, 1)
    assert_allclose(np.concatenate(actual), np.concatenate(expected), atol=0.08)
