"""The variances of the DCT coefficients of a sample's flattest patches.

References
----------
M. Colom, M. Lebrun, A. Buades and J.-M. Morel, "Nonparametric multiscale blind estimation of
intensity-frequency-dependent noise", IEEE Transactions on Image Processing 24(10), 2015.
"""

import math
from functools import cache, reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft
from scipy.ndimage import uniform_filter

from sktcsc._statistics.thresholds import MAX_SAMPLE_SIZE, SUFFICIENT_SAMPLE_SIZE

type Shape = tuple[int, ...]


@cache
def make_dct_matrix(patch_shape: Shape) -> np.ndarray:
    """Return the orthonormal DCT of a flattened patch, with one basis function per row."""
    factors = (fft.dct(np.eye(width), norm="ortho", axis=0) for width in patch_shape)
    return reduce(np.kron, factors).astype(np.float32)


def find_patch_axes(shape: Shape) -> list[int]:
    """Return the axes that a patch spans: the last three that are longer than one."""
    return [axis for axis, size in enumerate(shape) if size > 1][-3:] or [0]


def choose_patch_shape(shape: Shape, max_size: int | None = None) -> Shape:
    """Return a nearly cubic shape that is at most half as wide as `shape`."""
    axes = find_patch_axes(shape)
    remaining = max_size or 16 * 2 ** len(axes)
    patch_shape = [1] * len(shape)
    for rank, axis in enumerate(sorted(axes, key=shape.__getitem__)):
        width = 2 ** int(math.log2(remaining) / (len(axes) - rank))
        patch_shape[axis] = min(width, max(2, shape[axis] // 2), shape[axis])
        remaining //= patch_shape[axis]
    return tuple(patch_shape)


def sample_patches(
    stack: np.ndarray, missing_mask: np.ndarray, patch_shape: Shape, seed: int
) -> np.ndarray:
    """Draw a bounded number of patches from the quartile with the fewest missing entries.

    Patches with NaN are left out. So are piecewise constant ones: padding, saturation or graphics.

    Parameters
    ----------
    stack, missing_mask : ndarray of shape (n_samples, *axes, n_channels)
    patch_shape : tuple of int
    seed : int

    Returns
    -------
    patches : ndarray of shape (n_patches, n_channels, patch_size)
    """
    n_channels = stack.shape[-1]
    patch_size = math.prod(patch_shape)
    axes = tuple(range(1, stack.ndim - 1))
    windows = sliding_window_view(stack, patch_shape, axes)
    origins_shape = windows.shape[: stack.ndim - 1]
    counts = np.count_nonzero(missing_mask, axis=-1).astype(np.float32)
    means = uniform_filter(counts, patch_shape, origin=[-(w // 2) for w in patch_shape], axes=axes)
    counts = np.rint(patch_size * means[*map(slice, origins_shape)])
    indices = np.flatnonzero(counts <= np.quantile(counts, 0.25))
    # A sample with very many channels takes no more memory than this.
    max_count = np.clip(2**23 // (n_channels * patch_size), SUFFICIENT_SAMPLE_SIZE, MAX_SAMPLE_SIZE)
    if len(indices) > max_count:
        indices = np.sort(np.random.default_rng(seed).choice(indices, max_count, replace=False))
    patches = windows[np.unravel_index(indices, origins_shape)].reshape(-1, n_channels, patch_size)
    n_changes = np.count_nonzero(np.diff(patches), axis=2).max(axis=1)
    return patches[(n_changes > 0.2 * (patch_size - 1)) & ~np.isnan(patches).any(axis=(1, 2))]


def compute_dct_energies(patches: np.ndarray, patch_shape: Shape) -> np.ndarray:
    """Return the squared DCT coefficients along the last axis, without that of the mean."""
    centered = patches - patches.mean(axis=-1, keepdims=True)
    coefficients = centered.reshape(-1, patches.shape[-1]) @ make_dct_matrix(patch_shape)[1:].T
    return np.square(coefficients).reshape(*patches.shape[:-1], patches.shape[-1] - 1)


def compute_flat_variances(energies: np.ndarray) -> np.ndarray:
    """Average `energies` over all patches, the flattest half, the flattest quarter, and so on.

    Parameters
    ----------
    energies : ndarray of shape (n_patches, n_frequencies)
        At least `SUFFICIENT_SAMPLE_SIZE` rows.

    Returns
    -------
    variances : ndarray of shape (n_levels, n_frequencies)
        Row ``k`` is the mean over a fraction ``2**-k`` of the patches. All are positive.
    """
    energies = np.ascontiguousarray(energies.T)
    guard = np.finfo(np.float32).eps * (energies.mean() or 1)
    amplitudes = np.sqrt(energies / (np.median(energies, axis=1, keepdims=True) + guard))
    # Leaving a frequency out of its own ranking keeps the selection from biasing its variance.
    roughness = amplitudes.sum(axis=0) - amplitudes
    counts = energies.shape[1] >> np.arange(int(math.log2(SUFFICIENT_SAMPLE_SIZE)))
    masks = roughness <= np.sort(roughness).T[counts - 1, :, None]
    return np.einsum("kfp,fp->kf", masks, energies) / masks.sum(axis=-1) + guard
