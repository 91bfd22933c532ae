"""Conversion of label columns to indices along the axes of a tensor.

An axis's categories end in None if its column had a missing label.
"""

from graphlib import CycleError, TopologicalSorter
from itertools import chain, pairwise
from typing import Any

import numpy as np

from sktcsc._one_bit.entries import find_sorted
from sktcsc._one_bit.inputs.columns import Column, find_indices, read_column


def match_labels(column: Column, categories: np.ndarray, had_zone: bool | None) -> np.ndarray:
    """Return the index in `categories` of each label and then of the missing label, or -1."""
    has_missing = categories[-1] is None
    known = read_categories(column.name, categories)
    missing = len(categories) - 1 if has_missing else -1
    if not (len(column.labels) and len(known.labels)):
        return np.append(np.full(len(column.labels), -1), missing)
    if column.kind != known.kind:
        raise TypeError(
            f"Column {column.name!r} of X holds {column.kind}, but held {known.kind} in fit: "
            f"{column.labels[-1]!r} and {known.labels[-1]!r}, for instance. Convert it to the "
            "same type, and drop rows with stray text."
        )
    if had_zone not in (None, column.has_zone):
        raise TypeError(
            f"Column {column.name!r} of X had {'a' if had_zone else 'no'} time zone in fit, and "
            f"now has {'none' if had_zone else 'one'}. Give both a zone, or neither."
        )
    if known.labels.dtype.kind == column.labels.dtype.kind == "f":  # 0.1 matches in any precision.
        dtype = min(known.labels.dtype, column.labels.dtype, key=lambda dtype: dtype.itemsize)
        with np.errstate(over="ignore"):
            known = known._replace(labels=known.labels.astype(dtype))
            column = column._replace(labels=column.labels.astype(dtype))
    # NumPy would compare integers of different kinds as floats.
    if known.labels.dtype == object or known.labels.dtype.kind != column.labels.dtype.kind:
        matches = find_indices(known.labels.tolist(), column.labels.tolist())
    else:
        order = np.argsort(known.labels, kind="stable")  # Linear time, if already sorted.
        matches = np.append(order, -1)[find_sorted(known.labels[order], column.labels)]
    return np.append(np.append(np.argsort(known.codes), -1)[matches], missing)


def merge_categories(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, Any] | None:
    """Return the union of two axes' labels and each axis's indices in it; None if types differ."""
    if first.dtype == second.dtype and np.array_equal(first, second):
        return first, (np.arange(len(first)),) * 2
    try:
        both = read_column(None, np.fromiter([*first, *second], object))
    except (TypeError, ValueError):
        return None
    categories = get_categories(both)
    sides = np.split(both.codes, [len(first)])
    order = _merge_orders(sides, len(categories), categories[-1] is None)
    return categories[order], [np.argsort(order)[side] for side in sides]


def _merge_orders(sides: list[np.ndarray], size: int, has_missing: bool) -> np.ndarray:
    """Return sorted order, unless ordered categoricals agree on another. None stays last."""
    if all((np.diff(side) > 0).all() for side in sides):
        return np.arange(size)
    sorter: TopologicalSorter[int] = TopologicalSorter({label: () for label in range(size)})
    for before, after in chain.from_iterable(pairwise(side.tolist()) for side in sides):
        sorter.add(after, before)
    if has_missing:
        sorter.add(size - 1, *range(size - 1))
    try:
        return np.fromiter(sorter.static_order(), np.intp)
    except CycleError:
        return np.arange(size)


def read_indices(columns: list[Column], shape: tuple[int, ...]) -> np.ndarray:
    """Return the (n_axes, n_rows) indices from columns that already hold indices."""
    if len(columns) != len(shape):
        raise ValueError(
            f"shape={shape} has {len(shape)} axes, but X has {len(columns)} columns. "
            "Give one column for each axis."
        )
    for axis, column in enumerate(columns):
        check_indices(column, axis, shape)
    return np.array([column.labels.astype(np.int32)[column.codes] for column in columns])


def check_indices(column: Column, axis: int, shape: tuple[int, ...]) -> None:
    """Raise unless `column` holds valid indices along `axis`."""
    size = shape[axis]
    invalid = column.labels
    if column.codes.max() == len(invalid):
        invalid = np.array([None])
    elif column.kind == "numbers":
        invalid = invalid[(invalid < 0) | (invalid >= size) | (invalid % 1 != 0)]
    if len(invalid):
        raise ValueError(
            f"With shape={shape}, column {column.name!r} of X must hold whole numbers from 0 "
            f"to {size - 1}, but it holds {invalid[:1].tolist()[0]!r}. Count indices from "
            "0, or leave `shape` out to treat the columns as labels."
        )


def get_categories(column: Column) -> np.ndarray:
    """Return the labels of `column`, followed by None if a row has none."""
    if column.codes.max() < len(column.labels):
        return column.labels
    return np.fromiter([*column.labels, None], object)


def read_categories(name: Any, categories: np.ndarray) -> Column:
    """Return a column with one row per category: the inverse of `get_categories`."""
    if categories[-1] is None:
        return read_column(name, categories)
    return Column(name, categories, np.arange(len(categories)))
