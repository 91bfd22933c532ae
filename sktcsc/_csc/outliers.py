"""Keeps a hot pixel, or a sample in other units, from determining alpha and the atoms.

An outlier is one of the few largest magnitudes, and is a large factor above the next one. A
distance from the median would not work, since in sparse data all of the signal is far from it.
"""

import warnings
from collections.abc import Sequence

import numpy as np
from array_api_compat import array_namespace
from scipy.ndimage import uniform_filter

from sktcsc._csc.backends.dispatch import get_backend
from sktcsc._csc.model import DetrendedStack, Model, subtract_background
from sktcsc._utils.devices import to_numpy

_OUTLIER_RATIO = 8  # Smaller ratios occur between the largest details of clean natural images.
_MIXED_UNITS_RATIO = 50  # Well below the 255 between the two usual ranges of images.


def detrend_without_spikes(model: Model, stack: np.ndarray) -> DetrendedStack:
    """Call `subtract_background`, with each sample's isolated outlying pixels marked as missing."""
    detrended = subtract_background(model, stack)
    magnitudes = abs(detrended.values).reshape(len(stack), -1)
    pixel_count = magnitudes.shape[1] // stack.shape[-1]
    max_outlier_count = stack.shape[-1] * min(pixel_count // 64, 8 + pixel_count // 10_000)
    indices = get_backend(magnitudes).find_largest(magnitudes, max_outlier_count + 1)
    largest = to_numpy(array_namespace(magnitudes).take_along_axis(magnitudes, indices, axis=1))
    limits = _find_largest_inliers(largest, max_outlier_count)
    if (largest <= limits[:, None]).all():
        return detrended
    stack = to_numpy(stack)
    is_spike = (to_numpy(magnitudes) > limits[:, None]).reshape(stack.shape)
    # Adjacent outlying pixels are a rare pattern and not a sensor fault.
    spike_pixels = is_spike.any(axis=-1, keepdims=True).astype(np.float32)
    axes = range(1, stack.ndim - 1)
    is_spike &= uniform_filter(spike_pixels, 3, mode="constant", axes=axes) * 3 ** len(axes) < 1.5
    return subtract_background(model, np.where(is_spike, np.nan, stack))


def find_max_inlier_scale(stacks: Sequence[DetrendedStack]) -> float:
    """Return the largest scale of a sample that is not an outlier; zero if all are constant."""
    scales = np.concatenate([stack.scale for stack in stacks])
    scales = scales[scales > 0]
    max_outlier_count = (len(scales) > 2) + len(scales) // 50
    return float(_find_largest_inliers(scales[None], max_outlier_count)[0]) if len(scales) else 0.0


def warn_of_mixed_units(stacks: Sequence[DetrendedStack], max_inlier_scale: float) -> None:
    """Warn if half of the samples are far from `max_inlier_scale`: too many to be outliers."""
    scales = np.concatenate([stack.scale for stack in stacks])
    if scales.any():
        ratio = np.quantile(scales[scales > 0], 0.5, method="lower") / max_inlier_scale
        if not 1 / _MIXED_UNITS_RATIO < ratio < _MIXED_UNITS_RATIO:
            warnings.warn(
                f"The detrended samples differ in scale by a factor of over {_MIXED_UNITS_RATIO}, "
                "so one alpha gives the weak ones no codes. Convert them to the same units, set "
                "missing_values if a number marks missing entries, or give a numeric alpha.",
                stacklevel=2,
            )


def clip_sample_scales(
    stacks: Sequence[DetrendedStack], max_inlier_scale: float
) -> list[DetrendedStack]:
    """Scale each sample that is far above `max_inlier_scale` down to it."""
    limit = _OUTLIER_RATIO * max_inlier_scale or np.inf
    return [
        stack._replace(scale=np.where(stack.scale > limit, max_inlier_scale, stack.scale))
        for stack in stacks
    ]


def _find_largest_inliers(rows: np.ndarray, max_outlier_count: int) -> np.ndarray:
    """Return each row's largest value below its lowest jump by `_OUTLIER_RATIO`.

    Only jumps with at most `max_outlier_count` values above them count.
    """
    count = max_outlier_count + 1
    largest = np.sort(np.partition(rows, -count, axis=1)[:, -count:], axis=1)
    is_jump = (largest[:, 1:] > _OUTLIER_RATIO * largest[:, :-1]) & (largest[:, :-1] > 0)
    first_jumps = np.c_[is_jump, np.ones(len(largest), bool)].argmax(axis=1)
    return largest[np.arange(len(largest)), first_jumps]
