"""Observations reduced to sorted, distinct cells with a weight for each class."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from sktcsc._one_bit.chunked_operations import (
    map_chunks,
    map_in_threads,
    put_entries,
    scatter_add,
    take_entries,
)
from sktcsc._utils.checks import check_memory, check_number
from sktcsc._utils.jit import jit_kernel

Axes = tuple[int, ...]
Basis = tuple[tuple[int, int], ...]  # A product of polynomials, each as (axis, degree).

MIN_COUNT_PER_LABEL = 3  # Observations, on average. A column of IDs or of raw times has fewer.


class Rows(NamedTuple):
    """Encoded rows of a table."""

    indices: np.ndarray  # (n_axes, n_rows): into each axis's categories, or -1 if unknown
    quantiles: dict[int, np.ndarray]  # For each measurement's axis, (n_rows,); NaN if missing.

    def take(self, selection: np.ndarray | slice) -> "Rows":
        quantiles = {axis: values[selection] for axis, values in self.quantiles.items()}
        return Rows(self.indices[:, selection], quantiles)


@dataclass(frozen=True, eq=False)
class Grouping:
    """Rows, grouped by their labels on some of the axes."""

    axes: Axes
    labels: np.ndarray  # (len(axes), n_groups), sorted
    index: np.ndarray  # (n_rows,): the group of each row
    basis: Basis = ()
    multipliers: np.ndarray | None = None  # (n_rows,): `basis` at each row, if it is not empty

    def __len__(self) -> int:
        return self.labels.shape[1]

    def find_representatives(self) -> np.ndarray:
        """Return one row of each group."""
        representatives = np.empty(len(self), np.intp)
        representatives[self.index] = np.arange(len(self.index))
        return representatives

    @cached_property
    def is_sorted(self) -> bool:
        return bool((self.index[1:] >= self.index[:-1]).all())

    def sum(self, per_row: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
        """Return the sum of the (n_rows,) array `per_row` in each group."""
        if len(self) == len(self.index):  # One row each, so threads need no copies.
            put_entries(sums := np.empty(len(self), dtype), self.index, per_row)
            return sums
        return self.scatter_add(_sum_by_index, partial(np.zeros, len(self), dtype), [per_row])

    def multiply(self, per_row: np.ndarray, power: int = 1) -> np.ndarray:
        """Return `per_row` times the `power` of the multipliers, if there are any."""
        return per_row if self.multipliers is None else per_row * self.multipliers**power

    def scatter_add(
        self, add: Any, zeros: Any, per_row: list[np.ndarray], *others: Any
    ) -> np.ndarray:
        """Return one sum per group, accumulated by ``add(sums, index, *per_row, *others)``."""
        return scatter_add(add, zeros, len(self), self.is_sorted, (self.index, *per_row), *others)


class GroupedValues(NamedTuple):
    """A value for each group, multiplied by `scales` if they are given."""

    grouping: Grouping
    values: np.ndarray
    scales: np.ndarray | None = None


def add_grouped_values(per_row: np.ndarray, contributions: Sequence[GroupedValues]) -> np.ndarray:
    """Add each row's group values to `per_row` in place, and return it."""

    def add(chunk: np.ndarray, *indices: np.ndarray) -> None:
        for index, (_, values, scales) in zip(indices, offsets):
            _add_by_index(chunk, index, values, scales)

    offsets = [contribution for contribution in contributions if not contribution.grouping.basis]
    map_chunks(add, [per_row, *(grouping.index for grouping, *_ in offsets)])
    for grouping, values, _ in contributions:
        if grouping.multipliers is not None:
            map_chunks(_add_products, [per_row, grouping.index, grouping.multipliers], values)
    return per_row


