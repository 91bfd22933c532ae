"""The discrete cosine transform (DCT) of every window of a stack, channel by channel."""

import math

import numpy as np
from scipy import fft

from sktcsc._utils.jit import jit_inline, jit_kernel
from sktcsc._utils.vectors import WIDE_LANES, load_wide, multiply, multiply_add, splat_wide, store

_BLOCK_SIZE = 4 * WIDE_LANES  # The number of consecutive windows that are transformed together.


class CosineBank:
    """A sliding-window DCT on a flattened stack.

    A window is indexed by the flat index of its origin, so per-window arrays have shape
    ``(n_entries,)`` and coefficients have shape ``(n_frequencies, n_entries)``.

    Parameters
    ----------
    stack_shape : tuple of int
        ``(n_samples, *axes, n_channels)``.
    window_shape : tuple of int
        The width of a window along each of `axes`.

    Attributes
    ----------
    offsets : ndarray of shape (n_frequencies,)
        The flat offset of each entry of a window from its origin.
    valid_window_mask : ndarray of shape (n_entries,)
        One for the windows that lie inside their sample, and zero elsewhere.
    """

    def __init__(self, stack_shape: tuple[int, ...], window_shape: tuple[int, ...]) -> None:
        self.stack_shape = stack_shape
        self.sample_size = math.prod(stack_shape[1:])
        self.strides = self.sample_size // np.cumprod(stack_shape[1:-1])
        self.offsets = self.strides @ np.indices(window_shape).reshape(len(window_shape), -1)
        self.widths = np.array(window_shape)
        max_width = max(window_shape)
        # The forward and the inverse transform along each axis.
        self.bases = np.zeros((2, len(window_shape), max_width, max_width), np.float32)
        for axis, width in enumerate(window_shape):
            basis = fft.dct(np.eye(width), norm="ortho", axis=0)
            self.bases[0, axis, :width, :width] = basis
            self.bases[1, axis, :width, :width] = basis.T
        # Each sample starts a block, so its result does not depend on its index in the stack.
        self.n_entries = stack_shape[0] * (self.sample_size + -self.sample_size % _BLOCK_SIZE)
        is_valid = np.zeros(stack_shape, np.float32)
        is_valid[:, *map(slice, np.subtract(stack_shape[1:-1], window_shape) + 1)] = 1
        self.valid_window_mask = self.flatten(is_valid)[: self.n_entries]

    def select_alternate_rows(self, parity: int) -> np.ndarray:
        """Return a mask of the valid windows in every second row and in the border rows."""
        last_indices = np.array(self.stack_shape[1:-2], int) - self.widths[:-1]
        indices = np.indices(self.stack_shape[1:-2], sparse=True)
        is_selected = np.array(sum(indices) % 2 == parity)
        for index, last_index in zip(indices, last_indices):
            is_selected = is_selected | (index == 0) | (index == last_index)
        is_selected = is_selected[..., None, None] | (len(indices) == 0)
        mask = self.flatten(np.broadcast_to(is_selected, self.stack_shape))
        return self.valid_window_mask * mask[: self.n_entries]

    def flatten(self, stack: np.ndarray) -> np.ndarray:
        """Return a flat float32 copy of `stack`, padded so that every window can be read."""
        flat = np.zeros(self.n_entries + self.offsets[-1], np.float32)
        self._view_by_sample(flat)[...] = stack.reshape(len(stack), -1)
        return flat

    def unflatten(self, flat: np.ndarray) -> np.ndarray:
        return self._view_by_sample(flat).reshape(self.stack_shape)

    def sum_windows(self, flat: np.ndarray, adjoint: bool = False) -> np.ndarray:
        """Sum over each window or, if `adjoint`, over the windows that contain each entry."""
        for width, stride in zip(self.widths, self.strides):
            sums = flat.copy()
            for shift in range(stride, width * stride, stride):
                if adjoint:
                    sums[shift:] += flat[:-shift]
                else:
                    sums[:-shift] += flat[shift:]
            flat = sums
        return flat

    def find_blocks(self, window_mask: np.ndarray) -> np.ndarray:
        """Return the start index of each block in which `window_mask` has a non-zero entry."""
        blocks = window_mask[: self.n_entries].reshape(-1, _BLOCK_SIZE)
        return np.flatnonzero(blocks.any(axis=1)) * _BLOCK_SIZE

    def compute_coefficients(self, stack: np.ndarray, blocks: np.ndarray, out: np.ndarray) -> None:
        """Write the DCT coefficients of the windows in `blocks` to `out`."""
        flat = self.flatten(stack)
        mask = self.valid_window_mask
        _filter_windows(flat, blocks, self.offsets, self.widths, self.bases, out, mask, flat[:0])

    def compute_gradient(
        self, stack: np.ndarray, blocks: np.ndarray, weights: np.ndarray, window_mask: np.ndarray
    ) -> np.ndarray:
        """Return the gradient of ``sum(window_mask * weights * coefficients**2) / 2``."""
        flat = self.flatten(stack)
        gradient = np.zeros_like(flat)
        _filter_windows(
            flat, blocks, self.offsets, self.widths, self.bases, weights, window_mask, gradient
        )
        return self.unflatten(gradient)

    def _view_by_sample(self, flat: np.ndarray) -> np.ndarray:
        return flat[: self.n_entries].reshape(self.stack_shape[0], -1)[:, : self.sample_size]


