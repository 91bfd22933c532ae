"""A tensor held as rank-one components of its transformed slices."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from sktcsc._one_bit.chunked_operations import map_in_threads
from sktcsc._one_bit.factored.products import contract_cells
from sktcsc._one_bit.terms.low_rank import FactoredTensor
from sktcsc._one_bit.terms.term import Term
from sktcsc._utils.jit import jit_kernel


@dataclass(frozen=True)
class Factors:
    """Component c adds outer(left[:, c], right[:, c]) to the slice `slices[c]`."""

    term: Term
    left: np.ndarray  # (n1, n_components)
    right: np.ndarray  # (n2, n_components)
    slices: np.ndarray  # (n_components,)
    profiles: np.ndarray  # (tube length, n_components): see `TubeTransform.get_profiles`

    @classmethod
    def from_slices(
        cls, term: Term, left: np.ndarray, right: np.ndarray, slices: np.ndarray
    ) -> Self:
        return cls(
            term, left, right, slices, term.transform.get_profiles(slices).astype(left.dtype)
        )

    @classmethod
    def make_zero(cls, term: Term) -> Self:
        dtype = np.result_type(term.row_scales, 1j if term.transform.is_complex else 1)
        left, right = (np.zeros((size, 0), dtype) for size in term.shape[:2])
        return cls.from_slices(term, left, right, np.zeros(0, np.intp))

    @property
    def multiplicity(self) -> np.ndarray:
        return self.term.transform.multiplicity[self.slices]

    @property
    def tensor(self) -> FactoredTensor:
        return FactoredTensor(self.left, self.right, self.profiles)

    @cached_property
    def magnitudes(self) -> np.ndarray:
        """The mean squared norm of each component's two sides: once balanced, a singular value."""
        return (_compute_squared_norms(self.left) + _compute_squared_norms(self.right)) / 2

    def evaluate(self) -> np.ndarray:
        return self.tensor.evaluate(self.term.cells)

    def apply_left_adjoint(self, weights: np.ndarray) -> np.ndarray:
        """Return the gradient of `weights @ evaluate()` with respect to `left`."""
        cells = self.term.cells
        size = self.term.shape[0]
        return contract_cells(
            weights, self.right, self.profiles, cells, size, is_sorted=True
        ).conj()

    def apply_right_adjoint(self, weights: np.ndarray) -> np.ndarray:
        """Return the gradient of `weights @ evaluate()` with respect to `right`."""
        rows, columns, tubes = self.term.cells
        size = self.term.shape[1]
        return contract_cells(
            weights, self.left, self.profiles, (columns, rows, tubes), size
        ).conj()

    def apply_adjoints(self, weights: np.ndarray) -> list[np.ndarray]:
        """Return the gradients with respect to `left` and `right`."""
        adjoints = [self.apply_right_adjoint, self.apply_left_adjoint]  # The slower one first.
        return map_in_threads(lambda adjoint: adjoint(weights), adjoints)[::-1]

    def compute_curvatures(self, curvature: np.ndarray) -> np.ndarray:
        """The second derivative of the loss as each component alone is scaled."""
        squared = self.compute_mean_square()
        return (squared.apply_left_adjoint(curvature) * squared.left).sum(axis=0)

    def transfer_to(self, term: Term) -> Self:
        """Return a warm start for `term`, with each component in the nearest slice of its
        transform.
        """
        if term.transform is self.term.transform:
            return replace(self, term=term)
        if term.transform.is_complex or self.term.transform.is_complex or not len(self.slices):
            return self.make_zero(term)
        coefficients = term.transform.forward(self.profiles)
        slices = np.abs(coefficients).argmax(axis=0)
        left = self.left * coefficients[slices, np.arange(len(slices))]
        return self.from_slices(term, left, self.right, slices).balance()

    def compute_mean_square(self) -> Self:
        """Factors of the mean square of each component's values, over its phase if complex."""
        oscillates = (self.profiles.imag != 0).any(axis=0)
        profiles = np.abs(self.profiles) ** 2 / (1 + oscillates.astype(np.float32))
        left = np.abs(self.left) ** 2
        right = np.abs(self.right) ** 2
        return replace(self, left=left, right=right, profiles=profiles)

    def scale(self, scales: np.ndarray | float) -> Self:
        """Multiply each component by a non-negative number."""
        root = np.sqrt(scales).astype(self.left.real.dtype)
        return replace(self, left=self.left * root, right=self.right * root)

    def select(self, keep: np.ndarray) -> Self:
        left, right, profiles = (array[:, keep] for array in self.tensor)
        return type(self)(self.term, left, right, self.slices[keep], profiles)

    def concatenate(self, other: Self) -> Self:
        left, right, profiles = (np.hstack(pair) for pair in zip(self.tensor, other.tensor))
        return type(self)(self.term, left, right, np.r_[self.slices, other.slices], profiles)

    def balance(self) -> Self:
        """Return the same tensor with each slice's SVD as its factors, U sqrt(S) and V sqrt(S)."""
        left = np.zeros_like(self.left)
        right = np.zeros_like(self.right)
        for index in np.unique(self.slices):
            members = np.flatnonzero(self.slices == index)
            (q_left, r_left), (q_right, r_right) = (
                np.linalg.qr(side[:, members]) for side in (self.left, self.right)
            )
            u, values, vh = np.linalg.svd(r_left @ r_right.T, full_matrices=False)
            left[:, members[: len(values)]] = q_left @ (u * np.sqrt(values))
            right[:, members[: len(values)]] = q_right @ (vh.T * np.sqrt(values))
        result = replace(self, left=left, right=right)
        return result.select(result.magnitudes > 1e-6 * result.magnitudes.max(initial=0))

    def compute_singular_values(self) -> np.ndarray:
        """Return shape (n_slices, rank), each row descending and padded with zeros."""
        svd = self.balance()
        n_slices = len(self.term.transform.multiplicity)
        order = np.lexsort((-svd.magnitudes, svd.slices))
        slices = svd.slices[order]
        ranks = np.arange(len(slices)) - np.searchsorted(slices, slices)
        values = np.zeros((n_slices, ranks.max(initial=-1) + 1))
        values[slices, ranks] = svd.magnitudes[order]
        return values


def _compute_squared_norms(side: np.ndarray) -> np.ndarray:
    squares = _sum_column_squares(np.ascontiguousarray(side).view(side.real.dtype))
    return squares.reshape(-1, 2).sum(axis=1) if np.iscomplexobj(side) else squares


@jit_kernel
def _sum_column_squares(matrix: np.ndarray) -> np.ndarray:
    sums = np.zeros(matrix.shape[1])
    for row in range(len(matrix)):
        for column in range(len(sums)):
            sums[column] += matrix[row, column] * matrix[row, column]
    return sums
