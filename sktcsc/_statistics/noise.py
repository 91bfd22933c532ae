"""Estimating the spectrum of stationary Gaussian noise.

Texture varies in strength between patches, and noise does not. So the DCT variances of the flattest
patches are extrapolated to a patch with no texture, and fitted by a non-negative sum of spectra.
Short-range covariances count as noise. Long-range ones and the sample's own texture count as
signal. One test then accepts or rejects the noise.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache, reduce
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.optimize import nnls

from sktcsc._statistics.patch_variances import (
    Shape,
    choose_patch_shape,
    compute_dct_energies,
    compute_flat_variances,
    make_dct_matrix,
    sample_patches,
)
from sktcsc._statistics.thresholds import MIN_T_STATISTIC, SUFFICIENT_SAMPLE_SIZE

# Noise is a sum of white noises under Gaussian filters of these standard deviations, in pixels.
_FILTER_WIDTHS = (0, 0.5, 0.8, 1.2, 1.7)
_MIN_ERROR_RATIO = 2.5  # By which correlated terms must divide the squared error of a white fit.
# With fewer disjoint patches, the sampling error alone would reject any estimate.
_MIN_PATCH_COUNT = 16


class NoiseSpectrum(NamedTuple):
    """Stationary noise, as a sum of white noises under separable Gaussian filters."""

    variances: np.ndarray  # Of shape (n_terms,).
    filter_widths: np.ndarray  # Of shape (n_terms, n_axes).

    @property
    def variance(self) -> float:
        return float(self.variances.sum())

    def compute_dct_variances(self, patch_shape: Shape) -> np.ndarray:
        """Return the variance of each DCT coefficient of a patch, flattened."""
        terms = [_compute_term_spectrum(tuple(row), patch_shape) for row in self.filter_widths]
        return self.variances @ terms

    def multiply(self, factor: float) -> "NoiseSpectrum":
        return self._replace(variances=factor * self.variances)


def make_white_spectrum(variance: float, n_axes: int) -> NoiseSpectrum:
    return NoiseSpectrum(np.array([variance]), np.zeros((1, n_axes)))


def estimate_noise_std(stacks: Sequence[np.ndarray], seed: int) -> np.ndarray:
    """Return the standard deviation of each channel's noise; NaN if too little is observed.

    `stacks` have shape (n_samples, *axes, n_channels), with NaN for missing entries.
    """
    n_channels = stacks[0].shape[-1]
    channels = ([stack[..., [index]] for stack in stacks] for index in range(n_channels))
    return np.array([_estimate_channel_std(channel, seed) for channel in channels])


def estimate_noise_spectrum(
    patches: np.ndarray,
    patch_shape: Shape,
    n_pixels: int,
    sample_variance: float,
    frequencies: np.ndarray | slice = np.s_[:],
    texture_penalty: float = 2,
) -> NoiseSpectrum:
    """Estimate the noise of one channel. It is zero unless it can be told from texture.

    Parameters
    ----------
    patches : ndarray of shape (n_patches, patch_size)
        In units in which their squares do not overflow.
    patch_shape : tuple of int
    n_pixels : int
        The number of pixels from which the overlapping `patches` were drawn.
    sample_variance : float
        The variance of signal and noise together. With zero, the estimate is white.
    frequencies : ndarray of int, or slice
        The columns of `compute_dct_energies` to use; by default, all.
    texture_penalty : float
        The noise must exceed the drop in variance between two levels of flatness by this factor.
    """
    levels = compute_flat_variances(compute_dct_energies(patches, patch_shape)[:, frequencies])
    n_disjoint = min(len(patches), n_pixels / patches.shape[1])
    candidates = (_FILTER_WIDTHS if size > 2 and sample_variance else [0] for size in patch_shape)
    filter_widths = list(product(*candidates))
    noise_terms = np.array([_compute_term_spectrum(row, patch_shape)[1:] for row in filter_widths])
    noise_terms = noise_terms[:, frequencies]
    signal_terms = _compute_signal_spectra(patch_shape)[:, frequencies]
    estimate = np.zeros(len(noise_terms))
    best_margin = 0
    # Each level is compared with `flat`, which has four times as many patches and sets the unit.
    for level, (flat, flattest) in enumerate(zip(levels, levels[2:]), start=2):
        if n_disjoint <= 2**level:
            break
        sampling_error = (n_disjoint / 2**level - 1) ** -0.5
        texture = 1 - flattest / flat
        terms = noise_terms / flat, signal_terms / flat, (levels[0] - flattest) / flat
        for variances, field_variance in _fit_noise(texture, sampling_error, *terms):
            # As a matched filter, `noise` weights the frequencies at which it dominates.
            noise = variances @ noise_terms / flat
            norm = np.linalg.norm(noise) or 1
            uncertainty = texture_penalty * abs(noise @ texture) / norm**2
            uncertainty += MIN_T_STATISTIC * sampling_error / norm
            # The more of the sample a Gaussian field makes up, the likelier it is the signal.
            margin = noise.mean() * (1 - uncertainty - field_variance / (sample_variance or 1))
            if margin > best_margin:
                estimate = variances
                best_margin = margin
    estimate *= min(1, compute_max_noise_std(patches, patch_shape) ** 2 / (estimate.sum() or 1))
    return NoiseSpectrum(estimate, np.array(filter_widths))


def compute_max_noise_std(patches: np.ndarray, patch_shape: Shape) -> float:
    """Bound the noise of a series by the shortest interval that holds a quarter of its values.

    A dense spike train has a white spectrum in every patch, but most of its values stay near the
    baseline. Adding a signal to noise cannot make its values more concentrated.
    """
    if max(patch_shape) < patches.shape[1]:  # In an image, such values are low photon counts.
        return math.inf
    values = np.sort(patches, axis=None)
    count = len(values) // 4
    # Counts and rounded values have ties, so those at the start of an interval do not count.
    stops = values.searchsorted(values, "right") + count
    width = np.min(np.append(values, np.inf).take(stops, mode="clip") - values)
    return float(width / np.ptp(stats.norm.interval(count / len(values))))


def _fit_noise(
    texture: np.ndarray,
    sampling_error: float,
    noise_terms: np.ndarray,
    signal_terms: np.ndarray,
    texture_spectrum: np.ndarray,
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield candidate weights of `noise_terms`, each with the variance of its correlated fields.

    Parameters
    ----------
    texture : ndarray of shape (n_frequencies,)
        The drop in variance from the flat patches to their flattest quarter, which is assumed to
        keep as much texture again.
    sampling_error : float
        The scale of the error in each entry of `texture`.
    noise_terms, signal_terms : ndarray of shape (n_terms, n_frequencies)
        The first noise term is white, and the first signal term is a smooth field.
    texture_spectrum : ndarray of shape (n_frequencies,)
        The spectrum of the whole sample's texture.
    """
    n_terms = len(noise_terms)
    floor = 1 - 2 * texture
    weights, error = _fit_terms(floor, noise_terms, signal_terms, texture_spectrum)
    white_weights, white_error = _fit_terms(floor, noise_terms[0], signal_terms, texture_spectrum)
    if white_error > _MIN_ERROR_RATIO * error:
        yield weights[:n_terms], weights[1 : n_terms + 1].sum()
        white_weights = np.maximum(white_weights[:1], weights[:1])
    elif texture.mean() < 2 * sampling_error / math.sqrt(len(texture)):
        # All patches are alike, so extrapolation would only add sampling error.
        white_weights, _ = _fit_terms(np.ones_like(floor), noise_terms[0], signal_terms)
    yield np.pad(white_weights[:1], (0, n_terms - 1)), 0


