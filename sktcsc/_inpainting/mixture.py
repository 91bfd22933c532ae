"""A Gaussian mixture with one shared covariance, whose conditional mean is nonlinear."""

from typing import NamedTuple

import numpy as np
from scipy.cluster.vq import ClusterError, kmeans2
from scipy.special import softmax

from sktcsc._inpainting.gaussian import GaussianModel, fit_gaussian
from sktcsc._statistics.thresholds import MAX_SAMPLE_SIZE


class MixtureModel(NamedTuple):
    """The components are instances of `GaussianModel` that differ only in their means."""

    priors: np.ndarray  # (n_components,)
    means: np.ndarray  # (n_components, n_columns)
    scale: np.ndarray
    axes: np.ndarray

    def fill_rows(self, rows: np.ndarray) -> np.ndarray:
        """Replace each NaN by its conditional mean given the rest of its row."""
        fills = []
        log_posteriors = []
        for prior, mean in zip(self.priors, self.means):
            component = GaussianModel(mean, self.scale, self.axes)
            fills.append(component.fill_rows(rows))
            # The conditional mean has the same distance as the observed entries alone.
            log_posteriors.append(
                np.log(prior) - component.compute_squared_distances(fills[-1]) / 2
            )
        return np.einsum("kr,krc->rc", softmax(log_posteriors, axis=0), fills)


def fit_mixture(rows: np.ndarray, gaussian: GaussianModel, seed: int) -> MixtureModel | None:
    """Fit `rows` with NaN by k-means, after `gaussian` has filled and standardized them.

    Returns None if there are too few distinct rows for two components.
    """
    filled = np.nan_to_num(gaussian.standardize(gaussian.fill_rows(rows)))
    n_distinct = len(np.unique(filled, axis=0))
    # Clusters with few rows per column occur in pure noise.
    max_count = n_distinct // (2 * rows.shape[1])
    n_components = min(int(np.log(min(n_distinct, MAX_SAMPLE_SIZE))), max_count)
    if n_components < 2:
        return None
    try:
        centers, labels = kmeans2(filled, n_components, minit="++", missing="raise", rng=seed)
    except ClusterError:
        return None
    residual_model = fit_gaussian(gaussian.standardize(rows) - centers[labels], seed)
    priors = np.bincount(labels) / len(labels)
    means = centers + residual_model.mean
    return MixtureModel(priors, means, residual_model.scale, residual_model.axes)
