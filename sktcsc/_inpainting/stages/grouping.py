"""Block matching, and the quadratic penalty that drives each group of patches to low rank.

The arrays here are *planes*: float32 arrays of shape (n_channels, n_samples, *axes).
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter

from sktcsc._inpainting.stages import group_kernels
from sktcsc._inpainting.tiles import Box
from sktcsc._utils.vectors import LANES, WIDE_LANES

Shape = tuple[int, ...]

# Larger patches are compared on a subsample of their pixels, at no loss on holes in natural images.
_MAX_COMPARED_PIXELS = 128


class SearchGeometry(NamedTuple):
    """The sizes, along each convolution axis, that define a search for similar patches."""

    patch_shape: Shape  # For the penalty, the last width must be a multiple of `LANES`.
    reference_stride: Shape  # The distance between reference patches.
    window_shape: Shape  # The number of candidate origins around a reference patch.

    @property
    def halo(self) -> list[int]:
        return [width + span // 2 for width, span in zip(self.patch_shape, self.window_shape)]


class PatchGrouping:
    """Groups of similar patches within each sample, with a weight matrix for each group.

    Parameters
    ----------
    shape : tuple of int
        The shape of one plane: ``(n_samples, *axes)``.
    geometry : SearchGeometry
    max_group_size : int
        A multiple of four.

    Attributes
    ----------
    group_size : int
        The number of patches in a group; zero if a sample contains fewer than four.
    origins : ndarray of shape (n_groups, group_size)
        The flat index of each patch's first pixel. Set by `match_patches`.
    weights : ndarray of shape (n_groups, group_size, padded group_size)
        Set by `fit_weights`.
    """

    def __init__(self, shape: Shape, geometry: SearchGeometry, max_group_size: int) -> None:
        self.shape = shape
        self.n_pixels = math.prod(shape)
        self.strides = self.n_pixels // np.cumprod(shape)
        self.patch_shape = np.array([1, *geometry.patch_shape])
        self.reference_stride = np.array([1, *geometry.reference_stride])
        self.position_counts = np.maximum(shape - self.patch_shape + 1, 0)
        self.window_shape = np.minimum([1, *geometry.window_shape], self.position_counts)
        self.group_size = min(max_group_size, self.window_shape.prod() // 4 * 4)
        self.offsets = self._compute_offsets(tuple(map(slice, self.patch_shape)))

    def average_patches(self, plane: np.ndarray) -> np.ndarray:
        """Return the mean of `plane` over each patch, indexed by the patch's origin."""
        return uniform_filter(plane, self.patch_shape, origin=-(self.patch_shape // 2))

    def match_patches(
        self,
        guide: np.ndarray,
        grid_index: int,
        reference_mask: np.ndarray,
        pixel_weights: np.ndarray,
        penalty: np.ndarray,
    ) -> None:
        """Group each reference patch with its nearest neighbors.

        Parameters
        ----------
        guide : ndarray of shape (n_guides, n_samples, *axes)
            The planes on which patches are compared.
        grid_index : int
            Selects the shift of the grid of reference patches.
        reference_mask : ndarray of shape (n_samples, *axes)
            Non-zero at the origins that may serve as references.
        pixel_weights : ndarray of shape (n_samples, *axes)
            The weight of each pixel of a reference patch in the mean squared difference.
        penalty : ndarray of shape (n_samples, *axes)
            A term added to the distance of the candidate with that origin.
        """
        references = self._select_references(grid_index, reference_mask)
        # Near a border the search window is shifted inwards, so that all its candidates exist.
        window_origins = np.clip(
            references - self.window_shape // 2, 0, self.position_counts - self.window_shape
        )
        self.origins = np.empty((len(references), self.group_size), np.intp)
        self.origins[:, 0] = references @ self.strides

        n_patch_axes = np.count_nonzero(self.patch_shape > 1)
        step = math.ceil((len(self.offsets) / _MAX_COMPARED_PIXELS) ** (1 / n_patch_axes))
        offsets = self._compute_offsets(tuple(slice(0, width, step) for width in self.patch_shape))
        group_kernels.find_nearest_patches(
            np.pad(guide.ravel(), (0, WIDE_LANES)),
            np.tile(pixel_weights.ravel() / len(offsets), len(guide)),
            np.pad(penalty.ravel(), (0, WIDE_LANES)),
            self._repeat_over_planes(offsets, len(guide)),
            window_origins @ self.strides,
            *self._split_search_window(),
            self.origins,
        )
        padded_size = self.group_size + -self.group_size % group_kernels.BLOCK_SIZE
        self.weights = np.empty((len(references), self.group_size, padded_size), np.float32)

    def fit_weights(self, planes: np.ndarray, threshold: float) -> None:
        """Give weights near 1 to each group's components whose RMS is below `threshold`."""
        chunk_offsets = self.compute_chunk_offsets(len(planes))
        group_kernels.fit_weights(
            planes.ravel(), self.origins, chunk_offsets, threshold, self.weights
        )

    def restrict_output(self, mask: np.ndarray) -> None:
        """Let `apply_weights` skip the blocks of patches in which the planes `mask` are zero."""
        chunk_mask = mask.ravel() != 0
        for shift in 2 ** np.arange(LANES.bit_length() - 1):
            chunk_mask[:-shift] |= chunk_mask[shift:]
        chunk_offsets = self.compute_chunk_offsets(len(mask))
        n_blocks = math.ceil(len(chunk_offsets) / group_kernels.CHUNKS_PER_BLOCK)
        self.support = np.zeros((len(self.origins), n_blocks, self.group_size), bool)
        group_kernels.find_support(chunk_mask, self.origins, chunk_offsets, self.support)

    def apply_weights(self, planes: np.ndarray, is_masked: bool = False) -> np.ndarray:
        """Return the gradient of half the penalty, valid within the mask of `restrict_output`.

        `is_masked` states that `planes` is zero outside that mask, which saves time.
        """
        chunk_offsets = self.compute_chunk_offsets(len(planes))
        sums = np.zeros(planes.shape, np.float32)
        group_kernels.apply_weights(
            planes.ravel(),
            self.origins,
            chunk_offsets,
            self.weights,
            self.support,
            is_masked,
            sums.ravel(),
        )
        return sums

    def compute_coverage(self, weighted: bool) -> np.ndarray:
        """Count the patches over each pixel; if `weighted`, return `apply_weights`'s diagonal."""
        weights = self.weights.diagonal(axis1=1, axis2=2).ravel() if weighted else None
        counts = np.bincount(self.origins.ravel(), weights, self.n_pixels).astype(np.float32)
        means = uniform_filter(
            counts.reshape(self.shape),
            self.patch_shape,
            mode="constant",
            origin=(self.patch_shape - 1) // 2,
        )
        return means * len(self.offsets)

    def compute_chunk_offsets(self, n_planes: int) -> np.ndarray:
        """Return the offsets of a patch's chunks of `LANES` entries, over `n_planes` planes."""
        if self.patch_shape[-1] % LANES:
            raise ValueError(f"patch_shape[-1] is {self.patch_shape[-1]}, no multiple of {LANES}.")
        return self._repeat_over_planes(self.offsets[::LANES], n_planes)

    def _select_references(self, grid_index: int, reference_mask: np.ndarray) -> np.ndarray:
        """Return the coordinates of the reference patches, shaped (n_groups, 1 + n_axes)."""
        grid = []
        for axis, (count, stride) in enumerate(zip(self.position_counts, self.reference_stride)):
            # An irrational factor gives each grid another shift.
            shift = int(grid_index * math.sqrt(2 + axis**2) % 1 * stride)
            indices = np.arange(shift - stride, count + stride, stride)
            grid.append(np.unique(indices.clip(0, count - 1)))
        selected = reference_mask[np.ix_(*grid)].nonzero()
        return np.transpose([indices[ranks] for indices, ranks in zip(grid, selected)])

    def _compute_offsets(self, box: Box) -> np.ndarray:
        return self.strides @ np.mgrid[box].reshape(len(box), -1)

    def _repeat_over_planes(self, offsets: np.ndarray, n_planes: int) -> np.ndarray:
        return (np.arange(n_planes)[:, None] * self.n_pixels + offsets).ravel()

    def _split_search_window(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the offsets and lengths of the search window's blocks of candidates.

        Blocks near the center come first, because their good matches prune the later blocks.
        """
        box = (*map(slice, self.window_shape[:-1]), slice(0, self.window_shape[-1], WIDE_LANES))
        starts = np.mgrid[box].reshape(len(box), -1).T
        squared_distances = np.square(starts - self.window_shape / 2).sum(axis=1)
        starts = starts[squared_distances.argsort(kind="stable")]
        lengths = np.minimum(WIDE_LANES, self.window_shape[-1] - starts[:, -1])
        padding = (0, -len(starts) % 4)
        return np.pad(starts @ self.strides, padding), np.pad(lengths, padding)


def convert_to_planes(stack: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.moveaxis(stack, -1, 0), np.float32)


def view_by_sample(planes: np.ndarray) -> np.ndarray:
    """Return a view of shape (n_samples, n_channels, n_pixels)."""
    return planes.reshape(*planes.shape[:2], -1).swapaxes(0, 1)


def mix_channels(matrices: np.ndarray, planes: np.ndarray) -> np.ndarray:
    """Multiply each sample's channels by its matrix, of shape (n_outputs, n_channels)."""
    samples = view_by_sample(planes)
    mixed = matrices * samples if len(planes) == 1 else matrices @ samples
    return np.ascontiguousarray(mixed.swapaxes(0, 1)).reshape(-1, *planes.shape[1:])


def count_guide_planes(planes: np.ndarray) -> int:
    """Return the number of principal components on which patches are compared."""
    return min(len(planes) // 2, 8) or 1