@dataclass(frozen=True, eq=False)
class Entries:
    """The observed cells of a tensor."""

    n_labels: tuple[int, ...]
    order: Axes  # The axes, longest first, whatever the order of the columns.
    labels: np.ndarray  # (n_axes, n_entries): the index on each axis
    weights: np.ndarray  # (2, n_entries): of "yes" and of "no", in the solvers' precision
    counts: np.ndarray  # (n_entries,): the number of independent observations
    label_axes: Axes  # In `order`, without measurements and without duplicates of another axis.
    quantiles: dict[int, np.ndarray]  # As in `Rows`.

    def __len__(self) -> int:
        return self.labels.shape[1]

    @cached_property
    def _groupings(self) -> dict[Axes, Grouping]:
        return {}

    def sort_axes(self, axes: Iterable[int]) -> Axes:
        """Return `axes` sorted by `order`, so that a fit does not depend on the column order."""
        return tuple(filter(set(axes).__contains__, self.order))

    def get_grouping(self, axes: Axes, stores: bool = True) -> Grouping:
        """Return the grouping of the entries by `axes`, and cache it if `stores` is true."""
        grouping = self._groupings.get(axes) or group_rows(self.labels, self.n_labels, axes)
        return self._groupings.setdefault(axes, grouping) if stores else grouping

    def get_groupings(self, all_axes: list[Axes]) -> list[Grouping]:
        map_in_threads(
            self.get_grouping, [axes for axes in all_axes if axes not in self._groupings]
        )
        return list(map(self.get_grouping, all_axes))


def check_shape(shape: Any) -> tuple[int, ...]:
    """Raise unless `shape` is that of a tensor, and return it as plain integers."""
    if np.ndim(shape) != 1 or len(shape) < 2:
        raise ValueError(f"shape must hold two or more sizes; got {shape!r}.")
    for size in shape:
        check_number("Each size in shape", size, integer=True, positive=True)
    return tuple(map(int, shape))


def check_shape_memory(shape: tuple[int, ...], alternative: str) -> None:
    """Raise if the arrays with an element per index of `shape` exceed the memory."""
    check_memory(400.0 * sum(shape), f"shape={shape}", alternative)


def group_rows(labels: np.ndarray, n_labels: Sequence[int], axes: Axes) -> Grouping:
    """Group the columns of the (n_axes, n_rows) `labels` that agree on `axes`."""
    if not axes:
        return Grouping((), np.zeros((0, 1), labels.dtype), np.zeros(labels.shape[1], np.uint32))
    keys = labels[axes[0]]
    key_range = n_labels[axes[0]]
    for axis in axes[1:]:
        if key_range * n_labels[axis] > 2**62:
            representatives, keys = _rank_keys(keys)
            key_range = len(representatives)
        key_range *= n_labels[axis]
        extended_keys = np.empty(len(keys), np.int32 if key_range < 2**31 else np.int64)
        map_chunks(_append_digit, (extended_keys, keys, labels[axis]), n_labels[axis])
        keys = extended_keys
    representatives, index = _rank_keys(keys)
    if len(axes) == 1 and len(representatives) == key_range:  # Avoids a copy of the labels.
        index = labels[axes[0]].astype(np.int32, copy=False)
    group_labels = np.empty((len(axes), len(representatives)), labels.dtype)
    for axis, row in zip(axes, group_labels):
        take_entries(labels[axis], representatives, row)
    return Grouping(axes, group_labels, index.view(np.uint32))  # Unsigned indices are faster.


