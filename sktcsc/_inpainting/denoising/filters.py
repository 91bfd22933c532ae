"""Collaborative filtering of groups of similar patches, under stationary Gaussian noise.

Three passes shrink the groups in the DCT domain, where the noise is whitened. Each pass supplies
the *pilot* estimate, from which the next one matches patches and computes its Wiener filter.

References
----------
K. Dabov, A. Foi, V. Katkovnik and K. Egiazarian, "Image denoising by sparse 3-D transform-domain
collaborative filtering", IEEE Transactions on Image Processing 16(8), 2007.
S. Herbreteau and C. Kervrann, "Towards a unified view of unsupervised non-local methods for image
denoising: the NL-Ridge approach", ICIP, 2022.
M. Lebrun, A. Buades and J.-M. Morel, "A nonlocal Bayesian image denoising algorithm", SIAM Journal
on Imaging Sciences 6(3), 2013.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter

from sktcsc._inpainting.stages import group_kernels
from sktcsc._inpainting.stages.grouping import (
    PatchGrouping,
    SearchGeometry,
    Shape,
    count_guide_planes,
)
from sktcsc._statistics.noise import NoiseSpectrum
from sktcsc._statistics.patch_variances import find_patch_axes, make_dct_matrix
from sktcsc._utils.vectors import WIDE_LANES

_N_CANDIDATES = 2**11  # The patches that are compared with each reference patch.
_BATCH_ENTRIES = 2**17  # So many fit in the processor's cache.


class _FilterPass(NamedTuple):
    """One pass. `shrink` maps the noisy groups and the pilot's groups to an estimate.

    All have shape (n_channels, n_groups, group_size, n_frequencies), with unit noise variance.
    """

    shrink: Callable[[np.ndarray, np.ndarray], np.ndarray]
    group_size: int
    patch_size: int
    pixels_per_group: int


def compute_halo(shape: Shape) -> list[int]:
    """Return the distance along each axis over which `filter_planes` seeks similar patches."""
    return _choose_geometry(shape, _PASSES[0]).halo


def filter_planes(noisy: np.ndarray, spectra: Sequence[NoiseSpectrum]) -> np.ndarray:
    """Denoise planes of shape (n_channels, n_samples, *axes), ordered by decreasing variance.

    `spectra` describes the noise of each plane, in units in which it is of order one or absent.
    """
    pilot = noisy.copy()
    ones = np.ones(noisy.shape[1:], np.float32)
    # Weaker noise is negligible, and whitening it overflows.
    channels = [index for index, spectrum in enumerate(spectra) if spectrum.variance > 1e-4]
    for pass_index, filter_pass in enumerate(_PASSES):
        geometry = _choose_geometry(noisy.shape[2:], filter_pass)
        grouping = PatchGrouping(ones.shape, geometry, filter_pass.group_size)
        if not channels or not grouping.group_size or len(grouping.offsets) == 1:
            break
        guide = pilot[: count_guide_planes(pilot)]
        grouping.match_patches(guide, pass_index, ones, ones, np.zeros_like(ones))
        variances = np.array(
            [spectra[c].compute_dct_variances(geometry.patch_shape) for c in channels]
        )
        inputs = [noisy[channels], pilot[channels]] if pass_index else [noisy[channels]]
        estimate = _filter_groups(inputs, variances, grouping, filter_pass.shrink)
        for channel, plane in zip(channels, estimate):
            pilot[channel] = _restore_outliers(noisy[channel], plane, spectra[channel].variance)
    return pilot


def _choose_geometry(shape: Shape, filter_pass: _FilterPass) -> SearchGeometry:
    """Divide the sizes of `filter_pass` evenly between the axes that patches span."""
    axes = find_patch_axes(shape)
    totals = [[filter_pass.patch_size], [filter_pass.pixels_per_group], [_N_CANDIDATES]]
    sizes = np.ones((len(totals), len(shape)))
    sizes[:, axes] = np.power(totals, 1 / len(axes))
    patch_shape, stride, window_shape = np.ceil(sizes).astype(int)
    window_shape[-1] += -window_shape[-1] % WIDE_LANES  # These candidates cost nothing more.
    # A small sample must have enough patch positions for one group.
    patch_shape = np.minimum(patch_shape, -(-np.array(shape) // 3))
    stride = np.minimum(stride, patch_shape)
    return SearchGeometry(*(tuple(row.tolist()) for row in (patch_shape, stride, window_shape)))


def _restore_outliers(noisy: np.ndarray, estimate: np.ndarray, noise_variance: float) -> np.ndarray:
    """Add to `estimate` any residual that is too strong for noise, such as a star or a spike."""
    residual = noisy - estimate
    local_variance = uniform_filter(residual**2, 3, axes=range(1, residual.ndim))
    limit = 4 * noise_variance  # Two standard deviations.
    return noisy - residual * limit / np.maximum(local_variance, limit)


def _filter_groups(
    inputs: list[np.ndarray],
    variances: np.ndarray,
    grouping: PatchGrouping,
    shrink: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> np.ndarray:
    """Shrink every group, and average the patches that cover each pixel.

    `inputs` holds the noisy planes and then, except in the first pass, their pilot. `variances`
    are those of the noise, of shape (n_channels, n_frequencies).
    """
    mean_variances = variances.mean(axis=1, keepdims=True)
    spectra = variances / mean_variances + 1e-3  # Keeps the whitening well-conditioned.
    # Correlated noise leaves more error in the pilot. This factor is 1 for white noise.
    inflation = np.mean(spectra**2, axis=1, keepdims=True) ** 0.3 if len(inputs) > 1 else 1
    noise_stds = np.sqrt(spectra * mean_variances * inflation, dtype=np.float32)[..., None]
    basis = make_dct_matrix(tuple(grouping.patch_shape.tolist()))
    analysis = (basis / noise_stds).mT.copy()
    synthesis = basis * noise_stds
    n_channels, n_frequencies = variances.shape
    sums = np.zeros_like(inputs[0])
    plane_origins = grouping.n_pixels * np.arange(n_channels)[:, None, None]
    batch_size = math.ceil(_BATCH_ENTRIES / (variances.size * grouping.group_size))
    for start in range(0, len(grouping.origins), batch_size):
        origins = plane_origins + grouping.origins[start : start + batch_size]
        groups = []
        for planes in inputs:
            patches = group_kernels.extract_patches(
                planes.ravel(), origins.ravel(), grouping.offsets
            )
            coefficients = patches.reshape(n_channels, -1, n_frequencies) @ analysis
            groups.append(coefficients.reshape(*origins.shape, -1))
        estimate = shrink(groups[0], groups[-1]).reshape(coefficients.shape) @ synthesis
        group_kernels.aggregate_patches(
            estimate.reshape(patches.shape), origins.ravel(), grouping.offsets, sums.ravel()
        )
    return sums / grouping.compute_coverage(weighted=False)


def _threshold_coefficients(noisy: np.ndarray, pilot: np.ndarray) -> np.ndarray:
    """Apply a DCT across the patches of each group, and the universal threshold of a patch."""
    basis = make_dct_matrix(noisy.shape[2:-1])
    coefficients = basis @ noisy
    is_kept = abs(coefficients) > math.sqrt(2 * math.log(noisy.shape[-1]))
    is_kept[..., 0, 0] = True
    return basis.T @ (coefficients * is_kept)


def _filter_across_patches(noisy: np.ndarray, pilot: np.ndarray) -> np.ndarray:
    """Replace each patch by a linear combination of its group, one channel at a time."""
    group_size, n_frequencies = noisy.shape[2:]
    noisy_mean = _average_patches(noisy)
    pilot_mean = _average_patches(pilot)
    deviations = noisy - noisy_mean
    factors = pilot - pilot_mean
    gram = factors @ factors.mT.copy()
    resolvent, _ = _compute_resolvent(gram, deviations, 2 * n_frequencies)
    mean_shrinkage = 1 / (1 + group_size * pilot_mean**2)  # A Wiener filter for the mean patch.
    mean_shrinkage[..., 0] = 0
    return noisy - resolvent @ resolvent @ deviations - mean_shrinkage * noisy_mean


def _filter_across_frequencies(noisy: np.ndarray, pilot: np.ndarray) -> np.ndarray:
    """Move each patch toward its posterior mean, under a Gaussian model of the pilot's group.

    The covariance spans all channels. Woodbury's identity reduces it to the group's Gram matrix.
    """
    n_channels, _, group_size, _ = noisy.shape
    noisy, pilot = (np.concatenate(groups, axis=-1) for groups in (noisy, pilot))
    deviations = noisy - _average_patches(noisy)
    factors = pilot - _average_patches(pilot)
    transposed = factors.mT.copy()
    resolvent, weight = _compute_resolvent(factors @ transposed, deviations, 0.7 * group_size)
    posterior = deviations @ transposed @ (weight * resolvent) @ factors
    # The errors of this filter and of the pilot differ, so a blend is better than either.
    return np.stack(np.split(pilot + 0.6 * (posterior - factors), n_channels, axis=-1))


def _compute_resolvent(
    gram: np.ndarray, deviations: np.ndarray, ridge: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return ``inv(I + weight * gram)`` and `weight` for each group, which is about ``1 / ridge``.

    `gram` comes from the pilot, which is too smooth in texture and too rough in flat regions. So
    the weight moves its variance halfway, in logarithm, to that of the signal in `deviations`.
    It is at most halved, since an overestimate of the noise masks that signal.
    """
    *shape, group_size, n_frequencies = deviations.shape
    rows = deviations.reshape(*shape, 1, 1, -1)
    signal_energy = np.maximum(np.vecdot(rows, rows) - n_frequencies * (group_size - 1), 0)
    resolution = np.finfo(np.float32).resolution
    pilot_energy = np.linalg.trace(gram)[..., None, None] + resolution
    weight = np.maximum(np.sqrt(signal_energy / pilot_energy), 0.5) / ridge
    weight = np.minimum(weight, 1 / (resolution * pilot_energy))  # Bounds the condition number.
    matrices = (weight * gram).reshape(-1, group_size, group_size)
    return group_kernels.compute_resolvents(matrices).reshape(gram.shape), weight


def _average_patches(groups: np.ndarray) -> np.ndarray:
    """Return each group's mean patch. A matrix product is far faster than `mean` here."""
    group_size = groups.shape[-2]
    return np.full((1, group_size), 1 / group_size, np.float32) @ groups


_PASSES = (
    _FilterPass(_threshold_coefficients, group_size=16, patch_size=64, pixels_per_group=16),
    _FilterPass(_filter_across_patches, group_size=64, patch_size=64, pixels_per_group=36),
    _FilterPass(_filter_across_frequencies, group_size=32, patch_size=16, pixels_per_group=9),
)
