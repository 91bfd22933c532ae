"""Standard deviations of filled entries, from a regression of hold-out errors.

The logarithm of the error's scale is linear in features of the entry, plus a term for its channel.
The coefficients maximize a Laplace likelihood under a Gaussian prior. A final factor makes 1.645
standard deviations cover 90 % of the hold-out errors.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter
from scipy.optimize import Bounds, minimize
from scipy.stats import norm

from sktcsc._csc.background import apply_laplacian, interpolate_missing
from sktcsc._inpainting.masked_stack import MaskedStack
from sktcsc._inpainting.missing_pattern import find_nearest_observed
from sktcsc._statistics.thresholds import (
    MAX_SAMPLE_SIZE,
    MIN_SAMPLE_SIZE,
    PRIOR_VARIANCE,
    SUFFICIENT_SAMPLE_SIZE,
)

_COVERAGE = 0.9
_ROUGHNESS_RANGE = 128  # At this distance, a gap's edges and the whole sample have equal weight.


class ErrorModel(NamedTuple):
    """The logarithm of the standard deviation is ``features @ slopes + intercepts[channel]``."""

    slopes: np.ndarray  # (n_features,)
    intercepts: np.ndarray  # (n_channels,)

    def predict_std(self, features: np.ndarray, channels: np.ndarray) -> np.ndarray:
        """Return standardized deviations, given `features` of shape (n_entries, n_features)."""
        return np.exp(features @ self.slopes + self.intercepts[channels])


def fit_error_model(
    features: np.ndarray,
    channels: np.ndarray,
    errors: np.ndarray,
    n_channels: int,
    n_correlated: float,
) -> ErrorModel:
    """Fit standardized hold-out errors. Slopes have the prior mean 1/2, and remain positive.

    Parameters
    ----------
    features : ndarray of shape (n_entries, n_features)
    channels, errors : ndarray of shape (n_entries,)
    n_correlated : float
        The number of entries that count as one independent observation.
    """
    n_slopes = features.shape[1]
    prior = ErrorModel(np.full(n_slopes, 0.5), np.zeros(n_channels))
    if not len(errors):
        return prior
    n_independent = len(errors) / n_correlated
    subset = np.linspace(0, len(errors) - 1, min(len(errors), MAX_SAMPLE_SIZE)).astype(int)
    features = features[subset].astype(float)
    channels = channels[subset]
    magnitudes = abs(errors[subset]).astype(float) + np.finfo(np.float32).eps
    prior_mean = np.concatenate(prior)
    centered = features - features.mean(axis=0)

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_scales = centered @ parameters[:n_slopes] + parameters[n_slopes:][channels]
        ratios = magnitudes * np.exp(-log_scales)
        # The common intercept has no prior, and is eliminated in closed form.
        loss = n_independent * (np.log(ratios.mean()) + log_scales.mean())
        weights = n_independent * (1 / len(ratios) - ratios / ratios.sum())
        gradient = np.r_[weights @ centered, np.bincount(channels, weights, n_channels)]
        offsets = parameters - prior_mean
        return loss + offsets @ offsets / (2 * PRIOR_VARIANCE), gradient + offsets / PRIOR_VARIANCE

    lower = np.where(np.arange(len(prior_mean)) < n_slopes, 0.01, -np.inf)
    result = minimize(compute_loss, prior_mean, jac=True, bounds=Bounds(lower), method="L-BFGS-B")
    slopes, intercepts = np.split(result.x, [n_slopes])
    ratios = magnitudes * np.exp(-features @ slopes - intercepts[channels])
    # The finite-sample correction of conformal prediction, doubled since the ratios are in-sample.
    quantile = np.quantile(ratios, min(1, _COVERAGE * (1 + 2 / n_independent)))
    return ErrorModel(slopes, intercepts + np.log(quantile / norm.ppf((1 + _COVERAGE) / 2)))


def estimate_correlation_length(errors: np.ndarray, channels: np.ndarray) -> float:
    """Return how many consecutive `errors` of a channel count as one, under an AR(1) model."""
    errors = errors[np.argsort(channels, kind="stable")].astype(float)
    squared_differences = np.square(np.diff(errors)).sum()
    squared_sums = np.square(errors[1:] + errors[:-1]).sum()
    return max(1, squared_sums / squared_differences) if squared_differences else np.inf


def make_default_error_model(n_channels: int) -> ErrorModel:
    """Return a model of `compute_error_features` for fills that were never validated."""
    return ErrorModel(np.full(4, 0.5), np.full(n_channels, -0.5))


def estimate_std(
    error_model: ErrorModel, stack: MaskedStack, estimate: np.ndarray, target_mask: np.ndarray
) -> np.ndarray:
    """Return the deviation of each entry in `target_mask`, in the units of the input."""
    features = compute_error_features(estimate, stack.missing_mask, target_mask)
    scale = np.broadcast_to(stack.scale, target_mask.shape)[target_mask]
    return error_model.predict_std(*features) * scale


def compute_error_features(
    estimate: np.ndarray, missing_mask: np.ndarray, target_mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Describe each entry in `target_mask`, given a standardized `estimate` of the stack.

    Returns
    -------
    features : ndarray of shape (n_entries, 4)
        An unbounded and a bounded function of the distance to observed entries, and the logarithms
        of their roughness at a fine and a coarse scale.
    channels : ndarray of shape (n_entries,)
    """
    axes = tuple(range(1, estimate.ndim - 1))
    coordinates = target_mask.nonzero()
    distances = _compute_distances(missing_mask, coordinates)
    features = [np.log(distances) / 2, 1 - 1 / np.sqrt(distances)]
    fine_width, coarse_width = (
        round(size ** (1 / len(axes))) | 1 for size in (MIN_SAMPLE_SIZE, SUFFICIENT_SAMPLE_SIZE)
    )
    residuals = (
        apply_laplacian(estimate),
        estimate - uniform_filter(estimate, coarse_width, axes=axes),
    )
    for residual, width in zip(residuals, (fine_width, coarse_width)):
        local, overall = _average_observed(abs(residual), missing_mask, width)
        # Smooth edges do not predict a smooth middle of a long gap.
        excess = np.maximum(overall - local, 0)[coordinates]
        roughness = local[coordinates] + excess * distances / (distances + _ROUGHNESS_RANGE)
        features.append(np.log(roughness + np.finfo(np.float32).resolution))
    return np.column_stack(features), coordinates[-1]


