"""Masking of rare, strong waveforms, which would otherwise determine alpha and the atoms.

Samples are divided into blocks of the size of an atom, and a block is judged by its variance.
"""

import math

import numpy as np
from scipy.ndimage import maximum_filter

from sktcsc._csc.atoms import align_atoms, normalize_atoms
from sktcsc._dictionary_learning.excerpts import select_evenly, select_samples
from sktcsc._inputs.axes import Shape
from sktcsc._inputs.samples import Samples
from sktcsc._utils.jit import jit_kernel

_MAX_INSPECTED_ENTRIES = 2**22
_STACK_PIXELS = 2**14  # Small, so that `batch_size` bounds the memory of a fit.
_MIN_BLOCK_COUNT = 32
_OUTLIER_RATIO = 25  # Of an outlier's variance to the typical one: five times the amplitude.
_TYPICAL_QUANTILE = 0.8
_MAX_COMPARED_PATCHES = 32
_MIN_RECURRENCE_CORRELATION = 0.85


def estimate_outlier_variance(samples: Samples, atom_shape: Shape) -> float:
    """Return the block variance above which a waveform is an outlier; infinity if none is.

    Waveforms far above the typical block are outliers, unless they recur or the typical block is
    white noise. Then they are the events of sparse data, and only waveforms far above the typical
    event are outliers.
    """
    max_count = max(1, _MAX_INSPECTED_ENTRIES * len(samples) // samples.n_entries)
    groups = samples.group_indices(select_samples(samples, max_count), _STACK_PIXELS)
    grids = [_compute_block_variances(samples.load_stack(group), atom_shape) for group in groups]
    variances = np.concatenate([grid.ravel() for grid in grids])
    if len(variances) < _MIN_BLOCK_COUNT or not variances.any():
        return math.inf
    typical_variance = np.quantile(variances, _TYPICAL_QUANTILE)
    threshold = _OUTLIER_RATIO * typical_variance
    if variances.max() <= threshold:
        return math.inf

    peak_grids = [grid * (grid == _dilate_blocks(grid)) for grid in grids]
    peaks = np.concatenate([grid.ravel() for grid in peak_grids])
    is_strong = [grid > threshold for grid in peak_grids]
    floor = np.quantile(variances[variances > 0], 0.1)
    # Blocks of white noise alone have about this ratio of the typical variance to the floor.
    channel_count = samples.axes.split_shape(samples.shapes[0])[1]
    noise_ratio = np.exp(3 / np.sqrt(math.prod(atom_shape) * channel_count))
    is_sparse = typical_variance < noise_ratio**1.5 * floor
    if _is_separated(peaks, threshold) and not (
        is_sparse or _are_waveforms_recurring(samples, groups, is_strong, atom_shape)
    ):
        return float(threshold)
    event_variances = variances[variances > min(_OUTLIER_RATIO * floor, threshold)]
    threshold = _OUTLIER_RATIO * np.quantile(event_variances, _TYPICAL_QUANTILE)
    return float(threshold) if _is_separated(peaks, threshold) else math.inf


def _is_separated(peaks: np.ndarray, threshold: float) -> bool:
    """Return whether more `peaks` lie above `threshold` than just below it.

    The strongest edges of a natural image are the tail of one distribution, and fail this test.
    """
    return bool(2 * np.sum(peaks > threshold) > np.sum(peaks > threshold / 4))


def mask_rare_waveforms(stack: np.ndarray, atom_shape: Shape, max_variance: float) -> np.ndarray:
    """Return `stack`, or a copy with NaN in and around the blocks that exceed `max_variance`.

    A sample in which that is most blocks is in other units, and is returned unchanged.
    """
    if max_variance == math.inf:
        return stack
    is_outlier = _dilate_blocks(_compute_block_variances(stack, atom_shape) > max_variance)
    if not is_outlier.any():
        return stack
    for axis, width in enumerate(atom_shape, 1):
        is_outlier = is_outlier.take(np.arange(stack.shape[axis]) // width, axis)
    axes = tuple(range(1, stack.ndim))
    observed_mask = ~np.isnan(stack)
    outlier_mask = is_outlier[..., None] & observed_mask
    outlier_mask[2 * outlier_mask.sum(axes) > observed_mask.sum(axes)] = False
    return np.where(outlier_mask, np.nan, stack)


def _dilate_blocks(grid: np.ndarray) -> np.ndarray:
    return maximum_filter(grid, 3, axes=range(1, grid.ndim))


def _are_waveforms_recurring(
    samples: Samples, groups: list[list[int]], block_masks: list[np.ndarray], atom_shape: Shape
) -> bool:
    """Return whether most of the selected blocks correlate with another one, at some shift.

    `block_masks` has a mask of shape (n_samples, *block_counts) for each group of sample indices.
    """
    blocks = [
        (group[index], block)
        for group, block_mask in zip(groups, block_masks)
        for index, *block in np.argwhere(block_mask)
    ]
    patches = []
    for index in select_evenly(len(blocks), _MAX_COMPARED_PATCHES):
        sample_index, block = blocks[index]
        [patch] = samples.load_stack([sample_index])
        for axis, (position, width) in enumerate(zip(block, atom_shape)):
            patch = patch.take(
                position * width - width // 2 + np.arange(2 * width), axis, mode="clip"
            )
        pixels = np.ma.masked_invalid(patch.reshape(-1, patch.shape[-1]))
        patches.append((pixels - pixels.mean(axis=0)).filled(0).reshape(patch.shape))
    unit_patches = normalize_atoms(np.array(patches, float))
    correlations = abs(align_atoms(unit_patches, unit_patches)[0])
    match_counts = np.count_nonzero(correlations > _MIN_RECURRENCE_CORRELATION, axis=1) - 1
    return bool(np.median(match_counts) >= 1)


def _compute_block_variances(stack: np.ndarray, block_shape: Shape) -> np.ndarray:
    """Return each block's variance, summed over the channels: (n_samples, *block_counts)."""
    sample_count, *shape, channel_count = stack.shape
    grid_shape = (sample_count, *(-(-size // width) for size, width in zip(shape, block_shape)))
    # A row runs along the last convolution axis, and so through one row of blocks.
    row_coordinates = np.indices(stack.shape[:-2]).reshape(len(shape), -1)
    block_coordinates = row_coordinates // np.c_[[1, *block_shape[:-1]]]
    block_rows = np.ravel_multi_index(tuple(block_coordinates), grid_shape[:-1])
    moments = np.zeros((math.prod(grid_shape[:-1]), grid_shape[-1], channel_count, 4))
    _accumulate_moments(
        stack.reshape(-1, shape[-1], channel_count), block_rows, block_shape[-1], moments
    )
    counts, _, sums, squares = np.moveaxis(moments, -1, 0)
    counts = np.maximum(counts, 1)
    return np.maximum(squares / counts - (sums / counts) ** 2, 0).sum(axis=-1).reshape(grid_shape)


@jit_kernel
def _accumulate_moments(
    rows: np.ndarray, block_rows: np.ndarray, width: int, moments: np.ndarray
) -> None:
    """Accumulate a block's count, first value, and sum and sum of squares of the differences.

    Differences from the first value keep a large offset from cancelling the variance.
    """
    for row in range(len(rows)):
        for block in range(moments.shape[1]):
            for channel in range(rows.shape[2]):
                count, origin, total, squares = moments[block_rows[row], block, channel]
                for step in range(block * width, min((block + 1) * width, rows.shape[1])):
                    value = rows[row, step, channel]
                    if not np.isnan(value):
                        origin = origin if count else value
                        count += 1
                        total += value - origin
                        squares += (value - origin) ** 2
                moments[block_rows[row], block, channel] = count, origin, total, squares
