"""ADMM against dense textbook versions, and its learner against coordinate descent."""

import cvxpy as cp
import numpy as np
import pytest
from dense import build_dense_matrix, make_coder, make_random_problem
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.fft import next_fast_len
from sklearn.datasets import load_digits, load_sample_image
from sklearn.exceptions import ConvergenceWarning

from sktcsc import TensorCSCDictionaryLearning
from sktcsc._csc.admm import code_splitting, coding, fourier
from sktcsc._csc.admm.atom_splitting import AtomSplitting
from sktcsc._csc.admm.rho import RhoRule
from sktcsc._csc.admm.training_codes import TrainingCodes
from sktcsc._csc.atoms import AtomConstraint, normalize_atoms
from sktcsc._csc.backends.cpu.backend import CpuBackend
from sktcsc._csc.backends.protocol import Optimality
from sktcsc._csc.problem import Problem
from sktcsc._csc.stopping import StoppingRule
from sktcsc._utils import checks
from sktcsc._utils.parallel import parallel_map
from sktcsc.datasets import make_convolutional_data
from sktcsc.metrics import atom_recovery

DIGITS = load_digits().images[:40]
SIZES = [((12,), (5,)), ((6, 5), (3, 2)), ((2, 3, 3), (2, 2, 2))]
RELAXATION = 1.8
ignore_iteration_limit = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore:Every code"
)


def make_problem(stack, circular=True, alpha=0.3):
    mask = ~np.isnan(stack)
    alpha = np.full(len(stack), alpha)
    mask = None if mask.all() else mask
    return Problem(np.nan_to_num(stack), mask, alpha, 0 * alpha, False, circular, CpuBackend())


def run_textbook_admm(atoms, sample, step_count, rho, rho_schedule, alpha, tube_alpha, positive):
    """Return the code maps of over-relaxed ADMM on the explicit matrix of a circular problem.

    Under a mask, the matrix gains an identity block whose codes are zero at observed entries.
    """
    matrix = build_dense_matrix(atoms, sample.shape[:-1], "circular")
    code_count = matrix.shape[1]
    is_missing = np.isnan(sample).ravel()
    if is_missing.any():
        matrix = np.hstack([matrix, min(rho, 1) ** 0.5 * np.eye(sample.size)])
    z = np.zeros(matrix.shape[1])
    u = np.zeros_like(z)
    for _ in range(step_count):
        right_side = matrix.T @ np.nan_to_num(sample).ravel() + rho * (z - u)
        x = np.linalg.solve(matrix.T @ matrix + rho * np.eye(len(z)), right_side)
        v = RELAXATION * x + (1 - RELAXATION) * z + u
        maps = v[:code_count].reshape(len(atoms), -1)
        maps = maps - maps.clip(-np.inf if positive else -alpha / rho, alpha / rho)
        norms = np.linalg.norm(maps, axis=1, keepdims=True)
        maps *= np.maximum(1 - tube_alpha / rho / (norms + 1e-300), 0)
        z = np.concatenate([maps.ravel(), v[code_count:] * is_missing[: len(v) - code_count]])
        u = v - z
        if rho_schedule:
            next_rho = min((1 + rho_schedule[0]) * rho, rho_schedule[1])
            u *= rho / next_rho
            rho = next_rho
    return maps.reshape(len(atoms), *sample.shape[:-1])


def select_every_code(splitting, *_):
    """Stand in for a scan: extend the working set to all codes, and report no convergence."""
    workspace = splitting.workspace
    layout = workspace.layout
    maps = np.zeros((*layout.grid_shape, workspace.admitted_maps.shape[1]))
    codes = workspace.get_codes()
    maps[*layout.unravel_positions(codes.position)[1], codes.atom] = codes.value
    *coords, atom = np.indices(maps.shape).reshape(maps.ndim, -1)
    workspace.set_codes(layout.build_codes(0, (atom, *coords), maps.ravel()))
    return Optimality(np.array([1e9]), np.full(workspace.admitted_maps.shape, 1e9), np.zeros(1))


