"""Pickles of earlier releases load completely. `store.py` generated the files in this directory."""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy.sparse import csr_array
from sklearn import clone

from sktcsc import OneBitTensorCompleter, TensorCSCDictionaryLearning, TensorCSCInpainter
from sktcsc._pickles import versioning

ESTIMATOR_CLASSES = [TensorCSCDictionaryLearning, TensorCSCInpainter, OneBitTensorCompleter]
PATHS = sorted(Path(__file__).parent.glob("*.pkl.gz"))
REMOVED_ATTRIBUTES = {"sparse_share_"}


class RawState:
    """Replaces an estimator class during unpickling, so that no migration runs."""


class RawUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        is_estimator = any(name == estimator.__name__ for estimator in ESTIMATOR_CLASSES)
        return RawState if is_estimator else super().find_class(module, name)


def load_cases(path, group, unpickler_class=pickle.Unpickler):
    with gzip.open(path) as file:
        return unpickler_class(file).load()[group]


def parametrize_cases(*groups):
    """Parametrize a test over the stored cases. ``case["state"]`` is the unmigrated state."""
    cases = {
        f"{path.name}-{group}-{name}": (path, group, name, vars(case["model"]))
        for path in PATHS
        for group in groups
        for name, case in load_cases(path, group, RawUnpickler).items()
    }
    return pytest.mark.parametrize("case", cases.values(), ids=cases, indirect=True)


@pytest.fixture
def case(request):
    path, group, name, state = request.param
    return load_cases(path, group)[name] | {"state": state}


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


def assert_has_attributes_of(model, new_fit):
    assert not vars(new_fit).keys() - vars(model).keys()


def test_each_earlier_format_has_a_file():
    expected = [f"format_{version}.pkl.gz" for version in range(1, versioning.FORMAT_VERSION)]
    assert [path.name for path in PATHS][: len(expected)] == expected


@parametrize_cases("learners", "inpainters", "completers")
def test_parameters_and_public_attributes_keep_their_stored_values(case):
    model = pickle.loads(pickle.dumps(case["model"]))  # A second load must not migrate again.
    for name, expected in case["state"].items():
        if not name.startswith("_") and name not in REMOVED_ATTRIBUTES:
            actual = getattr(model, name)
            if isinstance(expected, np.ndarray | int | float | str | tuple):
                assert_equal(actual, expected, err_msg=name)
            elif name == "search_results_":
                assert_equal({key: actual[key] for key in expected}, expected)


@parametrize_cases("learners")
def test_learner_reproduces_the_stored_outputs(case):
    model = case["model"]
    assert_allclose(model.decode(case["encodings"]), case["decoded"], atol=1e-6)
    objectives = [encoding.objective for encoding in model.encode(case["X"])]
    assert_allclose(objectives, [encoding.objective for encoding in case["encodings"]], rtol=1e-3)
    actual = csr_array(model.transform(case["X"])).toarray()
    expected = csr_array(case["rows"]).toarray()
    assert compute_rms(actual - expected) < 0.02 * compute_rms(expected)


@parametrize_cases("inpainters")
def test_inpainter_is_as_accurate_as_the_stored_output(case):
    error = compute_rms(case["model"].transform(case["X"]) - case["truth"])
    assert error <= 1.001 * compute_rms(case["filled"] - case["truth"])


@parametrize_cases("learners", "inpainters")
def test_convolutional_estimator_resumes_and_refits(case):
    model = case["model"]
    new_fit = clone(model).fit(case["X"])
    assert_has_attributes_of(model, new_fit)
    assert model.device_ == "cpu"
    model.partial_fit(case["X"])
    assert model.n_iter_ == case["state"]["n_iter_"] + 1
    assert model.components_.shape == case["state"]["components_"].shape
    assert model.alpha_ == case["state"]["alpha_"]
    assert_array_equal(model.fit(case["X"]).components_, new_fit.components_)


def test_format_2_learner_keeps_the_scale_of_its_training_samples():
    case = load_cases(PATHS[1], "learners")["cd"]
    with pytest.warns(UserWarning, match="same units"):
        case["model"].partial_fit(1000 * case["X"])


