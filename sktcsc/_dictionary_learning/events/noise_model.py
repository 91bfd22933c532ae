"""A robust autoregressive model of the noise in each channel, and its whitening filter."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import binary_opening, maximum_filter1d

MAX_ORDER = 32
MIN_DROPOUT_LENGTH = 4  # Linear interpolation is accurate enough across fewer missing steps.

_CHANCE_DROPOUT_PROBABILITY = 1e-3
_FRAME_LENGTH = 32
_MAX_FRAME_COUNT = 512
_REWEIGHTING_ITERATIONS = 8
_QUIET_QUANTILE = 0.3
# White noise at this fraction of the variance of the first differences is added to the model, so
# that the empty band of a low-pass filtered signal is not amplified without bound.
_RIDGE = 1e-3
# A sinusoid has almost no prediction error. Scaled to unit variance, it would outweigh all events.
_MIN_ERROR_PER_RIDGE = 0.02
_MAX_END_AMPLIFICATION = 2
_HANKEL_SIZE = 16  # Enough for six sinusoids.
_MAX_HANKEL_STRIDE = 61
_HANKEL_RANK_TOLERANCE = 1e-4  # Above the quantization error of 16-bit data.
# The intervals between dense events are the frames of this length below this quantile.
_INTERVAL_LENGTH = 12
_INTERVAL_QUANTILE = 0.03
_INTERVAL_VARIANCE_FRACTION = 0.35  # That quantile of a chi-squared variable, over its mean.
_MIN_INTERVAL_COUNT = 100
_MAX_VARIANCE_RATIO = 0.7  # Of their variance to that after the filter; about 1 for white noise.
_MIN_NOISE_INFLATION = 1.1  # Less can be sampling error.
_MAX_NOISE_INFLATION = 1.5  # Overlapping events do act as noise on each other.


def fit_whitening_filters(signal: np.ndarray, max_order: int) -> np.ndarray:
    """Return FIR filters that turn each channel's noise into white noise of about unit variance.

    A noise-free channel, such as a trigger or a counter, gets a zero filter. If all channels are
    noise-free, they are only rescaled, and differenced if they have a linear trend. A sum of
    sinusoids counts as noise-free only beside a channel with noise.

    Parameters
    ----------
    signal : ndarray of shape (n_steps, n_channels)
        Finite values.
    max_order : int
        The order of the model, unless `signal` is too short for it.

    Returns
    -------
    filters : ndarray of shape (n_channels, order + 1)
    """
    step_count, channel_count = signal.shape
    order = min(max_order, step_count // 32)
    span = order + min(_FRAME_LENGTH, max(3, step_count // 8))
    frame_count = min(_MAX_FRAME_COUNT // min(-(-channel_count // 2), 4), 4 * step_count // span)
    starts = np.linspace(0, step_count - span, frame_count).astype(int)
    frames = signal[starts[:, None] + np.arange(span)].astype(float)
    filters = np.zeros((channel_count, order + 1))
    for channel, channel_frames in enumerate(np.moveaxis(frames, -1, 0)):
        tolerance = 1e-9 * abs(channel_frames).max() or 1.0
        is_linear = abs(np.diff(channel_frames, 2)).max(axis=1) <= tolerance
        # A few linear segments are dropouts. Many are the baseline of a noise-free channel.
        segment_count = np.count_nonzero(np.diff(is_linear)) / 2
        # A fast counter or trigger has no such segments, but only up to three distinct increments.
        increments = np.sort(np.diff(channel_frames), axis=None)
        is_digital = np.count_nonzero(np.diff(increments) > tolerance) < 3
        if is_linear.mean() < 0.75 and segment_count < 8 and not is_digital:
            filters[channel] = _fit_prediction_error_filter(channel_frames[~is_linear], order)
    has_model = filters.any(axis=1)
    if has_model.sum() > 1:
        is_tonal = np.array([_is_sum_of_sinusoids(channel) for channel in signal.T])
        if (has_model & ~is_tonal).any():
            filters[is_tonal] = 0
    if not filters.any():
        filters[:, 0] = 1e3 / (np.ptp(signal, axis=0).max() or 1.0)
        has_trend = np.median(np.diff(frames, axis=1), axis=(0, 1)) != 0
        filters[has_trend, 1:2] = -filters[has_trend, :1]
    return filters


def _is_sum_of_sinusoids(channel: np.ndarray) -> bool:
    """Return whether most excerpts of `channel` consist of a few sinusoids, without noise.

    Their Hankel matrices are then singular at any stride. Those of a smooth random signal are
    singular only at a small stride.
    """
    lag_count = 2 * _HANKEL_SIZE
    stride = min(len(channel) // (4 * lag_count), _MAX_HANKEL_STRIDE)
    if stride < 4:
        return False
    starts = np.linspace(0, len(channel) - lag_count * stride, 9).astype(int)
    excerpts = channel[starts[:, None] + stride * np.arange(lag_count)].astype(float)
    matrices = sliding_window_view(np.diff(excerpts), _HANKEL_SIZE, axis=1)
    singular_values = np.linalg.svdvals(matrices)
    # The smallest singular value of a random matrix can be near zero, so a larger one is tested.
    is_singular = singular_values[:, -4] < _HANKEL_RANK_TOLERANCE * singular_values[:, 0]
    return bool(is_singular.mean() > 0.5)


def whiten_signal(
    signal: np.ndarray, filters: np.ndarray, missing_mask: np.ndarray | None = None
) -> np.ndarray:
    """Filter each channel of `signal`, of shape (n_steps, n_channels), and subtract its median.

    The first steps have no history, so they are predicted from the following steps instead.
    `missing_mask` marks the entries of `signal` that were interpolated. The result is zero wherever
    a filter read a long run of them.
    """
    order = filters.shape[1] - 1
    whitened = np.zeros(signal.shape, np.float32)
    for channel in np.flatnonzero(filters.any(axis=1)):
        errors = np.convolve(signal[:, channel], filters[channel], "valid")
        is_dropout = np.zeros(len(signal), bool)
        if missing_mask is not None and missing_mask[:, channel].any():
            is_dropout = _find_dropouts(missing_mask[:, channel], order)
        valid_errors = errors[~is_dropout[order:]]
        if not len(valid_errors):
            continue
        offset = np.median(valid_errors[:: len(valid_errors) // 4096 | 1])
        whitened[order:, channel] = errors - offset
        if 0 < 2 * order <= len(signal):
            head = np.correlate(signal[: 2 * order, channel], filters[channel], "valid")
            whitened[:order, channel] = head - np.median(head)
        whitened[is_dropout, channel] = 0
    return whitened


def _find_dropouts(missing_mask: np.ndarray, order: int) -> np.ndarray:
    """Return a mask of the long runs in one channel's `missing_mask`, and `order` steps after each.

    Runs that scattered missing steps form by chance do not count, since few steps would remain.
    """
    run_count = np.count_nonzero(missing_mask[1:] > missing_mask[:-1])
    scatter_rate = np.clip(run_count / (1 + np.count_nonzero(~missing_mask)), 0.01, 0.9)
    chance_length = math.ceil(math.log(_CHANCE_DROPOUT_PROBABILITY, scatter_rate))
    runs = binary_opening(missing_mask, np.ones(max(MIN_DROPOUT_LENGTH, chance_length), bool))
    return maximum_filter1d(runs, order + 1, origin=order // 2)


def whiten_atoms(atoms: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """Filter `atoms`, of shape (n_atoms, length, n_channels), without changing their length.

    Repeating the first value avoids a step where a longer waveform was truncated. Small ripples at
    the ends of a smooth atom can still dominate the result, and such ends are set to zero.
    """
    length = atoms.shape[1]
    order = filters.shape[1] - 1
    padded = np.pad(atoms, ((0, 0), (order, 0), (0, 0)), "edge")
    windows = sliding_window_view(padded, order + 1, axis=1)
    whitened = np.einsum("ktcl,cl->ktc", windows, filters[:, ::-1])
    powers = np.square([atoms, whitened]).sum(axis=-1)
    powers /= powers.sum(axis=-1, keepdims=True) + 1e-300
    for end in (slice(length // 6), slice(length - length // 6, None)):
        fractions, whitened_fractions = powers[..., end].sum(axis=-1)
        whitened[whitened_fractions > _MAX_END_AMPLIFICATION * fractions + 0.05, end] = 0
    return whitened


def find_white_floors(
    signal: np.ndarray, whitened: np.ndarray, filters: np.ndarray
) -> np.ndarray | None:
    """Return each channel's white noise level if the model was fitted to events, and else None.

    Where events overlap, nearly every frame holds some, and the model describes them instead of
    the noise. Its filter then amplifies the short intervals between them, unlike a valid one.
    """
    steps = _get_interval_steps(len(signal))
    if len(steps) < _MIN_INTERVAL_COUNT:
        return None
    floors = np.full(len(filters), np.inf)
    ratios = []
    for channel in np.flatnonzero(filters.any(axis=1)):
        frames = signal[steps, channel]
        energies = np.square(whitened[steps, channel]).mean(axis=1)
        is_valid = np.diff(frames).all(axis=1) & (energies > 0)  # Not held, clipped or missing.
        if is_valid.mean() < 0.25:
            return None
        variance = np.quantile(frames[is_valid].var(axis=1, ddof=1), _INTERVAL_QUANTILE)
        ratios.append(
            variance
            * filters[channel, 0] ** 2
            / np.quantile(energies[is_valid], _INTERVAL_QUANTILE)
        )
        floors[channel] = np.sqrt(variance / _INTERVAL_VARIANCE_FRACTION)
    return floors if np.median(ratios) < _MAX_VARIANCE_RATIO else None


def estimate_noise_inflation(whitened: np.ndarray) -> float:
    """Return the ratio of the modelled noise level to that in the intervals between events.

    Dense events with a white spectrum leave the filters valid, but count as part of the noise.
    """
    frames = whitened[_get_interval_steps(len(whitened))]
    frames = frames[frames.any(axis=2).all(axis=1)]  # Dropouts are zero.
    if len(frames) < _MIN_INTERVAL_COUNT:
        return 1.0
    variances = np.quantile(frames.var(axis=1, ddof=1), _INTERVAL_QUANTILE, axis=0)
    variances = variances[variances > 0] / _INTERVAL_VARIANCE_FRACTION
    inflation = np.median(variances) ** -0.5 if len(variances) else 1.0
    return float(min(inflation, _MAX_NOISE_INFLATION)) if inflation > _MIN_NOISE_INFLATION else 1.0


def _get_interval_steps(step_count: int) -> np.ndarray:
    """Return the steps of evenly spaced frames: (n_frames, `_INTERVAL_LENGTH`)."""
    starts = np.arange(0, step_count - _INTERVAL_LENGTH, max(_INTERVAL_LENGTH, step_count // 2048))
    return starts[:, None] + np.arange(_INTERVAL_LENGTH)


def _fit_prediction_error_filter(frames: np.ndarray, order: int) -> np.ndarray:
    """Fit by least squares, weighting each of `frames` by its prediction error to the power -2.

    Frames that contain events get small weights, so the filter predicts the noise alone.
    """
    frames = frames - np.median(frames)
    scale = abs(frames).max()
    frames /= scale
    windows = sliding_window_view(frames, order + 1, axis=1)
    rows = np.concatenate([np.ones((*windows.shape[:2], 1)), windows], axis=-1)
    grams = (rows.mT @ rows).reshape(len(frames), -1) / rows.shape[1]
    errors = frames.var(axis=1)
    quiet_rank = int(_QUIET_QUANTILE * len(frames))
    difference_variances = np.diff(frames).var(axis=1)
    for _ in range(_REWEIGHTING_ITERATIONS):
        weights = np.maximum(errors / np.sort(errors)[quiet_rank], 1) ** -2
        gram = (weights @ grams).reshape(order + 2, -1)
        lags = np.arange(1, order + 1)
        ridge = _RIDGE * (weights @ difference_variances)
        gram[lags, lags] += ridge + 1e-12 * gram[-1, -1]
        coefficients = np.append(-np.linalg.solve(gram[:-1, :-1], gram[:-1, -1]), 1)
        errors = np.maximum(grams @ np.outer(coefficients, coefficients).ravel(), 1e-20)
    taps = coefficients[:0:-1]
    min_error = _MIN_ERROR_PER_RIDGE * ridge / weights.sum() * (taps @ taps)
    return taps / (scale * np.sqrt(max(np.median(errors), min_error)))
