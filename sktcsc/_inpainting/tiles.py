"""Boxes around the missing entries of a sample, which bound the time and memory of a fill."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sktcsc._utils.parallel import parallel_map

Box = tuple[slice, ...]

# The interpreter overhead of one tile or sample, as the array size that takes the same time.
OVERHEAD_SIZE = 2**10
_MAX_TILE_ENTRIES = 3 * 2**20


class Tile(NamedTuple):
    core: Box  # The pixels that it writes.
    outer: Box  # The pixels that it reads: the core and its halo.

    @property
    def inner(self) -> Box:
        """The core, relative to the outer box."""
        return tuple(
            slice(core.start - outer.start, core.stop - outer.start)
            for core, outer in zip(self.core, self.outer)
        )

    @property
    def cost(self) -> int:
        return math.prod(span.stop - span.start for span in self.outer) + OVERHEAD_SIZE


def has_small_samples(stack_shape: tuple[int, ...]) -> bool:
    """Small samples are filled without tiling, a stack at a time; others one by one."""
    return math.prod(stack_shape[1:]) < OVERHEAD_SIZE


def find_tiles(
    missing_mask: np.ndarray, halo: Sequence[int], max_entries: float | None = None
) -> list[Tile]:
    """Return tiles whose cores contain each missing entry once.

    Parameters
    ----------
    missing_mask : ndarray of bool of shape (n_samples, *axes, n_channels)
        It has one sample, unless the samples are small.
    halo : sequence of int
        The margin around each core, per axis.
    max_entries : float, optional
        Tiles with more entries are split, unless the core is under four halos wide.
    """
    full_box = make_full_box(missing_mask.shape)
    if has_small_samples(missing_mask.shape):
        return [Tile(full_box, full_box)]
    pixel_mask = missing_mask[0, ..., 0].copy()
    for channel in range(1, missing_mask.shape[-1]):  # Faster than `any` along a short last axis.
        pixel_mask |= missing_mask[0, ..., channel]
    max_cost = (max_entries or _MAX_TILE_ENTRIES) / missing_mask.shape[-1] + OVERHEAD_SIZE

    def cover_box(box: Box) -> list[Tile]:
        core = _find_bounding_box(pixel_mask, box)
        if core is None:
            return []
        outer = tuple(
            slice(max(0, span.start - margin), min(size, span.stop + margin))
            for span, margin, size in zip(core, halo, pixel_mask.shape)
        )
        tile = Tile(core, outer)
        lengths = [(span.stop - span.start) / margin for span, margin in zip(core, halo)]
        if max(lengths) < 4:
            return [tile]
        axis = int(np.argmax(lengths))
        midpoint = (core[axis].start + core[axis].stop) // 2
        subtiles = []
        for half in slice(core[axis].start, midpoint), slice(midpoint, core[axis].stop):
            subtiles += cover_box((*core[:axis], half, *core[axis + 1 :]))
        split_cost = sum(subtile.cost for subtile in subtiles)
        return [tile] if tile.cost <= min(max_cost, split_cost) else subtiles

    return cover_box(full_box)


def map_tiles(
    function: Callable[[Box], np.ndarray], tiles: list[Tile], stack: np.ndarray, n_jobs: int | None
) -> np.ndarray:
    """Return a copy of `stack`, with each tile's core taken from ``function(tile.outer)``."""
    result = stack.copy()

    def write_tile(tile: Tile) -> None:
        result[:, *tile.core] = function(tile.outer)[:, *tile.inner]

    parallel_map(write_tile, tiles, n_jobs, shared_memory=True)
    return result


def make_full_box(stack_shape: tuple[int, ...]) -> Box:
    return tuple(slice(0, size) for size in stack_shape[1:-1])


def make_centered_box(
    center: Sequence[int], shape: Sequence[int], max_pixels: float, min_shape: Sequence[int]
) -> Box:
    """Return a nearly cubic box inside `shape`, of about `max_pixels` and at least `min_shape`."""
    sizes = np.array(shape)
    for rank, axis in enumerate(np.argsort(shape)):
        sizes[axis] = min(shape[axis], max(1, round(max_pixels ** (1 / (len(shape) - rank)))))
        max_pixels /= sizes[axis]
    sizes = np.minimum(np.maximum(sizes, min_shape), shape)
    starts = np.clip(center - sizes // 2, 0, shape - sizes)
    return tuple(map(slice, starts.tolist(), (starts + sizes).tolist()))


def _find_bounding_box(pixel_mask: np.ndarray, box: Box) -> Box | None:
    """Return the smallest box that contains the true pixels inside `box`; None if there is none."""
    crop = pixel_mask[box]
    spans = []
    for axis, span in enumerate(box):
        indices = np.flatnonzero(crop.any(axis=tuple(set(range(crop.ndim)) - {axis})))
        if not len(indices):
            return None
        spans.append(slice(span.start + int(indices[0]), span.start + int(indices[-1]) + 1))
    return tuple(spans)
