"""Detecting impulse noise: dead and hot pixels, salt-and-pepper noise, and spikes.

Each entry is compared with the median and the spread of its neighbors. The frequency of impulses
is estimated from the sample itself, so a clean sample has next to no detections.
"""

import math

import numpy as np
from scipy import stats

from sktcsc._inpainting.tiles import Box
from sktcsc._statistics.thresholds import MAX_MAGNITUDE_RATIO, MAX_SAMPLE_SIZE
from sktcsc._utils.jit import jit_kernel
from sktcsc._utils.stacks import compute_observed_range

_OUTLIER_Z_SCORE = 3
_DEGREES_OF_FREEDOM = 2.5  # Of the t distribution that valid entries follow around their neighbors.


def find_impulses(stack: np.ndarray) -> np.ndarray:
    """Return a mask of the impulses in `stack`, of shape (1, *axes, n_channels); NaN is missing."""
    impulse_mask = np.zeros(stack.shape, bool)
    for channel in range(stack.shape[-1]):
        values = stack[0, ..., channel].astype(float)
        impulse_mask[0, ..., channel] = _find_channel_impulses(values)
    # If a pixel is stuck in one channel, so are its other channels that lie at their extremes.
    low, high = compute_observed_range(stack)
    is_extreme = (stack == low) | (stack == high)
    return impulse_mask | (is_extreme & (impulse_mask & is_extreme).any(axis=-1, keepdims=True))


def _find_channel_impulses(values: np.ndarray) -> np.ndarray:
    center, spread, ranges = _describe_neighborhoods(values)
    is_valid = ~np.isnan(center)
    mask = np.zeros(values.shape, bool)
    levels = np.unique(values[is_valid])
    deviations = abs(values - center)
    if len(levels) < 2:
        return mask
    # On a baseline that varies less than the noise, one-step events are all the signal of a series.
    if values.ndim == 1:
        baseline_spread = stats.median_abs_deviation(center[is_valid])
        if baseline_spread <= np.median(deviations[is_valid]):
            return mask
    # In low counts, a deviation of one step is ordinary. Three levels may be a constant and specks.
    min_scale = np.diff(levels).min() * (0.5 if len(levels) > 3 else np.finfo(np.float32).eps)
    trimmed_ranges = 2 * spread
    spread += spread[is_valid].mean() / 3  # So few neighbors often underestimate it.
    for extreme in levels[0], levels[-1]:
        mask[is_valid] |= _find_fixed_impulses(
            values[is_valid], center[is_valid], spread[is_valid] + min_scale, extreme
        )
    is_other = is_valid & ~mask
    if is_other.any():
        mask[is_other] = _find_random_impulses(
            deviations[is_other], spread[is_other], min_scale, np.ptp(levels)
        )
        # In a fast oscillation, the neighbors deviate from their medians as much as the entry does.
        is_typical = deviations < _OUTLIER_Z_SCORE * _describe_neighborhoods(deviations)[0]
        mask[is_other & is_typical] = False
    mask = _remove_shapes(mask, deviations, trimmed_ranges, ranges)
    is_high = values > center
    return _remove_runs(mask & is_high) | _remove_runs(mask & ~is_high)


def _find_fixed_impulses(
    values: np.ndarray, center: np.ndarray, scale: np.ndarray, extreme: float
) -> np.ndarray:
    """Separate impulses whose value is `extreme` from valid entries that were clipped there.

    Impulses occur at one rate everywhere, and clipping only where the neighbors are near `extreme`.
    """
    distances = abs(extreme - center)
    z_scores = np.minimum(distances / scale, _OUTLIER_Z_SCORE)
    is_extreme = values == extreme
    is_far = z_scores == _OUTLIER_Z_SCORE
    # In the tail of a valid distribution, more entries get halfway to `extreme` than reach it.
    is_halfway = ~is_extreme & (abs(extreme - values) <= distances / 2)
    excess = np.count_nonzero(is_extreme & is_far) - np.count_nonzero(is_halfway & is_far)
    # In low counts few entries are far from zero, so the rate is shrunk toward none.
    impulse_rate = excess / (np.count_nonzero(is_far) + math.sqrt(len(values)))
    bins = (2 * z_scores).astype(int)
    extreme_rates = np.bincount(bins, is_extreme)[bins] / np.bincount(bins)[bins]
    return is_extreme & (extreme_rates < 3 * impulse_rate)


