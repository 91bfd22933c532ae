"""Conversion of the arguments of `fit` to rows of indices, classes and weights."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from sktcsc._one_bit.entries import Rows, check_shape
from sktcsc._one_bit.inputs import dense, measurements, targets
from sktcsc._one_bit.inputs.columns import (
    Column,
    check_container,
    check_float_precision,
    read_columns,
)
from sktcsc._one_bit.inputs.labels import get_categories, read_indices
from sktcsc._one_bit.inputs.mismatches import warn_near_duplicates
from sktcsc._one_bit.inputs.schema import Schema


class Table(NamedTuple):
    """Any accepted input as columns, with a class and a weight per row."""

    columns: list[Column]
    y: np.ndarray | None  # None if all rows are facts.
    weights: np.ndarray
    shape: tuple[int, ...] | None  # Set if the columns hold indices.
    is_tensor: bool  # Whether X was a whole tensor, and not rows.

    @property
    def names(self) -> list[str]:
        """The column names if all are strings, and otherwise an empty list."""
        names = [column.name for column in self.columns]
        return names if all(isinstance(name, str) for name in names) else []


class Observations(NamedTuple):
    """The rows of positive weight, encoded by `schema`."""

    schema: Schema
    rows: Rows
    is_yes: np.ndarray
    weights: np.ndarray
    keeps_empty_slices: bool


def read_table(
    X: Any,
    y: Any,
    sample_weight: Any,
    shape: Any,
    is_positive_only: bool,
    n_axes: int | None = None,
) -> Table:
    """Read rows with their classes or, if `y` is None, possibly a whole tensor.

    `n_axes` is that of the fitted model, if `X` is a further batch.
    """
    check_container(X)
    shape = None if shape is None else check_shape(shape)
    if issparse(X) and is_positive_only and y is not None:
        raise ValueError("A sparse X is the matrix of facts itself, so y must be omitted.")
    if y is None and (issparse(X) or not is_positive_only or dense.is_indicator_tensor(X, n_axes)):
        min_class_count = 1 if is_positive_only or n_axes else 2
        return _read_tensor(X, sample_weight, shape, is_positive_only, min_class_count)
    columns = read_columns(X)
    n_rows = len(columns[0].codes)
    y = None if y is None else targets.read_targets(y, n_rows)
    return Table(columns, y, targets.read_weights(sample_weight, n_rows), shape, is_tensor=False)


def find_classes(table: Table, is_positive_only: bool) -> np.ndarray:
    """Return the negative and the positive class."""
    if table.y is None:
        return np.array([False, True])
    y = table.y[table.weights > 0]
    return targets.find_fact_classes(y) if is_positive_only else targets.find_binary_classes(y)


def encode_table(table: Table, classes: np.ndarray, parameters: Mapping[str, Any]) -> Observations:
    """Find each column's labels or quantiles, from the rows of positive weight."""
    if len(table.columns) < 2:
        raise ValueError("X needs a column for each of two or more axes; got n_features = 1.")
    kept_mask = table.weights > 0
    weights = table.weights[kept_mask]
    is_yes = kept_mask[kept_mask] if table.y is None else table.y[kept_mask] == classes[1]
    zones = [column.has_zone for column in table.columns]
    has_fixed_axes = table.is_tensor or table.shape is not None
    is_categorical = np.ones(len(zones), bool)
    knots: dict[int, np.ndarray] = {}

    if has_fixed_axes and not _is_from_dtype(parameters["categorical_features"]):
        selection = parameters["categorical_features"]
        if not measurements.find_categorical_columns(selection, table.columns, table.names).all():
            raise ValueError(
                "With `shape` or a whole tensor, every axis holds labels. Leave "
                "categorical_features out."
            )
    if table.shape is not None:
        indices = np.compress(kept_mask, read_indices(table.columns, table.shape), axis=1)
        categories = [np.arange(size) for size in table.shape]
    elif table.is_tensor:
        indices = np.array([column.codes[kept_mask] for column in table.columns], np.int32)
        categories = [column.labels for column in table.columns]
    else:
        columns = [column.select_rows(kept_mask) for column in table.columns]
        is_categorical, knots = _read_measurements(
            columns, table.names, is_yes, weights, parameters
        )
        if parameters["unobserved"] == "no":
            _ignore_row_identifiers(columns, is_categorical, parameters)
        indices = np.array([column.codes for column in columns], np.int32)
        categories = list(map(get_categories, columns))
        for column, labels in zip(columns, categories):
            warn_near_duplicates(column.name, labels)

    quantiles = {
        axis: np.append(axis_knots[1], np.nan).astype(np.float32)[indices[axis]]
        for axis, axis_knots in knots.items()
    }
    schema = Schema(table.names, categories, zones, table.shape, is_categorical, knots)
    return Observations(schema, Rows(indices, quantiles), is_yes, weights, has_fixed_axes)


