"""Atoms: their constraint set, the state of their learning, and their alignment."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import fft

from sktcsc._utils.stacks import broadcast_per_item, compute_inner_products, compute_squared_norms

# A centred atom's energy centroid is within this fraction of its length, plus one step, of its
# midpoint.
_MAX_CENTROID_OFFSET = 1 / 8


class Progress(NamedTuple):
    """The state of learning after an iteration."""

    atoms: np.ndarray  # (n_atoms, *atom_shape, n_channels)
    objective: float
    density: float  # The fraction of the codes that is non-zero.
    usage: np.ndarray  # (n_atoms,): the sum of squared codes
    null_objective: float = math.inf  # The objective of all-zero codes.


class ProximalTerm(NamedTuple):
    """A quadratic penalty on each atom's distance from its value after earlier batches."""

    atoms: np.ndarray
    weights: np.ndarray  # (n_atoms,)

    def compute_penalty(self, atoms: np.ndarray) -> float:
        return float(self.weights @ compute_squared_norms(atoms - self.atoms)) / 2

    def compute_gradient(self, atoms: np.ndarray) -> np.ndarray:
        return broadcast_per_item(self.weights, atoms) * (atoms - self.atoms)


def normalize_atoms(atoms: np.ndarray, min_norm: float = 1e-300) -> np.ndarray:
    """Divide each atom by its norm, or by `min_norm` if that is larger."""
    norms = np.maximum(np.sqrt(compute_squared_norms(atoms)), min_norm)
    return atoms / broadcast_per_item(norms, atoms)