@ignore_iteration_limit
@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 1000),
    size=st.sampled_from(SIZES),
    n_channels=st.sampled_from([1, 2, 5]),
    step_count=st.integers(1, 20),
    missing=st.sampled_from([0, 0.3]),
    boundary=st.sampled_from(["open", "circular"]),
    rho=st.sampled_from([0.3, 1, 10]),
    rho_schedule=st.sampled_from([None, (0.2, 12)]),
    alpha=st.sampled_from([0, 0.1, 0.4]),
    tube_alpha=st.sampled_from([0, 0.5]),
    positive=st.booleans(),
)
def test_code_iterates_equal_the_textbook(
    seed, size, n_channels, step_count, missing, boundary, **parameters
):
    """With a working set that holds every code, the two differ only by rounding."""
    atoms, sample = make_random_problem(seed, *size, n_channels, missing=missing)
    sample /= np.sqrt(np.nanmean(sample**2))
    grid_shape = np.add(size[0], np.subtract(size[1], 1) * (boundary == "open"))
    canvas = sample
    if boundary == "open":
        padding = [(w - 1, next_fast_len(n, True) - n) for w, n in zip(size[1], grid_shape)]
        canvas = np.pad(sample, [*padding, (0, 0)], constant_values=np.nan)
    expected = run_textbook_admm(atoms, canvas, step_count, **parameters)

    model = make_coder(
        atoms, [sample], boundary=boundary, code_tol=0, code_max_iter=step_count, **parameters
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(code_splitting.CodeSplitting, "_scan", select_every_code)
        patch.setattr(code_splitting, "_OFFSET_TOLERANCE", 0)
        actual = model.encode([sample])[0].coefficients.toarray()
    assert_allclose(actual, expected[:, *map(slice, grid_shape)], atol=1e-9)


@ignore_iteration_limit
@pytest.mark.parametrize("step_count", [7, 30])
def test_a_scan_in_every_step_gives_the_textbook_iterates(step_count, monkeypatch):
    atoms, sample = make_random_problem(0, (9, 8), (3, 3))
    sample /= np.sqrt(np.mean(sample**2))
    parameters = dict(rho=0.5, rho_schedule=None, alpha=0.8, tube_alpha=0, positive=False)
    model = make_coder(
        atoms, [sample], boundary="circular", code_tol=0, code_max_iter=step_count, **parameters
    )
    monkeypatch.setattr(coding, "_CHECK_INTERVAL", 1)
    monkeypatch.setattr(coding, "_PER_POSITION", len(atoms))
    monkeypatch.setattr(code_splitting, "_OFFSET_TOLERANCE", 0)
    expected = run_textbook_admm(atoms, sample, step_count, **parameters)
    assert 0 < np.mean(expected != 0) < 0.5
    assert_allclose(model.encode([sample])[0].coefficients.toarray(), expected, atol=1e-9)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 1000),
    size=st.sampled_from([*SIZES, ((4, 7), (4, 3))]),
    n_channels=st.integers(1, 5),
    n_atoms=st.integers(1, 5),
)
def test_frequency_system_equals_the_dense_solve(seed, size, n_channels, n_atoms):
    atoms, sample = make_random_problem(seed, *size, n_channels, n_atoms)
    stack = np.array([sample, sample[::-1] ** 2])
    matrix = build_dense_matrix(atoms, size[0], "circular")
    system = fourier.FrequencySystem(make_problem(stack), atoms, 1)
    for shifts in ([0.1, 3.0], [0.1, 0.1]):
        for right_side, shift, actual in zip(stack, shifts, system.solve(stack, np.array(shifts))):
            dense_system = shift * np.eye(sample.size) + matrix @ matrix.T
            assert_allclose(dense_system @ actual.ravel(), right_side.ravel(), atol=1e-9)


@ignore_iteration_limit
@pytest.mark.parametrize("initial_rho", [0.01, 100.0])
def test_adaptive_rho_recovers_from_a_poor_estimate(initial_rho, monkeypatch):
    atoms, sample = make_random_problem(0, (20, 18), (3, 3))
    monkeypatch.setattr(coding, "estimate_rho", lambda *_: np.array([initial_rho]))
    model = make_coder(atoms, [sample], alpha=0.5, solver="admm", boundary="circular")
    model.set_params(code_tol=0, code_max_iter=150)
    adaptive, constant = (
        model.set_params(rho=rho).encode([sample])[0].duality_gap for rho in ("auto", initial_rho)
    )
    assert adaptive < constant / 100


