"""Imputation of a plain table: one sample per row, in columns that are separate measurements."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from sktcsc._csc.model import CodingReport, Model
from sktcsc._inpainting.bounds import infer_value_bounds
from sktcsc._inpainting.crops import MAX_TRAINING_ENTRIES
from sktcsc._inpainting.gaussian import GaussianModel, fit_gaussian
from sktcsc._inpainting.mixture import MixtureModel, fit_mixture
from sktcsc._inpainting.outliers import find_inlier_range, mask_outside
from sktcsc._inpainting.pipeline import FillResult
from sktcsc._inpainting.stages.base import MIN_WEIGHT
from sktcsc._inpainting.stages.sparse import SparseCoder
from sktcsc._inpainting.uncertainty import ErrorModel, fit_error_model
from sktcsc._inputs.samples import Samples
from sktcsc._statistics.holdout import sample_uniform_holdout_mask
from sktcsc._statistics.thresholds import MAX_MAGNITUDE_RATIO, SUFFICIENT_SAMPLE_SIZE

_MIN_SIGNAL_LENGTH = 16  # Shorter rows cannot show that they are smooth.


class ColumnSummary(NamedTuple):
    """Statistics of all training rows of a 2-D X, each of shape (n_columns,)."""

    mean: np.ndarray  # NaN for a column that was never observed.
    minimum: np.ndarray
    maximum: np.ndarray


class TableModel(NamedTuple):
    """The fitted state for a plain table. Ranges have the shape (2, n_columns)."""

    gaussian: GaussianModel
    mixture: MixtureModel | None  # Of standardized rows; None if it does not improve the fill.
    inlier_range: np.ndarray
    bounds: np.ndarray
    error_model: ErrorModel

    def to_tuples(self) -> tuple[Any, ...]:
        """Return the form that pickles contain, which refers to no class of this package."""
        return tuple(tuple(field) if isinstance(field, tuple) else field for field in self)

    @classmethod
    def from_tuples(cls, state: tuple[Any, ...]) -> Self:
        gaussian, mixture, inlier_range, bounds, error_model = state
        mixture = mixture and MixtureModel(*mixture)
        return cls(
            GaussianModel(*gaussian), mixture, inlier_range, bounds, ErrorModel(*error_model)
        )


def iterate_rows(samples: Samples) -> Iterator[np.ndarray]:
    """Load all rows of a 2-D X in chunks. Columns are in the order of a flattened stack."""
    for group in samples.group_indices(range(len(samples)), MAX_TRAINING_ENTRIES):
        yield samples.load_stack(group).reshape(len(group), -1)


def summarize_columns(chunks: Iterable[np.ndarray]) -> ColumnSummary:
    sums = counts = 0
    minimum = maximum = np.array(np.nan)
    for rows in chunks:
        sums = sums + np.nansum(rows, axis=0, dtype=float)
        counts = counts + np.count_nonzero(~np.isnan(rows), axis=0)
        minimum = np.fmin(minimum, np.fmin.reduce(rows))
        maximum = np.fmax(maximum, np.fmax.reduce(rows))
    mean = sums / np.where(counts, counts, np.nan)
    return ColumnSummary(mean, minimum, maximum)


def sample_rows(samples: Samples, seed: int) -> np.ndarray:
    """Load a bounded random subset of the rows of a 2-D X."""
    count = max(SUFFICIENT_SAMPLE_SIZE, MAX_TRAINING_ENTRIES // math.prod(samples.shapes[0]))
    indices = np.sort(np.random.default_rng(seed).permutation(len(samples))[:count])
    return samples.load_stack(indices.tolist()).reshape(len(indices), -1).astype(float)


def is_plain_table(rows: np.ndarray, prefers_signals: bool) -> bool:
    """Whether the columns of `rows` are separate measurements, rather than steps of a signal.

    With `prefers_signals`, or a single row, only columns in different units count as evidence.
    """
    n_rows, n_columns = rows.shape
    if n_rows > 1 and n_columns >= _MIN_SIGNAL_LENGTH and _are_rows_smooth(rows):
        return False
    return n_columns == 1 or not (prefers_signals or n_rows == 1) or _has_mixed_units(rows)


def _has_mixed_units(rows: np.ndarray) -> bool:
    """Whether most values of some column are far larger than those of a quarter of the columns."""
    n_rows, n_columns = rows.shape
    magnitudes = np.ma.masked_invalid(abs(rows))
    means = np.ma.masked_equal(magnitudes.mean(axis=0), 0).compressed()
    # With few rows for its length, the peak of a signal resembles a large unit.
    if not len(means) or n_columns > _MIN_SIGNAL_LENGTH * n_rows:
        return False
    # The medians of few rows differ by chance.
    min_ratio = MAX_MAGNITUDE_RATIO * 10 ** (1 / n_rows)
    largest = np.ma.median(magnitudes, axis=0).max()
    return bool(largest > min_ratio * np.quantile(means, 0.25, method="lower"))


def _are_rows_smooth(rows: np.ndarray) -> bool:
    """Whether every column is comparable to the adjacent ones, as the steps of a signal are.

    Adjacent columns must predict an entry better than its column's mean does, and twice as well
    as distant columns. Errors are relative to the column's scale, so one column in other units
    makes the table plain.
    """
    n_rows, n_columns = rows.shape
    variances = np.ma.masked_invalid(rows).var(axis=0, ddof=1)
    # The median variance stabilizes the estimates from few rows, and covers constant columns.
    typical = np.ma.median(variances) or np.nanvar(rows) or 1
    variances = (n_rows * variances.filled(typical) + 2 * typical) / (n_rows + 2)

    def compute_error(lag: int) -> float:
        predicted = (np.roll(rows, lag, axis=1) + np.roll(rows, -lag, axis=1)) / 2
        errors = (np.square(rows - predicted) / variances)[:, 1:-1]
        return float(np.ma.filled(np.ma.masked_invalid(errors).mean(), np.inf))

    distant_error = max(compute_error(n_columns // divisor) for divisor in (3, 4))
    return compute_error(1) < min(1, distant_error / 2)


def fit_table_model(rows: np.ndarray, summary: ColumnSummary, seed: int) -> TableModel:
    """Fit a subset of the `rows` of a table, whose columns over all rows `summary` describes."""
    inlier_range = find_inlier_range(rows[None], is_ordered=False, warn=True).reshape(2, -1)
    rows = mask_outside(rows, inlier_range)
    # The extremes of the full table decide the bounds, and cover rarely observed columns.
    extremes = mask_outside(np.array([summary.minimum, summary.maximum]), inlier_range)
    bounds = np.reshape(infer_value_bounds(np.vstack([rows, extremes])[None]), (2, -1))
    extremes[:, ~np.isnan(rows).all(axis=0)] = np.nan
    rows = np.vstack([rows, extremes[~np.isnan(extremes).all(axis=1)]])
    gaussian = fit_gaussian(rows, seed)
    has_clusters, error_model = _validate_table_model(rows, gaussian, seed)
    mixture = fit_mixture(rows, gaussian, seed) if has_clusters else None
    return TableModel(gaussian, mixture, inlier_range, bounds, error_model)


def compute_column_moments(rows: np.ndarray, summary: ColumnSummary) -> np.ndarray:
    """Return each column's mean and standard deviation without outliers, as (2, n_columns)."""
    inlier_range = find_inlier_range(rows[None], is_ordered=False).reshape(2, -1)
    inliers = np.ma.masked_invalid(mask_outside(rows, inlier_range))
    has_outliers = np.isfinite(inlier_range[0])
    mean = np.where(has_outliers, inliers.mean(axis=0).filled(np.nan), summary.mean)
    return np.array([mean, inliers.std(axis=0).filled(0)])


