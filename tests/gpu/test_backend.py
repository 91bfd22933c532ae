"""Each operation of the GPU backend, against the CPU backend."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sktcsc._csc.atoms import normalize_atoms
from sktcsc._csc.backends.cpu.backend import CpuBackend
from sktcsc._csc.background import fit_background
from sktcsc._csc.cd.sweeps import sweep_working_set
from sktcsc._csc.codes import Codes
from sktcsc._csc.problem import Problem
from sktcsc._utils.devices import to_numpy

CPU = CpuBackend()
# The sample's shape, the atom's shape, the number of channels and the number of atoms.
SIZES = {
    "signal": ((150,), (5,), 2, 3),
    "image": ((17, 16), (3, 4), 3, 2),
    "video": ((8, 3, 4), (2, 3, 2), 1, 2),
    "many_atoms": ((6,), (5,), 15, 70),
}


def make_problem(name, circular, is_masked, dtype):
    shape, atom_shape, n_channels, n_atoms = SIZES[name]
    rng = np.random.default_rng(0)
    atoms = normalize_atoms(rng.standard_normal((n_atoms, *atom_shape, n_channels)))
    target = rng.standard_normal((2, *shape, n_channels)).astype(dtype)
    mask = rng.random(target.shape) < 0.8 if is_masked else None
    target *= mask is None or mask
    return Problem(target, mask, np.array([2.0, 2.2]), np.zeros(2), False, circular, CPU), atoms


def move_problem(problem, backend):
    mask = problem.observed_mask
    mask = None if mask is None else backend.to_device(mask)
    target = backend.to_device(problem.target)
    return replace(problem, target=target, observed_mask=mask, backend=backend)


def sort_values(codes, values):
    """Return per-entry `values` in an order that is common to all backends."""
    return to_numpy(values)[np.lexsort((to_numpy(codes.atom), to_numpy(codes.position)))]


@pytest.fixture(params=["resident", "streaming"])
def backend(request, gpu):
    from sktcsc._csc.backends.gpu.streaming import StreamingBackend

    return gpu if request.param == "resident" else StreamingBackend(gpu, max_pixels=150)


@pytest.fixture(
    params=[
        ("signal", True, False, np.float32),
        ("signal", False, True, np.float64),
        ("image", False, False, np.float32),
        ("image", True, True, np.float32),
        ("video", True, False, np.float64),
        ("many_atoms", False, False, np.float32),
    ],
    ids=str,
)
def case(request):
    return make_problem(*request.param)


def test_operations_on_given_codes_match_the_cpu(backend, case):
    problem, atoms = case
    reference = problem.create_workspace(atoms)
    reference.scan_residual(2)
    sweep_working_set(reference, 2)
    codes = reference.get_codes()
    device_codes = backend.sort_codes(reference.layout, Codes(*map(backend.to_device, codes)))
    workspace = move_problem(problem, backend).create_workspace(atoms, device_codes)
    limits = np.full(len(atoms), 0.3)
    assert np.count_nonzero(codes.value) > 3

    def compute_results(workspace):
        codes = workspace.get_codes()
        return (
            workspace.residual,
            workspace.weights,
            workspace.synthesize_samples(abs(codes.value)),
            workspace.problem.backend.synthesize_stack(workspace.layout, atoms, codes),
            workspace.sum_by_map(codes.value),
            sort_values(codes, workspace.correlate_residual()),
            *workspace.accumulate_gradient(limits),
            *workspace.compute_objective_terms(),
        )

    tolerance = 200 * np.finfo(problem.dtype).eps
    for actual, expected in zip(*map(compute_results, (workspace, reference)), strict=True):
        assert_allclose(to_numpy(actual), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("penalty", [{}, {"positive": True, "tube_alpha": np.ones(2)}], ids=len)
def test_a_scan_selects_the_working_set_of_the_cpu(backend, case, penalty):
    problem, atoms = case
    problem = replace(problem, **penalty)
    atoms = atoms[:64]  # The GPU selects within each block of this many atoms.
    results = []
    for workspace in (
        move_problem(problem, owner).create_workspace(atoms) for owner in (backend, CPU)
    ):
        workspace.admitted_maps[1, 0] = not penalty
        optimality = workspace.scan_residual(per_position=1)
        codes = workspace.get_codes()
        results.append([*optimality, *(sort_values(codes, field) for field in codes)])
    for actual, expected in zip(*results):
        assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def test_sweeps_solve_the_working_set_and_keep_the_residual_exact(backend, case):
    problem, atoms = case
    problem = move_problem(problem, backend)
    workspace = problem.create_workspace(atoms)
    workspace.scan_residual(per_position=1)
    sweep_working_set(workspace, 3, multiplier_decay=np.array([0.3, 0.0]))
    for _ in range(2):
        sweep_working_set(workspace, 3)
    codes = workspace.get_codes()
    expected_residual = problem.create_workspace(atoms, codes).residual
    assert_allclose(to_numpy(workspace.residual), to_numpy(expected_residual), atol=1e-5)
    alpha = problem.alpha[to_numpy(codes.position) // workspace.layout.sample_pixels]
    shifted = to_numpy(codes.value + workspace.correlate_residual())
    assert_allclose(to_numpy(codes.value), shifted - shifted.clip(-alpha, alpha), atol=0.01)


def test_a_scan_drops_the_codes_of_inactive_samples(gpu):
    problem, atoms = make_problem("signal", False, False, np.float32)
    workspace = move_problem(problem, gpu).create_workspace(atoms)
    workspace.scan_residual(1)
    sweep_working_set(workspace, 1)
    expected = workspace.compute_objective_terms().l1_norm * [0, 1]
    workspace.scan_residual(1, is_active=np.array([False, True]))
    assert_allclose(workspace.compute_objective_terms().l1_norm, expected)
    assert workspace.get_codes().position.min() >= workspace.layout.sample_pixels


@pytest.mark.parametrize("circular", [False, True])
@pytest.mark.parametrize(
    ("shape", "atom_shape"), [((300,), (70,)), ((41, 50), (11, 3)), ((9, 17, 8), (5, 5, 5))]
)
def test_tiles_of_one_colour_cover_disjoint_pixels(gpu, shape, atom_shape, circular):
    from sktcsc._csc.backends.gpu.tiling import get_tiling
    from sktcsc._csc.layout import Layout

    layout = Layout(1, shape, 1, atom_shape, circular)
    tiling = get_tiling(layout, gpu.device)
    slot_pixels = to_numpy(tiling.slot_pixels)
    _, coords = layout.unravel_positions(slot_pixels)
    grid_indices = np.ravel_multi_index(coords, layout.grid_shape)
    assert_array_equal(np.sort(grid_indices), np.arange(np.prod(layout.grid_shape)))
    tiles = np.split(
        slot_pixels[:, None] + layout.tap_offsets, to_numpy(tiling.tile_first_slots)[1:]
    )
    sources = [to_numpy(tiling.source_pixels)[np.unique(pixels)] for pixels in tiles]
    for start, stop in tiling.colour_ranges:
        covered = np.concatenate([np.unique(pixels[pixels >= 0]) for pixels in sources[start:stop]])
        assert len(np.unique(covered)) == len(covered)
    is_boundary = [(source != np.unique(pixels)).any() for source, pixels in zip(sources, tiles)]
    assert_array_equal(to_numpy(tiling.is_boundary_tile) != 0, is_boundary)


@pytest.mark.parametrize("knot_spacing", [(1.0, 2.5), (4.0, 40.0)])
@pytest.mark.parametrize("is_masked", [False, True])
def test_backgrounds_and_patch_energies_match_the_cpu(gpu, knot_spacing, is_masked):
    problem, _ = make_problem("image", False, is_masked, np.float64)
    results = []
    for backend in (gpu, CPU):
        moved = move_problem(problem, backend)
        energies = backend.compute_patch_energies(moved.target, (3, 4))
        results.append([energies, *fit_background(moved.target, moved.observed_mask, knot_spacing)])
    for actual, expected in zip(*results):
        assert_allclose(to_numpy(actual), expected, atol=1e-8)
