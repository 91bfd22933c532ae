"""Anomaly scores: how much each position of a sample differs from the training data.

Three kinds of indicator are computed at every position:

- the distance of the surrounding patch to its nearest training patches, at several scales, which
  is large for rare shapes and levels;
- the lack of variation, over windows of several sizes, which is large for flat lines and for
  events that fail to occur;
- the residual of the sparse reconstruction, which is large for what the atoms cannot describe.

Each is smoothed at several widths and standardized on the training data, and the score is the root
mean square of their positive parts.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter, uniform_filter

from sktcsc._csc.background import interpolate_missing
from sktcsc._dictionary_learning.excerpts import select_evenly
from sktcsc._inputs.axes import Shape

# These sizes are numbers of pixels, so a side of the region is their n-th root in n dimensions.
_CELL_SIZES = (1, 4, 16, 64)
_CELLS_PER_PATCH = 8
_WINDOW_SIZES = tuple(2 ** (exponent / 2) for exponent in range(8, 23))
_SMOOTHING_SIZES = (16, 64, 256)

_MAX_REFERENCE_PATCHES = 1024
_NEIGHBOUR_RANK = 8  # A training patch is itself a reference, and so are those that overlap it.
_QUERY_CHUNK_SIZE = 1024
_CLIPPING_FACTOR = 8  # Times the largest deviation from the mean in the training data.


class _Calibration(NamedTuple):
    """The training distribution of an indicator."""

    median: np.ndarray
    spread: np.ndarray  # From the median to the 0.9 quantile.

    @classmethod
    def estimate(cls, maps: Sequence[np.ndarray], min_spread: float) -> "_Calibration":
        """Estimate it for each index of the last axis, from arrays in which NaN is missing."""
        rows = np.concatenate([values.reshape(-1, values.shape[-1]) for values in maps])
        rows = rows[select_evenly(len(rows), 4096)]
        median, upper = np.nanquantile(
            np.where(np.isnan(rows).all(axis=0), 0, rows), [0.5, 0.9], axis=0
        )
        return cls(median, np.maximum(upper - median, min_spread))

    def standardize(self, values: np.ndarray) -> np.ndarray:
        """Return z-scores, which are zero where `values` is NaN."""
        return np.nan_to_num((values - self.median) / self.spread).astype(np.float32)


class AnomalyScorer:
    """Scores samples against excerpts of the training data.

    Parameters
    ----------
    excerpts : list of ndarray of shape (*shape, n_channels)
        NaN marks missing entries.
    residuals : list of ndarray
        Each excerpt minus its sparse reconstruction.
    atom_shape : tuple of int
        The window over which the residual is averaged.
    """

    def __init__(
        self, excerpts: Sequence[np.ndarray], residuals: Sequence[np.ndarray], atom_shape: Shape
    ) -> None:
        self._atom_shape = atom_shape
        pixels = np.ma.masked_invalid(
            np.concatenate([excerpt.reshape(-1, excerpt.shape[-1]) for excerpt in excerpts]).astype(
                float
            )
        )
        self._mean = pixels.mean(axis=0).filled(0)
        stds = pixels.std(axis=0).filled(0)
        self._std = np.where(stds > 0, stds, stds.max() or 1.0)
        self._max_deviation = _CLIPPING_FACTOR * np.maximum(
            abs(pixels - self._mean).max(axis=0).filled(0), self._std
        )

        # A region must fit in an excerpt, and many times in all of them.
        excerpt_size = np.median([excerpt[..., 0].size for excerpt in excerpts])
        max_size = min(excerpt_size / 2, len(pixels) / 16)
        self._cell_widths = self._get_widths(_CELL_SIZES, max_size / _CELLS_PER_PATCH)
        self._window_widths = self._get_widths(_WINDOW_SIZES, max_size)
        self._smoothing_widths = self._get_widths(_SMOOTHING_SIZES, max_size)

        normalized = [self._normalize(excerpt) for excerpt in excerpts]
        self._references = []
        for width in self._cell_widths:
            patches = np.concatenate(
                [_extract_patches(values, width, 2 * width)[0] for values in normalized]
            )
            chosen = np.random.default_rng(0).permutation(len(patches))[:_MAX_REFERENCE_PATCHES]
            self._references.append(patches[chosen])
        variations = [_compute_variation(excerpt / self._std) for excerpt in excerpts]
        self._variation_floor = (
            1e-3
            * _Calibration.estimate(
                [_compute_local_means(values, self._window_widths[-1]) for values in variations], 0
            ).median
            + 1e-12
        )
        self._flatness_calibrations = [
            _Calibration.estimate(
                [self._compute_flatness(values, width) for values in variations], 0.05
            )
            for width in self._window_widths
        ]
        indicators = list(map(self._compute_indicators, excerpts, residuals))
        self._calibration = _Calibration.estimate(indicators, 1e-3)
        smoothed = zip(*map(self._generate_smoothed, indicators))
        self._smoothed_calibrations = [_Calibration.estimate(maps, 2.0) for maps in smoothed]

    def clip_values(self, stack: np.ndarray) -> np.ndarray:
        """Limit extreme values, whose effect on a reconstruction would reach distant positions."""
        bounds = (self._mean - self._max_deviation, self._mean + self._max_deviation)
        return stack.clip(*bounds).astype(stack.dtype)

    def compute_scores(self, sample: np.ndarray, residual: np.ndarray) -> np.ndarray:
        """Return a score for each position of `sample`, of shape (*shape, n_channels)."""
        smoothed = self._generate_smoothed(self._compute_indicators(sample, residual))
        total = np.zeros(sample.shape[:-1])
        for values, calibration in zip(smoothed, self._smoothed_calibrations):
            total += np.square(np.maximum(calibration.standardize(values), 0), dtype=float).mean(
                axis=-1
            )
        return np.sqrt(total / len(self._smoothing_widths)).astype(sample.dtype)

    def _get_widths(self, sizes: Sequence[float], max_size: float) -> list[int]:
        sizes = [size for size in sizes if size <= max_size] or sizes[:1]
        return sorted({round(size ** (1 / len(self._atom_shape))) for size in sizes})

    def _normalize(self, sample: np.ndarray) -> np.ndarray:
        values = (sample - self._mean) / self._std
        observed_mask = ~np.isnan(values)
        if not observed_mask.all():
            [values] = interpolate_missing(values[None], observed_mask[None])
        return values.astype(np.float32)

    def _compute_flatness(self, variation: np.ndarray, width: int) -> np.ndarray:
        return -np.log(_compute_local_means(variation, width) + self._variation_floor)

    def _compute_indicators(self, sample: np.ndarray, residual: np.ndarray) -> np.ndarray:
        """Return the indicators along the last axis. They are NaN where nothing is observed."""
        values = self._normalize(sample)
        indicators = [
            _compute_neighbour_distances(values, width, references)
            for width, references in zip(self._cell_widths, self._references)
        ]
        variation = _compute_variation(sample / self._std)
        flatness = np.full(sample.shape[:-1], -np.inf, np.float32)
        for width, calibration in zip(self._window_widths, self._flatness_calibrations):
            z_scores = calibration.standardize(self._compute_flatness(variation, width))
            np.maximum(flatness, z_scores.max(axis=-1), out=flatness)
        squared_errors = np.nansum(np.square(residual / self._std), axis=-1)
        errors = np.sqrt(abs(uniform_filter(squared_errors, self._atom_shape)))
        stacked = np.stack([*indicators, flatness, errors], axis=-1, dtype=np.float32)
        stacked[np.isnan(sample).all(axis=-1)] = np.nan
        return stacked

    def _generate_smoothed(self, indicators: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the local maxima of the standardized indicators, smoothed, for each width."""
        z_scores = self._calibration.standardize(indicators)
        axes = range(z_scores.ndim - 1)
        for width in self._smoothing_widths:
            yield uniform_filter(maximum_filter(z_scores, width, axes=axes), width, axes=axes)


