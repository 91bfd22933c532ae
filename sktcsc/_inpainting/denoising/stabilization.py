"""Variance stabilization, for noise whose variance grows linearly with the intensity.

References
----------
M. Mäkitalo and A. Foi, "Optimal inversion of the generalized Anscombe transformation for
Poisson-Gaussian noise", IEEE Transactions on Image Processing 22(1), 2013.
"""

import numpy as np
from scipy import stats

from sktcsc._statistics.patch_variances import Shape, compute_dct_energies


def fit_anscombe_offsets(
    stack: np.ndarray, patches: np.ndarray, patch_shape: Shape
) -> dict[int, float]:
    """Return, by channel index, the offset that makes the noise of ``sqrt(x - offset)`` uniform.

    `patches` has shape (n_patches, n_channels, patch_size) and comes from `stack`, whose channels
    have unit variance. The result is empty unless most channels need the transform: applied to a
    few, it would distort colors.
    """
    offsets = {}
    n_confirmed = 0
    for channel in range(stack.shape[-1]):
        intercept, gain, is_confirmed = _fit_variance_line(patches[:, channel], patch_shape)
        if gain > 0:
            n_confirmed += is_confirmed
            offsets[channel] = min(-intercept / gain, stack[..., channel].min()) - 3 / 8 * gain
    return offsets if 2 * n_confirmed > stack.shape[-1] else {}


def invert_anscombe_noise(roots: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return the noise of ``roots**2``, given the `noise` of `roots`.

    Squaring the denoised roots underestimates the mean by the variance of `noise`. That variance
    falls at low counts, so it is measured in bins of the intensity.
    """
    bins = np.unique_inverse(((roots - noise) // (noise.std() or 1)).ravel()).inverse_indices
    variances = np.bincount(bins, noise.ravel() ** 2) / np.bincount(bins)
    return noise * (2 * roots - noise) - variances[bins].reshape(noise.shape)


def _fit_variance_line(patches: np.ndarray, patch_shape: Shape) -> tuple[float, float, bool]:
    """Regress the variance of a patch's weaker frequencies on its mean.

    Returns the intercept, the slope, and whether the line accounts for the variances.
    """
    energies = compute_dct_energies(patches, patch_shape)
    strong, weak = np.array_split(energies.mean(axis=0).argsort()[::-1], 2)
    guard = np.finfo(np.float32).eps ** 2
    variances = energies[:, weak].mean(axis=1) + guard
    intensities = patches.mean(axis=1)
    # The other frequencies are a covariate that accounts for texture.
    texture = energies[:, strong].mean(axis=1)
    design = np.stack([np.ones(len(patches)), intensities, texture], axis=1)
    expected = texture + variances
    for _ in range(4):  # Reweighted least squares, since the errors are relative.
        coefficients = np.linalg.lstsq(design / expected[:, None], variances / expected)[0]
        expected = np.maximum(design @ coefficients, variances / 2)
    intercept, slope, _ = coefficients
    # Noise alone gives the log variances this dispersion around the line. Texture adds to it.
    chance = 2 / len(weak)
    ratios = [variances, variances / np.maximum(intercept + slope * intensities, guard)]
    before, after = stats.median_abs_deviation(np.log(ratios), axis=1, scale="normal") ** 2 - chance
    return intercept, slope, bool(after < min(before - chance / 4, 2 * chance))
