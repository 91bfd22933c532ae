"""Arithmetic on stacks: arrays whose first axis indexes samples, atoms or systems.

They are NumPy arrays or PyTorch tensors, and results are of the same kind.
"""

import math
from typing import Any

import numpy as np
from array_api_compat import array_namespace


def broadcast_per_item(numbers: np.ndarray, stack: np.ndarray) -> np.ndarray:
    """Reshape `numbers`, one per item, so that they broadcast against `stack`."""
    return numbers[:, *[None] * (stack.ndim - 1)]


def compute_inner_products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the inner product of each pair of items."""
    return (first * second).reshape(len(first), -1).sum(axis=1)


def compute_squared_norms(stack: Any) -> Any:
    """Return each item's sum of squares, accumulated in double precision."""
    rows = stack.reshape(len(stack), math.prod(stack.shape[1:]))
    if not isinstance(rows, np.ndarray):
        return rows.double().square().sum(dim=1)
    return np.einsum("ij,ij->i", rows, rows, dtype=np.float64)


def compute_observed_range(values: Any) -> tuple[Any, Any]:
    """Return the minimum and maximum of each channel of each sample, ignoring NaN.

    `values` has shape ``(n_samples, *sample_shape, n_channels)``. In the results, the axes of
    `sample_shape` have length 1, and a channel with no observed value is NaN.
    """
    if not isinstance(values, np.ndarray):  # The Array API has no minimum that ignores NaN.
        xp = array_namespace(values)
        axes = tuple(range(1, values.ndim - 1))
        is_missing = xp.isnan(values)
        low = xp.min(xp.where(is_missing, math.inf, values), axis=axes, keepdims=True)
        high = xp.max(xp.where(is_missing, -math.inf, values), axis=axes, keepdims=True)
        return xp.where(low > high, math.nan, low), xp.where(low > high, math.nan, high)
    if values.ndim == 3 and values.shape[-1] < 16:  # NumPy reduces short rows slowly.
        values = np.ascontiguousarray(values.swapaxes(1, 2)).swapaxes(1, 2)
    low = high = values
    for axis in range(1, values.ndim - 1):  # One axis at a time is much faster in NumPy.
        low = np.fmin.reduce(low, axis, keepdims=True)
        high = np.fmax.reduce(high, axis, keepdims=True)
    return low, high


def is_series(stack: np.ndarray) -> bool:
    """Whether `stack` has one convolution axis: (n_samples, n_steps, n_channels)."""
    return stack.ndim == 3