@jit_inline
def _transform_block(
    rows: np.ndarray, buffer: np.ndarray, widths: np.ndarray, bases: np.ndarray
) -> tuple:
    """Apply ``bases[axis]`` along each axis of a block of windows, overwriting both arrays.

    `rows` and `buffer` have shape (n_frequencies, _BLOCK_SIZE). Returns the one that holds the
    result, and then the other.
    """
    for axis in range(len(widths)):
        width = widths[axis]
        n_lines = len(rows) // width
        # Moving the transformed axis to the end brings the next one to the front.
        for line in range(n_lines):
            for frequency in range(width):
                sum_0 = sum_1 = sum_2 = sum_3 = splat_wide(rows, 0)
                for tap in range(width):
                    index = (tap * n_lines + line) * _BLOCK_SIZE
                    factor = splat_wide(rows, bases[axis, frequency, tap])
                    sum_0 = multiply_add(factor, load_wide(rows, index), sum_0)
                    sum_1 = multiply_add(factor, load_wide(rows, index + WIDE_LANES), sum_1)
                    sum_2 = multiply_add(factor, load_wide(rows, index + 2 * WIDE_LANES), sum_2)
                    sum_3 = multiply_add(factor, load_wide(rows, index + 3 * WIDE_LANES), sum_3)
                index = (line * width + frequency) * _BLOCK_SIZE
                store(buffer, index, sum_0)
                store(buffer, index + WIDE_LANES, sum_1)
                store(buffer, index + 2 * WIDE_LANES, sum_2)
                store(buffer, index + 3 * WIDE_LANES, sum_3)
        rows, buffer = buffer, rows
    return rows, buffer


@jit_kernel
def _filter_windows(
    flat: np.ndarray,
    blocks: np.ndarray,
    offsets: np.ndarray,
    widths: np.ndarray,
    bases: np.ndarray,
    table: np.ndarray,
    window_mask: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Transform the windows in `blocks`.

    If `gradient` is empty, write the coefficients to `table`. Otherwise multiply them by `table`
    and `window_mask`, and add their inverse transform to `gradient`.
    """
    rows = np.empty((len(offsets), _BLOCK_SIZE), flat.dtype)
    buffer = np.empty_like(rows)
    one = splat_wide(flat, 1)
    for start in blocks:
        for tap in range(len(offsets)):
            for lane in range(0, _BLOCK_SIZE, WIDE_LANES):
                store(rows, tap * _BLOCK_SIZE + lane, load_wide(flat, start + offsets[tap] + lane))
        rows, buffer = _transform_block(rows, buffer, widths, bases[0])
        for frequency in range(len(offsets)):
            for lane in range(0, _BLOCK_SIZE, WIDE_LANES):
                coefficients = load_wide(rows, frequency * _BLOCK_SIZE + lane)
                index = frequency * table.shape[1] + start + lane
                if len(gradient):
                    weights = multiply(
                        load_wide(table, index), load_wide(window_mask, start + lane)
                    )
                    store(rows, frequency * _BLOCK_SIZE + lane, multiply(coefficients, weights))
                else:
                    store(table, index, coefficients)
        if len(gradient):
            rows, buffer = _transform_block(rows, buffer, widths, bases[1])
            for tap in range(len(offsets)):
                for lane in range(0, _BLOCK_SIZE, WIDE_LANES):
                    index = start + offsets[tap] + lane
                    values = load_wide(rows, tap * _BLOCK_SIZE + lane)
                    store(gradient, index, multiply_add(one, values, load_wide(gradient, index)))
