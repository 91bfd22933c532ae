"""DataFrames and Series of pandas, polars, Arrow and any other library that narwhals reads."""

import re
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sktcsc._inputs.adapters.base import Adapter, ReadOptions, get_dtype_limits
from sktcsc._inputs.adapters.column_replacement import replace_columns
from sktcsc._inputs.adapters.panel import InstanceAdapter, group_instance_rows
from sktcsc._inputs.arrays import describe_text, to_float_array
from sktcsc._inputs.time_axis import TimeAxis
from sktcsc._inputs.time_labels import (
    contains_dates,
    find_time_level,
    is_sampling_sequence,
    is_time_name,
)

_SERIES_COLUMN = "values"


class DataFrameAdapter(Adapter):
    """A table. As one sample, its rows are time steps and its columns are channels.

    The time labels are in the index or else in the first date column, or else in a numeric column
    that is named like time. Date and time columns are passed through unchanged.
    """

    def __init__(
        self, table: nw.DataFrame[Any] | nw.Series[Any], name: str, options: ReadOptions
    ) -> None:
        super().__init__(table.to_native(), name)
        self._is_series = isinstance(table, nw.Series)
        self._frame = (
            table.alias(_SERIES_COLUMN).to_frame() if isinstance(table, nw.Series) else table
        )
        self._dtypes = dict(self._frame.schema)
        _check_separator(self._frame)
        date_columns = [
            column
            for column, dtype in self._dtypes.items()
            if not dtype.is_numeric() and contains_dates(self._frame.get_column(column))
        ]
        self._value_columns = [column for column in self._dtypes if column not in date_columns]
        self.has_names = any(isinstance(column, str) for column in self._dtypes)
        self._instance_index: Any = None
        self._instance_rows: list[np.ndarray] = []
        self._time_labels: nw.Series[Any] | None = None
        self._series_rows: np.ndarray | slice = slice(None)
        if options.is_sample is not False:
            self._time_labels = self._find_time_labels(date_columns, options)
            if self._time_labels is not None:
                self._series_rows = self._find_series_rows(self._time_labels)
                self.time_axis = TimeAxis(self._time_labels[self._series_rows], -len(self.shape))
            self.is_sample = bool(options.is_sample or options.channel_names or self.time_axis)
        if self.is_sample and not self._is_series:
            self.channel_axis = -1
            self.channel_names = self._value_columns

    @property
    def shape(self) -> tuple[int, ...]:
        row_count = len(self._frame)
        return (row_count,) if self._is_series else (row_count, len(self._value_columns))

    def read_values(self, index: slice | None = None) -> np.ndarray:
        values = self._values if index is None else self._values[index]
        return values[:, 0] if self._is_series else values

    def wrap_values(self, values: np.ndarray) -> Any:
        """Unchanged columns keep their dtype. A batch is returned as an array."""
        if not self.is_sample:
            return values
        values = values.reshape(self._values.shape)
        frame = replace_columns(self._frame, self._value_columns, self._values, values)
        if self._is_series:
            return frame[_SERIES_COLUMN].alias(getattr(self.container, "name", "")).to_native()
        return frame.to_native()

    def read_regular_values(self, index: slice | None = None) -> np.ndarray:
        values = self.read_values(index)
        if not self.time_axis:
            return values
        return self.time_axis.insert_absent_rows(values[self._series_rows])

    def wrap_regular_values(self, values: np.ndarray) -> Any:
        if not self.time_axis:
            return self.wrap_values(values)
        rows = np.full(self.shape, np.nan, values.dtype)
        rows[self._series_rows] = self.time_axis.select_rows(values)
        return self.wrap_values(rows)

    def split_instances(self) -> list[Adapter]:
        return [
            InstanceAdapter(self, rows, f"Instance {index}")
            for index, rows in enumerate(self._instance_rows)
        ] or [self]

    def join_instances(self, results: list[Any]) -> Any:
        if not self._instance_rows:
            return results[0]
        row_order = np.argsort(np.concatenate(self._instance_rows))
        return self.wrap_values(np.concatenate(results)[row_order])

    def index_by_instance(self, rows: Any) -> Any:
        if not self._instance_rows:
            return rows
        return nw.get_native_namespace(self._frame).DataFrame(rows, self._instance_index.unique())

    def append_columns(self, result: Any, names: list[str], block: np.ndarray) -> Any:
        if not self.is_sample or self._is_series:
            return super().append_columns(result, names, block)
        frame = nw.from_native(result, eager_only=True)
        columns = nw.from_numpy(block, names, backend=frame.implementation).iter_columns()
        return frame.with_columns(columns).to_native()

    def get_dtype_range(self) -> tuple[np.ndarray, np.ndarray]:
        dtypes = (_to_numpy_dtype(self._dtypes[column]) for column in self._value_columns)
        lower, upper = np.transpose([get_dtype_limits(dtype) for dtype in dtypes])
        return lower, upper

    def align_mask(self, mask: Adapter) -> np.ndarray:
        is_missing = mask.read_mask()
        if not isinstance(mask, DataFrameAdapter):
            has_time_columns = not self._is_series and is_missing.shape == self._frame.shape
            indices = _look_up_labels(list(self._dtypes), self._value_columns, "column")
            return is_missing[:, indices] if has_time_columns else is_missing
        if not (self._is_series or mask._is_series):
            columns = _look_up_labels(mask._value_columns, self._value_columns, "column")
            is_missing = is_missing[:, columns]
        mask_labels = mask._get_row_labels()
        target_labels = self._get_row_labels()
        if mask_labels is None or target_labels is None:
            return is_missing
        return is_missing[_look_up_labels(mask_labels, target_labels, "row")]

    @cached_property
    def _values(self) -> np.ndarray:
        """The value columns, with shape (n_rows, n_columns)."""
        if not self._value_columns:
            raise ValueError("The table has no numeric column.")
        if all(self._dtypes[column].is_numeric() for column in self._value_columns):
            time_columns = self._dtypes.keys() - self._value_columns
            frame = self._frame.drop(time_columns) if time_columns else self._frame
            return to_float_array(frame.to_numpy())
        return np.column_stack([self._read_column(column) for column in self._value_columns])

    def _find_time_labels(
        self, date_columns: list[Any], options: ReadOptions
    ) -> nw.Series[Any] | None:
        """Return the time labels. Also record a panel's instances, and exclude a time column."""
        index: Any = nw.maybe_get_index(self._frame)
        levels = [] if index is None else list(map(index.get_level_values, range(index.nlevels)))
        if time_level := find_time_level(levels):
            position, labels = time_level
            if len(levels) > 1:
                self._instance_index = index.droplevel(position)
                self._instance_rows = group_instance_rows(self._instance_index)
            return labels
        if date_columns:
            return self._frame.get_column(date_columns[0])
        for column in self._value_columns if len(self._value_columns) > 1 else ():
            if is_time_name(column) and self._is_time_column(column, options.channel_names):
                self._value_columns.remove(column)
                return self._frame.get_column(column)
        return None

    def _find_series_rows(self, time_labels: nw.Series[Any]) -> np.ndarray | slice:
        """Exclude the rows without a time and without values, which empty lines in a file give."""
        if self._instance_rows or not time_labels.null_count():
            return slice(None)
        is_empty = time_labels.is_null().to_numpy() & np.isnan(self._values).all(axis=1)
        return np.flatnonzero(~is_empty)

    def _is_time_column(self, name: Any, fitted_channel_names: list[Any] | None) -> bool:
        if not self._dtypes[name].is_numeric():
            return False
        if fitted_channel_names:  # A few rows may be too few to tell.
            return name not in fitted_channel_names
        return is_sampling_sequence(self._read_column(name))

    def _read_column(self, name: Any) -> np.ndarray:
        column = self._frame.get_column(name)
        if column.dtype in (nw.String, nw.Categorical, nw.Enum) and not column.is_null().all():
            description = describe_text(column.drop_nulls().to_numpy())
            raise ValueError(f"Column {name!r} holds text or categories, {description}")
        return to_float_array(column.to_numpy(), f"Column {name!r}")

    def _get_row_labels(self) -> list[Any] | None:
        index = nw.maybe_get_index(self._frame)
        if self._time_labels is not None and getattr(index, "nlevels", 1) == 1:
            return self._time_labels.to_list()
        return None if index is None else index.to_list()