def _compute_variation(sample: np.ndarray) -> np.ndarray:
    """Return each channel's squared gradient, which is NaN next to a missing entry."""
    axes = range(sample.ndim - 1)
    return np.sum(
        [
            np.square(np.diff(sample, axis=axis, prepend=np.nan))
            for axis in axes
            if sample.shape[axis] > 1
        ]
        or [0 * sample],
        axis=0,
    )


def _compute_local_means(values: np.ndarray, width: int) -> np.ndarray:
    """Return each channel's local mean, or NaN where over half of the window is NaN."""
    axes = range(values.ndim - 1)
    is_missing = np.isnan(values)
    sums = abs(uniform_filter(np.where(is_missing, 0, values), width, axes=axes))
    fractions = uniform_filter(~is_missing, width, np.float32, axes=axes)
    means = sums / np.where(fractions < 0.5, np.nan, fractions)
    return means[
        np.ix_(*(_clip_centres(np.arange(size), width, size) for size in means.shape[:-1]))
    ]


def _clip_centres(centres: np.ndarray, width: int, size: int) -> np.ndarray:
    """Move windows of `width` inside an axis of `size`, since padding would look anomalous."""
    width = min(width, size)
    return centres.clip(width // 2, size - width + width // 2)


def _extract_patches(values: np.ndarray, cell_width: int, stride: int) -> tuple[np.ndarray, Shape]:
    """Return patches of cell means as rows, `stride` apart, and the shape of their grid."""
    axis_count = values.ndim - 1
    cell_count = math.ceil(_CELLS_PER_PATCH ** (1 / axis_count) - 1e-9)
    span = cell_width * cell_count
    offsets = cell_width * np.arange(cell_count) + cell_width // 2 - span // 2
    patches = uniform_filter(values, cell_width, axes=range(axis_count))
    for axis, size in enumerate(values.shape[:-1]):
        centres = _clip_centres(np.arange(0, size, stride) + stride // 2, span, size)
        patches = patches.take(centres[:, None] + offsets, 2 * axis, mode="clip")
    patches = np.moveaxis(patches, range(0, 2 * axis_count, 2), range(axis_count))
    grid_shape = patches.shape[:axis_count]
    return patches.reshape(math.prod(grid_shape), -1), grid_shape


def _compute_neighbour_distances(
    values: np.ndarray, cell_width: int, references: np.ndarray
) -> np.ndarray:
    """Return the distance of the patch around each position to its k-th nearest reference."""
    stride = max(2, cell_width // 2)
    patches, grid_shape = _extract_patches(values, cell_width, stride)
    rank = min(_NEIGHBOUR_RANK, len(references) // 8)
    squared_norms = np.square(references).sum(axis=1)
    distances = np.square(patches).sum(axis=1)
    for start in range(0, len(patches), _QUERY_CHUNK_SIZE):
        chunk = slice(start, start + _QUERY_CHUNK_SIZE)
        remainders = patches[chunk] @ (-2 * references.T) + squared_norms
        remainders.partition(rank, axis=1)
        distances[chunk] += remainders[:, rank]
    grid = np.sqrt(np.maximum(distances, 0)).reshape(grid_shape)
    return grid[np.ix_(*(np.arange(size) // stride for size in values.shape[:-1]))]
