"""The estimators give the CPU's results with ``device="cuda"``."""

import pickle

import numpy as np
import pytest
from dense import make_coder, make_random_problem
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone, config_context

from sktcsc import TensorCSCDictionaryLearning, TensorCSCInpainter
from sktcsc._utils.devices import to_numpy
from sktcsc.datasets import make_convolutional_data

pytestmark = pytest.mark.usefixtures("gpu")
ignore_iteration_limit = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def make_samples(shape, atom_shape, density=0.03):
    options = {"n_components": 2, "n_channels": 2, "density": density, "noise": 0.02}
    X, atoms = make_convolutional_data(2, shape, atom_shape=atom_shape, random_state=0, **options)
    return X.astype(np.float32), atoms


def compute_objectives(model, X):
    return [encoding.objective for encoding in model.encode(X)]


@pytest.mark.parametrize(
    ("shape", "atom_shape", "parameters"),
    [
        ((40,), (5,), {"tube_alpha": 0.1}),
        ((40,), (5,), {"solver": "admm", "positive": True}),
        ((9, 8), (3, 3), {"boundary": "circular", "code_tol": 1e-5}),
        ((4, 4, 4), (2, 3, 2), {}),
    ],
)
def test_coding_matches_the_cpu(shape, atom_shape, parameters):
    X, atoms = make_samples(shape, atom_shape)
    X[0].flat[::7] = np.nan
    model = TensorCSCDictionaryLearning(dict_init=atoms, alpha=0.3, max_iter=0, **parameters)
    expected = model.fit(X).encode(X)
    actual = model.set_params(device="cuda").encode(X)
    assert expected[0].coefficients.nnz
    for encoding, reference in zip(actual, expected):
        assert encoding.objective == pytest.approx(reference.objective, rel=1e-3)
        assert_allclose(*model.decode([encoding, reference]), atol=0.02)


@pytest.mark.parametrize("solver", ["cd", "admm"])
@ignore_iteration_limit
def test_learning_matches_the_cpu(solver):
    X, _ = make_samples((30,), (4,), density=0.05)
    model = TensorCSCDictionaryLearning(2, atom_shape=(4,), alpha=0.4, solver=solver, max_iter=2)
    model.set_params(code_max_iter=1)
    expected = clone(model).fit(X)
    model.set_params(device="cuda").fit(X)
    assert (model.device_, expected.device_) == ("cuda", "cpu")
    assert_allclose(model.objective_history_, expected.objective_history_, rtol=0.01)
    assert_allclose(model.components_, expected.components_, atol=0.05)


def test_reinitialization_matches_the_cpu(gpu):
    from sktcsc._csc.atoms import AtomConstraint
    from sktcsc._csc.backends.cpu.backend import CpuBackend
    from sktcsc._csc.cd.sweeps import sweep_working_set
    from sktcsc._csc.codes import Codes
    from sktcsc._csc.problem import Problem
    from sktcsc._csc.reinitialization import reinitialize_atoms

    X, atoms = make_samples((30,), (6,), density=0.05)
    atoms = np.roll(atoms, 2, axis=1)
    results = []
    for backend in (CpuBackend(), gpu):
        problem = Problem(backend.to_device(X), None, np.full(2, 0.4), np.zeros(2), 0, 1, backend)
        if not results:
            workspace = problem.create_workspace(atoms)
            workspace.scan_residual(1)
            sweep_working_set(workspace, 4)
        codes = Codes(*map(backend.to_device, workspace.get_codes()))
        new_atoms, [codes] = reinitialize_atoms(
            [problem], atoms, AtomConstraint(), [backend.sort_codes(workspace.layout, codes)],
            np.array([1.0, 0.0]), 0.0, (0,), 1,
        )  # fmt: skip
        results.append([new_atoms, *map(to_numpy, codes.sort_by_position())])
    assert abs(results[0][0] - atoms).max() > 0.1
    for actual, expected in zip(*results):
        assert_allclose(actual, expected, atol=1e-5)


def test_the_sparse_stage_matches_the_cpu():
    X, atoms = make_samples((40,), (5,))
    X[:, 3::9] = np.nan
    model = TensorCSCInpainter(dict_init=atoms, alpha=0.3, max_iter=0, refine=False)
    expected = model.fit_transform(X)
    assert_allclose(model.set_params(device="cuda").fit_transform(X), expected, atol=0.02)


@pytest.mark.parametrize("boundary", ["open", "circular"])
def test_a_sample_beyond_the_device_memory_has_the_same_optimum(boundary, monkeypatch):
    from sktcsc._csc.backends.gpu import backend, streaming

    atoms, sample = make_random_problem(0, (6, 20), (2, 3), n_channels=1, n_atoms=2)
    model = make_coder(atoms, [sample], alpha=1.5, boundary=boundary, code_tol=1e-3)
    expected = compute_objectives(model, [sample])
    slab_counts = []

    def count_slabs(*arguments, split=streaming.split_into_slabs):
        slab_counts.append(len(split(*arguments)))
        return split(*arguments)

    monkeypatch.setattr(backend, "get_device_memory", lambda device: 50_000)
    monkeypatch.setattr(streaming, "split_into_slabs", count_slabs)
    actual = compute_objectives(model.set_params(device="cuda"), [sample])
    assert min(slab_counts) > 1
    assert_allclose(actual, expected, rtol=1e-3)


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_device_arrays_give_device_arrays_deterministically(library, gpu):
    X, atoms = make_samples((40,), (5,))
    model = TensorCSCDictionaryLearning(dict_init=atoms, alpha=0.3, max_iter=0, sparse_output=False)
    expected = model.fit_transform(X)
    is_cuda = gpu.device.type == "cuda"
    if library == "cupy" and not is_cuda:
        pytest.skip("Requires a GPU.")
    device_X = pytest.importorskip(library).from_dlpack(gpu.to_device(X))
    with config_context(array_api_dispatch=True):
        rows = model.set_params(device="auto" if is_cuda else "cuda").fit_transform(device_X)
        restored = pickle.loads(pickle.dumps(model))
        assert_array_equal(to_numpy(restored.transform(device_X)), to_numpy(rows))
    assert model.device_.startswith("cuda")
    assert rows.device == model.components_.device == device_X.device
    assert isinstance(restored.components_, np.ndarray) == is_cuda
    assert_allclose(to_numpy(rows), expected, atol=0.02)


@ignore_iteration_limit
def test_events_anomalies_and_correlations_match_the_cpu():
    X, _ = make_samples((40,), (5,))
    model = TensorCSCDictionaryLearning(2, atom_shape=(5,), max_iter=0, code_max_iter=2)
    expected = clone(model).fit(X)
    model.set_params(device="cuda").fit(X)
    assert model.alpha_ == pytest.approx(expected.alpha_, rel=1e-3)
    assert_array_equal(model.find_events(X)["axis_0"], expected.find_events(X)["axis_0"])
    assert_allclose(model.score_anomalies(X[:1]), expected.score_anomalies(X[:1]), atol=0.1)
    rows = [
        estimator.set_params(features="correlations").transform(X)
        for estimator in (model, expected)
    ]
    assert_allclose(*rows, atol=0.03)
