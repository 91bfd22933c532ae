"""From filled stacks to the output of `transform`: limits of the container, and its columns."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from sktcsc._inpainting.gap_limit import GapLimit
from sktcsc._inpainting.pipeline import FillResult
from sktcsc._inputs.samples import Samples
from sktcsc._utils.devices import get_array_device, to_numpy


def finalize_results(
    samples: Samples,
    results: Iterable[tuple[FillResult, np.ndarray]],
    is_unknown_channel: np.ndarray,
    gap_limit: GapLimit | None,
    keep_empty_features: bool,
) -> Iterator[FillResult]:
    """Clip each fill to its sample's dtype, and restore NaN where it must stay missing.

    Parameters
    ----------
    results : iterable of (FillResult, ndarray)
        The fill and the missing mask of consecutive stacks of `samples`.
    is_unknown_channel : ndarray of bool of shape (n_channels,)
        The channels that `fit` never observed.
    keep_empty_features : bool
        Whether those channels, and the empty columns of a table, get zero instead of NaN.
    """
    start = 0
    for (values, std), missing_mask in results:
        is_undetermined = _find_undetermined_channels(missing_mask, is_unknown_channel, start)
        if is_undetermined.any():
            np.copyto(values, np.nan, where=is_undetermined)
        if std is not None:
            std[np.isnan(values)] = np.nan
        if keep_empty_features:
            values[np.isnan(values)] = 0
        # The samples of one array share their dtype and their time axis.
        step = len(values) if samples.is_array else 1
        for offset in range(0, len(values), step):
            rows = slice(offset, offset + step)
            limits = samples.get_dtype_range(start + offset)
            if np.isfinite(limits).any():
                np.clip(values[rows], *limits, out=values[rows])
            if gap_limit is not None:
                time_axis = samples.get_time_axis(start + offset)
                is_long_gap = gap_limit.find_long_gaps(missing_mask[rows], time_axis)
                values[rows][is_long_gap] = np.nan
                if std is not None:
                    std[rows][is_long_gap] = np.nan
        start += len(values)
        yield FillResult(values, std)


def broadcast_limit(
    name: str, limit: Any, samples: Samples, n_channels: int, column_names: list[Any]
) -> np.ndarray:
    """Return `min_value` or `max_value` in a shape that broadcasts to a stack of `samples`.

    A dict or a pandas Series is aligned with `column_names`, if there are any.
    """
    default = -np.inf if name == "min_value" else np.inf
    if column_names and hasattr(limit, "keys"):
        limit_by_name = dict(limit)
        if unknown := [key for key in limit_by_name if key not in column_names]:
            raise ValueError(f"{name} has the keys {unknown}, but the columns are {column_names}.")
        limit = [limit_by_name.get(column, default) for column in column_names]
    try:
        values = np.asarray(default if limit is None else limit, float)
    except (TypeError, ValueError):
        raise TypeError(
            f"{name} must be a number, an array of numbers or, if X has column names, a dict; "
            f"got {limit!r}."
        ) from None
    count = np.prod(samples.shapes[0]) if samples.is_table else n_channels
    if values.shape not in [(), (count,)]:
        noun = "column" if samples.is_table else "channel"
        raise ValueError(
            f"{name} must be a number, or have one entry for each {noun}, of which X has {count}; "
            f"got shape {values.shape}."
        )
    if values.ndim and samples.is_table:
        return samples.axes.move_channels_last(values.reshape(1, *samples.shapes[0]))
    return values


def find_incomplete_columns(samples: Samples) -> np.ndarray:
    """Return the indices of the columns of `X` with a missing value. Absent rows do not count."""
    if not samples.has_columns:
        raise ValueError("add_indicator=True requires a 2-D array or a DataFrame as X.")
    has_missing = np.array(False)
    indices = range(len(samples))
    for group in samples.group_indices(indices) if samples.is_table else ([i] for i in indices):
        missing_mask = np.isnan(samples.load_stack(group))
        if samples.is_table:
            rows = samples.axes.restore_layout(missing_mask).reshape(len(group), -1)
        else:
            time_axis = samples.get_time_axis(group[0])
            rows = missing_mask[0, time_axis.row_indices] if time_axis else missing_mask[0]
        has_missing = has_missing | rows.any(axis=0)
    return np.flatnonzero(has_missing)


def drop_columns(table: Any, columns: np.ndarray) -> Any:
    """Remove the empty `columns` from a 2-D array, with a warning."""
    if not len(columns):
        return table
    warnings.warn(
        f"Dropping the columns {columns.tolist()}, which had no observed value in fit. Set "
        "keep_empty_features=True to fill them with zero.",
        stacklevel=2,
    )
    values = np.delete(to_numpy(table), columns, axis=1)
    device = get_array_device(table)
    return device.from_numpy(values) if device else values


def _find_undetermined_channels(
    missing_mask: np.ndarray, is_unknown_channel: np.ndarray, start: int
) -> np.ndarray:
    """Flag the channels of series that neither the sample nor `fit` observed; warn for images."""
    is_undetermined = np.zeros((len(missing_mask), *[1] * (missing_mask.ndim - 1)), bool)
    if not is_unknown_channel.any():
        return is_undetermined
    axes = tuple(range(1, missing_mask.ndim - 1))
    is_absent = missing_mask.all(axis=axes, keepdims=True) & is_unknown_channel
    if len(axes) == 1:
        return is_absent
    for index, *_, channel in np.argwhere(is_absent)[:1]:
        warnings.warn(
            f"Channel {channel} of sample {start + index} has no observed entry, and fit saw "
            "none, so its mean is unknown. It is filled with the mean of the other channels.",
            stacklevel=2,
        )
    return is_undetermined
