"""The map from a row's labels to its cell in a fitted low-rank term."""

import math
from typing import NamedTuple

import numpy as np

from sktcsc._one_bit.entries import Axes, compute_tube_indices
from sktcsc._one_bit.terms.low_rank import LowRank


class TermLayout(NamedTuple):
    """The first two `axes` index the slices, and the others are flattened into the tube."""

    axes: Axes
    tube_shape: tuple[int, ...] = (1,)
    combinations: np.ndarray | None = None  # (tube length, n_tube_axes), if only these are kept

    def list_tube_labels(self) -> np.ndarray:
        """Return the (n_tube_axes, tube length) labels at each index along the tube."""
        if self.combinations is not None:
            return self.combinations.T
        return np.indices(self.tube_shape).reshape(len(self.tube_shape), -1)

    def locate_cells(self, indices: np.ndarray) -> np.ndarray:
        """Return the (3, n_rows) cells of (n_axes, n_rows) known `indices`.

        The tube index is -1 for labels that are not among `combinations`.
        """
        tubes = compute_tube_indices(indices[[*self.axes[2:]]], self.tube_shape, self.combinations)
        return np.array([indices[self.axes[0]], indices[self.axes[1]], tubes], np.int32)

    def evaluate(self, tensor: LowRank, indices: np.ndarray) -> np.ndarray:
        """Evaluate `tensor` at `indices`, averaged over any axis whose index is -1."""
        cells = self.locate_cells(indices)
        if min(cells.min(), *(indices[axis].min() for axis in self.axes)) >= 0:
            return tensor.evaluate(tuple(cells))
        tensor = tensor.append_means(self.tube_shape)
        tube_shape = tuple(size + 1 for size in self.tube_shape)
        cells = self._replace(tube_shape=tube_shape).locate_cells(indices)
        cells %= np.array([*tensor.shape[:2], math.prod(tube_shape)], np.int32)[:, None]
        return tensor.evaluate(tuple(cells))
