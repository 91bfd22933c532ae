"""A ridge regression of each label of one axis on all the others, over the fibers of 0/1 facts.

A fiber is the set of facts that differ only on that axis. With the fibers as the rows of X, their
weights W and a penalty d, the inverse P = (X^T W X + d I)^-1 gives the regression of every
label on the other labels, and also that of every fiber on the other fibers.

References
----------
H. Steck, "Embarrassingly shallow autoencoders for sparse data", WWW 2019.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import linalg
from scipy.sparse import csr_array, eye_array, vstack

from sktcsc._one_bit.chunked_operations import map_chunks
from sktcsc._one_bit.entries import find_cells, group_rows
from sktcsc._utils.jit import jit_kernel

N_FEATURES = 5
_SATURATION = 0.015  # The prediction at which its bounded feature reaches one half.


class SelfRegression(NamedTuple):
    """The regression along one axis of a tensor of shape (n1, n2, tube length)."""

    axis: int
    pools_tube: bool  # Whether the slices are merged, so that a fact in any of them counts.
    fibers: np.ndarray  # (2, n_fibers), sorted: their indices on the other two axes
    fiber_starts: np.ndarray  # The first fiber of each index on the first of those axes.
    indptr: np.ndarray  # With `members`, X in CSR form.
    members: np.ndarray
    weights: np.ndarray  # (n_fibers,)
    penalty: float
    inverse: np.ndarray  # (n_labels, n_labels)
    residual_fractions: np.ndarray  # (n_fibers,): one minus each fiber's leverage
    gains: np.ndarray  # (n_orientations, N_FEATURES)

    @classmethod
    def fit(
        cls,
        cells: np.ndarray,
        shape: tuple[int, ...],
        axis: int,
        penalty: float,
        pools_tube: bool = False,
    ) -> Self:
        """Fit to the distinct (3, n_facts) `cells`. The gains are left empty."""
        fibers, matrix = _build_fibers(cells, shape, axis, pools_tube)
        weights = _compute_fiber_weights(matrix)
        inverse = _invert_gram(matrix, weights, penalty)
        return cls._assemble(
            axis, pools_tube, shape, fibers, matrix, weights, penalty, inverse, np.zeros(0)
        )

    def update(
        self, cells: np.ndarray, shape: tuple[int, ...], index_maps: list[np.ndarray]
    ) -> Self:
        """Return the regression for `cells`, which include the fitted ones.

        `index_maps` holds the new index of each old one, for each of the three axes. Old weights
        and the penalty are kept, so that the Gram matrix changes by a matrix of low rank.
        """
        fibers, matrix = _build_fibers(cells, shape, self.axis, self.pools_tube)
        if self.pools_tube:
            index_maps = [*index_maps[:2], np.zeros(1, np.intp)]
        label_map = index_maps[self.axis]
        fiber_maps = [index_maps[axis] for axis in range(3) if axis != self.axis]
        old_fibers = np.array([mapping[row] for mapping, row in zip(fiber_maps, self.fibers)])
        fiber_map = find_cells(fibers, old_fibers)
        weights = _compute_fiber_weights(matrix)
        weights[fiber_map] = self.weights
        penalty = self.penalty
        n_labels = shape[self.axis]

        old_cells = fiber_map.repeat(np.diff(self.indptr)), label_map[self.members]
        added = matrix - csr_array(
            (np.ones(len(self.members), np.float32), old_cells), matrix.shape
        )
        left, right = _factor_gram_change(matrix, added, weights)
        if 6 * left.shape[1] > n_labels:  # A new inverse is then faster.
            inverse = _invert_gram(matrix, weights, penalty)
        else:
            inverse = np.diag(np.full(n_labels, 1 / penalty, np.float32))
            _embed_matrix(inverse, self.inverse, label_map)
            _apply_woodbury_update(inverse, left, right)
        return self._assemble(
            self.axis, self.pools_tube, shape, fibers, matrix, weights, penalty, inverse, self.gains
        )

    def compute_features(self, cells: np.ndarray) -> np.ndarray:
        """Return (N_FEATURES, n_cells) predictors of `cells`, each from the other facts alone.

        They are the log-size of the cell's fiber, and both regressions' predictions, each as it is
        and saturated.
        """
        cells = _pool_tube(cells) if self.pools_tube else cells
        features = np.zeros((N_FEATURES, cells.shape[1]), np.float32)
        coordinates = [np.ascontiguousarray(cells[axis]) for axis in range(3) if axis != self.axis]
        arrays = [np.ascontiguousarray(cells[self.axis]), *coordinates, *features]
        lookup = self.fiber_starts, self.fibers[1], self.indptr, self.members
        model = self.inverse, np.float32(self.penalty), self.residual_fractions
        map_chunks(_fill_features, arrays, *lookup, *model, np.float32(_SATURATION))
        return features

    def evaluate(self, cells: np.ndarray) -> np.ndarray:
        """Return the weighted features of `cells`, which are stacked by orientation."""
        features = self.compute_features(cells).reshape(N_FEATURES, len(self.gains), -1)
        # Unlike a matrix product, this rounds each cell in the same way in any batch.
        return (self.gains.T[:, :, None] * features).sum(axis=0).ravel()

    @classmethod
    def _assemble(
        cls,
        axis: int,
        pools_tube: bool,
        shape: tuple[int, ...],
        fibers: np.ndarray,
        matrix: csr_array,
        weights: np.ndarray,
        penalty: float,
        inverse: np.ndarray,
        gains: np.ndarray,
    ) -> Self:
        starts = np.searchsorted(fibers[0], np.arange(shape[int(axis == 0)] + 1))
        indptr = matrix.indptr.astype(np.int64)
        members = matrix.indices.astype(np.uint32)
        leverages = weights * _compute_quadratic_forms(inverse, indptr, members)
        fractions = (1 - leverages).clip(1e-4)
        return cls(
            axis,
            pools_tube,
            fibers,
            starts,
            indptr,
            members,
            weights,
            penalty,
            inverse,
            fractions,
            gains,
        )


def _pool_tube(cells: np.ndarray) -> np.ndarray:
    return cells * np.array([[1], [1], [0]], cells.dtype)


def _build_fibers(
    cells: np.ndarray, shape: tuple[int, ...], axis: int, pools_tube: bool
) -> tuple[np.ndarray, Any]:
    """Return the non-empty fibers along `axis`, and their sparse 0/1 matrix."""
    cells = _pool_tube(cells) if pools_tube else cells
    grouping = group_rows(cells, shape, tuple(other for other in range(3) if other != axis))
    ones = np.ones(cells.shape[1], np.float32)
    matrix = csr_array((ones, (grouping.index, cells[axis])), (len(grouping), shape[axis]))
    matrix.data[:] = 1  # Pooled facts have been summed.
    return grouping.labels, matrix


def _compute_fiber_weights(matrix: csr_array) -> np.ndarray:
    """Down-weight long fibers, in which a co-occurrence is weaker evidence."""
    return np.diff(matrix.indptr).astype(np.float32) ** -0.5


def _invert_gram(matrix: csr_array, weights: np.ndarray, penalty: float) -> np.ndarray:
    gram = np.diag(np.full(matrix.shape[1], penalty, np.float32))
    _add_gram(gram, matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), weights)
    return np.ascontiguousarray(linalg.inv(gram.T, True, False, assume_a="pos").T)


def _factor_gram_change(
    matrix: csr_array, added: csr_array, weights: np.ndarray
) -> tuple[Any, Any]:
    """Return sparse L and R such that the `added` facts change the Gram matrix by L R^T + R L^T."""
    midpoint = csr_array((matrix - added / 2) * weights[:, None])
    fibers, labels = map(np.unique, added.nonzero())
    if len(fibers) < len(labels):
        return added[fibers].T, midpoint[fibers].T
    identity = eye_array(matrix.shape[1], dtype=np.float32, format="csc")
    return identity[:, labels], midpoint.T @ added[:, labels]


def _apply_woodbury_update(inverse: np.ndarray, left: Any, right: Any) -> None:
    """Update `inverse` in place for the addition of L R^T + R L^T to its matrix."""
    rank = left.shape[1]
    if rank == 0:
        return
    factors = csr_array(vstack([left.T, right.T], dtype=np.float32))
    images = factors @ inverse
    capacitance = (factors @ images.T).astype(np.float64) + np.roll(np.eye(2 * rank), rank, axis=0)
    solved = np.linalg.inv(capacitance).astype(np.float32) @ images
    # inverse -= images.T @ solved, with no temporary. The transposes are in Fortran order.
    linalg.blas.sgemm(-1, solved.T, images.T, 1, inverse.T, trans_b=True, overwrite_c=True)


@jit_kernel
def _embed_matrix(out: np.ndarray, matrix: np.ndarray, index_map: np.ndarray) -> None:
    for row in range(len(matrix)):
        for column in range(len(matrix)):
            out[index_map[row], index_map[column]] = matrix[row, column]


@jit_kernel
def _add_gram(gram: np.ndarray, indptr: np.ndarray, members: np.ndarray, weights: Any) -> None:
    for fiber in range(len(weights)):
        labels = members[indptr[fiber] : indptr[fiber + 1]]
        for row in labels:
            for column in labels:
                gram[row, column] += weights[fiber]


@jit_kernel
def _compute_quadratic_forms(inverse: np.ndarray, indptr: np.ndarray, members: np.ndarray) -> Any:
    forms = np.zeros(len(indptr) - 1, np.float32)
    for fiber in range(len(forms)):
        labels = members[indptr[fiber] : indptr[fiber + 1]]
        total = 0.0
        for row in labels:
            for column in labels:
                total += inverse[row, column]
        forms[fiber] = total
    return forms


@jit_kernel
def _fill_features(
    labels: Any,
    first_indices: Any,
    second_indices: Any,
    log_sizes: Any,
    by_label: Any,
    by_label_saturated: Any,
    by_fiber: Any,
    by_fiber_saturated: Any,
    fiber_starts: Any,
    fiber_second_indices: Any,
    indptr: Any,
    members: Any,
    inverse: Any,
    penalty: float,
    residual_fractions: Any,
    saturation: float,
) -> None:
    """Fill the five feature arrays. They stay zero in an empty fiber, and at a tube index of -1."""
    for n in range(len(labels)):
        label = labels[n]
        fiber = fiber_starts[first_indices[n]]
        end = stop = fiber_starts[first_indices[n] + 1]
        while fiber < stop:
            middle = (fiber + stop) // 2
            if fiber_second_indices[middle] < second_indices[n]:
                fiber = middle + 1
            else:
                stop = middle
        if label < 0 or fiber == end or fiber_second_indices[fiber] != second_indices[n]:
            continue

        total = np.float32(0)
        is_listed = np.float32(0)
        for member in members[indptr[fiber] : indptr[fiber + 1]]:
            total += inverse[label, member]
            is_listed += np.float32(member == label)
        log_sizes[n] = np.log(np.float32(1 + indptr[fiber + 1] - indptr[fiber]) - is_listed)
        by_label[n] = is_listed - total / inverse[label, label]
        by_fiber[n] = is_listed - total * penalty / residual_fractions[fiber]
        by_label_saturated[n] = by_label[n] / (abs(by_label[n]) + saturation)
        by_fiber_saturated[n] = by_fiber[n] / (abs(by_fiber[n]) + saturation)
