"""The sliding DCT and the patch-group kernels against dense implementations."""

import numpy as np
import pytest
from guards import add_guards
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from scipy.fft import dctn

from sktcsc import TensorCSCInpainter
from sktcsc._inpainting.stages import cosine_bank, group_kernels
from sktcsc._inpainting.stages.cosine_bank import CosineBank
from sktcsc._inpainting.stages.grouping import PatchGrouping, SearchGeometry

few_examples = settings(max_examples=20, deadline=None, derandomize=True)


@few_examples
@given(window_shape=st.lists(st.integers(1, 4), min_size=1, max_size=3).map(tuple))
def test_cosine_bank_matches_scipy(window_shape):
    rng = np.random.default_rng(0)
    stack = rng.normal(size=(2, *(width + 3 for width in window_shape), 2))
    bank = CosineBank(stack.shape, window_shape)
    coefficients = np.zeros((len(bank.offsets), bank.n_entries), np.float32)
    blocks = bank.find_blocks(bank.valid_window_mask)
    bank.compute_coefficients(stack, blocks, coefficients)
    origin = (1, *[2] * len(window_shape), 1)
    expected = dctn(stack[1, *(slice(2, 2 + width) for width in window_shape), 1], norm="ortho")
    actual = [bank.unflatten(row)[origin] for row in coefficients]
    assert_allclose(actual, expected.ravel(), atol=1e-5)

    weights = rng.random(coefficients.shape, np.float32)
    window_mask = bank.select_alternate_rows(1)
    energy = (weights * window_mask * coefficients**2).sum()
    gradient = bank.compute_gradient(stack, blocks, weights, window_mask)
    assert (stack * gradient).sum() == pytest.approx(energy, rel=1e-4)


def match_random_planes(shape, patch_shape, group_size, n_planes):
    """Group the patches of two random samples, with a search window that covers a sample."""
    rng = np.random.default_rng(0)
    planes = rng.normal(size=(n_planes, 2, *shape)).astype(np.float32)
    pixel_weights, penalty = rng.random((2, 2, *shape), np.float32)
    geometry = SearchGeometry(patch_shape, patch_shape, shape)
    grouping = PatchGrouping((2, *shape), geometry, group_size)
    grouping.match_patches(planes, 1, np.ones((2, *shape), bool), pixel_weights, penalty)
    return grouping, planes, pixel_weights, penalty


@few_examples
@given(st.lists(st.integers(1, 3), max_size=2), st.integers(4, 40), st.integers(1, 2))
def test_groups_contain_the_nearest_patches(leading_widths, n_positions, n_planes):
    patch_shape = (*leading_widths, 8)
    shape = (*(width + 2 for width in leading_widths), n_positions + 7)
    grouping, planes, pixel_weights, penalty = match_random_planes(shape, patch_shape, 8, n_planes)
    position_counts = grouping.position_counts[1:]
    for group in grouping.origins:
        sample_indices, *coordinates = np.unravel_index(group, grouping.shape)
        sample_index = sample_indices[0]
        reference = tuple(indices[0] for indices in coordinates)
        patches = sliding_window_view(planes[:, sample_index], (n_planes, *patch_shape))[0]
        weights = sliding_window_view(pixel_weights[sample_index], patch_shape)[reference]
        squares = weights * (patches - patches[reference]) ** 2 / np.prod(patch_shape)
        distances = squares.reshape(*position_counts, -1).sum(axis=-1)
        distances += penalty[sample_index, *map(slice, position_counts)]
        distances[reference] = 0
        assert (sample_indices == sample_index).all()
        expected = np.sort(distances, None)[: grouping.group_size]
        assert_allclose(distances[*coordinates], expected, rtol=1e-5)


