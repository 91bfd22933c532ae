"""Covariates for how often a combination of labels was observed.

Rare combinations often have another rate of "yes" than common ones. The calibration fits slopes on
these covariates, and the fitted model stores the result in its joint offsets.
"""

from typing import NamedTuple

import numpy as np

from sktcsc._one_bit.entries import Grouping


class Frequencies(NamedTuple):
    """The observation count of each group of a joint offset."""

    grouping: Grouping
    counts: np.ndarray  # (n_groups,)

    def compute_covariates(self, rows: np.ndarray) -> np.ndarray:
        """Return the centered covariates of the entries in `rows`, from the other observations."""
        covariates = _transform_counts(self.counts[self.grouping.index[rows]] - 1)
        return covariates - self.compute_mean()

    def compute_mean(self) -> np.ndarray:
        """Return the mean of the covariates over all observations."""
        return np.average(_transform_counts(self.counts - 1), axis=0, weights=self.counts)

    def compute_offsets(self, slopes: np.ndarray) -> np.ndarray:
        """Return each group's logit for a new observation, relative to an unobserved group's."""
        return _transform_counts(self.counts) @ slopes


def _transform_counts(counts: np.ndarray) -> np.ndarray:
    """Append an axis of two covariates, both 0 at a count of 0. The second one saturates."""
    return np.stack([np.log1p(counts), counts / (1 + counts)], axis=-1)