def _read_tensor(
    tensor: Any,
    sample_weight: Any,
    shape: tuple[int, ...] | None,
    is_positive_only: bool,
    min_class_count: int,
) -> Table:
    is_sparse = issparse(tensor)
    if is_sparse and not is_positive_only:
        raise ValueError(
            "A sparse matrix does not say whether its empty cells are 'no' or unobserved. If they "
            "are 'no', use unobserved='no'. Otherwise pass the indices of the observed cells as "
            "X, and their classes as y."
        )
    if is_sparse and sample_weight is not None:
        raise ValueError("The values of a sparse X are its weights. Leave sample_weight out.")
    if is_sparse:
        indices, sample_weight, tensor_shape = dense.read_sparse_tensor(tensor)
        y = None
    else:
        try:
            indices, y, tensor_shape = dense.read_dense_tensor(tensor, min_class_count)
        except (ValueError, TypeError) as error:
            raise ValueError(
                "OneBitTensorCompleter requires y to be passed, but the target y is None, and X "
                f"alone is no yes/no tensor. {error} For rows of known facts, use unobserved='no'."
            ) from None
        if np.ndim(sample_weight) > 0:
            if np.shape(sample_weight) != tensor_shape:
                raise ValueError(
                    f"sample_weight must have the shape of the tensor, {tensor_shape}."
                )
            sample_weight = np.asarray(sample_weight)[tuple(indices.T)]
    if shape not in (None, tensor_shape):
        raise ValueError(
            f"The tensor has shape {tensor_shape}, but shape={shape}. Leave `shape` out."
        )
    weights = targets.read_weights(sample_weight, len(indices))
    if columns := dense.read_coordinates(tensor, indices):
        return Table(columns, y, weights, None, is_tensor=True)
    return Table(read_columns(indices), y, weights, tensor_shape, is_tensor=True)


def _read_measurements(
    columns: list[Column],
    names: list[str],
    is_yes: np.ndarray,
    weights: np.ndarray,
    parameters: Mapping[str, Any],
) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """Return the mask of label columns and the knots of each measurement; quantize `columns`.

    Whole floats may be IDs, so they stay labels. If they show a trend, they also get knots.
    """
    selection = parameters["categorical_features"]
    has_smooth_effects = parameters["fit_intercept"] and parameters["unobserved"] != "no"
    is_float = np.array(list(map(measurements.is_float_column, columns)))
    if not _is_from_dtype(selection):
        is_categorical = measurements.find_categorical_columns(selection, columns, names)
        is_float[:] = False
    elif has_smooth_effects:
        is_categorical = ~is_float
        for axis in np.flatnonzero(is_float).tolist():
            is_categorical[axis] = measurements.may_hold_ids(columns[axis], weights)
    else:
        is_categorical = np.array(
            [not flag or (column.labels % 1 == 0).all() for column, flag in zip(columns, is_float)]
        )
    if not (has_smooth_effects or is_categorical.all()):
        raise ValueError(
            f"Column {columns[is_categorical.argmin()].name!r} of X is a measurement, which "
            "fit_intercept=False and unobserved='no' do not support. Bin it, or list it in "
            "categorical_features."
        )

    knots = {}
    for axis, column in enumerate(columns):
        if is_categorical[axis]:
            check_float_precision(column)
        else:
            column = columns[axis] = measurements.quantize_column(column, weights)
        is_candidate = not is_categorical[axis] or (is_float[axis] and has_smooth_effects)
        if not (is_candidate and len(column.labels)):
            continue
        quantiles = measurements.compute_label_quantiles(column, weights)
        residuals = weights * (is_yes - np.average(is_yes, weights=weights))
        if not is_categorical[axis] or measurements.has_trend(column, quantiles, residuals):
            knots[axis] = np.array([measurements.convert_to_numbers(column), quantiles])
    return is_categorical, knots


def _ignore_row_identifiers(
    columns: list[Column], is_categorical: np.ndarray, parameters: Mapping[str, Any]
) -> None:
    """Reduce columns of unique IDs to one label and clear `is_categorical`, if two others remain.

    No two facts share such a label, so as an axis it would hide all that they have in common.
    """
    axes = [axis for axis, column in enumerate(columns) if measurements.identifies_rows(column)]
    if _is_from_dtype(parameters["categorical_features"]) and len(columns) - len(axes) >= 2:
        for axis in axes:
            column = columns[axis]
            codes = np.zeros_like(column.codes)
            columns[axis] = column._replace(labels=column.labels[:1], codes=codes)
            is_categorical[axis] = False


def _is_from_dtype(categorical_features: Any) -> bool:
    return isinstance(categorical_features, str) and categorical_features == "from_dtype"
