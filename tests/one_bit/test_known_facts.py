"""`unobserved="no"` and `recommend_labels`, against dense solutions and planted probabilities."""

import pickle
from itertools import islice

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from sktcsc import OneBitTensorCompleter
from sktcsc._one_bit.positive_only.least_squares import LeastSquaresProblem
from sktcsc._one_bit.terms.self_regression import SelfRegression

rng = np.random.default_rng(0)
TRUTH = expit(1.2 * rng.normal(size=(300, 3)) @ rng.normal(size=(3, 120)) - 3.5)
IS_FACT = rng.random(TRUTH.shape) < TRUTH
FACTS = np.argwhere(IS_FACT)


def fit_facts(*data, **parameters):
    return OneBitTensorCompleter(unobserved="no", **parameters).fit(*data)


@pytest.fixture(scope="module")
def model():
    return fit_facts(FACTS, shape=TRUTH.shape)


def test_unlisted_cells_are_ranked_by_their_true_probability(model):
    assert np.corrcoef(model.complete()[~IS_FACT], TRUTH[~IS_FACT])[0, 1] > 0.7


@pytest.mark.parametrize("link", ["logistic", "probit"])
def test_the_odds_predict_how_many_facts_are_missing(link):
    is_listed = IS_FACT & (np.random.default_rng(1).random(TRUTH.shape) < 0.75)
    probabilities = fit_facts(is_listed, link=link, noise_scale=2).complete()[~is_listed]
    predicted = probabilities / (1 - probabilities) * 0.25 / 0.75
    expected = (0.25 * TRUTH / (1 - 0.75 * TRUTH))[~is_listed]
    for members in np.split(np.argsort(predicted), [20_000, 28_000, 31_000]):
        assert predicted[members].mean() == pytest.approx(expected[members].mean(), rel=0.25)


@pytest.mark.parametrize(
    "data",
    [
        (FACTS[::-1], np.ones(len(FACTS)), 1e3),
        (csr_array(IS_FACT),),
        (IS_FACT,),
        (np.where(IS_FACT, 1, np.nan),),
    ],
    ids=["rows", "sparse", "dense", "ones and NaN"],
)
def test_all_forms_of_the_facts_give_one_model(data, model):
    assert_array_equal(fit_facts(*data, shape=TRUTH.shape, n_jobs=2).complete(), model.complete())


def test_the_fit_is_invariant_to_column_order(model):
    transposed = fit_facts(csr_array(IS_FACT.T))
    assert_allclose(transposed.complete().T, model.complete(), atol=1e-4)


def test_pickles_hold_only_plain_state(model):
    pickled = pickle.dumps(model)
    assert pickled.count(b"sktcsc.") == 1
    assert_array_equal(pickle.loads(pickled).complete(), model.complete())


def test_a_relation_informs_its_inverse():
    pairs = np.random.default_rng(1).integers(150, size=(800, 2))
    facts = np.r_[np.insert(pairs, 1, 0, axis=1), np.insert(pairs[:, ::-1], 1, 1, axis=1)]
    model = fit_facts(facts[50:])
    assert model.symmetry_ == "directed"
    tails, _ = model.recommend_labels(facts[:50, :2], 2, k=1)
    assert np.mean(tails[:, 0] == facts[:50, 2]) > 0.75


def test_inverse_relations_are_found_when_every_pair_has_one():
    clans = np.arange(40) % 5
    heads, tails = np.nonzero(~np.eye(40, dtype=bool))
    facts = np.c_[heads, (clans[heads] - clans[tails]) % 5, tails]
    facts = np.random.default_rng(0).permutation(facts)
    model = fit_facts(facts[100:])
    assert model.symmetry_ == "directed"
    assert_array_equal(model.recommend_labels(facts[:100], 1, k=1)[0][:, 0], facts[:100, 1])


@pytest.mark.parametrize(("has_loops", "expected"), [(False, "directed"), (True, None)])
def test_numbered_entities_are_shared_unless_they_pair_with_themselves(has_loops, expected):
    facts = np.random.default_rng(0).integers((16, 40, 16), size=(1500, 3))
    facts = facts[has_loops | (facts[:, 0] != facts[:, 2])] + [0, 100, 0]
    assert fit_facts(facts).symmetry_ == expected


