"""Links, kernels and thresholding against plain NumPy and SciPy."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import log_expit, log_ndtr

from sktcsc._one_bit.admm.thresholding import threshold_slices
from sktcsc._one_bit.chunked_operations import use_threads
from sktcsc._one_bit.entries import find_unique, group_rows
from sktcsc._one_bit.factored.products import (
    _add_contraction,
    _add_panels,
    _add_values,
    _fill_panels,
    contract_cells,
    evaluate_product,
)
from sktcsc._one_bit.links import LINKS


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("name", "log_cdf"), [("logistic", log_expit), ("probit", log_ndtr)])
def test_links_are_accurate_in_the_tails(name, log_cdf, dtype):
    logits = np.array([-500, -40, -6, -1, 0, 0.5, 3, 12, 500])
    weights = np.array([[2], [0.5]], dtype).repeat(9, axis=1)

    def compute_loss(step):
        return -2 * log_cdf(logits + step) - 0.5 * log_cdf(-logits - step)

    gradient, curvature = LINKS[name].compute_derivatives(logits.astype(dtype), weights)
    np.testing.assert_allclose(
        LINKS[name].compute_losses(logits.astype(dtype), weights), compute_loss(0), 1e-5
    )
    np.testing.assert_allclose(gradient, (compute_loss(1e-3) - compute_loss(-1e-3)) / 2e-3, 1e-4)
    np.testing.assert_allclose(
        curvature,
        (compute_loss(0.01) - 2 * compute_loss(0) + compute_loss(-0.01)) / 1e-4,
        0.03,
        1e-6,
    )


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 20), st.sampled_from(["f4", "f8", "c8", "c16"]), st.integers(0, 99))
def test_kernels_equal_einsum(width, dtype, seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(1, 6, 3))
    imaginary = 1j if "c" in dtype else 0
    a, b, w = (
        (rng.normal(size=(n, width)) + imaginary * rng.normal(size=(n, width))).astype(dtype)
        for n in shape
    )
    cells = tuple(rng.integers(n, size=40) for n in shape)
    weights = rng.normal(size=40).astype(a.real.dtype)
    dense = np.zeros(shape)
    np.add.at(dense, cells, weights)

    expected = np.einsum("ic,jc,kc->ijk", a, b, w).real[cells]
    np.testing.assert_allclose(evaluate_product(a, b, w, cells), expected, atol=1e-4)
    expected = np.einsum("ijk,jc,kc->ic", dense, b, w)
    np.testing.assert_allclose(contract_cells(weights, b, w, cells, shape[0]), expected, atol=1e-4)


@pytest.mark.parametrize("shape", [(3, 70, 90), (2, 120, 80), (40, 4, 6)])
@pytest.mark.parametrize("rank", [0, 3, 30])
def test_repeated_thresholding_reaches_the_svd(shape, rank):
    rng = np.random.default_rng(0)
    u, values, vh = np.linalg.svd(rng.normal(size=shape) + 1j * rng.normal(size=shape), False)
    values[:] = 2.0 * 0.97 ** (np.arange(values.shape[1]) - rank + 0.5)
    values[0] = 0  # An empty slice has no directions to track.
    slices = (u * values[:, None]) @ vh
    subspaces = None
    for _ in range(25):
        result = threshold_slices(slices, 2.0, subspaces, seed=0)
        subspaces = result.subspaces
    assert result.complete
    np.testing.assert_allclose(result.slices, (u * (values - 2).clip(0)[:, None]) @ vh, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_kernels_stay_inside_their_arrays(dtype):
    guarded = np.full((4, 5, 16), np.nan, dtype)
    guarded[:, 1:-1] = 1
    out, a, b, w = guarded[:, None, 1:-1]
    cells = np.array([[0, 2]] * 3, np.int32)
    values = np.zeros(2, dtype)
    _add_values(*cells, values, a, b, w)
    _add_contraction(out, *cells, values, b, w)
    assert values.tolist() == [16, 16]
    assert out[0, :, -1].tolist() == [17, 1, 17]
    assert np.isnan(guarded[:, [0, -1]]).all()


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 300), st.integers(0, 63), st.integers(0, 99))
def test_distinct_equals_unique_at_any_range(length, n_bits, seed):
    rng = np.random.default_rng(seed)
    values = rng.choice(rng.integers(-(2**n_bits), 2**n_bits, 50), length)
    for actual, expected in zip(find_unique(values), np.unique(values, return_inverse=True)):
        np.testing.assert_array_equal(actual, expected)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 400), st.integers(1, 600), st.booleans(), st.integers(0, 99))
def test_threaded_sums_equal_bincount(length, n_labels, is_sorted, seed):
    rng = np.random.default_rng(seed)
    labels = (n_labels * rng.random((1, length)) ** 8).astype(np.int32)
    values = rng.normal(size=length)
    with patch("sktcsc._one_bit.chunked_operations._CHUNK_SIZE", 16), use_threads(2):
        grouping = group_rows(np.sort(labels) if is_sorted else labels, [n_labels], (0,))
        sums = grouping.sum(values)
    np.testing.assert_allclose(sums, np.bincount(grouping.index, values))


@pytest.mark.parametrize("width", [1, 15, 16, 35])
def test_panels_stay_inside_their_arrays(width):
    n_panels = -(-width // 16)
    guarded = np.full((5, width), np.nan)
    guarded_panels = np.full((n_panels + 2, 3, 16), np.nan)
    factor = guarded[1:-1]
    panels = guarded_panels[1:-1]
    factor[:] = np.arange(factor.size).reshape(factor.shape)
    panels[:] = 0
    _fill_panels(panels, factor)
    _add_panels(factor, panels)
    assert factor.ravel().tolist() == list(range(0, 2 * factor.size, 2))
    assert np.isnan(guarded[[0, -1]]).all()
    assert np.isnan(guarded_panels[[0, -1]]).all()
