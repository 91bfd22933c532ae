"""A bounded random subset of the training samples, from which all but the atoms is fitted."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np

from sktcsc._inpainting.crops import (
    MAX_CROP_PIXELS,
    MAX_TRAINING_ENTRIES,
    N_CROPS,
    Crop,
    sample_crops,
)
from sktcsc._inpainting.gaussian import MAX_RANK, GaussianModel, fit_gaussian
from sktcsc._inpainting.missing_pattern import (
    MissingPattern,
    compute_median_pattern,
    describe_missing_pattern,
    split_missing_mask,
)
from sktcsc._inpainting.normalization import compute_mean_and_scale
from sktcsc._inpainting.tiles import Box, has_small_samples, make_full_box
from sktcsc._inputs.samples import Samples
from sktcsc._statistics.holdout import HOLDOUT_FRACTION
from sktcsc._statistics.thresholds import MAX_SAMPLE_SIZE, MIN_SAMPLE_SIZE, SUFFICIENT_SAMPLE_SIZE


class TrainingSummary:
    """Samples drawn at random from those that are not constant, and validation crops of them.

    Attributes
    ----------
    indices : list of int
        The drawn samples, in random order.
    crops : list of Crop
        The validation crops.
    pattern : MissingPattern
        The median over the validation samples.
    sample_shape : tuple of int
        The shape (*axes, n_channels) of the first validation sample.
    """

    def __init__(
        self,
        samples: Samples,
        load_stack: Callable[[list[int]], np.ndarray],
        atom_shape: Sequence[int],
        seed: int,
    ) -> None:
        self._samples = samples
        self.load_stack = load_stack
        self.seed = seed
        is_constant = samples.find_constant_samples(allow_offset=True)
        self.is_constant = bool(is_constant.all())
        self.has_one_shape = len(set(samples.shapes)) == 1
        candidates = np.flatnonzero(~is_constant | self.is_constant)
        order = np.random.default_rng(seed).permutation(candidates)
        size = min(math.prod(samples.shapes[order[0]]), MAX_SAMPLE_SIZE)
        self.indices: list[int] = order[:MAX_SAMPLE_SIZE][: MAX_TRAINING_ENTRIES // size].tolist()
        groups = self._select_validation_groups()
        axes, n_channels = samples.axes.split_shape(samples.shapes[groups[0][0]])
        self.sample_shape = (*axes, n_channels)
        self.crops: list[Crop] = []
        self._crop_indices: list[list[int]] = []
        scattered = MissingPattern(HOLDOUT_FRACTION, False, (1.0,) * len(atom_shape))
        patterns = []
        for group in groups:
            stack = load_stack(group)
            missing_mask, *_ = split_missing_mask(np.isnan(stack))
            pattern = describe_missing_pattern(missing_mask) if missing_mask.any() else scattered
            count = max(1, N_CROPS // len(groups))
            crops = sample_crops(stack, missing_mask, pattern, count, atom_shape, seed)
            patterns.append(pattern)
            self.crops += crops
            self._crop_indices += [group] * len(crops)
        self.pattern = compute_median_pattern(patterns)

    def estimate_channel_scale(self) -> np.ndarray:
        """Return the median scale of each channel, normalized to a mean square of one."""
        scales = [compute_mean_and_scale(pixels[None])[1] for pixels in self._iterate_pixels()]
        scale = np.ma.median(np.ma.masked_invalid(scales), axis=0).ravel()
        scale = (scale / scale.max()).filled(1.0)
        return scale / np.sqrt(np.mean(scale**2))

    def fit_channel_model(self) -> GaussianModel:
        """Fit the joint distribution of the channels of one pixel."""
        pixels = np.concatenate(list(self._iterate_pixels()))
        is_empty = np.isnan(pixels).all(axis=1)
        pixels = pixels if is_empty.all() else pixels[~is_empty]
        # Many channels get the entries of one crop, or the fewest pixels that determine the axes.
        count = max(MAX_TRAINING_ENTRIES // N_CROPS // pixels.shape[1], MIN_SAMPLE_SIZE * MAX_RANK)
        stride = len(pixels) // min(count, MAX_SAMPLE_SIZE) | 1
        return fit_gaussian(pixels[::stride], self.seed)

    def load_all_samples(self, exclude_holdout: bool) -> np.ndarray:
        """Load all drawn samples, which must have one shape."""
        group = sorted(self.indices)
        stack = self.load_stack(group)
        if exclude_holdout:
            return self.mask_holdout(stack, group, make_full_box(stack.shape))
        return stack

    def mask_holdout(self, values: np.ndarray, group: Sequence[int], box: Box) -> np.ndarray:
        """Copy `values`, the `box` of the samples in `group`, with NaN at held-out entries."""
        values = values.copy()
        for indices, crop in zip(self._crop_indices, self.crops):
            if crop.is_repeat:
                continue
            _, rows, crop_rows = np.intersect1d(group, indices, return_indices=True)
            sample, *coordinates, channel = crop.holdout_mask[crop_rows].nonzero()
            offsets = [source.start - target.start for source, target in zip(crop.box, box)]
            positions = np.transpose(coordinates) + offsets
            is_inside = ((positions >= 0) & (positions < values.shape[1:-1])).all(axis=1)
            values[rows[sample[is_inside]], *positions[is_inside].T, channel[is_inside]] = np.nan
        return values

    def _iterate_pixels(self) -> Iterator[np.ndarray]:
        """Yield random pixels of each leading sample, with shape (n_pixels, n_channels)."""
        return map(self._sample_pixels, self.indices[:SUFFICIENT_SAMPLE_SIZE])

    def _sample_pixels(self, index: int) -> np.ndarray:
        stack = self.load_stack([index])
        pixels = stack.reshape(-1, stack.shape[-1])
        if len(pixels) <= MAX_SAMPLE_SIZE:
            return pixels
        rng = np.random.default_rng(self.seed)
        return pixels[rng.integers(len(pixels), size=MAX_SAMPLE_SIZE)]

    def _select_validation_groups(self) -> list[list[int]]:
        """Prefer incomplete samples. Small ones form one group, and others one group each."""
        shapes = self._samples.shapes
        # Samples are added until they have as many entries as the crops of one long signal.
        count = max(N_CROPS, N_CROPS * MAX_CROP_PIXELS[1] // math.prod(shapes[self.indices[0]]))
        incomplete = (index for index in self.indices if np.isnan(self.load_stack([index])).any())
        selected = list(islice(incomplete, count)) or self.indices[:count]
        if has_small_samples((1, *shapes[selected[0]])):
            return [sorted(index for index in selected if shapes[index] == shapes[selected[0]])]
        return [[index] for index in selected]
