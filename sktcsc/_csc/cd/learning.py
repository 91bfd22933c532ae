"""Learning atoms by alternating coordinate descent on the codes with gradient steps on the atoms.

Each step gives candidate atoms. The codes are updated for them, and they are accepted only if the
objective has not increased. That update is a pure function of one stack, so any joblib backend can
run it.

References
----------
B. T. Polyak, "Some methods of speeding up the convergence of iteration methods", USSR
Computational Mathematics and Mathematical Physics 4(5), 1964.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, repeat
from operator import add
from typing import NamedTuple

import numpy as np

from sktcsc._csc.atoms import AtomConstraint, Progress, ProximalTerm, normalize_atoms
from sktcsc._csc.cd.coding import improve_codes
from sktcsc._csc.cd.shrinkage import WienerFilter
from sktcsc._csc.cd.sweeps import sweep_working_set
from sktcsc._csc.codes import Codes
from sktcsc._csc.orientation import transpose_problem
from sktcsc._csc.problem import Problem
from sktcsc._csc.reinitialization import reinitialize_atoms
from sktcsc._utils.parallel import allocate_jobs, parallel_map
from sktcsc._utils.stacks import broadcast_per_item, compute_inner_products

# These were tuned for the time to a given objective on natural images.
_STEPS_PER_SCAN = 7  # A scan costs about as much as three steps.
_MAX_STEP_SIZE = 0.5
_MOMENTUM = 0.7
_SWEEP_COUNT = 2
_RELAXATION = 1.7
# The factor on alpha in the first iterations. Sparser codes are cheaper, and separate the atoms.
_CONTINUATION_FACTORS = (2.0, 1.7, 1.4)
# In the gradient, each squared code is clipped to this fraction of its atom's usage. Otherwise
# atoms converge to single high-contrast patches.
_MAX_USAGE_FRACTION = 0.08


class Statistics(NamedTuple):
    """The sums over stacks that determine a step on the atoms."""

    objective: float  # At the raised alpha, during continuation.
    continuation_penalty: float  # The amount by which the raised alpha increases `objective`.
    data_loss: float
    gradient: np.ndarray  # Shaped like the atoms.
    usage: np.ndarray  # (n_atoms,): the sum of squared codes
    curvature: np.ndarray  # (n_atoms,): of the data loss, if no two codes overlapped
    nonzero_count: int


class Iterate(NamedTuple):
    atoms: np.ndarray
    codes: Sequence[Codes | None]  # One working set per stack.
    proximal: ProximalTerm | None
    statistics: Statistics

    @property
    def objective(self) -> float:
        return self.statistics.objective - self.statistics.continuation_penalty


def learn_atoms(
    problems: Sequence[Problem],
    atoms: np.ndarray,
    constraint: AtomConstraint,
    seed: int,
    n_jobs: int | None,
    proximal: ProximalTerm | None = None,
    reinitialization_interval: int | None = 2,
) -> Iterator[Progress]:
    """Yield the best iterate so far, indefinitely. See `Solver.learn_atoms`."""
    layouts = [problem.get_layout(atoms) for problem in problems]
    axis = min(
        problem.backend.choose_leading_axis(layout) for problem, layout in zip(problems, layouts)
    )
    problems = [transpose_problem(problem, axis) for problem in problems]
    atoms = atoms.swapaxes(1, axis)
    proximal = proximal and proximal._replace(atoms=proximal.atoms.swapaxes(1, axis))
    position_count = sum(layout.n_samples * math.prod(layout.grid_shape) for layout in layouts)
    observed_count = sum(problem.observed_count for problem in problems)

    codes: Sequence[Codes | None] = [None] * len(problems)
    code_limits = np.full(len(atoms), np.inf)
    step_size = _MAX_STEP_SIZE
    velocity = np.zeros_like(atoms)
    best = None
    alpha_factors = chain(() if proximal else _CONTINUATION_FACTORS, repeat(1.0))
    for iteration, alpha_factor in enumerate(alpha_factors, 1):
        evaluate = partial(_evaluate_candidate, problems, alpha_factor, code_limits, n_jobs)
        iterate = evaluate(atoms, codes, proximal, scan=True)
        if alpha_factor > 1 and not iterate.statistics.nonzero_count:
            continue
        # During continuation the residual still contains signal, so it gives no noise estimate.
        noise_variance = 2 * iterate.statistics.data_loss / observed_count * (alpha_factor == 1)
        iterate, step_size, velocity = _take_heavy_ball_steps(
            evaluate, iterate, constraint, noise_variance, step_size, velocity
        )
        if best is None or iterate.objective <= best.objective:
            best = iterate
        atoms, codes, proximal, statistics = best
        usage = statistics.usage
        code_limits = np.sqrt(_MAX_USAGE_FRACTION * np.where(usage > 0, usage, np.inf))
        density = statistics.nonzero_count / (len(atoms) * position_count)
        yield Progress(atoms.swapaxes(1, axis), best.objective, density, usage)

        is_due = reinitialization_interval and iteration % reinitialization_interval == 0
        # Under a raised alpha, an atom that matches a weak pattern would appear unused.
        if is_due and alpha_factor == 1 and statistics.nonzero_count:
            past_curvature = proximal.weights if proximal else 0.0
            atoms, codes = reinitialize_atoms(
                problems, atoms, constraint, codes, statistics.curvature - past_curvature,
                past_curvature, (seed, iteration), n_jobs,
            )  # fmt: skip
            is_unchanged = compute_inner_products(atoms, normalize_atoms(best.atoms)) > 0.999
            velocity[~is_unchanged] = 0
            code_limits[~is_unchanged] = np.inf
            proximal = proximal and ProximalTerm(proximal.atoms, proximal.weights * is_unchanged)


def _take_heavy_ball_steps(
    evaluate: Callable[..., Iterate],
    iterate: Iterate,
    constraint: AtomConstraint,
    noise_variance: float,
    step_size: float,
    velocity: np.ndarray,
) -> tuple[Iterate, float, np.ndarray]:
    """Step on the atoms with a fixed working set. Returns the iterate, step size and velocity."""
    curvature = np.where(iterate.statistics.curvature > 0, iterate.statistics.curvature, np.inf)
    step_size = max(step_size, _MAX_STEP_SIZE / 4)
    wiener_filter = None
    for _ in range(_STEPS_PER_SCAN):
        direction = _compute_newton_step(iterate, constraint)
        if noise_variance:
            if wiener_filter is None:
                wiener_filter = WienerFilter(iterate.atoms + direction, noise_variance / curvature)
            direction = wiener_filter.filter_step(iterate.atoms, direction)
        atoms = constraint.normalize(iterate.atoms + step_size * direction + _MOMENTUM * velocity)
        candidate = evaluate(atoms, iterate.codes, iterate.proximal, scan=False)
        if candidate.statistics.objective <= iterate.statistics.objective:
            step_size = min(_MAX_STEP_SIZE, 1.2 * step_size)
            velocity = atoms - iterate.atoms
            iterate = candidate
        else:
            step_size /= 2
            velocity = np.zeros_like(atoms)
    return iterate, step_size, velocity


def _compute_newton_step(iterate: Iterate, constraint: AtomConstraint) -> np.ndarray:
    """Return the tangent step that would be optimal if no two codes overlapped."""
    statistics = iterate.statistics
    gradient = constraint.project_to_tangent(iterate.atoms, statistics.gradient)
    curvature = np.where(statistics.curvature > 0, statistics.curvature, np.inf)
    return -gradient / broadcast_per_item(curvature, gradient)


def _evaluate_candidate(
    problems: Sequence[Problem],
    alpha_factor: float,
    code_limits: np.ndarray,
    n_jobs: int | None,
    atoms: np.ndarray,
    codes: Sequence[Codes | None],
    proximal: ProximalTerm | None,
    scan: bool,
) -> Iterate:
    """Update the codes of all stacks for `atoms`, and sum their statistics."""
    zeros = np.zeros(len(atoms))
    total = Statistics(0.0, 0.0, 0.0, 0 * atoms, zeros, zeros, 0)
    outer_jobs, inner_jobs = allocate_jobs(len(problems), n_jobs)
    update = partial(_update_stack, atoms, alpha_factor, code_limits, scan, n_jobs=inner_jobs)
    updated_codes = []
    tasks = list(zip(problems, codes))
    for stack_codes, statistics in parallel_map(update, tasks, outer_jobs):
        updated_codes.append(stack_codes)
        total = Statistics(*map(add, total, statistics))
    if proximal is not None:
        total = total._replace(
            objective=total.objective + proximal.compute_penalty(atoms),
            gradient=total.gradient + proximal.compute_gradient(atoms),
            curvature=total.curvature + proximal.weights,
        )
    return Iterate(atoms, updated_codes, proximal, total)


def _update_stack(
    atoms: np.ndarray,
    alpha_factor: float,
    code_limits: np.ndarray,
    scan: bool,
    task: tuple[Problem, Codes | None],
    n_jobs: int | None,
) -> tuple[Codes, Statistics]:
    """Update one stack's codes at `alpha_factor` times alpha; if `scan`, on a new working set."""
    problem, codes = task
    raised_problem = replace(problem, alpha=alpha_factor * problem.alpha)
    workspace = raised_problem.create_workspace(atoms, codes, n_jobs)
    optimality = workspace.scan_residual(per_position=1) if scan else None
    if optimality and problem.has_tube_norm:
        improve_codes(workspace, optimality, sweep_count=4)
    else:
        sweep_working_set(workspace, _SWEEP_COUNT, _RELAXATION)

    gradient, curvature = workspace.accumulate_gradient(code_limits)
    terms = workspace.compute_objective_terms()
    codes = workspace.get_codes()
    data_loss = terms.data_loss.sum()
    penalty = raised_problem.compute_penalty(terms.l1_norm, terms.squared_map_norms).sum()
    return codes, Statistics(
        objective=data_loss + penalty,
        continuation_penalty=((alpha_factor - 1) * problem.alpha) @ terms.l1_norm,
        data_loss=data_loss,
        gradient=gradient,
        usage=terms.squared_map_norms.sum(axis=0),
        curvature=curvature * (problem.observed_count / math.prod(problem.target.shape)),
        nonzero_count=int(problem.backend.xp.count_nonzero(codes.value != 0)),
    )
