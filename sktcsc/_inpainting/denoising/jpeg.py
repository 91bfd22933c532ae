"""Noise that has passed through JPEG compression.

In flat blocks, quantization erases the high frequencies of the noise. In textured blocks it keeps
them and adds its own error. So the noise is about white, but flat patches show only part of it.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sktcsc._inpainting.tiles import make_centered_box
from sktcsc._statistics.noise import NoiseSpectrum, estimate_noise_spectrum
from sktcsc._statistics.patch_variances import choose_patch_shape, compute_dct_energies
from sktcsc._statistics.thresholds import MAX_SAMPLE_SIZE

_BLOCK_SHAPE = (8, 8)


def estimate_jpeg_spectra(
    image: np.ndarray, luminance_weights: np.ndarray, patches: np.ndarray
) -> list[NoiseSpectrum] | None:
    """Return the noise of luminance and of chrominance; None unless `image` is a noisy JPEG.

    Parameters
    ----------
    image : ndarray of shape (*axes, n_channels)
    luminance_weights : ndarray of shape (n_channels,)
    patches : ndarray of shape (n_patches, patch_size)
        From ``image @ luminance_weights``, with the shape that `choose_patch_shape` gives.
    """
    *shape, n_channels = image.shape
    if choose_patch_shape(tuple(shape)) != _BLOCK_SHAPE:
        return None
    box = make_centered_box([size // 2 for size in shape], shape, MAX_SAMPLE_SIZE, _BLOCK_SHAPE)
    n_intact = _count_intact_frequencies(image[box] @ luminance_weights)
    # At the next frequencies, the few coefficients that are not zero still give the full variance.
    count = n_intact + n_intact // 2
    frequencies = np.hypot(*np.indices(_BLOCK_SHAPE)).ravel()[1:].argsort(kind="stable")
    if not 2 < count < len(frequencies):
        return None
    # Quantization makes the noise itself vary between blocks, as texture does. So the test allows
    # more variation, and requires twice as many pixels.
    spectrum = estimate_noise_spectrum(
        patches, _BLOCK_SHAPE, image[..., 0].size // 2, 0, frequencies[:count], texture_penalty=1
    )
    if not spectrum.variance:
        return None
    # Chrominance is subsampled, which averages its noise over four pixels.
    return [spectrum] + [spectrum.multiply(1 / 4)] * (n_channels - 1)


def _count_intact_frequencies(luminance: np.ndarray) -> int:
    """Count the DCT frequencies that are about as strong on every grid of blocks.

    The zeros of the quantizer lower the mean log energy only at the offset of its own grid.
    """
    windows = sliding_window_view(luminance, _BLOCK_SHAPE)
    energies = compute_dct_energies(windows.reshape(*windows.shape[:2], -1), _BLOCK_SHAPE)
    log_energies = np.log(energies + np.finfo(np.float32).eps * (energies.mean() or 1))
    height, width = _BLOCK_SHAPE
    grids = (log_energies[row::height, column::width] for row, column in np.ndindex(_BLOCK_SHAPE))
    by_offset = np.array([grid.mean(axis=(0, 1)) for grid in grids])
    contrasts = np.median(by_offset, axis=0) - by_offset[by_offset.sum(axis=1).argmin()]
    return int(np.count_nonzero(contrasts < 1.5))
