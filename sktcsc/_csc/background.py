"""The smooth background: a quadratic spline on a coarse grid of knots.

Each coefficient is fitted to the observed entries under its basis function, with a penalty on its
differences from its neighbours. The result is a weighted average of observed values, so it stays
within their range, and it is harmonic across missing regions.
"""

import math

import numpy as np
from array_api_compat import array_namespace

from sktcsc._csc.backends.dispatch import get_backend
from sktcsc._csc.codes import Array
from sktcsc._utils.conjugate_gradient import solve_conjugate_gradient
from sktcsc._utils.devices import to_numpy
from sktcsc._utils.stacks import compute_observed_range

_SMOOTHING = 0.01  # A neighbour's weight relative to a fully observed cell; tuned on images.
_INTERPOLATION_KNOT_SPACING = 2.0


def get_background_grid(shape: tuple[int, ...], knot_spacing: tuple[float, ...]) -> tuple[int, ...]:
    """Return the number of coefficients along each axis."""
    return tuple(math.ceil(size / spacing) + 2 for size, spacing in zip(shape, knot_spacing))


def fit_background(
    stack: Array, observed_mask: Array | None, knot_spacing: tuple[float, ...]
) -> tuple[Array, Array]:
    """Return the spline coefficients of a stack, and the stack minus that spline."""
    backend = get_backend(stack)
    xp = array_namespace(stack)
    shape = tuple(stack.shape[1:-1])
    # Subtracting the midrange, unlike the mean, makes a constant sample exactly zero.
    low, high = compute_observed_range(stack)
    offset = low / 2 + high / 2
    if observed_mask is None:
        detrended = stack - offset
        weights = xp.ones_like(stack[:1, ..., :1])
    else:
        offset = to_numpy(offset)  # A channel with no observed entry gets the others' mean.
        offset = np.where(np.isnan(offset), np.nanmean(offset, axis=-1, keepdims=True), offset)
        offset = backend.to_device(offset)
        detrended = xp.where(observed_mask, stack - offset, 0)
        weights = xp.astype(observed_mask, stack.dtype)
    knot_sums, knot_weights = (
        xp.astype(_apply_basis(array, shape, knot_spacing, adjoint=True), xp.float64)
        for array in (detrended, weights)
    )
    smoothing = _SMOOTHING * math.prod(map(min, shape, knot_spacing))
    diagonal = knot_weights + 2 * len(shape) * smoothing
    coefficients = solve_conjugate_gradient(
        lambda grid: knot_weights * grid + smoothing * apply_laplacian(grid),
        lambda grid: grid / diagonal,
        knot_sums,
        tol=1e-6,
        max_iter=10 * sum(knot_sums.shape[1:-1]) + 100,
    )
    coefficients = xp.astype(coefficients, stack.dtype)
    detrended -= render_background(coefficients, shape, knot_spacing)
    return coefficients + offset, detrended


def render_background(
    coefficients: Array, shape: tuple[int, ...], knot_spacing: tuple[float, ...]
) -> Array:
    """Evaluate the spline at every pixel of samples of this `shape`."""
    return _apply_basis(coefficients, shape, knot_spacing, adjoint=False)


def interpolate_missing(stack: np.ndarray, observed_mask: np.ndarray) -> np.ndarray:
    """Fill the missing entries by a spline with close knots or, in signals, linearly."""
    shape = stack.shape[1:-1]
    if len(shape) == 1:  # Conjugate gradients would stop before crossing a long missing region.
        return _interpolate_linearly(stack, observed_mask)
    knot_spacing = (_INTERPOLATION_KNOT_SPACING,) * len(shape)
    coefficients, _ = fit_background(stack, observed_mask, knot_spacing)
    filled = render_background(coefficients, shape, knot_spacing)
    np.copyto(filled, stack, where=observed_mask)
    return filled


def _interpolate_linearly(signals: np.ndarray, observed_mask: np.ndarray) -> np.ndarray:
    """The ends are extrapolated as constants, and a channel with no observed entry is zero."""
    indices = np.arange(signals.shape[1])[:, None]
    previous = np.maximum.accumulate(np.where(observed_mask, indices, 0), axis=1)
    following = np.where(observed_mask, indices, signals.shape[1] - 1)
    following = np.minimum.accumulate(following[:, ::-1], axis=1)[:, ::-1]
    observed = np.where(observed_mask, signals, np.nan)
    left = np.take_along_axis(observed, previous, axis=1)
    right = np.take_along_axis(observed, following, axis=1)
    line = left + (right - left) * ((indices - previous) / np.maximum(following - previous, 1))
    return np.nan_to_num(np.where(np.isnan(line), np.fmax(left, right), line)).astype(signals.dtype)


def _apply_basis(
    stack: Array, shape: tuple[int, ...], knot_spacing: tuple[float, ...], adjoint: bool
) -> Array:
    """Map coefficients to pixels, or apply the `adjoint` of that map.

    The first axis is the cheapest per entry, so it is transformed where the array is largest.
    """
    output_shape = get_background_grid(shape, knot_spacing) if adjoint else shape
    for axis in range(len(shape))[:: 1 if adjoint else -1]:
        leading_shape = stack.shape[: axis + 1]
        trailing_shape = stack.shape[axis + 2 :]
        source = stack.reshape(math.prod(leading_shape), stack.shape[axis + 1], -1)
        target = get_backend(stack).apply_spline_basis(
            source, output_shape[axis], float(knot_spacing[axis]), adjoint
        )
        stack = target.reshape(*leading_shape, output_shape[axis], *trailing_shape)
    return stack


def apply_laplacian(grid: Array) -> Array:
    """Return the gradient of half the sum of squared differences between neighbours in a stack."""
    result = array_namespace(grid).zeros_like(grid)
    for axis in range(1, grid.ndim - 1):
        leading = (slice(None),) * axis
        differences = grid[*leading, 1:] - grid[*leading, :-1]
        result[*leading, 1:] += differences
        result[*leading, :-1] -= differences
    return result