@pytest.mark.parametrize("group_shift", [0, 1])
def test_users_and_items_numbered_by_group_are_not_shared(group_shift):
    rng = np.random.default_rng(0)
    users = rng.integers(60, size=900)
    items = (users // 10 + group_shift) % 5 * 10 + rng.integers(10, size=len(users))
    model = fit_facts(np.c_[users, items])
    assert model.symmetry_ is None
    assert_array_equal(model.categories_[1], np.arange(50))


def test_pairs_listed_once_get_one_probability():
    community = np.arange(90) % 3
    is_close = community[:, None] == community
    is_linked = np.triu(np.random.default_rng(2).random((90, 90)) < 0.02 + 0.4 * is_close, 1)
    model = fit_facts(np.argwhere(is_linked))
    probabilities = model.complete()
    assert_allclose(probabilities, probabilities.T, atol=1e-6)
    is_unlisted = np.triu(~is_linked, 1)
    assert roc_auc_score(is_close[is_unlisted], probabilities[is_unlisted]) > 0.95
    labels, _ = model.recommend_labels([45], 1, k=20)
    assert not (is_linked | is_linked.T | np.eye(90, dtype=bool))[45, labels].any()
    assert_allclose(fit_facts(csr_array(is_linked | is_linked.T)).complete(), probabilities, 1e-4)


def test_axes_too_long_for_a_regression_use_the_tensor(monkeypatch):
    monkeypatch.setattr("sktcsc._one_bit.positive_only.facts.MAX_REGRESSION_LENGTH", 10)
    probabilities = fit_facts(csr_array(IS_FACT)).complete()
    assert np.corrcoef(probabilities[~IS_FACT], TRUTH[~IS_FACT])[0, 1] > 0.7


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((FACTS, np.zeros(len(FACTS))), "must mark the facts"),
        ((FACTS, 1 + FACTS[:, 0] % 2), "counts as sample_weight"),
        ((IS_FACT * np.arange(120),), "matrix of counts"),
        ((pd.DataFrame(FACTS).groupby(0),), "got a DataFrameGroupBy"),
        (("plays.csv",), "got a str"),
        ((FACTS + 0.5,), "is a measurement"),
        ((csr_array(-np.eye(3)),), "no negative"),
        (([["a", "b"]],), "two or more distinct facts"),
    ],
)
def test_bad_facts_raise(data, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit_facts(*data)


def test_recommendations_are_the_most_probable_unobserved_labels(model):
    labels, probabilities = model.recommend_labels([5, 200, 5], 1, k=4)
    expected = np.where(IS_FACT, 0, model.complete())[[5, 200, 5]]
    assert_array_equal(labels, np.argsort(-expected, axis=1)[:, :4])
    assert_allclose(probabilities, np.take_along_axis(expected, labels, axis=1))


@pytest.mark.parametrize("unobserved", ["no", "unknown"])
def test_recommendations_are_padded_and_accept_new_labels(unobserved):
    table = pd.DataFrame({"user": ["ann", "ann", "bob", "bob"], "item": ["x", "y", "y", "z"]})
    y = [1, 1, 1, int(unobserved == "no")]
    model = OneBitTensorCompleter(unobserved=unobserved).fit(table, y)
    labels, probabilities = model.recommend_labels(
        pd.DataFrame({"user": ["bob", "eve"]}), "item", 4
    )
    assert labels[0].tolist() == ["x", None, None, None]
    assert np.isnan(probabilities).sum(axis=1).tolist() == [3, 1]
    assert probabilities[1, 0] == pytest.approx(model.complete().mean(axis=0).max())


def solve_ridge(design, target, weights, penalty):
    gram = design.T @ (weights[:, None] * design) + penalty * np.eye(design.shape[1])
    return np.linalg.solve(gram, design.T @ (weights * target))


@settings(max_examples=10, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 2), st.integers(0, 99))
def test_self_regressions_equal_leave_one_out_ridges(axis, seed):
    generator = np.random.default_rng(seed)
    tensor = generator.random((5, 6, 4)) < 0.4
    cells = np.array(np.nonzero(tensor), np.int32)
    regression = SelfRegression.fit(cells, tensor.shape, axis, 0.5)
    matrix = np.moveaxis(tensor, axis, -1)[*regression.fibers].astype(float)
    fiber, label = generator.integers(matrix.shape)
    cell = np.insert(regression.fibers[:, fiber], axis, label)[:, None]
    _, by_label, _, by_fiber, _ = regression.compute_features(cell)[:, 0]

    others = np.arange(matrix.shape[1]) != label
    weights = regression.weights
    coefficients = solve_ridge(matrix[:, others], matrix[:, label], weights, regression.penalty)
    assert by_label == pytest.approx(matrix[fiber, others] @ coefficients, abs=1e-5)
    others = np.arange(len(matrix)) != fiber
    coefficients = solve_ridge(
        matrix[others], matrix[others, label], weights[others], regression.penalty
    )
    assert by_fiber == pytest.approx(matrix[fiber] @ coefficients, abs=1e-5)


