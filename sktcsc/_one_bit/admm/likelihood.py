"""ADMM's proximal step on the loss: the observed cells of each term, and the offsets."""

from typing import Any

import numpy as np

from sktcsc._one_bit.chunked_operations import map_chunks, put_entries
from sktcsc._one_bit.entries import GroupedValues, add_grouped_values
from sktcsc._one_bit.objective import Objective
from sktcsc._one_bit.terms.offsets import Block, run_newton_sweep
from sktcsc._utils.jit import jit_kernel

_MAX_STEP = 3.0  # Newton steps on a logistic loss can cycle if they pass 4.3.


def fit_entries(
    objective: Objective,
    rhos: list[float],
    values: list[np.ndarray],
    offsets: np.ndarray,
    logits: np.ndarray,
    targets: list[np.ndarray],
) -> tuple[list[np.ndarray], np.ndarray]:
    """One sweep of Newton steps on the loss plus each term's rho / 2 ||values - target||^2.

    `logits` are those of `values` and `offsets`, and follow them in place.
    Blocks that are constant within each cell of the tensor are *inner*, and step jointly with it.
    """
    gradient, curvature = objective.link.compute_derivatives(logits, objective.weights)
    tensor, *others = objective.terms
    offsets = offsets.copy()
    pairs = [
        Block(term.grouping, value * term.scales, rho / term.scales**2, target * term.scales)
        for term, rho, value, target in zip(others, rhos[1:], values[1:], targets[1:])
    ]
    blocks = objective.prior.get_blocks(offsets) + pairs
    inner: list[Block] = []
    outer: list[Block] = []
    for block in blocks:
        is_inner = set(block.grouping.axes) <= set(tensor.axes) and not block.grouping.basis
        (inner if is_inner else outer).append(block)
    if outer or not inner:
        max_step = min(1.0, _MAX_STEP / max(len(outer), 1))  # The steps of all blocks add up.
        change = run_newton_sweep(gradient, curvature, outer, offsets[:1], max_step)
        map_chunks(_apply_change, (logits, gradient, curvature, change))

    scalar_type = logits.dtype.type
    index = tensor.grouping.index
    bound = scalar_type(objective.max_abs or np.inf)
    steps, shrinkages = (
        tensor.grouping.sum(array, logits.dtype) for array in (gradient, curvature)
    )
    cells = steps, shrinkages, values[0], tensor.scales
    map_chunks(_compute_cell_steps, (*cells, targets[0]), scalar_type(rhos[0]))
    shifts = np.zeros_like(steps)
    if inner:
        map_chunks(_eliminate_tensor, (gradient, curvature, index), *cells, bound)
        put_entries(shifts, index, run_newton_sweep(gradient, curvature, inner, offsets[:1]))
    map_chunks(_apply_cell_steps, (*cells, shifts), bound, scalar_type(_MAX_STEP))
    add_grouped_values(logits, [GroupedValues(tensor.grouping, shifts)])
    return [steps, *(block.values / term.scales for block, term in zip(pairs, others))], offsets


@jit_kernel
def _apply_change(logits: Any, gradient: Any, curvature: Any, change: Any) -> None:
    for n in range(len(logits)):
        logits[n] += change[n]
        gradient[n] += curvature[n] * change[n]


@jit_kernel
def _compute_cell_steps(
    steps: Any, shrinkages: Any, values: Any, scales: Any, targets: Any, rho: float
) -> None:
    """Convert each cell's derivatives in place to its Newton step and its shrinkage factor."""
    for n in range(len(steps)):
        curvature = shrinkages[n] * scales[n] * scales[n]
        steps[n] = (rho * (targets[n] - values[n]) - steps[n] * scales[n]) / (curvature + rho)
        shrinkages[n] = curvature / (curvature + rho)


@jit_kernel
def _eliminate_tensor(
    gradient: Any,
    curvature: Any,
    index: Any,
    steps: Any,
    shrinkages: Any,
    values: Any,
    scales: Any,
    bound: float,
) -> None:
    """Reduce the entries' derivatives to those that remain after the tensor's bounded step."""
    for n in range(len(index)):
        cell = index[n]
        feasible_step = min(max(steps[cell], -bound - values[cell]), bound - values[cell])
        gradient[n] += curvature[n] * scales[cell] * feasible_step
        if feasible_step == steps[cell]:
            curvature[n] -= curvature[n] * shrinkages[cell]


@jit_kernel
def _apply_cell_steps(
    steps: Any, shrinkages: Any, values: Any, scales: Any, shifts: Any, bound: float, limit: float
) -> None:
    """Convert `steps` in place to the new values, and add their change to `shifts`."""
    for n in range(len(steps)):
        change = min(
            max(steps[n] * scales[n] + shifts[n] - shrinkages[n] * shifts[n], -limit), limit
        )
        steps[n] = min(max(values[n] + (change - shifts[n]) / scales[n], -bound), bound)
        shifts[n] += (steps[n] - values[n]) * scales[n]
