"""Singular-value thresholding of a stack of slices that changes little from call to call."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sktcsc._one_bit.chunked_operations import map_in_threads

_BLOCK_CELLS = 2**15  # Small slices are batched, and share the width of their subspace.
_OVERSAMPLING = 4  # Tracked below the threshold, to notice when the rank should grow.
_SHIFT = 0.6  # Of the squared threshold. Fitted to large planted slices.


@dataclass(frozen=True)
class Thresholded:
    slices: np.ndarray
    singular_values: np.ndarray
    subspaces: list[np.ndarray | None]  # Where the next call starts from, for each block.
    complete: bool  # False if a subspace may miss a singular value above the threshold.


def threshold_slices(
    slices: np.ndarray,
    threshold: float,
    subspaces: list[np.ndarray | None] | None,
    seed: int,
) -> Thresholded:
    """Shrink the singular values of each (n1, n2) slice by `threshold`, and stop at zero.

    One step of subspace iteration stands in for the SVD. It becomes exact as the input settles.
    """
    shrunk = np.empty(slices.shape, slices.dtype)
    wide, out = (slices.mT, shrunk.mT) if slices.shape[1] > slices.shape[2] else (slices, shrunk)
    step = max(1, _BLOCK_CELLS // wide[0].size)
    blocks = [slice(start, start + step) for start in range(0, len(wide), step)]
    starts = subspaces or [wide[block, :0] for block in blocks]
    tasks = [(wide[block], out[block], rows) for block, rows in zip(blocks, starts)]
    results = map_in_threads(lambda task: _threshold_block(threshold, seed, *task), tasks)
    values, subspaces, complete = map(list, zip(*results))
    return Thresholded(shrunk, _stack_padded(values), subspaces, all(complete))


def _threshold_block(
    threshold: float, seed: int, block: np.ndarray, out: np.ndarray, rows: Any
) -> tuple[np.ndarray, np.ndarray | None, bool]:
    """`rows` spans the leading right singular vectors. None asks for the whole space."""
    height = block.shape[1]
    if rows is not None and rows.shape[1] == 0:
        rows = _resize_subspace(rows, _OVERSAMPLING, height, seed)
    basis = None if rows is None else _compute_column_basis(block, rows, threshold)
    reduced = block if basis is None else _conjugate_transpose(basis) @ block
    squares, rotation = np.linalg.eigh(reduced @ _conjugate_transpose(reduced))
    values = np.sqrt(squares[:, ::-1].clip(0))
    rotation = rotation[:, :, ::-1]
    rank = int((values > threshold).sum(axis=1).max())
    complete = rank < values.shape[1] or basis is None
    width = rank + _OVERSAMPLING if complete else 2 * rank

    rotation = np.ascontiguousarray(rotation[:, :, :width])
    rows = _conjugate_transpose(rotation) @ reduced
    shrunk = (values[:, :rank] - threshold).clip(0)
    left = rotation[:, :, :rank] * (shrunk / (shrunk + threshold))[:, None]
    if basis is not None:
        left = basis @ left
    np.matmul(left, rows[:, :rank], out=out)
    return shrunk, _resize_subspace(rows, width, height, seed), complete


def _compute_column_basis(block: np.ndarray, rows: np.ndarray, threshold: float) -> np.ndarray:
    """Return an orthonormal basis for the image of `rows` after one shifted power step.

    The shift speeds up convergence, as many singular values cluster just below `threshold`.
    """
    columns = block @ _conjugate_transpose(rows)
    powered = block @ _conjugate_transpose(_conjugate_transpose(columns / threshold**2) @ block)
    return np.linalg.qr(powered - _SHIFT * columns)[0]


def _resize_subspace(rows: np.ndarray, width: int, height: int, seed: int) -> np.ndarray | None:
    """Add random directions up to `width`, unless that is the whole space."""
    if width >= height:
        return None
    if width == rows.shape[1]:
        return rows
    shape = len(rows), width - rows.shape[1], rows.shape[2]
    random_rows = np.random.default_rng([seed, width]).standard_normal(shape, np.float32)
    return np.concatenate([rows, random_rows], axis=1)


def _conjugate_transpose(matrices: np.ndarray) -> np.ndarray:
    return matrices.conj().mT


def _stack_padded(blocks: list[np.ndarray]) -> np.ndarray:
    """Stack matrices of singular values, filling the narrower ones with zeros."""
    stacked = np.zeros((sum(map(len, blocks)), max(block.shape[1] for block in blocks)))
    start = 0
    for block in blocks:
        stacked[start : start + len(block), : block.shape[1]] = block
        start += len(block)
    return stacked