@pytest.mark.parametrize("axis", [0, 1])
def test_an_updated_self_regression_has_the_exact_inverse(axis):
    cells = np.insert(FACTS.T, 2, 0, axis=0).astype(np.int32)
    old_cells = np.ascontiguousarray(cells[:, cells[0] >= 3]) - np.int32([[3], [0], [0]])
    index_maps = [np.arange(3, 300), np.arange(120), np.arange(1)]
    updated = SelfRegression.fit(old_cells, (297, 120, 1), axis, 0.5).update(
        cells, (300, 120, 1), index_maps
    )
    matrix = (IS_FACT if axis else IS_FACT.T)[updated.fibers[0]].astype(float)
    gram = matrix.T @ (updated.weights[:, None] * matrix) + updated.penalty * np.eye(
        matrix.shape[1]
    )
    assert_allclose(updated.inverse @ gram, np.eye(len(gram)), atol=1e-4)


@pytest.mark.parametrize("shape", [(9, 7, 1), (6, 5, 3)])
def test_least_squares_reaches_a_stationary_point_of_the_dense_objective(shape):
    generator = np.random.default_rng(0)
    targets = generator.random(shape) < 0.3
    cells = np.array(np.nonzero(targets), np.int32)
    problem = LeastSquaresProblem(cells, generator.uniform(1, 9, targets.sum()), shape)
    tensor = problem.initialize_factors(0)
    *_, (value, _) = islice(problem.iterate(tensor, 1.5, tol=0), 300)

    weights = np.ones(shape)
    weights[targets] += problem.confidences
    residuals = np.einsum("ic,jc,kc->ijk", *tensor) - targets
    penalties = [
        1.5 * scales[:, None] * side for scales, side in zip(problem.penalty_scales, tensor)
    ]
    penalty = sum(np.sum(gradient * side) for gradient, side in zip(penalties, tensor))
    assert value == pytest.approx(np.sum(weights * residuals**2) + penalty, rel=1e-4)
    gradient = np.einsum("ijk,jc,kc->ic", weights * residuals, tensor.right, tensor.profiles)
    assert_allclose(gradient, -penalties[0], atol=0.02)


@pytest.mark.parametrize("start", [0, np.datetime64("2024-01-01T00:00:00")])
def test_a_unique_id_or_timestamp_is_ignored(start):
    table = pd.DataFrame(FACTS, columns=["user", "song"])
    expected = fit_facts(table[:-9]).partial_fit(table[-9:])
    table["event"] = start + np.arange(len(table))
    model = fit_facts(table[:-9]).partial_fit(table[-9:])
    assert model.is_categorical_.tolist() == [True, True, False]
    assert np.corrcoef(model.complete().ravel(), expected.complete().ravel())[0, 1] > 0.99
    labels, _ = model.recommend_labels(table[-1:], "song", k=50)
    assert not IS_FACT[FACTS[-1, 0], labels].any()


def test_a_further_row_of_zeros_and_ones_is_a_fact():
    model = fit_facts([[0, 1], [1, 2], [2, 0]]).partial_fit([[1, 0]])
    assert model.recommend_labels([1], 1, k=2)[0].tolist() == [[1, None]]


def test_a_smaller_further_matrix_raises():
    model = fit_facts(csr_array(IS_FACT[:50]))
    with pytest.raises(ValueError, match=r"shape \(5, 120\), but the model has \(50, 120\)"):
        model.partial_fit(csr_array(IS_FACT[50:55]))


def test_a_constant_column_leaves_the_probabilities_unchanged(model):
    fitted = fit_facts(np.insert(FACTS, 2, 0, axis=1), shape=(*TRUTH.shape, 1))
    assert np.abs(fitted.complete()[..., 0] - model.complete())[~IS_FACT].mean() < 0.005
