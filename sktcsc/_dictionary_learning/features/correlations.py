"""Features from the dense correlations of the atoms with a sample, at several dilations.

The pooling follows MiniRocket, and the first differences follow MultiRocket.

References
----------
A. Dempster, D. F. Schmidt and G. I. Webb, "MiniRocket: A very fast (almost) deterministic
transform for time series classification", KDD 2021.

C. W. Tan, A. Dempster, C. Bergmeir and G. I. Webb, "MultiRocket: multiple pooling operators and
transformations for fast and effective time series classification", Data Mining and Knowledge
Discovery 36, 2022.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from sktcsc._csc.background import interpolate_missing
from sktcsc._dictionary_learning.excerpts import select_evenly, stack_excerpts
from sktcsc._inputs.axes import Shape
from sktcsc._utils.jit import jit_inline, jit_kernel

_MAX_DILATION_COUNT = 10  # For signals. It is divided by the number of axes.
_THRESHOLD_COUNT = 6
_QUANTILE_SAMPLE_SIZE = 512
_BLOCK_SIZE = 256  # Windows per matrix product, so that its result stays in the cache.
_STATISTICS = (*(f"rate{index}" for index in range(_THRESHOLD_COUNT)), "max", "min")
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class FeatureGroup(NamedTuple):
    """One correlation of all atoms with a sample, and the region that it is pooled over."""

    dilation: int
    is_differenced: bool  # Whether it is of the first differences along the first axis.
    is_interior: bool  # Whether positions at which the atoms overhang are left out.


def list_feature_groups(shape: Shape, atom_shape: Shape) -> list[FeatureGroup]:
    """Return the groups for dilations from 1 to that at which an atom spans `shape`."""
    max_dilation = max(
        1, (np.subtract(shape, 1) // np.maximum(np.subtract(atom_shape, 1), 1)).min()
    )
    count = _MAX_DILATION_COUNT // len(atom_shape)
    dilations = np.unique(np.geomspace(1, max_dilation + 0.5, count).astype(int)).tolist()
    return [
        FeatureGroup(dilation, is_differenced, is_interior=index % 2 == 1)
        for index, dilation in enumerate(dilations)
        for is_differenced in (False, True)
    ]


def get_feature_shape(groups: list[FeatureGroup], atom_count: int, cell_counts: Shape) -> Shape:
    """Return the shape that a row of features has before it is flattened."""
    return len(groups), math.prod(cell_counts), len(_STATISTICS), atom_count


def generate_feature_names(
    groups: list[FeatureGroup], atom_count: int, cell_counts: Shape
) -> Iterator[str]:
    """Yield a name such as ``atom3_dilation2_diff_max`` for each column."""
    cells = ["_cell" + "_".join(map(str, cell)) for cell in np.ndindex(cell_counts)]
    for group, cell, statistic, atom in product(
        groups, cells if len(cells) > 1 else [""], _STATISTICS, range(atom_count)
    ):
        source = "_diff" if group.is_differenced else ""
        yield f"atom{atom}_dilation{group.dilation}{source}_{statistic}{cell}"


class CorrelationPooler:
    """Computes rows of features, with thresholds at quantiles of the training correlations.

    Parameters
    ----------
    atoms : ndarray of shape (n_atoms, *atom_shape, n_channels)
    excerpts : list of ndarray of shape (*shape, n_channels)
        Of the training samples, with NaN for missing entries.
    groups : list of FeatureGroup
    cell_counts : tuple of int
        The grid of cells that are pooled separately.
    circular : bool
        Whether atoms wrap around a sample. Otherwise it is padded with the training mean.
    """

    def __init__(
        self,
        atoms: np.ndarray,
        excerpts: Sequence[np.ndarray],
        groups: list[FeatureGroup],
        cell_counts: Shape,
        circular: bool,
    ) -> None:
        self._atom_shape = atoms.shape[1:-1]
        self._cell_counts = cell_counts
        self._circular = circular
        self._groups = groups
        # Atoms of zero mean ignore the sample's level, except where they overhang its edges.
        taps = atoms.reshape(len(atoms), -1, atoms.shape[-1])
        taps = taps - taps.mean(axis=1, keepdims=True) * (taps.shape[1] > 1)
        self._weights = np.ascontiguousarray(taps.reshape(len(atoms), -1), np.float32)

        stacks = list(map(_fill_missing, stack_excerpts(excerpts)))
        pixels = np.concatenate([stack.reshape(-1, stack.shape[-1]) for stack in stacks])
        self._mean = pixels.mean(axis=0, dtype=float)
        self._scale = float(abs(pixels - self._mean).max()) or 1.0
        self._thresholds = self._estimate_thresholds(stacks)

    def compute_features(self, stack: np.ndarray) -> np.ndarray:
        """Return a row for each sample of `stack`, of shape (n_samples, *shape, n_channels)."""
        shape = get_feature_shape(self._groups, len(self._weights), self._cell_counts)
        features = np.zeros((len(stack), *shape), stack.dtype)
        windows = self._generate_windows(_fill_missing(stack))
        for index, (rows, corners, offsets, cells) in enumerate(windows):
            thresholds = self._thresholds[index]
            for cell in np.unique(cells):  # Cells of a tiny sample can be empty, and stay zero.
                pooled = np.empty_like(features[:, index, cell])
                _pool_correlations(
                    rows, corners[cells == cell], offsets, self._weights, thresholds, pooled
                )
                features[:, index, cell] = pooled
        features[..., _THRESHOLD_COUNT:, :] *= self._scale
        return features.reshape(len(stack), -1)

    def _estimate_thresholds(self, stacks: list[np.ndarray]) -> np.ndarray:
        """Return the thresholds, of shape (n_groups, n_thresholds, n_atoms)."""
        pixel_count = sum(stack[..., 0].size for stack in stacks)
        random_generator = np.random.default_rng(0)
        correlations: list[list[np.ndarray]] = [[] for _ in self._groups]
        for stack in [stacks[index] for index in select_evenly(len(stacks), 16)]:
            count = max(32, _QUANTILE_SAMPLE_SIZE * stack[..., 0].size // pixel_count)
            for index, (rows, corners, offsets, _) in enumerate(self._generate_windows(stack)):
                sample_indices = random_generator.integers(len(rows), size=(count, 1))
                patches = rows[
                    sample_indices, random_generator.choice(corners, (count, 1)) + offsets
                ]
                correlations[index].append(patches @ self._weights.T)
        ordered = np.sort([np.concatenate(group) for group in correlations], axis=1)
        # A low-discrepancy sequence gives similar atoms different quantiles.
        group_count, size, atom_count = ordered.shape
        phases = (_GOLDEN_RATIO * np.arange(group_count * atom_count) % 1).reshape(
            group_count, 1, -1
        )
        ranks = (size * (np.arange(_THRESHOLD_COUNT)[:, None] + phases) / _THRESHOLD_COUNT).astype(
            int
        )
        # The margin keeps rounding from deciding the rate in constant regions.
        return np.take_along_axis(ordered, ranks, axis=1) + np.float32(1e-6)

    def _generate_windows(self, stack: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield, for each group, the arguments that locate the atoms in the padded samples.

        Those are the samples as flat rows, the index of each window's first entry, the offsets of
        a window's entries, and the index of each window's cell.
        """
        shape = np.array(stack.shape[1:-1])
        values = ((stack - self._mean) / self._scale).astype(np.float32)
        differences = np.diff(
            values, axis=1, prepend=values[:, -1:] if self._circular else values[:, :1]
        )
        for group in self._groups:
            extent = np.subtract(self._atom_shape, 1) * group.dilation
            padding = [(0, 0), *zip(extent // 2, extent - extent // 2), (0, 0)]
            source = differences if group.is_differenced else values
            padded = np.pad(source, padding, "wrap" if self._circular else "constant")
            strides = np.cumprod(padded.shape[:1:-1])[::-1]
            taps = np.indices(self._atom_shape).reshape(len(shape), -1) * group.dilation
            offsets = ((strides @ taps)[:, None] + np.arange(stack.shape[-1])).ravel()

            has_margin = group.is_interior and not self._circular
            margin = np.minimum(extent // 2, shape // 3) * has_margin
            region = shape - 2 * margin
            coordinates = np.indices(region).reshape(len(shape), -1)
            cell_coordinates = coordinates * np.c_[list(self._cell_counts)] // region[:, None]
            cells = np.ravel_multi_index(tuple(cell_coordinates), self._cell_counts)
            corners = strides @ (coordinates + margin[:, None])
            yield padded.reshape(len(stack), -1), corners, offsets, cells


def _fill_missing(stack: np.ndarray) -> np.ndarray:
    observed_mask = ~np.isnan(stack)
    return stack if observed_mask.all() else interpolate_missing(stack, observed_mask)


@jit_kernel
def _pool_correlations(
    rows: np.ndarray,
    corners: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    thresholds: np.ndarray,
    features: np.ndarray,
) -> None:
    """Write the rates above `thresholds`, and the extrema, of the windows at `corners`.

    `weights` has the shape (n_atoms, n_offsets), `thresholds` (n_thresholds, n_atoms), and
    `features` (n_samples, n_thresholds + 2, n_atoms).
    """
    threshold_count, atom_count = thresholds.shape
    for sample in range(len(rows)):
        row = rows[sample]
        counts = np.zeros(thresholds.shape, np.int64)
        extrema = np.empty((2, atom_count), np.int32)
        for start in range(0, len(corners), _BLOCK_SIZE):
            block = corners[start : start + _BLOCK_SIZE]
            patches = np.empty((len(offsets), len(block)), np.float32)
            for tap in range(len(offsets)):
                for window in range(len(block)):
                    patches[tap, window] = row[np.uintp(block[window] + offsets[tap])]
            correlations = weights @ patches
            bits = correlations.view(np.int32)
            for atom in range(atom_count):
                for level in range(threshold_count):
                    threshold = thresholds[level, atom]
                    count = np.int32(0)
                    for window in range(len(block)):
                        count = np.int32(count + (correlations[atom, window] > threshold))
                    counts[level, atom] += count
                maximum = extrema[0, atom] if start else _flip_negative_bits(bits[atom, 0])
                minimum = extrema[1, atom] if start else maximum
                for window in range(len(block)):
                    key = _flip_negative_bits(bits[atom, window])
                    maximum = max(maximum, key)
                    minimum = min(minimum, key)
                extrema[0, atom] = maximum
                extrema[1, atom] = minimum
        for atom in range(atom_count):
            extrema[0, atom] = _flip_negative_bits(extrema[0, atom])
            extrema[1, atom] = _flip_negative_bits(extrema[1, atom])
        features[sample, :threshold_count] = counts / len(corners)
        features[sample, threshold_count:] = extrema.view(np.float32)


@jit_inline
def _flip_negative_bits(bits: np.int32) -> np.int32:
    """Convert between a float's bits and an integer of the same order.

    LLVM vectorizes the extrema of integers, but not those of floats that may be NaN.
    """
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))
