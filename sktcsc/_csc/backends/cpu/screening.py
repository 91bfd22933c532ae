"""Screening: skipping the positions at which no atom's correlation can exceed alpha.

By the Cauchy-Schwarz inequality, a correlation changes by at most the atom's norm times the norm
of the residual's change under it. Each position keeps an upper bound that grows by that amount.
"""

import numpy as np

from sktcsc._csc.backends.cpu.packing import ON_GRID, Stencil
from sktcsc._csc.codes import Codes
from sktcsc._utils.jit import jit_inline, jit_kernel


@jit_kernel
def screen_positions(
    flat: np.ndarray,
    scanned_flat: np.ndarray,
    stencil: Stencil,
    strides: np.ndarray,
    atom_shape: np.ndarray,
    atom_norm: float,
    alpha: np.ndarray,
    span: tuple[int, int],
    codes: Codes,
    upper_bounds: np.ndarray,
) -> np.ndarray:
    """Return the positions in `span` that hold a non-zero code, or whose bound exceeds alpha.

    `upper_bounds` hold for the residual `scanned_flat`, and are raised in place to hold for `flat`.
    Samples with an infinite `alpha` are skipped.
    """
    for i in range(len(codes.value)):
        if codes.value[i] != 0:
            upper_bounds[codes.position[i]] = np.inf
    sample_pixels = len(stencil.flags)
    n_channels = stencil.n_channels
    positions = np.empty(span[1] - span[0], np.intp)
    count = 0
    for sample in range(span[0] // sample_pixels, (span[1] - 1) // sample_pixels + 1):
        if alpha[sample] == np.inf:
            continue
        origin = sample * sample_pixels
        start = max(span[0], origin)
        stop = min(span[1], origin + sample_pixels)
        halo_stop = min(stop + atom_shape[0] * strides[0], origin + sample_pixels)
        entries = slice(start * n_channels, halo_stop * n_channels)
        squared_changes = _sum_squared_changes(
            flat[entries], scanned_flat[entries], n_channels, strides, atom_shape
        )
        bounds = upper_bounds[start:stop]
        flags = stencil.flags[start - origin :]
        for i in range(len(bounds)):
            bounds[i] += atom_norm * np.sqrt(np.float32(abs(squared_changes[i])))
        for i in range(len(bounds)):
            positions[np.uintp(count)] = start + i
            count += (bounds[i] > alpha[sample]) & (flags[i] & ON_GRID != 0)
    return positions[:count]


@jit_inline
def _sum_squared_changes(
    new: np.ndarray, old: np.ndarray, n_channels: int, strides: np.ndarray, widths: np.ndarray
) -> np.ndarray:
    """Sum the squared changes under an atom at each pixel, as differences of suffix sums."""
    sums = np.empty(len(new) // n_channels)
    total = 0.0
    for i in range(len(sums) - 1, -1, -1):
        for entry in range(np.uintp(i * n_channels), np.uintp((i + 1) * n_channels)):
            total += (new[entry] - old[entry]) ** 2
        sums[np.uintp(i)] = total
    for axis in range(len(widths) - 1, -1, -1):
        if axis < len(widths) - 1:
            shifted = sums[strides[axis] :]
            for i in range(len(shifted) - 1, -1, -1):
                sums[np.uintp(i)] += shifted[np.uintp(i)]
        shifted = sums[strides[axis] * widths[axis] :]
        for i in range(len(shifted)):
            sums[i] -= shifted[i]
    return sums
