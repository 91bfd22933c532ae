"""The principal axes of a sample's channels."""

import numpy as np


def compute_principal_axes(
    stack: np.ndarray, differentiate: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Return the orthonormal basis that decorrelates each sample's channels.

    Parameters
    ----------
    stack : ndarray of shape (n_samples, *axes, n_channels)
        Samples with no missing entries.
    differentiate : bool, default=True
        Whether to use the differences between adjacent pixels, which slow trends do not dominate.
        Otherwise the values are used, and must be centered.

    Returns
    -------
    sums_of_squares : ndarray of shape (n_samples, n_channels)
        Along each principal axis, in decreasing order.
    axes : float32 ndarray of shape (n_samples, n_channels, n_channels)
        Orthonormal columns, in the same order.
    """
    n_samples = len(stack)
    n_channels = stack.shape[-1]
    scatter = np.zeros((n_samples, n_channels, n_channels))
    differences = (np.diff(stack, axis=axis) for axis in range(1, stack.ndim - 1))
    for values in differences if differentiate else [stack]:
        rows = values.reshape(n_samples, -1, n_channels).astype(float)
        scatter += rows.mT @ rows
    sums_of_squares, axes = np.linalg.eigh(scatter)
    return sums_of_squares[:, ::-1], axes[..., ::-1].astype(np.float32)


def project_channels(stack: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Multiply each sample's pixels by its matrix in `axes`, of shape (n_channels, n_outputs)."""
    if stack.shape[-1] == 1:  # Far faster than a matrix product.
        return stack * axes.reshape(len(axes), *[1] * (stack.ndim - 2), -1)
    pixels = stack.reshape(len(stack), -1, stack.shape[-1])
    return (pixels @ np.ascontiguousarray(axes)).reshape(*stack.shape[:-1], -1)
