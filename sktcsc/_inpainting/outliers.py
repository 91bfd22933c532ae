"""Spikes and undeclared missing-value markers, which the fill of other entries must ignore."""

import numpy as np

from sktcsc._inputs.values import (
    MAX_MARKER_FRACTION,
    is_conventional_marker,
    warn_of_possible_marker,
)
from sktcsc._statistics.thresholds import MAX_MAGNITUDE_RATIO, MIN_SAMPLE_SIZE
from sktcsc._utils.stacks import is_series

_MAX_SPIKE_FRACTION = 0.03  # More frequent values are events.


def find_inlier_range(stack: np.ndarray, is_ordered: bool, warn: bool = False) -> np.ndarray:
    """Return the limits, per sample and channel, outside which a value is an outlier.

    Outliers are separated from all other values by a jump in their sorted distances from the
    median. A threshold on that distance would not do: in a sparse signal, all events exceed it.
    They are either markers or rare spikes. Any other repeated value is a state, as of a machine
    that is on or off.

    Parameters
    ----------
    stack : ndarray of shape (n_samples, n_steps, n_channels)
        NaN is missing.
    is_ordered : bool
        Whether the steps are consecutive times. Then most spikes must be a single step long, since
        longer excursions are events.
    warn : bool, default=False
        Whether to warn of a state that is one exact value, and so may be a marker.

    Returns
    -------
    limits : ndarray of shape (2, n_samples, 1, n_channels)
        The lower and the upper limit; infinite for a channel without outliers.
    """
    series = np.ascontiguousarray(stack.mT)
    counts = np.count_nonzero(~np.isnan(series), axis=-1, keepdims=True)
    median = np.take_along_axis(np.sort(series), counts // 2, axis=-1)
    deviations = abs(series - median)
    ordered = np.sort(deviations)
    is_jump = ordered[..., 1:] > MAX_MAGNITUDE_RATIO * ordered[..., :-1]
    is_jump &= np.arange(1, series.shape[-1]) > counts / 2
    # A few distinct values are discrete states, none of which is an outlier.
    is_jump &= np.cumsum(ordered[..., 1:] > ordered[..., :-1], axis=-1) >= MIN_SAMPLE_SIZE
    radius = np.full(median.shape, np.inf)
    for sample, channel, rank in np.argwhere(is_jump)[::-1]:
        is_observed = ~np.isnan(series[sample, channel])
        is_distant = deviations[sample, channel, is_observed] > ordered[sample, channel, rank]
        observed = series[sample, channel, is_observed]
        distant = observed[is_distant]
        is_exact = np.ptp(distant) == 0 and distant[0] != 0  # Zero means "off".
        is_spike = is_distant.mean() <= _MAX_SPIKE_FRACTION or (is_ordered and is_exact)
        # An outage persists as a state or an event does, so only its value identifies it.
        is_persistent = is_ordered and 2 * (is_distant[1:] & is_distant[:-1]).sum() >= len(distant)
        is_only_negative = is_exact and np.array_equal(observed < 0, is_distant)
        is_marker = is_only_negative and is_distant.mean() <= MAX_MARKER_FRACTION
        is_marker = is_marker or all(map(is_conventional_marker, set(distant)))
        if is_marker or (is_spike and not is_persistent):
            radius[sample, channel] = MAX_MAGNITUDE_RATIO * ordered[sample, channel, rank]
        elif warn and is_exact and len(distant) > 1:
            warn_of_possible_marker(f"Column {channel}", distant[0])
    return np.array([median - radius, median + radius]).mT


def mask_outliers(stack: np.ndarray) -> np.ndarray:
    """Return a stack with NaN in place of the outliers of series. Images are unchanged."""
    return mask_outside(stack, find_inlier_range(stack, True)) if is_series(stack) else stack


def mask_outside(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
    return np.where((values < limits[0]) | (values > limits[1]), np.nan, values)
