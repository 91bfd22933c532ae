"""Unitary transforms along the tubes. Arrays here have the flattened tube as their first axis."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import fft

from sktcsc._one_bit.chunked_operations import map_chunks


@dataclass(frozen=True, eq=False)
class TubeTransform:
    """The DFT (of which half the spectrum is kept), the DCT, or a learned orthogonal matrix."""

    name: str
    tube_shape: tuple[int, ...]
    basis: np.ndarray | None = None  # (tube length, n_slices), for "learned"

    @property
    def is_complex(self) -> bool:
        return self.name == "dft" and max(self.tube_shape) > 2  # Up to 2, it equals the DCT.

    @property
    def _spectrum_shape(self) -> tuple[int, ...]:
        *leading, last = self.tube_shape
        return (*leading, last // 2 + 1 if self.is_complex else last)

    @cached_property
    def multiplicity(self) -> np.ndarray:
        """How many slices of the whole spectrum each kept slice stands for."""
        counts = np.ones(self._spectrum_shape, np.float32)
        if self.is_complex:
            counts[..., 1 : (self.tube_shape[-1] + 1) // 2] = 2
        return counts.ravel()

    def forward(self, tensor: np.ndarray) -> np.ndarray:
        """(tube length, ...) -> (n_slices, ...)."""
        if len(tensor) == 1:
            return tensor
        if self.basis is not None:
            return _multiply_tubes(self.basis.T, tensor)
        transform = fft.rfftn if self.is_complex else fft.dctn
        slices = self._apply_in_chunks(transform, tensor.reshape(*self.tube_shape, -1))
        return slices.reshape(-1, *tensor.shape[1:])

    def inverse(self, slices: np.ndarray) -> np.ndarray:
        """(n_slices, ...) -> (tube length, ...)."""
        if len(slices) == 1:
            return slices
        if self.basis is not None:
            return _multiply_tubes(self.basis, slices)
        transform = fft.irfftn if self.is_complex else fft.idctn
        tubes = self._apply_in_chunks(transform, slices.reshape(*self._spectrum_shape, -1))
        return tubes.reshape(-1, *slices.shape[1:])

    def get_profiles(self, slices: np.ndarray) -> np.ndarray:
        """Return w such that a value z in slice `slices[c]` adds Re(z w[:, c]) to its tube."""
        if len(slices) == 0:
            return np.zeros((math.prod(self.tube_shape), 0))
        units = np.zeros((len(self.multiplicity), len(slices)))
        units[slices, np.arange(len(slices))] = 1
        if self.is_complex:
            return self.inverse(units) - 1j * self.inverse(1j * units)
        return self.inverse(units)

    def compute_nuclear_norm(self, singular_values: np.ndarray) -> float:
        """The tensor nuclear norm, from the (n_slices, rank) singular values of the kept slices."""
        return float(self.multiplicity @ singular_values.sum(axis=1, dtype=np.float64))

    def compute_singular_values(self, tensor: np.ndarray) -> np.ndarray:
        """(tube length, n1, n2) -> (n_slices, min(n1, n2))."""
        return np.linalg.svd(self.forward(tensor), compute_uv=False)

    def compute_svd(self, tensor: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The thin SVD of each kept slice, with phases that leave the factors real tensors."""
        slices = self.forward(tensor)
        u, values, vh = np.linalg.svd(slices, full_matrices=False)
        if self.is_complex:
            mirror = self._find_kept_index(-1)[self._find_kept_index(1) >= 0]
            kept = np.arange(len(slices))
            real = mirror == kept
            copied = (mirror >= 0) & (mirror < kept)
            u[real], _, vh[real] = np.linalg.svd(slices[real].real, full_matrices=False)
            u[copied] = u[mirror[copied]].conj()
            vh[copied] = vh[mirror[copied]].conj()
        return u, values, vh

    def expand_spectrum(self, per_slice: np.ndarray) -> np.ndarray:
        """Extend real values of the kept slices, (n_slices, ...), to their conjugates."""
        if not self.is_complex:
            return per_slice
        return per_slice[np.maximum(self._find_kept_index(1), self._find_kept_index(-1))]

    def _apply_in_chunks(
        self, transform: Callable[..., np.ndarray], array: np.ndarray
    ) -> np.ndarray:
        """Apply a transform of `scipy.fft` along all axes but the last, which threads divide."""
        axes = range(len(self.tube_shape))
        chunks = map_chunks(partial(transform, s=self.tube_shape, axes=axes, norm="ortho"), [array])
        return chunks[0] if len(chunks) == 1 else np.concatenate(chunks, axis=-1)

    def _find_kept_index(self, sign: int) -> np.ndarray:
        """Return, for each frequency f, the index of `sign` * f among the kept slices, or -1."""
        index = np.full(self.tube_shape, -1)
        kept = np.arange(len(self.multiplicity)).reshape(self._spectrum_shape)
        index[..., : kept.shape[-1]] = kept
        return index[np.ix_(*(sign * np.arange(size) % size for size in self.tube_shape))].ravel()


def _multiply_tubes(matrix: np.ndarray, tensor: np.ndarray) -> np.ndarray:
    """Return `matrix` times each tube."""
    matrix = matrix.astype(tensor.dtype)
    out = np.empty(tensor.shape, tensor.dtype)
    tubes = [array.reshape(len(array), -1) for array in (tensor, out)]
    map_chunks(partial(np.matmul, matrix), tubes)
    return out
