"""Coding by rounds of coordinate descent on a working set.

References
----------
T. Johnson and C. Guestrin, "Blitz: a principled meta-algorithm for scaling sparse optimization",
ICML 2015.
"""

import numpy as np

from sktcsc._csc.backends.protocol import Optimality, Workspace
from sktcsc._csc.cd.sweeps import sweep_working_set
from sktcsc._csc.cd.tube_norm import rescale_maps
from sktcsc._csc.orientation import transpose_codes, transpose_problem
from sktcsc._csc.problem import Problem
from sktcsc._csc.stopping import ConvergenceMonitor, Solution, StoppingRule

_MAX_ROUNDS = 200
# Continuation: a round uses at least this fraction of the largest correlation as its alpha, so
# that large codes converge before small ones enter. Like the schedules of the sweep count and of
# the multiplier decay, it was tuned on images and on planted atoms.
_CONTINUATION_FRACTION = 0.1


def solve_codes(
    problem: Problem, atoms: np.ndarray, stopping: StoppingRule, n_jobs: int | None = 1
) -> Solution:
    """Code each sample of a stack. Each stops separately, so none affects another's result."""
    axis = problem.backend.choose_leading_axis(problem.get_layout(atoms))
    workspace = transpose_problem(problem, axis).create_workspace(
        atoms.swapaxes(1, axis), n_jobs=n_jobs
    )
    solution = _run_rounds(workspace, stopping)
    if axis == 1:
        return solution
    return solution._replace(codes=transpose_codes(workspace.layout, solution.codes, axis))


def _run_rounds(workspace: Workspace, stopping: StoppingRule) -> Solution:
    problem = workspace.problem
    max_rounds = stopping.max_iter or _MAX_ROUNDS
    monitor = ConvergenceMonitor(problem, stopping)
    optimality = workspace.scan_residual(per_position=1)
    # The further alpha is below alpha_max, the more the multipliers gain.
    alpha_max = np.maximum(optimality.max_correlation, problem.alpha + 1e-30)
    max_decay = (1 - np.cbrt(problem.alpha / alpha_max)) * (problem.alpha > 0)
    previous_objective = np.full(len(problem.alpha), np.inf)
    for index in range(max_rounds + 1):
        objective = monitor.check_workspace(workspace, optimality, is_last=index == max_rounds)
        if not monitor.is_active.any():
            break
        max_decay[objective > previous_objective] /= 2  # Too large a decay oscillates.
        previous_objective = objective
        decay = max_decay * index / (index + 1) * monitor.is_active
        improve_codes(workspace, optimality, 8 + 4 * index, decay)
        optimality = workspace.scan_residual(2 + index, monitor.is_active)
    return monitor.build_solution()


def improve_codes(
    workspace: Workspace,
    optimality: Optimality,
    sweep_count: int,
    multiplier_decay: np.ndarray | None = None,
) -> None:
    """Descend on the working set of the scan that has just returned `optimality`."""
    problem = workspace.problem
    if problem.has_tube_norm:
        rescale_maps(workspace, optimality)
        for _ in range(sweep_count // 4):
            sweep_working_set(workspace, 4)
    else:
        min_alpha = _CONTINUATION_FRACTION * optimality.max_correlation * (problem.alpha > 0)
        alpha = np.maximum(problem.alpha, min_alpha)
        sweep_working_set(workspace, sweep_count, alpha=alpha, multiplier_decay=multiplier_decay)