def test_format_2_learner_finds_events():
    case = load_cases(PATHS[1], "learners")["recording"]
    events = case["model"].find_events(case["X"])
    assert set(events["sample"]) == {0, 1}
    assert case["model"]._has_recurring_atoms  # Its atoms are used to find weak events.


def test_format_2_learner_scores_anomalies_after_one_more_batch():
    case = load_cases(PATHS[1], "learners")["recording"]
    with pytest.raises(ValueError, match=r"earlier release.*partial_fit"):
        case["model"].score_anomalies(case["X"])
    scores = case["model"].partial_fit(case["X"]).score_anomalies(case["X"])
    assert 0 < np.median(scores[0]) < 1


def test_format_1_inpainter_keeps_its_sparse_weight_and_its_units():
    case = load_cases(PATHS[0], "inpainters", RawUnpickler)["images"]
    model = TensorCSCInpainter.__new__(TensorCSCInpainter)
    model.__setstate__(vars(case["model"]) | {"sparse_share_": 0.25})
    assert model.stage_weights_ == {"cosine": 1.0, "sparse": 0.25}
    assert_array_equal(model._channel_scale, 1)


def test_format_2_inpainter_fills_an_absent_channel_near_its_training_mean():
    case = load_cases(PATHS[1], "inpainters")["sensors"]
    [mean, *_] = vars(load_cases(PATHS[1], "inpainters", RawUnpickler)["sensors"]["model"])[
        "_channels"
    ]
    X = case["X"].copy()
    X[..., 2] = np.nan
    assert_allclose(case["model"].transform(X)[..., 2].mean(), mean[2], rtol=0.3)


def test_format_2_inpainter_fills_an_empty_table_row_with_the_stored_means():
    case = load_cases(PATHS[1], "inpainters")["table"]
    filled = case["model"].transform(np.full((1, 5), np.nan))
    means, *_ = vars(load_cases(PATHS[1], "inpainters", RawUnpickler)["table"]["model"])["_columns"]
    assert_allclose(filled[0], means)


def test_format_1_completer_is_described_as_one_unscaled_tensor_term():
    model = load_cases(PATHS[0], "completers")["combinations"]["model"]
    assert model.matrix_axes_ == (0, 1)
    assert model.tube_axes_ == (2, 3, 4)
    assert model.symmetry_ is None
    assert_array_equal(model.calibration_gains_, [1])
    assert_array_equal(np.concatenate(model.label_scales_[0]), 1)


def test_format_2_completer_still_reads_floats_as_labels_in_a_refit():
    case = load_cases(PATHS[1], "completers")["float_labels"]
    assert case["model"].fit(case["X"], case["y"]).is_categorical_.all()


def test_format_2_completer_is_not_overwritten_by_a_small_update():
    case = load_cases(PATHS[1], "completers")["factored"]
    model = case["model"]
    before = model.decision_function(case["X"])
    model.partial_fit(case["X"][:30], case["y"][:30])
    assert 0 < compute_rms(model.decision_function(case["X"]) - before) < 0.2 * compute_rms(before)


@parametrize_cases("completers")
def test_completer_reproduces_the_stored_outputs_and_refits(case):
    model = case["model"]
    assert_allclose(model.decision_function(case["asked"]), case["logits"], atol=1e-5)
    assert_allclose(model.predict_proba(case["asked"]), case["chances"], atol=1e-5)
    new_fit = clone(model).fit(case["X"], case["y"])
    assert_has_attributes_of(model, new_fit)
    assert_array_equal(model.fit(case["X"], case["y"]).complete(), new_fit.complete())


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_unfitted_state_gets_defaults_for_new_parameters(estimator_class):
    model = estimator_class.__new__(estimator_class)
    model.__setstate__({"max_iter": 7})
    assert vars(model) == vars(estimator_class(max_iter=7))


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_newer_format_is_rejected(estimator_class, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(versioning, "FORMAT_VERSION", versioning.FORMAT_VERSION + 1)
        pickled = pickle.dumps(estimator_class())
    with pytest.raises(ValueError, match=r"newer sktcsc.*Upgrade"):
        pickle.loads(pickled)