def _fit_terms(floor: np.ndarray, *terms: np.ndarray) -> tuple[np.ndarray, float]:
    """Fit `floor` by a non-negative sum of the rows of `terms`. Return weights and error."""
    design = np.vstack(terms).T
    # The terms are nearly collinear, so the solver needs equal norms and many iterations.
    norms = np.linalg.norm(design, axis=0) + np.finfo(np.float32).tiny
    weights = nnls(design / norms, floor, maxiter=design.size)[0] / norms
    # Trimming ignores narrow peaks, which are oscillations of the signal.
    return weights, np.sort(np.square(design @ weights - floor))[: -len(floor) // 8].sum()


def _estimate_channel_std(stacks: list[np.ndarray], seed: int) -> float:
    """Use the largest patches of which enough have no missing entry."""
    shape = tuple(np.min([stack.shape[1:-1] for stack in stacks], axis=0).tolist())
    for max_size in None, 4, 2:
        patch_shape = choose_patch_shape(shape, max_size)
        patches = [sample_patches(stack, np.isnan(stack), patch_shape, seed) for stack in stacks]
        rows = np.concatenate(patches)[:, 0].astype(float)
        if len(rows) < SUFFICIENT_SAMPLE_SIZE:
            continue
        scale = np.median(np.ptp(rows, axis=1))
        rows /= scale
        if rows.shape[1] <= 4:
            # Too few frequencies for a fit: use the median absolute coefficient at the highest.
            finest = compute_dct_energies(rows, patch_shape)[:, -1]
            return scale * math.sqrt(np.median(finest) / stats.chi2.median(1))
        n_pixels = max(sum(stack.size for stack in stacks), _MIN_PATCH_COUNT * rows.shape[1])
        spectrum = estimate_noise_spectrum(rows, patch_shape, n_pixels, rows.var())
        return scale * math.sqrt(spectrum.variance)
    return math.nan


@cache
def _compute_term_spectrum(filter_widths: tuple[float, ...], patch_shape: Shape) -> np.ndarray:
    """Return the DCT variances of filtered white noise of unit variance."""
    factors = []
    for filter_width, size in zip(filter_widths, patch_shape):
        lags = np.subtract.outer(range(size), range(size))
        covariance = np.exp(-((lags / (2 * filter_width)) ** 2)) if filter_width else lags == 0
        basis = make_dct_matrix((size,)).astype(float)
        factors.append(np.diag(basis @ covariance @ basis.T))
    return reduce(np.kron, factors)


@cache
def _compute_signal_spectra(patch_shape: Shape) -> np.ndarray:
    """Return the DCT variances of a smooth Gaussian field, a random walk and a linear trend.

    That of the mean is left out.
    """
    coordinates = np.indices(patch_shape).reshape(len(patch_shape), -1, 1)
    distances = np.linalg.norm(coordinates - coordinates.mT, axis=0)
    basis = make_dct_matrix(patch_shape)[1:].astype(float)
    # The field has a filter width of 2.5, beyond `_FILTER_WIDTHS`.
    covariances = np.array([np.exp(-((distances / 5) ** 2)), -distances, -(distances**2)])
    return np.vecdot(basis @ covariances, basis)
