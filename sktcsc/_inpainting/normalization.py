"""The mean and the scale of each channel, estimated robustly."""

import numpy as np

from sktcsc._statistics.thresholds import MIN_SAMPLE_SIZE

_WINSORIZED_FRACTION = 0.01  # At each end.


def compute_mean_and_scale(stack: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the winsorized mean and standard deviation of each channel of each sample.

    Both broadcast to `stack`, and are NaN for a channel with no observed entry. The scale of a
    constant channel is its magnitude, or one.
    """
    values = np.sort(np.moveaxis(stack, -1, 1).reshape(len(stack), stack.shape[-1], -1))
    observed_mask = ~np.isnan(values)
    counts = np.count_nonzero(observed_mask, axis=-1, keepdims=True)
    clip_counts = np.ceil(_WINSORIZED_FRACTION * counts).astype(int) * (counts >= MIN_SAMPLE_SIZE)
    lower, upper, minimum, maximum = (
        np.take_along_axis(values, ranks, axis=-1).astype(float)
        for ranks in (clip_counts, counts - 1 - clip_counts, 0 * counts, counts - 1)
    )
    # In a nearly constant channel, the extremes are the signal.
    lower, upper = np.where(lower < upper, [lower, upper], [minimum, maximum])
    width = np.where(lower < upper, upper - lower, np.where(lower != 0, abs(lower), 1))
    values = np.where(observed_mask, (np.clip(values, lower, upper) - lower) / width, 0)
    mean = values.sum(axis=-1, keepdims=True) / np.maximum(counts, 1)
    variance = np.square(values).sum(axis=-1, keepdims=True) / np.maximum(counts, 1) - mean**2
    shape = (len(stack), *[1] * (stack.ndim - 2), -1)
    scale = width * np.sqrt(np.where(variance > 0, variance, 1))
    return (lower + width * mean).reshape(shape), scale.reshape(shape)
