"""Conversion of one channels-last sample to an RGB image."""

import numpy as np

_MISSING_COLOR = (0.1, 0.1, 0.25)


def get_frame_index(sample: np.ndarray, frame: int | None) -> tuple[int, ...]:
    """Return the index into `sample` that leaves at most two convolution axes.

    It selects `frame` along the first axis, and by default the middle along each leading axis.
    """
    middle = tuple(size // 2 for size in sample.shape[:-3])
    if frame is None:
        return middle
    if not middle or not -len(sample) <= frame < len(sample):
        raise ValueError(f"A sample of size {sample.shape[:-1]} has no frame {frame}.")
    return (frame % len(sample), *middle[1:])


def compute_color_limits(values: np.ndarray) -> tuple[float, float]:
    """Return the range of the observed values, widened if they are constant."""
    low = float(np.nanmin(values))
    high = float(np.nanmax(values))
    return low, high if high > low else low + 1


def convert_to_rgb(image: np.ndarray, low: float, high: float) -> np.ndarray:
    """Map `image`, of shape (height, width, n_channels), from [`low`, `high`] to RGB in [0, 1].

    Unless there are three channels, they are averaged. Pixels with no observed channel are blue.
    """
    missing_mask = np.isnan(image)
    intensities = np.where(missing_mask, 0, np.clip((image - low) / (high - low), 0, 1))
    if image.shape[-1] != 3:
        observed_counts = np.count_nonzero(~missing_mask, axis=-1, keepdims=True)
        intensities = intensities.sum(axis=-1, keepdims=True) / np.maximum(observed_counts, 1)
    return np.where(missing_mask.all(axis=-1, keepdims=True), _MISSING_COLOR, intensities)
