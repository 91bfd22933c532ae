"""Operations on long arrays, split into chunks that run on threads.

Chunk boundaries depend only on the data, and partial sums are added in order, so results do not
depend on `n_jobs`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from itertools import pairwise
from operator import iadd
from typing import Any

import numpy as np

from sktcsc._utils.jit import jit_kernel
from sktcsc._utils.parallel import get_thread_count, parallel_map

_CHUNK_SIZE = 2**16  # Amortizes the dispatch to a thread, and fits in the cache.
_MAX_COPIES = 8
_n_workers = ContextVar("n_workers", default=1)


@contextmanager
def use_threads(n_jobs: int | None) -> Iterator[None]:
    """Let the chunked operations of the calling thread use `n_jobs` threads within the block."""
    token = _n_workers.set(get_thread_count(n_jobs))
    try:
        yield
    finally:
        _n_workers.reset(token)


def count_threads(size: int) -> int:
    """Return the number of threads that an operation on `size` elements can use."""
    return min(_n_workers.get(), _round_down_to_even(size // _CHUNK_SIZE))


def map_in_threads[T](function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """Return ``function(item)`` for each item. Idle threads also assist with nested calls."""
    return list(parallel_map(function, items, _n_workers.get(), shared_memory=True))


def map_chunks[T](
    function: Callable[..., T], arrays: Sequence[np.ndarray], *others: Any
) -> list[T]:
    """Return ``function(*chunks, *others)`` for each chunk of the last axis of `arrays`."""
    if (size := arrays[0].size) < 2 * _CHUNK_SIZE:
        return [function(*arrays, *others)]
    chunks = list(
        pairwise(_compute_boundaries(arrays[0].shape[-1], _round_down_to_even(size // _CHUNK_SIZE)))
    )
    return map_in_threads(lambda bounds: function(*_slice_arrays(arrays, *bounds), *others), chunks)


def scatter_add(
    add: Callable[..., None],
    zeros: Callable[[], np.ndarray],
    size: int,
    is_sorted: bool,
    arrays: Sequence[np.ndarray],
    *others: Any,
) -> np.ndarray:
    """Return `size` sums that ``add(sums, *chunks, *others)`` accumulates by `arrays[0]`.

    If that index `is_sorted`, chunks write to disjoint sums. Otherwise each has its own `zeros()`.
    """
    index = arrays[0]
    n_chunks = _round_down_to_even(min(len(index) // _CHUNK_SIZE, _MAX_COPIES))
    if is_sorted and n_chunks > 1:
        starts = np.searchsorted(
            index, index[_compute_boundaries(len(index), n_chunks)[:-1]]
        ).tolist()
        sums = zeros()
        chunks = list(pairwise(sorted({*starts, len(index)})))
        map_in_threads(lambda bounds: add(sums, *_slice_arrays(arrays, *bounds), *others), chunks)
        return sums

    def sum_chunk(bounds: tuple[int, int]) -> np.ndarray:
        add(sums := zeros(), *_slice_arrays(arrays, *bounds), *others)
        return sums

    # Bounds the cost of the copies.
    n_chunks = min(n_chunks, _round_down_to_even(len(index) // (16 * size)))
    return reduce(
        iadd, map_in_threads(sum_chunk, list(pairwise(_compute_boundaries(len(index), n_chunks))))
    )


def apply_ufunc_in_chunks(function: np.ufunc, *arrays: np.ndarray) -> np.ndarray:
    """``function(*arrays)``, for contiguous arrays of one shape and type."""
    result = np.empty_like(arrays[0])
    map_chunks(function, [array.reshape(-1) for array in (*arrays, result)])
    return result


def fill_in_chunks(array: np.ndarray, value: float) -> np.ndarray:
    """Fill `array` with `value`, and return it."""
    map_chunks(np.ndarray.fill, [array], value)
    return array


def compute_dot(first: np.ndarray, second: np.ndarray) -> float:
    return float(sum(map_chunks(np.dot, (first.reshape(-1), second.reshape(-1)))))


def take_entries(array: np.ndarray, index: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """``array.flat[index]``, with no check of the index."""
    values = np.empty(len(index), array.dtype) if out is None else out
    map_chunks(_take_entries, (index, values), array.reshape(-1))
    return values


def put_entries(array: np.ndarray, index: np.ndarray, values: np.ndarray) -> None:
    """``array.flat[index] = values``, for a contiguous array. Equal indices need equal values."""
    map_chunks(_put_entries, (index, values), array.reshape(-1))


@jit_kernel
def _take_entries(index: np.ndarray, values: np.ndarray, array: np.ndarray) -> None:
    for n in range(len(index)):
        values[n] = array[index[n]]


@jit_kernel
def _put_entries(index: np.ndarray, values: np.ndarray, array: np.ndarray) -> None:
    for n in range(len(index)):
        array[index[n]] = values[n]


def _round_down_to_even(n_chunks: int) -> int:
    return max(n_chunks - n_chunks % 2, 1)


def _compute_boundaries(length: int, n_chunks: int) -> list[int]:
    return [length * n // n_chunks for n in range(n_chunks + 1)]


def _slice_arrays(arrays: Sequence[np.ndarray], start: int, stop: int) -> list[np.ndarray]:
    return [array[..., start:stop] for array in arrays]
