"""Selecting the stages and their weights by their error on held-out entries."""

from typing import NamedTuple

import numpy as np

from sktcsc._inpainting.crops import Crop
from sktcsc._inpainting.masked_stack import Preprocessor
from sktcsc._inpainting.pipeline import Configuration, Pipeline, run_pipeline, run_stage
from sktcsc._inpainting.stages.base import MIN_WEIGHT, Stage, StageContext
from sktcsc._inpainting.stages.registry import STAGE_CLASSES
from sktcsc._inpainting.uncertainty import (
    ErrorModel,
    compute_error_features,
    estimate_correlation_length,
    fit_error_model,
)
from sktcsc._statistics.thresholds import (
    MAX_MAGNITUDE_RATIO,
    MIN_T_STATISTIC,
    PRIOR_VARIANCE,
    SUFFICIENT_SAMPLE_SIZE,
)


class _Fold:
    """One crop without its held-out entries, and its estimate after the stages selected so far."""

    def __init__(self, crop: Crop, preprocessor: Preprocessor) -> None:
        self.crop = crop
        self.stack = preprocessor.build_masked_stack(
            np.where(crop.holdout_mask, np.nan, crop.values)
        )
        self.estimate = self.stack.initial_estimate
        standardized = self.stack.standardize(crop.values)
        self.holdout_mask = crop.holdout_mask & ~preprocessor.find_invalid_entries(standardized)
        self.expected = standardized[self.holdout_mask]
        # Errors are measured in `crop.scale`, which all crops of a sample share.
        factor = np.nan_to_num(self.stack.scale / crop.scale)
        self.error_factor = np.broadcast_to(factor, crop.values.shape)


class _Regression(NamedTuple):
    """The hold-out errors of one estimate, against the update from it to another."""

    errors: np.ndarray
    updates: np.ndarray
    missing_updates: np.ndarray  # At the entries that are really missing.

    def estimate_weight(self, n_correlated: float) -> tuple[float, float]:
        """Return the least-squares weight of the update, and its variance."""
        squared_norm = self.updates @ self.updates
        if not squared_norm:
            return 0.0, np.inf
        weight = self.errors @ self.updates / squared_norm
        influences = self.updates / squared_norm * (self.errors - weight * self.updates)
        return weight, n_correlated * np.square(influences).sum()

    def is_significant(self, n_correlated: float) -> bool:
        weight, variance = self.estimate_weight(n_correlated)
        # With more errors, a weight that is fitted to chance costs ever less.
        size_ratio = max(1, len(self.errors) / n_correlated / SUFFICIENT_SAMPLE_SIZE)
        return weight > MIN_T_STATISTIC / size_ratio * np.sqrt(variance)

    def is_biased(self) -> bool:
        """Whether missing entries move far more than held-out ones, as clipped peaks do."""
        missing, held_out = (
            updates @ updates / max(len(updates), 1)
            for updates in (self.missing_updates, self.updates)
        )
        return missing > MAX_MAGNITUDE_RATIO**2 * held_out


class _Evaluation(NamedTuple):
    stage: Stage
    weight: float
    squared_error: float  # On the held-out entries, at that weight.
    estimates: list[np.ndarray]  # The stage's output for the leading folds.


