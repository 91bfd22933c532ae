"""A bounded, evenly spread subsample of the training data."""

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from sktcsc._inputs.samples import Samples

_MIN_CROP_COUNT = 8
_MAX_EXCERPT_COUNT = 256


def select_evenly(count: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced indices into `count` items."""
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(int)


def select_samples(samples: Samples, max_count: int) -> list[int]:
    """Return evenly spaced indices of samples that are not constant, unless all of them are."""
    samples.check_values()
    is_constant = samples.find_constant_samples(allow_offset=True)
    indices = np.flatnonzero(~is_constant | is_constant.all())
    return indices[select_evenly(len(indices), max_count)].tolist()


def load_excerpts(samples: Samples, max_pixels: int) -> list[np.ndarray]:
    """Return copies of whole samples or of crops, with about `max_pixels` pixels at most in total.

    Each has the shape (*shape, n_channels), and is NaN where entries are missing.
    """
    indices = select_samples(samples, _MAX_EXCERPT_COUNT)
    shapes = np.array([samples.axes.split_shape(samples.shapes[index])[0] for index in indices])
    crop_shapes = shapes
    if shapes.prod(axis=1).sum() > max_pixels:
        crop_shapes = np.array([_get_crop_shape(shape, max_pixels) for shape in shapes])
    grids = shapes // crop_shapes
    crop_counts = grids.prod(axis=1)
    mean_pixels = np.average(crop_shapes.prod(axis=1), weights=crop_counts)
    chosen = select_evenly(crop_counts.sum(), max(1, round(max_pixels / mean_pixels)))
    stops = crop_counts.cumsum()
    owners = stops.searchsorted(chosen, side="right")

    excerpts = []
    for owner in np.unique(owners):
        [sample] = samples.load_stack([indices[owner]])
        for crop_index in chosen[owners == owner] - (stops - crop_counts)[owner]:
            corner = np.unravel_index(crop_index, grids[owner]) * crop_shapes[owner]
            crop = sample[*map(slice, corner, corner + crop_shapes[owner])]
            if not np.isnan(crop).all():
                excerpts.append(crop.copy())
    return excerpts or [np.zeros_like(crop)]


def stack_excerpts(excerpts: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return a stack for each run of equally shaped excerpts."""
    return [np.array(list(run)) for _, run in groupby(excerpts, np.shape)]


def merge_excerpts(
    old: list[np.ndarray], new: list[np.ndarray], max_pixels: int
) -> list[np.ndarray]:
    """Return an even selection from both lists, with about `max_pixels` pixels at most."""
    excerpts = old + new
    pixel_count = sum(excerpt[..., 0].size for excerpt in excerpts)
    count = min(_MAX_EXCERPT_COUNT, max(1, round(len(excerpts) * max_pixels / pixel_count)))
    return [excerpts[index] for index in select_evenly(len(excerpts), count)]


def _get_crop_shape(shape: np.ndarray, max_pixels: int) -> np.ndarray:
    """Halve the longest axis until `_MIN_CROP_COUNT` crops fit in `max_pixels`."""
    crop_shape = shape.copy()
    while math.prod(crop_shape) > max(1, max_pixels // _MIN_CROP_COUNT):
        crop_shape[crop_shape.argmax()] //= 2
    return crop_shape
