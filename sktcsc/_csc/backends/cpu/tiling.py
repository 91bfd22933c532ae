"""The division of a large sample into tiles that threads can update at the same time."""

from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sktcsc._csc.codes import Codes
from sktcsc._csc.layout import Layout

# Both were tuned with two threads on images of 256 x 256 and 512 x 512.
_TILE_PIXELS = 2**14
# Tile borders slow the convergence, so a tile is this many atoms thick; or a quarter of that, if
# there would be fewer than four tiles. Under two atoms, threads would write the same entries.
_TILE_ATOMS = 8


class Tile(NamedTuple):
    """A range along the first convolution axis."""

    span: tuple[int, int]  # Its first position, and the one after its last.
    entries: slice  # Its range in a flat array.
    rows: slice  # Its range in axis 1 of the unpadded stack.


@lru_cache(maxsize=8)
def build_tiles(layout: Layout) -> list[Tile]:
    """Return the tiles. Atoms in two tiles with even indices never overlap; likewise odd."""
    pixel_count = layout.n_samples * layout.sample_pixels
    row_pixels = int(layout.strides[0])
    max_count = pixel_count / (_TILE_ATOMS * layout.atom_shape[0] * row_pixels)
    if max_count < 4:
        max_count = 4 * min(max_count, 1)
    tile_count = int(min(pixel_count / _TILE_PIXELS, max_count))
    tile_count = max(1, tile_count // 4 * 4) if layout.n_samples == 1 else 1
    row_bounds = [pixel_count // row_pixels * i // tile_count for i in range(tile_count + 1)]
    tiles = []
    for first_row, end_row in pairwise(row_bounds):
        span = (first_row * row_pixels, end_row * row_pixels)
        end_entry = span[1] * layout.n_channels if end_row < row_bounds[-1] else layout.size
        rows = slice(max(0, first_row - layout.margin[0]), max(0, end_row - layout.margin[0]))
        tiles.append(Tile(span, slice(span[0] * layout.n_channels, end_entry), rows))
    return tiles


def slice_codes(codes: Codes, start: int, stop: int) -> Codes:
    """Return a view of the sorted `codes` whose positions lie in ``range(start, stop)``."""
    return codes.take(slice(*codes.position.searchsorted(np.array([start, stop], np.int32))))
