"""The cosine stage: a Gaussian model of each window's DCT coefficients.

The variance of each coefficient, along the principal axes of the channels, is estimated from
neighboring windows of the current estimate. The missing entries are then set to their posterior
mean under those variances, and the two steps alternate.

References
----------
O. G. Guleryuz, "Nonlinear approximation based image recovery using adaptive sparse
reconstructions and iterated denoising", IEEE Transactions on Image Processing 15(3), 2006.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from sktcsc._csc.background import apply_laplacian
from sktcsc._inpainting.masked_stack import MaskedStack
from sktcsc._inpainting.stages.base import N_ROUNDS, Stage, StageContext
from sktcsc._inpainting.stages.cosine_bank import CosineBank
from sktcsc._inpainting.stages.kriging import KrigingStage
from sktcsc._inpainting.tiles import Box, find_tiles, map_tiles
from sktcsc._statistics.principal_axes import compute_principal_axes, project_channels
from sktcsc._utils.conjugate_gradient import solve_conjugate_gradient
from sktcsc._utils.jit import jit_kernel
from sktcsc._utils.vectors import WIDE_LANES

_WINDOW_SIZE = 64  # In pixels.
MANY_CHANNELS = 16  # With more, the channels inform each other, and small windows are as accurate.
_POSTERIOR_VARIANCE_WEIGHT = 0.75  # Tuned on natural images.
_MAX_TILE_COEFFICIENTS = 2**25


class CosineStage(Stage):
    name = "cosine"
    default_weight = 1.0
    can_extrapolate = True

    @classmethod
    def list_options(cls, context: StageContext) -> list[None]:
        # Kriging is faster and as accurate in missing regions that are thin along no axis.
        return (
            []
            if min(context.pattern.widths) >= 2 and KrigingStage.list_options(context)
            else [None]
        )

    def fill(self, stack: MaskedStack, estimate: np.ndarray, n_jobs: int | None) -> np.ndarray:
        shape = estimate.shape[1:-1]
        window_size = _WINDOW_SIZE // (4 if estimate.shape[-1] > MANY_CHANNELS else 1)
        width = 2 ** max(1, int(math.log2(window_size)) // len(shape))
        window_shape = tuple(min(size, width) for size in shape)
        if math.prod(window_shape) == 1:
            return stack.initial_estimate

        def fill_tile(box: Box) -> np.ndarray:
            return _fill_stack(
                stack.initial_estimate[:, *box], stack.missing_mask[:, *box], window_shape
            )

        max_entries = _MAX_TILE_COEFFICIENTS / math.prod(window_shape)
        tiles = find_tiles(stack.missing_mask, window_shape, max_entries)
        return map_tiles(fill_tile, tiles, stack.initial_estimate, n_jobs)


def _fill_stack(
    estimate: np.ndarray, missing_mask: np.ndarray, window_shape: tuple[int, ...]
) -> np.ndarray:
    """Update the missing entries of `estimate`, of shape (n_samples, *axes, n_channels)."""
    bank = CosineBank(estimate.shape, window_shape)
    n_frequencies = len(bank.offsets)
    n_channels = estimate.shape[-1]
    mask = missing_mask.astype(np.float32)
    channel_mean = mask @ np.full((n_channels, 1), 1 / n_channels, np.float32)
    flat_mask = bank.flatten(np.broadcast_to(channel_mean, mask.shape))[: bank.n_entries]
    missing_fraction = bank.sum_windows(flat_mask) * bank.valid_window_mask / n_frequencies
    valid_blocks = bank.find_blocks(bank.valid_window_mask)
    # Rows whose length is a power of two would map to the same cache sets.
    weights = np.zeros((n_frequencies, bank.n_entries + WIDE_LANES), np.float32)
    solve = partial(solve_conjugate_gradient, tol=0.05, max_iter=20)

    def apply_biharmonic(stack: np.ndarray) -> np.ndarray:
        return mask * apply_laplacian(apply_laplacian(stack))

    # The first variances are those of a nearly biharmonic fill.
    estimate = estimate - solve(apply_biharmonic, np.copy, apply_biharmonic(estimate))
    posterior_variance = None
    for round_index in range(N_ROUNDS):
        _, axes = compute_principal_axes(estimate)
        bank.compute_coefficients(project_channels(estimate, axes), valid_blocks, weights)
        posterior_variance, mean_weight = _convert_to_weights(
            bank, weights, missing_fraction, posterior_variance
        )
        # Using half of the windows halves the time and costs a few hundredths of a dB.
        window_mask = bank.select_alternate_rows(round_index % 2)
        diagonal = bank.unflatten(bank.sum_windows(mean_weight * window_mask, adjoint=True))
        compute_gradient = partial(
            bank.compute_gradient,
            blocks=bank.find_blocks(missing_fraction * window_mask),
            weights=weights,
            window_mask=window_mask,
        )
        apply_hessian = partial(_apply_rotated, mask, axes, compute_gradient)
        precondition = partial(_apply_rotated, mask, axes, partial(np.multiply, 1 / diagonal))
        estimate = estimate - solve(apply_hessian, precondition, apply_hessian(estimate))
    return estimate


def _apply_rotated(
    mask: np.ndarray, axes: np.ndarray, operator: Callable[..., np.ndarray], stack: np.ndarray
) -> np.ndarray:
    """Apply `operator` in the channel basis `axes`, and multiply the result by `mask`."""
    return mask * project_channels(operator(project_channels(stack, axes)), axes.mT)


def _convert_to_weights(
    bank: CosineBank,
    coefficients: np.ndarray,
    missing_fraction: np.ndarray,
    posterior_variance: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Overwrite `coefficients` with weights that fall with their local variance.

    A posterior mean is smoother than the true sample, so each variance is increased in proportion
    to ``missing_fraction * posterior_variance``.

    Parameters
    ----------
    bank : CosineBank
    coefficients : ndarray of shape (n_frequencies, at least n_entries)
    missing_fraction : ndarray of shape (n_entries,)
        The fraction of each window that is missing.
    posterior_variance : ndarray of shape (n_entries,) or None
        The variance of a missing entry in each window; None in the first round.

    Returns
    -------
    posterior_variance : ndarray of shape (n_entries,)
        The value for the next round.
    mean_weight : ndarray of shape (n_entries,)
        Each window's mean weight.
    """
    valid_mask = bank.valid_window_mask
    n_octaves = [max(int(width).bit_length() - 2, int(width > 1)) for width in bank.widths]
    shifts = np.concatenate(
        [stride * 2 ** np.arange(count) for stride, count in zip(bank.strides, n_octaves)]
    )
    normalizer = np.array([valid_mask])
    _smooth_squares(normalizer, valid_mask, shifts, np.ones_like(valid_mask))
    coefficients[0] = 0  # The mean of a window is not penalized.
    _smooth_squares(coefficients[1:], valid_mask, shifts, 1 / np.maximum(normalizer[0], 1))
    if posterior_variance is None:
        posterior_variance = coefficients.mean(axis=0)[: bank.n_entries] / 2
    added_variance = _POSTERIOR_VARIANCE_WEIGHT * missing_fraction * posterior_variance
    added_variance += np.finfo(np.float32).eps
    _invert_variances(coefficients[1:], added_variance, valid_mask)
    mean_weight = coefficients.mean(axis=0)[: bank.n_entries]
    return (mean_weight + (1 - valid_mask)) ** np.float32(-0.8), mean_weight


