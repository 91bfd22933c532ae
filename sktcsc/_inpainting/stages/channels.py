"""The channel stage: low-rank completion across channels, and across the cycles of a series.

The penalty is the sum of the logarithms of the singular values of each unfolding of the sample
and of its differences, a nonconvex surrogate of the nuclear norm. Iteratively reweighted least
squares minimizes it. The mean cycle is not penalized, so that it does not shrink in long gaps.

References
----------
K. Mohan and M. Fazel, "Iterative reweighted algorithms for matrix rank minimization", Journal of
Machine Learning Research 13, 2012.
X. Chen, J. Yang and L. Sun, "A nonconvex low-rank tensor completion model for spatiotemporal
traffic data imputation", Transportation Research Part C 117, 2020.
"""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d
from sklearn.linear_model import BayesianRidge

from sktcsc._csc.background import apply_laplacian, interpolate_missing
from sktcsc._inpainting.masked_stack import MaskedStack
from sktcsc._inpainting.missing_pattern import MAX_WIDTH, find_nearest_observed
from sktcsc._inpainting.normalization import compute_mean_and_scale
from sktcsc._inpainting.stages.base import Stage, StageContext
from sktcsc._inpainting.tiles import has_small_samples
from sktcsc._statistics.holdout import HOLDOUT_FRACTION
from sktcsc._statistics.periods import estimate_period
from sktcsc._utils.conjugate_gradient import solve_conjugate_gradient
from sktcsc._utils.stacks import is_series

if TYPE_CHECKING:
    from sktcsc._inpainting.training_summary import TrainingSummary

# Tuned on sensor series, photos and a spectral cube. Singular values below a threshold count as
# zero. It falls geometrically over the iterations, from one standard deviation to this.
_MIN_THRESHOLD = 0.06
_CHANNEL_WEIGHT = 0.2  # Relative to the penalties on the differences and on the cycles.
N_ITERATIONS = 16  # Of reweighting, and of conjugate gradients in each.
_N_IMAGE_ITERATIONS = 5  # Gaps in an image are narrow, and more iterations overfit a spectral cube.
_MAX_UNFOLDING_ROWS = 512  # Each iteration inverts a matrix of this size.


class ChannelStage(Stage):
    """The option is the period: 0 for none, or None to estimate it from each sample."""

    name = "channels"
    default_weight = 1.0

    @classmethod
    def fit_model(cls, summary: "TrainingSummary", exclude_holdout: bool) -> int:
        """Return the common period of small series, which are filled a stack at a time, or 0."""
        stack = summary.crops[0].values
        if not is_series(stack) or not has_small_samples(stack.shape):
            return 0
        mean, scale = compute_mean_and_scale(stack)
        missing_mask = np.isnan(stack)
        series = interpolate_missing((stack - mean) / scale, ~missing_mask)
        return estimate_period(np.hstack(list(series)), np.hstack(list(missing_mask)))

    @classmethod
    def list_options(cls, context: StageContext) -> list[int | None]:
        if len(context.sample_shape) > 2:
            return [0] if context.pattern.is_per_channel else []
        if not has_small_samples((1, *context.sample_shape)):
            # Under a period, a dominant trend is interpolated instead of shared between channels.
            has_outages = context.pattern.is_per_channel and not context.pattern.is_scattered
            return [None, 0] if has_outages else [None]
        period = context.models.get(cls.name)
        return [0, period] if period else [0]

    @property
    def can_extrapolate(self) -> bool:
        """A sensor's outage may be far longer than any held-out gap, but the others cover it."""
        pattern = self.context.pattern
        *shape, _ = self.context.sample_shape
        min_width = min(HOLDOUT_FRACTION * shape[0], MAX_WIDTH)
        return len(shape) == 1 and pattern.is_per_channel and pattern.widths[0] >= min_width

    def fill(self, stack: MaskedStack, estimate: np.ndarray, n_jobs: int | None) -> np.ndarray:
        initial = stack.initial_estimate
        period = self.option
        if not is_series(initial):
            return complete_low_rank(initial, stack.missing_mask, 0, _N_IMAGE_ITERATIONS)
        if period is None and len(initial) == 1:
            period = estimate_period(initial[0], stack.missing_mask[0])
        period = period if period and initial.shape[1] >= 2 * period else 0
        initial, outage_mask = _regress_outages(initial, stack.missing_mask)
        if period:
            return _complete_periodic(initial, stack.missing_mask, outage_mask, period)
        return complete_low_rank(initial, stack.missing_mask, 0, N_ITERATIONS)


