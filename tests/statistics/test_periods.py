"""Planted periods are found, and random walks have none."""

import numpy as np
import pytest
from scipy.signal import lfilter

from sktcsc._statistics.periods import estimate_period


@pytest.mark.parametrize("period", [0, 7, 24, 108])
@pytest.mark.parametrize("trend", [0, 100])
def test_period_is_found_with_half_of_the_entries_missing(period, trend):
    rng = np.random.default_rng(0)
    series = rng.standard_normal((2000, 6)) + np.linspace(0, trend, 2000)[:, None]
    if period:
        series += 2 * np.sin(2 * np.pi * np.arange(2000)[:, None] / period + np.arange(6))
    assert estimate_period(series, rng.random(series.shape) < 0.5) == period


@pytest.mark.parametrize("seed", range(5))
def test_weak_cycle_wins_over_slow_oscillating_noise(seed):
    noise = lfilter([1], [1, -1.992, 0.9924], np.random.default_rng(seed).standard_normal(6000))
    series = noise / noise.std() + 0.1 * np.sin(2 * np.pi * np.arange(6000) / 24)
    assert estimate_period(series[:, None], np.zeros((6000, 1), bool)) == 24


def test_long_white_noise_has_no_period():
    noise = np.random.default_rng(0).standard_normal((20_000, 4))
    assert estimate_period(noise, np.zeros(noise.shape, bool)) == 0


def test_random_walks_rarely_have_a_period():
    walks = np.random.default_rng(0).standard_normal((100, 2000, 1)).cumsum(axis=1)
    assert sum(estimate_period(walk, np.zeros(walk.shape, bool)) > 0 for walk in walks) < 10
