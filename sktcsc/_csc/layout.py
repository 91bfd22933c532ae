"""The indexing of the flat arrays that the kernels work on.

Each sample is padded on every side by the atom's size minus one, so that an atom may overhang its
edges, and the samples of a stack are concatenated. An atom then covers the same list of offsets at
every position, whatever its order, size and number of channels.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from array_api_compat import array_namespace, device

from sktcsc._csc.codes import Array, Codes
from sktcsc._utils.vectors import LANES


@dataclass(frozen=True)
class Layout:
    """The sizes of a stack of shape ``(n_samples, *shape, n_channels)`` and of its atoms."""

    n_samples: int
    shape: tuple[int, ...]
    n_channels: int
    atom_shape: tuple[int, ...]
    circular: bool

    def __post_init__(self) -> None:
        if self.n_samples * self.sample_pixels >= 2**31:  # Positions are 32-bit integers.
            raise ValueError(
                f"{self.n_samples} sample(s) of size {self.shape} exceed 2**31 pixels, with the "
                "atoms' margins. Split them."
            )

    @cached_property
    def margin(self) -> tuple[int, ...]:
        return tuple(width - 1 for width in self.atom_shape)

    @cached_property
    def padded_shape(self) -> tuple[int, ...]:
        return tuple(size + 2 * margin for size, margin in zip(self.shape, self.margin))

    @cached_property
    def grid_shape(self) -> tuple[int, ...]:
        """The shape of one code map."""
        if self.circular:
            return self.shape
        return tuple(size + margin for size, margin in zip(self.shape, self.margin))

    @cached_property
    def grid_origin(self) -> tuple[int, ...]:
        """The coordinates of a code map's first entry in the padded sample."""
        return self.margin if self.circular else (0,) * len(self.shape)

    @cached_property
    def sample_pixels(self) -> int:
        """The number of pixels in one padded sample."""
        return math.prod(self.padded_shape)

    @cached_property
    def strides(self) -> np.ndarray:
        """The distance in pixels between neighbours along each axis."""
        return self.sample_pixels // np.cumprod(self.padded_shape)

    @cached_property
    def last_pixel_offset(self) -> int:
        """The distance in pixels from an atom's first corner to its last."""
        return int(self.strides @ self.margin)

    @cached_property
    def row_offsets(self) -> np.ndarray:
        """The distance in pixels from an atom's first corner to each of its rows."""
        corners = np.indices((*self.atom_shape[:-1], 1)).reshape(len(self.shape), -1)
        return self.strides @ corners

    @cached_property
    def tap_offsets(self) -> np.ndarray:
        """The distance in entries from an atom's first entry to each of its entries, or taps."""
        row = np.arange(self.atom_shape[-1] * self.n_channels)
        return (self.row_offsets[:, None] * self.n_channels + row).ravel()

    @cached_property
    def size(self) -> int:
        """The length of a flat array, with padding for a SIMD load at its last entry."""
        return self.n_samples * self.sample_pixels * self.n_channels + LANES

    def unflatten(self, flat: Array) -> Array:
        """Return a view of the padded samples."""
        return flat[:-LANES].reshape(self.n_samples, *self.padded_shape, self.n_channels)

    def get_interior(self, flat: Array) -> Array:
        """Return a view of the samples without their margins."""
        slices = (slice(margin, margin + size) for size, margin in zip(self.shape, self.margin))
        return self.unflatten(flat)[:, *slices]

    def pad_stack(self, stack: Array) -> Array:
        """Return `stack` as a flat array with zeros in the margins."""
        flat = array_namespace(stack).zeros(self.size, dtype=stack.dtype, device=device(stack))
        self.get_interior(flat)[...] = stack
        return flat

    def build_codes(self, sample: Array | int, coords: Sequence[Array], value: Array) -> Codes:
        """Return codes whose `coords` are the atom index and then the coordinates on the grid."""
        xp = array_namespace(value)
        atom, *grid_coords = coords
        position = sample
        for coord, origin, size in zip(grid_coords, self.grid_origin, self.padded_shape):
            position = position * size + (xp.astype(coord, xp.int32, copy=False) + origin)
        return Codes(xp.astype(position, xp.int32), xp.astype(atom, xp.int32), value)

    def unravel_positions(self, position: Array) -> tuple[Array, tuple[Array, ...]]:
        """Return the sample index of each position, and its coordinates on the grid."""
        xp = array_namespace(position)
        position = xp.astype(position, xp.int64)
        coords = []
        for origin, size in zip(self.grid_origin[::-1], self.padded_shape[::-1]):
            quotient = position // size
            coords.append(position - quotient * size - origin)
            position = quotient
        return position, tuple(coords[::-1])


@lru_cache(maxsize=8)
def get_layout(stack_shape: tuple[int, ...], atom_shape: tuple[int, ...], circular: bool) -> Layout:
    """Return the layout of a stack of shape ``(n_samples, *shape, n_channels)``."""
    return Layout(stack_shape[0], tuple(stack_shape[1:-1]), stack_shape[-1], atom_shape, circular)


def infer_layout(
    maps_shape: tuple[int, ...], atoms_shape: tuple[int, ...], circular: bool
) -> Layout:
    """Return the layout of the one sample that code maps and atoms of these shapes describe."""
    grid_shape = maps_shape[1:]
    atom_shape = atoms_shape[1:-1]
    is_compatible = len(grid_shape) == len(atom_shape) > 0 and maps_shape[0] == atoms_shape[0]
    if not is_compatible or any(size < width for size, width in zip(grid_shape, atom_shape)):
        raise ValueError(
            f"Code maps of shape {maps_shape} do not fit atoms of shape {atoms_shape}. They need "
            "the shapes (n_components, *grid) and (n_components, *atom_shape, n_channels), and a "
            "grid no smaller than an atom."
        )
    shape = (size - (width - 1) * (not circular) for size, width in zip(grid_shape, atom_shape))
    return get_layout((1, *shape, atoms_shape[-1]), atom_shape, circular)
