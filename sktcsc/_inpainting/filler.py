"""Filling a stack of signals or images: select the stages, run them, and denoise."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sktcsc._csc.model import CodingReport, Model
from sktcsc._inpainting.bounds import enforce_monotonicity, infer_value_bounds
from sktcsc._inpainting.crops import N_CROPS, sample_crops
from sktcsc._inpainting.denoising.denoiser import (
    find_noiseless_channels,
    remove_estimated_noise,
    remove_white_noise,
)
from sktcsc._inpainting.denoising.impulses import find_impulses
from sktcsc._inpainting.gaussian import GaussianModel, predict_absent_channels
from sktcsc._inpainting.masked_stack import Preprocessor
from sktcsc._inpainting.missing_pattern import (
    describe_missing_pattern,
    make_sentinel_pattern,
    split_missing_mask,
)
from sktcsc._inpainting.normalization import compute_mean_and_scale
from sktcsc._inpainting.outliers import mask_outliers
from sktcsc._inpainting.pipeline import Configuration, FillResult, build_pipeline, fill_regions
from sktcsc._inpainting.selection import StageSelector
from sktcsc._inpainting.stages.base import StageContext
from sktcsc._inpainting.stages.registry import FALLBACK_STAGE
from sktcsc._inpainting.stages.sparse import SparseCoder, SparseStage
from sktcsc._inpainting.tiles import OVERHEAD_SIZE, has_small_samples
from sktcsc._inpainting.uncertainty import ErrorModel, estimate_std, make_default_error_model
from sktcsc._utils.stacks import is_series


@dataclass(frozen=True)
class Filler:
    """The fitted state, in a form that can be sent to workers."""

    configuration: Configuration
    is_refined: bool  # If not, the fill is the sparse solution alone.
    channel_scale: np.ndarray
    has_user_atoms: bool
    requires_sparse: bool
    channel_model: GaussianModel | None
    stage_models: dict[str, Any]
    noise_std: np.ndarray | None  # Per channel; None to leave observed entries unchanged.
    estimates_noise: bool  # Whether a sample's own noise estimate overrides `noise_std`.
    seed: int

    def fill_stack(
        self,
        model: Model,
        atoms: np.ndarray,
        stack: np.ndarray,
        n_jobs: int | None,
        return_std: bool,
    ) -> tuple[FillResult, CodingReport]:
        channel_scale = self.channel_scale if self.is_refined else np.ones(1, stack.dtype)
        coder = SparseCoder(model, atoms, channel_scale, self.has_user_atoms, self.requires_sparse)
        values = stack.copy()
        std = np.zeros_like(stack) if return_std else None
        step = len(stack) if has_small_samples(stack.shape) else 1
        for start in range(0, len(stack), step):
            batch = values[start : start + step]
            if self._should_estimate_noise(batch):
                batch[find_impulses(batch)] = np.nan
            missing_mask = np.isnan(batch)
            indices = np.flatnonzero(missing_mask.reshape(len(batch), -1).any(axis=1))
            if len(indices):
                incomplete = batch if len(indices) == len(batch) else batch[indices]
                result = self._fill_missing(incomplete, coder, return_std, n_jobs)
                batch[indices] = result.values
                if std is not None:
                    std[start + indices] = result.std
            if self.noise_std is not None:
                self._denoise(batch, missing_mask, model.circular, n_jobs)
        return FillResult(values, std), coder.merge_reports()

    def mask_outliers(self, stack: np.ndarray) -> np.ndarray:
        return mask_outliers(stack)

    def get_error_scale(self, stack: np.ndarray) -> np.ndarray:
        """Return the scale by which `score` divides errors."""
        return compute_mean_and_scale(stack)[1]

    def _fill_missing(
        self, stack: np.ndarray, coder: SparseCoder, return_std: bool, n_jobs: int | None
    ) -> FillResult:
        missing_mask = np.isnan(stack)
        result = FillResult(stack.copy(), np.zeros_like(stack) if return_std else None)
        preprocessor = Preprocessor(coder.model, self.channel_model)
        if self.is_refined:
            self._run_stages(mask_outliers(stack), missing_mask, coder, result, n_jobs)
        else:
            estimate = coder.reconstruct_stack(
                predict_absent_channels(stack, self.channel_model), n_jobs
            )
            np.copyto(result.values, estimate, where=missing_mask)
            if result.std is not None:
                masked_stack = preprocessor.build_masked_stack(stack)
                error_model = self._get_error_model(self.configuration)
                estimate = masked_stack.standardize(result.values)
                deviations = estimate_std(error_model, masked_stack, estimate, missing_mask)
                result.std[missing_mask] = deviations
        if result.std is not None and self.channel_model is not None:
            # No hold-out entry resembles a channel that is absent from a whole sample.
            is_absent = missing_mask.all(axis=tuple(range(1, stack.ndim - 1)), keepdims=True)
            np.copyto(result.std, self.channel_model.scale, "unsafe", is_absent)
        return result

    def _run_stages(
        self,
        inliers: np.ndarray,
        missing_mask: np.ndarray,
        coder: SparseCoder,
        result: FillResult,
        n_jobs: int | None,
    ) -> None:
        """Write the entries in `missing_mask` of `result`, given the stack without its outliers."""
        models = self.stage_models | {SparseStage.name: coder}
        context = StageContext(self.configuration.pattern, inliers.shape[1:], models, self.seed)
        preprocessor = Preprocessor(coder.model, self.channel_model)
        for mask in split_missing_mask(missing_mask):
            configuration = self._adapt_configuration(inliers, mask, context, preprocessor, n_jobs)
            pipeline = build_pipeline(configuration, context)
            error_model = self._get_error_model(configuration)
            fill_regions(pipeline, inliers, mask, preprocessor, error_model, result, n_jobs)
        lower, upper = infer_value_bounds(inliers)
        np.clip(result.values, lower, upper, out=result.values, where=missing_mask)
        np.copyto(result.values, enforce_monotonicity(result.values, inliers), where=missing_mask)

    def _adapt_configuration(
        self,
        stack: np.ndarray,
        target_mask: np.ndarray,
        context: StageContext,
        preprocessor: Preprocessor,
        n_jobs: int | None,
    ) -> Configuration:
        """Return the fitted configuration if it suits `stack` and `target_mask`, or a new one."""
        fitted = self.configuration
        stages = [stage for stage, _ in build_pipeline(fitted, context)]
        is_applicable = fitted.weights.keys() <= {stage.name for stage in stages}
        if has_small_samples(stack.shape):
            return fitted if is_applicable else fitted._replace(weights={FALLBACK_STAGE.name: 1.0})
        pattern = describe_missing_pattern(target_mask)
        uses_neighbors = all(stage.uses_neighbors for stage in stages)
        if is_applicable and (not uses_neighbors or pattern.is_similar(fitted.pattern)):
            return fitted
        context = context._replace(pattern=pattern)
        is_unvalidated = fitted.pattern == make_sentinel_pattern(stack.ndim - 2)
        # In a smaller image, validation takes longer than the fill.
        if is_series(stack) or stack[..., 0].size > OVERHEAD_SIZE or is_unvalidated:
            atom_shape = context.models[SparseStage.name].atoms.shape[1:-1]
            crops = sample_crops(stack, target_mask, pattern, N_CROPS, atom_shape, self.seed)
            return StageSelector(crops, context, preprocessor, n_jobs).select_configuration()
        # Stages that are off by default keep the weights that validation gave them in `fit`.
        default = StageSelector([], context, preprocessor, n_jobs).select_configuration()
        names = {stage.name for stage in stages if not stage.default_weight} & fitted.weights.keys()
        weights = default.weights | {name: fitted.weights[name] for name in names}
        return default._replace(weights=weights)

    def _get_error_model(self, configuration: Configuration) -> ErrorModel:
        default = make_default_error_model(len(self.channel_scale))
        return configuration.error_model or self.configuration.error_model or default

    def _denoise(
        self, stack: np.ndarray, filled_mask: np.ndarray, is_circular: bool, n_jobs: int | None
    ) -> None:
        assert self.noise_std is not None
        if self._should_estimate_noise(stack):
            denoised = remove_estimated_noise(
                stack, filled_mask, self.noise_std, is_circular, self.seed, n_jobs
            )
        else:
            denoised = remove_white_noise(stack, self.noise_std, is_circular, n_jobs)
        is_noisy = ~find_noiseless_channels(stack, filled_mask) if self.estimates_noise else True
        np.copyto(stack, np.clip(denoised, *infer_value_bounds(stack)), "unsafe", is_noisy)

    def _should_estimate_noise(self, stack: np.ndarray) -> bool:
        is_requested = self.noise_std is not None and self.estimates_noise
        return is_requested and not has_small_samples(stack.shape)
