"""The period of a series with missing entries, from its autocorrelation."""

import numpy as np
from scipy import fft
from scipy.ndimage import uniform_filter1d

from sktcsc._statistics.thresholds import MIN_T_STATISTIC


def estimate_period(series: np.ndarray, missing_mask: np.ndarray) -> int:
    """Return the period in steps, or 0 if there is none.

    Moving averages of decreasing length are subtracted, and each remainder whose autocorrelation
    has a peak gives a candidate. A later candidate wins only if it is twice as persistent.

    Parameters
    ----------
    series : ndarray of shape (n_steps, n_channels)
        Finite values in comparable units, with the missing entries interpolated.
    missing_mask : ndarray of bool of shape (n_steps, n_channels)
        The entries to leave out of the autocorrelation.
    """
    period = 0
    persistence = 0.0
    # The persistence needs two multiples of the period, within the first half of the lags.
    max_lag = len(series) // 2
    while (max_lag := max_lag // 2) > 2:
        detrended = series - uniform_filter1d(series, max_lag, axis=0)
        correlation = compute_autocovariance(np.where(missing_mask, 0.0, detrended), ~missing_mask)
        if candidate := _find_first_peak(correlation, max_lag):
            candidate_persistence = _compute_persistence(correlation, candidate)
            if not period or candidate_persistence > 2 * max(persistence, MIN_T_STATISTIC):
                period = candidate
                persistence = candidate_persistence
    return period


def compute_autocovariance(series: np.ndarray, observed_mask: np.ndarray) -> np.ndarray:
    """Return the mean product of observed entries at each lag, over all channels.

    `series` has the shape (n_steps, n_channels), and is zero where it is not observed.
    """
    size = fft.next_fast_len(2 * len(series), real=True)
    sums, counts = (
        fft.irfft((abs(fft.rfft(values, size, axis=0)) ** 2).sum(axis=1), size)[: len(series)]
        for values in (series, 1.0 * observed_mask)
    )
    return sums / np.maximum(counts, 1)


def _compute_persistence(correlation: np.ndarray, period: int) -> float:
    """Return the t statistic of the autocovariance's peaks at the multiples of `period`."""
    detrended = correlation - uniform_filter1d(correlation, period)
    heights = detrended[period : len(correlation) // 2 + 1 : period]
    std = heights.std() + np.finfo(np.float32).resolution * correlation[0]
    return heights.mean() * np.sqrt(len(heights) - 1) / std


def _find_first_peak(correlation: np.ndarray, max_lag: int) -> int:
    """Return the first lag at which the autocovariance has a significant peak, or 0."""
    n_steps = len(correlation)
    values = correlation[1 : max_lag + 1]
    is_peak = (values > correlation[:max_lag]) & (values >= correlation[2 : max_lag + 2])
    # The height of a peak is its rise from the preceding minimum, limited by its rise above zero.
    heights = is_peak * np.minimum(values - np.minimum.accumulate(values), 2 * values)
    first_lag = 1 + int(np.argmax(heights >= 0.7 * heights.max()))
    # Bartlett's standard error: low-frequency noise, such as a random walk, has spurious peaks.
    standard_error = np.sqrt(2 * np.square(correlation[:first_lag]).sum() / n_steps)
    ripple = correlation[0] / max_lag  # Subtracting a moving average adds it even to white noise.
    if heights.max() <= MIN_T_STATISTIC * standard_error + ripple:
        return 0
    # Noise displaces the first peak, so take the nearby lag whose multiples correlate most.
    lags = np.arange(first_lag // 2 + 1, min(first_lag + first_lag // 2, max_lag) + 1)
    multiples = np.arange(1, n_steps // 2 // lags[-1] + 1)
    return int(lags[(correlation[np.outer(lags, multiples)] @ (1 / multiples)).argmax()])
