"""The samples that a fit learns from, detrended and in batches."""

from collections.abc import Callable, Iterator

import numpy as np

from sktcsc._csc import outliers
from sktcsc._csc.codes import Array
from sktcsc._csc.model import DetrendedStack, Model, subtract_background
from sktcsc._inputs.samples import Samples
from sktcsc._utils.checks import check_memory

_MIN_INITIAL_SAMPLES = 16  # For estimating alpha and drawing the initial atoms.


def check_training_memory(samples: Samples, batch_size: int | None) -> int:
    """Return the number of samples that are loaded at once, or raise if they do not fit."""
    sample_count = min(len(samples), max(batch_size or len(samples), _MIN_INITIAL_SAMPLES))
    check_memory(
        16 * samples.n_entries * sample_count / len(samples),
        f"Learning from {sample_count:,} samples at once",
        "Give a smaller batch_size.",
    )
    return sample_count


class TrainingSet:
    """Loads detrended stacks. Constant samples are skipped, unless all samples are constant.

    Parameters
    ----------
    load_stack : callable
        Returns the stack to learn from, given a list of indices into `samples`.
    shuffle : callable or None
        Permutes the sample indices for each pass.
    max_inlier_scale : float or None
        Samples of a far larger scale are scaled down. Zero estimates it from the first stacks
        that are loaded, and None disables all treatment of outliers.
    """

    def __init__(
        self,
        samples: Samples,
        model: Model,
        load_stack: Callable[[list[int]], Array],
        batch_size: int | None,
        shuffle: Callable[[np.ndarray], np.ndarray] | None,
        max_inlier_scale: float | None,
    ) -> None:
        initial_count = check_training_memory(samples, batch_size)
        self.samples = samples
        self.model = model
        self.max_inlier_scale = max_inlier_scale
        self._load_stack = load_stack
        self._shuffle = shuffle or np.asarray
        is_constant = samples.find_constant_samples(allow_offset=model.knot_spacing is not None)
        self._indices = np.flatnonzero(~is_constant | is_constant.all())
        self._first_indices = self._shuffle(self._indices)[:initial_count]
        self._batch_starts = range(0, len(self._indices), batch_size or len(self._indices))

    @property
    def batch_count(self) -> int:
        return len(self._batch_starts)

    def load_first_stacks(self) -> list[DetrendedStack]:
        """Return all the samples or, with a batch size, enough for the initialization."""
        return self._load_stacks(self._first_indices)

    def load_batches(self) -> Iterator[list[DetrendedStack]]:
        """Return the batches of one pass over the samples, loaded on demand."""
        batches = np.split(self._shuffle(self._indices), self._batch_starts[1:])
        return map(self._load_stacks, batches)

    def _load_stacks(self, indices: np.ndarray) -> list[DetrendedStack]:
        samples = self.samples
        model = self.model
        n_channels = samples.axes.split_shape(samples.shapes[0])[1]
        pixel_count = samples.n_entries * len(indices) / len(samples) / n_channels
        stack_pixels = model.backend.get_stack_pixels(pixel_count)
        raw_stacks = map(
            self._load_stack, samples.group_indices(sorted(indices.tolist()), stack_pixels)
        )
        if self.max_inlier_scale is None:
            return [subtract_background(model, stack) for stack in raw_stacks]
        stacks = [outliers.detrend_without_spikes(model, stack) for stack in raw_stacks]
        self.max_inlier_scale = self.max_inlier_scale or outliers.find_max_inlier_scale(stacks)
        if not model.is_alpha_relative:
            outliers.warn_of_mixed_units(stacks, self.max_inlier_scale)
        return outliers.clip_sample_scales(stacks, self.max_inlier_scale)