@pytest.mark.parametrize(
    ("objectives", "gaps"),
    [
        ([3.0, 1.012, 1.0038, 1.0031], [0.8, 0.1, 0.021, 0.018]),  # The end of a transient.
        ([1.05] * 12, np.geomspace(0.8, 0.06, 12)),  # A large threshold keeps all codes zero.
        ([2.0] + [1.004] * 11, [0.8] + [0.02] * 11),  # A large rho freezes the iterates.
    ],
)
def test_a_stalled_objective_does_not_stop_admm(objectives, gaps):
    history = [np.reshape(values, (-1, 1)) for values in (gaps, objectives)]
    assert not StoppingRule(None, None, can_stall=True).is_satisfied(*history, 10_000)


def test_a_schedule_that_freezes_the_iterates_warns():
    atoms, sample = make_random_problem(0, (40, 40), (3, 3))
    model = make_coder(atoms, [sample])
    model.set_params(alpha=0, tube_alpha=0.5 * model.alpha_max([sample]), code_tol=1e-4)
    optimum = model.encode([sample])[0].objective
    model.set_params(rho_schedule=(0.1, 600), code_tol="auto", code_max_iter=200)
    with pytest.warns(ConvergenceWarning):
        assert model.encode([sample])[0].objective > 1.002 * optimum


def test_blocks_of_frequencies_run_in_parallel(monkeypatch):
    atoms, sample = make_random_problem(0, (20, 18), (3, 3), n_channels=3)
    model = make_coder(atoms, [sample], alpha=0.5, solver="admm", code_tol=1e-6)
    one_block = model.transform([sample])
    calls = []

    def record_call(function, blocks, n_jobs, **options):
        calls.append((len(blocks), n_jobs))
        return parallel_map(function, blocks, n_jobs, **options)

    monkeypatch.setattr(fourier, "_BLOCK_ENTRIES", 2**10)
    serial = model.transform([sample])
    monkeypatch.setattr(fourier, "parallel_map", record_call)
    assert_array_equal(model.set_params(n_jobs=2).transform([sample]), serial)
    assert_allclose(serial, one_block, atol=1e-9)
    assert set(calls) == {(3, 2)}


def test_systems_that_exceed_the_memory_raise(monkeypatch):
    atoms, sample = make_random_problem(0, (100,), (2,), n_channels=50, n_atoms=50)
    model = make_coder(atoms, [sample], alpha=0.5)
    monkeypatch.setattr(checks, "get_memory_limit", lambda: 2e6)
    assert model.encode([sample])[0].coefficients.nnz
    with pytest.raises(ValueError, match=r"50 x 50 system.*solver='cd'"):
        model.set_params(solver="admm").encode([sample])


