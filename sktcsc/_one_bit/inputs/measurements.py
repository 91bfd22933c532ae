"""Which columns are measurements, and the map from their values to quantiles in [-1, 1]."""

from decimal import Decimal
from typing import Any

import numpy as np
from scipy.special import eval_legendre

from sktcsc._one_bit.entries import MIN_COUNT_PER_LABEL
from sktcsc._one_bit.inputs.columns import Column, get_axis

_MAX_LEVELS = 256
_MIN_TREND_Z_SCORE = 3.5  # Exceeded by chance in 0.2 % of columns, over four degrees.


def find_categorical_columns(
    categorical_features: Any, columns: list[Column], names: list[str]
) -> np.ndarray:
    """Resolve a `categorical_features` other than "from_dtype" to a mask over `columns`."""
    selection = [] if categorical_features is None else categorical_features
    if np.ndim(selection) != 1:
        raise ValueError(
            "categorical_features must be 'from_dtype', None, a list of column names or numbers, "
            f"or a boolean mask; got {categorical_features!r}."
        )
    if np.asarray(selection).dtype == bool:
        is_categorical = np.array(selection)
        if len(is_categorical) != len(columns):
            raise ValueError(
                f"categorical_features is a mask of length {len(is_categorical)}, but X has "
                f"{len(columns)} columns."
            )
    else:
        axes = [get_axis(name, names, len(columns), "categorical_features") for name in selection]
        is_categorical = np.isin(np.arange(len(columns)), axes)
    return is_categorical


def is_float_column(column: Column) -> bool:
    """Return whether `column` holds floats, or decimals with fractions, such as prices."""
    labels = column.labels
    if column.is_categorical or len(labels) == 0:
        return False
    if isinstance(labels[0], Decimal):
        return bool((labels.astype(np.float64) % 1).any())
    return labels.dtype.kind == "f"


def may_hold_ids(column: Column, weights: np.ndarray) -> bool:
    """Return whether a float column holds whole numbers that recur, as widened IDs do."""
    is_recurring = MIN_COUNT_PER_LABEL * len(column.labels) <= weights.sum() / weights.min()
    # Few labels cost nothing, and a small table would otherwise never have float IDs.
    return bool((column.labels % 1 == 0).all() and (is_recurring or len(column.labels) <= 16))


def identifies_rows(column: Column) -> bool:
    """Return whether nearly every row has a label of its own, as with IDs and raw timestamps."""
    n_rows = len(column.codes)
    return n_rows >= 100 and len(column.labels) > 0.9 * n_rows


def has_trend(column: Column, quantiles: np.ndarray, residuals: np.ndarray) -> bool:
    """Return whether the rate of "yes" varies smoothly with the labels of `column`.

    `quantiles` has one value per label, and `residuals` one per row. The standard errors are
    clustered by label, so independent effects of IDs do not count as a trend.
    """
    label_residuals = np.bincount(column.codes, residuals)[: len(quantiles)]
    scores = eval_legendre(np.arange(1, 5)[:, None], quantiles) * label_residuals
    thresholds = _MIN_TREND_Z_SCORE * np.linalg.norm(scores, axis=1)
    return bool((np.abs(scores.sum(axis=1)) > thresholds).any())


def compute_label_quantiles(column: Column, weights: np.ndarray) -> np.ndarray:
    """Return the weighted mid-rank of each label of a sorted `column`, scaled to (-1, 1)."""
    totals = np.bincount(column.codes, weights)[: len(column.labels)]
    return (2 * totals.cumsum() - totals) / totals.sum() - 1


def quantize_column(column: Column, weights: np.ndarray) -> Column:
    """Sort the labels, and round each to the nearest of `_MAX_LEVELS` quantiles."""
    order = np.argsort(convert_to_numbers(column))
    codes = np.append(np.argsort(order), len(order))[column.codes]
    column = column._replace(labels=column.labels[order], codes=codes)
    if len(order) <= _MAX_LEVELS:
        return column
    quantiles = compute_label_quantiles(column, weights)
    # Chebyshev nodes resolve the tails, where values are far apart.
    nodes = -np.cos(np.linspace(0, np.pi, _MAX_LEVELS))
    kept = np.unique(np.searchsorted(quantiles, nodes).clip(max=len(order) - 1))
    levels = np.searchsorted((quantiles[kept[1:]] + quantiles[kept[:-1]]) / 2, quantiles)
    return column._replace(labels=column.labels[kept], codes=np.append(levels, len(kept))[codes])


def convert_to_numbers(column: Column) -> np.ndarray:
    """Return the labels as float64, with dates and durations in seconds."""
    labels = column.labels
    if labels.dtype.kind == "M":
        labels = labels - np.datetime64(0, "s")
    if labels.dtype.kind == "m":
        return labels / np.timedelta64(1, "s")
    if len(labels) and column.kind != "numbers":
        raise TypeError(
            f"Column {column.name!r} of X is a measurement, but holds {column.kind} such as "
            f"{labels[0]!r}. Convert it to numbers, or list it in categorical_features."
        )
    return labels.astype(np.float64)


def interpolate_quantiles(column: Column, knots: np.ndarray) -> np.ndarray:
    """Return the quantile of each label, and then NaN for a missing one.

    `knots` has shape (2, n_knots): the values seen in `fit`, and their quantiles.
    """
    return np.append(np.interp(convert_to_numbers(column), *knots), np.nan).astype(np.float32)
