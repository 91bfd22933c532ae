"""The division of a code map into small tiles, each of which one Triton program updates.

Tiles are coloured like a chessboard with ``2**n_axes`` colours. Atoms in different tiles of one
colour never overlap, so one launch per colour updates a stack with no atomic operations, and the
result is deterministic. A *slot* is the index of a grid position when the positions are ordered by
colour and then by tile.
"""

import math
from dataclasses import replace
from functools import lru_cache, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from sktcsc._csc.backends.gpu.transfer import to_tensor
from sktcsc._csc.layout import Layout

_MIN_TILE_POSITIONS = 64  # Smaller tiles hold too few codes to amortize a program's start.
_MAX_SMALL_PIXELS = 2**19


class Tiling(NamedTuple):
    """Lookup tables for one sample. Pixels are indices into the padded sample."""

    slot_pixels: torch.Tensor  # (n_slots,)
    pixel_slots: torch.Tensor  # (sample_pixels,): the inverse of `slot_pixels`
    tile_first_slots: torch.Tensor  # (n_tiles,)
    colour_ranges: list[tuple[int, int]]  # The tiles of each colour.
    is_boundary_tile: torch.Tensor  # (n_tiles,): whether an atom in the tile can reach a margin
    source_pixels: torch.Tensor  # (sample_pixels,): after wrapping around; -1 outside the sample
    tap_offsets: torch.Tensor  # (n_taps,): as in `Layout`


def get_tiling(layout: Layout, device: torch.device, row_count: int | None = None) -> Tiling:
    """Return the tables for one sample of `layout`.

    With `row_count`, only the atoms that start in that many first rows of the sample get a slot.
    """
    build = (
        _build_small_tiling if layout.sample_pixels <= _MAX_SMALL_PIXELS else _build_large_tiling
    )
    return build(replace(layout, n_samples=1), device, row_count)


def _build_tiling(layout: Layout, device: torch.device, row_count: int | None) -> Tiling:
    axis_ranges = [
        range(origin, origin + size) for origin, size in zip(layout.grid_origin, layout.grid_shape)
    ]
    if row_count is not None:
        axis_ranges[0] = range(layout.margin[0], layout.margin[0] + row_count)
    min_width = math.ceil(_MIN_TILE_POSITIONS ** (1 / len(layout.shape)))
    axis_bounds = [
        _split_axis(len(coords), max(margin, min_width))
        for coords, margin in zip(axis_ranges, layout.margin)
    ]
    tile_grid_shape = [len(bounds) - 1 for bounds in axis_bounds]

    def sum_over_axes(terms: list[np.ndarray]) -> torch.Tensor:
        """Return the flattened outer sum of one vector per axis."""
        vectors = (to_tensor(term.astype(np.int32), device) for term in terms)
        return reduce(lambda total, vector: total[..., None] + vector, vectors).flatten()

    colours = sum_over_axes(
        [np.arange(count) % 2 << axis for axis, count in enumerate(tile_grid_shape)]
    )
    tile_order = colours.argsort(stable=True)
    tile_strides = math.prod(tile_grid_shape) // np.cumprod(tile_grid_shape)
    position_tiles = sum_over_axes(
        [
            np.arange(len(bounds) - 1).repeat(np.diff(bounds)) * stride
            for bounds, stride in zip(axis_bounds, tile_strides)
        ]
    )
    slot_tiles, slot_order = tile_order.argsort().int()[position_tiles].sort(stable=True)
    position_pixels = sum_over_axes(
        [
            np.arange(coords.start, coords.stop) * stride
            for coords, stride in zip(axis_ranges, layout.strides)
        ]
    )
    slot_pixels = position_pixels[slot_order]
    pixel_slots = slot_pixels.new_zeros(layout.sample_pixels)
    pixel_slots[slot_pixels] = torch.arange(len(slot_pixels), dtype=torch.int32, device=device)

    boundary_terms = []
    source_terms = []
    outside_terms = []
    for axis, (size, margin) in enumerate(zip(layout.shape, layout.margin)):
        bounds = axis_bounds[axis] + axis_ranges[axis].start
        boundary_terms.append((bounds[:-1] < margin) | (bounds[1:] > size))
        coords = np.arange(-margin, size + margin)
        source_terms.append((coords % size + margin) * layout.strides[axis])
        outside_terms.append((coords != coords % size) & (not layout.circular))
    colour_ends = np.cumsum(colours.unique(return_counts=True)[1].tolist()).tolist()
    tile_indices = torch.arange(len(colours), dtype=torch.int32, device=device)
    return Tiling(
        slot_pixels=slot_pixels,
        pixel_slots=pixel_slots,
        tile_first_slots=torch.searchsorted(slot_tiles, tile_indices),
        colour_ranges=list(pairwise([0, *colour_ends])),
        is_boundary_tile=sum_over_axes(boundary_terms)[tile_order],
        source_pixels=sum_over_axes(source_terms).masked_fill(sum_over_axes(outside_terms) > 0, -1),
        tap_offsets=to_tensor(layout.tap_offsets.astype(np.int32), device),
    )


# Learning visits every sample size in each step. Tables take 12 bytes a pixel, so few large ones
# are kept; beside the work on such a sample, rebuilding them costs little.
_build_small_tiling = lru_cache(maxsize=256)(_build_tiling)
_build_large_tiling = lru_cache(maxsize=2)(_build_tiling)


def _split_axis(size: int, min_width: int) -> np.ndarray:
    """Return the bounds of the tiles. Their number is even, so that colours also wrap around."""
    count = max(1, size // (2 * min_width) * 2)
    return np.arange(count + 1) * size // count