class _Weights(NamedTuple):
    """For each unfolding, the matrices (n_samples, n, n) of its quadratic penalty."""

    channels: np.ndarray
    differences: np.ndarray
    cycles: np.ndarray | None = None
    phases: np.ndarray | None = None


def complete_low_rank(
    estimate: np.ndarray, missing_mask: np.ndarray, period: int, n_iterations: int
) -> np.ndarray:
    """Minimize the penalty over the missing entries. The length is a multiple of any `period`."""
    for threshold in np.geomspace(1, _MIN_THRESHOLD, n_iterations):
        weights = _compute_weights(estimate, period, threshold)
        gradient = partial(_compute_gradient, missing_mask, period, weights)
        step = solve_conjugate_gradient(gradient, np.copy, gradient(estimate), 1e-3, n_iterations)
        estimate = estimate - step
    return estimate


def _regress_outages(
    initial: np.ndarray, missing_mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Predict from the other channels each gap that is too long to be held out.

    The iterations cannot correct a line across it. Returns the new estimate, and a mask of the
    predicted entries.
    """
    previous, following = find_nearest_observed(missing_mask, 1)
    is_outage = missing_mask & (following - previous > HOLDOUT_FRACTION * initial.shape[1])
    is_outage &= not has_small_samples(initial.shape)  # A regression for each would be slow.
    estimate = initial.copy()
    outage_mask = np.zeros_like(missing_mask)
    for sample, channel in np.argwhere(is_outage.any(axis=1)):
        rows = is_outage[sample, :, channel]
        is_observed = ~missing_mask[sample, :, channel]
        predictors = initial[sample][:, is_outage[sample, rows].mean(axis=0) < 0.5]
        if 0 < predictors.shape[1] < is_observed.sum():
            targets = initial[sample, is_observed, channel]
            regression = BayesianRidge().fit(predictors[is_observed], targets)
            estimate[sample, rows, channel] = regression.predict(predictors[rows])
            outage_mask[sample, rows, channel] = True
    return estimate, outage_mask


def _complete_periodic(
    initial: np.ndarray, missing_mask: np.ndarray, outage_mask: np.ndarray, period: int
) -> np.ndarray:
    """Subtract a dominant trend, and start from the mean cycle outside `outage_mask`."""
    series, is_unknown = _pad_to_cycles(initial, missing_mask & ~outage_mask, period)
    _, missing_mask = _pad_to_cycles(initial, missing_mask, period)
    trend, scale = _estimate_trend(series, is_unknown, period)
    series = (series - trend) / scale
    mean_cycle, is_phase_known = _compute_mean_cycle(series, is_unknown, period)
    series = np.where(is_unknown & is_phase_known, mean_cycle, series)
    estimate = complete_low_rank(series, missing_mask, period, N_ITERATIONS) * scale + trend
    # The cycle of a channel is unknown if most of its phases were never observed.
    has_cycle = is_phase_known.mean(axis=1, keepdims=True) >= 0.5
    return np.where(has_cycle, estimate[:, : initial.shape[1]], initial)


def _pad_to_cycles(
    series: np.ndarray, missing_mask: np.ndarray, period: int
) -> tuple[np.ndarray, np.ndarray]:
    padding = [(0, 0), (0, -series.shape[1] % period), (0, 0)]
    return np.pad(series, padding, "edge"), np.pad(missing_mask, padding, constant_values=True)


def _estimate_trend(
    series: np.ndarray, missing_mask: np.ndarray, period: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the trend and the scale of the remainder, or 0 and 1 where the remainder is larger."""
    average_cycles = partial(uniform_filter1d, size=period, axis=1, mode="nearest")
    cycle, _ = _compute_mean_cycle(series - average_cycles(series), missing_mask, period)
    adjusted = np.where(missing_mask, np.nan, series - cycle)
    trend = average_cycles(interpolate_missing(adjusted, ~missing_mask))
    scale = np.nanstd(np.where(missing_mask, np.nan, series - trend), axis=1, keepdims=True)
    is_dominant = (trend.std(axis=1, keepdims=True) > scale) & (scale > 0)
    return trend * is_dominant, np.where(is_dominant, scale, 1)


def _compute_mean_cycle(
    series: np.ndarray, missing_mask: np.ndarray, period: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return, in the shape of `series`, each phase's observed mean and whether it has one."""
    observed_mask = _fold_cycles(~missing_mask, period)
    counts = observed_mask.sum(axis=1, dtype=np.float32)
    means = (_fold_cycles(series, period) * observed_mask).sum(axis=1) / np.maximum(counts, 1)
    repeats = (1, observed_mask.shape[1], 1)
    return np.tile(means, repeats), np.tile(counts > 0, repeats)


def _compute_weights(stack: np.ndarray, period: int, threshold: float) -> _Weights:
    def invert_gram(gram: np.ndarray) -> np.ndarray:
        inverse = np.linalg.inv(np.eye(gram.shape[-1]) + gram / np.float64(threshold) ** 2)
        return (inverse @ inverse).astype(np.float32)

    def compute_unfolding_weights(axis: int) -> np.ndarray | None:
        folded = np.moveaxis(_fold_cycles(stack, period), axis, 1)
        rows = folded.reshape(*folded.shape[:2], -1)
        if rows.shape[1] > _MAX_UNFOLDING_ROWS:
            return None
        return invert_gram(rows @ rows.mT / rows.shape[2])

    n_axes = stack.ndim - 2
    pixels = _flatten_pixels(stack)
    n_pixels = pixels.shape[1]
    # Channels were centered by their observed entries, which differ if a sensor starts late.
    centered = _subtract_mean_cycle(pixels, 1)
    difference_gram = pixels.mT @ _compute_roughness(stack, period) / (n_axes * n_pixels)
    weights = _Weights(
        channels=_CHANNEL_WEIGHT * invert_gram(centered.mT @ centered / n_pixels),
        differences=invert_gram(difference_gram) / n_axes,
    )
    if not period:
        return weights
    return weights._replace(
        cycles=compute_unfolding_weights(1), phases=compute_unfolding_weights(2)
    )


def _compute_gradient(
    missing_mask: np.ndarray, period: int, weights: _Weights, stack: np.ndarray
) -> np.ndarray:
    result = _subtract_mean_cycle(_flatten_pixels(stack), period or 1) @ weights.channels
    result += _compute_roughness(stack, period) @ weights.differences
    if weights.cycles is not None:
        result += (weights.cycles @ stack.reshape(*weights.cycles.shape[:2], -1)).reshape(
            result.shape
        )
    if weights.phases is not None:
        result += (weights.phases[:, None] @ _fold_cycles(stack, period)).reshape(result.shape)
    return missing_mask * result.reshape(stack.shape)


def _compute_roughness(stack: np.ndarray, period: int) -> np.ndarray:
    """Return the gradient of half the squared differences, apart from those of the mean cycle."""
    laplacian = apply_laplacian(_subtract_mean_cycle(stack, period))
    return _flatten_pixels(_subtract_mean_cycle(laplacian, period))


def _subtract_mean_cycle(stack: np.ndarray, period: int) -> np.ndarray:
    if not period:
        return stack
    cycles = _fold_cycles(stack, period)
    return (cycles - cycles.mean(axis=1, keepdims=True)).reshape(stack.shape)


def _fold_cycles(stack: np.ndarray, period: int) -> np.ndarray:
    """Reshape series to (n_samples, n_cycles, period, n_channels)."""
    return stack.reshape(len(stack), -1, period, stack.shape[-1])


def _flatten_pixels(stack: np.ndarray) -> np.ndarray:
    return stack.reshape(len(stack), -1, stack.shape[-1])
