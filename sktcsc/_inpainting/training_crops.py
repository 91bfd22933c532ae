"""The crops of the training samples from which the atoms are learned."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sktcsc._csc.model import Model
from sktcsc._inpainting.masked_stack import Preprocessor
from sktcsc._inpainting.pipeline import run_pipeline
from sktcsc._inpainting.stages.base import StageContext
from sktcsc._inpainting.stages.registry import FALLBACK_STAGE
from sktcsc._inpainting.table import TableFiller
from sktcsc._inpainting.tiles import OVERHEAD_SIZE, Box, make_centered_box, make_full_box
from sktcsc._inpainting.training_summary import TrainingSummary
from sktcsc._inputs.samples import Samples

# These are divided by 1 + n_channels // 32.
_MAX_UNREFINED_PIXELS = 2**16  # Per sample, where the sparse solution is the fill.
_MAX_REFINED_PIXELS = 2**13  # Per sample if it is a required stage, and otherwise over all.
# With fewer observed entries, atoms overfit the mask of a photo and lose 2 to 7 dB.
_MIN_ENTRIES_PER_PARAMETER = 30


def load_table_rows(samples: Samples, filler: TableFiller, group: list[int]) -> np.ndarray:
    """Load evenly spaced, standardized rows of `group`; a bounded number over all groups."""
    stride = 1 + samples.n_entries // _MAX_REFINED_PIXELS
    return filler.standardize_stack(samples.load_stack(group)[::stride])


@dataclass(frozen=True)
class TrainingCropLoader:
    """Loads a crop of each training sample, in units of `channel_scale`."""

    samples: Samples
    summary: TrainingSummary
    model: Model
    atom_shape: Sequence[int]
    n_parameters: float  # The number of entries of the atoms that are learned.
    channel_scale: np.ndarray
    is_refined: bool  # If so, held-out entries are masked, lest the atoms overfit the validation.
    is_optional: bool  # Whether validation decides if the sparse stage runs.
    n_jobs: int | None

    def load_stack(self, group: list[int]) -> np.ndarray:
        max_pixels, stride = self._get_budget()
        group = group[::stride]
        stack = self.summary.load_stack(group)
        box = self._select_box(stack, max_pixels)
        crop = stack[:, *box]
        if self.is_refined:
            crop = self.summary.mask_holdout(crop, group, box)
        missing_mask = np.isnan(crop)
        n_observed = np.count_nonzero(~missing_mask) * self.samples.n_entries / stack.size / stride
        if missing_mask.any() and n_observed < _MIN_ENTRIES_PER_PARAMETER * self.n_parameters:
            context = StageContext(self.summary.pattern, crop.shape[1:], {}, self.summary.seed)
            masked_stack = Preprocessor(self.model, None).build_masked_stack(crop)
            estimate = run_pipeline([(FALLBACK_STAGE(context), 1.0)], masked_stack, self.n_jobs)
            is_absent = missing_mask.all(axis=tuple(range(1, crop.ndim - 1)), keepdims=True)
            crop = np.where(missing_mask & ~is_absent, masked_stack.restore_units(estimate), crop)
        return (crop / self.channel_scale).astype(stack.dtype)

    def _get_budget(self) -> tuple[int, int]:
        """Return the maximum pixels per sample, and the stride over the samples of a group."""
        *shape, n_channels = self.summary.sample_shape
        divisor = 1 + n_channels // 32
        if not self.is_optional:
            return (_MAX_REFINED_PIXELS if self.is_refined else _MAX_UNREFINED_PIXELS) // divisor, 1
        n_samples = len(self.summary.indices)
        # Smaller crops would save no time, so samples are left out instead.
        max_pixels = max(_MAX_REFINED_PIXELS // n_samples, OVERHEAD_SIZE)
        stride = n_samples * min(max_pixels, math.prod(shape)) // _MAX_REFINED_PIXELS
        return max_pixels // divisor, max(stride, 1)

    def _select_box(self, stack: np.ndarray, max_pixels: int) -> Box:
        """Of eight random boxes, return the one in which most successive observations differ."""
        shape = stack.shape[1:-1]
        if math.prod(shape) <= max_pixels:
            return make_full_box(stack.shape)
        min_shape = [2 * width for width in self.atom_shape]
        centers = np.random.default_rng(self.summary.seed).integers(shape, size=(8, len(shape)))
        boxes = [make_centered_box(center, shape, max_pixels, min_shape) for center in centers]
        counts = [_count_changes(stack[0][box]) for box in boxes]
        return boxes[np.argmax(counts)] if max(counts) else make_full_box(stack.shape)


def _count_changes(crop: np.ndarray) -> int:
    """Count the observed entries that differ from the previous one of their channel.

    A count, unlike a sum of differences, does not depend on units or hot pixels.
    """
    channels = np.moveaxis(crop, -1, 0)
    return sum(int(np.count_nonzero(np.diff(values[~np.isnan(values)]))) for values in channels)
