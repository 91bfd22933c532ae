"""Both solvers against CVXPY, the optimality conditions, and each other."""

import cvxpy as cp
import numpy as np
import pytest
from one_bit.circulant import build_block_circulant
from scipy.fft import dctn
from scipy.stats import norm

from sktcsc import OneBitTensorCompleter
from sktcsc.datasets import make_one_bit_tensor
from sktcsc.tensor import tensor_nuclear_norm

SOLVERS = ["admm", "factored"]


def make_paper_model(shape, alpha, **parameters):
    defaults = {"tube_transform": "dft", "fit_intercept": False, "tol": 1e-8}
    return OneBitTensorCompleter(alpha, shape=shape, **defaults | parameters)


def extract_tensor(model):
    cells = np.indices(model.shape).reshape(len(model.shape), -1)
    offsets = sum(offsets[axis] for offsets, axis in zip(model.offsets_, cells))
    return (model.decision_function(cells.T) - offsets - model.intercept_).reshape(model.shape)


def solve_with_cvxpy(X, y, shape, alpha, max_abs=None, offset_scales=None):
    """Solve with the nuclear norm of the block-circulant matrix, with no Fourier transform."""
    index = np.arange(np.prod(shape)).reshape(shape)
    tensor = cp.Variable(index.size)
    logits = tensor[index[tuple(X.T)]]
    penalty = alpha * cp.normNuc(tensor[build_block_circulant(index)]) / np.sqrt(np.prod(shape[2:]))
    if offset_scales is not None:
        logits = logits + cp.Variable()
        for size, labels, scale in zip(shape, X.T, offset_scales):
            unit_offsets = cp.Variable(size)
            logits = logits + scale * unit_offsets[labels]
            penalty += cp.sum_squares(unit_offsets) / 2
    loss = cp.sum(cp.logistic(cp.multiply(1 - 2 * y, logits)))
    bound = [] if max_abs is None else [cp.abs(tensor) <= max_abs]
    optimum = cp.Problem(cp.Minimize(loss + penalty), bound).solve(cp.SCS, eps=1e-7)
    return optimum, tensor.value.reshape(shape)


def compute_objective(model, X, y):
    loss = np.logaddexp(0, (1 - 2 * y) * model.decision_function(X)).sum()
    ridge = sum(b @ b / (2 * s**2) for b, s in zip(model.offsets_, model.offset_scales_) if s)
    return loss + model.alpha * tensor_nuclear_norm(extract_tensor(model)) + ridge


@pytest.mark.parametrize("max_abs", [None, 0.8])
@pytest.mark.parametrize("shape", [(6, 5), (4, 5, 3), (5, 4, 4), (3, 3, 2, 3), (3, 2, 3, 4)])
def test_the_optimum_is_that_of_an_independent_solver(shape, max_abs):
    X, y, _ = make_one_bit_tensor(shape, 2 * np.prod(shape), skew=0.5, random_state=0)
    optimum, tensor = solve_with_cvxpy(X, y, shape, 0.5, max_abs)
    for solver in SOLVERS if max_abs is None else ["admm"]:
        model = make_paper_model(shape, 0.5, max_abs=max_abs, solver=solver).fit(X, y)
        assert compute_objective(model, X, y) == pytest.approx(optimum, rel=1e-6)
        assert model.objective_history_[-1] == pytest.approx(optimum, rel=1e-6)
        np.testing.assert_allclose(extract_tensor(model), tensor, atol=2e-2)
        if max_abs is not None:
            assert np.abs(extract_tensor(model)).max() == max_abs
        model.set_params(tol=1e-4).fit(X, y)
        assert compute_objective(model, X, y) == pytest.approx(optimum, rel=1e-4)


