"""Swapping axis 1 of a stack with a later convolution axis, where a backend is faster that way."""

from dataclasses import replace

import numpy as np

from sktcsc._csc.codes import Codes
from sktcsc._csc.layout import Layout
from sktcsc._csc.problem import Problem


def transpose_problem(problem: Problem, axis: int) -> Problem:
    if axis == 1:
        return problem
    target = np.ascontiguousarray(problem.target.swapaxes(1, axis))
    mask = problem.observed_mask
    mask = None if mask is None else mask.swapaxes(1, axis)
    return replace(problem, target=target, observed_mask=mask)


def transpose_layout(layout: Layout, axis: int) -> Layout:
    shape = _swap_with_first(layout.shape, axis - 1)
    return replace(layout, shape=shape, atom_shape=_swap_with_first(layout.atom_shape, axis - 1))


def transpose_codes(layout: Layout, codes: Codes, axis: int) -> Codes:
    """Return the `codes` of `layout` as codes of the transposed layout, sorted by position."""
    sample, coords = layout.unravel_positions(codes.position)
    coords = (codes.atom, *_swap_with_first(coords, axis - 1))
    transposed = transpose_layout(layout, axis).build_codes(sample, coords, codes.value)
    return transposed.sort_by_position()


def _swap_with_first[T](items: tuple[T, ...], index: int) -> tuple[T, ...]:
    swapped = list(items)
    swapped[0] = items[index]
    swapped[index] = items[0]
    return tuple(swapped)
