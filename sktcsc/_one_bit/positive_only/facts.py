"""Distinct facts, the tensor that holds them, and the predictors that they give."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from sktcsc._one_bit.entries import Axes, find_cells, group_rows
from sktcsc._one_bit.inputs.observations import Observations
from sktcsc._one_bit.parameters import FULL_OVERLAP, find_symmetric_axes, parse_pair
from sktcsc._one_bit.positive_only.least_squares import LeastSquaresProblem
from sktcsc._one_bit.selection.folds import sort_axes_by_length
from sktcsc._one_bit.terms.layout import TermLayout
from sktcsc._one_bit.terms.self_regression import SelfRegression
from sktcsc._one_bit.terms.symmetry import (
    MIN_SHARED_LABELS,
    SharedLabels,
    find_shared_labels,
    get_mirrored_tensor_axes,
    stack_orientations,
)
from sktcsc._utils.checks import is_auto

MAX_REGRESSION_LENGTH = 6000  # A self-regression's time is cubic in the length of its axis.
_RIDGE_PENALTIES = 5.0, 60.0  # Knowledge graphs favor the first, and play logs the second.
_MIN_OVERLAP = 0.05  # The fraction of common labels above which "auto" tests for a symmetry.


@dataclass(frozen=True)
class Facts:
    """Distinct facts, sorted by the axes in `order`."""

    indices: np.ndarray  # (n_axes, n_facts)
    weights: np.ndarray  # (n_facts,): the total weight of each fact's rows
    n_labels: tuple[int, ...]
    order: Axes  # The two axes of the slices, and then those of the tube.
    symmetry: str | None  # Of the first two axes in `order`.
    layout: TermLayout

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def shape(self) -> tuple[int, int, int]:
        first, second = (self.n_labels[axis] for axis in self.order[:2])
        return first, second, math.prod(self.layout.tube_shape)

    @property
    def n_orientations(self) -> int:
        return 2 if self.symmetry else 1

    @property
    def is_transposed(self) -> bool:
        """Whether the stored tensor, whose slices are in column order, has its axes swapped."""
        return self.order[0] > self.order[1]

    def merge_rows(self, indices: np.ndarray, weights: np.ndarray) -> Self:
        """Return these facts replaced by the distinct columns of `indices`."""
        grouping = group_rows(self._sort_pairs(indices), self.n_labels, self.order)
        indices = grouping.labels[np.argsort(self.order)]
        return replace(self, indices=indices, weights=grouping.sum(weights))

    def select(self, mask: np.ndarray) -> Self:
        return replace(self, indices=self.indices[:, mask], weights=self.weights[mask])

    def contains(self, indices: np.ndarray) -> np.ndarray:
        """Return whether each column of `indices` is a fact."""
        order = list(self.order)
        return find_cells(self.indices[order], self._sort_pairs(indices)[order]) >= 0

    def orient(self, indices: np.ndarray) -> np.ndarray:
        return stack_orientations(indices, (self.order[0], self.order[1]), self.symmetry)

    def locate_cells(self, indices: np.ndarray) -> np.ndarray:
        """Return the (3, n_orientations * n_rows) cells of the tensor at `indices`."""
        return self.layout.locate_cells(self.orient(indices))

    @cached_property
    def log_counts(self) -> list[np.ndarray]:
        """For each axis, log(1 + the number of facts) of each label."""
        indices = self.orient(self.indices) if self.symmetry == "undirected" else self.indices
        return [np.log1p(np.bincount(row, minlength=n)) for row, n in zip(indices, self.n_labels)]

    @cached_property
    def problem(self) -> LeastSquaresProblem:
        cells = self.locate_cells(self.indices)
        weights = np.tile(self.weights, self.n_orientations)
        if self.symmetry == "undirected":  # Both orientations of (i, i) are one cell.
            is_distinct = (cells[0] != cells[1]) | (np.arange(len(weights)) < len(self))
            cells = np.ascontiguousarray(cells[:, is_distinct])
            weights = weights[is_distinct]
        return LeastSquaresProblem(cells, weights, self.shape)

    @cached_property
    def regressions(self) -> list[SelfRegression]:
        """A self-regression along each axis that is short enough, and adds information."""
        first, second, tube_length = self.shape
        # In a matrix, or under a symmetry, one regression covers both axes of the slices.
        shorter_axis = int(second < first)
        axes = [shorter_axis] if self.symmetry or tube_length == 1 else [0, 1]
        options = [(axis, False) for axis in [*axes, 2]]
        if len(self.order) > 2:
            options.append((shorter_axis, True))
        return [
            SelfRegression.fit(self.problem.cells, self.shape, axis, penalty, pools_tube)
            for axis, pools_tube in options
            if 1 < self.shape[axis] <= MAX_REGRESSION_LENGTH
            for penalty in _RIDGE_PENALTIES[pools_tube:]
        ]

    def _sort_pairs(self, indices: np.ndarray) -> np.ndarray:
        if self.symmetry != "undirected":
            return indices
        indices = indices.copy()
        indices[list(self.order[:2])] = np.sort(indices[list(self.order[:2])], axis=0)
        return indices


def build_facts(
    observations: Observations, parameters: Mapping[str, Any]
) -> tuple[Facts, list[np.ndarray]]:
    """Return the positive rows as facts, and the categories that they index."""
    categories = observations.schema.categories
    indices = np.compress(observations.is_yes, observations.rows.indices, axis=1)
    weights = observations.weights[observations.is_yes]
    order = sort_axes_by_length(indices, tuple(map(len, categories)), weights)
    matrix_axes = set(order[:2])
    candidate_axes = list(order)
    if not is_auto(parameters["matrix_axes"]):
        matrix_axes = parse_pair(parameters["matrix_axes"], observations.schema, "matrix_axes")
        candidate_axes = [axis for axis in order if axis in matrix_axes]

    symmetry = parameters["symmetry"]
    shared = None
    if is_auto(symmetry):
        min_overlap = FULL_OVERLAP if observations.keeps_empty_slices else _MIN_OVERLAP
        shared = find_shared_labels(categories, candidate_axes[:3], min_overlap)
        symmetry = _infer_symmetry(shared, indices) if shared else None
    elif symmetry:
        shared = find_symmetric_axes(observations, candidate_axes)
    if shared and symmetry:
        matrix_axes = set(shared.axes)
        indices = shared.relabel(indices)
        categories = shared.replace_categories(categories)

    order = tuple(sorted(order, key=lambda axis: axis not in matrix_axes))
    if symmetry:  # Self-regressions read the cells in the stored order of the slices' axes.
        order = (*sorted(matrix_axes), *order[2:])
    n_labels = tuple(map(len, categories))
    facts = Facts(indices, weights, n_labels, order, symmetry, TermLayout(order))
    facts = facts.merge_rows(indices, weights)
    if len(facts) < 2:
        raise ValueError("unobserved='no' needs two or more distinct facts; got 1 sample.")
    return replace(facts, layout=_build_layout(facts)), categories


def _infer_symmetry(shared: SharedLabels, indices: np.ndarray) -> str | None:
    """Decide whether two columns hold the same things. Numbers also overlap by coincidence."""
    if len(shared.labels) < MIN_SHARED_LABELS:
        return None
    if (shared.is_sorted(indices) and shared.overlap > 0.5) or _is_symmetric(shared, indices):
        return "undirected"
    is_text = isinstance(shared.labels[0], str) and not shared.labels[0].isdigit()
    is_shared = is_text or shared.is_reciprocal(indices) or shared.lacks_loops(indices)
    return "directed" if is_shared else None


def _is_symmetric(shared: SharedLabels, indices: np.ndarray) -> bool:
    """Return whether every fact is also listed with its two shared labels swapped."""
    both = stack_orientations(shared.relabel(indices), shared.axes, "undirected")
    grouping = group_rows(both, (both.max(axis=1) + 1).tolist(), tuple(range(len(both))))
    listed, swapped = np.split(grouping.index, 2)
    return bool(np.isin(swapped, listed).all())


def _build_layout(facts: Facts) -> TermLayout:
    """Return the layout. A tube of more cells than facts keeps only its observed combinations."""
    axes = facts.order
    sizes = [*facts.n_labels, *facts.shape[:2], 2]
    if facts.symmetry == "directed":
        axes = get_mirrored_tensor_axes(len(axes), axes[2:])
    tube_shape = tuple(sizes[axis] for axis in axes[2:]) or (1,)
    if len(tube_shape) == 1 or math.prod(tube_shape) <= len(facts):
        return TermLayout(axes, tube_shape)
    combinations = group_rows(facts.orient(facts.indices), sizes, axes[2:]).labels.T
    return TermLayout(axes, (len(combinations),), combinations)
