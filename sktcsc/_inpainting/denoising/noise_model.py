"""A model of Gaussian noise that is correlated over space and between channels."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter

from sktcsc._inpainting.denoising.jpeg import estimate_jpeg_spectra
from sktcsc._inpainting.normalization import compute_mean_and_scale
from sktcsc._statistics.noise import NoiseSpectrum, compute_max_noise_std, estimate_noise_spectrum
from sktcsc._statistics.patch_variances import (
    Shape,
    choose_patch_shape,
    compute_dct_energies,
    sample_patches,
)
from sktcsc._statistics.principal_axes import compute_principal_axes
from sktcsc._statistics.thresholds import MAX_MAGNITUDE_RATIO, SUFFICIENT_SAMPLE_SIZE
from sktcsc._utils.stacks import compute_observed_range

MIN_RELATIVE_STD = 1e-4  # Of the noise to the channel, within single precision.


class NoiseModel(NamedTuple):
    """Gaussian noise that is stationary and independent in each of ``values / scale @ axes``."""

    scale: np.ndarray  # Broadcasts to the stack.
    axes: np.ndarray  # Of shape (n_samples, n_channels, n_channels), by decreasing variance.
    spectra: list[NoiseSpectrum]  # One for each axis.


def estimate_noise_model(stack: np.ndarray, filled_mask: np.ndarray, seed: int) -> NoiseModel:
    """Estimate the noise of a centered sample of shape (1, *axes, n_channels)."""
    patch_shape = choose_patch_shape(stack.shape[1:-1])
    low, high = compute_observed_range(stack)
    excluded_mask = filled_mask | (stack == low) | (stack == high)  # Clipping suppresses noise.
    patches = sample_patches(stack, excluded_mask, patch_shape, seed)
    if len(patches) < SUFFICIENT_SAMPLE_SIZE:
        # Piecewise constant samples have no patches away from their extremes.
        patches = sample_patches(stack, filled_mask, patch_shape, seed)
    scale = _estimate_channel_scale(patches, patch_shape)
    scale += MIN_RELATIVE_STD * compute_mean_and_scale(stack)[1].ravel()
    _, axes = compute_principal_axes(stack / scale)
    loadings = axes[0] / scale[:, None]
    components = (loadings.T @ patches).swapaxes(0, 1)
    spectra = _estimate_spectra(components, patch_shape, stack[..., 0].size)
    jpeg_spectra = estimate_jpeg_spectra(stack[0], loadings[:, 0], components[0])
    # Noise that was added after compression shows in full on the last axis.
    if jpeg_spectra and jpeg_spectra[-1].variance > spectra[-1].variance:
        spectra = jpeg_spectra
    attenuation = (
        _estimate_attenuation(stack, ~filled_mask, patch_shape) if filled_mask.any() else 1
    )
    return NoiseModel(scale, axes, [spectrum.multiply(attenuation) for spectrum in spectra])


def _estimate_channel_scale(patches: np.ndarray, patch_shape: Shape) -> np.ndarray:
    """Return each channel's amplitude at its weaker frequencies, in its flatter patches.

    In these units, the channels have about equal noise.
    """
    energies = compute_dct_energies(patches, patch_shape)
    weak, _ = np.array_split(energies.mean(axis=(0, 1)).argsort(), 2)
    scale = np.sqrt(np.quantile(energies[..., weak].mean(axis=-1), 0.15, axis=0))
    max_stds = [compute_max_noise_std(rows, patch_shape) for rows in patches.swapaxes(0, 1)]
    return np.minimum(scale, max_stds, dtype=scale.dtype)


def _estimate_spectra(
    components: np.ndarray, patch_shape: Shape, n_pixels: int
) -> list[NoiseSpectrum]:
    """Estimate the noise along each axis, from patches of shape (n_axes, n_patches, patch_size).

    Noise that is independent between channels is equal along all principal axes, so the leading
    ones take it from the middle one, which has less texture. Noise that the channels share adds to
    the first axis, which keeps its own estimate if that is far higher.
    """
    variance = components[0].var()
    middle = len(components) // 2

    @cache
    def estimate_axis(axis: int) -> NoiseSpectrum:
        return estimate_noise_spectrum(components[axis], patch_shape, n_pixels, variance)

    axes = list(range(len(components)))
    if middle_variance := estimate_axis(middle).variance:
        start = int(estimate_axis(0).variance > MAX_MAGNITUDE_RATIO * middle_variance)
        axes[start:middle] = [middle] * (middle - start)
    return list(map(estimate_axis, axes))


def _estimate_attenuation(
    stack: np.ndarray, observed_mask: np.ndarray, patch_shape: Shape
) -> float:
    """Return the ratio of the high-pass energy of observed entries to that of their patches.

    Inpainted entries carry little noise of their own, unless it is correlated. So patches that
    contain them understate the noise of the observed entries by about this factor.
    """
    energies = np.square(stack - uniform_filter(stack, (1, *patch_shape, 1)))
    patch_energies = uniform_filter(energies, (1, *patch_shape, 1))
    return float(energies[observed_mask].sum() / (patch_energies[observed_mask].sum() or 1))
