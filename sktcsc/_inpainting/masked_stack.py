"""A stack with missing entries, standardized and interpolated for the stages."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sktcsc._csc.backends.cpu.backend import CpuBackend
from sktcsc._csc.background import interpolate_missing
from sktcsc._csc.model import Model
from sktcsc._csc.outliers import detrend_without_spikes
from sktcsc._inpainting.gaussian import GaussianModel, predict_absent_channels
from sktcsc._inpainting.normalization import compute_mean_and_scale


class MaskedStack(NamedTuple):
    """Samples of shape (n_samples, *axes, n_channels). Estimates of them are standardized."""

    values: np.ndarray  # In the units of the input.
    missing_mask: np.ndarray  # True at missing entries and at outliers.
    mean: np.ndarray  # Of each channel of each sample.
    scale: np.ndarray
    initial_estimate: np.ndarray  # Standardized, with the missing entries interpolated.

    def standardize(self, values: np.ndarray) -> np.ndarray:
        return ((values - self.mean) / self.scale).astype(np.float32)

    def restore_units(self, estimate: np.ndarray) -> np.ndarray:
        return estimate * self.scale + self.mean

    def blend_estimates(self, current: np.ndarray, target: np.ndarray, weight: float) -> np.ndarray:
        """Move the missing entries of `current` by the fraction `weight` towards `target`."""
        return np.where(self.missing_mask, (1 - weight) * current + weight * target, current)


class Preprocessor(NamedTuple):
    """Prepares stacks in which NaN is missing."""

    model: Model
    channel_model: GaussianModel | None

    def build_masked_stack(self, stack: np.ndarray) -> MaskedStack:
        """Standardize `stack`, mask its hot pixels, and interpolate it."""
        values = predict_absent_channels(stack, self.channel_model)
        mean, scale = compute_mean_and_scale(values)
        standardized = ((values - mean) / scale).astype(np.float32)
        missing_mask = self.find_invalid_entries(standardized)
        standardized[missing_mask] = np.nan
        initial_estimate = interpolate_missing(standardized, ~missing_mask)
        return MaskedStack(values, missing_mask, mean, scale, initial_estimate)

    def find_invalid_entries(self, standardized: np.ndarray) -> np.ndarray:
        """Return a mask of the missing entries and the hot pixels of a standardized stack."""
        model = replace(self.model, knot_spacing=None, backend=CpuBackend())
        observed_mask = detrend_without_spikes(model, standardized).observed_mask
        return np.zeros(standardized.shape, bool) if observed_mask is None else ~observed_mask
