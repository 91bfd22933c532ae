"""scikit-learn's callbacks and the `callback` parameter, on all three estimators."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone, config_context
from sklearn.callback import FitCallback

from sktcsc import OneBitTensorCompleter, TensorCSCDictionaryLearning, TensorCSCInpainter
from sktcsc.datasets import make_convolutional_data, make_one_bit_tensor


class RecordingCallback(FitCallback):
    """Records each hook, and stops the fit after `max_iter` iterations."""

    def __init__(self, max_iter=None):
        self.max_iter = max_iter
        self.events = []
        self.snapshots = []
        self.validation_sets = []

    def setup(self, estimator, context):
        self.events.append("setup")

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        self.events.append(f"begin {context.task_name}")

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None, X_val=None):
        self.events.append(f"end {context.task_name}")
        self.snapshots.append(fitted_estimator)
        self.validation_sets.append(X_val)
        return len(self.snapshots) == self.max_iter


class CheckpointSaver:
    """A picklable `callback` parameter that stops the fit after two iterations."""

    def __init__(self):
        self.checkpoints = []

    def __call__(self, estimator):
        self.checkpoints.append(pickle.dumps(estimator))
        return len(self.checkpoints) == 2


def list_expected_events(iteration_count, method="fit"):
    iterations = ["begin iteration", "end iteration"] * iteration_count
    return ["setup", f"begin {method}", *iterations, f"end {method}", "teardown"]


@pytest.fixture(params=["learner", "inpainter", "completer"])
def problem(request):
    """An unfitted estimator, and the arguments of its `fit`."""
    if request.param == "completer":
        X, y, _ = make_one_bit_tensor((12, 10, 3), 600, random_state=0)
        return OneBitTensorCompleter(alpha=1.0), (X, y)
    X, _ = make_convolutional_data(2, (16, 16), noise=0.01, random_state=0)
    parameters = {"n_components": 3, "atom_shape": (4, 4), "max_iter": 4, "tol": 0}
    if request.param == "learner":
        return TensorCSCDictionaryLearning(**parameters), (X,)
    return TensorCSCInpainter(refine=False, **parameters), (X,)


def test_each_iteration_is_one_task_and_the_fit_is_unchanged(problem):
    model, data = problem
    expected = clone(model).fit(*data)
    callback = RecordingCallback()
    model.set_callbacks(callback).fit(*data)
    assert model.n_iter_ > 2
    assert callback.events == list_expected_events(model.n_iter_)
    assert_array_equal(model.objective_history_, expected.objective_history_)
    assert vars(model.set_callbacks()).keys() == vars(expected).keys()


def test_stopped_fit_equals_the_snapshot_of_that_iteration(problem):
    model, data = problem
    callback = RecordingCallback()
    clone(model).set_callbacks(callback).fit(*data)
    model.set_callbacks(RecordingCallback(max_iter=2)).fit(*data)
    assert model.n_iter_ == 2
    assert_array_equal(model.objective_history_, callback.snapshots[1].objective_history_)
    assert np.isfinite(callback.snapshots[1].score(*data))
    assert_allclose(callback.snapshots[-1].objective_history_[:2], model.objective_history_)


def test_callback_parameter_stops_the_fit_and_can_pickle_the_model(problem):
    model, data = problem
    saver = CheckpointSaver()
    model.set_params(callback=saver).fit(*data)
    assert model.n_iter_ == 2
    checkpoint = pickle.loads(saver.checkpoints[0])
    assert checkpoint.n_iter_ == 1
    assert vars(checkpoint).keys() <= vars(model).keys()


def test_error_in_a_hook_tears_down_and_restores_the_previous_fit(problem):
    class FailingCallback(RecordingCallback):
        def on_fit_task_end(self, estimator, context):
            raise KeyError("failed")

    model, data = problem
    callback = FailingCallback()
    expected = dict(vars(model.fit(*data).set_callbacks(callback)))
    with pytest.raises(KeyError, match="failed"):
        model.fit(*data)
    assert callback.events[-1] == "teardown"
    assert vars(model).keys() == expected.keys()
    assert all(vars(model)[name] is value for name, value in expected.items())


def test_metadata_is_routed_to_callbacks(problem):
    model, data = problem
    with pytest.raises(TypeError, match=r"X_val.*enable_metadata_routing"):
        model.fit(*data, X_val="validation")
    with config_context(enable_metadata_routing=True):
        callback = RecordingCallback(max_iter=2).set_on_fit_task_end_request(X_val=True)
        model.set_callbacks(callback).fit(*data, X_val="validation")
    assert callback.validation_sets == ["validation"] * 3


def test_partial_fit_is_one_iteration():
    X, _ = make_convolutional_data(2, (16, 16), random_state=0)
    callback = RecordingCallback()
    TensorCSCDictionaryLearning(3).set_callbacks(callback).partial_fit(X).partial_fit(X)
    assert callback.events == 2 * list_expected_events(1, "partial_fit")
