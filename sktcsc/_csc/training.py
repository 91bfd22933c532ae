"""Running a solver's learner on all samples at once, or on one batch at a time."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np

from sktcsc._csc.atoms import Progress, ProximalTerm
from sktcsc._csc.fit_state import FitState
from sktcsc._csc.initialization import compute_common_scale
from sktcsc._csc.model import DetrendedStack, Model, build_problem
from sktcsc._utils.stacks import compute_inner_products, compute_squared_norms

# Both were tuned on streams of images and of planted atoms.
_ITERATIONS_PER_BATCH = 2
_PROXIMAL_WEIGHT = 0.5  # Below one, since earlier batches' codes would adapt to changed atoms.

_MIN_SAME_ATOM_CORRELATION = 0.7  # Below it, an atom counts as reinitialized.


def train_full_batch(
    model: Model,
    stacks: Sequence[DetrendedStack],
    atoms: np.ndarray,
    seed: int,
    n_jobs: int | None,
    proximal_weights: np.ndarray | None = None,
    reinitialization_interval: int | None = 2,
) -> Iterator[Progress]:
    """Improve the atoms for as long as the caller iterates. Progress is in the data's units."""
    scale = compute_common_scale(stacks)
    problems = [build_problem(model, stack, scale) for stack in stacks]
    atoms = model.constraint.project(atoms.astype(float))
    proximal = None
    if proximal_weights is not None:
        proximal = ProximalTerm(atoms, proximal_weights / scale**2)
    squared_norm = sum(float(compute_squared_norms(problem.target).sum()) for problem in problems)
    for progress in model.solver.learn_atoms(
        problems, atoms, model.constraint, seed, n_jobs, proximal, reinitialization_interval
    ):
        yield progress._replace(
            objective=progress.objective * scale**2,
            usage=progress.usage * scale**2,
            null_objective=squared_norm / 2 * scale**2,
        )


def train_epoch(
    model: Model,
    batches: Iterable[Sequence[DetrendedStack]],
    state: FitState,
    seed: int,
    n_jobs: int | None,
) -> Progress:
    """Learn from each batch in turn. The objectives are summed over the batches."""
    atoms = state.atoms
    usage = state.usage
    statistics = []
    for batch_index, stacks in enumerate(batches, state.batch_count):
        progress = _train_on_batch(model, stacks, atoms, usage, batch_index, seed, n_jobs)
        atoms = progress.atoms.astype(atoms.dtype)
        usage = progress.usage
        statistics.append((progress.objective, progress.density, progress.null_objective))
    objective, density, null_objective = np.sum(statistics, axis=0)
    return Progress(atoms, objective, density / len(statistics), usage, null_objective)


def _train_on_batch(
    model: Model,
    stacks: Sequence[DetrendedStack],
    atoms: np.ndarray,
    past_usage: np.ndarray,
    batch_index: int,
    seed: int,
    n_jobs: int | None,
) -> Progress:
    """Fit one batch, with a proximal term on each atom in proportion to its `past_usage`.

    Early batches were coded with inaccurate atoms, so their weight decays. The returned usage
    includes the past usage, except for atoms that have been reinitialized.

    References
    ----------
    J. Mairal, F. Bach, J. Ponce and G. Sapiro, "Online learning for matrix factorization and sparse
    coding", Journal of Machine Learning Research 11, 2010.
    """
    past_usage = past_usage * batch_index / (batch_index + 1)
    # Only batches whose index is a perfect square reinitialize atoms, so that this becomes rarer.
    reinitializes_atoms = math.isqrt(batch_index) ** 2 == batch_index
    iterations = train_full_batch(
        model,
        stacks,
        atoms,
        seed + batch_index,
        n_jobs,
        proximal_weights=_PROXIMAL_WEIGHT * past_usage,
        reinitialization_interval=1 if reinitializes_atoms else None,
    )
    *_, progress = islice(iterations, _ITERATIONS_PER_BATCH)
    is_same_atom = compute_inner_products(progress.atoms, atoms) > _MIN_SAME_ATOM_CORRELATION
    return progress._replace(usage=progress.usage + past_usage * is_same_atom)