def _find_random_impulses(
    deviations: np.ndarray, spread: np.ndarray, min_scale: float, value_range: float
) -> np.ndarray:
    """Fit a mixture of t-distributed valid entries and uniform impulses by EM.

    Its parameters are the rate of impulses and the factor from `spread` to the scale of the t
    distribution. Returns a mask of the entries that are more likely impulses than valid.
    """
    dof = _DEGREES_OF_FREEDOM
    peak_density = stats.t.pdf(0, dof) * value_range
    rate = 0.01
    factor = 1.0
    subsample = slice(None, None, len(spread) // MAX_SAMPLE_SIZE | 1)
    for selection in [subsample] * 8 + [slice(None)]:
        scale = factor * spread[selection] + min_scale
        squared_scores = np.square(deviations[selection] / scale)
        density = peak_density * (1 + squared_scores / dof) ** (-(dof + 1) / 2) / scale
        posterior = rate / (rate + (1 - rate) * density)
        rate = max(posterior.mean(), 1 / len(spread))
        weighted_squares = (1 - posterior) * squared_scores * (dof + 1) / (dof + squared_scores)
        # Without a lower bound, a mostly smooth sample would lose the peaks of its textures.
        factor = max(factor * math.sqrt(weighted_squares.mean() / (1 - rate)), 1 / 3)
    return posterior > 0.5


def _remove_shapes(
    mask: np.ndarray, deviations: np.ndarray, trimmed_ranges: np.ndarray, ranges: np.ndarray
) -> np.ndarray:
    """Clear the entries of `mask` that belong to small shapes, such as letters.

    Impulses are independent of their neighbors, so they are isolated as often as if they lay
    anywhere else. The test uses `trimmed_ranges`, by which a pair of specks is isolated too.
    If it fails, an impulse must be isolated by the neighbors' full `ranges`.
    """
    _, odds_ratio = _find_isolated(mask, deviations, trimmed_ranges)
    if odds_ratio > 0.5:  # It is about 1 for impulses, and under 0.4 for text.
        return mask
    is_isolated, odds_ratio = _find_isolated(mask, deviations, ranges)
    # If hardly any entry is isolated, those are shapes too, such as decimal points.
    return is_isolated & (odds_ratio > MAX_MAGNITUDE_RATIO**-2)


def _find_isolated(
    mask: np.ndarray, deviations: np.ndarray, ranges: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the entries of `mask` whose deviation far exceeds the range of their neighbors.

    Also returns the ratio of the odds of that to the odds under the neighbors of a random entry.
    """
    max_ranges = deviations / MAX_MAGNITUDE_RATIO
    is_isolated = mask & (ranges < max_ranges)
    reference = ranges[~np.isnan(ranges)]
    reference = np.sort(reference[:: len(reference) // MAX_SAMPLE_SIZE | 1])
    expected_count = reference.searchsorted(max_ranges[mask]).sum() / len(reference)
    counts = np.array([is_isolated.sum(), expected_count])
    odds, expected_odds = (counts + 1) / (mask.sum() - counts + 1)
    return is_isolated, odds / expected_odds


def _remove_runs(mask: np.ndarray) -> np.ndarray:
    """Clear equally spaced entries of `mask` that are too many to be independent impulses.

    Such runs are thin lines in an image, and the peaks of a short cycle in a signal.
    """
    rate = mask.mean()
    if not 0 < rate < 1:
        return mask
    padded, interior, offsets = _pad_for_neighbors(mask, False)
    offsets = offsets[offsets > 0]
    # Independent impulses form a run of this length once in 10,000.
    length = 1 + math.ceil(math.log(1e-4 / len(offsets), rate))
    flat_mask = padded.flatten()
    indices = np.flatnonzero(flat_mask)
    for offset in offsets:
        starts = indices
        for step in range(1, length):
            starts = starts[flat_mask[starts + step * offset]]
        padded.flat[starts[:, None] + offset * np.arange(length)] = False
    return padded[interior]


def _pad_for_neighbors(values: np.ndarray, fill_value: float) -> tuple[np.ndarray, Box, np.ndarray]:
    """Pad the last two axes of `values`, so that every entry has a full window of neighbors.

    Returns the padded array, the index of `values` in it, and the neighbors' offsets in its
    flattened form, by increasing distance.
    """
    radii = np.array([8] if values.ndim == 1 else [0] * (values.ndim - 2) + [2, 2])
    padded = np.pad(values, radii[:, None], constant_values=fill_value)
    displacements = np.indices(2 * radii + 1).reshape(len(radii), -1).T - radii
    order = np.linalg.norm(displacements, axis=1).argsort(kind="stable")
    strides = padded.size // np.cumprod(padded.shape)
    interior = tuple(map(slice, radii, radii + values.shape))
    return padded, interior, displacements[order[1:]] @ strides


def _describe_neighborhoods(values: np.ndarray) -> np.ndarray:
    """Return the median, the spread and the range of each entry's nearest observed neighbors.

    They are sought along the last two axes. The result has shape (3, *values.shape), and is NaN
    where there are too few.
    """
    n_neighbors = 4 if values.ndim == 1 else 8
    padded, interior, offsets = _pad_for_neighbors(values, np.nan)
    statistics = np.full((3, *padded.shape), np.nan)
    # In an image, the extreme neighbors may be impulses too. In a signal, they show a true peak.
    n_trimmed = int(values.ndim > 1)
    _compute_neighbor_statistics(
        padded.ravel(), offsets, n_neighbors, n_trimmed, statistics.reshape(len(statistics), -1)
    )
    return statistics[:, *interior]


@jit_kernel
def _compute_neighbor_statistics(
    flat: np.ndarray, offsets: np.ndarray, n_neighbors: int, n_trimmed: int, out: np.ndarray
) -> None:
    """Write to `out` the median, spread and range of the first observed entries at `offsets`."""
    neighbors = np.empty(n_neighbors)
    for index in range(len(flat)):
        if np.isnan(flat[index]):
            continue
        count = 0
        for offset in offsets:
            value = flat[index + offset]
            if np.isnan(value):
                continue
            rank = count  # Insertion sort.
            while rank and neighbors[rank - 1] > value:
                neighbors[rank] = neighbors[rank - 1]
                rank -= 1
            neighbors[rank] = value
            count += 1
            if count == n_neighbors:
                out[0, index] = (neighbors[count // 2 - 1] + neighbors[count // 2]) / 2
                out[1, index] = (neighbors[count - 1 - n_trimmed] - neighbors[n_trimmed]) / 2
                out[2, index] = neighbors[-1] - neighbors[0]
                break
