"""Validation of sample values: finiteness, magnitude, and undeclared missing-value markers."""

import re
import warnings

import numpy as np

from sktcsc._inputs.axes import ONE_IMAGE_HINT
from sktcsc._utils.devices import to_numpy
from sktcsc._utils.stacks import compute_observed_range

# Sums of values and of their squares must neither overflow nor underflow.
_MAX_MAGNITUDES = {np.dtype(np.float32): 1e30, np.dtype(np.float64): 1e100}

# A marker such as 1e20, beside which float32 arithmetic would lose the data.
_MIN_LARGE_MARKER = 1e6
_MIN_LARGE_MARKER_RATIO = 1e4
_MAX_DISTINCT_LARGE_MARKERS = 3

# A marker such as -9999, which is conventional in rasters.
_MAX_NEGATIVE_MARKER = -999
_MIN_NEGATIVE_MARKER_RATIO = 5
MAX_MARKER_FRACTION = 0.1  # A more frequent negative value is a state, unless it is conventional.

# Without the decimal point: -1, runs of nines and the like, and the limits of 16-bit dtypes.
_MARKER_DIGITS = re.compile(r"-1|-9|-?(99|999\d*|7777+|8888+|3276[78]|65535)")


def check_values(
    stack: np.ndarray, indices: list[int], is_table: bool, allow_empty: bool = False
) -> np.ndarray:
    """Raise if a sample has values that would invalidate the result.

    Parameters
    ----------
    stack : ndarray of shape (n_samples, *axes, n_channels)
        NaN is missing.
    indices : list of int
        The samples' indices in X, for error messages.
    is_table : bool
        Whether the samples are the rows of a table, whose columns may differ in their units.
    allow_empty : bool, default=False
        Whether a sample may have no observed entry.

    Returns
    -------
    flags : bool ndarray of shape (2, n_samples)
        Whether each sample is constant in every channel, and whether it is all zero.
    """
    minima, maxima = (
        to_numpy(bound).reshape(len(stack), -1) for bound in compute_observed_range(stack)
    )
    magnitudes = np.fmax.reduce(np.fmax(-minima, maxima), axis=1)
    limit = _MAX_MAGNITUDES[minima.dtype]
    errors = {
        f"has no observed entry. Remove it from X. {ONE_IMAGE_HINT}": (
            np.isnan(magnitudes) & (not allow_empty)
        ),
        "contains infinity. Use NaN, or missing_values, for missing entries.": np.isinf(magnitudes),
        f"has values above {limit:g}, the limit for {minima.dtype}. Rescale X or, if they mark "
        "missing entries, set missing_values.": magnitudes > limit,
        f"has only values below {1 / limit:g}, the limit for {minima.dtype}. Rescale X.": (
            (magnitudes > 0) & (magnitudes < 1 / limit)
        ),
    }
    for message, is_invalid in errors.items():
        if is_invalid.any():
            raise ValueError(f"Sample {indices[is_invalid.argmax()]} {message}")
    may_have_marker = (minima <= _MAX_NEGATIVE_MARKER) | (maxima >= _MIN_LARGE_MARKER)
    if may_have_marker.any():
        stack = to_numpy(stack)
    if not is_table:
        for sample, channel in np.argwhere(may_have_marker):
            _check_no_marker(stack[sample, ..., channel], f"Sample {indices[sample]}")
    elif may_have_marker.any():
        for column, values in enumerate(stack.reshape(len(stack), -1).T):
            _check_no_marker(values, f"Column {column}")
    return np.array([~(maxima > minima).any(axis=1), magnitudes == 0])


def is_conventional_marker(value: float) -> bool:
    """Whether `value` commonly marks missing entries, as 9999, -99.9 and -32768 do."""
    return bool(_MARKER_DIGITS.fullmatch(f"{value:.3f}".rstrip("0").replace(".", "")))


def warn_of_possible_marker(name: str, value: float) -> None:
    """Warn that the sample or column `name` has a state that may be a marker instead."""
    warnings.warn(
        f"{name} repeats the value {value:g}, far from all others. It is treated as a real state. "
        f"If it marks missing entries, set missing_values={value}.",
        stacklevel=2,
    )


def _check_no_marker(values: np.ndarray, name: str) -> None:
    """Raise if the value of largest magnitude is isolated, as a missing-value marker is."""
    minimum = np.fmin.reduce(values, axis=None)
    maximum = np.fmax.reduce(values, axis=None)
    marker = minimum if -minimum > maximum else maximum
    is_large = abs(marker) >= _MIN_LARGE_MARKER
    if not (is_large or marker <= _MAX_NEGATIVE_MARKER):
        return
    threshold = abs(marker) / (
        _MIN_NEGATIVE_MARKER_RATIO if marker < 0 else _MIN_LARGE_MARKER_RATIO
    )
    # A subsample suffices to rule out most data, without sorting all values.
    for subset in (values.flat[:: 1 + values.size // 256], values):
        outliers = subset[abs(subset) > threshold]
        if len(np.unique(outliers)) > (_MAX_DISTINCT_LARGE_MARKERS if is_large else 1):
            return
    inliers = values[abs(values) <= threshold]
    if not (len(inliers) and np.ptp(inliers)):
        return
    is_repeated = marker < 0 and len(outliers) > 1
    # A series or a column can have a second state, such as a battery that discharges.
    is_frequent = values.ndim == 1 and len(outliers) > MAX_MARKER_FRACTION * len(values)
    if is_repeated and is_frequent and not (is_large or is_conventional_marker(marker)):
        warn_of_possible_marker(name, marker)
    elif is_repeated or (is_large and abs(marker) / _MIN_LARGE_MARKER_RATIO > abs(inliers).max()):
        raise ValueError(
            f"{name} holds {marker!s}, among values from {inliers.min():g} to {inliers.max():g}. "
            f"If it marks missing entries, set missing_values={marker!s}, or replace it by NaN."
        )
