"""Crops of bounded size with held-out entries, on which the stages are validated."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sktcsc._inpainting.missing_pattern import MAX_WIDTH, MissingPattern
from sktcsc._inpainting.normalization import compute_mean_and_scale
from sktcsc._inpainting.tiles import Box, make_centered_box, make_full_box
from sktcsc._statistics.holdout import HOLDOUT_FRACTION, sample_matching_holdout_mask
from sktcsc._statistics.thresholds import SUFFICIENT_SAMPLE_SIZE
from sktcsc._utils.stacks import is_series

# These limits keep validation to a small fraction of the time of a fill.
N_CROPS = 4
MAX_CROP_PIXELS = {1: 2**13, 2: 2**12, 3: 2**14}  # By the number of axes.
MAX_TRAINING_ENTRIES = 2**19  # Of all that a fit loads at once.


class Crop(NamedTuple):
    """A box of a stack, and the entries in it that are held out."""

    box: Box
    values: np.ndarray
    holdout_mask: np.ndarray
    target_mask: np.ndarray  # The missing entries that the hold-out mask imitates.
    scale: np.ndarray  # Of each channel, over all crops of the stack.
    is_repeat: bool  # Whether an earlier crop has the same box and another hold-out mask.


def sample_crops(
    stack: np.ndarray,
    target_mask: np.ndarray,
    pattern: MissingPattern,
    count: int,
    min_shape: Sequence[int],
    seed: int,
) -> list[Crop]:
    """Return crops of up to `count` boxes around the entries in `target_mask`.

    If a series has few gaps, each box is repeated with further hold-out masks.
    """
    boxes = _sample_boxes(target_mask, pattern, count, min_shape, seed)
    scale = np.fmax.reduce([compute_mean_and_scale(stack[:, *box])[1] for box in boxes])

    def make_crop(box: Box, repeat: int) -> Crop:
        values = stack[:, *box].copy()
        mask = target_mask[:, *box]
        holdout_mask = sample_matching_holdout_mask(~np.isnan(values), seed + repeat, mask)
        return Crop(box, values, holdout_mask, mask, scale, repeat > 0)

    crops = [make_crop(box, 0) for box in boxes]
    if not is_series(stack) or len(stack) > 1:
        return crops
    n_held_out = sum(np.count_nonzero(crop.holdout_mask) for crop in crops)
    n_independent = n_held_out / pattern.count_correlated_entries(stack.shape[-1])
    # A smaller `count` means that other samples contribute crops too.
    expected_count = SUFFICIENT_SAMPLE_SIZE * count / N_CROPS
    affordable_count = N_CROPS * MAX_CROP_PIXELS[1] // sum(crop.values.size for crop in crops)
    covering_count = int(1 / HOLDOUT_FRACTION)  # More masks would only overlap.
    needed_count = math.ceil(expected_count / max(n_independent, 1))
    n_masks = min(needed_count, affordable_count, covering_count)
    return crops + [make_crop(box, repeat) for repeat in range(1, n_masks) for box in boxes]


def _sample_boxes(
    target_mask: np.ndarray,
    pattern: MissingPattern,
    count: int,
    min_shape: Sequence[int],
    seed: int,
) -> list[Box]:
    """Return `count` boxes around random target entries, or the full box if that is smaller."""
    *shape, n_channels = target_mask.shape[1:]
    max_pixels = MAX_CROP_PIXELS[min(len(shape), max(MAX_CROP_PIXELS))]
    max_pixels = min(max_pixels, MAX_TRAINING_ENTRIES // (N_CROPS * n_channels))
    # One held-out region covers about the hold-out fraction of a side.
    min_width = int(min(int(1 / HOLDOUT_FRACTION) * min(pattern.widths), MAX_WIDTH))
    min_shape = np.maximum(min_shape, min_width).tolist()
    mask = target_mask[0]
    if count * mask[make_centered_box(shape, shape, max_pixels, min_shape)].size >= mask.size:
        return [make_full_box(target_mask.shape)]
    population = np.flatnonzero(mask) if mask.any() else mask.size
    indices = np.random.default_rng(seed).choice(population, count)
    centers = np.transpose(np.unravel_index(indices, mask.shape)[:-1])
    return [make_centered_box(center, shape, max_pixels, min_shape) for center in centers]