@pytest.mark.parametrize(("solver", "max_abs"), [("admm", None), ("admm", 0.5), ("factored", None)])
def test_offsets_are_optimised_jointly(solver, max_abs):
    shape = (6, 5, 3)
    X, y, _ = make_one_bit_tensor(shape, 300, random_state=1)
    y[X[:, 0] == 0] = 0
    y[::3] = 1
    model = make_paper_model(shape, 0.7, fit_intercept=True, solver=solver, max_abs=max_abs).fit(
        X, y
    )
    optimum, _ = solve_with_cvxpy(X, y, shape, 0.7, max_abs, model.offset_scales_)
    assert compute_objective(model, X, y) == pytest.approx(optimum, rel=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("transform", ["dft", "dct", "learned"])
def test_probit_meets_the_optimality_conditions(solver, transform):
    shape = (9, 7, 5)
    alpha = 1.5
    sigma = 0.6
    X, y, _ = make_one_bit_tensor(shape, 900, link="probit", random_state=2)
    model = make_paper_model(shape, alpha, link="probit", noise_scale=sigma, tol=1e-11)
    tensor = extract_tensor(model.set_params(solver=solver, tube_transform=transform).fit(X, y))

    signs = 2 * y - 1
    margins = signs * tensor[tuple(X.T)] / sigma
    gradient = np.zeros(shape)
    np.add.at(gradient, tuple(X.T), -signs * norm.pdf(margins) / norm.cdf(margins) / sigma)
    slices = {
        "dft": lambda t: np.fft.fft(t, norm="ortho"),
        "dct": lambda t: dctn(t, axes=[2], norm="ortho"),
        "learned": lambda t: t @ model.tube_basis_,
    }[transform]
    spectrum, gradient_spectrum = (
        np.linalg.svdvals(np.moveaxis(slices(t), 2, 0)) for t in (tensor, gradient)
    )
    # -gradient / alpha is a subgradient of the norm: its spectral norm is 1, and it is aligned.
    assert gradient_spectrum.max() == pytest.approx(alpha, rel=1e-3)
    assert -(gradient * tensor).sum() == pytest.approx(alpha * spectrum.sum(), rel=1e-4)
    rank = model.singular_values_.shape[1]
    np.testing.assert_allclose(model.singular_values_, spectrum[:, :rank], atol=1e-3)


@pytest.mark.parametrize(
    ("shape", "transform"),
    [((90, 70), "dft"), ((60, 80, 4), "dft"), ((80, 60, 3), "learned"), ((5, 4, 150), "dft")],
)
def test_the_solvers_agree_at_default_precision(shape, transform):
    X, y, _ = make_one_bit_tensor(shape, np.prod(shape) // 2, skew=0.3, random_state=3)
    model = OneBitTensorCompleter(1.5, shape=shape, tube_transform=transform, solver="factored")
    exact = model.set_params(tol=1e-8).fit(X, y).complete()
    optimum = model.objective_history_[-1]
    for solver in SOLVERS:
        model.set_params(solver=solver, tol=1e-4).fit(X, y)
        assert model.objective_history_[-1] == pytest.approx(optimum, rel=3e-4)
        assert np.abs(model.complete() - exact).mean() < 3e-3


def test_rho_changes_the_speed_and_not_the_optimum():
    X, y, _ = make_one_bit_tensor((8, 8, 3), 400, random_state=4)
    slow, fast = (make_paper_model((8, 8, 3), 0.5, rho=rho).fit(X, y) for rho in (3.0, 0.15))
    assert (slow.solver_, slow.rho_) == ("admm", 3.0)
    assert slow.n_iter_ > 2 * fast.n_iter_
    np.testing.assert_allclose(slow.complete(), fast.complete(), atol=2e-3)


@pytest.mark.parametrize("rho", [1e-3, 10.0])
def test_a_poor_rho_does_not_stop_early(rho):
    X, y, _ = make_one_bit_tensor((8, 8, 3), 400, random_state=4)
    optimum = make_paper_model((8, 8, 3), 0.5).fit(X, y).objective_history_[-1]
    model = make_paper_model((8, 8, 3), 0.5, rho=rho, tol=1e-4, max_iter=5000).fit(X, y)
    assert model.objective_history_[-1] == pytest.approx(optimum, rel=3e-4)


@pytest.mark.parametrize(("solver", "shape"), [("admm", (128, 128, 64)), ("factored", (9, 9, 140))])
def test_results_do_not_depend_on_n_jobs(solver, shape):
    X, y, _ = make_one_bit_tensor(shape, np.prod(shape) // 4, rank=1, random_state=5)
    model = make_paper_model(shape, 1.5, solver=solver, tol=0.05)
    serial, parallel = (model.set_params(n_jobs=n).fit(X, y).decision_function(X) for n in (1, 2))
    np.testing.assert_array_equal(serial, parallel)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_search_in_small_chunks_is_the_same_on_any_number_of_threads(solver, monkeypatch):
    X, y, _ = make_one_bit_tensor((20, 12, 4), 2000, rank=1, random_state=5)
    model = OneBitTensorCompleter(solver=solver)
    expected = model.fit(X, y).complete()
    monkeypatch.setattr("sktcsc._one_bit.chunked_operations._CHUNK_SIZE", 128)
    serial, parallel = (model.set_params(n_jobs=n).fit(X, y).complete() for n in (1, 3))
    np.testing.assert_array_equal(serial, parallel)
    np.testing.assert_allclose(serial, expected, atol=0.01)


def test_admm_does_not_cycle_between_overlapping_terms():
    X, y, _ = make_one_bit_tensor((8, 8, 3), 300, random_state=0)
    model = OneBitTensorCompleter(solver="admm").fit(X, y)
    assert model.pair_terms_ and model.tube_axes_
    assert model.n_iter_ < 100


def test_the_search_ends_where_the_rank_outgrows_its_limit(monkeypatch):
    X, y, _ = make_one_bit_tensor((40, 40), 6000, rank=6, random_state=6)
    free = OneBitTensorCompleter(solver="factored").fit(X, y)
    monkeypatch.setattr("sktcsc._one_bit.factored.solver._compute_rank_limit", lambda term: 3)
    limited = OneBitTensorCompleter(solver="factored").fit(X, y)
    assert 0 < limited.singular_values_.size <= 4 < free.singular_values_.size


@pytest.mark.parametrize("solver", SOLVERS)
def test_all_terms_together_reach_the_optimum_of_an_independent_solver(solver):
    shape = (7, 6, 3)
    pairs = [(0, 2), (1, 2)]
    X, y, _ = make_one_bit_tensor(shape, 500, skew=0.5, random_state=1)
    y[(X[:, 0] + X[:, 2]) % 3 == 0] = 1
    model = OneBitTensorCompleter(pairs=pairs, matrix_axes=(0, 1), symmetry=None, calibrate=False)
    model.set_params(tube_transform="dft", solver=solver, tol=1e-9, max_iter=5000).fit(X, y)

    logits = cp.Variable()
    penalty = 0
    for axes, (rows, columns) in zip([(0, 1, 2), *pairs], model.label_scales_, strict=True):
        sizes = [shape[axis] for axis in axes]
        index = np.arange(np.prod(sizes)).reshape(sizes)
        term = cp.Variable(index.size)
        cells = X[:, axes].T
        logits = logits + cp.multiply(rows[cells[0]] * columns[cells[1]], term[index[*cells]])
        norm = cp.normNuc(term[build_block_circulant(index)]) / np.sqrt(np.prod(sizes[2:]))
        penalty += model.alpha_ * norm
    scales = {(axis,): scale for axis, scale in enumerate(model.offset_scales_)}
    for axes, scale in (scales | model.joint_offset_scales_).items():
        groups = np.unique(X[:, axes], axis=0, return_inverse=True)[1].ravel()
        unit_offsets = cp.Variable(groups.max() + 1)
        logits = logits + scale * unit_offsets[groups]
        penalty += cp.sum_squares(unit_offsets) / 2
    loss = cp.sum(cp.logistic(cp.multiply(1 - 2 * y, logits)))
    optimum = cp.Problem(cp.Minimize(loss + penalty)).solve(cp.SCS, eps=1e-7)
    assert model.joint_offsets_
    assert model.objective_history_[-1] == pytest.approx(optimum, rel=1e-6)
    np.testing.assert_allclose(model.decision_function(X), logits.value, atol=1e-2)
