"""A multivariate Gaussian model of the columns of a table, or of the channels of a pixel.

References
----------
T. Schneider, "Analysis of incomplete climate data: estimation of mean values and covariance
matrices and imputation of missing values", Journal of Climate 14, 2001.
O. Ledoit and M. Wolf, "A well-conditioned estimator for large-dimensional covariance matrices",
Journal of Multivariate Analysis 88(2), 2004.
"""

from typing import NamedTuple

import numpy as np
from sklearn.covariance import ledoit_wolf_shrinkage
from sklearn.utils.extmath import randomized_svd

from sktcsc._inpainting.normalization import compute_mean_and_scale
from sktcsc._statistics.thresholds import SUFFICIENT_SAMPLE_SIZE
from sktcsc._utils.conjugate_gradient import solve_conjugate_gradient

MAX_RANK = 96  # Of a covariance of columns or channels. It keeps the time linear in their number.
_MAX_DEVIATION = 20  # In standard deviations. It limits the influence of a hot pixel.


class GaussianModel(NamedTuple):
    """The precision matrix of standardized rows is proportional to ``I - axes.T @ axes``."""

    mean: np.ndarray  # (n_columns,); NaN for a column that was never observed.
    scale: np.ndarray  # (n_columns,)
    axes: np.ndarray  # (n_axes, n_columns): orthogonal rows, with norms below one.

    def standardize(self, rows: np.ndarray) -> np.ndarray:
        return np.clip((rows - self.mean) / self.scale, -_MAX_DEVIATION, _MAX_DEVIATION)

    def fill_rows(self, rows: np.ndarray) -> np.ndarray:
        """Replace each NaN by its conditional mean given the rest of its row."""
        standardized = self.standardize(rows)
        missing_mask = np.isnan(standardized)
        filled = _solve_conditional_mean(np.nan_to_num(standardized), missing_mask, self.axes, 1e-9)
        return np.where(np.isnan(rows), filled * self.scale + self.mean, rows)

    def compute_squared_distances(self, rows: np.ndarray) -> np.ndarray:
        """Return the squared Mahalanobis distance of each complete row from the mean."""
        standardized = np.nan_to_num(self.standardize(rows))
        squares = np.square(standardized).sum(axis=1)
        squares -= np.square(standardized @ self.axes.T).sum(axis=1)
        return squares * self._compute_relative_variances().mean()

    def compute_unexplained_fractions(self) -> np.ndarray:
        """Return the fraction of each column's variance that the other columns do not explain."""
        return 1 / (self._compute_relative_variances() * (1 - np.square(self.axes).sum(axis=0)))

    def _compute_relative_variances(self) -> np.ndarray:
        """Return the diagonal of the inverse of ``I - axes.T @ axes``."""
        squares = np.square(self.axes)
        return 1 + (squares / (1 - squares.sum(axis=1, keepdims=True))).sum(axis=0)


def fit_gaussian(rows: np.ndarray, seed: int) -> GaussianModel:
    """Fit rows with NaN by regularized, stochastic expectation-maximization."""
    mean, scale = (statistic.ravel() for statistic in compute_mean_and_scale(rows[None]))
    n_rows, n_columns = rows.shape
    missing_mask = np.isnan(rows)
    filled = np.nan_to_num(GaussianModel(mean, scale, np.empty(0)).standardize(rows))
    # The Ledoit-Wolf intensity minimizes the error of the covariance. Its square predicts better,
    # since regression relies on the small eigenvalues, and it also tends to one for pure noise.
    shrinkage = ledoit_wolf_shrinkage(filled, assume_centered=True) if n_rows > 1 else 1
    # With few columns it can reach one by chance, but then a limited ridge overfits little.
    ridge = (shrinkage**2 + 1e-4) / (1 - shrinkage + 1 / n_columns)
    tolerance = 1e-3
    rng = np.random.default_rng(seed)
    # One draw per row from the conditional distribution, less its mean, stands for its covariance.
    estimated_mask = missing_mask & ~np.isnan(mean)
    deviations = estimated_mask * rng.standard_normal(rows.shape)
    # An iteration about halves the error, which need not fall below that of sampling the rows.
    n_iterations = int(np.log2(min(n_rows, SUFFICIENT_SAMPLE_SIZE))) * missing_mask.any() or 1
    for remaining_count in reversed(range(n_iterations)):
        offset = filled.mean(axis=0)
        filled -= offset
        mean = mean + offset * scale
        scatter = np.vstack([filled, deviations]) / np.sqrt(n_rows)
        n_axes = min(MAX_RANK, *scatter.shape)
        _, stds, directions = randomized_svd(scatter, n_axes, n_iter=1, random_state=seed)
        noise_variance = ridge + abs(np.square(scatter).sum() - stds @ stds) / n_columns
        shrink_factors = np.sqrt(noise_variance / (stds**2 + noise_variance))
        axes = directions * np.sqrt(1 - shrink_factors**2)[:, None]
        if remaining_count:
            filled = _solve_conditional_mean(filled, missing_mask, axes, tolerance)
            # A right-hand side whose covariance is the precision matrix yields an exact draw.
            noise = np.sqrt(noise_variance) * rng.standard_normal(rows.shape)
            noise -= (noise @ directions.T * (1 - shrink_factors)) @ directions
            deviations = _solve_missing_block(noise, estimated_mask, axes, tolerance)
    return GaussianModel(mean, scale, axes)


def predict_absent_channels(stack: np.ndarray, channel_model: GaussianModel | None) -> np.ndarray:
    """Predict each channel that is unobserved in a sample, at pixels with any observed channel."""
    missing_mask = np.isnan(stack).reshape(len(stack), -1, stack.shape[-1])
    is_absent = np.moveaxis(missing_mask, -1, 1).copy().all(axis=-1)
    if not is_absent.any():
        return stack
    pixels = stack.reshape(missing_mask.shape).copy()
    for index in np.flatnonzero(is_absent.any(axis=1)):
        pixel_mask = ~missing_mask[index].all(axis=1) | is_absent[index].all()
        rows = pixels[index, pixel_mask]
        predicted = channel_model.fill_rows(rows) if channel_model else rows
        # A channel that the model does not cover gets the mean of the other channels.
        default = 0 if is_absent[index].all() else np.nanmean(rows)
        predicted = np.nan_to_num(predicted, nan=default)
        pixels[index, pixel_mask] = np.where(is_absent[index], predicted, rows)
    return pixels.reshape(stack.shape)


def _solve_conditional_mean(
    rows: np.ndarray, missing_mask: np.ndarray, axes: np.ndarray, tolerance: float
) -> np.ndarray:
    """Return standardized `rows`, with the conditional mean in place of the missing entries."""
    return rows - _solve_missing_block(rows - rows @ axes.T @ axes, missing_mask, axes, tolerance)


def _solve_missing_block(
    targets: np.ndarray, missing_mask: np.ndarray, axes: np.ndarray, tolerance: float
) -> np.ndarray:
    """For each row, solve the system of the precision matrix restricted to its missing entries."""

    def apply_precision(rows: np.ndarray) -> np.ndarray:
        return missing_mask * (rows - rows @ axes.T @ axes)

    targets = missing_mask * targets
    diagonal = 1 - np.square(axes).sum(axis=0)
    return solve_conjugate_gradient(
        apply_precision, lambda rows: rows / diagonal, targets, tolerance, 2 * MAX_RANK
    )
