"""Hold-out masks: observed entries that are withheld in order to measure a model's error.

Masks have the shape of a stack, (n_samples, *axes, n_channels). They depend only on the observed
mask and the seed, so that all candidate models are scored on the same entries.
"""

import math
import warnings
from collections.abc import Iterable

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from sktcsc._utils.stacks import is_series

HOLDOUT_FRACTION = 0.15  # Of the observed entries.
_MAX_SHIFTS = 40


def sample_uniform_holdout_mask(
    observed_mask: np.ndarray, seed: int, fraction: float = 0.1
) -> np.ndarray:
    """Hold out a `fraction` of each sample's observed positions, with all their channels."""
    is_observed = observed_mask.any(axis=-1).reshape(len(observed_mask), -1)
    order = np.random.default_rng(seed).permutation(is_observed.shape[1])
    observed_counts = is_observed.sum(axis=1, keepdims=True)
    holdout_counts = np.minimum(np.ceil(fraction * observed_counts), observed_counts - 1)
    is_held_out = np.empty_like(is_observed)
    is_held_out[:, order] = is_observed[:, order].cumsum(axis=1) <= holdout_counts
    return observed_mask & is_held_out.reshape(*observed_mask.shape[:-1], 1)


def sample_matching_holdout_mask(
    observed_mask: np.ndarray, seed: int, template_mask: np.ndarray | None = None
) -> np.ndarray:
    """Hold out shifted copies of the missing regions, or scattered entries if there are none.

    `template_mask` selects the missing entries to imitate; by default, all of them.
    """
    if template_mask is None:
        template_mask = ~observed_mask
    rng = np.random.default_rng(seed)
    axes = tuple(range(observed_mask.ndim - 1))
    observed_counts = np.count_nonzero(observed_mask, axis=axes)
    # Errors in complete channels do not predict those in incomplete ones.
    is_incomplete = template_mask.any(axis=axes)
    remaining_count = HOLDOUT_FRACTION * observed_counts[is_incomplete].sum()
    holdout_mask = np.zeros_like(observed_mask)
    for shift in rng.integers(observed_mask.shape[:-1], size=(_MAX_SHIFTS, len(axes))):
        shifted = observed_mask & ~holdout_mask & np.roll(template_mask, tuple(shift), axes)
        count = np.count_nonzero(shifted)
        if count > remaining_count:
            block_shape = _choose_block_shape(template_mask, observed_counts[is_incomplete].max())
            shifted = _subsample_blocks(shifted, block_shape, remaining_count / count, rng)
        holdout_mask |= shifted
        remaining_count -= count
        if remaining_count <= 0:
            break
    holdout_mask = _keep_channels_observed(observed_mask, holdout_mask)
    if holdout_mask.any():
        return holdout_mask
    scattered = (rng.random(observed_mask.shape[:-1]) < HOLDOUT_FRACTION)[..., None]
    scattered = observed_mask & scattered & (is_incomplete | ~is_incomplete.any())
    return _keep_channels_observed(observed_mask, scattered)


def estimate_mask_widths(mask: np.ndarray) -> list[float]:
    """Return the mask's correlation length along each axis, from its number of transitions."""
    flat_mask = mask.ravel()
    fraction = np.count_nonzero(mask) / mask.size
    widths = []
    for axis, size in enumerate(mask.shape):
        # Comparing flat arrays is fastest, but it also compares each row's end with the next start.
        stride = math.prod(mask.shape[axis + 1 :])
        rows = flat_mask.reshape(-1, size * stride)
        transition_count = np.count_nonzero(flat_mask[stride:] != flat_mask[:-stride])
        transition_count -= np.count_nonzero(rows[1:, :stride] != rows[:-1, -stride:])
        independent_count = 2 * fraction * (1 - fraction) * mask.size * (size - 1) / size
        width = independent_count / transition_count if transition_count else math.inf
        widths.append(max(1.0, width))
    return widths


def sum_squared_errors(errors: np.ndarray) -> np.ndarray:
    """Return the sum of squares of a 1-D array of hold-out errors, and its length."""
    errors = errors.astype(float)
    return np.array([errors @ errors, len(errors)])


def compute_holdout_score(error_sums: Iterable[np.ndarray]) -> float:
    """Return the negative mean squared error over results of `sum_squared_errors`."""
    total, count = np.sum(list(error_sums), axis=0)
    if not count:
        message = "The score is NaN, since X has too few observed entries to hold any out."
        warnings.warn(message, UndefinedMetricWarning, stacklevel=2)
        return math.nan
    return float(-total / count)


def _keep_channels_observed(observed_mask: np.ndarray, holdout_mask: np.ndarray) -> np.ndarray:
    """Hold nothing out of a sample's channel if no observed entry would remain in it."""
    axes = tuple(range(1, holdout_mask.ndim - 1))
    return holdout_mask & (observed_mask & ~holdout_mask).any(axis=axes, keepdims=True)


def _choose_block_shape(template_mask: np.ndarray, observed_count: int) -> np.ndarray:
    """Return the shape of blocks that are wide enough to preserve the missing regions."""
    widths = np.array(estimate_mask_widths(template_mask))
    block_shape = np.minimum(np.round(3 * widths - 2), template_mask.shape).astype(int)
    block_shape[0] = 1
    if is_series(template_mask):  # An outage may be longer than all that its channel has left.
        block_shape[1] = min(block_shape[1], math.ceil(observed_count / 4))
    return block_shape


def _subsample_blocks(
    mask: np.ndarray, block_shape: np.ndarray, fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """Keep about a `fraction` of `mask`, in whole blocks."""
    priorities = rng.random(-(-np.array(mask.shape) // block_shape), np.float32)
    for axis, (size, block_size) in enumerate(zip(mask.shape, block_shape)):
        priorities = priorities.take(np.arange(size) // block_size, axis)
    return mask & (priorities <= np.quantile(priorities[mask], fraction))
