"""Learning atoms by the paper's alternation of two ADMM solvers.

In each round, both solvers take a few steps from their previous state.

References
----------
C. Garcia-Cardona and B. Wohlberg, "Convolutional dictionary learning: a comparative review and
new algorithms", IEEE Trans. Comput. Imaging 4, 2018.
"""

import math
import warnings
from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sktcsc._csc.admm.atom_splitting import AtomSplitting
from sktcsc._csc.admm.rho import RhoRule, estimate_rho
from sktcsc._csc.admm.training_codes import Statistics, TrainingCodes
from sktcsc._csc.atoms import AtomConstraint, Progress, ProximalTerm, normalize_atoms
from sktcsc._csc.problem import Problem
from sktcsc._csc.reinitialization import reinitialize_atoms
from sktcsc._utils.devices import to_numpy
from sktcsc._utils.stacks import broadcast_per_item, compute_inner_products, compute_squared_norms

# These constants were tuned on digits, images, an ECG and planted atoms.
_ROUNDS = 3  # Per iteration.
_MAX_ROUNDS = 7  # Per iteration, after a setback.
_SCAN_INTERVAL = 5  # In rounds.
_BATCH_WARM_UP_ROUNDS = 2  # Of the codes alone; a mini-batch has few rounds for them to settle.
_CODE_STEPS = 2  # Per round, at the fastest rho.
_ATOM_STEPS = 2
_MOMENTUM = 0.9
# The atoms' penalty is their rho plus this times each one's curvature. Far below the curvature,
# the multiplier would take hundreds of steps to enforce the constraint.
_DAMPING = 1.5
# `_CODE_STEPS` is multiplied by the larger of these powers of rho / fastest rho, up to a limit.
_SLOWDOWN_EXPONENTS = (0.8, -0.65)
_MAX_SLOWDOWN = 15


def learn_atoms(
    problems: Sequence[Problem],
    atoms: np.ndarray,
    constraint: AtomConstraint,
    seed: int,
    n_jobs: int | None,
    proximal: ProximalTerm | None,
    reinitialization_interval: int | None,
    code_rule: RhoRule,
    atom_rule: RhoRule,
) -> Iterator[Progress]:
    """Yield the best iterate so far, indefinitely. See `Solver.learn_atoms`."""
    rho, step_count = _choose_code_steps(problems, atoms, code_rule, atom_rule)
    codes = TrainingCodes(problems, atoms, code_rule, rho, n_jobs)
    for _ in range(_BATCH_WARM_UP_ROUNDS if proximal else 1):
        codes.update_codes(atoms, step_count, scan=True)

    layouts = [problem.get_layout(atoms) for problem in problems]
    position_count = sum(layout.n_samples * math.prod(layout.grid_shape) for layout in layouts)
    proximal = proximal or ProximalTerm(atoms, np.zeros(len(atoms)))
    best = Progress(atoms, np.inf, 0.0, np.zeros(len(atoms)))
    multiplier = np.zeros_like(atoms)
    previous_atoms = atoms
    previous_objective = np.inf
    scan_schedule = _schedule_scans()
    for iteration in count(1):
        for index in range(_MAX_ROUNDS):
            statistics = codes.update_codes(atoms, step_count, next(scan_schedule))
            objective = statistics.objective + proximal.compute_penalty(atoms)
            if objective <= best.objective:
                density = statistics.nonzero_count / (len(atoms) * position_count)
                best = Progress(atoms, objective, density, statistics.usage)
            atoms, multiplier = _update_atoms(
                codes, statistics, atoms, multiplier, constraint, proximal, atom_rule
            )
            is_decreasing = objective < previous_objective
            velocity = (atoms - previous_atoms) * is_decreasing
            previous_atoms = atoms
            previous_objective = objective
            atoms = constraint.normalize(atoms + _MOMENTUM * velocity)
            # While the objective recovers from a setback, the best iterate would seem converged.
            is_recovering = is_decreasing and objective > best.objective
            if index + 1 >= _ROUNDS and not is_recovering:
                break
        yield best

        # The objective takes iterations to recover from a reinitialization, so they grow rarer.
        is_due = reinitialization_interval and iteration >= reinitialization_interval
        if is_due and math.sqrt(iteration).is_integer() and statistics.nonzero_count:
            new_atoms, stack_codes = reinitialize_atoms(
                problems, atoms, constraint, codes.get_codes(), statistics.usage, proximal.weights,
                (seed, iteration), n_jobs,
            )  # fmt: skip
            codes.set_codes(stack_codes)
            scan_schedule = _schedule_scans()
            is_unchanged = compute_inner_products(normalize_atoms(new_atoms), atoms) > 0.999
            atoms = constraint.normalize(new_atoms)
            multiplier[~is_unchanged] = 0
            previous_atoms[~is_unchanged] = atoms[~is_unchanged]
            proximal = ProximalTerm(proximal.atoms, proximal.weights * is_unchanged)


def _schedule_scans() -> Iterator[bool]:
    """Yield whether each round scans, starting with one that does."""
    return (index % _SCAN_INTERVAL == 0 for index in count())


def _update_atoms(
    codes: TrainingCodes,
    statistics: Statistics,
    atoms: np.ndarray,
    multiplier: np.ndarray,
    constraint: AtomConstraint,
    proximal: ProximalTerm,
    rule: RhoRule,
) -> tuple[np.ndarray, np.ndarray]:
    """Take steps of ADMM on the atoms for fixed codes. Returns the atoms and the multiplier."""
    weights = broadcast_per_item(proximal.weights, atoms)
    curvature = statistics.usage + proximal.weights
    curvature += 0.01 * curvature.mean() or 1.0  # Unused atoms need a scale too.
    splitting = AtomSplitting(
        atoms,
        multiplier,
        statistics.gradient + proximal.compute_gradient(atoms),
        curvature,
        lambda direction: codes.multiply_hessian(direction) + weights * direction,
    )
    mean_rho = np.array(0.0 if rule.is_adaptive else rule.initial or 1.0)
    for _ in range(_ATOM_STEPS):
        rho = curvature * (_DAMPING + mean_rho / curvature.mean())
        splitting.descend_lagrangian(rho)
        splitting.project_atoms(rho, constraint)
        mean_rho = rule.apply_schedule(mean_rho)
    return constraint.normalize(splitting.atoms), splitting.multiplier


def _choose_code_steps(
    problems: Sequence[Problem], atoms: np.ndarray, code_rule: RhoRule, atom_rule: RhoRule
) -> tuple[float, int]:
    """Return the codes' rho, and the steps per round with which they keep up with the atoms."""
    estimates = np.concatenate([estimate_rho(problem, atoms) for problem in problems])
    fastest_rho = float(estimates.mean())
    rho = code_rule.initial or fastest_rho
    ratio = rho / fastest_rho
    slowdown = max(ratio**exponent for exponent in _SLOWDOWN_EXPONENTS)
    # The codes' sum of squares is about a quarter of the samples'.
    squared_norm = sum(to_numpy(compute_squared_norms(p.target)).sum() for p in problems)
    mean_curvature = squared_norm / (4 * len(atoms))
    if slowdown > _MAX_SLOWDOWN or 0 < _MAX_SLOWDOWN * mean_curvature < (atom_rule.initial or 0):
        warnings.warn(
            "ADMM converges too slowly under this rho, so the atoms may be poor. Use rho='auto', "
            f"or a number near {fastest_rho:.2g}.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return float(rho), round(_CODE_STEPS * min(slowdown, _MAX_SLOWDOWN))
