"""Copying a DataFrame with new values in some of its columns."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

_MAX_EXACT_INTEGER = 2**53  # Of float64.


def replace_columns(
    frame: nw.DataFrame[Any], names: list[Any], old_values: np.ndarray, new_values: np.ndarray
) -> nw.DataFrame[Any]:
    """Return a copy of `frame` in which the columns that changed hold `new_values`.

    Parameters
    ----------
    frame : narwhals DataFrame
        The original table.
    names : list
        The columns of `frame` that the arrays represent.
    old_values, new_values : ndarray of shape (n_rows, len(names))
        Floats, with NaN for missing entries.
    """
    is_unchanged = (new_values == old_values) | (np.isnan(new_values) & np.isnan(old_values))
    changed_indices = np.flatnonzero(~is_unchanged.all(axis=0))
    if not len(changed_indices):
        return frame.clone()
    may_be_rounded = (is_unchanged & (abs(old_values) >= _MAX_EXACT_INTEGER)).any(axis=0)
    integer_columns = {}
    for index in changed_indices[may_be_rounded[changed_indices]]:
        column = frame.get_column(names[index])
        if column.dtype in (nw.Int64, nw.UInt64):
            integers = _merge_integers(column, new_values[:, index], is_unchanged[:, index])
            integer_columns[names[index]] = integers, column.dtype

    # The columns are replaced in one block, since a loop is slow on wide frames.
    changed_names = [names[index] for index in changed_indices]
    block = new_values[:, changed_indices]
    backend = frame.implementation
    if backend.is_pandas_like():
        native = frame.to_native()
        library = nw.get_native_namespace(frame)
        replaced = library.DataFrame(block, native.index, changed_names)
        for name, (integers, dtype) in integer_columns.items():
            replaced[name] = library.array(integers, str(dtype))
        joined = library.concat([native.drop(columns=changed_names), replaced], axis=1)
        return nw.from_native(joined.reindex(columns=native.columns).__finalize__(native))
    replaced = nw.from_numpy(block, changed_names, backend=backend)
    # In polars and Arrow, null is missing and NaN is a value.
    replaced = replaced.select(nw.all().fill_nan(None)).with_columns(
        nw.new_series(name, integers, dtype, backend=backend)
        for name, (integers, dtype) in integer_columns.items()
    )
    unchanged = [frame.drop(changed_names)] if len(changed_names) < frame.shape[1] else []
    return nw.concat([*unchanged, replaced], how="horizontal")[:, frame.columns]


def _merge_integers(
    column: nw.Series[Any], new_values: np.ndarray, is_unchanged: np.ndarray
) -> list[int | None]:
    """Return the exact entries of a 64-bit `column` where unchanged, and else `new_values`."""
    limits = np.iinfo(np.int64 if column.dtype == nw.Int64 else np.uint64)
    integers = column.to_list()
    for row in np.flatnonzero(~is_unchanged | np.isnan(new_values)):
        value = new_values[row]
        integers[row] = None if np.isnan(value) else min(max(round(value), limits.min), limits.max)
    return integers