def _check_separator(frame: nw.DataFrame[Any]) -> None:
    """Raise if the table has one column, whose name is the whole header of a file."""
    if frame.shape[1] > 1:
        return
    for name in frame.columns or getattr(nw.maybe_get_index(frame), "names", []):
        if separator := re.search("[;\t]", str(name)):
            raise ValueError(
                f"The table has the single column {name!r}. Read the file with the separator "
                f"{separator[0]!r} and, if it has decimal commas, with decimal=','."
            )


def _to_numpy_dtype(dtype: nw.dtypes.DType) -> np.dtype:
    """Return the NumPy equivalent of a bool or integer dtype, and float64 for any other."""
    if dtype == nw.Boolean:
        return np.dtype(bool)
    has_equivalent = dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)
    return np.dtype(str(dtype).lower() if has_equivalent else float)


def _look_up_labels(mask_labels: list[Any], target_labels: list[Any], axis_name: str) -> Any:
    """Return the indexer that reorders `mask_labels` into `target_labels`."""
    if mask_labels == target_labels:
        return slice(None)
    indices = {label: index for index, label in enumerate(mask_labels)}
    for label in target_labels:
        if label not in indices or len(indices) < len(mask_labels):
            raise ValueError(
                f"The mask has no unique {axis_name} {label!r}, which X has. Give it the labels "
                "of X or, to apply it by position, pass mask.to_numpy()."
            )
    return [indices[label] for label in target_labels]
