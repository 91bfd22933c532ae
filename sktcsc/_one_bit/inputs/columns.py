"""Conversion of any table to columns of labels."""

import datetime
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from itertools import repeat
from numbers import Integral, Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_array

from sktcsc._one_bit.entries import find_unique

_KINDS = dict.fromkeys("biuf", "numbers") | {"M": "dates", "m": "durations"}


class Column(NamedTuple):
    """The distinct labels of one column in axis order, and each row's index among them."""

    name: Any
    labels: np.ndarray
    codes: np.ndarray  # A missing label comes after all the others.
    has_zone: bool = False  # Such times are held in UTC.
    is_categorical: bool = False  # Whether the table declares it so.

    @property
    def kind(self) -> str:
        if self.labels.dtype != object:
            return _KINDS[self.labels.dtype.kind]
        if isinstance(first := self.labels[0], Real | Decimal):
            return "numbers"
        return "strings" if isinstance(first, str) else f"{type(first).__name__} objects"

    def select_rows(self, mask: np.ndarray) -> "Column":
        """Return the rows in `mask`, with only the labels that they use."""
        used, codes = find_unique(self.codes[mask])
        return self._replace(labels=self.labels[used[used < len(self.labels)]], codes=codes)


def check_container(X: Any) -> None:
    """Raise unless `X` is an array, a list of rows or a table in memory."""
    table = nw.from_native(X, pass_through=True)
    if isinstance(table, nw.LazyFrame):
        raise TypeError("X is a lazy table. Pass its rows, as with `X.collect()`.")
    is_array = hasattr(X, "__array__") or issparse(X)
    is_sequence = isinstance(X, Sequence) and not isinstance(X, str | bytes)
    if not (is_array or is_sequence or isinstance(table, nw.DataFrame)):
        raise TypeError(
            f"X must be a table, an array or a list of rows; got a {type(X).__name__} object. "
            "Pass the rows themselves, as in `table[['user', 'item']]`."
        )


def read_columns(X: Any) -> list[Column]:
    """Read an array, a list of rows or a table, one column at a time to keep their types."""
    check_container(X)
    table = nw.from_native(X, pass_through=True)
    if isinstance(table, nw.DataFrame):
        if 0 in table.shape:
            raise ValueError(f"X has shape {table.shape}, and needs a row for each observed entry.")
        return list(map(read_series, table.iter_columns()))
    rows = np.array(X, dtype=object) if isinstance(X, list | tuple) else X
    rows = check_array(rows, dtype=None, ensure_all_finite=False)
    missing_mask = np.broadcast_to(np.ma.getmask(X), rows.shape).T
    return [
        read_column(n, values[~missing_mask[n]], missing_mask[n]) for n, values in enumerate(rows.T)
    ]


def read_column(name: Any, values: np.ndarray, missing_mask: np.ndarray | None = None) -> Column:
    """Encode `values`, which belong to the rows where `missing_mask` is false."""
    if values.dtype.kind in _KINDS and len(values):
        labels, codes = find_unique(values)
        column = Column(name, labels[labels == labels], codes)  # NaN and NaT sort last.
    else:
        column = _read_objects(name, values.tolist())
    labels = column.labels
    if labels.dtype.kind == "f" and np.isinf(labels).any():
        raise ValueError(f"Column {name!r} of X holds inf. Mark a missing label with NaN or None.")
    if missing_mask is None or not missing_mask.any():
        return column
    codes = np.full(len(missing_mask), len(labels))
    codes[~missing_mask] = column.codes
    return column._replace(codes=codes)


def check_float_precision(column: Column) -> None:
    """Raise if the labels of `column` are floats too large to represent every integer."""
    labels = column.labels
    if labels.dtype.kind == "f" and (np.abs(labels) >= 2 / np.finfo(labels.dtype).eps).any():
        raise ValueError(
            f"Column {column.name!r} of X holds {labels.dtype} labels up to "
            f"{np.abs(labels).max():g}, where rounding merges adjacent IDs. Read the column as "
            "integers or strings or, if it is a measurement, omit it from categorical_features."
        )


