"""The gain of each predictor, fitted to rank held-out facts above sampled alternatives."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, minimize

from sktcsc._one_bit.positive_only.facts import Facts
from sktcsc._one_bit.terms.low_rank import FactoredTensor
from sktcsc._one_bit.terms.self_regression import N_FEATURES

_N_ALTERNATIVES = 64
# Users mostly rank the labels of the slices' axes, so few facts get a query along the tube.
_TUBE_QUERY_STRIDE = 16
_RIDGE = 0.2  # On the gains of standardized predictors.
# Added to each fact's softmax probability, so that the top of the ranking decides the gains.
_PROBABILITY_FLOOR = 0.1


class Queries(NamedTuple):
    """For each held-out fact and axis: the fact, and then copies with other labels on that axis."""

    indices: np.ndarray  # (n_axes, n_queries * n_candidates)
    log_weights: np.ndarray  # (n_queries, n_candidates): importance weights; -inf for other facts


class Gains(NamedTuple):
    """The coefficients of the predictors, in the order of `compute_features`."""

    offsets: np.ndarray  # (n_axes,), by column
    regressions: np.ndarray  # (n_regressions, n_orientations, N_FEATURES)
    tensor: float

    @classmethod
    def from_vector(cls, vector: np.ndarray, facts: Facts) -> "Gains":
        n_axes = len(facts.order)
        n_distinct = 2 if facts.symmetry == "directed" else 1
        regressions = vector[n_axes:-1].reshape(-1, n_distinct, N_FEATURES).astype(np.float32)
        regressions = regressions.repeat(facts.n_orientations // n_distinct, axis=1)
        return cls(vector[np.argsort(facts.order)], regressions, float(vector[-1]))


def get_label_probabilities(facts: Facts, axis: int) -> np.ndarray:
    """Return a proposal for importance sampling: half uniform, and half by frequency."""
    counts = np.expm1(facts.log_counts[axis])
    return (1 / len(counts) + counts / counts.sum()) / 2


def sample_queries(facts: Facts, holdout: np.ndarray, rng: np.random.Generator) -> Queries:
    """Sample alternatives to the (n_axes, n_holdout) facts in `holdout` along every axis."""
    candidates = []
    log_weights = []
    for axis in facts.order:
        stride = 1 if axis in facts.order[:2] else _TUBE_QUERY_STRIDE
        copies = holdout[:, ::stride, None].repeat(1 + _N_ALTERNATIVES, axis=2)
        probabilities = get_label_probabilities(facts, axis)
        labels = rng.choice(len(probabilities), (copies.shape[1], _N_ALTERNATIVES), p=probabilities)
        copies[axis, :, 1:] = labels
        candidates.append(copies.reshape(len(copies), -1))
        log_weights.append(-np.log(_N_ALTERNATIVES * probabilities[copies[axis]]))
    queries = Queries(np.hstack(candidates), np.vstack(log_weights, dtype=np.float32))
    queries.log_weights[facts.contains(queries.indices).reshape(-1, 1 + _N_ALTERNATIVES)] = -np.inf
    queries.log_weights[:, 0] = 0
    return queries


def compute_features(facts: Facts, tensor: FactoredTensor, indices: np.ndarray) -> np.ndarray:
    """Return the (n_features, n_rows) predictors at `indices`. The last one is `tensor`."""
    n_rows = indices.shape[1]
    oriented = facts.orient(indices)
    features = [
        facts.log_counts[axis].astype(np.float32)[oriented[axis]].reshape(-1, n_rows).mean(axis=0)
        for axis in facts.order
    ]
    cells = facts.layout.locate_cells(oriented)
    for regression in facts.regressions:
        values = regression.compute_features(cells).reshape(N_FEATURES, -1, n_rows).swapaxes(0, 1)
        # The model averages the orientations. Only "directed" gives each its own gains.
        features += [
            *(
                values.reshape(-1, n_rows) / 2
                if facts.symmetry == "directed"
                else values.mean(axis=0)
            )
        ]
    return np.array([*features, evaluate_tensor(facts, tensor, indices)])


def evaluate_tensor(facts: Facts, tensor: FactoredTensor, indices: np.ndarray) -> np.ndarray:
    values = facts.layout.evaluate(tensor, facts.orient(indices))
    return values.reshape(-1, indices.shape[1]).mean(axis=0)


def get_lower_bounds(facts: Facts) -> np.ndarray:
    """Return the lower bound of each gain.

    Some alternatives are true facts that X lacks, and negative gains would learn to demote those.
    Only the size of its tube may count against a cell, as when each pair has a single relation.
    """
    n_distinct = 2 if facts.symmetry == "directed" else 1
    bounds = np.zeros((len(facts.regressions), n_distinct, N_FEATURES))
    bounds[[regression.axis == 2 for regression in facts.regressions], :, 0] = -np.inf
    return np.r_[np.zeros(len(facts.order)), bounds.ravel(), 0]


def fit_gains(
    features: np.ndarray, log_weights: np.ndarray, lower_bounds: np.ndarray, start: np.ndarray
) -> tuple[np.ndarray, float]:
    """Minimize a sampled softmax loss from the gains in `start`. Return the gains and the loss.

    `features` has shape (n_features, log_weights.size), and each query's first candidate is true.
    """
    scales = features.std(axis=1).astype(np.float64) + 1e-6
    # Standardizing a constant feature would amplify rounding errors into an unbounded gain.
    scales[np.ptp(features, axis=1) == 0] = 1

    def compute_loss(standardized_gains: np.ndarray) -> tuple[float, np.ndarray]:
        gains = (standardized_gains / scales).astype(np.float32)
        scores = (gains @ features).reshape(log_weights.shape) + log_weights
        scores -= scores.max(axis=1, keepdims=True)
        # The clip avoids slow subnormal numbers.
        probabilities = np.exp(scores.clip(-40, out=scores), out=scores)
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        floored = probabilities[:, 0] + _PROBABILITY_FLOOR
        query_weights = probabilities[:, 0] / floored
        probabilities[:, 0] -= 1
        probabilities *= query_weights[:, None]
        penalty = _RIDGE * standardized_gains @ standardized_gains
        loss = penalty - np.log(floored / (1 + _PROBABILITY_FLOOR)).sum(dtype=float)
        return loss, 2 * _RIDGE * standardized_gains + features @ probabilities.ravel() / scales

    options = {"ftol": 1e-5, "maxfun": 60}
    bounds = Bounds(lower_bounds, np.inf)
    result = minimize(
        compute_loss, start * scales, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return result.x / scales, float(result.fun) / len(log_weights)