def fill_empty_rows(stack: np.ndarray, column_moments: np.ndarray | None) -> np.ndarray:
    """Return `stack`, or a copy with the column means in each sample that has no observation."""
    if column_moments is None:
        return stack
    is_empty = np.isnan(stack).all(axis=tuple(range(1, stack.ndim)), keepdims=True)
    if not is_empty.any():
        return stack
    return np.where(is_empty, column_moments[0].reshape(stack.shape[1:]), stack).astype(stack.dtype)


@dataclass(frozen=True)
class TableFiller:
    """Fills each row of a plain table from its observed columns. It can be sent to workers."""

    table_model: TableModel
    requires_sparse: bool

    def fill_stack(
        self,
        model: Model,
        atoms: np.ndarray,
        stack: np.ndarray,
        n_jobs: int | None,
        return_std: bool,
    ) -> tuple[FillResult, CodingReport]:
        gaussian, mixture, _, bounds, error_model = self.table_model
        missing_mask = np.isnan(stack[..., 0])
        rows = self.mask_outliers(stack)[..., 0].astype(float)
        estimate = _fill_rows(rows, gaussian, mixture)
        coder = SparseCoder(model, atoms, np.ones(1))
        standardized = gaussian.standardize(rows)
        is_coded = missing_mask.any(axis=1) & ~np.isnan(standardized).all(axis=1)
        if self.requires_sparse and is_coded.any():
            coded = coder.reconstruct_stack(standardized[is_coded, :, None], n_jobs)[..., 0]
            update = coded * gaussian.scale + gaussian.mean - estimate[is_coded]
            estimate[is_coded] += MIN_WEIGHT * update
        values = np.where(missing_mask, np.clip(estimate, *bounds), stack[..., 0])
        std = None
        if return_std:
            std = np.zeros_like(stack)
            features, columns = _compute_error_features(gaussian, rows, missing_mask)
            deviations = error_model.predict_std(features, columns) * gaussian.scale[columns]
            std[missing_mask, 0] = deviations
        return FillResult(values[..., None].astype(stack.dtype), std), coder.merge_reports()

    def mask_outliers(self, stack: np.ndarray) -> np.ndarray:
        return mask_outside(stack, self.table_model.inlier_range[..., None])

    def standardize_stack(self, stack: np.ndarray) -> np.ndarray:
        """Return rows in the units in which they are coded, with zero for missing entries."""
        standardized = self.table_model.gaussian.standardize(self.mask_outliers(stack)[..., 0])
        return np.nan_to_num(standardized)[..., None].astype(stack.dtype)

    def get_error_scale(self, stack: np.ndarray) -> np.ndarray:
        """Return the scale by which `score` divides errors."""
        return self.table_model.gaussian.scale[:, None]


