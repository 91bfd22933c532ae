"""The bounds that the observed entries imply for the missing ones.

The observed range is no bound by itself, since masked peaks exceed it.
"""

import numpy as np

from sktcsc._statistics.thresholds import MAX_SAMPLE_SIZE, MIN_SAMPLE_SIZE, MIN_T_STATISTIC
from sktcsc._utils.stacks import compute_observed_range, is_series


def infer_value_bounds(stack: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a lower and an upper bound for each channel of each sample, which broadcast to it.

    A channel keeps its sign. An extreme is a bound if the channel saturates there, or if it is
    the 1 or 100 of a proportion. A photo stays within its nominal range.
    """
    minimum, maximum = compute_observed_range(stack)
    pixels = stack.reshape(len(stack), -1, stack.shape[-1])
    pixels = pixels[:, :: pixels.shape[1] // MAX_SAMPLE_SIZE | 1].astype(float)
    is_proportion = (minimum >= 0) & np.isin(maximum, [1, 100])
    lower = np.where(minimum >= 0, 0, -np.inf)
    upper = np.where((maximum <= 0) & (minimum < 0), 0, np.inf)
    lower = np.where(_is_saturated(-pixels, -maximum, -minimum), minimum, lower)
    upper = np.where(_is_saturated(pixels, minimum, maximum) | is_proportion, maximum, upper)
    if not is_series(stack):
        upper = np.minimum(upper, np.where(minimum >= 0, _infer_white(pixels, maximum), np.inf))
    return lower, upper


def enforce_monotonicity(filled: np.ndarray, stack: np.ndarray) -> np.ndarray:
    """Make `filled` non-decreasing in each channel of a series whose observed values are."""
    if not is_series(stack):
        return filled
    lower = np.fmax.accumulate(stack, axis=1)
    increment_counts = np.count_nonzero(lower[:, 1:] > lower[:, :-1], axis=1, keepdims=True)
    is_counter = ~(stack < lower).any(axis=1, keepdims=True)
    is_counter &= increment_counts >= MIN_SAMPLE_SIZE  # Fewer values can ascend by chance.
    if not is_counter.any():
        return filled
    upper = np.fmin.accumulate(stack[:, ::-1], axis=1)[:, ::-1]
    clipped = np.fmin(np.fmax(filled, lower), upper)
    # The mean of the smallest non-decreasing majorant and the largest such minorant.
    majorant = np.fmax.accumulate(clipped, axis=1)
    minorant = np.fmin.accumulate(clipped[:, ::-1], axis=1)[:, ::-1]
    return np.where(is_counter, minorant + (majorant - minorant) / 2, filled)


def _is_saturated(pixels: np.ndarray, minimum: np.ndarray, maximum: np.ndarray) -> np.ndarray:
    """Whether `maximum` is significantly more frequent than the next value, by a Poisson test.

    `pixels` has the shape (n_samples, n_pixels, n_channels).
    """
    shape = (len(pixels), 1, -1)
    tolerance = np.finfo(np.float32).resolution * (maximum - minimum).reshape(shape)
    is_maximum = pixels >= maximum.reshape(shape) - tolerance
    others = np.where(is_maximum, np.nan, pixels)
    next_counts = (others >= np.fmax.reduce(others, axis=1, keepdims=True) - tolerance).sum(axis=1)
    is_saturated = is_maximum.sum(axis=1) > next_counts + MIN_T_STATISTIC * np.sqrt(next_counts)
    return is_saturated.reshape(maximum.shape)


def _infer_white(pixels: np.ndarray, maximum: np.ndarray) -> np.ndarray:
    """Return the top of each channel's nominal range if the image is a photo, or else infinity.

    A channel that fits into 8-bit levels, in any unit, stays within them. An image stays below
    1 or 255 if its brightest entry is below that by less than its standard deviation.
    """
    top_level = 255
    differences = np.diff(np.sort(pixels, axis=1), axis=1)
    step = differences.min(axis=1, where=differences > 0, initial=np.inf).reshape(maximum.shape)
    white = np.where(maximum / step < top_level + 0.5, np.fmax(top_level * step, maximum), np.inf)
    brightest = np.fmax.reduce(maximum, axis=-1, keepdims=True)
    nominal = np.select([brightest <= 1, brightest <= top_level], [1, top_level], np.inf)
    std = np.ma.masked_invalid(pixels).std(axis=(1, 2)).filled(0).reshape(brightest.shape)
    return np.where(brightest + std >= nominal, np.minimum(white, nominal), white)
