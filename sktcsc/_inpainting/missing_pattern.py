"""A summary of a stack's missing entries, which decides the stages that apply."""

import math
from typing import NamedTuple

import numpy as np

from sktcsc._inpainting.tiles import has_small_samples
from sktcsc._statistics.holdout import estimate_mask_widths
from sktcsc._utils.stacks import is_series

MAX_WIDTH = 256
_OUTAGE_RATIO = 16  # Of the length of an outage to the median gap.
_MAX_MOSAIC_PERIOD = 8


class MissingPattern(NamedTuple):
    """The amount and the shape of the missing regions."""

    fraction: float  # Of the entries that are missing.
    is_per_channel: bool  # Whether the mask differs between channels.
    widths: tuple[float, ...]  # Along each axis; 1 for independently missing entries.
    mosaic_period: int = 0  # Of a colour filter array, along the last two axes; 0 for other masks.

    @property
    def is_scattered(self) -> bool:
        return max(self.widths) < 2

    def count_correlated_entries(self, n_channels: int) -> float:
        """Return how many adjacent missing entries have about the same error."""
        n_pixels = max(1, min(self.widths) / 2) ** len(self.widths)
        return n_pixels if self.is_per_channel else n_pixels * n_channels

    def is_similar(self, other: "MissingPattern") -> bool:
        """Whether stages that were selected for `other` also suit this pattern."""
        ratios = np.divide(self.widths, other.widths)
        return (
            abs(self.fraction - other.fraction) < 0.25
            and self.is_per_channel == other.is_per_channel
            and self.mosaic_period == other.mosaic_period
            and all(1 / 2 <= ratio <= 2 for ratio in ratios)
        )


def find_nearest_observed(missing_mask: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each entry's index along `axis` of the previous and of the next observed entry.

    They are -1 and the length of the axis where there is none.
    """
    size = missing_mask.shape[axis]
    indices = np.arange(size, dtype=np.int32).reshape(-1, *[1] * (missing_mask.ndim - axis - 1))
    previous = np.maximum.accumulate(np.where(missing_mask, -1, indices), axis)
    following = np.minimum.accumulate(np.flip(np.where(missing_mask, size, indices), axis), axis)
    return previous, np.flip(following, axis)


def split_missing_mask(missing_mask: np.ndarray) -> list[np.ndarray]:
    """Separate long outages from short gaps in a series, since they need different stages.

    Returns the mask itself, or two masks with the larger one first.
    """
    if (
        not is_series(missing_mask)
        or has_small_samples(missing_mask.shape)
        or not missing_mask.any()
    ):
        return [missing_mask]
    previous, following = find_nearest_observed(missing_mask, 1)
    lengths = following - previous - 1
    is_start = missing_mask & (previous == np.arange(-1, missing_mask.shape[1] - 1)[:, None])
    is_long = lengths >= _OUTAGE_RATIO * np.median(lengths[is_start])
    masks = sorted([missing_mask & ~is_long, is_long], key=np.count_nonzero, reverse=True)
    is_mixed = _OUTAGE_RATIO * np.count_nonzero(masks[1]) >= np.count_nonzero(masks[0])
    return masks if is_mixed else [missing_mask]


def make_sentinel_pattern(n_axes: int) -> MissingPattern:
    """Return a pattern that is similar to no real one, for stages that were never validated."""
    return MissingPattern(-1.0, False, (1.0,) * n_axes)


def describe_missing_pattern(missing_mask: np.ndarray) -> MissingPattern:
    """Summarize a mask of shape (n_samples, *axes, n_channels)."""
    _, *widths, channel_width = estimate_mask_widths(missing_mask)
    fraction = np.count_nonzero(missing_mask) / missing_mask.size
    clipped_widths = tuple(min(width, MAX_WIDTH) for width in widths)
    is_per_channel = channel_width < math.inf
    period = _find_mosaic_period(missing_mask) if is_per_channel and len(widths) > 1 else 0
    return MissingPattern(fraction, is_per_channel, clipped_widths, period)


def compute_median_pattern(patterns: list[MissingPattern]) -> MissingPattern:
    fractions, is_per_channel, widths, periods = zip(*patterns)
    median_widths = tuple(np.median(widths, axis=0).tolist())
    fraction = float(np.median(fractions))
    return MissingPattern(fraction, any(is_per_channel), median_widths, min(periods))


def find_observed_phases(missing_mask: np.ndarray, period: int) -> np.ndarray:
    """Return which entries of a cell of shape (period, period, n_channels) are ever observed."""
    frames = missing_mask.reshape(-1, *missing_mask.shape[-3:])
    rows = np.array([frames[:, row::period].all(axis=(0, 1)) for row in range(period)])
    return ~np.stack([rows[:, column::period].all(axis=1) for column in range(period)], axis=1)


def _find_mosaic_period(missing_mask: np.ndarray) -> int:
    """Return the period of a mask that keeps one or two channels per pixel, or 0.

    Up to a third of the entries that the periodic pattern keeps may be missing too.
    """
    observed_fraction = 1 - np.count_nonzero(missing_mask) / missing_mask.size
    max_period = min(_MAX_MOSAIC_PERIOD, min(missing_mask.shape[-3:-1]) // 4)
    densities = {0: math.inf}
    for period in range(2, max_period + 1):
        phase_mask = find_observed_phases(missing_mask, period)
        if (
            observed_fraction > 2 / 3 * phase_mask.mean()
            and phase_mask.sum() <= 2 * period**2
            and phase_mask.any(axis=(0, 1)).all()
            and (phase_mask != phase_mask[..., :1]).any()
        ):
            densities[period] = phase_mask.mean()
    # A divisor of the true period merges different phases, which raises the density.
    return min(densities, key=densities.__getitem__)