class StageSelector:
    """Adds the stages in order, each with the weight that minimizes the hold-out error.

    With no `crops`, every stage that applies gets its default weight.
    """

    def __init__(
        self,
        crops: list[Crop],
        context: StageContext,
        preprocessor: Preprocessor,
        n_jobs: int | None,
    ) -> None:
        self._context = context
        self._preprocessor = preprocessor
        self._n_jobs = n_jobs
        self._folds = [_Fold(crop, preprocessor) for crop in crops if crop.holdout_mask.any()]
        self._pipeline: Pipeline = []
        self._is_series = len(context.pattern.widths) == 1
        self._n_correlated = context.pattern.count_correlated_entries(context.sample_shape[-1])

    def select_configuration(self) -> Configuration:
        candidates = [
            [stage_class(self._context, option) for option in options]
            for stage_class in STAGE_CLASSES
            if (options := stage_class.list_options(self._context))
        ]
        if exclusive := [stage for stage, *_ in candidates if stage.is_exclusive]:
            shifted = (self._shift_mask(exclusive[0], *pair) for pair in zip(self._folds, (-2, -3)))
            self._folds = [fold for fold in shifted if fold.holdout_mask.any()]
            self._add_stage(_Evaluation(exclusive[0], 1.0, np.nan, []))
        else:
            for variants in candidates:
                self._add_stage(self._evaluate_variants(variants))
            if self._is_series and self._folds and not self._is_better_than_interpolation():
                self._pipeline = []
                for fold in self._folds:
                    fold.estimate = fold.stack.initial_estimate
        names = [stage.name for stage, _ in self._pipeline]
        for stage, *_ in candidates:
            if stage.min_weight and stage.name not in names:
                self._add_stage(_Evaluation(stage, stage.min_weight, np.nan, []))
        return self._build_configuration()

    def validate_stage(self, stage: Stage) -> Configuration:
        """Return the configuration in which `stage` runs alone, with its error model."""
        self._add_stage(_Evaluation(stage, 1.0, np.nan, []))
        return self._build_configuration()

    def _shift_mask(self, stage: Stage, fold: _Fold, axis: int) -> _Fold:
        """Return a fold in which a periodic mask is shifted by one pixel along `axis`.

        Holding out more entries would break the period. So `stage` first completes the crop, and
        the observed entries under the shifted mask are held out.
        """
        stack = self._preprocessor.build_masked_stack(fold.crop.values)
        estimate = run_pipeline([(stage, 1.0)], stack, self._n_jobs)
        values = np.delete(stack.restore_units(estimate), 0, axis)
        missing_mask = np.delete(stack.missing_mask, 0, axis)
        shifted_mask = np.delete(stack.missing_mask, -1, axis)
        crop = fold.crop._replace(
            values=np.where(missing_mask & shifted_mask, np.nan, values),
            holdout_mask=shifted_mask & ~missing_mask,
            target_mask=missing_mask & shifted_mask,
        )
        return _Fold(crop, self._preprocessor)

    def _build_configuration(self) -> Configuration:
        weights = {stage.name: weight for stage, weight in self._pipeline}
        options = {stage.name: stage.option for stage, _ in self._pipeline}
        return Configuration(self._context.pattern, weights, options, self._fit_error_model())

    def _evaluate_variants(self, variants: list[Stage]) -> _Evaluation:
        """Compare the variants on half of any repeated folds, and weigh the best one on all."""
        n_first = sum(not fold.crop.is_repeat for fold in self._folds)
        # Only the first hold-out mask of each box was excluded from training.
        folds = self._folds[:n_first] if variants[0].is_trained else self._folds
        leading_folds = folds[: max(n_first, len(folds) // 2)]
        evaluations = (self._evaluate_stage(stage, leading_folds, []) for stage in variants)
        best = min(evaluations, key=lambda evaluation: evaluation.squared_error)
        return self._evaluate_stage(best.stage, folds, best.estimates)

    def _evaluate_stage(
        self, stage: Stage, folds: list[_Fold], estimates: list[np.ndarray]
    ) -> _Evaluation:
        default = self._get_default_weight(stage)
        if not folds:
            return _Evaluation(stage, default, 0.0, [])
        estimates = self._complete_estimates(stage, folds, estimates)
        regression = _build_regression(folds, [fold.estimate for fold in folds], estimates)
        weight = self._fit_weight(stage, regression, default)
        residuals = regression.errors - weight * regression.updates
        if not default:
            has_gain = abs(residuals).sum() <= (1 - stage.min_gain) * abs(regression.errors).sum()
            is_chance = self._is_series and not regression.is_significant(self._n_correlated)
            weight = weight if has_gain and not is_chance else 0.0
        return _Evaluation(stage, max(weight, stage.min_weight), residuals @ residuals, estimates)

    def _get_default_weight(self, stage: Stage) -> float:
        """Halve the default of a stage that competes with earlier ones instead of refining them.

        It also shrinks by the weight of an earlier stage that ignores neighboring entries.
        """
        competitor_count = 2 if self._pipeline and not stage.refines_estimate else 1
        column_weight = sum(w for earlier, w in self._pipeline if not earlier.uses_neighbors)
        return stage.default_weight / competitor_count * (1 - column_weight)

    def _fit_weight(self, stage: Stage, regression: _Regression, default: float) -> float:
        """Return the posterior mean of the weight, under a Gaussian prior around `default`."""
        if not regression.updates.any():
            return default * bool(regression.missing_updates.any())
        if stage.is_baseline and not self._pipeline:
            return 1.0
        estimate, variance = regression.estimate_weight(self._n_correlated)
        weight = default + (estimate - default) / (1 + variance / PRIOR_VARIANCE)
        if regression.is_biased():
            # In a series, what one stage has extrapolated may be refined but not overwritten.
            is_blocked = self._is_series and not stage.refines_estimate
            is_blocked &= any(earlier.can_extrapolate for earlier, _ in self._pipeline)
            is_eligible = stage.can_extrapolate and default >= 0.5 and not is_blocked
            return float(is_eligible and weight >= MIN_WEIGHT)
        if MIN_WEIGHT <= weight <= 1 - MIN_WEIGHT:
            return round(float(weight), 2)
        return float(weight > 0.5)

    def _add_stage(self, evaluation: _Evaluation) -> None:
        stage, weight, _, estimates = evaluation
        if not weight:
            return
        if weight == 1 and not stage.refines_estimate:  # It overwrites all earlier stages.
            self._pipeline = []
        self._pipeline.append((stage, weight))
        for fold, estimate in zip(
            self._folds, self._complete_estimates(stage, self._folds, estimates)
        ):
            fold.estimate = fold.stack.blend_estimates(fold.estimate, estimate, weight)

    def _complete_estimates(
        self, stage: Stage, folds: list[_Fold], estimates: list[np.ndarray]
    ) -> list[np.ndarray]:
        """Extend the stage's `estimates` for the leading folds to all `folds`."""
        remaining = folds[len(estimates) :]
        return estimates + [run_stage(stage, f.stack, f.estimate, self._n_jobs) for f in remaining]

    def _is_better_than_interpolation(self) -> bool:
        """Whether the gain of the selected stages over a straight line is more than chance.

        A line is optimal for a random walk, yet a few long gaps in one can favor any stage.
        """
        initial_estimates = [fold.stack.initial_estimate for fold in self._folds]
        estimates = [fold.estimate for fold in self._folds]
        regression = _build_regression(self._folds, initial_estimates, estimates)
        return regression.is_significant(self._n_correlated)

    def _fit_error_model(self) -> ErrorModel | None:
        if not self._folds:
            return None
        rows = []
        for fold in self._folds:
            mask = fold.holdout_mask
            inputs = compute_error_features(fold.estimate, fold.stack.missing_mask, mask)
            rows.append((*inputs, fold.expected - fold.estimate[mask]))
        features, channels, errors = map(np.concatenate, zip(*rows))
        *shape, n_channels = self._context.sample_shape
        # Errors across a gap are uncorrelated if other channels explain all but the noise.
        n_correlated = estimate_correlation_length(errors, channels) ** len(shape)
        n_correlated = min(n_correlated, self._n_correlated)
        return fit_error_model(features, channels, errors, n_channels, n_correlated)


def _build_regression(
    folds: list[_Fold], sources: list[np.ndarray], targets: list[np.ndarray]
) -> _Regression:
    """Pool the folds, given each one's estimate before and after an update."""
    rows = []
    for fold, source, target in zip(folds, sources, targets):
        mask = fold.holdout_mask
        errors = (fold.expected - source[mask]) * fold.error_factor[mask]
        updates = (target - source) * fold.error_factor
        rows.append((errors, updates[mask], updates[fold.crop.target_mask]))
    return _Regression(*map(np.concatenate, zip(*rows)))
