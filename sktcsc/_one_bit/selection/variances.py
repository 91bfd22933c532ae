"""The prior variances of effects, by empirical Bayes in a Gaussian approximation of the loss.

Effects overlap, as those of a child and its family do, so the fitted ones absorb part of any other
effect's information. A second fit, to random noise, measures that part: Hutchinson's estimator.

References
----------
D. MacKay, "Bayesian interpolation", Neural Computation 4(3), 1992.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from sktcsc._one_bit.chunked_operations import map_chunks, map_in_threads
from sktcsc._one_bit.entries import Grouping
from sktcsc._one_bit.links import Link
from sktcsc._one_bit.terms.offsets import Block, OffsetPrior, iterate_offsets, run_newton_sweep

_VARIANCES = np.geomspace(0.01, 4, 14) ** 2
_SWEEP_COUNT = 3
_MIN_FRACTION = 0.1  # The estimate from one noise vector can be negative.
_EPSILON = np.finfo(np.float32).eps


class Residuals(NamedTuple):
    """Arrays of shape (n_entries,) that describe the current fit."""

    logits: np.ndarray
    gradient: np.ndarray
    curvature: np.ndarray
    noise: np.ndarray  # Random signs times the root of `curvature`.
    unfitted_noise: np.ndarray  # What the effects leave of `noise`.
    fraction: float  # The same, as a fraction of its sum of squares.


class EffectFit:
    """An approximate fit of a growing set of effects and of their variances."""

    def __init__(self, weights: np.ndarray, link: Link, seed: int) -> None:
        self.weights = weights
        self.link = link
        self.prior = OffsetPrior()
        self.offsets = np.array([link.compute_base_logit(weights)])
        self._probe = np.zeros(1)  # The same effects, fitted to the noise.
        rng = np.random.default_rng(seed)
        self._signs = 2 * rng.integers(2, size=weights.shape[1], dtype=np.int8) - 1

    def compute_residuals(self) -> Residuals:
        logits = self.prior.compute_logits(self.offsets, self.weights)
        gradient, curvature = self.link.compute_derivatives(logits, self.weights)
        noise = self._signs * np.sqrt(curvature)
        unfitted = noise - curvature * self.prior.compute_logits(self._probe, self.weights)
        fraction = _estimate_fraction(float(noise @ unfitted), float(noise @ noise))
        return Residuals(logits, gradient, curvature, noise, unfitted, fraction)

    def compute_squared_residuals(self, logits: np.ndarray) -> np.ndarray:
        """Return each entry's sum of squared gradients over its observations."""
        sum_squares = partial(_sum_squared_residuals, self.link)
        return np.concatenate(map_chunks(sum_squares, [logits, *self.weights]))

    def add_effects(self, groupings: tuple[Grouping, ...], variances: tuple[float, ...]) -> None:
        prior = self.prior
        self.prior = OffsetPrior(prior.groupings + groupings, prior.variances + variances)
        padding = (0, len(self.prior.ridge) - len(self.offsets))
        self.offsets = np.pad(self.offsets, padding)
        self._probe = np.pad(self._probe, padding)

    def estimate_variances(self) -> None:
        """Alternate Newton sweeps with MacKay's update, and drop the vanishing effects."""
        for _ in range(_SWEEP_COUNT):
            next(iterate_offsets(self.prior, self.offsets, self.weights, self.link))
            residuals = self.compute_residuals()
            blocks = self.prior.get_blocks(self.offsets)
            probes = self.prior.get_blocks(self._probe)
            run_newton_sweep(
                -residuals.unfitted_noise, residuals.curvature, probes, np.zeros(0), np.inf
            )
            update = partial(_update_variance, residuals)
            variances, shrinkage_norms = zip(*map_in_threads(update, list(zip(blocks, probes))))
            self.prior = replace(self.prior, variances=variances)

        # For a single coefficient, this is Akaike's criterion.
        kept = [index for index, norm in enumerate(shrinkage_norms) if norm > 0.5]
        groupings = tuple(self.prior.groupings[index] for index in kept)
        self.prior = OffsetPrior(groupings, tuple(variances[index] for index in kept))
        self.offsets = np.concatenate([self.offsets[:1], *(blocks[index].values for index in kept)])
        self._probe = np.concatenate([[0], *(probes[index].values for index in kept)])


def maximize_evidence(
    grouping: Grouping, residuals: Residuals, squared_residuals: np.ndarray
) -> tuple[float, float]:
    """Return twice the largest log Bayes factor for one more effect, and the variance there."""

    def sum_by_group(values: np.ndarray, power: int = 1) -> np.ndarray:
        return grouping.sum(grouping.multiply(values, power), np.float32)

    information = sum_by_group(residuals.curvature, 2)
    noise = sum_by_group(residuals.noise)
    weighted_noise = noise / (information + information.mean() + _EPSILON)
    unfitted = weighted_noise @ sum_by_group(residuals.unfitted_noise)
    fraction = _estimate_fraction(unfitted, weighted_noise @ noise)
    information *= fraction
    # Residuals shrink as effects are fitted, so the scores' variances are taken from them.
    null_variances = sum_by_group(squared_residuals, 2) * min(fraction / residuals.fraction, 1)
    squared_scores = sum_by_group(residuals.gradient) ** 2 - null_variances + information

    evidence = np.zeros(len(_VARIANCES))
    for index, variance in enumerate(_VARIANCES.tolist()):
        inflation = 1 + variance * information
        evidence[index] = variance * (squared_scores / inflation).sum() - np.log(inflation).sum()
        if evidence[index] < evidence.max():
            break
    return float(evidence.max()), float(_VARIANCES[evidence.argmax()])


def _estimate_fraction(unfitted: float, total: float) -> float:
    """Return the fraction of an effect's information that the other effects leave to it.

    `unfitted` and `total` are quadratic forms of the noise, with and without those effects.
    """
    return float(np.clip((unfitted + 1) / (total + 1), _MIN_FRACTION, 1))


def _sum_squared_residuals(
    link: Link, logits: np.ndarray, yes: np.ndarray, no: np.ndarray
) -> np.ndarray:
    unit_weights = np.eye(2, dtype=logits.dtype)[:, :, None].repeat(len(logits), axis=2)
    if_yes, if_no = (link.compute_derivatives(logits, weights)[0] for weights in unit_weights)
    return yes * if_yes**2 + no * if_no**2


def _update_variance(residuals: Residuals, fits: tuple[Block, Block]) -> tuple[float, float]:
    """Return an effect's new variance, and the norm of its shrinkage factors.

    `fits` holds its fit to the data and its fit to the noise.
    """
    (grouping, values, ridge, _), probe = fits
    information = grouping.sum(grouping.multiply(residuals.curvature, 2))
    noise = grouping.sum(grouping.multiply(residuals.noise))
    posterior_variances = 1 / (information + ridge)
    shrinkage = information * posterior_variances
    fraction = _estimate_fraction(probe.values @ noise, posterior_variances @ noise**2)
    variance = values @ values / (fraction * shrinkage.sum() + _EPSILON)
    return float(np.clip(variance, _EPSILON, _VARIANCES[-1])), float(np.linalg.norm(shrinkage))
