"""How a fitted model reads columns: labels become indices, and measurements become quantiles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np

from sktcsc._one_bit.entries import Rows, check_shape_memory
from sktcsc._one_bit.inputs.columns import (
    Column,
    check_float_precision,
    get_axis,
    read_column,
    read_columns,
    read_series,
)
from sktcsc._one_bit.inputs.labels import (
    check_indices,
    match_labels,
    merge_categories,
    read_categories,
)
from sktcsc._one_bit.inputs.measurements import interpolate_quantiles
from sktcsc._one_bit.inputs.mismatches import warn_near_duplicates, warn_unknown_labels


class EncodedColumn(NamedTuple):
    """A sequence of labels or values on one axis."""

    indices: np.ndarray  # Into the axis's categories, or -1 for an unknown label.
    quantiles: np.ndarray | None  # Set if the axis is a measurement.

    def take(self, codes: np.ndarray) -> Self:
        quantiles = None if self.quantiles is None else self.quantiles[codes]
        return type(self)(self.indices[codes], quantiles)


def stack_columns(columns: Sequence[EncodedColumn]) -> Rows:
    """Combine one column per axis, all of one length."""
    quantiles = {
        axis: column.quantiles
        for axis, column in enumerate(columns)
        if column.quantiles is not None
    }
    return Rows(np.array([column.indices for column in columns], np.int32), quantiles)


@dataclass(frozen=True)
class Schema:
    """The columns seen in `fit`."""

    names: list[str]  # Empty unless all are strings.
    categories: list[np.ndarray]
    zones: Sequence[bool | None]  # Whether each column had a time zone; None if not recorded.
    shape: tuple[int, ...] | None  # Set if the columns hold indices.
    is_categorical: np.ndarray
    knots: dict[int, np.ndarray]  # For each measurement, (2, n_knots): values and quantiles.

    def get_axis(self, column: Any, parameter: str) -> int:
        return get_axis(column, self.names, len(self.categories), parameter)

    def get_label_axis(self, column: Any, parameter: str) -> int:
        axis = self.get_axis(column, parameter)
        if not self.is_categorical[axis]:
            reading = "a measurement" if axis in self.knots else "ignored, as its labels are unique"
            raise ValueError(
                f"{parameter} needs a column of labels, but {column!r} is {reading}. List it "
                "in categorical_features."
            )
        return axis

    def get_name(self, axis: int) -> str | int:
        return self.names[axis] if self.names else axis

    def check_tensor_axes(self, names: list[str], n_axes: int) -> None:
        """Raise unless a further tensor has the axes of the fit, in their order."""
        if n_axes != len(self.categories) or (names and self.names and names != self.names):
            expected = self.names or len(self.categories)
            raise ValueError(f"X has the axes {names or n_axes}, but fit saw {expected}.")

    def encode_columns(self, columns: Mapping[int, Column]) -> dict[int, EncodedColumn]:
        """Encode the column of each axis, and warn if its labels seem not to match the fit's."""
        encoded = {}
        unknown = []
        for axis, column in columns.items():
            by_label = self._encode_labels(axis, column)
            encoded[axis] = by_label.take(column.codes)
            unknown_labels = column.labels[by_label.indices[:-1] < 0]
            if len(unknown_labels) and axis not in self.knots:
                is_unknown = encoded[axis].indices < 0
                unknown.append((column.name, unknown_labels, self.categories[axis], is_unknown))
        if unknown:
            warn_unknown_labels(*zip(*unknown))
        return encoded

    def encode_rows(self, columns: list[Column]) -> Rows:
        """Encode one column per axis."""
        return stack_columns(list(self.encode_columns(dict(enumerate(columns))).values()))

    def encode_other_columns(self, X: Any, axis: int) -> dict[int, EncodedColumn]:
        """Encode a table of all the columns but `axis`. Named columns may be in any order."""
        axes = [other for other in range(len(self.categories)) if other != axis]
        if np.isscalar(X):
            raise TypeError(f"X needs a row for each query. For one label, pass [{X!r}].")
        table = nw.from_native(X, pass_through=True, allow_series=True)
        if isinstance(table, nw.Series):
            columns = [read_series(table)]
        elif isinstance(table, nw.DataFrame | nw.LazyFrame) or np.ndim(X) != 1:
            columns = read_columns(X)
        else:
            columns = read_columns(_convert_to_vector(X)[:, None])

        by_name = {column.name: column for column in columns}
        if self.names and all(isinstance(name, str) and name for name in by_name):
            if absent := [self.names[other] for other in axes if self.names[other] not in by_name]:
                raise ValueError(f"X lacks the columns {absent}; it has {list(by_name)}.")
            columns = [by_name[self.names[other]] for other in axes]
        elif len(columns) == len(self.categories):
            del columns[axis]
        elif len(columns) != len(axes):
            raise ValueError(f"X needs the {len(axes)} other columns; it has {len(columns)}.")
        return self.encode_columns(dict(zip(axes, columns)))

    def encode_axis(self, axis: int) -> EncodedColumn:
        """Encode all the categories of `axis`."""
        quantiles = None
        if axis in self.knots:
            column = read_categories(axis, self.categories[axis])
            quantiles = interpolate_quantiles(column, self.knots[axis])[column.codes]
        return EncodedColumn(np.arange(len(self.categories[axis]), dtype=np.int32), quantiles)

    def resolve_selection(self, at: Any) -> dict[int, Any]:
        """Return the dict `at` with axes as its keys."""
        if not isinstance(at, Mapping):
            raise TypeError(f"at must be a dict from columns to labels; got {at!r}.")
        selection = {self.get_axis(name, "at"): labels for name, labels in at.items()}
        if len(selection) < len(at):
            raise ValueError(f"at names a column twice: {list(at)}.")
        return selection

    def encode_selection(self, axis: int, labels: Any) -> EncodedColumn:
        """Encode one label or a list of them, given as in X or as in `categories`."""
        name = self.get_name(axis)
        if np.ndim(labels) > 1 or np.size(labels) == 0:
            raise ValueError(f"at takes a label or a non-empty list for {name!r}; got {labels!r}.")
        series = nw.from_native(labels, pass_through=True, series_only=True)
        if isinstance(series, nw.Series):
            column = read_series(series)._replace(name=name)
        else:
            values = _convert_to_vector(labels if np.ndim(labels) else [labels])
            column = read_column(name, values)
            if any(isinstance(value, np.datetime64) for value in values):  # Categories are in UTC.
                column = column._replace(has_zone=bool(self.zones[axis]))
        return self.encode_columns({axis: column})[axis]

    def add_labels(
        self, columns: list[Column], shared_axes: Sequence[int]
    ) -> tuple[Self, list[np.ndarray]]:
        """Add the unknown labels of `columns`. The `shared_axes` get the same labels.

        Returns the new schema and, for each axis, the increasing new index of each old label.
        """
        categories = list(self.categories)
        index_maps = [np.arange(len(labels)) for labels in categories]
        for axis in np.flatnonzero(self.is_categorical).tolist() if self.shape is None else []:
            column = columns[axis]
            used = np.unique(column.codes)
            new = used[match_labels(column, categories[axis], self.zones[axis])[used] < 0]
            if len(new) == 0:
                continue
            new_labels = np.fromiter([*column.labels, None], object)[new]
            warn_near_duplicates(column.name, new_labels, categories[axis])
            if not (merged := merge_categories(categories[axis], new_labels)):
                raise TypeError(f"Column {column.name!r} of X holds labels of a new type.")
            for updated_axis in shared_axes if axis in shared_axes else [axis]:
                categories[updated_axis] = merged[0]
                index_maps[updated_axis] = merged[1][0][index_maps[updated_axis]]
        return replace(self, categories=categories), index_maps

    def grow_shape(self, columns: list[Column], shape: Any, shared_axes: Sequence[int]) -> Self:
        """Extend the axes of a model of indices to those in `columns`, and to any `shape`."""
        sizes = [len(labels) for labels in self.categories]
        if shape and np.less(shape, sizes).any():
            raise ValueError(
                f"X has shape {shape}, but the model has {tuple(sizes)}. Each index keeps its "
                "meaning, so pass a tensor of at least that shape, with new slices after the old."
            )
        for axis, column in enumerate(columns):
            if len(column.labels) and column.kind == "numbers":
                size = shape[axis] if shape else int(column.labels.max()) + 1
                for grown_axis in shared_axes if axis in shared_axes else [axis]:
                    sizes[grown_axis] = max(sizes[grown_axis], size)
        check_shape_memory(tuple(sizes), "Number the new indices consecutively after the old.")
        return replace(self, categories=list(map(np.arange, sizes)), shape=tuple(sizes))

    def _encode_labels(self, axis: int, column: Column) -> EncodedColumn:
        """Encode each distinct label of `column`, and then the missing label."""
        if self.shape is not None:
            check_indices(column, axis, self.shape)
            indices = np.append(column.labels, -1)
        elif self.is_categorical[axis]:
            check_float_precision(column)
            indices = match_labels(column, self.categories[axis], self.zones[axis])
        else:
            indices = np.zeros(len(column.labels) + 1)  # No term depends on this index.
        quantiles = interpolate_quantiles(column, self.knots[axis]) if axis in self.knots else None
        return EncodedColumn(indices.astype(np.int32), quantiles)


def _convert_to_vector(labels: Any) -> np.ndarray:
    """Return a sequence of labels as an array, with no conversion to a common type."""
    if isinstance(labels, np.ndarray):
        return labels
    is_arrow_array = hasattr(labels, "to_pylist")  # Iteration would give Arrow's scalars.
    return np.fromiter(labels.to_pylist() if is_arrow_array else labels, object)