@dataclass(frozen=True)
class AtomConstraint:
    """Atoms of at most unit norm, and of at most `rank` as matrices of positions by channels.

    `centred` atoms, which must be one-dimensional, also have their energy centroid near their
    midpoint.

    References
    ----------
    T. Dupré la Tour, T. Moreau, M. Jas and A. Gramfort, "Multivariate convolutional sparse coding
    for electromagnetic brain signals", NeurIPS 2018.

    B. Vandereycken, "Low-rank matrix completion by Riemannian optimization", SIAM Journal on
    Optimization 23(2), 2013.
    """

    rank: int | None = None
    centred: bool = False

    def truncate_rank(self, atoms: np.ndarray) -> np.ndarray:
        if self.rank is None:
            return atoms
        left, singular_values, right = _compute_truncated_svd(atoms, self.rank)
        return (left * singular_values[:, None] @ right).reshape(atoms.shape)

    def project(self, atoms: np.ndarray) -> np.ndarray:
        """Return the nearest feasible atoms."""
        return normalize_atoms(self._constrain_shape(atoms), min_norm=1)

    def normalize(self, atoms: np.ndarray) -> np.ndarray:
        """Return the nearest feasible atoms of unit norm."""
        return normalize_atoms(self._constrain_shape(atoms))

    def project_to_tangent(self, atoms: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Project `direction` onto the tangent space at the unit-norm `atoms`."""
        if self.rank is not None:
            left, _, right = _compute_truncated_svd(atoms, self.rank)
            normal = unfold_atoms(direction) - left @ (left.mT @ unfold_atoms(direction))
            direction = direction - (normal - normal @ right.mT @ right).reshape(atoms.shape)
        radial = broadcast_per_item(compute_inner_products(direction, atoms), atoms)
        return direction - atoms * radial

    def _constrain_shape(self, atoms: np.ndarray) -> np.ndarray:
        atoms = self.truncate_rank(atoms)
        return _centre_atoms(atoms) if self.centred else atoms


def _centre_atoms(atoms: np.ndarray) -> np.ndarray:
    """Multiply 1-D atoms by the exponential that makes their energy centroids feasible.

    To first order that is the smallest change that does, and it preserves the rank.
    """
    length = atoms.shape[1]
    power = np.square(atoms).sum(axis=-1) + 1e-30
    times = (np.arange(length) - (length - 1) / 2) / length
    max_offset = _MAX_CENTROID_OFFSET + 1 / length
    gains = np.ones(power.shape)
    for _ in range(20):  # Newton's method, with bounded steps.
        density = power * gains**2
        density /= density.sum(axis=1, keepdims=True)
        centroids = density @ times
        excess = centroids - centroids.clip(-max_offset, max_offset)
        if abs(excess).max(initial=0) < 1e-4:
            break
        slopes = excess / (2 * (density @ times**2 - centroids**2) + 1e-12)
        gains *= np.exp(-np.outer(slopes.clip(-2, 2), times))
    scales = np.sqrt(power.sum(axis=1) / (power * gains**2).sum(axis=1))
    return atoms * (gains * scales[:, None])[..., None]


def factorize_atoms(atoms: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each atom's waveforms, and its unit-norm channel weights with a positive peak.

    Their shapes are ``(n_atoms, rank, *atom_shape)`` and ``(n_atoms, rank, n_channels)``.
    """
    left, singular_values, right = _compute_truncated_svd(atoms, rank)
    signs = _get_peak_signs(right)[..., None]
    waveforms = signs * singular_values[..., None] * left.mT
    return waveforms.reshape(*singular_values.shape, *atoms.shape[1:-1]), signs * right


def _compute_truncated_svd(
    atoms: np.ndarray, rank: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    left, singular_values, right = np.linalg.svd(unfold_atoms(atoms), full_matrices=False)
    return left[..., :rank], singular_values[:, :rank], right[:, :rank]


def unfold_atoms(atoms: np.ndarray) -> np.ndarray:
    """Return each atom as a matrix of positions by channels."""
    return atoms.reshape(len(atoms), math.prod(atoms.shape[1:-1]), atoms.shape[-1])


def _get_peak_signs(rows: np.ndarray) -> np.ndarray:
    return np.where(rows.max(axis=-1) < -rows.min(axis=-1), -1, 1).astype(rows.dtype)


def make_peaks_positive(atoms: np.ndarray) -> np.ndarray:
    """Return each atom with the sign that makes its entry of largest magnitude positive."""
    return atoms * broadcast_per_item(_get_peak_signs(atoms.reshape(len(atoms), -1)), atoms)


def find_peak_positions(atoms: np.ndarray) -> np.ndarray:
    """Return the coordinates of each atom's largest norm over the channels: (n_atoms, n_axes)."""
    peaks = np.square(unfold_atoms(atoms)).sum(axis=-1).argmax(axis=1)
    return np.stack(np.unravel_index(peaks, atoms.shape[1:-1]), axis=1)


def match_signs(atoms: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Negate each atom whose strongest correlation with its reference, at any shift, is negative.

    An oscillating atom can converge to its own negative, shifted by half a period.
    """
    pairs = zip(atoms[:, None], references[:, None])
    correlations = np.array([align_atoms(*pair)[0].item() for pair in pairs])
    return np.where(broadcast_per_item(correlations < 0, atoms), -atoms, atoms)


def align_atoms(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the peak of the cross-correlation of each pair of atoms.

    Returns
    -------
    correlations : ndarray of shape (len(first), len(second))
        The signed value of largest magnitude.
    shifts : ndarray of shape (len(first), len(second), n_axes)
        ``first[i, t + shifts[i, j]]`` matches ``second[j, t]``.
    """
    widths = np.add(first.shape[1:-1], second.shape[1:-1]) - 1
    fft_shape = tuple(fft.next_fast_len(int(width), real=True) for width in widths)
    axes = tuple(range(1, len(fft_shape) + 1))
    second_spectra = fft.rfftn(second, fft_shape, axes).conj()
    correlations = np.empty((len(first), len(second)))
    peaks = np.empty(correlations.shape, int)
    for i, spectrum in enumerate(fft.rfftn(first, fft_shape, axes)):
        products = np.einsum("...c,k...c->k...", spectrum, second_spectra)
        cross_correlations = fft.irfftn(products, fft_shape, axes).reshape(len(second), -1)
        peaks[i] = abs(cross_correlations).argmax(axis=1)
        correlations[i] = cross_correlations[np.arange(len(second)), peaks[i]]
    shifts = np.stack(np.unravel_index(peaks, fft_shape), axis=-1)
    return correlations, np.where(shifts < first.shape[1:-1], shifts, shifts - fft_shape)
