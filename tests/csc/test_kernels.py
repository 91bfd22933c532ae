"""The CPU kernels load whole vectors and check no bounds, so tests add guards to their arrays."""

import numpy as np
import pytest
from dense import build_dense_matrix, make_random_problem
from guards import add_guards
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from sktcsc._csc.backends.cpu import kernels, screening, selection
from sktcsc._csc.backends.cpu import workspace as workspace_module
from sktcsc._csc.backends.cpu.backend import CpuBackend
from sktcsc._csc.cd.sweeps import sweep_working_set
from sktcsc._csc.problem import Problem

KERNELS = [
    (workspace_module, "run_sweeps"),
    (workspace_module, "set_multipliers"),
    (workspace_module, "screen_positions"),
    (kernels, "add_atoms"),
    (kernels, "accumulate_patches"),
    (kernels, "accumulate_objective_terms"),
    (kernels, "correlate_atoms"),
    (selection, "_correlate_and_select"),
    (selection, "_select_in_block"),
]


def run_all_kernels(problem, atoms):
    """Return everything that the kernels compute in two rounds of descent."""
    workspace = problem.create_workspace(atoms)
    for _ in range(2):
        optimality = workspace.scan_residual(2)
        sweep_working_set(workspace, 3, 1.3, multiplier_decay=np.array([0.5, 0.7]))
    codes = workspace.get_codes()
    return (
        *codes,
        *optimality,
        *workspace.compute_objective_terms(),
        *workspace.accumulate_gradient(np.ones(len(atoms))),
        workspace.correlate_residual(),
        workspace.residual,
        problem.create_workspace(atoms, codes).residual,
    )


@st.composite
def draw_problem(draw):
    atom_shape = tuple(draw(st.lists(st.integers(1, 4), min_size=1, max_size=3)))
    shape = tuple(width + draw(st.integers(0, 3)) for width in atom_shape)
    n_channels = draw(st.sampled_from([1, 3, 9]))
    n_atoms = draw(st.sampled_from([1, 7, 17]))
    atoms, sample = make_random_problem(
        draw(st.integers(0, 99)), shape, atom_shape, n_channels, n_atoms
    )
    target = np.array([sample, -sample[::-1]], draw(st.sampled_from([np.float32, np.float64])))
    observed_mask = abs(target) < 1.5 if draw(st.booleans()) else None
    target *= observed_mask is None or observed_mask
    positive = draw(st.booleans())
    circular = draw(st.booleans())
    alpha = np.full(2, 0.3)
    return Problem(target, observed_mask, alpha, 0 * alpha, positive, circular, CpuBackend()), atoms


@settings(max_examples=60, deadline=None, derandomize=True)
@given(draw_problem())
def test_no_kernel_reads_or_writes_past_its_arrays(case):
    expected_results = run_all_kernels(*case)
    with pytest.MonkeyPatch.context() as patch:
        for module, name in KERNELS:
            patch.setattr(module, name, add_guards(getattr(module, name)))
        for actual, expected in zip(run_all_kernels(*case), expected_results):
            assert np.isfinite(actual).all()
            assert_array_equal(actual, expected)


def test_guards_detect_an_array_without_padding_for_the_last_vector():
    atoms, sample = make_random_problem(0, (5,), (3,), n_channels=1)
    problem = Problem(sample[None], None, np.zeros(1), np.zeros(1), False, False, CpuBackend())
    workspace = problem.create_workspace(atoms)
    workspace.scan_residual(1)
    sweep_working_set(workspace, 1)
    unpadded = workspace.layout.unflatten(workspace.residual).ravel()
    tables = (workspace.weights, workspace.stencil, workspace.packed_atoms)
    with pytest.raises(AssertionError):
        add_guards(kernels.add_atoms)(unpadded, *tables, workspace.get_codes())


@settings(max_examples=40, deadline=None, derandomize=True)
@given(draw_problem())
def test_screening_bounds_every_correlation(case):
    problem, atoms = case
    workspace = problem.create_workspace(atoms)
    workspace.scan_residual(1)
    sweep_working_set(workspace, 2, 1.3)
    layout = workspace.layout
    bounds = workspace._upper_bounds.copy()
    positions = screening.screen_positions(
        workspace._copy_periodic(workspace.residual), workspace._scanned_residual,
        workspace.stencil, layout.strides, np.array(layout.atom_shape), 1.0, problem.alpha,
        workspace.tiles[0].span, workspace.get_codes(), bounds,
    )  # fmt: skip
    matrix = build_dense_matrix(atoms, layout.shape, "circular" if problem.circular else "open")
    residual = layout.get_interior(workspace.residual).reshape(2, -1)
    correlations = (residual @ matrix).reshape(2, len(atoms), -1)
    maxima = (correlations if problem.positive else abs(correlations)).max(axis=1).ravel()
    sample, *coords = np.indices((2, *layout.grid_shape)).reshape(len(layout.shape) + 1, -1)
    all_positions = layout.build_codes(sample, (sample, *coords), maxima).position
    assert_allclose(np.minimum(bounds[all_positions], maxima), maxima, atol=1e-5)
    assert_array_equal(positions, all_positions[bounds[all_positions] > 0.3])


@settings(max_examples=40, deadline=None, derandomize=True)
@given(draw_problem())
def test_residual_matches_the_codes_after_sweeps_with_multipliers(case):
    problem, atoms = case
    workspace = problem.create_workspace(atoms)
    for _ in range(2):
        workspace.scan_residual(2)
        sweep_working_set(workspace, 5, multiplier_decay=np.array([0.8, 0.0]))
    expected = problem.create_workspace(atoms, workspace.get_codes()).residual
    assert_allclose(workspace.residual, expected, atol=1e-4)
