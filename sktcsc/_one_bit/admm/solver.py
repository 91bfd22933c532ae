"""ADMM on dense terms. One copy of each fits the entries and the bound; the other is low-rank.

References
----------
S. Boyd, N. Parikh, E. Chu, B. Peleato and J. Eckstein, "Distributed optimization and statistical
learning via the alternating direction method of multipliers", Foundations and Trends in Machine
Learning 3(1), 2011.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from sktcsc._one_bit.admm.likelihood import fit_entries
from sktcsc._one_bit.admm.thresholding import threshold_slices
from sktcsc._one_bit.chunked_operations import (
    apply_ufunc_in_chunks,
    compute_dot,
    map_chunks,
    put_entries,
    take_entries,
)
from sktcsc._one_bit.objective import Iterate, Objective, SolverSettings
from sktcsc._one_bit.terms.low_rank import DenseTensor
from sktcsc._one_bit.terms.term import Term
from sktcsc._utils.jit import jit_kernel

_RELAXATION = 1.7  # Saves over a fifth of the iterations on real and planted tables.
_MAX_SWEEPS = 4
_RHO_PERIOD = 3  # With at most a doubling each time, saves a quarter under an active bound.
_LAST_RHO_UPDATE = 100  # ADMM converges once rho is fixed.
_RHO_GAIN = 1.7  # Fitted to the time and the final objective on kinships and planted tensors.
_BOUND_ERROR_FACTOR = 10  # At the bound, the objective's error is linear in the residual.


@dataclass(frozen=True)
class DenseState:
    """ADMM's variables for one term. Arrays have shape (tube length, n1, n2)."""

    term: Term
    low_rank: np.ndarray
    dual: np.ndarray  # Scaled: its spectral norm is alpha / rho.
    rho: float
    alpha: float
    spectrum: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    subspaces: list[np.ndarray | None] | None = None

    @property
    def tensor(self) -> DenseTensor:
        return DenseTensor(np.moveaxis(self.low_rank, 0, -1))

    def compute_singular_values(self) -> np.ndarray:
        return self.spectrum

    def rescale(self, alpha: float, rho: float) -> "DenseState":
        dual = self.dual * (alpha / self.alpha * self.rho / rho)
        return replace(self, dual=dual, alpha=alpha, rho=rho)


def estimate_memory(term: Term) -> float:
    """Return the bytes for the iterates, their spectra and the search's warm starts."""
    return 24.0 * term.row_scales.itemsize * math.prod(term.shape)


