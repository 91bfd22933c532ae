"""Two columns with shared labels: each cell is also used with those two labels swapped.

"undirected" treats both orientations as one cell. Under "directed", only the tensor holds cell
(j, i), in a second half of the tube of (i, j), so that the tube transform can relate the two.
"""

from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from sktcsc._one_bit.entries import Entries, find_cells, group_rows
from sktcsc._one_bit.inputs.labels import merge_categories

MIN_SHARED_LABELS = 6  # Shorter columns, such as ratings, overlap by coincidence.
_MIN_EXPECTED_COUNT = 10  # A count of zero then has a probability under 1 %.


class SharedLabels(NamedTuple):
    axes: tuple[int, int]
    labels: np.ndarray  # The union of both axes' labels.
    indices: tuple[np.ndarray, np.ndarray]  # Of each axis's labels in `labels`.

    @property
    def overlap(self) -> float:
        """The fraction of `labels` that both axes hold."""
        return sum(map(len, self.indices)) / len(self.labels) - 1

    def relabel(self, labels: np.ndarray) -> np.ndarray:
        labels = labels.copy()
        for axis, indices in zip(self.axes, self.indices):
            labels[axis] = indices[labels[axis]]
        return labels

    def replace_categories(self, categories: list[np.ndarray]) -> list[np.ndarray]:
        return [
            self.labels if axis in self.axes else labels for axis, labels in enumerate(categories)
        ]

    def is_sorted(self, labels: np.ndarray) -> bool:
        """Return whether all pairs in `labels` are in ascending order, or all in descending."""
        first, second = self.relabel(labels)[list(self.axes)]
        return bool((first <= second).all() or (first >= second).all())

    def is_listed_once(self, labels: np.ndarray) -> bool:
        """Return whether pairs are sorted, or never reversed although chance predicts many."""
        if self.is_sorted(labels):
            return True
        actual, expected = self._count_reversed_pairs(labels)
        return actual == 0 and expected > _MIN_EXPECTED_COUNT

    def is_reciprocal(self, labels: np.ndarray) -> bool:
        """Return whether pairs also occur reversed, at over twice the rate that chance predicts.

        IDs that are assigned by date or by group make (j + 1, i + 1) as likely as (j, i), so its
        count is a second estimate of chance.
        """
        actual, expected = self._count_reversed_pairs(labels)
        shifted, _ = self._count_reversed_pairs(labels, shift=1)
        return actual > 2 * max(expected, shifted) + _MIN_EXPECTED_COUNT

    def lacks_loops(self, labels: np.ndarray) -> bool:
        """Return whether no label is paired with itself, although many are with both neighbors."""
        differences = np.subtract(*self._find_distinct_pairs(labels))
        expected = min(np.count_nonzero(differences == step) for step in (-1, 1))
        return bool(expected > _MIN_EXPECTED_COUNT and differences.all())

    def _count_reversed_pairs(self, labels: np.ndarray, shift: int = 0) -> tuple[int, float]:
        """Return the number of pairs (i, j) for which `labels` holds (j + shift, i + shift).

        Also returns its expectation at a `shift` of 0, given each label's number of pairs.
        """
        pairs = self._find_distinct_pairs(labels)
        pairs = pairs[:, pairs[0] != pairs[1]]
        if pairs.size == 0:
            return 0, 0.0
        out_degrees, in_degrees = (np.bincount(row, minlength=len(self.labels)) for row in pairs)
        expected = out_degrees[pairs[1]].astype(float) @ in_degrees[pairs[0]] / pairs.shape[1]
        return int((find_cells(pairs, pairs[::-1] + shift) >= 0).sum()), float(expected)

    def _find_distinct_pairs(self, labels: np.ndarray) -> np.ndarray:
        """Return the (2, n_pairs) indices into `self.labels`, sorted."""
        return group_rows(self.relabel(labels), [len(self.labels)] * len(labels), self.axes).labels


def find_shared_labels(
    categories: list[np.ndarray], axes: list[int], min_overlap: float
) -> SharedLabels | None:
    """Return the two `axes` with the most common labels, if they overlap by `min_overlap`."""
    candidates = []
    for a, b in combinations(axes, 2):
        min_size, max_size = sorted([len(categories[a]), len(categories[b])])
        if min_size > min_overlap * max_size and (
            merged := merge_categories(categories[a], categories[b])
        ):
            candidates.append(SharedLabels((a, b), *merged))
    candidates = [shared for shared in candidates if shared.overlap > min_overlap]

    def get_sort_key(shared: SharedLabels) -> tuple[int, float]:
        return round(shared.overlap * len(shared.labels)), shared.overlap

    return max(candidates, key=get_sort_key, default=None)


def stack_orientations(
    labels: np.ndarray, axes: tuple[int, int] | None, symmetry: str | None
) -> np.ndarray:
    """Return (n_axes, 2 n_rows) labels. "directed" adds the axes of `get_mirrored_tensor_axes`."""
    if axes is None or symmetry is None:
        return labels
    swapped = labels.copy()
    swapped[list(axes)] = labels[list(axes[::-1])]
    both = np.hstack([labels, swapped])
    if symmetry == "undirected":
        return both
    direction = np.arange(2, dtype=labels.dtype).repeat(labels.shape[1])
    return np.vstack([np.tile(labels, 2), both[list(axes)], direction])


def get_mirrored_tensor_axes(n_axes: int, tube_axes: tuple[int, ...]) -> tuple[int, ...]:
    """Return the axes under "directed": the two oriented labels, the direction, and the tube."""
    return n_axes, n_axes + 1, n_axes + 2, *tube_axes


def mirror_weights(weights: np.ndarray, symmetry: str | None) -> np.ndarray:
    """Repeat `weights` per orientation. "undirected" doubles both the offsets and the loss."""
    if symmetry is None:
        return weights
    return np.tile(weights if symmetry == "undirected" else weights / 2, 2)


def mirror_entries(entries: Entries, shared: SharedLabels, symmetry: str) -> Entries:
    size = len(shared.labels)
    n_labels = [size if axis in shared.axes else n for axis, n in enumerate(entries.n_labels)]
    labels = stack_orientations(shared.relabel(entries.labels), shared.axes, symmetry)
    weights = mirror_weights(entries.weights, symmetry)
    quantiles = {
        axis: np.tile(values, 2)
        for axis, values in entries.quantiles.items()
        if axis not in shared.axes
    }
    return replace(
        entries,
        n_labels=(*n_labels, size, size, 2)[: len(labels)],
        labels=labels,
        weights=weights,
        counts=mirror_weights(entries.counts, symmetry),
        quantiles=quantiles,
    )
