"""A low-rank term of the model: a tensor over some of the axes, or a matrix over a pair."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from sktcsc._one_bit.chunked_operations import map_chunks
from sktcsc._one_bit.entries import Axes, Entries, GroupedValues, Grouping, compute_tube_indices
from sktcsc._one_bit.factored.products import Cells
from sktcsc._one_bit.terms.tubes import TubeTransform
from sktcsc._utils.jit import jit_kernel

_FREQUENCY_POWER = 1 / 3  # Ratings and quiz answers both did best between 1/4 and 1/2.


@dataclass(frozen=True, eq=False)
class Term:
    """Adds row_scales[i] column_scales[j] Z[i, j, k] to a logit, at a cost of alpha ||Z||_TNN.

    The first two of its axes are i and j, and the others are flattened into the tube.
    """

    grouping: Grouping
    cells: Cells  # Of each group.
    transform: TubeTransform
    combinations: np.ndarray | None  # (tube length, n_tube_axes), if only these form the tube
    row_scales: np.ndarray
    column_scales: np.ndarray

    @property
    def axes(self) -> Axes:
        return self.grouping.axes

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.row_scales), len(self.column_scales), math.prod(self.transform.tube_shape)

    @cached_property
    def scales(self) -> np.ndarray:
        scales = np.empty(len(self.grouping), self.row_scales.dtype)
        map_chunks(
            _evaluate_outer_product, (scales, *self.cells[:2]), self.row_scales, self.column_scales
        )
        return scales

    def build_contribution(self, values: np.ndarray) -> GroupedValues:
        """Return this term's contribution to the logits, given Z at `cells`."""
        return GroupedValues(self.grouping, values, self.scales)

    def compute_gradient(self, per_entry: np.ndarray) -> np.ndarray:
        """Return the gradient for Z at `cells`, given that for the logits."""
        return self._multiply_by_scales(self.grouping.sum(per_entry, self.scales.dtype))

    def compute_curvature(self, per_entry: np.ndarray) -> np.ndarray:
        """Return the second derivatives for Z at `cells`, given those for the logits."""
        return self._multiply_by_scales(self.compute_gradient(per_entry))

    def with_transform(self, transform: str) -> Self:
        return replace(self, transform=TubeTransform(transform, self.transform.tube_shape))

    def scale(self, factor: float) -> Self:
        return replace(self, row_scales=self.row_scales * factor)

    def _multiply_by_scales(self, values: np.ndarray) -> np.ndarray:
        map_chunks(np.multiply, (values, self.scales, values))
        return values


def make_term(entries: Entries, axes: Axes, compact: bool) -> Term:
    """Return a DCT term. With `compact`, a tube longer than the data keeps only observed cells."""
    grouping = entries.get_grouping(axes)
    sizes = [entries.n_labels[axis] for axis in axes]
    tube_shape = tuple(sizes[2:]) or (1,)
    combinations = None
    if compact and len(tube_shape) > 1 and math.prod(tube_shape) > len(grouping):
        combinations = entries.get_grouping(axes[2:]).labels.T
        tube_shape = (len(combinations),)
    if sizes[0] * sizes[1] * math.prod(tube_shape) > np.iinfo(np.intp).max:
        raise ValueError(
            f"A tensor of shape {tuple(sizes)} has too many cells to number. Leave `shape` out."
        )
    tubes = compute_tube_indices(grouping.labels[2:], tube_shape, combinations)
    ones = (np.ones(size, entries.weights.dtype) for size in sizes[:2])
    cells = grouping.labels[0], grouping.labels[1], tubes.astype(np.int32, copy=False)
    return Term(grouping, cells, TubeTransform("dct", tube_shape), combinations, *ones)


def apply_frequency_weights(term: Term, entries: Entries) -> Term:
    """Penalize frequent labels more, as their gradients are noisier: the weighted trace norm.

    References
    ----------
    R. Salakhutdinov and N. Srebro, "Collaborative filtering in a non-uniform world: learning with
    the weighted trace norm", NIPS 2010.
    """
    scales = []
    for axis in term.axes[:2]:
        labels = entries.get_grouping((axis,))
        totals = np.zeros(entries.n_labels[axis])
        totals[labels.labels[0]] = sum(map(labels.sum, entries.weights))
        scales.append(
            ((1 + totals / totals.mean()) / 2).astype(entries.weights.dtype) ** -_FREQUENCY_POWER
        )
    return replace(term, row_scales=scales[0], column_scales=scales[1])


@jit_kernel
def _evaluate_outer_product(
    out: np.ndarray, i: np.ndarray, j: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> None:
    for n in range(len(out)):
        out[n] = rows[i[n]] * columns[j[n]]
