"""A monotone, piecewise linear map from ranking scores to the logit that a cell is a fact."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq, minimize

from sktcsc._one_bit.links import Link
from sktcsc._one_bit.positive_only.facts import Facts
from sktcsc._one_bit.positive_only.ranking import get_label_probabilities

_MAX_SAMPLED_CELLS = 200_000
_SEGMENT_COUNT = 8
_MIN_SLOPE = 0.05  # A positive slope preserves the ranking.
_EXTRAPOLATION = 1e4  # The distance of the two outer knots, beyond any score.


class UnlistedSample(NamedTuple):
    """An importance sample of all cells."""

    indices: np.ndarray  # (n_axes, n_sampled)
    weights: np.ndarray  # How many unlisted cells each one represents; zero for a fact.


def sample_unlisted_cells(facts: Facts, rng: np.random.Generator) -> UnlistedSample:
    size = min(_MAX_SAMPLED_CELLS, 100 * len(facts))
    indices = np.empty((len(facts.order), size), np.int32)
    # Under "undirected", two cells represent one possible fact.
    weights = np.full(size, (0.5 if facts.symmetry == "undirected" else 1) / size)
    for axis in facts.order:
        probabilities = get_label_probabilities(facts, axis)
        indices[axis] = rng.choice(len(probabilities), size, p=probabilities)
        weights /= probabilities[indices[axis]]
    return UnlistedSample(indices, weights * ~facts.contains(indices))


def fit_curve(
    fact_scores: np.ndarray, unlisted_scores: np.ndarray, unlisted_weights: np.ndarray, link: Link
) -> np.ndarray:
    """Return the (2, n_knots) scores and logits that separate the two samples with the least loss.

    Each held-out fact has weight 1, so `unlisted_weights` must include the held-out fraction.
    """
    inner = np.unique(np.quantile(fact_scores, (np.arange(_SEGMENT_COUNT) + 0.5) / _SEGMENT_COUNT))
    knots = np.r_[inner[0] - _EXTRAPOLATION, inner, inner[-1] + _EXTRAPOLATION]
    # Rounding merges the sample into a few hundred scores.
    scores, index = np.unique(np.r_[fact_scores, unlisted_scores].round(2), return_inverse=True)
    fact_index, unlisted_index = np.split(index, [len(fact_scores)])
    weights = np.array(
        [
            np.bincount(fact_index, minlength=len(scores)),
            np.bincount(unlisted_index, unlisted_weights, len(scores)),
        ]
    )
    center = np.median(fact_scores)

    def build_design(values: np.ndarray) -> np.ndarray:
        bounds = knots[:-1, None], knots[1:, None]
        return np.vstack([np.ones(len(values)), values.clip(*bounds) - np.clip(center, *bounds)])

    design = build_design(scores.astype(np.float64))
    start = np.r_[link.compute_base_logit(weights), np.ones(len(knots) - 1)]

    def compute_loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logits = coefficients @ design
        deviations = np.r_[0, coefficients[1:] - 1]  # Softmax scores have a prior slope of 1 +- 1.
        loss = link.compute_loss(logits, weights) + deviations @ deviations / 2
        return loss, design @ link.compute_derivatives(logits, weights)[0] + deviations

    bounds = [(-40, 10), *[(_MIN_SLOPE, np.inf)] * (len(start) - 1)]
    result = minimize(compute_loss, start, jac=True, method="L-BFGS-B", bounds=bounds)
    return np.array([knots, result.x @ build_design(knots)])


def compute_expected_count(
    curve: np.ndarray, scores: np.ndarray, weights: np.ndarray, link: Link
) -> float:
    """Return the weighted sum of the probabilities of `scores`."""
    return float(weights @ link.probability(np.interp(scores, *curve)))


def find_score_shift(
    curve: np.ndarray, scores: np.ndarray, weights: np.ndarray, link: Link, expected_count: float
) -> float:
    """Return the shift of `scores` at which their probabilities sum to `expected_count`.

    The fit to all facts has larger scores than the folds' fits, on which `curve` was calibrated.
    """

    def compute_excess(shift: float) -> float:
        return compute_expected_count(curve, scores + shift, weights, link) - expected_count

    if compute_excess(-3) * compute_excess(3) >= 0:
        return 0.0
    return float(brentq(compute_excess, -3, 3, xtol=1e-3))
