"""The mosaic stage: demosaicing, for periodic masks that differ between channels.

No pixel of a mosaic shows all channels, so held-out entries cannot validate a fill. The stage uses
a prior instead: the first principal component of the channels (luminance) is rough, and the others
(chrominance) are smooth. It krigs once along columns and once along rows, prefers locally the
direction in which chrominance varies less, and refines the result with groups of similar patches.

References
----------
D. Menon, S. Andriani and G. Calvagno, "Demosaicing with directional filtering and a posteriori
decision", IEEE Transactions on Image Processing 16(1), 2007.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import correlate1d, gaussian_filter

from sktcsc._inpainting.masked_stack import MaskedStack
from sktcsc._inpainting.missing_pattern import find_observed_phases
from sktcsc._inpainting.stages.base import MIN_HALO, Stage, StageContext
from sktcsc._inpainting.stages.patch_groups import refine_mosaic
from sktcsc._inpainting.tiles import Box, find_tiles, map_tiles
from sktcsc._statistics.principal_axes import compute_principal_axes

# Tuned on natural images. The variogram is a power of the distance, in which displacements along
# the preferred direction are shortened by the anisotropy.
_VARIOGRAM_EXPONENT = 1.65
_ANISOTROPY = 0.3


class MosaicStage(Stage):
    name = "mosaic"
    is_exclusive = True

    @classmethod
    def list_options(cls, context: StageContext) -> list[None]:
        return [None] if context.pattern.mosaic_period else []

    @property
    def halo(self) -> list[int]:
        leading = [1] * (len(self.context.sample_shape) - 3)
        return leading + [MIN_HALO + 2 * self.context.pattern.mosaic_period] * 2

    @property
    def can_wrap(self) -> bool:
        period = self.context.pattern.mosaic_period
        return all(size % period == 0 for size in self.context.sample_shape[-3:-1])

    def fill(self, stack: MaskedStack, estimate: np.ndarray, n_jobs: int | None) -> np.ndarray:
        period = self.context.pattern.mosaic_period

        def fill_tile(box: Box) -> np.ndarray:
            tile = stack.initial_estimate[:, *box]
            frames = tile.reshape(-1, *tile.shape[-3:])
            masks = stack.missing_mask[:, *box].reshape(frames.shape)
            filled = [_interpolate_frame(*pair, period) for pair in zip(frames, masks)]
            return refine_mosaic(np.array(filled), masks).reshape(tile.shape)

        tiles = find_tiles(stack.missing_mask, self.halo)
        return map_tiles(fill_tile, tiles, stack.initial_estimate, n_jobs)


def _interpolate_frame(frame: np.ndarray, missing_mask: np.ndarray, period: int) -> np.ndarray:
    """Blend the two directional estimates of a `frame` of shape (height, width, n_channels).

    `frame` holds a channel-wise interpolation, which also stands in for entries that are missing
    from the periodic pattern.
    """
    phase_mask = find_observed_phases(missing_mask, period)
    # In these units, high frequencies have the same amplitude in all channels.
    scale = _estimate_channel_gains(frame, missing_mask, period)
    normalized = frame / scale
    # Low-pass filtering removes the aliasing of the channel-wise interpolation.
    low_pass = gaussian_filter(normalized, period, axes=(0, 1))
    [variances], [axes] = compute_principal_axes(low_pass[None])
    signs = np.where(axes[:, 0] < 0, -1, 1).astype(np.float32)
    luminance = np.outer(signs, signs) / len(signs)
    chrominance = np.eye(len(signs), dtype=np.float32) - luminance
    # Of their amplitudes. It is near 1 for unrelated channels, which are interpolated separately.
    ratio = float(np.hypot(0.1, variances[1] / (variances[0] or 1)))
    covariance = luminance + ratio**2 * chrominance
    whitening = ratio * luminance + chrominance
    weighted_sum = np.zeros_like(frame)
    total_weight = np.zeros_like(frame[..., :1])
    for axis in (0, 1):
        estimate = _krige_frame(normalized, phase_mask, covariance, axis)
        gradients = correlate1d(estimate @ whitening, [-1, 0, 1], axis)
        magnitudes = np.linalg.norm(gradients, axis=-1, keepdims=True)
        roughness = gaussian_filter(magnitudes, 2, axes=(0, 1))
        weight = (roughness + np.finfo(np.float32).resolution) ** -4
        weighted_sum += weight * estimate
        total_weight += weight
    return np.where(missing_mask, scale * weighted_sum / total_weight, frame)


def _estimate_channel_gains(frame: np.ndarray, missing_mask: np.ndarray, period: int) -> np.ndarray:
    """Return each channel's mean absolute mixed difference between entries of adjacent cells."""
    observed = np.ma.array(frame, mask=missing_mask)
    differences = observed[period:] - observed[:-period]
    differences = differences[:, period:] - differences[:, :-period]
    return np.maximum(abs(differences).mean(axis=(0, 1)).filled(1), 1e-3).astype(np.float32)


def _krige_frame(
    frame: np.ndarray,
    phase_mask: np.ndarray,
    covariance: np.ndarray,
    axis: int,
) -> np.ndarray:
    """Apply ordinary cokriging, with one linear filter for each pixel of the periodic cell.

    Parameters
    ----------
    frame : ndarray of shape (height, width, n_channels)
    phase_mask : ndarray of bool of shape (period, period, n_channels)
        The entries of a cell that are observed.
    covariance : ndarray of shape (n_channels, n_channels)
        The covariance of the channels, which multiplies the variogram.
    axis : {0, 1}
        The direction along which the frame is assumed to vary less.
    """
    period, _, n_channels = phase_mask.shape
    radius = period + 2
    window_shape = (2 * radius + 1, 2 * radius + 1, n_channels)
    rows, columns = (_pad_indices(size, radius, period) for size in frame.shape[:2])
    windows = sliding_window_view(frame[np.ix_(rows, columns)], window_shape)[:, :, 0]
    identity = np.eye(n_channels)

    def compute_variogram(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Between entries given as (row, column, channel), each shaped (3, n_entries)."""
        displacements = first[:2, :, None] - second[:2, None]
        distances = np.hypot(_ANISOTROPY * displacements[axis], displacements[1 - axis])
        return covariance[np.ix_(first[2], second[2])] * distances**_VARIOGRAM_EXPONENT

    targets = np.array([[radius] * n_channels, [radius] * n_channels, range(n_channels)])
    result = np.empty_like(frame)
    for row, column in np.ndindex(period, period):
        phases = np.arange(-radius, radius + 1)
        window_mask = phase_mask[np.ix_((row + phases) % period, (column + phases) % period)]
        sources = np.array(window_mask.nonzero())
        # The constraints leave each channel's local mean free.
        constraints = identity[sources[2]]
        system = np.block(
            [[compute_variogram(sources, sources), constraints], [constraints.T, 0 * identity]]
        )
        right_side = np.vstack([compute_variogram(sources, targets), identity])
        filters = np.linalg.lstsq(system, right_side)[0][:-n_channels].astype(np.float32)
        pixels = slice(row, None, period), slice(column, None, period)
        result[pixels] = windows[pixels][..., *sources] @ filters
    return result


def _pad_indices(size: int, radius: int, period: int) -> np.ndarray:
    """Return indices that reflect an axis at both ends, moved to keep each pixel's phase."""
    indices = np.pad(np.arange(size), radius, "reflect")
    indices += (np.arange(-radius, size + radius) - indices) % period
    return np.where(indices < size, indices, indices - period)