def make_atom_subproblem(boundary):
    """Return a solver for the atoms of two masked samples, and the explicit least squares."""
    atoms, sample = make_random_problem(0, (6, 5), (2, 2), missing=0.2)
    samples = [sample, 2 * sample[:5, ::-1]]
    problems = [make_problem(sample[None], boundary == "circular") for sample in samples]
    training_codes = TrainingCodes(problems, atoms, RhoRule(), 1.0, 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sktcsc._csc.admm.training_codes._DUAL_WEIGHT", 0)
        statistics = training_codes.update_codes(atoms, 10, scan=True)
    blocks = []
    for sample, problem, codes in zip(samples, problems, training_codes.get_codes()):
        layout = problem.get_layout(atoms)
        maps = np.zeros((len(atoms), *layout.grid_shape))
        maps[codes.atom, *layout.unravel_positions(codes.position)[1]] = codes.value
        basis = np.eye(atoms.size).reshape(-1, *atoms.shape)
        columns = [
            build_dense_matrix(unit, layout.shape, boundary) @ maps.ravel() for unit in basis
        ]
        blocks.append(np.column_stack([*columns, sample.ravel()])[~np.isnan(sample).ravel()])
    splitting = AtomSplitting(
        atoms, 0 * atoms, statistics.gradient, statistics.usage, training_codes.multiply_hessian
    )
    return splitting, np.vstack(blocks)[:, :-1], np.vstack(blocks)[:, -1]


@pytest.mark.parametrize("boundary", ["open", "circular"])
def test_atom_iterates_equal_the_textbook(boundary):
    """Repeated descent steps solve the least-squares step exactly, as the textbook does."""
    splitting, matrix, target = make_atom_subproblem(boundary)
    t = splitting.atoms
    u = np.zeros_like(t)
    rho = 20.0
    for _ in range(4):
        right_side = matrix.T @ target + rho * (t - u).ravel()
        d = np.linalg.solve(matrix.T @ matrix + rho * np.eye(t.size), right_side).reshape(t.shape)
        t = normalize_atoms(d + u, min_norm=1)
        u += d - t
        for _ in range(20):
            splitting.descend_lagrangian(np.full(len(t), rho))
        splitting.project_atoms(np.full(len(t), rho), AtomConstraint())
        assert_allclose(splitting.atoms, t, atol=1e-5)


def test_single_descent_steps_reach_the_optimal_atoms():
    splitting, matrix, target = make_atom_subproblem("open")
    atoms = cp.Variable((3, matrix.shape[1] // 3))
    loss = cp.sum_squares(matrix @ cp.vec(atoms, order="C") - target)
    cp.Problem(cp.Minimize(loss), [cp.norm(atoms, axis=1) <= 1]).solve(cp.CLARABEL)
    assert abs(splitting.atoms.ravel() - atoms.value.ravel()).max() > 0.01
    for _ in range(100):
        splitting.descend_lagrangian(np.full(3, 10.0))
        splitting.project_atoms(np.full(3, 10.0), AtomConstraint())
    assert_allclose(splitting.atoms.ravel(), atoms.value.ravel(), atol=1e-4)


def fit_digits(**parameters):
    """Return a model of the digits, and the objective of its converged codes."""
    model = TensorCSCDictionaryLearning(8, atom_shape=(4, 4), alpha=3.0, **parameters).fit(DIGITS)
    coder = make_coder(model.components_, DIGITS, alpha=3.0, background="auto")
    return model, sum(encoding.objective for encoding in coder.encode(DIGITS))


@pytest.mark.parametrize("rho", ["auto", 0.3, 1, 10])
def test_learns_as_well_as_coordinate_descent(rho):
    """On average, since the local minima of either solver lie 2 % apart on so few digits."""
    ratios = []
    for seed in range(3):
        model, objective = fit_digits(solver="admm", rho=rho, random_state=seed)
        ratios.append(objective / fit_digits(solver="cd", random_state=seed)[1])
        assert model.objective_history_[-1] == pytest.approx(objective, rel=0.02)
    assert np.mean(ratios) <= 1.015


@pytest.mark.parametrize("subproblem", ["codes", "atoms"])
def test_each_rho_and_schedule_changes_the_atoms(subproblem):
    options = {"solver": "admm", "max_iter": 2, "tol": 0}
    rho = {subproblem: 2.0}
    default, constant, scheduled = (
        fit_digits(**options, **parameters)[0].components_
        for parameters in ({}, {"rho": rho}, {"rho": rho, "rho_schedule": {subproblem: (1, 9)}})
    )
    assert abs(constant - default).max() > 1e-4
    assert abs(scheduled - constant).max() > 1e-4


@pytest.mark.filterwarnings("ignore:Every code")
@pytest.mark.parametrize("rho", [1e-4, 300, {"atoms": 1e6}])
def test_an_extreme_rho_warns(rho):
    with pytest.warns(ConvergenceWarning, match="under this rho"):
        fit_digits(rho=rho, max_iter=3, tol=0)


@pytest.mark.parametrize(
    "parameters", [{"rho": 1e-300}, {"rho": {"atoms": 1e40}}, {"rho_schedule": (0.5, 1e300)}]
)
def test_a_rho_that_would_overflow_raises(parameters):
    with pytest.raises(ValueError, match="must be from 1e-15 to 1e"):
        fit_digits(**parameters)


def test_converges_after_reinitializations_on_an_image():
    """Smooth, similar atoms make ADMM's iterates oscillate."""
    X = [load_sample_image("china.jpg")[150:214, 150:214].mean(axis=-1)]
    admm, cd = (
        TensorCSCDictionaryLearning(16, atom_shape=(8, 8), solver=solver).fit(X)
        for solver in ("admm", "cd")
    )
    # Fits from different seeds end 2 % apart on this crop, with either solver.
    assert admm.objective_history_[-1] <= 1.02 * cd.objective_history_[-1]


def test_reinitializes_duplicate_zero_and_shifted_atoms():
    X, atoms = make_convolutional_data(random_state=1)
    initial = np.array([atoms[0], -atoms[0], 0 * atoms[0], np.roll(atoms[3], 2, axis=0)])
    initial[3, :2] = 0
    model = TensorCSCDictionaryLearning(dict_init=initial, solver="admm").fit(X)
    assert atom_recovery(atoms, model.components_) > 0.98
