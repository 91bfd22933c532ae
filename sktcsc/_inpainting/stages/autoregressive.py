"""The autoregressive stage: the conditional mean of a series under a vector autoregression.

The model is fitted by ridge regression to the current estimate, in overlapping windows. The
missing entries then minimize the squared, whitened prediction errors, which is a banded system.

References
----------
A. J. E. M. Janssen, R. N. J. Veldhuis and L. B. Vries, "Adaptive interpolation of discrete-time
signals that can be modeled as autoregressive processes", IEEE Transactions on Acoustics, Speech,
and Signal Processing 34(2), 1986.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, linalg

from sktcsc._inpainting.masked_stack import MaskedStack
from sktcsc._inpainting.stages.base import Stage, StageContext
from sktcsc._utils.parallel import parallel_map

# (order, window length): the first for a stationary series, and the others for sound, whose
# spectrum changes quickly.
_OPTIONS = [(64, 2**13), (128, 2**10), (256, 2**11)]


class AutoregressiveStage(Stage):
    """The option is the maximum order and the window length."""

    name = "autoregressive"
    default_weight = 0.5
    refines_estimate = True
    can_extrapolate = True

    @classmethod
    def list_options(cls, context: StageContext) -> list[tuple[int, int]]:
        *axes, n_channels = context.sample_shape
        (min_order, _), *_, (_, sound_length) = _OPTIONS
        if len(axes) > 1 or axes[0] < min_order:
            return []
        return _OPTIONS if n_channels <= 2 and axes[0] >= sound_length else _OPTIONS[:1]

    def fill(self, stack: MaskedStack, estimate: np.ndarray, n_jobs: int | None) -> np.ndarray:
        n_samples, n_steps, n_channels = estimate.shape
        max_order, length = self.option
        length = min(length, n_steps)
        # All channels together get no more regressors than one gets at the highest order.
        order = min(max_order, min(length // 4, max(_OPTIONS)[0]) // n_channels)
        if not order:
            return estimate
        starts = np.unique(np.arange(0, n_steps, length // 2).clip(max=n_steps - length))
        windows = [(i, slice(start, start + length)) for i in range(n_samples) for start in starts]

        def fill_window(window: tuple[int, slice]) -> np.ndarray:
            sample, steps = window
            series = estimate[window].astype(float)
            missing_mask = stack.missing_mask[window]
            if not missing_mask.any():
                return series
            mean = series.mean(axis=0)
            series -= mean
            if steps.start >= order:
                history = estimate[sample, steps.start - order : steps.start] - mean
            else:
                history = _backcast_series(series, order)
            # Where the spectrum changes quickly, the missing entries alter the fit.
            for _ in range(1 if self.option == _OPTIONS[0] else 2):
                taps = fit_whitening_filter(series, order)
                series = solve_missing(history, series, missing_mask, taps)
            return series + mean

        taper = np.hanning(length + 2)[1:-1, None] ** 2
        sums = np.zeros(estimate.shape)
        weights = np.zeros((n_samples, n_steps, 1))
        results = parallel_map(fill_window, windows, n_jobs, shared_memory=True)
        for window, result in zip(windows, results):
            sums[window] += taper * result
            weights[window] += taper
        return (sums / weights).astype(estimate.dtype)


def fit_whitening_filter(series: np.ndarray, order: int) -> np.ndarray:
    """Fit a vector autoregression to a centered series of shape (n_steps, n_channels).

    Returns taps of shape (order + 1, n_channels, n_channels), such that the prediction errors
    ``sum(series[t - k] @ taps[k] for k in range(order + 1))`` have the identity covariance.
    """
    n_channels = series.shape[1]
    lagged = _stack_lags(series, order)
    n_rows = len(lagged)
    gram = lagged.T @ lagged / n_rows
    gram += np.finfo(np.float32).eps * np.eye(len(gram))  # For noise-free and constant channels.
    # The penalties grow with the lag, and with the noise variance of the unpenalized fit.
    precision = np.linalg.inv(gram)[:n_channels, :n_channels]
    noise_variances = np.linalg.inv(precision).diagonal() / (1 - order * n_channels / n_rows)
    lags, channels = np.divmod(np.arange(n_channels, len(gram)), n_channels)
    taps = np.eye(len(gram), n_channels)
    for channel, variance in enumerate(noise_variances):
        # The other channels together get about the prior variance of the channel's own past.
        penalties = np.where(channels == channel, 1, n_channels)
        system = gram[n_channels:, n_channels:] + np.diag(penalties * lags * variance / n_rows)
        factor = linalg.cho_factor(system, check_finite=False)
        taps[n_channels:, channel] = -linalg.cho_solve(factor, gram[n_channels:, channel])
    covariance = taps.T @ gram @ taps
    covariance += np.diag(covariance.diagonal()) * n_channels / n_rows
    whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
    return (taps @ whitening).reshape(order + 1, n_channels, n_channels)


def solve_missing(
    history: np.ndarray, series: np.ndarray, missing_mask: np.ndarray, taps: np.ndarray
) -> np.ndarray:
    """Return `series` with the missing entries that minimize the filter's squared output.

    `history` holds the ``len(taps) - 1`` steps before it. A gap at its end is forecast.
    """
    order = len(taps) - 1
    n_channels = series.shape[1]
    errors = _stack_lags(np.vstack([history, series]), order) @ taps.reshape(-1, n_channels)
    errors = np.pad(errors, [(0, order), (0, 0)])
    gradient = _stack_lags(errors, order) @ taps[::-1].mT.reshape(-1, n_channels)
    # The Hessian is block Toeplitz. `blocks[k]` couples steps k apart, and the last one is zero.
    spectra = fft.rfft(taps, 2 * order + 2, axis=0)
    blocks = fft.irfft(spectra.conj() @ spectra.mT, axis=0)[: order + 2]
    blocks[-1] = 0
    steps, channels = missing_mask.nonzero()
    n_missing = len(steps)
    bandwidth = (steps.searchsorted(steps + order, "right") - np.arange(n_missing)).max()
    bands = np.zeros((bandwidth, n_missing))
    for offset, band in enumerate(bands):
        count = n_missing - offset
        lags = np.minimum(steps[offset:] - steps[:count], order + 1)
        band[:count] = blocks[lags, channels[offset:], channels[:count]]
    bands[0] *= 1 + 1e-9
    # The Toeplitz form also counts the `order` outputs after the end, so subtract their terms.
    first = steps.searchsorted(len(series) - order)
    lags = len(series) + np.arange(order) - steps[first:, None]
    jacobian = taps[lags.clip(max=order), channels[first:, None]] * (lags <= order)[..., None]
    excess = np.tensordot(jacobian, jacobian, ((1, 2), (1, 2)))
    rows, columns = np.tril_indices(len(excess))
    bands[rows - columns, first + columns] -= excess[rows, columns]
    result = series.copy()
    result[missing_mask] -= linalg.solveh_banded(bands, gradient[missing_mask], lower=True)
    return result


def _backcast_series(series: np.ndarray, order: int) -> np.ndarray:
    """Predict the `order` steps before a centered series, by a model of the reversed series."""
    taps = fit_whitening_filter(series[::-1], order)
    coefficients = -np.vstack(list(taps[1:])) @ np.linalg.inv(taps[0])
    limit = abs(series).max(axis=0)  # The model may be unstable.
    extended = np.vstack([np.empty_like(series[:order]), series[:order]])
    for step in reversed(range(order)):
        prediction = extended[step + 1 : step + 1 + order].ravel() @ coefficients
        extended[step] = prediction.clip(-limit, limit)
    return extended[:order]


def _stack_lags(series: np.ndarray, order: int) -> np.ndarray:
    """Return a row ``[series[t], ..., series[t - order]]``, flattened, for each t >= order."""
    windows = sliding_window_view(series, order + 1, axis=0)[..., ::-1]
    return np.ascontiguousarray(windows.mT).reshape(len(windows), -1)
