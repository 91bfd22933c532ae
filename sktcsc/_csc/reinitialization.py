"""Updates that gradient steps cannot make: shifting atoms, and reinitializing unused ones.

References
----------
M. Aharon, M. Elad and A. Bruckstein, "K-SVD: an algorithm for designing overcomplete dictionaries
for sparse representation", IEEE Transactions on Signal Processing 54(11), 2006.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from sktcsc._csc.atoms import AtomConstraint
from sktcsc._csc.codes import Codes
from sktcsc._csc.patches import (
    PatchSample,
    find_best_shifts,
    get_max_shift,
    sample_patches,
    taper_patches,
)
from sktcsc._csc.problem import Problem
from sktcsc._utils.parallel import allocate_jobs, parallel_map
from sktcsc._utils.stacks import broadcast_per_item


def reinitialize_atoms(
    problems: Sequence[Problem],
    atoms: np.ndarray,
    constraint: AtomConstraint,
    stack_codes: Sequence[Codes | None],
    curvature: np.ndarray,
    past_curvature: np.ndarray | float,
    seed: tuple[int, ...],
    n_jobs: int | None,
) -> tuple[np.ndarray, list[Codes]]:
    """Recentre the atoms, and replace the unused ones by patches of the residual.

    Parameters
    ----------
    stack_codes : sequence of Codes
        The working set of each problem.
    curvature, past_curvature : ndarray of shape (n_atoms,)
        The data loss's curvature along each atom, in these problems and in earlier batches. An
        atom is unused if both are zero.

    Returns
    -------
    atoms : ndarray of shape (n_atoms, *atom_shape, n_channels)
    stack_codes : list of Codes
        The non-zero codes, shifted with their atoms.
    """
    unused = np.flatnonzero(curvature + past_curvature <= 0)
    tasks = [(*pair, (*seed, index)) for index, pair in enumerate(zip(problems, stack_codes))]
    outer_jobs, inner_jobs = allocate_jobs(len(tasks), n_jobs)
    analyze = partial(_analyze_residual, atoms, len(unused), n_jobs=inner_jobs)
    gradient = np.zeros(1)
    candidates: list[PatchSample] = []
    nonzero_codes = []
    for codes, stack_gradient, sample in parallel_map(analyze, tasks, outer_jobs):
        nonzero_codes.append(codes)
        gradient = gradient + stack_gradient
        candidates = [PatchSample.merge([*candidates, sample], len(unused))]
    atoms, shifts = _recentre_atoms(atoms, gradient, curvature)
    atoms = constraint.project(atoms)
    patches = constraint.normalize(taper_patches(candidates[0].patches))
    is_replaced = np.isin(np.arange(len(atoms)), unused[: len(patches)])
    atoms[is_replaced] = patches
    return atoms, [
        _shift_codes(problem, atoms, codes, shifts, is_replaced)
        for problem, codes in zip(problems, nonzero_codes)
    ]


def _analyze_residual(
    atoms: np.ndarray,
    patch_count: int,
    task: tuple[Problem, Codes | None, tuple[int, ...]],
    n_jobs: int | None,
) -> tuple[Codes, np.ndarray, PatchSample]:
    """Return the non-zero codes, the atoms' gradient on a wider support, and residual patches."""
    problem, codes, seed = task
    workspace = problem.create_workspace(atoms, codes and codes.drop_zeros(), n_jobs)
    layout = workspace.layout
    codes = workspace.get_codes()
    residual = layout.get_interior(workspace.residual)

    max_shift = get_max_shift(layout.atom_shape)
    wide_atoms = np.zeros((len(atoms), *(layout.atom_shape + 2 * max_shift), layout.n_channels))
    wide_problem = replace(problem, target=residual, observed_mask=None, circular=False)
    wide_workspace = wide_problem.create_workspace(wide_atoms, n_jobs=n_jobs)
    sample, coords = layout.unravel_positions(codes.position)
    offsets = (max_shift + layout.grid_origin).tolist()
    coords = tuple(coord + offset for coord, offset in zip(coords, offsets))
    wide_codes = wide_workspace.layout.build_codes(sample, (codes.atom, *coords), codes.value)
    wide_workspace.set_codes(problem.backend.sort_codes(wide_workspace.layout, wide_codes))
    gradient, _ = wide_workspace.accumulate_gradient(np.full(len(atoms), np.inf))

    random_generator = np.random.default_rng(seed)
    patches = sample_patches(
        residual, problem.observed_mask, layout.atom_shape, patch_count, random_generator
    )
    return codes, gradient, patches


def _recentre_atoms(
    atoms: np.ndarray, wide_gradient: np.ndarray, curvature: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Extend each atom by a Newton step, and crop the best window. Returns atoms and shifts."""
    atom_shape = atoms.shape[1:-1]
    max_shift = get_max_shift(atom_shape)
    curvature = np.where(curvature > 0, curvature, np.inf)
    extended = -wide_gradient / broadcast_per_item(curvature, atoms)
    extended[:, *map(slice, max_shift, max_shift + atom_shape)] = atoms
    shifts = find_best_shifts(extended, atom_shape)
    windows = [
        atom[*map(slice, corner, corner + atom_shape)]
        for atom, corner in zip(extended, shifts + max_shift)
    ]
    return np.array(windows), shifts


def _shift_codes(
    problem: Problem, atoms: np.ndarray, codes: Codes, shifts: np.ndarray, is_replaced: np.ndarray
) -> Codes:
    """Shift `codes` with their atoms. Drop those of replaced atoms, and those off the grid."""
    backend = problem.backend
    layout = problem.get_layout(atoms)
    sample, coords = layout.unravel_positions(codes.position)
    is_kept = backend.to_device(~is_replaced)[codes.atom]
    shifted_coords = []
    for coord, axis_shifts, size in zip(coords, backend.to_device(shifts.T), layout.grid_shape):
        coord = coord + axis_shifts[codes.atom]
        if layout.circular:
            coord %= size
        is_kept &= (coord >= 0) & (coord < size)
        shifted_coords.append(coord)
    codes = layout.build_codes(sample, (codes.atom, *shifted_coords), codes.value)
    return backend.sort_codes(layout, codes.take(is_kept))