def get_axis(column: Any, names: list[str], n_axes: int, parameter: str) -> int:
    """Return the axis for a column's name or number."""
    if isinstance(column, str) and column in names:
        return names.index(column)
    if isinstance(column, Integral) and -n_axes <= int(column) < n_axes:
        return int(column) % n_axes
    choices = f"one of {names}, or " * bool(names) + f"a number from 0 to {n_axes - 1}"
    raise ValueError(f"{parameter} names the column {column!r}. A column is {choices}.")


def find_indices(known: list[Any], values: list[Any]) -> np.ndarray:
    """Return the index of each value in `known`, or -1."""
    index = dict(zip(known, range(len(known))))
    return np.fromiter(map(index.get, values, repeat(-1)), np.intp, len(values))


def read_series(series: Any) -> Column:
    """Read a narwhals series. An ordered categorical keeps its order."""
    is_wrapped = hasattr(getattr(series.to_native(), "dtype", None), "pyarrow_dtype")
    if is_wrapped and series.dtype == nw.Categorical:
        # narwhals cannot tell the order of an Arrow dictionary inside pandas.
        series = nw.from_native(series.to_frame().to_arrow())[:, 0].alias(series.name)
    is_null = series.is_null().to_numpy()
    present = series.drop_nulls() if is_null.any() else series  # Or integers would become floats.
    column = read_column(series.name, present.to_numpy(), is_null)
    column = column._replace(is_categorical=series.dtype in (nw.Categorical, nw.Enum))
    if getattr(series.dtype, "time_zone", None):
        return column._replace(has_zone=True)
    if not (len(column.labels) and nw.is_ordered_categorical(series)):
        return column
    categories = read_column(series.name, series.cat.get_categories().to_numpy())
    in_order = np.fromiter([*categories.labels.astype(object), None], object)[
        categories.codes
    ].tolist()
    order = np.argsort(-find_indices(in_order[::-1], column.labels.astype(object).tolist()))
    codes = np.append(np.argsort(order), len(order))[column.codes]
    return column._replace(labels=column.labels[order], codes=codes)


def _read_objects(name: Any, values: list[Any]) -> Column:
    """Hash the rows and sort only the distinct labels: comparing Python objects is slow."""
    try:
        unique = list(set(values))
        normalized = list(map(_normalize_label, unique))
        labels = sorted(set(normalized) - {None})
    except TypeError as error:
        types = sorted({type(value).__name__ for value in values})
        raise TypeError(
            f"Column {name!r} of X holds labels of types {types}. Within a column, each label "
            "argument must be a string, or each a number, or each a date. Convert the column "
            "to one type, with .astype(str) for instance."
        ) from error
    codes = find_indices([*labels, None], normalized)[find_indices(unique, values)]
    has_zone = bool(labels and getattr(labels[0], "tzinfo", None))
    if has_zone:
        labels = [time.astimezone(datetime.UTC).replace(tzinfo=None) for time in labels]
    return Column(name, _convert_to_array(labels), codes, has_zone)


def _normalize_label(label: Any) -> Any:
    """Strip a string and normalize its Unicode form. Return None for a missing label."""
    if isinstance(label, str):
        return unicodedata.normalize("NFC", label).strip() or None
    equals_itself = label == label  # Neither NaN, NaT nor pandas.NA does.
    return label if isinstance(equals_itself, bool | np.bool_) and equals_itself else None


def _convert_to_array(labels: list[Any]) -> np.ndarray:
    """Give numbers and dates their NumPy type, so that they match however they were held."""
    if labels and isinstance(labels[0], Real | np.bool_ | np.datetime64 | np.timedelta64):
        typed = np.array(labels)
        if typed.dtype.kind != "f" or typed.tolist() == labels:  # Huge integers must not merge.
            return typed
    elif labels and isinstance(labels[0], datetime.date):
        return np.array(labels, "datetime64[us]")
    elif labels and isinstance(labels[0], datetime.timedelta):
        return np.array(labels, "timedelta64[us]")
    return np.fromiter(labels, object)
