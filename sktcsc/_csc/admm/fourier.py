"""The linear system of ADMM's least-squares step, solved frequency by frequency."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy import fft

from sktcsc._csc.codes import Array
from sktcsc._csc.problem import Problem
from sktcsc._utils.checks import check_memory
from sktcsc._utils.parallel import parallel_map

_BLOCK_ENTRIES = 2**17  # Of the matrices in one task: 1 MB, which stays in a processor's cache.


class FrequencySystem:
    """The system ``(shift + D D^H) x = b``, where D convolves code maps with the atoms.

    At each frequency, D is a matrix of channels by atoms. With more channels than atoms, the
    Woodbury identity replaces ``D D^H`` by the smaller ``D^H D``. Matrices have the shape
    ``(batch, rows, columns, n_frequencies)``, so that array operations run along frequencies.

    Parameters
    ----------
    problem : Problem
        A circular problem, which gives the samples' shape, the precision and the backend.
    atoms : ndarray of shape (n_atoms, *atom_shape, n_channels)
    """

    def __init__(self, problem: Problem, atoms: np.ndarray, n_jobs: int | None) -> None:
        self._backend = backend = problem.backend
        self._xp = xp = backend.xp
        self._fft = fft if xp is np else xp.fft  # SciPy's is faster than NumPy's.
        self._shape = shape = tuple(problem.target.shape[1:-1])
        self._n_jobs = n_jobs
        self._cached_inverse: tuple[bytes, Array] = (b"", None)
        atoms = atoms.astype(problem.dtype)
        filters = np.moveaxis(atoms, -1, 0)
        size = min(filters.shape[:2])
        if xp is np:  # A device's library reports its own lack of memory.
            check_memory(
                size * (2 * size + len(filters)) * math.prod(shape) * atoms.itemsize,
                f"The {size} x {size} system per frequency of solver='admm'",
                "Use solver='cd', or smaller samples.",
            )
        self._filter_spectra = None
        if len(filters) > len(atoms):
            self._filter_spectra = self._transform(backend.to_device(filters))[None]
            # The spectra of the reversed filters are the conjugates, up to a phase that cancels.
            filters = np.flip(filters.swapaxes(0, 1), tuple(range(2, atoms.ndim)))
        self._gram = self._compute_gram(filters)

    def solve(self, stack: Array, shift: np.ndarray) -> Array:
        """Return x for each sample b of `stack`, with that sample's `shift`."""
        xp = self._xp
        inverse = self._get_inverse(shift)
        filters = self._filter_spectra
        spectra = self._transform(xp.moveaxis(stack, -1, 1))

        def solve_block(block: slice) -> None:
            vectors = spectra[..., block]
            if filters is None:
                spectra[..., block] = self._multiply(inverse[..., block], vectors)
                return
            adjoint = xp.moveaxis(xp.conj(filters[..., block]), 1, 2)
            weights = self._multiply(inverse[..., block], self._multiply(adjoint, vectors))
            vectors -= self._multiply(filters[..., block], weights)
            vectors *= self._to_device(1 / shift, stack)[:, None, None]

        self._map_blocks(solve_block, math.prod(spectra.shape) * inverse.shape[1])
        spectra = xp.reshape(spectra, (*spectra.shape[:2], *self._shape[:-1], -1))
        axes = tuple(range(1, stack.ndim - 1))
        return self._fft.irfftn(xp.moveaxis(spectra, 1, -1), s=self._shape, axes=axes)

    def _compute_gram(self, filters: np.ndarray) -> Array:
        """Return ``A A^H`` for the matrices A of `filters`, shaped (rows, columns, *atom_shape).

        It is the spectrum of the filters' cross-correlations, which are twice an atom's size. So
        no filter is transformed at the size of the domain.
        """
        widths = filters.shape[2:]
        lag_counts = [min(2 * width - 1, size) for width, size in zip(widths, self._shape)]
        axes = tuple(range(-len(widths), 0))
        spectra = fft.rfftn(filters, lag_counts, axes)
        products = np.einsum("ik...,jk...->ij...", spectra, spectra.conj())
        correlations = np.zeros((len(filters), len(filters), *self._shape), filters.dtype)
        lags = (np.rint(fft.fftfreq(count) * count).astype(int) for count in lag_counts)
        correlations[:, :, *np.ix_(*lags)] = fft.irfftn(products, lag_counts, axes)
        return self._transform(self._backend.to_device(correlations))[None]

    def _get_inverse(self, shift: np.ndarray) -> Array:
        """Return the inverse of ``shift + gram``. Samples with one `shift` share one inverse."""
        shift = shift[:1] if (shift == shift[0]).all() else shift
        key, inverse = self._cached_inverse
        if key == shift.tobytes():
            return inverse
        del inverse
        self._cached_inverse = (b"", None)  # Frees its memory first.
        xp = self._xp
        gram = self._gram
        size = gram.shape[1]
        # A shift below the rounding error of `gram` would not keep the matrices positive definite.
        min_shift = 2 * size * xp.finfo(gram.dtype).eps * xp.max(xp.real(gram))
        diagonal = xp.maximum(self._to_device(shift, min_shift), min_shift)[:, None, None, None]
        identity = self._to_device(np.eye(size)[..., None], min_shift)
        inverse = gram + diagonal * identity
        self._map_blocks(lambda block: self._invert(inverse[..., block]), math.prod(inverse.shape))
        self._cached_inverse = (shift.tobytes(), inverse)
        return inverse

    def _invert(self, matrices: Array) -> None:
        """Invert positive definite matrices in place, by Gauss-Jordan elimination.

        For 3 x 3 matrices, `linalg.inv` takes 20 times as long, since it calls LAPACK for each.
        """
        xp = self._xp
        for pivot in range(matrices.shape[1]):
            reciprocal = 1 / xp.real(matrices[:, pivot, pivot])
            column = xp.asarray(matrices[:, :, pivot], copy=True)
            column[:, pivot] = 0
            matrices[:, :, pivot] = 0
            matrices[:, pivot, pivot] = 1
            matrices[:, pivot] *= reciprocal[:, None]
            matrices -= column[:, :, None] * matrices[:, None, pivot]

    def _multiply(self, matrices: Array, vectors: Array) -> Array:
        return self._xp.sum(matrices * vectors[:, None], axis=2)

    def _transform(self, array: Array) -> Array:
        """Return the DFT over all axes but the first two, with the frequencies flattened."""
        spectra = self._fft.rfftn(array, s=self._shape, axes=tuple(range(2, array.ndim)))
        return self._xp.reshape(spectra, (*array.shape[:2], -1))

    def _to_device(self, array: np.ndarray, like: Array) -> Array:
        return self._xp.asarray(array, dtype=like.dtype, device=like.device)

    def _map_blocks(self, function: Callable[[slice], None], entry_count: int) -> None:
        """Call `function` on blocks of frequencies, for matrices with `entry_count` in total."""
        frequency_count = self._gram.shape[-1]
        block_count = math.ceil(entry_count / _BLOCK_ENTRIES) if self._xp is np else 1
        block_count = min(block_count, frequency_count)
        edges = (frequency_count * index // block_count for index in range(block_count + 1))
        blocks = [slice(*pair) for pair in pairwise(edges)]
        parallel_map(function, blocks, self._n_jobs, shared_memory=True)
