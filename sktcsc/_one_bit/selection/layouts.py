"""Candidate layouts: which columns form the tensor and its slices, and which form pair terms."""

import math
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from sktcsc._one_bit.entries import Axes, Entries
from sktcsc._one_bit.selection.design import MAX_LEARNED_TUBE_LENGTH, Design, Layout, ModelSpec
from sktcsc._one_bit.selection.screening import (
    MAX_TERMS,
    are_crossed,
    count_matrix_cells,
    find_recurring_axes,
    is_estimable,
    screen_pairs,
)


@dataclass(frozen=True)
class LayoutBuilder:
    """Builds the layouts that the user's parameters allow."""

    entries: Entries
    spec: ModelSpec
    chooses_tube: bool  # Otherwise the tensor spans all axes, as a transform or a bound requires.

    def build_initial_layout(self, design: Design) -> Layout:
        """Return the screened pairs, with the whole tensor unless the search chooses its tube."""
        spec = self.spec
        pairs = spec.pairs
        if pairs is None:
            pairs = screen_pairs(design.entries, design.prior, design.compute_evidence)
        if design.symmetry == "directed" and spec.shared:
            tensor: Axes = spec.shared.axes
        elif spec.matrix_axes:
            tensor = spec.matrix_axes
        elif self.chooses_tube and pairs and spec.pairs is None:
            tensor = pairs[0]
        else:
            tensor = self._find_longest_pair()
        if not self.chooses_tube:
            tensor = self._append_all_axes(design, tensor)
        return self.replace_tensor(Layout(tuple(pairs), "dct", design.symmetry), tensor)

    def rank_extensions(
        self, design: Design, tensor: Axes, gradient: np.ndarray
    ) -> list[tuple[float, Axes]]:
        """Return the tensors with one more axis, by decreasing evidence in `gradient`."""
        choices = [
            axes
            for axis in find_recurring_axes(self.entries)
            if axis not in tensor
            and all(are_crossed(self.entries, axis, other) for other in tensor)
            for axes in self._list_axis_orders((*tensor, axis), design.symmetry)
            if is_estimable(design.entries, axes)
        ]
        scored = [(design.compute_evidence(axes, gradient), axes) for axes in choices[:MAX_TERMS]]
        return sorted(scored, reverse=True)

    def replace_tensor(self, layout: Layout, tensor: Axes) -> Layout:
        """Return `layout` with `tensor`. The previous tensor is kept only if it is a pair."""
        pairs = self.spec.pairs
        if pairs is None:
            pairs = [axes for axes in dict.fromkeys(layout.terms) if len(axes) == 2]
        pairs = [axes for axes in pairs if axes != tensor or layout.symmetry == "directed"]
        learns_basis = min(self.count_slices(tensor), len(self.entries)) <= MAX_LEARNED_TUBE_LENGTH
        transform = self.spec.transform or ("learned" if learns_basis else "dct")
        return replace(layout, terms=(tensor, *pairs), transform=transform)

    def order_axes(self, pair: Axes, axes: Axes) -> Axes:
        """Return `pair`, then the other `axes`. A user-specified tube keeps the column order."""
        tube = set(axes) - set(pair)
        return *pair, *(self.entries.sort_axes(tube) if self.chooses_tube else sorted(tube))

    def count_slices(self, tensor: Axes) -> int:
        return math.prod(self.entries.n_labels[axis] for axis in tensor[2:])

    def _find_longest_pair(self) -> Axes:
        """Return the two longest axes, with a preference for those whose labels recur."""
        entries = self.entries
        preferred_axes = *find_recurring_axes(entries), *entries.label_axes
        ranked_axes = dict.fromkeys([*preferred_axes, *self.spec.categorical_axes, *entries.order])
        return entries.sort_axes(list(ranked_axes)[:2])

    def _append_all_axes(self, design: Design, pair: Axes) -> Axes:
        """Return the tensor over all axes, in the order that has the most evidence."""
        omits_ids = design.folds and not self.spec.is_plain
        axes = find_recurring_axes(self.entries) if omits_ids else self.spec.categorical_axes
        choices = self._list_axis_orders(self.order_axes(pair, tuple(axes)), design.symmetry)
        if len(choices) == 1:
            return choices[0]
        return max((design.compute_evidence(axes), axes) for axes in choices)[1]

    def _list_axis_orders(self, axes: Axes, symmetry: str | None) -> list[Axes]:
        """Return the orders of `axes` whose slices have at least half as many cells."""
        pairs = [axes[:2]]
        if not (self.spec.matrix_axes or symmetry == "directed"):
            min_cell_count = count_matrix_cells(self.entries, axes) / 2
            pairs += [
                pair
                for pair in combinations(self.entries.sort_axes(axes)[:3], 2)
                if pair != axes[:2] and count_matrix_cells(self.entries, pair) >= min_cell_count
            ]
        return [self.order_axes(pair, axes) for pair in pairs]
