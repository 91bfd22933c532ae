"""Splitting a wide series into groups of correlated channels, so that time is linear in them."""

import numpy as np
from sklearn.utils.extmath import randomized_svd

from sktcsc._inpainting.gaussian import MAX_RANK


def group_channels(series: np.ndarray, seed: int) -> list[np.ndarray]:
    """Partition the channels of a standardized series of shape (n_steps, n_channels).

    Groups are bisected at the median of their first principal component, with channels as points.
    Returns the sorted channel indices of each group.
    """

    def bisect_group(channels: np.ndarray) -> list[np.ndarray]:
        if len(channels) <= MAX_RANK:
            return [np.sort(channels)]
        points = series[:, channels].T
        scores, _, _ = randomized_svd(points - points.mean(axis=0), 1, n_iter=2, random_state=seed)
        halves = np.array_split(channels[scores[:, 0].argsort()], 2)
        return [group for half in halves for group in bisect_group(half)]

    return bisect_group(np.arange(series.shape[1]))
