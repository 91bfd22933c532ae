"""A low-rank tensor of shape (n1, n2, tube length), in dense or factored form."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from sktcsc._one_bit.chunked_operations import map_chunks
from sktcsc._one_bit.factored.products import Cells, evaluate_product
from sktcsc._one_bit.terms.tubes import TubeTransform
from sktcsc._utils.jit import jit_kernel


class DenseTensor(NamedTuple):
    array: np.ndarray

    @property
    def stored(self) -> np.ndarray:
        return self.array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def is_zero(self) -> bool:
        return not self.array.any()

    def evaluate(self, cells: Cells) -> np.ndarray:
        values = np.empty(len(cells[0]), self.array.dtype)
        map_chunks(_read_cells, (values, *cells), self.array)
        return values

    def scale(self, rows: np.ndarray, columns: np.ndarray) -> Self:
        return type(self)(self.array * np.outer(rows, columns)[..., None])

    def transpose(self) -> Self:
        return type(self)(self.array.swapaxes(0, 1))

    def append_means(self, tube_shape: tuple[int, ...]) -> Self:
        """Return the tensor with an extra index on each axis for the mean over that axis."""
        array = _append_means(self.array.reshape(*self.array.shape[:2], *tube_shape), 0)
        return type(self)(array.reshape(*array.shape[:2], -1))

    def to_real_factors(self, transform: TubeTransform) -> "FactoredTensor":
        """Return the tensor as the SVDs of its slices under `transform`."""
        if self.shape[0] > self.shape[1]:
            return self.transpose().to_real_factors(transform).transpose()
        slices = transform.forward(np.moveaxis(self.array, -1, 0).astype(np.float64))
        eigenvalues, vectors = np.linalg.eigh(slices @ slices.conj().mT)
        is_kept = eigenvalues > 1e-9 * eigenvalues.max()
        lefts = [slice_vectors[:, kept] for slice_vectors, kept in zip(vectors, is_kept)]
        rights = [matrix.T @ left.conj() for matrix, left in zip(slices, lefts)]
        profiles = transform.get_profiles(np.nonzero(is_kept)[0])
        return FactoredTensor(np.hstack(lefts), np.hstack(rights), profiles).to_real_factors(
            transform
        )

    def compute_tube_gram(self) -> np.ndarray:
        """Return the sum of the outer products of all tubes, under a real transform."""
        tubes = np.moveaxis(self.array, -1, 0).reshape(self.array.shape[-1], -1)
        return tubes @ tubes.T

    def combine_slices(self, weights: np.ndarray) -> Self:
        """Return the weighted sum of the slices, with a tube of length 1."""
        return type(self)((self.array @ weights.astype(self.array.dtype))[..., None])

    def compute_coordinates(self, axis: int) -> np.ndarray:
        """Return a row per index of `axis`, whose dot products are the slices' mean products."""
        slices = np.moveaxis(self.array, axis, 0).reshape(self.array.shape[axis], -1)
        slices = slices / np.sqrt(np.float64(slices.shape[1]))
        return _factor_gram(slices @ slices.T) if len(slices) < slices.shape[1] else slices


class FactoredTensor(NamedTuple):
    """X[i, j, k] = Re sum_c left[i, c] right[j, c] profiles[k, c]."""

    left: np.ndarray
    right: np.ndarray
    profiles: np.ndarray

    @property
    def stored(self) -> tuple[np.ndarray, ...]:
        return tuple(self)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self))

    @property
    def is_zero(self) -> bool:
        return self.left.shape[1] == 0

    def evaluate(self, cells: Cells) -> np.ndarray:
        return evaluate_product(*self, cells)

    def scale(self, rows: np.ndarray, columns: np.ndarray) -> Self:
        return self._replace(left=self.left * rows[:, None], right=self.right * columns[:, None])

    def transpose(self) -> Self:
        return self._replace(left=self.right, right=self.left)

    def append_means(self, tube_shape: tuple[int, ...]) -> Self:
        profiles = _append_means(self.profiles.reshape(*tube_shape, self.profiles.shape[1]), 1)
        profiles = profiles.reshape(math.prod(profiles.shape[:-1]), profiles.shape[-1])
        return type(self)(_append_means(self.left, 1), _append_means(self.right, 1), profiles)

    def copy(self) -> Self:
        return type(self)(*(factor.copy() for factor in self))

    def to_real_factors(self, transform: TubeTransform) -> "FactoredTensor":
        """Return the tensor with real, single-precision factors. `transform` is not needed."""
        a, b, w = self
        if any(map(np.iscomplexobj, self)):
            a = np.hstack([a.real, -a.imag, -a.real, -a.imag])
            b = np.hstack([b.real, b.imag, b.imag, b.real])
            w = np.hstack([w.real, w.real, w.imag, w.imag])
        is_kept = a.any(axis=0) & b.any(axis=0) & w.any(axis=0)
        return FactoredTensor(
            *(np.compress(is_kept, x, axis=1).astype(np.float32) for x in (a, b, w))
        )

    def compute_spectrum(self) -> np.ndarray:
        """Return the descending singular values of the unfolding along axis 0, for real factors."""
        left, right, profiles = ((factor.T @ factor).astype(np.float64) for factor in self)
        root = _factor_gram(left)
        values = np.sqrt(np.linalg.eigvalsh(root.T @ (right * profiles) @ root)[::-1].clip(0))
        return values[values > 1e-4 * values.max(initial=0)]

    def compute_tube_gram(self) -> np.ndarray:
        left, right, profiles = self
        return profiles @ ((left.T @ left) * (right.T @ right)) @ profiles.T

    def combine_slices(self, weights: np.ndarray) -> Self:
        return self._replace(profiles=(weights @ self.profiles)[None])

    def compute_coordinates(self, axis: int) -> np.ndarray:
        factors = list(self)
        is_complex = any(map(np.iscomplexobj, self))
        if is_complex:  # As Re z = (z + conj z) / 2, this is a sum over twice as many components.
            factors = [np.hstack([factor, factor.conj()]) for factor in self]
        factors = [factor.astype(complex if is_complex else float) for factor in factors]
        factor = factors.pop(axis)
        gram = math.prod(other.T @ other.conj() / len(other) for other in factors)
        coordinates = factor @ _factor_gram(np.asarray(gram))
        return np.hstack([coordinates.real, coordinates.imag]) / 2 if is_complex else coordinates


LowRank = DenseTensor | FactoredTensor


def wrap_tensor(stored: Any) -> LowRank:
    """Return the tensor whose `stored` form is given."""
    return DenseTensor(stored) if isinstance(stored, np.ndarray) else FactoredTensor(*stored)


@jit_kernel
def _read_cells(values: Any, i: Any, j: Any, k: Any, array: Any) -> None:
    for n in range(len(values)):
        values[n] = array[i[n], j[n], k[n]]


def _append_means(array: np.ndarray, n_trailing_axes: int) -> np.ndarray:
    for axis in range(array.ndim - n_trailing_axes):
        array = np.concatenate([array, array.mean(axis, keepdims=True)], axis)
    return array


def _factor_gram(gram: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(gram)
    keep = values > 1e-12 * values.max(initial=0)
    return vectors[:, keep] * np.sqrt(values[keep])
