"""What `transform` and `score` compute for one stack, for plain tables and other samples alike."""

from dataclasses import dataclass

import numpy as np

from sktcsc._csc.model import CodingReport, Model
from sktcsc._inpainting.filler import Filler
from sktcsc._inpainting.pipeline import FillResult
from sktcsc._inpainting.table import TableFiller, fill_empty_rows
from sktcsc._statistics.holdout import sample_matching_holdout_mask, sum_squared_errors


@dataclass(frozen=True)
class FillTask:
    """Its methods have the signature that `map_stacks` calls."""

    filler: Filler | TableFiller
    column_moments: np.ndarray | None  # (2, n_columns): the mean and deviation, for a 2-D X.
    min_value: np.ndarray  # Both broadcast to a stack.
    max_value: np.ndarray
    return_std: bool
    seed: int

    def fill_stack(
        self, model: Model, atoms: np.ndarray, stack: np.ndarray, n_jobs: int | None
    ) -> tuple[tuple[FillResult, np.ndarray], CodingReport]:
        """Return the fill and the missing mask."""
        missing_mask = np.isnan(stack)
        prepared = fill_empty_rows(stack, self.column_moments)
        result, report = self.filler.fill_stack(model, atoms, prepared, n_jobs, self.return_std)
        if np.isfinite(self.min_value).any() or np.isfinite(self.max_value).any():
            clipped = np.clip(result.values, self.min_value, self.max_value)
            np.copyto(result.values, clipped, "unsafe", result.values != stack)
        if result.std is not None and self.column_moments is not None and prepared is not stack:
            std = self.column_moments[1].reshape(stack.shape[1:])
            np.copyto(result.std, std, "unsafe", missing_mask & ~np.isnan(prepared))
        return (result, missing_mask), report

    def compute_holdout_error(
        self, model: Model, atoms: np.ndarray, stack: np.ndarray, n_jobs: int | None
    ) -> tuple[np.ndarray, CodingReport]:
        """Return the sum of squared standardized errors on held-out entries, and their number."""
        inliers = self.filler.mask_outliers(stack)
        # A row of a plain table may lose its only entry, since the column means then fill it.
        shape = (1, -1, 1) if isinstance(self.filler, TableFiller) else stack.shape
        observed_mask = ~np.isnan(inliers).reshape(shape)
        holdout_mask = sample_matching_holdout_mask(observed_mask, self.seed).reshape(stack.shape)
        masked = np.where(holdout_mask, np.nan, stack)
        (result, _), report = self.fill_stack(model, atoms, masked, n_jobs)
        errors = ((stack - result.values) / self.filler.get_error_scale(inliers))[holdout_mask]
        return sum_squared_errors(errors[~np.isnan(errors)]), report
