"""A free intercept and ridge-penalized offsets for groups of entries, as one vector.

The offsets of a grouping with a `basis` are the coefficients of a smooth effect.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from sktcsc._one_bit.chunked_operations import fill_in_chunks, map_chunks
from sktcsc._one_bit.entries import GroupedValues, Grouping, add_grouped_values
from sktcsc._one_bit.links import Link
from sktcsc._utils.jit import jit_kernel

_SQUARED_CHANGE_TOL = 1e-4
_MAX_HALVINGS = 4
_MAX_SWEEPS = 30


class Block(NamedTuple):
    """A value for each group, with a ridge penalty on its distance from `center`."""

    grouping: Grouping
    values: np.ndarray
    ridge: np.ndarray
    center: np.ndarray | None = None  # Zero.


@dataclass(frozen=True)
class OffsetPrior:
    """Which groupings have offsets, and their variances. Without an intercept there are none."""

    groupings: tuple[Grouping, ...] = ()
    variances: tuple[float, ...] = ()
    has_intercept: bool = True

    @cached_property
    def ridge(self) -> np.ndarray:
        sizes = [self.has_intercept, *map(len, self.groupings)]
        return np.repeat([0, *np.reciprocal(self.variances)], np.array(sizes, int))

    def get_blocks(self, offsets: np.ndarray) -> list[Block]:
        """Return a view of each grouping's part of `offsets`."""
        blocks = []
        end = 1
        for grouping in self.groupings:
            start = end
            end = end + len(grouping)
            blocks.append(Block(grouping, offsets[start:end], self.ridge[start:end]))
        return blocks

    def compute_logits(
        self, offsets: np.ndarray, weights: np.ndarray, terms: Sequence[GroupedValues] = ()
    ) -> np.ndarray:
        contributions = [
            GroupedValues(block.grouping, block.values) for block in self.get_blocks(offsets)
        ]
        logits = fill_in_chunks(np.empty_like(weights[0]), offsets[:1].sum())
        return add_grouped_values(logits, [*contributions, *terms])

    def compute_penalty(self, offsets: np.ndarray) -> float:
        return float(self.ridge @ offsets**2) / 2

    def apply_adjoint(self, per_entry: np.ndarray, power: int = 1) -> np.ndarray:
        """Sum `per_entry`, times the `power` of any multipliers, over each offset's entries."""
        sums = [grouping.sum(grouping.multiply(per_entry, power)) for grouping in self.groupings]
        total = [sum(map_chunks(partial(np.sum, dtype=np.float64), [per_entry]))]
        return np.concatenate([total[: self.has_intercept], *sums])


def run_newton_sweep(
    gradient: np.ndarray,
    curvature: np.ndarray,
    blocks: list[Block],
    intercept: np.ndarray,
    max_step: float = 1.0,
) -> np.ndarray:
    """Minimize a quadratic model of the loss over one block at a time, in place.

    Parameters
    ----------
    gradient, curvature : ndarray of shape (n_entries,)
        The derivatives of the loss.
    blocks : list of Block
    intercept : ndarray of shape (1,) or (0,)
    max_step : float
        The radius of each block's trust region.

    Returns
    -------
    ndarray of shape (n_entries,)
        The change in each entry's logit.
    """
    change = np.zeros_like(gradient)
    for grouping in dict.fromkeys(block.grouping for block in blocks):
        zeros = partial(np.zeros, (len(grouping), 2))
        arrays = [gradient, curvature, change]
        if grouping.multipliers is None:
            sums = grouping.scatter_add(_add_derivatives, zeros, arrays)
        else:
            sums = grouping.scatter_add(_add_derivatives, zeros, [*arrays, grouping.multipliers])
        changes = np.zeros(len(grouping), change.dtype)
        collinear_intercept = intercept[:0] if grouping.basis else intercept
        for block in blocks:  # Blocks of one grouping share the two passes.
            if block.grouping is grouping:
                _take_newton_step(sums, changes, *block[1:], collinear_intercept, max_step)
        add_grouped_values(change, [GroupedValues(grouping, changes)])
    if len(intercept) and all(block.grouping.basis for block in blocks):
        step = -(gradient.sum() + curvature @ change) / (curvature.sum() + 1e-12)
        intercept += (step := float(np.clip(step, -max_step, max_step)))
        change += step
    return change


def iterate_offsets(
    prior: OffsetPrior, offsets: np.ndarray, weights: np.ndarray, link: Link
) -> Iterator[np.ndarray]:
    """Improve `offsets` in place by damped Newton sweeps, and yield each change in the logits."""
    logits = prior.compute_logits(offsets, weights)
    blocks = prior.get_blocks(offsets)
    value = link.compute_loss(logits, weights) + prior.compute_penalty(offsets)
    while True:
        start = offsets.copy()
        change = run_newton_sweep(*link.compute_derivatives(logits, weights), blocks, offsets[:1])
        # Overlapping blocks can together leave the region where the quadratic model holds.
        for _ in range(_MAX_HALVINGS):
            new_value = link.compute_loss(logits + change, weights) + prior.compute_penalty(offsets)
            if new_value <= value:
                break
            change /= 2
            offsets += (start - offsets) / 2
        logits += change
        value = new_value
        yield change


def fit_offsets(
    prior: OffsetPrior, start: np.ndarray, weights: np.ndarray, link: Link
) -> np.ndarray:
    """Return the optimal offsets of a model without low-rank terms."""
    offsets = start.copy()
    for change in islice(iterate_offsets(prior, offsets, weights, link), _MAX_SWEEPS):
        if np.mean(change**2) < _SQUARED_CHANGE_TOL:
            break
    return offsets


@jit_kernel
def _add_derivatives(
    sums: Any, index: Any, gradient: Any, curvature: Any, change: Any, multipliers: Any = None
) -> None:
    """Accumulate each group's derivatives of the quadratic model at logits moved by `change`."""
    for n in range(len(index)):
        multiplier = 1 if multipliers is None else multipliers[n]
        sums[index[n], 0] += multiplier * (gradient[n] + curvature[n] * change[n])
        sums[index[n], 1] += multiplier * multiplier * curvature[n]


@jit_kernel
def _take_newton_step(
    sums: Any, changes: Any, values: Any, ridge: Any, center: Any, intercept: Any, max_step: float
) -> None:
    """Update one block, whose groups' logits have moved by `changes` since `sums` was computed.

    The intercept is updated jointly, because it is collinear with the block.
    """
    steps = np.empty(len(values))
    prior_gradient = 0.0
    prior_curvature = 1e-12
    for g in range(len(values)):
        excess = values[g] if center is None else values[g] - center[g]
        second = sums[g, 1]
        steps[g] = -(ridge[g] * excess + sums[g, 0] + second * changes[g]) / (second + ridge[g])
        prior_gradient += ridge[g] * (excess + steps[g])
        prior_curvature += ridge[g] * second / (second + ridge[g])
    shift = len(intercept) * prior_gradient / prior_curvature
    damping = 1.0
    for g in range(len(values)):
        steps[g] -= shift * sums[g, 1] / (sums[g, 1] + ridge[g])
        damping = max(damping, abs(steps[g] + shift) / max_step)
    for g in range(len(values)):
        values[g] += steps[g] / damping
        changes[g] += (steps[g] + shift) / damping
    for g in range(len(intercept)):
        intercept[g] += shift / damping
