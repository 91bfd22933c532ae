"""Arrays of other libraries give the results of NumPy arrays, on their own device."""

import pickle
import sys

import array_api_strict
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context

from sktcsc import TensorCSCDictionaryLearning, TensorCSCInpainter
from sktcsc._utils.devices import to_numpy
from sktcsc.datasets import make_convolutional_data


@pytest.mark.parametrize(
    ("library", "device"),
    [("array_api_strict", array_api_strict.Device("device1")), ("torch", "cpu")],
    ids=["array_api_strict", "torch"],
)
@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"solver": "admm"},
        {"boundary": "circular", "tube_alpha": 0.1, "positive": True, "batch_size": 2},
        {"n_components": 2, "rho": 1, "rho_schedule": (0.01, 4)},
    ],
)
def test_other_libraries_give_the_results_of_numpy(library, device, parameters):
    X, _ = make_convolutional_data(3, (16, 16), density=0.02, noise=0.01, random_state=0)
    X[np.random.default_rng(0).random(X.shape[:-1]) < 0.1] = np.nan
    device_X = pytest.importorskip(library).asarray(X, device=device)
    model = TensorCSCDictionaryLearning(3, atom_shape=(5, 5), sparse_output=False, code_tol=1e-5)
    expected = model.set_params(max_iter=5, tol=0, **parameters).fit_transform(X)
    with config_context(array_api_dispatch=True):
        rows = model.fit_transform(device_X)
        results = (rows, model.components_, model.inverse_transform(rows))
    assert all(result.device == device_X.device for result in results)
    assert_allclose(to_numpy(rows), expected, atol=1e-5)


@pytest.fixture
def hide_gpu(monkeypatch):
    monkeypatch.setitem(sys.modules, "sktcsc._csc.backends.gpu.backend", None)


@pytest.mark.usefixtures("hide_gpu")
@pytest.mark.parametrize("estimator_class", [TensorCSCDictionaryLearning, TensorCSCInpainter])
def test_cuda_without_the_extra_raises_and_names_the_remedy(estimator_class):
    X, _ = make_convolutional_data(2, (12, 12), random_state=0)
    with pytest.raises(ValueError, match=r"sktcsc\[gpu\].*device='cpu'"):
        estimator_class(device="cuda").fit(X)
    with pytest.raises(ValueError, match=r"sktcsc\[gpu\]"):
        estimator_class(2, max_iter=0).fit(X).set_params(device="cuda").transform(X)
    with pytest.raises(ValueError, match="device must be"):
        estimator_class(device="gpu").fit(X)


@pytest.mark.usefixtures("hide_gpu")
def test_a_model_that_was_fitted_on_a_gpu_runs_without_one():
    X, _ = make_convolutional_data(2, (12, 12), random_state=0)
    model = TensorCSCDictionaryLearning(2, max_iter=0).fit(X)
    expected = model.transform(X)
    model.device = model.device_ = "cuda"
    with pytest.warns(UserWarning, match="Running on the CPU"):
        assert_allclose(pickle.loads(pickle.dumps(model)).transform(X), expected)