def _compute_distances(missing_mask: np.ndarray, coordinates: tuple[np.ndarray, ...]) -> np.ndarray:
    """Return the harmonic mean over directions of the distance to the nearest observed entry.

    It is proportional to the variance of a Brownian bridge.
    """
    shape = missing_mask.shape[1:-1]
    proximity = np.zeros(len(coordinates[0]))
    for axis, size in enumerate(shape, 1):
        for nearest in find_nearest_observed(missing_mask, axis):
            indices = nearest[coordinates]
            exists = (indices >= 0) & (indices < size)
            proximity += exists / np.maximum(abs(indices - coordinates[axis]), 1)
    return 2 * len(shape) / np.maximum(proximity, 1 / max(shape))


def _average_observed(
    values: np.ndarray, missing_mask: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the local and the overall means of non-negative `values` at observed entries.

    The local means are interpolated at missing entries.
    """
    axes = tuple(range(1, values.ndim - 1))
    weights = (~missing_mask).astype(np.float32)
    values = weights * values
    counts = np.where(missing_mask, np.nan, uniform_filter(weights, width, axes=axes))
    local = interpolate_missing(uniform_filter(values, width, axes=axes) / counts, ~missing_mask)
    overall = values.sum(axes, keepdims=True) / np.maximum(weights.sum(axes, keepdims=True), 1)
    return abs(local), overall
