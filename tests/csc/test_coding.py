"""Both solvers against the explicit lasso problem, and against SPORCO."""

import numpy as np
import pytest
from dense import DenseProblem, build_dense_matrix, make_coder, make_random_problem
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sporco.admm.cbpdn import ConvBPDN

from sktcsc._csc import layout
from sktcsc._csc.backends.cpu import correlation, packing, selection, tiling, workspace
from sktcsc._utils.parallel import parallel_map
from sktcsc.datasets import make_convolutional_data

SIZES = [((19,), (5,)), ((7, 6), (3, 2)), ((4, 3, 4), (2, 2, 3))]
parametrize_solvers = pytest.mark.parametrize("solver", ["cd", "admm"])
parametrize_boundaries = pytest.mark.parametrize("boundary", ["open", "circular"])


@parametrize_boundaries
@pytest.mark.parametrize(("shape", "atom_shape"), SIZES)
@pytest.mark.parametrize("missing", [0, 0.3])
@pytest.mark.parametrize(
    "penalty",
    [
        {"alpha": 0.3},
        {"alpha": 0.3, "positive": True},
        {"alpha": 0.2, "tube_alpha": 2.0},
        {"alpha": 0.0, "tube_alpha": 2.0, "positive": True},
    ],
)
def test_both_solvers_reach_the_optimum(boundary, shape, atom_shape, missing, penalty):
    atoms, sample = make_random_problem(0, shape, atom_shape, missing=missing)
    problem = DenseProblem(atoms, sample, boundary=boundary, **penalty)
    optimum = problem.compute_optimum()
    for solver in ("cd", "admm"):
        model = make_coder(
            atoms, [sample], solver=solver, boundary=boundary, code_tol=1e-7, **penalty
        )
        [encoding] = model.encode([sample])
        assert problem.compute_objective(encoding) == pytest.approx(optimum, rel=1e-6)
        assert encoding.objective == pytest.approx(problem.compute_objective(encoding), rel=1e-9)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore:Every code")
@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 1000),
    size=st.sampled_from([*SIZES, ((3,), (3,)), ((2, 3, 2, 2), (2, 1, 2, 2))]),
    n_channels=st.sampled_from([1, 3, 9]),
    alpha=st.sampled_from([0.05, 0.5, 2.0]),
    tube_alpha=st.sampled_from([0.0, 0.01, 1.5]),
    positive=st.booleans(),
    boundary=st.sampled_from(["open", "circular"]),
    solver=st.sampled_from(["cd", "admm"]),
    max_iter=st.sampled_from([1, 3, "auto"]),
)
def test_duality_gap_bounds_the_error(seed, size, n_channels, solver, max_iter, **parameters):
    atoms, sample = make_random_problem(seed, *size, n_channels, missing=0.2 * (seed % 2))
    model = make_coder(atoms, [sample], solver=solver, code_max_iter=max_iter, **parameters)
    [encoding] = model.encode([sample])
    problem = DenseProblem(atoms, sample, **parameters)
    error = problem.compute_objective(encoding) - problem.compute_optimum()
    assert error <= encoding.duality_gap + 1e-7
    assert max_iter != "auto" or error <= 1e-3 * encoding.objective + 1e-7


@pytest.mark.parametrize("fraction", [0.1, 0.01, 0.001])
@pytest.mark.parametrize("positive", [False, True])
def test_default_tolerance_is_accurate_where_smooth_atoms_overlap(fraction, positive):
    """The problem is ill-conditioned, so the objective can change slowly far from the optimum."""
    atoms, sample = (array.cumsum(axis=-2) for array in make_random_problem(1, (60,), (8,), 1, 6))
    alpha = fraction * make_coder(atoms, [sample]).alpha_max([sample])
    model = make_coder(atoms, [sample], alpha=alpha, positive=positive)
    problem = DenseProblem(model.components_, sample, alpha=alpha, positive=positive)
    assert problem.compute_objective(*model.encode([sample])) <= 1.001 * problem.compute_optimum()


@parametrize_solvers
def test_default_tolerance_is_accurate_for_each_small_sample(solver):
    X = load_digits().images[:12, ..., None] / 16
    atoms = gaussian_filter(np.random.default_rng(0).normal(size=(16, 4, 4, 1)), (0, 1, 1, 0))
    model = make_coder(atoms, X, alpha=0.03, solver=solver)
    for sample, encoding in zip(X, model.encode(X)):
        problem = DenseProblem(model.components_, sample, alpha=0.03)
        assert problem.compute_objective(encoding) <= 1.001 * problem.compute_optimum()


