"""Codes as the rows of a feature matrix: the code maps in C order, then the background."""

import math
from collections.abc import Iterable

import numpy as np
from scipy.sparse import csr_array

from sktcsc._csc.backends.dispatch import get_backend
from sktcsc._csc.backends.protocol import Backend
from sktcsc._csc.codes import Array, Codes
from sktcsc._csc.layout import Layout
from sktcsc._csc.model import EncodedStack
from sktcsc._utils.devices import to_numpy


def to_sparse_rows(encoded: EncodedStack, n_atoms: int, dtype: np.dtype) -> csr_array:
    sample, column, value = map(to_numpy, _list_entries(encoded))
    width = n_atoms * math.prod(encoded.layout.grid_shape)
    if encoded.background is not None:
        background = to_numpy(encoded.background).reshape(encoded.layout.n_samples, -1)
        row, index = np.indices(background.shape).reshape(2, -1)
        sample = np.append(sample, row)
        column = np.append(column, width + index)
        value = np.append(value, background)
        width += background.shape[1]
    index_type = np.int32 if width < 2**31 else np.int64  # Some classifiers accept only 32 bits.
    coords = (sample.astype(index_type), column.astype(index_type))
    return csr_array((value.astype(dtype), coords), (encoded.layout.n_samples, width))


def to_dense_rows(
    stacks: Iterable[EncodedStack], shape: tuple[int, int], dtype: np.dtype, backend: Backend
) -> Array:
    """Return the rows of all `stacks` as one array of `backend`, of this `shape`."""
    xp = backend.xp
    zero = backend.to_device(np.zeros(1, dtype))
    rows = xp.zeros(shape, dtype=zero.dtype, device=zero.device)
    start = 0
    for encoded in stacks:
        block = rows[start : start + encoded.layout.n_samples]
        start += len(block)
        sample, column, value = map(backend.to_device, _list_entries(encoded))
        block[sample, column] = xp.astype(value, rows.dtype)
        if encoded.background is not None:
            background = backend.to_device(encoded.background).reshape(len(block), -1)
            block[:, -background.shape[1] :] = background
    return rows


def from_sparse_rows(
    rows: csr_array, layout: Layout, n_atoms: int, background_shape: tuple[int, ...] | None
) -> tuple[Codes, np.ndarray | None]:
    maps_shape = (n_atoms, *layout.grid_shape)
    code_count = math.prod(maps_shape)
    rows.check_format()
    entries = rows[:, :code_count].tocoo()
    codes = layout.build_codes(entries.row, np.unravel_index(entries.col, maps_shape), entries.data)
    if background_shape is None:
        return codes, None
    return codes, rows[:, code_count:].toarray().reshape(-1, *background_shape)


def to_pooled_rows(
    encoded: EncodedStack, n_atoms: int, dtype: np.dtype, cell_counts: tuple[int, ...]
) -> csr_array:
    """Return the largest magnitude of each map in each cell of a grid of `cell_counts`."""
    layout = encoded.layout
    codes = Codes(*map(to_numpy, encoded.solution.codes))
    sample, coords = layout.unravel_positions(codes.position)
    cells = (
        coord * count // size for coord, count, size in zip(coords, cell_counts, layout.grid_shape)
    )
    pooled = np.zeros((layout.n_samples, n_atoms, *cell_counts), dtype)
    np.maximum.at(pooled, (sample, codes.atom, *cells), abs(codes.value).astype(dtype))
    return csr_array(pooled.reshape(layout.n_samples, -1))


def _list_entries(encoded: EncodedStack) -> tuple[Array, Array, Array]:
    """Return the row, the column and the value of each code."""
    codes = encoded.solution.codes
    sample, coords = encoded.layout.unravel_positions(codes.position)
    xp = get_backend(codes.value).xp
    column = xp.astype(codes.atom, xp.int64)
    for coord, size in zip(coords, encoded.layout.grid_shape):
        column = column * size + coord
    return sample, column, codes.value