@jit_kernel
def _smooth_squares(
    rows: np.ndarray, valid_mask: np.ndarray, shifts: np.ndarray, scale: np.ndarray
) -> None:
    """Square each row, convolve it with (1, 2, 1) dilated by each shift, and multiply by `scale`.

    The rows are overwritten. Entries where `valid_mask` is zero count as zero.
    """
    size = len(valid_mask)
    padding = shifts[0]
    for shift in shifts:
        padding = max(padding, shift)
    source = np.zeros(size + 2 * padding, rows.dtype)
    target = np.zeros(size + 2 * padding, rows.dtype)
    for row_index in range(len(rows)):
        row = rows[row_index]
        center = source[padding:]
        for i in range(size):
            center[i] = row[i] * row[i] * valid_mask[i]
        for shift in shifts:
            left = source[padding - shift :]
            center = source[padding:]
            right = source[padding + shift :]
            smoothed = target[padding:]
            for i in range(size):
                smoothed[i] = (left[i] + center[i] + center[i] + right[i]) * valid_mask[i]
            source, target = target, source
        center = source[padding:]
        for i in range(size):
            row[i] = center[i] * scale[i]


@jit_kernel
def _invert_variances(rows: np.ndarray, added_variance: np.ndarray, valid_mask: np.ndarray) -> None:
    """Set each row to ``valid_mask * (row + added_variance) ** -1.25``.

    An exponent below -1 restores the contrast that smoothing removed from the variances.
    """
    for row_index in range(len(rows)):
        row = rows[row_index]
        for i in range(len(valid_mask)):
            variance = row[i] + added_variance[i]
            row[i] = valid_mask[i] / (variance * np.sqrt(np.sqrt(variance)))