@parametrize_solvers
def test_codes_match_sporco(solver):
    atoms, sample = make_random_problem(1, (12, 10), (4, 3), n_channels=3)
    options = ConvBPDN.Options({"MaxMainIter": 2000, "RelStopTol": 1e-9})
    expected = ConvBPDN(np.moveaxis(atoms, 0, -1), sample, 0.4, options, dimK=0).solve()
    model = make_coder(
        atoms, [sample], alpha=0.4, boundary="circular", solver=solver, code_tol=1e-9
    )
    codes = model.encode([sample])[0].coefficients.toarray()
    assert_allclose(codes, np.moveaxis(expected.squeeze(), -1, 0), atol=1e-5)


@pytest.mark.parametrize(
    "rho",
    [{"rho": 0.5}, {"rho": {"codes": 5}}, {"rho": 1, "rho_schedule": (0.01, 4)}],
)
def test_rho_selects_admm_and_does_not_change_the_codes(rho):
    atoms, sample = make_random_problem(2, (9, 8), (3, 3), n_channels=4)
    parameters = {"alpha": 0.5, "code_tol": 1e-9}
    model = make_coder(atoms, [sample], **parameters, **rho)
    assert model.solver_ == "admm"
    assert_allclose(
        model.transform([sample]),
        make_coder(atoms, [sample], **parameters).transform([sample]),
        atol=1e-6,
    )


