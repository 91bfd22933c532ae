"""The completer as a scikit-learn estimator."""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer
from sklearn.utils.estimator_checks import parametrize_with_checks

from sktcsc import OneBitTensorCompleter
from sktcsc.datasets import make_one_bit_tensor

X, y, _ = make_one_bit_tensor((15, 12, 4), 1500, rank=1, random_state=0)
SOLVERS = ["admm", "factored"]


@parametrize_with_checks([OneBitTensorCompleter()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc"])
def test_grid_search_over_alpha_and_rho(scoring):
    grid = {"alpha": [1.0, 100.0], "rho": [0.05, 0.2]}
    search = GridSearchCV(OneBitTensorCompleter(tube_transform="dft"), grid, scoring=scoring, cv=3)
    assert search.fit(X, y).best_params_["alpha"] == 1.0


def test_calibrated_classifier_accepts_the_estimator():
    model = CalibratedClassifierCV(OneBitTensorCompleter(1.0, tube_transform="dft"), cv=3)
    assert log_loss(y[:300], model.fit(X[300:], y[300:]).predict_proba(X[:300])) < 0.55


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_after_a_column_transformer(output):
    table = pd.DataFrame({"user": [f"u{i:02}" for i in X[:, 0]], "item": X[:, 1], "hour": X[:, 2]})
    bins = KBinsDiscretizer(4, encode="ordinal", strategy="uniform")
    columns = ColumnTransformer([("ids", "passthrough", ["user", "item"]), ("bin", bins, ["hour"])])
    pipeline = make_pipeline(columns.set_output(transform=output), OneBitTensorCompleter(1.0))
    expected = OneBitTensorCompleter(1.0).fit(X, y).predict_proba(X)
    np.testing.assert_array_equal(pipeline.fit(table, y).predict_proba(table), expected)


@pytest.mark.parametrize("solver", SOLVERS)
def test_pickles_hold_no_class_but_the_estimator(solver):
    model = OneBitTensorCompleter(solver=solver).fit(X, y)
    pickled = pickle.dumps(model)
    assert pickled.count(b"sktcsc.") == 1
    np.testing.assert_array_equal(pickle.loads(pickled).complete(), model.complete())


def test_released_models_have_slices_and_embeddings():
    with gzip.open(Path(__file__).parents[1] / "pickles" / "format_1.pkl.gz") as file:
        models = [case["model"] for case in pickle.load(file)["completers"].values()]
    for model in models:
        assert model.matrix_axes_ == (0, 1)
        row = model.complete(at={0: model.categories_[0][3]})
        np.testing.assert_allclose(row, model.complete()[3])
        for axis, labels in enumerate(model.categories_):
            assert model.embeddings(axis, 1).shape == (len(labels), 1)
        assert model.embeddings(0).any() == model.singular_values_.any()


@pytest.mark.parametrize("link", ["logistic", "probit"])
def test_noise_scale_sets_the_units(link):
    unscaled, scaled = (OneBitTensorCompleter(link=link, noise_scale=s).fit(X, y) for s in (1, 4))
    assert scaled.alpha_ == unscaled.alpha_ / 4
    np.testing.assert_allclose(scaled.decision_function(X), 4 * unscaled.decision_function(X))
    np.testing.assert_allclose(scaled.predict_proba(X), unscaled.predict_proba(X))
    assert scaled.score(X, y) == pytest.approx(-log_loss(y, scaled.predict_proba(X)))


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_callback_sees_each_iterate_and_can_stop(solver):
    scores = []

    def record_score(model):
        scores.append(model.score(X, y))
        return model.n_iter_ == 3

    model = OneBitTensorCompleter(1.0, tube_transform="dft", solver=solver, callback=record_score)
    assert model.fit(X, y).n_iter_ == len(model.objective_history_) == len(set(scores)) == 3
    assert model.score(X, y) == scores[-1]


def test_an_interrupted_fit_leaves_the_old_one():
    def raise_interrupt(model):
        raise KeyboardInterrupt

    model = OneBitTensorCompleter(1.0).fit(X, y)
    before = model.complete()
    with pytest.raises(KeyboardInterrupt):
        model.set_params(callback=raise_interrupt).fit(X[:500], 1 - y[:500])
    np.testing.assert_array_equal(model.complete(), before)


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_iteration_limit_warns(solver):
    with pytest.warns(ConvergenceWarning, match="in 2 iterations"):
        OneBitTensorCompleter(0.5, solver=solver, max_iter=2).fit(X, y)


def test_only_verbose_prints(capsys):
    OneBitTensorCompleter().fit(X, y)
    assert capsys.readouterr() == ("", "")
    OneBitTensorCompleter(verbose=1).fit(X, y)
    assert "objective=" in capsys.readouterr().err


@pytest.mark.parametrize(
    "parameters",
    [
        {"alpha": 0},
        {"alpha": np.nan},
        {"alpha": "Auto"},
        {"link": "logit"},
        {"noise_scale": 0},
        {"max_abs": -1},
        {"fit_intercept": "no"},
        {"tube_transform": "fft"},
        {"pairs": [(0, 0)]},
        {"pairs": (0, 1)},
        {"matrix_axes": (0, "item")},
        {"symmetry": "yes"},
        {"calibrate": 1},
        {"calibrate": True, "max_abs": 1},
        {"solver": "cd"},
        {"rho": -1},
        {"rho": 1, "solver": "factored"},
        {"max_abs": 1, "solver": "factored"},
        {"unobserved": "yes"},
        {"max_abs": 1, "unobserved": "no"},
        {"categorical_features": "auto"},
        {"categorical_features": [True]},
        {"categorical_features": ["price"]},
        {"shape": 15},
        {"shape": (15, 12)},
        {"shape": (15, 12, 4.5)},
        {"max_iter": 0},
        {"tol": -1},
        {"n_jobs": 0},
        {"callback": "print"},
    ],
)
def test_bad_parameters_are_named_and_keep_the_previous_fit(parameters):
    model = OneBitTensorCompleter(1.0, tube_transform="dct").fit(X, y)
    before = model.predict_proba(X)
    with pytest.raises((ValueError, TypeError), match=next(iter(parameters))):
        model.set_params(**parameters).fit(X, y)
    np.testing.assert_array_equal(model.predict_proba(X), before)


@pytest.mark.parametrize("version", [1, 2])
def test_stored_models_accept_new_labels_and_recommend(version):
    with gzip.open(Path(__file__).parents[1] / "pickles" / f"format_{version}.pkl.gz") as file:
        case = pickle.load(file)["completers"]["learned"]
    model = case["model"]
    with pytest.warns(UserWarning, match="did not keep the observed cells"):
        labels, _ = model.recommend_labels([[3, 2]], 1, k=1)
    assert labels[0, 0] == model.complete()[3, :, 2].argmax()
    is_copied = case["X"][:, 0] == 3
    model.partial_fit(case["X"][is_copied] + [50, 0, 0], case["y"][is_copied])
    assert np.corrcoef(model.complete()[[3, -1]].reshape(2, -1))[0, 1] > 0.7


def test_a_stored_model_of_float_labels_keeps_that_reading():
    state = OneBitTensorCompleter(1.0, categorical_features=[0, 1, 2]).fit(X / 8, y).__getstate__()
    del state["categorical_features"]
    model = OneBitTensorCompleter.__new__(OneBitTensorCompleter)
    model.__setstate__(state | {"_format": 2})
    assert model.fit(X / 8, y).is_categorical_.all()