def find_unique(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `np.unique` with its inverse, faster for integers."""
    if values.dtype.kind != "i":
        return np.unique(values, return_inverse=True)
    representatives, index = _rank_keys(
        values if values.dtype == np.int32 else values.astype(np.int64, copy=False)
    )
    return values[representatives], index


def _rank_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of one occurrence of each distinct key, ascending, and each key's rank."""
    min_key = int(keys.min())
    max_key = int(keys.max())
    n_bits = len(keys).bit_length()
    ranks = np.empty(len(keys), np.int32)
    if max_key - min_key < len(keys):
        return _rank_by_table(
            keys, min_key, np.full(max_key - min_key + 1, -1, np.int32), ranks
        ), ranks
    if (max_key - min_key) >> (63 - n_bits):
        _, representatives, ranks[:] = np.unique(keys, return_index=True, return_inverse=True)
        return representatives, ranks
    # Sorting keys with their index in the low bits is several times faster than argsort.
    packed = np.empty(len(keys), np.int64)
    _append_positions(packed, keys, min_key, n_bits)
    packed.sort()
    return _rank_sorted(packed, n_bits, ranks), ranks


def find_sorted(known: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the index of each value in the sorted array `known`, or -1."""
    indices = np.searchsorted(known, values).clip(max=len(known) - 1)
    return np.where(known[indices] == values, indices, -1)


def find_cells(known: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Return the index of each column of `cells` among the sorted columns of `known`, or -1."""
    if len(known) == 0:  # The only cell of no axes.
        return np.zeros(cells.shape[1], np.intp)
    # An unknown label is -1.
    sizes = np.maximum(known.max(axis=1), cells.max(axis=1, initial=0)).astype(np.int64) + 2
    if math.prod(sizes.tolist()) < 2**62:
        return find_sorted(*(np.ravel_multi_index(array + 1, sizes) for array in (known, cells)))
    index = group_rows(
        np.hstack([known, cells]) + 1, sizes.tolist(), tuple(range(len(sizes)))
    ).index
    return find_sorted(*np.split(index, [known.shape[1]]))


def compute_tube_indices(
    tube_labels: np.ndarray, tube_shape: tuple[int, ...], combinations: np.ndarray | None
) -> np.ndarray:
    """Return flat tube indices for the (n_tube_axes, n_rows) `tube_labels`.

    A label of -1 wraps to the last index of its axis. A combination that is not in `combinations`
    gets -1.
    """
    if len(tube_labels) == 0:
        return np.zeros(tube_labels.shape[1], np.int32)
    if combinations is None:
        return np.ravel_multi_index(tuple(tube_labels), tube_shape, mode="wrap")
    return find_cells(combinations.T, tube_labels)


@jit_kernel
def _add_by_index(out: np.ndarray, index: np.ndarray, values: np.ndarray, scales: Any) -> None:
    for n in range(len(out)):
        out[n] += values[index[n]] if scales is None else values[index[n]] * scales[index[n]]


@jit_kernel
def _add_products(out: np.ndarray, index: np.ndarray, multipliers: Any, values: np.ndarray) -> None:
    for n in range(len(out)):
        out[n] += values[index[n]] * multipliers[n]


@jit_kernel
def _sum_by_index(sums: np.ndarray, index: np.ndarray, values: np.ndarray) -> None:
    for n in range(len(values)):
        sums[index[n]] += values[n]


@jit_kernel
def _append_digit(out: np.ndarray, keys: np.ndarray, digits: np.ndarray, base: int) -> None:
    for n in range(len(keys)):
        out[n] = keys[n] * base + digits[n]


@jit_kernel
def _append_positions(out: np.ndarray, keys: np.ndarray, min_key: int, n_bits: int) -> None:
    for n in range(len(keys)):
        out[n] = (keys[n] - min_key) << n_bits | n


@jit_kernel
def _rank_sorted(keys: np.ndarray, n_bits: int, ranks: np.ndarray) -> np.ndarray:
    representatives = np.empty_like(ranks)
    rank = -1
    last = -1
    for key in keys:
        rank += key >> n_bits != last
        last = key >> n_bits
        representatives[rank] = key - (last << n_bits)
        ranks[representatives[rank]] = rank
    return representatives[: rank + 1]


@jit_kernel
def _rank_by_table(keys: np.ndarray, min_key: int, table: np.ndarray, ranks: np.ndarray) -> Any:
    for n in range(len(keys)):
        table[keys[n] - min_key] = n
    representatives = np.empty_like(table)
    rank = 0
    for key in range(len(table)):
        representatives[rank] = table[key]
        table[key] = rank
        rank += representatives[rank] >= 0
    for n in range(len(keys)):
        ranks[n] = table[keys[n] - min_key]
    return representatives[:rank]