@few_examples
@given(st.integers(1, 3), st.sampled_from([4, 12, 32, 36]), st.integers(1, 3))
def test_group_penalty_matches_dense_algebra(height, group_size, n_planes):
    grouping, planes, *_ = match_random_planes((height + 4, 19), (height, 8), group_size, n_planes)
    offsets = (np.arange(n_planes)[:, None] * grouping.n_pixels + grouping.offsets).ravel()
    identity = np.eye(group_size)
    centering = identity - 1 / group_size
    flat = planes.ravel()
    expected_gradient, expected_diagonal = np.zeros((2, flat.size))
    for group in grouping.origins:
        indices = group[:, None] + offsets
        gram = centering @ flat[indices] @ flat[indices].T @ centering / len(offsets)
        weights = centering @ np.linalg.matrix_power(identity + gram / 0.7**2, -2) @ centering
        np.add.at(expected_gradient, indices, weights @ flat[indices])
        np.add.at(expected_diagonal, indices, weights.diagonal()[:, None])
    grouping.fit_weights(planes, 0.7)
    grouping.restrict_output(np.ones_like(planes))
    assert_allclose(grouping.apply_weights(planes).ravel(), expected_gradient, atol=1e-3)
    diagonal = grouping.compute_coverage(weighted=True).ravel()
    assert_allclose(diagonal, expected_diagonal[: grouping.n_pixels], atol=1e-3)

    # The kernels read none of the NaN padding of their input, and write none of their output's.
    padded_input = np.pad(flat, 64, constant_values=np.nan)
    padded_sums = np.pad(0 * flat, 64, constant_values=7)
    arguments = padded_input[64:-64], grouping.origins, grouping.compute_chunk_offsets(n_planes)
    group_kernels.fit_weights(*arguments, 0.7, grouping.weights)
    group_kernels.apply_weights(
        *arguments, grouping.weights, grouping.support, False, padded_sums[64:-64]
    )
    assert_allclose(padded_sums, np.pad(expected_gradient, 64, constant_values=7), atol=1e-3)


@few_examples
@given(st.sampled_from([4, 32, 36]), st.integers(1, 3), st.floats(0.005, 0.3))
def test_restricted_gradient_equals_the_full_one_within_the_mask(group_size, n_planes, fraction):
    grouping, planes, *_ = match_random_planes((9, 27), (3, 16), group_size, n_planes)
    grouping.fit_weights(planes, 0.7)
    mask = np.random.default_rng(1).random(planes.shape) < fraction
    grouping.restrict_output(np.ones_like(mask))
    expected = [grouping.apply_weights(values)[mask] for values in (planes, mask * planes)]
    grouping.restrict_output(mask)
    assert_allclose(grouping.apply_weights(planes)[mask], expected[0], atol=1e-4)
    actual = grouping.apply_weights(mask * planes, is_masked=True)
    assert_allclose(actual[mask], expected[1], atol=1e-4)


@few_examples
@given(st.integers(1, 70))
def test_resolvents_match_numpy(size):
    factors = np.random.default_rng(0).normal(size=(3, size, 5)).astype(np.float32)
    matrices = factors @ factors.mT
    expected = np.linalg.inv(np.eye(size) + matrices)
    assert_allclose(group_kernels.compute_resolvents(matrices), expected, atol=1e-4)


@pytest.mark.parametrize("shape", [(301,), (37, 41), (29, 35, 3), (7, 19, 21, 3)])
def test_kernels_stay_within_their_arrays(shape, monkeypatch):
    rng = np.random.default_rng(0)
    sample = np.sin(np.indices(shape).sum(axis=0) / 2) + 0.1 * rng.standard_normal(shape)
    sample[rng.random(shape) < 0.3] = np.nan
    model = TensorCSCInpainter(2, max_iter=1, denoise=0.1)
    expected = model.fit_transform([sample])
    monkeypatch.setattr(cosine_bank, "_filter_windows", add_guards(cosine_bank._filter_windows))
    for name in (
        "find_nearest_patches",
        "fit_weights",
        "find_support",
        "apply_weights",
        "compute_resolvents",
        "extract_patches",
        "aggregate_patches",
    ):
        monkeypatch.setattr(group_kernels, name, add_guards(getattr(group_kernels, name)))
    assert_allclose(model.fit_transform([sample]), expected, rtol=0, atol=1e-6)
