"""Removing Gaussian noise from a stack, under a noise model that is given or estimated."""

import numpy as np

from sktcsc._inpainting.denoising.filters import compute_halo, filter_planes
from sktcsc._inpainting.denoising.noise_model import (
    MIN_RELATIVE_STD,
    NoiseModel,
    estimate_noise_model,
)
from sktcsc._inpainting.denoising.stabilization import fit_anscombe_offsets, invert_anscombe_noise
from sktcsc._inpainting.normalization import compute_mean_and_scale
from sktcsc._inpainting.stages.grouping import convert_to_planes
from sktcsc._inpainting.tiles import Box, find_tiles, map_tiles
from sktcsc._statistics.noise import estimate_noise_std, make_white_spectrum
from sktcsc._statistics.patch_variances import choose_patch_shape, sample_patches
from sktcsc._statistics.principal_axes import compute_principal_axes, project_channels
from sktcsc._statistics.thresholds import SUFFICIENT_SAMPLE_SIZE
from sktcsc._utils.stacks import is_series

_MAX_TILE_PIXELS = 2**17
_MAX_EVENT_LENGTH = 64  # On average. Longer segments between constant ones are a padded signal.


def find_noiseless_channels(stack: np.ndarray, filled_mask: np.ndarray) -> np.ndarray:
    """Return a mask, which broadcasts to `stack`, of the channels that are clean sparse series.

    Most of their observed entries equal one baseline exactly, which additive noise would prevent.
    Their events have the flat spectrum of white noise, so an estimate of the noise is wrong.
    """
    if not is_series(stack):
        return np.array(False)
    observed = np.ma.array(stack, mask=filled_mask)
    is_event = observed != np.ma.median(observed, axis=1, keepdims=True)
    onset_counts = (is_event[:, 1:] > is_event[:, :-1]).sum(axis=1, keepdims=True)
    is_sparse = is_event.mean(axis=1, keepdims=True) < 0.5
    is_sparse &= is_event.sum(axis=1, keepdims=True) <= _MAX_EVENT_LENGTH * onset_counts
    return is_sparse.filled(False)


def remove_white_noise(
    stack: np.ndarray, noise_std: np.ndarray, is_circular: bool, n_jobs: int | None
) -> np.ndarray:
    """Denoise a complete stack. A channel whose `noise_std` is zero or NaN is left unchanged."""
    mean, channel_std = compute_mean_and_scale(stack)
    noise_std = np.nan_to_num(noise_std)
    scale = np.maximum(noise_std, MIN_RELATIVE_STD * channel_std)
    centered = stack - mean
    _, axes = compute_principal_axes(centered / scale)
    model = NoiseModel(scale, axes, [make_white_spectrum(1, stack.ndim - 2)] * stack.shape[-1])
    return stack - noise_std / scale * _extract_noise(centered, model, is_circular, n_jobs)


def remove_estimated_noise(
    stack: np.ndarray,
    filled_mask: np.ndarray,
    default_std: np.ndarray,
    is_circular: bool,
    seed: int,
    n_jobs: int | None,
) -> np.ndarray:
    """Estimate the noise of one complete sample and remove it.

    Parameters
    ----------
    stack : ndarray of shape (1, *axes, n_channels)
    filled_mask : ndarray of bool of the same shape
        The entries that were inpainted, which the estimate avoids.
    default_std : ndarray of shape (n_channels,)
        The white noise to assume in a channel that has too few entries for any estimate.
    is_circular : bool
        Whether the sample wraps around its borders.
    seed : int
        For the subset of patches from which the noise is estimated.
    n_jobs : int or None

    Returns
    -------
    denoised : ndarray of the same shape
    """
    patch_shape = choose_patch_shape(stack.shape[1:-1])
    mean, channel_std = compute_mean_and_scale(stack)
    values = ((stack - mean) / channel_std).astype(np.float32)
    patches = sample_patches(values, filled_mask, patch_shape, seed)
    if len(patches) < SUFFICIENT_SAMPLE_SIZE:
        noise_std = estimate_noise_std([np.where(filled_mask, np.nan, stack)], seed)
        noise_std = np.where(np.isnan(noise_std), default_std, noise_std)
        return remove_white_noise(stack, noise_std, is_circular, n_jobs)
    offsets = fit_anscombe_offsets(values, patches, patch_shape)
    for channel, offset in offsets.items():
        values[..., channel] = np.sqrt(values[..., channel] - offset)
    centered = values - compute_mean_and_scale(values)[0].astype(np.float32)
    model = estimate_noise_model(centered, filled_mask, seed)
    noise = _extract_noise(centered, model, is_circular, n_jobs)
    for channel in offsets:
        noise[..., channel] = invert_anscombe_noise(values[..., channel], noise[..., channel])
    return stack - channel_std * noise


def _extract_noise(
    stack: np.ndarray, model: NoiseModel, is_circular: bool, n_jobs: int | None
) -> np.ndarray:
    """Return the noise in a centered `stack`, in its units."""
    shape = stack.shape[1:-1]
    halo = compute_halo(shape)
    margins = np.minimum(halo, shape) * is_circular
    components = project_channels((stack / model.scale).astype(np.float32), model.axes)
    padded = np.pad(components, [(0, 0), *zip(margins, margins), (0, 0)], "wrap")

    def filter_tile(box: Box) -> np.ndarray:
        planes = filter_planes(convert_to_planes(padded[:, *box]), model.spectra)
        return np.moveaxis(planes, 0, -1)

    tiles = find_tiles(np.broadcast_to(True, (*padded.shape[:-1], 1)), halo, _MAX_TILE_PIXELS)
    interior = map(slice, margins, margins + shape)
    denoised = map_tiles(filter_tile, tiles, padded, n_jobs)[:, *interior]
    return model.scale * project_channels(components - denoised, model.axes.mT)
