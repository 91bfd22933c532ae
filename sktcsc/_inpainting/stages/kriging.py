"""The kriging stage: a stationary Gaussian random field whose spectrum is learned from the sample.

The covariance is diagonal in the DCT basis of the whole tile, so it spans all axes at once: in a
sequence of frames it represents the static pattern, the seasons and the local anomalies. The first
fill is biharmonic. Each later round sets the spectrum to the smoothed periodogram of the current
fill, and the missing entries to their conditional mean under that spectrum.

References
----------
J. Guinness, "Spectral density estimation for random fields via periodic embeddings", Biometrika
106(2), 2019.
"""

from functools import partial

import numpy as np
from scipy import fft
from scipy.ndimage import distance_transform_edt

from sktcsc._inpainting.masked_stack import MaskedStack
from sktcsc._inpainting.stages.base import MIN_HALO, N_ROUNDS, Stage, StageContext
from sktcsc._inpainting.tiles import Box, find_tiles, has_small_samples, map_tiles
from sktcsc._utils.conjugate_gradient import solve_conjugate_gradient
from sktcsc._utils.stacks import broadcast_per_item, compute_inner_products

_MAX_CG_ITER = 100  # Holes in photos take about 12; wide voids in smooth fields need all.
_BANDWIDTH = 0.2  # The standard deviation of the periodogram's smoothing kernel, in log frequency.


class KrigingStage(Stage):
    name = "kriging"
    default_weight = 1.0
    can_extrapolate = True
    is_baseline = True  # A few held-out regions may favor the initial interpolation by chance.

    @classmethod
    def list_options(cls, context: StageContext) -> list[None]:
        *axes, n_channels = context.sample_shape
        is_field = len(axes) > 1 and not has_small_samples((1, *context.sample_shape))
        # It treats channels separately, so it adds nothing where they inform each other.
        uses_channels = context.pattern.is_per_channel or context.pattern.is_scattered
        return [None] if is_field and (n_channels == 1 or not uses_channels) else []

    @property
    def halo(self) -> int:
        return MIN_HALO + int(min(self.context.pattern.widths))

    def fill(self, stack: MaskedStack, estimate: np.ndarray, n_jobs: int | None) -> np.ndarray:
        def fill_tile(box: Box) -> np.ndarray:
            fields = np.moveaxis(stack.initial_estimate[0][box], -1, 0)
            missing_mask = np.moveaxis(stack.missing_mask[0][box], -1, 0)
            filled = _fill_fields(_pad_to_fast_shape(fields), _pad_to_fast_shape(missing_mask))
            return np.moveaxis(filled[*map(slice, fields.shape)], 0, -1)[None]

        tiles = find_tiles(stack.missing_mask, [self.halo] * (estimate.ndim - 2))
        return map_tiles(fill_tile, tiles, stack.initial_estimate, n_jobs)


def _pad_to_fast_shape(fields: np.ndarray) -> np.ndarray:
    """Reflect each field at its far ends, since a DCT is slow if its length has a large factor."""
    widths = [(0, fft.next_fast_len(size, real=True) - size) for size in fields.shape[1:]]
    return np.pad(fields, [(0, 0), *widths], "symmetric")


def _fill_fields(fields: np.ndarray, missing_mask: np.ndarray) -> np.ndarray:
    """Update the missing entries of one sample, of shape (n_channels, *axes)."""
    axes = range(1, fields.ndim)
    frequencies = np.ix_(*(np.pi * np.arange(size) / size for size in fields.shape[1:]))
    laplacian = sum(2 - 2 * np.cos(frequency) for frequency in frequencies)
    # The lowest frequency is added, so that the precision of the mean is positive.
    biharmonic = np.square(laplacian + (np.pi / max(fields.shape)) ** 2, dtype=np.float32)
    # Approximately the direction of least curvature within the missing regions.
    slowest_mode = np.array([distance_transform_edt(mask) ** 1.5 for mask in missing_mask], "f4")
    fields = _compute_conditional_mean(fields, missing_mask, biharmonic, slowest_mode)
    float32 = np.finfo(np.float32)
    for _ in range(N_ROUNDS - 1):
        # Prewhitening keeps the steep low frequencies from leaking into the others.
        periodogram = fft.dctn(fields, axes=axes, norm="ortho") ** 2 * biharmonic
        # The channels share one spectrum, since unequal kriging weights would cause false colours.
        periodogram /= periodogram.mean(axis=tuple(axes), keepdims=True) + float32.tiny
        precision = biharmonic / (_smooth_periodogram(periodogram.mean(axis=0)) + float32.eps**2)
        fields = _compute_conditional_mean(fields, missing_mask, precision, slowest_mode)
    return fields


def _compute_conditional_mean(
    fields: np.ndarray, missing_mask: np.ndarray, precision: np.ndarray, slowest_mode: np.ndarray
) -> np.ndarray:
    """Minimize ``sum(precision * dctn(fields)**2)`` over the missing entries."""
    apply_precision = partial(_apply_filter, missing_mask, precision)
    # Within bounded regions, the least eigenvalue is about a third of this Rayleigh quotient.
    curvature = compute_inner_products(slowest_mode, apply_precision(slowest_mode))
    shift = curvature / 3 / np.maximum(compute_inner_products(slowest_mode, slowest_mode), 1)
    inverse = 1 / (precision + broadcast_per_item(shift, fields))
    precondition = partial(_apply_filter, missing_mask, inverse)
    return fields - solve_conjugate_gradient(
        apply_precision, precondition, apply_precision(fields), 5e-3, _MAX_CG_ITER
    )


def _apply_filter(mask: np.ndarray, gains: np.ndarray, fields: np.ndarray) -> np.ndarray:
    """Multiply the DCT of each field by `gains`, and the result by `mask`."""
    axes = range(1, fields.ndim)
    coefficients = gains * fft.dctn(fields, axes=axes, norm="ortho")
    return mask * fft.idctn(coefficients, axes=axes, norm="ortho", overwrite_x=True)


def _smooth_periodogram(periodogram: np.ndarray) -> np.ndarray:
    """Average along each axis over a band whose width is proportional to the frequency."""
    for axis, size in enumerate(periodogram.shape):
        # With this offset, the kernel at frequency zero is one bin wide.
        indices = np.arange(size, dtype=np.float32) + 1 / _BANDWIDTH
        kernel = np.exp(-0.5 * (np.log(indices[:, None] / indices) / _BANDWIDTH) ** 2) / indices
        kernel /= kernel.sum(axis=1, keepdims=True)
        periodogram = np.moveaxis(np.tensordot(kernel, periodogram, (1, axis)), 0, axis)
    return periodogram