@pytest.mark.parametrize("is_direct", [True, False])
@pytest.mark.parametrize(("shape", "atom_shape"), [*SIZES, ((150,), (9,)), ((4, 131), (2, 4))])
def test_correlators_match_the_matrix(is_direct, shape, atom_shape):
    atoms, sample = make_random_problem(3, shape, atom_shape, n_atoms=18)
    stack = np.array([sample, -sample[::-1]])
    flat_layout = layout.get_layout(stack.shape, atom_shape, False)
    expected = stack.reshape(2, -1) @ build_dense_matrix(atoms, shape, "open")
    expected = expected.reshape(2, 18, -1).transpose(0, 2, 1).reshape(-1, 18)
    positions = np.flatnonzero(
        np.tile(packing.build_stencil(flat_layout).flags & packing.ON_GRID, 2)
    )
    is_selected = np.random.default_rng(0).random(len(positions)) < 0.6
    # Exclude both ends, as a tile does.
    is_selected[: len(is_selected) // 4] = False
    is_selected[-len(is_selected) // 4 :] = False
    flat = flat_layout.pad_stack(stack)
    positions = positions[is_selected]
    if is_direct:
        correlator = correlation.DirectCorrelator.from_atoms(flat_layout, atoms)
        actual = correlation.correlate_positions(correlator, flat, positions)[: len(positions), :18]
    else:
        blocks = correlation.SpectralCorrelator(flat_layout, atoms).generate_blocks(flat, positions)
        actual = np.concatenate([table[rows[: len(block)], :18] for block, table, rows in blocks])
    assert_allclose(actual, expected[is_selected], atol=1e-12)


def test_scanning_in_chunks_gives_identical_codes(monkeypatch):
    atoms, sample = make_random_problem(3, (30, 20), (3, 3), n_atoms=5)
    model = make_coder(atoms, [sample], alpha=0.5)
    expected = model.encode([sample])[0].coefficients.toarray()
    monkeypatch.setattr(selection, "_MAX_NEW_ENTRIES", 100)
    assert_array_equal(model.encode([sample])[0].coefficients.toarray(), expected)


def test_paired_panels_give_identical_codes(monkeypatch):
    atoms, sample = make_random_problem(3, (9, 8), (3, 3), n_atoms=40)
    model = make_coder(atoms, [sample], alpha=0.5)
    codes = []
    for in_pairs in (False, True):
        monkeypatch.setattr(correlation, "_PAIR_PANELS", in_pairs)
        codes.append(model.encode([sample])[0].coefficients.toarray())
    assert codes[0][32:].any()
    assert_array_equal(*codes)


@parametrize_boundaries
@pytest.mark.parametrize("tube_alpha", [0.0, 0.5])
def test_tiled_coding_matches_untiled_coding(boundary, tube_alpha, monkeypatch):
    X, atoms = make_convolutional_data(1, (110, 21), atom_shape=(3, 4), noise=0.05, random_state=0)
    X[0, 40:60:3] = np.nan
    model = make_coder(atoms, X, alpha=0.1, tube_alpha=tube_alpha, boundary=boundary, code_tol=1e-9)
    untiled = model.transform(X).toarray()
    monkeypatch.setattr(tiling, "_TILE_PIXELS", 1)
    monkeypatch.setattr(tiling, "_TILE_ATOMS", 4)
    tiling.build_tiles.cache_clear()
    assert len(tiling.build_tiles(layout.get_layout(X.shape, (3, 4), boundary == "circular"))) == 8
    tiled = model.transform(X).toarray()
    assert_allclose(tiled, untiled, atol=1e-6)
    assert_array_equal(model.set_params(n_jobs=2).transform(X).toarray(), tiled)
    tiling.build_tiles.cache_clear()


@parametrize_boundaries
def test_short_wide_sample_is_split_into_tiles(boundary, monkeypatch):
    X, atoms = make_convolutional_data(1, (6, 300), atom_shape=(4, 4), noise=0.05, random_state=0)
    X[0, 2, 40:60:3] = np.nan
    model = make_coder(atoms, X, alpha=0.1, boundary=boundary, code_tol=1e-9)
    untiled = model.transform(X).toarray()
    tile_counts = []

    def record_tile_count(function, tiles, *args, **options):
        tile_counts.append(len(tiles))
        return parallel_map(function, tiles, *args, **options)

    monkeypatch.setattr(tiling, "_TILE_PIXELS", 1)
    monkeypatch.setattr(workspace, "parallel_map", record_tile_count)
    tiling.build_tiles.cache_clear()
    tiled = model.transform(X).toarray()
    assert min(tile_counts) >= 2
    assert_allclose(tiled, untiled, atol=1e-6)
    assert_array_equal(model.set_params(n_jobs=2).transform(X).toarray(), tiled)
    tiling.build_tiles.cache_clear()


@parametrize_solvers
@pytest.mark.parametrize("penalty", [{}, {"tube_alpha": 0.4}, {"positive": True}])
def test_batch_equals_single_samples(solver, penalty):
    X, atoms = make_convolutional_data(4, (12, 11), density=0.02, noise=0.05, random_state=0)
    X[1] *= 30
    X[2, 3:6] = np.nan
    model = make_coder(atoms, X, alpha=0.1, background="auto", solver=solver, **penalty)
    expected = np.vstack([model.transform(sample[None]) for sample in X])
    assert_allclose(model.transform(X), expected, atol=1e-7)


@parametrize_solvers
@pytest.mark.parametrize("penalty", [{}, {"tube_alpha": 1.0}, {"positive": True}])
def test_alpha_max_is_where_codes_vanish(solver, penalty):
    atoms, sample = make_random_problem(4, (9, 8), (3, 3), missing=0.1)
    model = make_coder(atoms, [sample], solver=solver, code_tol=1e-9, **penalty)
    alpha_max = model.alpha_max([sample])
    assert model.set_params(alpha=0.99 * alpha_max).transform([sample]).any()
    with pytest.warns(UserWarning, match=f"largest useful alpha.* {alpha_max:.4f}"[:-1]):
        assert not model.set_params(alpha=alpha_max).transform([sample]).any()


@parametrize_solvers
def test_zero_alpha_reconstructs_exactly(solver):
    atoms, sample = make_random_problem(5, (15, 14), (3, 3), n_atoms=6)
    model = make_coder(atoms, [sample], alpha=0, solver=solver, code_tol=1e-7)
    assert_allclose(model.decode(model.encode([sample]))[0], sample, atol=1e-4)


@parametrize_solvers
def test_iteration_limit_warns_with_the_duality_gap(solver):
    atoms, sample = make_random_problem(6, (15, 14), (3, 3), n_atoms=6)
    model = make_coder(atoms, [sample], alpha=0.01, solver=solver, code_max_iter=1)
    with pytest.warns(ConvergenceWarning) as caught:
        [encoding] = model.encode([sample])
    assert f"{encoding.duality_gap / encoding.objective:.3g}" in str(caught[0].message)


def test_optimum_is_reached_with_200_channels():
    atoms, sample = make_random_problem(7, (6, 5), (3, 3), n_channels=200)
    optimum = DenseProblem(atoms, sample, 0.5).compute_optimum()
    for solver in ("cd", "admm"):
        model = make_coder(atoms, [sample], alpha=0.5, solver=solver, code_tol=1e-8)
        [encoding] = model.encode([sample])
        assert encoding.objective == pytest.approx(optimum, rel=1e-7)
