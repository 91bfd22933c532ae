"""The column stage: each entry follows the same entry of the training samples."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sktcsc._inpainting.gaussian import GaussianModel, fit_gaussian
from sktcsc._inpainting.masked_stack import MaskedStack
from sktcsc._inpainting.stages.base import Stage, StageContext
from sktcsc._statistics.thresholds import MAX_SAMPLE_SIZE, MIN_SAMPLE_SIZE

if TYPE_CHECKING:
    from sktcsc._inpainting.training_summary import TrainingSummary


class ColumnStage(Stage):
    """The conditional mean under a Gaussian model of flattened samples."""

    name = "columns"
    default_weight = 1.0
    uses_neighbors = False
    can_extrapolate = True
    is_trained = True

    @classmethod
    def fit_model(cls, summary: "TrainingSummary", exclude_holdout: bool) -> Any:
        # Wider samples would exceed MAX_TRAINING_ENTRIES, since they are loaded whole.
        is_too_wide = math.prod(summary.sample_shape) > MAX_SAMPLE_SIZE
        if is_too_wide or not summary.has_one_shape or len(summary.indices) < MIN_SAMPLE_SIZE:
            return None
        stack = summary.load_all_samples(exclude_holdout)
        return tuple(fit_gaussian(stack.reshape(len(stack), -1), summary.seed))

    @classmethod
    def list_options(cls, context: StageContext) -> Sequence[None]:
        model = context.models.get(cls.name)
        if model and len(GaussianModel(*model).mean) == math.prod(context.sample_shape):
            return [None]
        return []

    @property
    def halo(self) -> Sequence[int]:
        return self.context.sample_shape[:-1]

    def fill(self, stack: MaskedStack, estimate: np.ndarray, n_jobs: int | None) -> np.ndarray:
        model = GaussianModel(*self.context.models[self.name])
        rows = np.where(stack.missing_mask, np.nan, stack.values).reshape(len(estimate), -1)
        # Column magnitudes may differ too much for the float32 of `stack.standardize`.
        filled = (model.fill_rows(rows).reshape(estimate.shape) - stack.mean) / stack.scale
        return np.where(np.isnan(filled), stack.initial_estimate, filled)