def generate_iterates(
    objective: Objective, settings: SolverSettings, warm_start: Iterate
) -> Iterator[Iterate]:
    """Yield each iterate, up to the first that has converged."""
    terms = objective.terms
    bound = objective.max_abs
    offsets = warm_start.offsets
    weights = objective.weights.sum(axis=0)
    curvatures = [
        float(t.compute_curvature(weights).sum()) / (4 * math.prod(t.shape)) for t in terms
    ]
    states = [_initialize_state(objective, term, warm_start) for term in terms]
    balanced = list(map(_compute_balanced_rho, states, curvatures))
    states = [p.rescale(objective.alpha, settings.rho or rho) for p, rho in zip(states, balanced)]
    observed = [
        np.ravel_multi_index((term.cells[2], *term.cells[:2]), state.dual.shape).view(np.uintp)
        for term, state in zip(terms, states)
    ]
    values = [take_entries(p.low_rank, cells) for p, cells in zip(states, observed)]
    value = math.inf
    fitted = objective.compute_logits(offsets, values)

    for iteration in itertools.count(1):
        copies = [apply_ufunc_in_chunks(np.subtract, p.low_rank, p.dual) for p in states]
        rhos = [p.rho for p in states]
        targets = list(map(take_entries, copies, observed))
        # Overlapping terms can cycle if one sweep is taken for their exact minimum.
        for _ in range(min(1 + iteration // 15, len(terms), _MAX_SWEEPS)):
            values, offsets = fit_entries(objective, rhos, values, offsets, fitted, targets)
        error = 0.0
        complete = True
        for index, copy in enumerate(copies):
            if bound is not None:
                copy.clip(-bound, bound, out=copy)
            put_entries(copy, observed[index], values[index])
            state, residual, is_complete = _update_low_rank(
                states[index], copy, 1 if index else _RELAXATION, settings.seed
            )
            states[index] = state
            balanced[index] = _compute_balanced_rho(state, curvatures[index])
            # The residual measures the distance from the optimum at the balanced rho, and
            # underestimates it at any other.
            error += 2 * max(balanced[index], state.rho**2 / balanced[index]) * residual**2
            complete &= is_complete

        feasible, clipping_cost = _clip_to_bound(states[0], bound)
        feasible_states = [feasible, *states[1:]]
        logits = objective.compute_logits(
            offsets, [take_entries(p.low_rank, c) for p, c in zip(feasible_states, observed)]
        )
        norm = sum(
            state.term.transform.compute_nuclear_norm(state.spectrum) for state in feasible_states
        )
        previous = value
        value = objective.compute_value(logits, offsets, norm)
        # The objective's own change covers the offsets and the subspaces.
        error = max(error + clipping_cost, abs(previous - value))
        if bound is not None and np.abs(states[0].low_rank).max() > 0.9 * bound:
            error *= _BOUND_ERROR_FACTOR
        converged = complete and error <= settings.tol * value
        yield Iterate(offsets, logits, {p.term.axes: p for p in feasible_states}, value, converged)
        if converged:
            return
        if settings.rho is None and iteration % _RHO_PERIOD == 0 and iteration < _LAST_RHO_UPDATE:
            states = [
                state.rescale(state.alpha, min(max(rho, state.rho / 2), 2 * state.rho))
                for state, rho in zip(states, balanced)
            ]


def _initialize_state(objective: Objective, term: Term, warm_start: Iterate) -> DenseState:
    """Return the warm start if there is one, else Z = 0, or the base rate without an intercept."""
    if state := warm_start.states.get(term.axes):
        subspaces = state.subspaces if state.term.transform is term.transform else None
        return replace(state, term=term, subspaces=subspaces).rescale(objective.alpha, state.rho)
    dual = np.zeros((term.shape[2], *term.shape[:2]), objective.weights.dtype)
    carries_rate = not objective.prior.has_intercept and term is objective.terms[0]
    initial_value = objective.link.compute_base_logit(objective.weights) if carries_rate else 0.0
    return DenseState(term, dual + initial_value, dual, 1.0, objective.alpha)


def _update_low_rank(
    state: DenseState, buffer: np.ndarray, relaxation: float, seed: int
) -> tuple[DenseState, float, bool]:
    """Update the low-rank copy and the dual, given the other copy in `buffer`.

    Also return the primal residual's norm, and whether no singular value was missed.
    """
    flat = [array.reshape(-1) for array in (buffer, state.low_rank, state.dual)]
    residual = math.sqrt(sum(map_chunks(_apply_relaxation, flat, buffer.dtype.type(relaxation))))
    transform = state.term.transform
    threshold = state.alpha / state.rho
    shrunk = threshold_slices(transform.forward(buffer), threshold, state.subspaces, seed)
    low_rank = transform.inverse(shrunk.slices)
    map_chunks(np.subtract, (flat[0], low_rank.reshape(-1), flat[0]))
    state = replace(
        state,
        low_rank=low_rank,
        dual=buffer,
        spectrum=shrunk.singular_values,
        subspaces=shrunk.subspaces,
    )
    return state, residual, shrunk.complete


@jit_kernel
def _apply_relaxation(
    buffer: np.ndarray, low_rank: np.ndarray, dual: np.ndarray, relaxation: float
) -> float:
    """Convert `buffer` to the over-relaxed input of thresholding. Return the squared residual."""
    squares = 0.0
    for n in range(len(buffer)):
        residual = buffer[n] - low_rank[n]
        buffer[n] = low_rank[n] + relaxation * residual + dual[n]
        squares += residual * residual
    return squares


def _clip_to_bound(state: DenseState, bound: float | None) -> tuple[DenseState, float]:
    """Clip the tensor to `bound`, and estimate the resulting increase of the objective."""
    if bound is None or np.abs(state.low_rank).max() <= bound:
        return state, 0.0
    clipped = state.low_rank.clip(-bound, bound)
    spectrum = state.term.transform.compute_singular_values(clipped)
    cost = state.alpha * _compute_norm(state.low_rank - clipped)
    return replace(state, low_rank=clipped, spectrum=spectrum), cost


def _compute_balanced_rho(state: DenseState, curvature: float) -> float:
    """Return a rho at which the primal and the scaled dual variable have similar norms."""
    multiplier_norm = _compute_norm(state.dual) * state.rho
    if multiplier_norm == 0:  # A cold start: logits of a few units suit kinships and nations.
        scale = float(state.term.scales.mean())
        return 0.4 * state.alpha * scale / math.sqrt(max(state.term.shape[:2]))
    return _RHO_GAIN / (_compute_norm(state.low_rank) / multiplier_norm + 1 / curvature)


def _compute_norm(array: np.ndarray) -> float:
    return math.sqrt(compute_dot(array, array))
