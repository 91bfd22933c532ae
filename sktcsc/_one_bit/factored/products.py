"""Passes over the observed cells of X[i, j, k] = Re sum_c A[i, c] B[j, c] W[k, c].

A factor is cut into *panels* of one vector's width, so that a row of a panel is one cache line.
A complex pass is two real ones over the interleaved real and imaginary parts.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from sktcsc._one_bit.chunked_operations import fill_in_chunks, map_chunks, scatter_add
from sktcsc._utils.jit import jit_kernel
from sktcsc._utils.vectors import (
    WIDE_LANES,
    add,
    load_wide,
    multiply,
    multiply_add,
    reduce_sum,
    splat_wide,
    store,
)

Cells = tuple[np.ndarray, np.ndarray, np.ndarray]

_CACHE_LINE = 64  # Bytes.


def evaluate_product(first: np.ndarray, second: np.ndarray, w: np.ndarray, cells: Cells) -> Any:
    """Return X at `cells`, with `first` as A and `second` as B."""
    values = fill_in_chunks(np.empty(len(cells[0]), first.real.dtype), 0)
    second = _pack_panels(second)
    for phase, real_part in _split_real_parts(w, first.dtype):
        rotated = first if phase == 1 else phase * first
        map_chunks(_add_values, (*cells, values), _pack_panels(rotated.conj()), second, real_part)
    return values


def contract_cells(
    values: np.ndarray,
    other: np.ndarray,
    w: np.ndarray,
    cells: Cells,
    size: int,
    is_sorted: bool = False,
) -> Any:
    """out[i, c] = sum over the cells (i, j, k) of value * other[j, c] * w[k, c].

    Threads share the pass more cheaply if they are told that i `is_sorted`.
    """
    panels = _pack_panels(other)
    result = np.zeros((size, other.shape[1]), other.dtype)
    zeros = partial(_allocate_panels, len(panels), size, panels.dtype)
    for phase, real_part in _split_real_parts(w, other.dtype):
        sums = scatter_add(
            _add_contraction, zeros, size, is_sorted, (*cells, values), panels, real_part
        )
        if phase != 1:
            sums.view(other.dtype)[:] *= phase
        _add_panels(result.view(panels.dtype), sums)
    return result


def _split_real_parts(w: np.ndarray, dtype: np.dtype) -> Iterator[tuple[complex, np.ndarray]]:
    """Write w as a sum of phase * part, each real part laid out like factors of `dtype`."""
    for phase, real_part in ((1, w.real), (1j, w.imag)):
        if real_part.any():
            yield (
                phase,
                _pack_panels(
                    (real_part * (1 + 1j) if dtype.kind == "c" else real_part).astype(dtype)
                ),
            )


def _pack_panels(factor: np.ndarray) -> np.ndarray:
    """Return `factor` as real panels of shape (n_panels, n_rows, WIDE_LANES), zero-padded."""
    real = np.ascontiguousarray(factor).view(factor.real.dtype)
    panels = _allocate_panels(-(-real.shape[1] // WIDE_LANES), len(real), real.dtype)
    _fill_panels(panels, real)
    return panels


def _allocate_panels(n_panels: int, n_rows: int, dtype: np.dtype) -> np.ndarray:
    size = n_panels * n_rows * WIDE_LANES
    buffer = np.zeros(size + _CACHE_LINE, dtype)
    start = -buffer.ctypes.data % _CACHE_LINE // buffer.itemsize
    return buffer[start : start + size].reshape(n_panels, n_rows, WIDE_LANES)


@jit_kernel
def _fill_panels(panels: np.ndarray, factor: np.ndarray) -> None:
    n_rows, width = factor.shape
    for row in range(n_rows):
        for panel in range(width // WIDE_LANES):
            vector = load_wide(factor, row * width + panel * WIDE_LANES)
            store(panels, (panel * n_rows + row) * WIDE_LANES, vector)
        for lane in range(width % WIDE_LANES):
            panels[-1, row, lane] = factor[row, np.uintp(width - width % WIDE_LANES + lane)]


@jit_kernel
def _add_panels(factor: np.ndarray, panels: np.ndarray) -> None:
    n_rows, width = factor.shape
    for row in range(n_rows):
        for panel in range(width // WIDE_LANES):
            start = row * width + panel * WIDE_LANES
            vector = load_wide(panels, (panel * n_rows + row) * WIDE_LANES)
            store(factor, start, add(vector, load_wide(factor, start)))
        for lane in range(width % WIDE_LANES):
            factor[row, np.uintp(width - width % WIDE_LANES + lane)] += panels[-1, row, lane]


@jit_kernel
def _add_values(i: Any, j: Any, k: Any, values: Any, lefts: Any, rights: Any, tubes: Any) -> None:
    for panel in range(len(lefts)):
        a = lefts[panel]
        b = rights[panel]
        w = tubes[panel]
        for n in range(len(values)):
            product = multiply(load_wide(b, j[n] * WIDE_LANES), load_wide(w, k[n] * WIDE_LANES))
            values[n] += reduce_sum(multiply(load_wide(a, i[n] * WIDE_LANES), product))


@jit_kernel
def _add_contraction(
    outs: Any, i: Any, j: Any, k: Any, values: Any, rights: Any, tubes: Any
) -> None:
    """A run of cells in one row is summed in a register."""
    for panel in range(len(outs)):
        out = outs[panel]
        b = rights[panel]
        w = tubes[panel]
        sums = splat_wide(out, 0)
        row = i[0]
        for n in range(len(values)):
            if i[n] != row:
                store(out, row * WIDE_LANES, add(sums, load_wide(out, row * WIDE_LANES)))
                sums = splat_wide(out, 0)
                row = i[n]
            weighted = multiply(splat_wide(out, values[n]), load_wide(w, k[n] * WIDE_LANES))
            sums = multiply_add(weighted, load_wide(b, j[n] * WIDE_LANES), sums)
        store(out, row * WIDE_LANES, add(sums, load_wide(out, row * WIDE_LANES)))
