"""The estimator's contract with scikit-learn and with its users."""

import pickle

import numpy as np
import pandas as pd
import pytest
from dense import build_dense_matrix, make_coder, make_random_problem
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from sktcsc import TensorCSCDictionaryLearning, TensorCSCInpainter
from sktcsc.datasets import make_convolutional_data


@pytest.fixture(scope="module")
def X():
    return 5 + make_convolutional_data(6, (20, 17), density=0.01, random_state=0)[0]


@estimator_checks.parametrize_with_checks(
    [
        TensorCSCDictionaryLearning(),
        TensorCSCDictionaryLearning(solver="admm", sparse_output=False, max_iter=2),
        TensorCSCInpainter(),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("kind", [TensorCSCDictionaryLearning, TensorCSCInpainter])
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_global_output_transform_pandas,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
    ],
)
def test_feature_name_checks(kind, check):
    check(kind.__name__, kind(max_iter=2))


def test_pipeline_classifies_digits():
    images = load_digits().images
    labels = load_digits().target
    features = TensorCSCDictionaryLearning(16, atom_shape=(4, 4), pooling=(3, 3), random_state=0)
    pipeline = make_pipeline(features, StandardScaler(), LogisticRegression(max_iter=500))
    assert pipeline.fit(images[:1200], labels[:1200]).score(images[1200:], labels[1200:]) > 0.88


def test_grid_search_over_alpha_and_rho(X):
    model = TensorCSCDictionaryLearning(4, atom_shape=(6, 6), max_iter=3, random_state=0)
    grid = {"alpha": [0.1, 1.5], "rho": [2.0, 3.0]}
    search = GridSearchCV(model, grid, cv=2, n_jobs=2, error_score="raise").fit(X)
    assert search.best_params_["alpha"] == 0.1
    assert search.best_estimator_.solver_ == "admm"


def test_clone_and_pickle(X):
    model = TensorCSCDictionaryLearning(4, max_iter=3, random_state=0).fit(X)
    stored = pickle.dumps(model)
    assert stored.count(b"sktcsc") == 1, "fitted state must be plain arrays and numbers"
    assert_array_equal(pickle.loads(stored).transform(X), model.transform(X))
    assert_array_equal(clone(model).fit_transform(X), model.transform(X))


@pytest.mark.parametrize("boundary", ["open", "circular"])
def test_rows_are_the_maps_and_then_the_background(X, boundary):
    model = TensorCSCDictionaryLearning(5, atom_shape=(4, 3), boundary=boundary, random_state=0)
    rows = model.fit_transform(X)
    encodings = model.encode(X)
    maps = encodings[2].coefficients
    knots = encodings[2].background
    assert maps.shape == ((5, 23, 19) if boundary == "open" else (5, 20, 17))
    assert_array_equal(rows[2], np.append(maps.toarray(), knots))
    reconstructions = model.inverse_transform(rows)
    assert_allclose(reconstructions, model.decode(encodings))
    synthesis = build_dense_matrix(model.components_, (20, 17), boundary) @ maps.toarray().ravel()
    [background] = model.decode([encodings[2]._replace(coefficients=0 * maps)])
    assert_allclose(reconstructions[2], background + synthesis.reshape(X[2].shape))
    objective = ((X[2] - reconstructions[2]) ** 2).sum() / 2 + model.alpha_ * abs(maps.data).sum()
    assert encodings[2].objective == pytest.approx(objective, rel=1e-5)
    names = model.get_feature_names_out()
    assert len(names) == rows.shape[1]
    assert names[np.ravel_multi_index((3, 10, 2), maps.shape)] == "atom3_10_2"


def test_output_container(X):
    model = TensorCSCDictionaryLearning(16, max_iter=1, random_state=0).fit(X)
    rows = model.transform(X)
    assert rows.format == "csr" and rows.indices.dtype == np.int32
    assert_allclose(model.inverse_transform(rows), model.inverse_transform(rows.toarray()))
    frame = model.set_output(transform="pandas").transform(X)
    assert isinstance(frame, pd.DataFrame)
    assert_array_equal(frame, rows.toarray())


def test_pooling_takes_the_largest_magnitude_of_any_size():
    atoms, sample = make_random_problem(0, (10, 7), (3, 3))
    model = make_coder(atoms, [sample], alpha=0.5, pooling=(2, 3))
    maps = abs(model.encode([sample])[0].coefficients.toarray())
    rows = model.transform([sample, sample[:5]])
    assert_array_equal(rows[0], maps.reshape(3, 2, 6, 3, 3).max(axis=(2, 4)).ravel())
    with pytest.raises(ValueError, match="no inverse"):
        model.inverse_transform(rows)


def test_samples_of_different_sizes(X):
    samples = [X[0], X[1, :13, :11], X[2, :7]]
    model = TensorCSCDictionaryLearning(8, atom_shape=(6, 6), alpha=0.005, random_state=0)
    with pytest.raises(ValueError, match=r"encode.*pooling"):
        model.fit_transform(samples)
    for reconstructions, sample in zip(model.fit(samples).decode(model.encode(samples)), samples):
        assert_allclose(reconstructions, sample, atol=0.05)
    with pytest.raises(ValueError, match=r"encode.*pooling"):
        model.fit(X).transform(X[:, :13])


def test_score_holds_out_the_same_entries_for_every_model(X):
    atoms = make_random_problem(0, (1, 1), (3, 3), n_channels=3)[0]
    scores = {make_coder(atoms, X, alpha=0.5, random_state=seed).score(X) for seed in (0, 1)}
    assert len(scores) == 1
    with pytest.warns(UserWarning, match="Every code is zero"):
        assert make_coder(atoms, X, alpha=1e6).score(np.full_like(X, 3)) == -9


def test_alpha_max_before_fit_bounds_any_atoms(X):
    model = TensorCSCDictionaryLearning(4, max_iter=3, random_state=0)
    bound = model.alpha_max(X)
    assert not hasattr(model, "components_")
    assert 0.3 * bound < model.fit(X).alpha_max(X) <= bound


def test_fit_determines_how_a_bare_table_is_read():
    values = np.random.default_rng(0).normal(size=(40, 3))
    days = pd.date_range("2024", periods=40)
    table = pd.DataFrame(values, columns=list("abc"))
    model = TensorCSCDictionaryLearning(2, tol=1)
    assert len(model.fit(table).encode(table.set_index(days))) == 40
    assert len(model.fit([table]).encode(table)) == 1
    model.fit(dated := table.assign(day=days))
    with pytest.raises(ValueError, match="same order"):
        model.encode(dated[["day", "a", "b", "c"]])
    assert (
        model.set_params(channel_axis=None, atom_shape=(2, 2)).fit([table]).channel_names_ is None
    )


def test_only_verbose_prints(X, capsys):
    model = TensorCSCDictionaryLearning(4, max_iter=2)
    model.fit_transform(X)
    assert capsys.readouterr() == ("", "")
    model.set_params(verbose=1).fit_transform(X)
    printed = capsys.readouterr().err
    assert all(word in printed for word in ("Learning", "Coding", "objective=", "sparsity="))
