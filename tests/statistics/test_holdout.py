"""Hold-out masks have the requested size and pattern, and contain only observed entries."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from sktcsc._statistics.holdout import (
    estimate_mask_widths,
    sample_matching_holdout_mask,
    sample_uniform_holdout_mask,
)


def test_matching_mask_has_the_shape_and_channels_of_the_missing_region():
    observed_mask = np.ones((1, 90, 90, 3), bool)
    observed_mask[0, 20:30, 20:36, :2] = False
    holdout_mask = sample_matching_holdout_mask(observed_mask, 0)
    assert estimate_mask_widths(~observed_mask)[1:3] == pytest.approx([10, 16], rel=0.05)
    assert estimate_mask_widths(holdout_mask)[1:3] == pytest.approx([10, 16], rel=0.3)
    assert holdout_mask.any(axis=(0, 1, 2)).tolist() == [True, True, False]


@pytest.mark.parametrize("missing_fraction", [0.2, 0.9])
def test_matching_mask_of_scattered_gaps_is_scattered(missing_fraction):
    observed_mask = np.random.default_rng(0).random((1, 2000, 20)) > missing_fraction
    holdout_mask = sample_matching_holdout_mask(observed_mask, 0)
    assert holdout_mask.sum() / observed_mask.sum() == pytest.approx(0.15, abs=0.02)
    assert estimate_mask_widths(holdout_mask)[1] < 1.2


def test_outage_longer_than_the_observed_part_gives_a_contiguous_mask():
    observed_mask = np.ones((1, 1000, 2), bool)
    observed_mask[0, :800, 1] = False
    steps = np.flatnonzero(sample_matching_holdout_mask(observed_mask, 0)[0, :, 1])
    assert 20 <= len(steps) <= 100
    assert np.count_nonzero(np.diff(steps) > 1) <= 1


@pytest.mark.parametrize("sample_mask", [sample_matching_holdout_mask, sample_uniform_holdout_mask])
@settings(max_examples=15, deadline=None, derandomize=True)
@given(shape=st.lists(st.integers(8, 12), min_size=2, max_size=3), seed=st.integers(0, 99))
def test_masks_follow_the_seed_and_leave_observed_entries(sample_mask, shape, seed):
    observed_mask = np.random.default_rng(seed).random((2, *shape, 2)) > 0.3
    holdout_mask = sample_mask(observed_mask, seed)
    assert not (holdout_mask & ~observed_mask).any()
    assert (observed_mask & ~holdout_mask).reshape(2, -1, 2).any(axis=1).all()
    assert_array_equal(sample_mask(observed_mask, seed), holdout_mask)
    assert (sample_mask(observed_mask, seed + 1) != holdout_mask).any()
