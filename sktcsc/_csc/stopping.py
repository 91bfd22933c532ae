"""The duality gap, and the rule that ends the coding of a sample.

References
----------
S.-J. Kim, K. Koh, M. Lustig, S. Boyd and D. Gorinevsky, "An interior-point method for large-scale
l1-regularized least squares", IEEE J. Sel. Top. Signal Process. 1, 2007: the dual point and gap.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sktcsc._csc.backends.protocol import Optimality, Workspace
from sktcsc._csc.codes import Codes
from sktcsc._csc.problem import Problem
from sktcsc._utils.devices import to_numpy
from sktcsc._utils.stacks import compute_squared_norms

_DEFAULT_TOLERANCE = 1e-3
# The next three were tuned so that nearly all of 100 varied problems end within that tolerance.
_MAX_RELATIVE_GAP = 0.15
_MAX_EXTRAPOLATED_DECREASE = 2.5e-4
_DECREASE_RATIO_BOUNDS = (0.07, 0.9)
# In a sample with fewer entries the objective decreases irregularly, so both limits shrink.
_SMALL_SAMPLE_SIZE = 8192
# A solver that can stall must also reach a smaller gap, which is still decreasing.
_MAX_STALLING_GAP = 0.035
_MAX_STALLING_GAP_RATIO = 0.7  # Of the latest gap to that after half of the checks.
_MIN_STALLING_CHECK_COUNT = 7


class Solution(NamedTuple):
    codes: Codes  # The non-zeros, sorted by position.
    objective: np.ndarray  # (n_samples,)
    duality_gap: np.ndarray  # (n_samples,): an upper bound on objective - optimum
    unconverged_error: np.ndarray  # (n_samples,): the relative error at max_iter; 0 if converged


@dataclass(frozen=True)
class StoppingRule:
    """The tolerance and the iteration limit of coding. None selects the default."""

    tol: float | None
    max_iter: int | None
    can_stall: bool = False  # Whether the solver's objective can be flat far above the optimum.

    def is_satisfied(
        self, relative_errors: list[np.ndarray], objectives: list[np.ndarray], sample_size: int
    ) -> np.ndarray:
        """Return which samples have converged, given the values at all checks so far.

        The duality gap shrinks only as the square root of the suboptimality. So by default a
        larger gap also suffices, if the decreases over the last two quarters of the checks,
        extrapolated as a geometric series, leave a negligible remainder.
        """
        relative_error = relative_errors[-1]
        if self.tol is not None:
            return relative_error <= self.tol
        is_converged = relative_error <= _DEFAULT_TOLERANCE
        if len(objectives) >= (_MIN_STALLING_CHECK_COUNT if self.can_stall else 3):
            quarter = max(1, (len(objectives) - 1) // 4)
            latest, middle, earliest = objectives[::-quarter][:3]
            decrease = abs(middle - latest)
            ratio = (decrease / (abs(earliest - middle) + 1e-300)).clip(*_DECREASE_RATIO_BOUNDS)
            scale = min(1, sample_size / _SMALL_SAMPLE_SIZE) ** 0.5
            max_remainder = _MAX_EXTRAPOLATED_DECREASE * max(scale, 0.6) * latest
            is_flat = decrease * ratio <= max_remainder * (1 - ratio)
            max_gap = _MAX_RELATIVE_GAP * scale
            if self.can_stall:
                halfway_error = relative_errors[len(relative_errors) // 2]
                max_gap = np.minimum(
                    _MAX_STALLING_GAP * scale, _MAX_STALLING_GAP_RATIO * halfway_error
                )
            is_converged |= (relative_error <= max_gap) & is_flat
        return is_converged


class ConvergenceMonitor:
    """Applies a stopping rule to a stack, and records each sample's result when it stops."""

    def __init__(self, problem: Problem, stopping: StoppingRule) -> None:
        self.problem = problem
        self.stopping = stopping
        self.is_active = np.ones(len(problem.alpha), bool)
        self.final_codes: list[Codes] = []
        self._objectives: list[np.ndarray] = []
        self._errors: list[np.ndarray] = []
        self._final_statistics = np.zeros((3, len(problem.alpha)))  # As in `Solution`.

    def check_workspace(
        self, workspace: Workspace, optimality: Optimality, is_last: bool
    ) -> np.ndarray:
        """Stop the samples that have converged, or all if `is_last`. Returns the objectives."""
        terms = workspace.compute_objective_terms()
        penalty = self.problem.compute_penalty(terms.l1_norm, terms.squared_map_norms)
        is_stopping = self.check_convergence(terms.data_loss, penalty, optimality, is_last)
        if is_stopping.any():
            codes = workspace.get_codes().drop_zeros()
            if not is_stopping.all():
                sample = codes.position // workspace.layout.sample_pixels
                codes = codes.take(self.problem.backend.to_device(is_stopping)[sample])
            self.final_codes.append(codes)
        return self._objectives[-1]

    def check_convergence(
        self, data_loss: np.ndarray, penalty: np.ndarray, optimality: Optimality, is_last: bool
    ) -> np.ndarray:
        """Return which samples stop now. Their non-zeros must be added to `final_codes`."""
        objective = data_loss + penalty
        duality_gap, error = _compute_duality_gap(self.problem, data_loss, penalty, optimality)
        self._objectives.append(objective)
        self._errors.append(error)
        sample_size = math.prod(self.problem.target.shape[1:])
        is_converged = self.stopping.is_satisfied(self._errors, self._objectives, sample_size)
        is_stopping = self.is_active & (is_converged | is_last)
        statistics = [objective, duality_gap, error * ~is_converged]
        np.copyto(self._final_statistics, statistics, where=is_stopping)
        self.is_active &= ~is_stopping
        return is_stopping

    def build_solution(self) -> Solution:
        codes = Codes.concatenate(self.final_codes).sort_by_position()
        return Solution(codes, *self._final_statistics)


def _compute_duality_gap(
    problem: Problem, data_loss: np.ndarray, penalty: np.ndarray, optimality: Optimality
) -> tuple[np.ndarray, np.ndarray]:
    """Return the duality gap and the relative error of each sample.

    The dual point is the residual, scaled down until it is feasible. Without a penalty no such
    point exists, so the error is the norm of the gradient relative to that of the sample.
    """
    alpha = problem.alpha
    tube_alpha = problem.tube_alpha
    max_correlation = optimality.max_correlation
    dual_scale = np.ones_like(alpha)
    if problem.has_tube_norm:
        excess = np.sqrt(optimality.excess.max(axis=1))
        # A map's excess is convex in the threshold and zero at max_correlation: a chord bounds it.
        chord = excess * alpha + tube_alpha * (max_correlation - alpha)
        np.divide(chord, excess * max_correlation, out=dual_scale, where=excess > tube_alpha)
    else:
        np.divide(alpha, max_correlation, out=dual_scale, where=max_correlation > alpha)
    objective = data_loss + penalty
    gap = penalty - dual_scale * optimality.code_correlation + (1 - dual_scale) ** 2 * data_loss
    gap = np.maximum(gap, 0) + 8 * np.finfo(problem.dtype).eps * objective
    error = np.divide(gap, objective, out=np.zeros_like(gap), where=objective > 0)
    if not problem.has_penalty:
        sample_norm = np.sqrt(to_numpy(compute_squared_norms(problem.target)))
        gradient_norm = np.sqrt(optimality.excess.mean(axis=1))
        error = np.divide(gradient_norm, sample_norm, out=error, where=sample_norm > 0)
    return gap, error
