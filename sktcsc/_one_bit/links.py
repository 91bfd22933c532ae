"""The loss of binary entries under each link, finite for logits of any magnitude."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import erfcx, expit, log_ndtr, logit, ndtr, ndtri

from sktcsc._one_bit.chunked_operations import map_chunks
from sktcsc._utils.jit import jit_kernel

ArrayPair = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Link:
    """A symmetric distribution function f, and the loss -yes log f(t) - no log f(-t)."""

    probability: Callable[[np.ndarray], np.ndarray]
    quantile: Callable[[Any], Any]
    _losses: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
    _derivatives: Callable[..., None]  # Fills its last two arguments.

    def compute_losses(self, logits: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return each entry's loss, given the (2, n_entries) `weights` of "yes" and "no"."""
        return np.concatenate(map_chunks(self._losses, (logits, *weights)))

    def compute_loss(self, logits: np.ndarray, weights: np.ndarray) -> float:
        """Return the total loss."""
        return sum(
            map_chunks(lambda *chunks: _sum_in_float64(self._losses(*chunks)), (logits, *weights))
        )

    def compute_derivatives(self, logits: np.ndarray, weights: np.ndarray) -> ArrayPair:
        """Return the first and second derivatives of each entry's loss."""
        gradient = np.empty_like(logits)
        curvature = np.empty_like(logits)
        map_chunks(self._derivatives, (logits, *weights, gradient, curvature))
        return gradient, curvature

    def average(self, logits: np.ndarray) -> np.ndarray:
        """Return the logit of the mean probability along the last axis, accurate in both tails."""
        yes = self.probability(logits).mean(axis=-1)
        no = self.probability(-logits).mean(axis=-1)
        return np.sign(no - yes) * self.quantile(np.minimum(yes, no).clip(1e-300))

    def compute_base_logit(self, weights: np.ndarray) -> float:
        """Return the logit of the overall rate of "yes"."""
        yes, no = weights.sum(axis=1, dtype=np.float64)
        return float(self.quantile(np.clip(yes / (yes + no), 1e-7, 1 - 1e-7)))


@jit_kernel
def _sum_in_float64(values: np.ndarray) -> float:
    """Sum `values` in double precision."""
    total = 0.0
    for n in range(len(values)):
        total += values[n]
    return total


def _compute_minority_odds(logits: np.ndarray) -> np.ndarray:
    """Return exp(-|logits|). NumPy's exp and log are vectorized, and Numba's are not."""
    odds = _negate_magnitudes(logits)
    return np.exp(odds, out=odds)


@jit_kernel
def _negate_magnitudes(logits: np.ndarray) -> np.ndarray:
    out = np.empty_like(logits)
    for n in range(len(out)):
        out[n] = -min(abs(logits[n]), 40)  # Beyond 40, products become slow subnormal numbers.
    return out


def _compute_logistic_losses(logits: np.ndarray, yes: np.ndarray, no: np.ndarray) -> np.ndarray:
    losses = _compute_minority_odds(logits)
    losses += 1  # log is several times faster than log1p.
    _apply_class_weights(np.log(losses, out=losses), logits, yes, no)
    return losses


@jit_kernel
def _apply_class_weights(
    losses: np.ndarray, logits: np.ndarray, yes: np.ndarray, no: np.ndarray
) -> None:
    for n in range(len(losses)):
        losses[n] = (yes[n] + no[n]) * losses[n] + max(no[n] * logits[n], -yes[n] * logits[n])


def _compute_logistic_derivatives(logits: np.ndarray, *others: np.ndarray) -> None:
    _convert_odds_to_derivatives(_compute_minority_odds(logits), logits, *others)


@jit_kernel
def _convert_odds_to_derivatives(
    odds: Any, logits: Any, yes: Any, no: Any, gradient: Any, curvature: Any
) -> None:
    one = odds.dtype.type(1)
    for n in range(len(odds)):
        p_majority = one / (one + odds[n])
        p_minority = odds[n] * p_majority
        p_yes, p_no = (p_majority, p_minority) if logits[n] > 0 else (p_minority, p_majority)
        gradient[n] = no[n] * p_yes - yes[n] * p_no
        curvature[n] = (yes[n] + no[n]) * p_majority * p_minority


def _compute_probit_losses(logits: np.ndarray, yes: np.ndarray, no: np.ndarray) -> np.ndarray:
    agreeing, opposing = _split_weights_by_sign(logits, yes, no)
    log_tail = log_ndtr(-np.abs(logits))
    return -opposing * log_tail - agreeing * np.log(1 - np.exp(log_tail))


def _compute_probit_derivatives(
    logits: Any, yes: Any, no: Any, gradient: Any, curvature: Any
) -> None:
    agreeing, opposing = _split_weights_by_sign(logits, yes, no)
    magnitude = np.abs(logits)
    density = np.exp(-0.5 * np.minimum(magnitude, 12) ** 2) / math.sqrt(2 * math.pi)
    tail_ratio = math.sqrt(2 / math.pi) / erfcx(magnitude / math.sqrt(2))  # density / tail
    body_ratio = density / (1 - density / tail_ratio)  # density / (1 - tail)
    magnitude_gradient = opposing * tail_ratio - agreeing * body_ratio
    # The clip bounds the cancellation error at large magnitudes.
    tail_curvature = (tail_ratio * (tail_ratio - magnitude)).clip(0.5, 1)
    curvature[:] = opposing * tail_curvature + agreeing * body_ratio * (body_ratio + magnitude)
    gradient[:] = np.where(logits >= 0, magnitude_gradient, -magnitude_gradient)


def _split_weights_by_sign(logits: np.ndarray, yes: np.ndarray, no: np.ndarray) -> ArrayPair:
    """Return the weights of the class that each logit predicts, and of the other class."""
    positive = logits >= 0
    return np.where(positive, yes, no), np.where(positive, no, yes)


LINKS = {
    "logistic": Link(expit, logit, _compute_logistic_losses, _compute_logistic_derivatives),
    "probit": Link(ndtr, ndtri, _compute_probit_losses, _compute_probit_derivatives),
}
