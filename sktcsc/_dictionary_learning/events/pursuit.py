"""Matching pursuit of a signal: one code for each occurrence of an atom."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from sktcsc._utils.jit import jit_inline, jit_kernel

MIN_Z_SCORE = 5.5  # Gaussian noise passes this about once in 10**7 independent correlations.

_REFINEMENT_SWEEPS = 3


class Matches(NamedTuple):
    """Atoms at positions in a signal. All fields have the shape (n_matches,)."""

    start: np.ndarray
    atom: np.ndarray
    value: np.ndarray

    def take(self, selection: np.ndarray) -> "Matches":
        return Matches(*(field[selection] for field in self))

    def concatenate(self, other: "Matches") -> "Matches":
        return Matches(*map(np.concatenate, zip(self, other)))


class Correlator:
    """Correlates atoms of `length` steps with a signal of shape (n_steps, n_channels)."""

    def __init__(self, signal: np.ndarray, length: int) -> None:
        self._block_length = fft.next_fast_len(max(8 * length, 512), real=True)
        self._hop = self._block_length - length + 1
        self._step_count = len(signal)
        padded = np.pad(signal.T, ((0, 0), (0, self._block_length)))
        blocks = sliding_window_view(padded, self._block_length, axis=1)[:, :: self._hop]
        self._spectra = fft.rfft(blocks)  # (n_channels, n_blocks, n_frequencies)

    def correlate(self, atoms: np.ndarray) -> np.ndarray:
        """Return the inner product of each atom with the patch that starts at each step."""
        spectra = fft.rfft(atoms.mT.astype(np.float32), self._block_length).conj()
        if len(self._spectra) == 1:  # A matrix product is slow with an inner dimension of 1.
            products = spectra * self._spectra
        else:
            products = (self._spectra.T @ spectra.T).T
        blocks = fft.irfft(products, self._block_length)
        return blocks[..., : self._hop].reshape(len(atoms), -1)[:, : self._step_count]


def find_local_maxima(values: np.ndarray, radius: int, threshold: float = 0.0) -> np.ndarray:
    """Return the indices at which `values` exceeds `threshold` and is largest within `radius`."""
    return _find_local_maxima(np.ascontiguousarray(values), radius, float(threshold))


@jit_kernel
def _find_local_maxima(values: np.ndarray, radius: int, threshold: float) -> np.ndarray:
    peaks = np.empty(len(values) // (radius + 1) + 1, np.intp)
    count = 0
    index = 0
    while index < len(values):
        value = values[index]
        if value <= threshold:
            index += 1
            continue
        stop = min(index + radius + 1, len(values))
        following = index + 1
        while following < stop and values[following] <= value:
            following += 1
        if following == stop and values[max(index - radius, 0) : index + 1].max() <= value:
            peaks[count] = index
            count += 1
        index = following
    return peaks[:count]


def pursue_atoms(
    correlations: np.ndarray,
    atoms: np.ndarray,
    thresholds: np.ndarray,
    positive: bool,
    max_rounds: int = 4,
) -> Matches:
    """Add the best matches in rounds, and after each round refit every match given the others.

    Parameters
    ----------
    correlations : ndarray of shape (n_atoms, n_steps)
        From `Correlator.correlate`. They are overwritten with those of the residual.
    atoms : ndarray of shape (n_atoms, length, n_channels)
        Of unit norm.
    thresholds : ndarray of shape (n_atoms, n_steps)
        The smallest magnitude of a match's value.
    positive : bool
        Whether values must be positive.
    max_rounds : int
        A round adds at most one match within half an atom length.
    """
    length = atoms.shape[1]
    spectra = fft.rfft(atoms, 2 * length, axis=1)
    gram = np.roll(
        fft.irfft(np.einsum("ifc,jfc->ijf", spectra, spectra.conj())), length - 1, axis=-1
    )
    gram = np.ascontiguousarray(gram[..., :-1], np.float32)
    matches = Matches(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0))
    for _ in range(max_rounds):
        magnitudes = correlations if positive else abs(correlations)
        magnitudes = magnitudes * (magnitudes > thresholds)
        starts = find_local_maxima(magnitudes.max(axis=0), length // 2)
        if not len(starts):
            break
        best_atoms = magnitudes[:, starts].argmax(axis=0)
        matches = matches.concatenate(Matches(starts, best_atoms, np.zeros(len(starts))))
        _refine_matches(correlations, gram, *matches, thresholds, length // 4, positive)
        matches = matches.take(matches.value != 0)
    return matches


@jit_kernel
def _refine_matches(
    correlations: np.ndarray,
    gram: np.ndarray,
    starts: np.ndarray,
    atoms: np.ndarray,
    values: np.ndarray,
    thresholds: np.ndarray,
    radius: int,
    positive: bool,
) -> None:
    """Replace each match in turn by the best one within `radius`, or by a value of zero.

    `gram` holds the inner products of the atoms at each lag: (n_atoms, n_atoms, 2 * length - 1).
    """
    for _ in range(_REFINEMENT_SWEEPS):
        for index in range(len(starts)):
            _add_atom(correlations, gram[atoms[index]], starts[index], values[index])
            first = max(starts[index] - radius, 0)
            stop = min(starts[index] + radius + 1, correlations.shape[1])
            best = 0.0
            for atom in range(len(correlations)):
                for start in range(first, stop):
                    value = correlations[atom, start]
                    magnitude = value if positive else abs(value)
                    if magnitude > abs(best) and magnitude > thresholds[atom, start]:
                        best = value
                        starts[index] = start
                        atoms[index] = atom
            values[index] = best
            _add_atom(correlations, gram[atoms[index]], starts[index], -best)


@jit_inline
def _add_atom(correlations: np.ndarray, products: np.ndarray, start: int, value: float) -> None:
    """Update `correlations` for the addition of an atom that has the row `products` of `gram`."""
    first = start - products.shape[1] // 2
    for atom in range(len(correlations)):
        for lag in range(max(-first, 0), min(products.shape[1], correlations.shape[1] - first)):
            correlations[atom, first + lag] += value * products[atom, lag]


def add_matches(signal: np.ndarray, atoms: np.ndarray, matches: Matches) -> None:
    """Add the scaled atoms to `signal` in place, as far as they lie within it."""
    _add_matches(signal, atoms.astype(signal.dtype), *matches)


@jit_kernel
def _add_matches(
    signal: np.ndarray,
    atoms: np.ndarray,
    starts: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
) -> None:
    for start, atom, value in zip(starts, indices, values):
        for lag in range(max(-start, 0), min(atoms.shape[1], len(signal) - start)):
            for channel in range(signal.shape[1]):
                signal[start + lag, channel] += value * atoms[atom, lag, channel]
