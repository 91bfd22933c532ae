"""The factored solver: thin factors whose rank grows until they are optimal.

A slice's nuclear norm is the minimum of (||L||^2 + ||R||^2) / 2 over its factorizations L R^T, so
the objective is smooth in the factors. Each round runs L-BFGS, prunes vanishing components, and
adds those that violate the optimality condition.

References
----------
S. Burer and R. Monteiro, "Local minima and convergence in low-rank semidefinite programming",
Mathematical Programming 103, 2005.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from sktcsc._one_bit.chunked_operations import map_in_threads
from sktcsc._one_bit.factored.factors import Factors
from sktcsc._one_bit.factored.lbfgs import iterate_lbfgs
from sktcsc._one_bit.factored.spectrum import find_steepest_components
from sktcsc._one_bit.objective import Iterate, Objective, RankLimitError, SolverSettings
from sktcsc._one_bit.terms.term import Term
from sktcsc._utils.checks import check_memory

_STEPS_PER_ROUND = 20
_DESCENT_TOL_FRACTION = 0.05  # One step decreases the objective by far less than its excess.
_COPIES_OF_FACTORS = 30  # In the L-BFGS history, the gradients and the optimality test.
_MIN_PASS_BUDGET = 2.5e7  # Components times observed cells, that any search may use.
# Without that allowance, noiseless planted tensors lost up to 22 % in log-loss.


@dataclass(frozen=True)
class _Point:
    """The factors of each term and the offsets, with cached values and derivatives."""

    objective: Objective
    states: list[Factors]
    offsets: np.ndarray

    @cached_property
    def logits(self) -> np.ndarray:
        values = map_in_threads(Factors.evaluate, self.states)
        return self.objective.compute_logits(self.offsets, values)

    @cached_property
    def value(self) -> float:
        norm = sum(float(factors.multiplicity @ factors.magnitudes) for factors in self.states)
        return self.objective.compute_value(self.logits, self.offsets, norm)

    @cached_property
    def derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        return self.objective.link.compute_derivatives(self.logits, self.objective.weights)

    @cached_property
    def gradients(self) -> list[np.ndarray]:
        """Of the loss, at the cells of each term."""
        first = self.derivatives[0]
        return map_in_threads(lambda factors: factors.term.compute_gradient(first), self.states)

    @cached_property
    def curvatures(self) -> list[np.ndarray]:
        return [factors.term.compute_curvature(self.derivatives[1]) for factors in self.states]

    def to_vector(self) -> np.ndarray:
        return self._flatten(
            [array for p in self.states for array in (p.left, p.right)], self.offsets
        )

    def compute_gradient(self) -> np.ndarray:
        prior = self.objective.prior

        def differentiate_term(index: int) -> list[np.ndarray]:
            factors = self.states[index]
            left, right = factors.apply_adjoints(gradients[index])
            ridge = self.objective.alpha * factors.multiplicity
            return [left + ridge * factors.left, right + ridge * factors.right]

        gradients = self.gradients
        sides = chain(*map_in_threads(differentiate_term, range(len(self.states))))
        offsets = prior.apply_adjoint(self.derivatives[0]) + prior.ridge * self.offsets
        return self._flatten(sides, offsets)

    def compute_hessian_diagonal(self) -> np.ndarray:
        prior = self.objective.prior
        sides = []
        for factors, second in zip(self.states, self.curvatures):
            ridge = self.objective.alpha * factors.multiplicity
            both_parts = 1 + 1j if np.iscomplexobj(factors.left) else 1
            sides += [
                (side + ridge) * both_parts
                for side in factors.compute_mean_square().apply_adjoints(second)
            ]
        return self._flatten(
            sides, prior.apply_adjoint(self.derivatives[1], power=2) + prior.ridge + 1e-6
        )

    def with_vector(self, vector: np.ndarray) -> "_Point":
        states = []
        end = 0
        for factors in self.states:
            sides = []
            for side in (factors.left, factors.right):
                start = end
                end = end + side.nbytes // vector.itemsize
                sides.append(vector[start:end].view(side.dtype).reshape(side.shape))
            states.append(
                Factors(factors.term, sides[0], sides[1], factors.slices, factors.profiles)
            )
        return _Point(self.objective, states, vector[end:].astype(np.float64))

    def to_iterate(self, converged: bool = False) -> Iterate:
        states = {factors.term.axes: factors for factors in self.states}
        return Iterate(self.offsets, self.logits, states, self.value, converged)

    def _flatten(self, sides: Iterable[np.ndarray], offsets: np.ndarray) -> np.ndarray:
        dtype = self.objective.weights.dtype
        return np.concatenate([*(side.ravel().view(dtype) for side in sides), offsets], dtype=dtype)


def estimate_memory(term: Term) -> float:
    """Bytes for the optimality test, before any factor is stored."""
    return 30.0 * term.row_scales.itemsize * sum(term.shape) * np.clip(term.shape[2], 16, 64)


def generate_iterates(
    objective: Objective, settings: SolverSettings, warm_start: Iterate
) -> Iterator[Iterate]:
    """Yield each iterate, up to the first that has converged."""
    rng = np.random.default_rng(settings.seed)
    states = [
        warm_start.states.get(t.axes, Factors.make_zero(t)).transfer_to(t) for t in objective.terms
    ]
    point = _Point(objective, states, warm_start.offsets)
    gain = 0.0
    while True:
        tolerance = settings.tol * point.value
        point, has_descended = yield from _run_descent(point, _DESCENT_TOL_FRACTION * tolerance)
        balanced = map_in_threads(Factors.balance, point.states)
        point = _prune_components(replace(point, states=balanced))
        # After large new components, one descent stops too far from the optimum.
        is_refined = has_descended and gain <= 10 * tolerance
        point, gain = _add_components(point, tolerance / 2, settings, rng)
        converged = is_refined and gain <= tolerance / 2
        yield point.to_iterate(converged)
        if converged:
            return


def _run_descent(start: _Point, tolerance: float) -> Generator[Iterate, None, tuple[_Point, bool]]:
    """Run L-BFGS until two steps average a decrease under `tolerance`; return whether they did."""
    point = new_point = start

    def evaluate(vector: np.ndarray) -> tuple[float, Callable[[], np.ndarray]]:
        nonlocal new_point
        new_point = start.with_vector(vector)
        return new_point.value, new_point.compute_gradient

    gradient = start.compute_gradient()
    diagonal = start.compute_hessian_diagonal()
    if gradient @ (gradient / diagonal) <= tolerance / 10:
        return start, True
    values = [start.value]
    for _, value in iterate_lbfgs(evaluate, start.to_vector(), start.value, gradient, diagonal):
        point = new_point
        yield point.to_iterate()
        values.append(value)
        if len(values) > 2 and values[-3] - value <= 2 * tolerance:
            break
        if len(values) > _STEPS_PER_ROUND:
            return point, False
    return point, True


def _prune_components(point: _Point) -> _Point:
    """Drop the components whose singular value one Newton step would take to zero."""
    states = []
    for factors, first, second in zip(point.states, point.gradients, point.curvatures):
        derivative = (factors.apply_left_adjoint(first).conj() * factors.left).real.sum(axis=0)
        derivative += point.objective.alpha * factors.multiplicity * factors.magnitudes
        states.append(factors.select(derivative < factors.compute_curvatures(second)))
    if all(len(new.slices) == len(old.slices) for new, old in zip(states, point.states)):
        return point
    pruned = replace(point, states=states)
    return pruned if pruned.value <= point.value else point


def _add_components(
    point: _Point, tolerance: float, settings: SolverSettings, rng: np.random.Generator
) -> tuple[_Point, float]:
    """Add the components that violate optimality, if the predicted decrease exceeds `tolerance`.

    Return the new point and that decrease.
    """
    alpha = point.objective.alpha

    def propose_components(task: tuple[Any, ...]) -> tuple[Factors, np.ndarray]:
        factors, first, second, term_rng = task
        new, values = find_steepest_components(first, factors, alpha, term_rng)
        descent = new.multiplicity * (values - alpha)
        step_sizes = descent / (new.compute_curvatures(second) + 1e-30)
        return new.scale(step_sizes), descent * step_sizes / 2

    tasks = zip(point.states, point.gradients, point.curvatures, rng.spawn(len(point.states)))
    proposals, gains = zip(*map_in_threads(propose_components, list(tasks)))
    all_gains = np.concatenate(gains)
    if (gain := float(all_gains.sum())) <= tolerance:
        return point, gain
    # Weak directions often stop violating once the strong ones are in, and would use up the rank.
    min_gain = all_gains.max() / 30
    new_factors = [new.select(array >= min_gain) for new, array in zip(proposals, gains)]
    for factors, new in zip(point.states, new_factors):
        _check_size(factors.term, settings, len(factors.slices) + len(new.slices))
    for step in 0.25 ** np.arange(20):
        states = [
            factors.concatenate(new.scale(step)) for factors, new in zip(point.states, new_factors)
        ]
        if (grown := replace(point, states=states)).value < point.value:
            return grown, gain
    return point, 0.0


def _compute_rank_limit(term: Term) -> float:
    """Return the search's rank limit, at which the factors hold one number per observed cell.

    Below the gradient's noise norm, a smaller alpha raises the rank steeply for little gain.
    """
    n_cells = len(term.grouping)
    return max(n_cells / sum(term.shape[:2]), _MIN_PASS_BUDGET / n_cells, 32)


def _check_size(term: Term, settings: SolverSettings, n_components: int) -> None:
    if settings.limits_rank and n_components > _compute_rank_limit(term):
        raise RankLimitError
    check_memory(
        2.0 * _COPIES_OF_FACTORS * term.row_scales.itemsize * sum(term.shape) * n_components,
        f"A solution with {n_components:,} components",
        "Use a larger alpha, or alpha='auto'.",
    )