def _fill_rows(
    rows: np.ndarray, gaussian: GaussianModel, mixture: MixtureModel | None
) -> np.ndarray:
    """Return the mean of the two models' fills, which is more accurate than either."""
    estimate = gaussian.fill_rows(rows)
    indices = np.flatnonzero(np.isnan(rows).any(axis=1))
    if mixture is not None and len(indices):
        standardized = mixture.fill_rows(gaussian.standardize(rows[indices]))
        estimate[indices] = (estimate[indices] + standardized * gaussian.scale + gaussian.mean) / 2
    return estimate


def _validate_table_model(
    rows: np.ndarray, gaussian: GaussianModel, seed: int
) -> tuple[bool, ErrorModel]:
    """Refit without held-out entries. Return whether to use a mixture, and the error model."""
    observed_mask = ~np.isnan(rows).reshape(1, -1, 1)
    holdout_mask = sample_uniform_holdout_mask(observed_mask, seed).reshape(rows.shape)
    masked = np.where(holdout_mask, np.nan, rows)
    refitted = fit_gaussian(masked, seed)
    holdout_mask &= ~np.isnan(refitted.mean)
    linear_errors, mixture_errors = (
        ((rows - _fill_rows(masked, refitted, mixture)) / gaussian.scale)[holdout_mask]
        for mixture in (None, fit_mixture(masked, refitted, seed))
    )
    # The mixture multiplies the time of a fill, so it must gain 1 %, within one standard error.
    gains = 0.99 * linear_errors**2 - mixture_errors**2
    has_clusters = bool(gains.sum() + np.linalg.norm(gains) > 0)
    features, columns = _compute_error_features(gaussian, masked, holdout_mask)
    errors = mixture_errors if has_clusters else linear_errors
    return has_clusters, fit_error_model(features, columns, errors, rows.shape[1], 1)


def _compute_error_features(
    gaussian: GaussianModel, rows: np.ndarray, target_mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the features and the column of each entry in `target_mask`.

    They are the logarithm of the column's deviation given all others, the fraction of the row that
    is missing, and the logarithm of the row's magnitude.
    """
    row_indices, columns = target_mask.nonzero()
    standardized = gaussian.standardize(rows)
    counts = np.count_nonzero(~np.isnan(standardized), axis=1)
    missing_fractions = 1 - counts / rows.shape[1]
    log_stds = np.log(gaussian.compute_unexplained_fractions())[columns] / 2
    log_magnitudes = np.log((np.nansum(standardized**2, axis=1) + 1) / (counts + 1)) / 2
    features = [log_stds, missing_fractions[row_indices], log_magnitudes[row_indices]]
    return np.column_stack(features), columns
