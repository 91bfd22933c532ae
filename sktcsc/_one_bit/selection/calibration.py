"""A gain for each additive component of the logits, and a shift, fitted to held-out entries.

Regularization shrinks each component by a different factor. This is Platt scaling with one slope
per component, shrunk towards a common slope.
"""

from typing import NamedTuple

import numpy as np

from sktcsc._one_bit.entries import GroupedValues, add_grouped_values
from sktcsc._one_bit.links import Link
from sktcsc._one_bit.objective import Iterate, Objective

_GAIN_STD = 0.4  # Prior deviation from the common gain, whose own prior is 1 +- 1.
_MAX_STEPS = 20


class Calibration(NamedTuple):
    shift: float
    gains: np.ndarray  # Negative where one "yes" makes others less likely.
    slopes: np.ndarray  # Of the covariates.
    losses: np.ndarray  # Per held-out entry, including the AIC penalty for the gains.

    @property
    def loss(self) -> float:
        return float(self.losses.sum())

    def is_better_than(self, other: "Calibration", margin: float) -> bool:
        """Return whether this loss is lower by `margin` standard errors, each at least 1 nat."""
        differences = other.losses - self.losses
        return bool(
            differences.sum() > margin * max(differences.std() * np.sqrt(len(differences)), 1)
        )


def fit_calibration(
    components: np.ndarray,
    covariates: np.ndarray,
    weights: np.ndarray,
    link: Link,
    fits_gains: bool,
) -> Calibration:
    """Fit the shift and the gains by Newton's method.

    Parameters
    ----------
    components : ndarray of shape (n_components, n_entries)
        They sum to the logits.
    covariates : ndarray of shape (n_covariates, n_entries)
        Further centered predictors, whose slopes are shrunk towards zero.
    weights : ndarray of shape (2, n_entries)
        The weights of the positive and the negative class.
    link : Link
    fits_gains : bool
        If False, the gains stay 1 and only the losses are computed.
    """
    design = np.vstack([np.ones(components.shape[1]), components, covariates])
    counts = [1, len(components), len(covariates)]
    prior = np.repeat([0.0, 1.0, 0.0], counts)
    variances = np.repeat([1, _GAIN_STD, _GAIN_STD], counts) ** 2
    precision = np.linalg.inv(np.outer(prior, prior) + np.diag(variances))

    def compute_penalized_loss(coefficients: np.ndarray) -> float:
        loss = link.compute_loss(coefficients @ design, weights)
        return loss + (coefficients - prior) @ precision @ (coefficients - prior) / 2

    coefficients = prior
    value = compute_penalized_loss(prior)
    for _ in range(_MAX_STEPS):
        first, second = link.compute_derivatives(coefficients @ design, weights)
        gradient = design @ first
        hessian = (design * second) @ design.T
        penalized_gradient = gradient + precision @ (coefficients - prior)
        step = np.linalg.solve(hessian + precision, penalized_gradient)
        if not fits_gains or step @ penalized_gradient < 0.02:
            break
        while (new_value := compute_penalized_loss(coefficients - step)) > value + 1e-6:
            step /= 2
        coefficients = coefficients - step
        value = new_value
    n_parameters = fits_gains * np.trace(np.linalg.solve(hessian + precision, hessian))
    losses = link.compute_losses(coefficients @ design, weights) + n_parameters / weights.shape[1]
    [shift], gains, slopes = np.split(coefficients, np.cumsum(counts[:2]))
    return Calibration(float(shift), gains, slopes, losses)


def compute_mean_error(objective: Objective, iterate: Iterate, calibration: Calibration) -> float:
    """Return the Newton step on the intercept of the calibrated training logits, negated.

    The calibration belongs to the fits of the folds. The fit to all entries has larger logits, so
    its mean probability is right only after a shift that makes this error equal to theirs.
    """
    weights = objective.weights
    link = objective.link
    gains = iter(calibration.gains.tolist())
    intercept = calibration.shift + next(gains) * iterate.offsets[:1].sum()
    blocks = objective.prior.get_blocks(iterate.offsets)
    contributions = [
        GroupedValues(block.grouping, gain * block.values) for block, gain in zip(blocks, gains)
    ]
    for state, gain in zip(iterate.states.values(), gains):
        contributions.append(
            state.term.build_contribution(gain * state.tensor.evaluate(state.term.cells))
        )
    logits = add_grouped_values(np.full_like(weights[0], intercept), contributions)
    first, second = link.compute_derivatives(logits, weights)
    # The ridge bounds the step where the curvature vanishes (separable data).
    return float(first.sum() / (second.sum() + 0.1 * weights.sum(axis=1).min()))
