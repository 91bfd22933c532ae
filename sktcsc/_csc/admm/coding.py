"""Coding by ADMM: when to scan, adapt rho and stop."""

from dataclasses import replace

import numpy as np

from sktcsc._csc.admm.canvas import Canvas
from sktcsc._csc.admm.code_splitting import CodeSplitting, Steps, compute_sample_products
from sktcsc._csc.admm.fourier import FrequencySystem
from sktcsc._csc.admm.rho import RhoRule, estimate_rho
from sktcsc._csc.problem import Problem
from sktcsc._csc.stopping import ConvergenceMonitor, Solution, StoppingRule

_MAX_ITERATIONS = 5000
_CHECK_INTERVAL = 8  # A check scans the sample, which costs several iterations.
_PER_POSITION = 2  # At the first scan; one more at each later scan.
_BALANCING_EXPONENT = 0.2  # Tuned on images and signals.


def solve_codes(
    problem: Problem, atoms: np.ndarray, stopping: StoppingRule, rule: RhoRule, n_jobs: int | None
) -> Solution:
    """Code each sample of a stack. Each stops separately, so none affects another's result."""
    canvas = Canvas(problem, atoms)
    system = FrequencySystem(canvas.problem, atoms, n_jobs)
    rho = estimate_rho(problem, atoms)
    if rule.initial is not None:
        rho[:] = rule.initial
    splitting = CodeSplitting(canvas, atoms, system, rho, n_jobs)
    monitor = ConvergenceMonitor(problem, replace(stopping, can_stall=True))
    max_iter = stopping.max_iter or _MAX_ITERATIONS
    _check_convergence(splitting, monitor, 0, is_last=False)
    iteration = 0
    while monitor.is_active.any():
        splitting.update_codes()
        splitting.set_rho(rho)
        is_check = iteration > 0 and (iteration % _CHECK_INTERVAL == 0 or iteration == max_iter)
        if is_check and rule.is_adaptive:
            rho = _balance_rho(splitting, splitting.update_dual(), iteration)
        else:
            splitting.update_dual()
            rho = rule.apply_schedule(rho)
        if is_check:
            _check_convergence(splitting, monitor, iteration, is_last=iteration == max_iter)
        iteration += 1
    return monitor.build_solution()


def _check_convergence(
    splitting: CodeSplitting, monitor: ConvergenceMonitor, iteration: int, is_last: bool
) -> None:
    """Stop the samples that have converged. The scan for the duality gap renews the working set."""
    problem = monitor.problem
    canvas = splitting.canvas
    codes = splitting.get_codes().drop_zeros()
    dual_point, objective = splitting.evaluate_codes()
    # ADMM's dual gives a far smaller gap than the residual. But only the residual proves at once
    # that zero codes are optimal, and without a penalty the error is defined by its correlations.
    if iteration and problem.has_penalty:
        dual_point = splitting.compute_dual_point()
    per_position = _PER_POSITION + iteration // _CHECK_INTERVAL
    optimality = splitting.scan_offsets(dual_point, per_position, monitor.is_active)
    # The monitor expects a residual, so split the objective as if the dual point were one.
    data_loss = compute_sample_products(dual_point, dual_point) / 2
    code_correlation = compute_sample_products(canvas.problem.target, dual_point) - 2 * data_loss
    optimality = optimality._replace(code_correlation=code_correlation)
    is_stopping = monitor.check_convergence(data_loss, objective - data_loss, optimality, is_last)
    if is_stopping.any():
        sample = codes.position // canvas.layout.sample_pixels
        codes = codes.take(problem.backend.to_device(is_stopping)[sample])
        monitor.final_codes.append(canvas.extract_codes(codes))


def _balance_rho(splitting: CodeSplitting, steps: Steps, iteration: int) -> np.ndarray:
    """Return a rho under which both terms of ``offset + D^T dual`` take steps of similar norms."""
    rho = splitting.rho
    offset_term = splitting.workspace.sum_by_map(steps.offset**2).sum(axis=1)
    dual_term = compute_sample_products(steps.dual, steps.right_side)
    dual_term -= rho * compute_sample_products(steps.dual, steps.dual)
    tiny = 1e-100  # The ratio is 1 if neither term changes.
    ratio = (np.maximum(dual_term, 0) + tiny) / (offset_term + tiny)
    max_factor = 1 + 1 / (1 + iteration / 200) ** 2  # Summable changes keep ADMM convergent.
    return rho * (ratio**_BALANCING_EXPONENT).clip(1 / max_factor, max_factor)
