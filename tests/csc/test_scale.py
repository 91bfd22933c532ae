"""Streaming, clusters and other array libraries give the results of local NumPy arrays."""

import os
import pickle
import tracemalloc
from contextlib import suppress
from functools import partial

import joblib
import numpy as np
import pytest
from dask.base import tokenize
from distributed import Client, LocalCluster, WorkerPlugin
from numpy.testing import assert_array_equal
from sklearn import config_context

from sktcsc import TensorCSCDictionaryLearning, TensorCSCInpainter
from sktcsc.datasets import make_convolutional_data
from sktcsc.metrics import atom_recovery

parametrize_estimators = pytest.mark.parametrize(
    "estimator_class", [TensorCSCDictionaryLearning, TensorCSCInpainter]
)


@pytest.fixture(scope="module")
def planted():
    X, atoms = make_convolutional_data(48, noise=0.01, random_state=0)
    X[np.random.default_rng(0).random(X.shape[:-1]) < 0.1] = np.nan
    return X, atoms


class LazySamples:
    """Loads a sample when indexed."""

    def __init__(self, X):
        self.X = X

    def __len__(self):
        return len(self.X)

    def __getitem__(self, index):
        return self.X[index].copy()


@parametrize_estimators
def test_batches_are_loaded_as_needed(estimator_class, planted):
    X, atoms = planted
    model = estimator_class(6, atom_shape=(6, 6), batch_size=4, max_iter=3, random_state=0)
    lazy = model.fit(LazySamples(X)).components_
    assert_array_equal(lazy, model.fit(X).components_)
    assert atom_recovery(atoms, lazy) > 0.9


# A refining inpainter learns from a bounded number of pixels at any `batch_size`.
@pytest.mark.parametrize(
    "estimator_class",
    [TensorCSCDictionaryLearning, partial(TensorCSCInpainter, refine=False)],
    ids=["learner", "inpainter"],
)
def test_batch_size_bounds_peak_memory(estimator_class, planted):
    def measure_peak_memory(batch_size):
        peaks = []
        model = estimator_class(4, max_iter=1, batch_size=batch_size)
        model.callback = lambda _: peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.start()
        model.fit(LazySamples(X))
        tracemalloc.stop()
        return peaks[0]

    # X is large beside the 1 MB of excerpts that the learner stores at any `batch_size`.
    X = np.tile(planted[0], (8, 1, 1, 1))
    estimator_class(4, max_iter=1, batch_size=16).fit(X[:32])  # Loading kernels takes memory too.
    assert measure_peak_memory(16) < measure_peak_memory(None) / 3


def test_default_inpainter_learns_without_loading_all_samples(planted):
    X = np.tile(planted[0], (6, 1, 1, 1))
    peaks = []
    model = TensorCSCInpainter(4, max_iter=1).fit(X[:2])  # Loading kernels takes memory too.
    model.callback = lambda _: (
        peaks.append(tracemalloc.get_traced_memory()[1]) or tracemalloc.stop()
    )
    tracemalloc.start()
    model.fit(LazySamples(X))
    assert peaks[0] < X.nbytes / 3


@parametrize_estimators
def test_stream_resumes_from_a_pickle(estimator_class, planted):
    uninterrupted, resumed = (
        estimator_class(4, atom_shape=(6, 6), random_state=0) for _ in range(2)
    )
    for batch in np.split(planted[0][:16], 4):
        uninterrupted.partial_fit(batch)
        resumed = pickle.loads(pickle.dumps(resumed)).partial_fit(batch)
    assert resumed.n_steps_ == 4
    assert_array_equal(resumed.components_, uninterrupted.components_)


@parametrize_estimators
def test_all_zero_first_batches_do_not_fix_the_scale(estimator_class, planted):
    X = 1e-3 * planted[0][:4]
    model = estimator_class(4).partial_fit(np.zeros_like(X)).partial_fit(X)
    assert_array_equal(model.components_, estimator_class(4).partial_fit(X).components_)
    with pytest.warns(UserWarning, match="largest useful alpha"):
        estimator_class(4, alpha=1.0).partial_fit(X)


def fit_and_transform(estimator_class, X, **parameters):
    model = estimator_class(4, atom_shape=(6, 6), max_iter=2, random_state=0, **parameters)
    result = model.fit_transform(X)
    return model.components_, result if isinstance(result, np.ndarray) else result.toarray()


def assert_results_equal(actual_arrays, expected_arrays):
    for actual, expected in zip(actual_arrays, expected_arrays):
        assert_array_equal(actual, expected)


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


@parametrize_estimators
@pytest.mark.parametrize("backend", ["loky", "multiprocessing", None])
def test_other_backends_match_one_job(estimator_class, backend, planted):
    with joblib.parallel_config(n_jobs=2, **({"backend": backend} if backend else {})):
        remote = fit_and_transform(estimator_class, planted[0])
    assert_results_equal(remote, fit_and_transform(estimator_class, planted[0]))


@parametrize_estimators
def test_dask_matches_local(estimator_class, planted, client):
    def count_executed_tasks():
        return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    before = count_executed_tasks()
    with joblib.parallel_config(backend="dask"):
        remote = fit_and_transform(estimator_class, planted[0])
    assert count_executed_tasks() > before
    assert_results_equal(remote, fit_and_transform(estimator_class, planted[0]))


@parametrize_estimators
def test_dask_tokens_distinguish_fitted_models(estimator_class, planted):
    first, identical, other = (
        estimator_class(2, max_iter=0).fit(planted[0][[i]]) for i in (0, 0, 1)
    )
    assert tokenize(first) == tokenize(identical) != tokenize(other)


def kill_one_worker(client, marker_path):
    """End the process of the first worker that begins a task, while it holds that task's data."""

    class ExitOnce(WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if finish == "executing":
                with suppress(FileExistsError):
                    marker_path.touch(exist_ok=False)
                    os._exit(1)

    client.register_plugin(ExitOnce(), name="exit once")


@pytest.mark.parametrize("method", ["fit", "transform"])
def test_killed_worker_does_not_change_the_result(method, planted, client, tmp_path):
    X = planted[0]
    model = TensorCSCDictionaryLearning(4, max_iter=2)
    expected = model.fit_transform(X).toarray()
    client.wait_for_workers(2)
    before = set(client.run(os.getpid).values())
    kill_one_worker(client, tmp_path / "exited")
    with joblib.parallel_config(backend="dask"):
        rows = (model.fit(X) if method == "fit" else model).transform(X)
    client.wait_for_workers(2)
    assert len(before - set(client.run(os.getpid).values())) == 1
    assert_array_equal(rows.toarray(), expected)


def test_list_of_torch_tensors_that_require_gradients_is_accepted(planted):
    torch = pytest.importorskip("torch")
    X = [np.tile(sample, (4, 4, 1)) for sample in planted[0][:3]]
    tensors = [torch.asarray(sample, requires_grad=True) for sample in X]
    model = TensorCSCDictionaryLearning(2, solver="admm", max_iter=0, code_tol=0.5, n_jobs=2)
    expected = model.fit(X).score(X)
    assert model.fit(tensors).score(tensors) == expected
    with config_context(array_api_dispatch=True):
        assert model.fit(tensors).score(tensors) == pytest.approx(expected, rel=1e-3)
