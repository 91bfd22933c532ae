"""Image preprocessing from the convolutional sparse coding literature."""

from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter

from sktcsc._inputs.samples import Samples
from sktcsc._utils.checks import check_number

__all__ = ["local_contrast_normalize"]


def local_contrast_normalize(
    X: Any, *, sigma: float = 4.773, radius: int = 6, channel_axis: int | str | None = "auto"
) -> Any:
    """Subtract each channel's local mean, and normalize its local contrast.

    Per sample and channel: subtract the local mean, divide by the local standard deviation or,
    where that is smaller, by its median, and subtract the overall mean. The defaults are those
    of Bibi and Ghanem: a 13 x 13 Gaussian window, with mirrored edges.

    Parameters
    ----------
    X : array-like of shape `(n_samples, *axes)`, or list of samples
        NaN, or the mask of a masked array, marks missing entries. They stay NaN.
    sigma : float, default=4.773
        The window's standard deviation, in pixels.
    radius : int, default=6
        The window is ``2 * radius + 1`` pixels wide.
    channel_axis : "auto", None or int, default="auto"
        The axis of one sample that holds the channels, as for the estimators.

    Returns
    -------
    normalized : ndarray, or list of ndarrays
        In the container and shape of `X`.

    Examples
    --------
    >>> import numpy as np
    >>> from sktcsc.preprocessing import local_contrast_normalize
    >>> images = np.random.default_rng(0).random((2, 20, 20, 3))
    >>> np.allclose(local_contrast_normalize(images), local_contrast_normalize(7 + 255 * images))
    True
    """
    check_number("sigma", sigma, positive=True)
    check_number("radius", radius, integer=True, positive=True)
    samples = Samples(X, channel_axis=channel_axis)
    samples.axes = samples.choose_axes(None)
    samples.check_values()
    groups = samples.group_indices(range(len(samples)), 2**16)
    stacks = (_normalize_stack(samples.load_stack(group), sigma, radius) for group in groups)
    return samples.assemble(stacks)


def _normalize_stack(stack: np.ndarray, sigma: float, radius: int) -> np.ndarray:
    """Normalize a stack of shape ``(n_samples, *sample_shape, n_channels)``."""
    stack = np.moveaxis(stack, -1, 1).copy()  # Reductions are slow across a short last axis.
    spatial_axes = tuple(range(2, stack.ndim))
    observed_mask = ~np.isnan(stack)
    # A channel with no observed value is processed as zeros, and set to NaN at the end.
    reduction_mask = observed_mask | ~observed_mask.any(axis=spatial_axes, keepdims=True)
    values = np.where(observed_mask, stack, 0).astype(float)
    minimum = values.min(axis=spatial_axes, keepdims=True, where=reduction_mask, initial=np.inf)
    values = (values - minimum) * observed_mask

    def filter_window(array: np.ndarray) -> np.ndarray:
        return gaussian_filter(array, sigma, mode="reflect", radius=radius, axes=spatial_axes)

    weight = (
        1.0
        if observed_mask.all()
        else np.maximum(filter_window(observed_mask.astype(float)), 1e-300)
    )
    mean = filter_window(values) / weight
    local_std = np.sqrt(np.maximum(filter_window(values**2) / weight - mean**2, 0))
    floor = np.nanmedian(
        np.where(reduction_mask, local_std, np.nan), axis=spatial_axes, keepdims=True
    )
    # If most of an image is constant, the median is rounding error, so raise the floor.
    textured = np.ma.array(local_std, mask=local_std <= 1e-6 * mean)
    textured_median = np.ma.median(textured, spatial_axes, keepdims=True).filled(np.inf)
    floor = np.maximum(floor, 1e-3 * textured_median)
    result = (values - mean) * observed_mask / np.maximum(local_std, floor + 1e-300)
    result -= result.mean(axis=spatial_axes, keepdims=True, where=reduction_mask)
    return np.moveaxis(np.where(observed_mask, result, np.nan), 1, -1)
