"""Atoms as lists of SIMD-sized chunks, and the tables that locate them in a flat array."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sktcsc._csc.layout import Layout
from sktcsc._utils.vectors import LANES

# Bits of `Stencil.flags`. Bit `2 + axis` marks an atom that wraps around that axis.
ON_GRID = 1
CLIPPED = 2  # The atom may cover entries of zero weight.


class Stencil(NamedTuple):
    """The tables with which a kernel addresses the entries under an atom."""

    chunk_offsets: np.ndarray  # From the atom's first entry.
    flags: np.ndarray  # For an atom at each pixel of one padded sample.
    wrap_offsets: np.ndarray  # For each bit set of axes: the pixels to subtract to wrap them.
    n_channels: int


@lru_cache(maxsize=8)
def build_stencil(layout: Layout) -> Stencil:
    flags = np.zeros(layout.padded_shape, np.int16)
    grid_end = np.add(layout.grid_origin, layout.grid_shape)
    flags[tuple(map(slice, layout.grid_origin, grid_end))] = ON_GRID
    wrap_offsets = np.zeros(1, np.intp)
    for axis, (size, margin) in enumerate(zip(layout.shape, layout.margin)):
        axis_flags = np.moveaxis(flags, axis, 0)
        axis_flags[:margin] |= CLIPPED
        axis_flags[size:] |= CLIPPED | (layout.circular << (2 + axis))
        wrap_offsets = np.concatenate([wrap_offsets, wrap_offsets + size * layout.strides[axis]])
    return Stencil(compute_chunk_offsets(layout), flags.ravel(), wrap_offsets, layout.n_channels)


def compute_chunk_offsets(layout: Layout) -> np.ndarray:
    """Return the offsets of an atom's chunks, padded to a multiple of four with the first."""
    row = np.arange(0, layout.atom_shape[-1] * layout.n_channels, LANES)
    offsets = (layout.row_offsets[:, None] * layout.n_channels + row).ravel()
    return np.concatenate([offsets, offsets[:1].repeat(-len(offsets) % 4)])


def pack_atoms(layout: Layout, atoms: np.ndarray) -> np.ndarray:
    """Return one row of zero-padded chunks for each atom."""
    packed = np.zeros((len(atoms), len(build_stencil(layout).chunk_offsets) * LANES), atoms.dtype)
    packed[:, _get_packed_columns(layout)] = atoms.reshape(len(atoms), -1)
    return packed


def unpack_atoms(layout: Layout, packed: np.ndarray) -> np.ndarray:
    return packed[:, _get_packed_columns(layout)].reshape(-1, *layout.atom_shape, layout.n_channels)


@lru_cache(maxsize=8)
def _get_packed_columns(layout: Layout) -> np.ndarray:
    row_length = layout.atom_shape[-1] * layout.n_channels
    row_starts = np.arange(len(layout.row_offsets)) * (row_length + -row_length % LANES)
    return (row_starts[:, None] + np.arange(row_length)).ravel()
