"""The input and output of both solvers. Logits are in units of the noise scale."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sktcsc._one_bit.entries import Axes
from sktcsc._one_bit.links import Link
from sktcsc._one_bit.terms.offsets import OffsetPrior
from sktcsc._one_bit.terms.term import Term


@dataclass(frozen=True)
class Objective:
    """loss(offsets + terms) + alpha sum ||Z||_TNN + the offsets' ridge penalty.

    The first term is the tensor, whose cells `max_abs` bounds.
    """

    weights: np.ndarray  # (2, n_entries); zero for held-out entries
    link: Link
    prior: OffsetPrior
    terms: tuple[Term, ...]
    alpha: float
    max_abs: float | None = None

    def compute_logits(self, offsets: np.ndarray, values: list[np.ndarray]) -> np.ndarray:
        """Return the logits of all entries, given each term's Z at its cells in `values`."""
        contributions = [
            term.build_contribution(term_values) for term, term_values in zip(self.terms, values)
        ]
        return self.prior.compute_logits(offsets, self.weights, contributions)

    def compute_value(self, logits: np.ndarray, offsets: np.ndarray, nuclear_norm: float) -> float:
        loss = self.link.compute_loss(logits, self.weights)
        return loss + self.alpha * nuclear_norm + self.prior.compute_penalty(offsets)


@dataclass(frozen=True)
class SolverSettings:
    """Solver parameters. `tol` is the target relative distance from the optimal objective."""

    solver: str
    tol: float
    max_iter: int
    seed: int = 0
    rho: float | None = None
    limits_rank: bool = False


@dataclass(frozen=True)
class Iterate:
    """The state of a solver after one iteration.

    `states` maps each term's axes to the solver's state for it, which has `term`, `tensor` and
    `compute_singular_values()`. A term without a state is zero.
    """

    offsets: np.ndarray
    logits: np.ndarray
    states: dict[Axes, Any] = field(default_factory=dict)
    value: float = np.inf
    converged: bool = False


class RankLimitError(Exception):
    """Raised under `SolverSettings.limits_rank` when the rank exceeds the search's limit."""
