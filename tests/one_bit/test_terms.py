"""What the default search makes of tables with planted pairs, symmetries and awkward columns."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.class_weight import compute_sample_weight

from sktcsc import OneBitTensorCompleter
from sktcsc._one_bit.inputs.observations import encode_table, read_table
from sktcsc._one_bit.selection.folds import reduce_observations
from sktcsc.datasets import make_one_bit_tensor

N = 20_000


def make_likes(seed=0, has_frequent_label=False):
    """2 N rows of user, item and context, with a user-by-item and a user-by-context effect."""
    rng = np.random.default_rng(seed)
    X = rng.integers((150, 70, 8), size=(2 * N, 3))
    X[has_frequent_label & (rng.random(2 * N) < 0.5), 0] = 0
    taste, item, mood, context = (rng.normal(size=(n, 2)) for n in (150, 70, 150, 8))
    logits = (taste[X[:, 0]] * item[X[:, 1]]).sum(1) + mood[X[:, 0], 0] * context[X[:, 2], 0]
    return X, rng.random(2 * N) < expit(logits), logits


X, y, LOGITS = make_likes()


def compute_test_loss(table, weights=None):
    model = OneBitTensorCompleter().fit(table[:N], y[:N], weights)
    return -model.score(table[N:], y[N:])


def compute_oracle_loss(logits, y):
    return np.logaddexp(0, np.where(y, -logits, logits)).mean()


@pytest.fixture(scope="module")
def model():
    return OneBitTensorCompleter().fit(pd.DataFrame(X[:N], columns=["user", "item", "time"]), y[:N])


@pytest.fixture(scope="module")
def reference():
    return compute_test_loss(X)


def test_planted_pairs_are_found(model, reference):
    assert (model.matrix_axes_, model.tube_axes_) == ((0, 1), ())
    assert list(model.pair_terms_) == [(0, 2)]
    assert reference < compute_oracle_loss(LOGITS[N:], y[N:]) + 0.025


def test_the_fit_is_invariant_to_column_order(model):
    permuted = OneBitTensorCompleter().fit(X[:N, [2, 1, 0]], y[:N])
    assert permuted.matrix_axes_ == (1, 2)
    assert np.abs(permuted.complete().T - model.complete()).mean() < 2e-3


RNG = np.random.default_rng(1)


@pytest.mark.parametrize(
    "table",
    [
        np.c_[np.zeros(2 * N, int), X],
        np.c_[np.arange(2 * N), X],
        np.c_[X, 1_700_000_000 + RNG.integers(3e7, size=2 * N)],
        np.c_[RNG.integers(365, size=2 * N), X[:, 0] % 2, X],
        RNG.permutation(1000)[X],
    ],
    ids=["constant", "unique", "timestamp", "useless", "renamed"],
)
@pytest.mark.filterwarnings("ignore:.*did not see")
def test_uninformative_columns_and_renaming_keep_the_loss(table, reference):
    assert compute_test_loss(table) == pytest.approx(reference, abs=0.005)


@pytest.mark.parametrize("weight", [1000, 5, 1 / N])
def test_the_fit_is_invariant_to_weight_scale(weight, reference):
    assert compute_test_loss(X, np.full(N, weight)) == pytest.approx(reference, abs=1e-4)


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 999), st.floats(1e-6, 1e6))
def test_observations_are_counted_at_any_scale(seed, scale):
    rng = np.random.default_rng(seed)
    cells = rng.integers(5, size=(2, 500), dtype=np.int32)
    is_yes = rng.random(500) < 0.5
    table = read_table(cells.T, is_yes, np.full(500, scale), (5, 5), is_positive_only=False)
    observations = encode_table(table, [False, True], OneBitTensorCompleter().get_params())
    entries, (counts, *_), observation_weight = reduce_observations(observations, float)
    assert counts.sum(axis=1).tolist() == [is_yes.sum(), (~is_yes).sum()]
    assert observation_weight == pytest.approx(scale)
    assert_allclose(entries.weights, counts)


def test_survey_weights_on_repeated_cells_are_not_memorised(reference):
    weights = np.random.default_rng(0).integers(1, 100, N)
    assert compute_test_loss(X, weights) < reference + 0.015


def test_class_weights_do_not_turn_noise_into_evidence():
    rng = np.random.default_rng(0)
    cells = rng.integers((1000, 300), size=(28_000, 2))
    rare = rng.random(28_000) < 0.05
    train, test = (
        (cells[rows], rare[rows], compute_sample_weight("balanced", rare[rows]))
        for rows in np.s_[:8000, 8000:]
    )
    assert -OneBitTensorCompleter().fit(*train).score(*test) < 0.7


def test_one_frequent_label_does_not_degrade_the_others():
    X, y, _ = make_likes(has_frequent_label=True)
    train, test = np.split(np.flatnonzero(X[:, 0] != 0), [np.sum(X[:N, 0] != 0)])
    with_label, without_label = (
        OneBitTensorCompleter().fit(X[rows], y[rows]) for rows in (range(N), train)
    )
    assert with_label.score(X[test], y[test]) > without_label.score(X[test], y[test]) - 0.01


def test_rare_events_are_calibrated():
    truth = expit(1.5 * LOGITS - 4)
    rare = np.random.default_rng(2).random(2 * N) < truth
    calibrated, raw = (
        OneBitTensorCompleter(calibrate=value).fit(X[:N], rare[:N]) for value in (True, False)
    )
    assert calibrated.predict_proba(X[N:])[:, 1].mean() == pytest.approx(truth[N:].mean(), rel=0.05)
    assert calibrated.score(X[N:], rare[N:]) > raw.score(X[N:], rare[N:])


def test_dates_as_text_do_as_well_as_dates_in_order():
    rng = np.random.default_rng(0)
    cells = rng.integers((100, 60, 24), size=(2 * N, 3))
    seasons = 1 + 1.2 * np.cos(np.arange(24)[:, None] / [8, 4])
    factors = rng.normal(size=(100, 2)), rng.normal(size=(60, 2)), seasons
    logits = np.prod([value[labels] for value, labels in zip(factors, cells.T)], axis=0).sum(axis=1)
    outcomes = rng.random(2 * N) < expit(logits)
    months = pd.date_range("2020", periods=24, freq="MS")
    scores = []
    for labels in (months, months.strftime("%B %Y")):
        table = pd.DataFrame(cells[:, :2], columns=["user", "item"]).assign(
            month=labels[cells[:, 2]]
        )
        scores.append(
            OneBitTensorCompleter().fit(table[:N], outcomes[:N]).score(table[N:], outcomes[N:])
        )
    assert scores[1] == pytest.approx(scores[0], abs=0.005)


def test_the_matrix_axes_need_not_be_the_longest():
    cells, outcomes, _ = make_one_bit_tensor((20, 18, 24), 6000, rank=1, random_state=0)
    model = OneBitTensorCompleter().fit(cells[:, ::-1] + [0, 100, 200], outcomes)
    assert (model.matrix_axes_, model.tube_axes_) == ((1, 2), (0,))


@pytest.mark.parametrize("strength", [0, 1])
def test_pairs_listed_once_get_one_probability(strength):
    rng = np.random.default_rng(0)
    embeddings = rng.normal(size=(60, 2))
    pairs = np.column_stack(np.triu_indices(60, 1))
    is_linked = (
        strength * embeddings[pairs].prod(axis=1).sum(axis=1) + rng.logistic(size=len(pairs)) > 0
    )
    model = OneBitTensorCompleter().fit(pairs, is_linked)
    assert model.symmetry_ == "undirected"
    assert_array_equal(model.predict_proba(pairs), model.predict_proba(pairs[:, ::-1]))
    assert model.complete().shape == (60, 60)


def test_contests_listed_once_are_not_made_symmetric():
    rng = np.random.default_rng(0)
    skill = 2 * rng.normal(size=40)
    pairs = np.column_stack(np.triu_indices(40, 1))
    won = skill[pairs] @ [1, -1] + rng.logistic(size=len(pairs)) > 0
    assert OneBitTensorCompleter().fit(pairs, won).symmetry_ != "undirected"


@pytest.mark.parametrize("solver", ["admm", "factored"])
def test_a_relation_informs_its_inverse(solver):
    rng = np.random.default_rng(0)
    relation = 3 * rng.normal(size=(40, 5)) @ rng.normal(size=(5, 40))
    logits = np.stack([relation, relation.T], axis=2)
    cells = rng.permutation(np.argwhere(np.ones_like(logits)))
    outcomes = logits[*cells.T] + rng.logistic(size=len(cells)) > 0
    shared, unshared = (
        OneBitTensorCompleter(symmetry=value, solver=solver).fit(cells[:1600], outcomes[:1600])
        for value in ("auto", None)
    )
    assert (shared.symmetry_, shared.symmetric_axes_) == ("directed", (0, 1))
    assert (
        shared.score(cells[1600:], outcomes[1600:])
        > unshared.score(cells[1600:], outcomes[1600:]) + 0.05
    )
    assert shared.embeddings(0).shape[0] == 40


def test_frames_carry_the_labels(model):
    frame = model.complete(at={"user": [7, 3], "time": 2}, as_frame=True)
    assert frame.index.names == ["user", "item"]
    assert frame.loc[(3, 5), "probability"] == pytest.approx(model.complete()[3, 5, 2])
    embeddings = model.embeddings("item", 2, as_frame=True)
    assert_array_equal(embeddings.loc[5], model.embeddings("item", 2)[5])


def test_duplicate_columns_do_not_change_the_model(model):
    table = pd.DataFrame(X[:N], columns=["user", "item", "time"])
    joined = table.assign(name="u" + table["user"].astype(str))
    with_names = OneBitTensorCompleter().fit(joined, y[:N])
    assert not with_names.offsets_[3].any()
    assert_allclose(with_names.predict_proba(joined), model.predict_proba(table), atol=0.01)


@pytest.mark.filterwarnings("ignore:.*did not see")
def test_nested_columns_match_the_best_ridge():
    rng = np.random.default_rng(0)
    child = rng.integers(2000, size=12_000)
    table = np.c_[child, child // 4, child // 80]
    logits = sum(0.8 * rng.normal(size=2000)[labels] for labels in table.T)
    outcomes = rng.random(len(child)) < expit(logits)
    ridge = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression(alpha=0.8**-2))
    expected = log_loss(
        outcomes[6000:], ridge.fit(table[:6000], outcomes[:6000]).predict_proba(table[6000:])
    )
    model = OneBitTensorCompleter().fit(table[:6000], outcomes[:6000])
    assert -model.score(table[6000:], outcomes[6000:]) < 1.005 * expected


def test_rare_combinations_get_their_own_rate():
    rng = np.random.default_rng(0)
    is_common = rng.random(12_000) < 0.7
    table = rng.integers(60, size=(12_000, 3)) + np.array([0, 100, 200])
    table[is_common, 1] = (
        100 + (7 * table[is_common, 0] + rng.integers(3, size=is_common.sum())) % 60
    )
    outcomes = rng.random(12_000) < np.where(is_common, 0.9, 0.4)
    model = OneBitTensorCompleter().fit(table[:6000], outcomes[:6000])
    rates = model.predict_proba(table[6000:])[:, 1]
    assert rates[is_common[6000:]].mean() == pytest.approx(0.9, abs=0.03)
    assert rates[~is_common[6000:]].mean() == pytest.approx(0.42, abs=0.06)


@pytest.mark.parametrize("seed", range(2))
def test_a_weak_effect_within_strong_ones_is_found(seed):
    rng = np.random.default_rng(seed)
    users = rng.integers(1000, size=16_000)
    periods = (users + rng.integers(2, size=len(users))) % 10
    logits = 1.5 * rng.normal(size=1000)[users] + 0.6 * rng.normal(size=(1000, 10))[users, periods]
    outcomes = rng.random(len(users)) < expit(logits)
    model = OneBitTensorCompleter().fit(np.c_[users, 2000 + periods], outcomes)
    assert model.joint_offset_scales_[0, 1] == pytest.approx(0.6, rel=0.35)


def test_a_first_observation_of_a_combination_has_its_own_rate():
    rng = np.random.default_rng(0)
    cells = rng.permutation(np.argwhere(np.ones((150, 150)))) + np.array([0, 1000])
    counts = np.repeat([1, 8, 60], [5000, 800, 100])
    table = rng.permutation(cells[: len(counts)].repeat(counts, axis=0))
    _, index, totals = np.unique(table, axis=0, return_inverse=True, return_counts=True)
    logits = np.where(totals == 1, 1.5, rng.normal(size=len(totals)))[index]
    model = OneBitTensorCompleter().fit(table, rng.random(len(table)) < expit(logits))
    unobserved = cells[len(counts) :]
    assert model.predict_proba(unobserved)[:, 1].mean() == pytest.approx(expit(1.5), abs=0.025)


def test_a_slice_equals_that_of_the_full_tensor(model):
    full_tensor = model.complete()
    assert_allclose(model.complete(at={"user": 7}), full_tensor[7])
    assert_allclose(model.complete(at={-1: 2, "item": 5}), full_tensor[:, 5, 2])
    selection = model.complete(at={"user": [7, 999, 3], "time": [2]})
    assert_allclose(
        selection[:, :, 0],
        [full_tensor[7, :, 2], full_tensor[:, :, 2].mean(axis=0), full_tensor[3, :, 2]],
    )
    for at, message in [({"day": 1}, "one of"), ({"user": []}, "non-empty"), ([7], "dict")]:
        with pytest.raises((ValueError, TypeError), match=message):
            model.complete(at)


@pytest.mark.parametrize("solver", ["admm", "factored"])
@pytest.mark.parametrize("transform", ["dft", "dct", "learned"])
def test_embeddings_keep_the_distances_between_slices(solver, transform):
    cells, outcomes, _ = make_one_bit_tensor((9, 7, 5), 1500, random_state=0)
    model = OneBitTensorCompleter(1.0, tube_transform=transform, solver=solver, fit_intercept=False)
    logits = model.fit(cells, outcomes).decision_function(np.argwhere(np.ones((9, 7, 5))))
    for axis, size in enumerate((9, 7, 5)):
        slices = np.moveaxis(logits.reshape(9, 7, 5), axis, 0).reshape(size, -1)
        actual = model.embeddings(axis)
        assert_allclose(pdist(actual), pdist(slices) / np.sqrt(slices.shape[1]), rtol=1e-4)
        assert (np.diff(np.linalg.norm(actual, axis=0)) <= 0).all()
        assert_array_equal(model.embeddings(axis, 1), actual[:, :1])


@pytest.mark.parametrize("order", [[2, 1, 0, 3], [3, 0, 2, 1], [1, 0, 3, 2]])
def test_columns_of_one_length_give_the_same_fit_in_any_order(order):
    rng = np.random.default_rng(0)
    relation = 2 * rng.normal(size=(24, 5)) @ rng.normal(size=(5, 24))
    logits = np.stack([relation, relation.T], axis=2)[..., None] * [1, -1, 1]
    logits += rng.normal(size=(24, 1, 1, 3))
    cells = rng.integers(logits.shape, size=(1500, 4))
    outcomes = logits[*cells.T] + rng.logistic(size=len(cells)) > 0
    original, permuted = (
        OneBitTensorCompleter().fit(value, outcomes) for value in (cells, cells[:, order])
    )
    assert original.symmetry_ == "directed"
    assert_allclose(permuted.complete(), original.complete().transpose(order), atol=1e-6)


def test_codes_that_coincide_do_not_put_the_long_columns_in_a_tube():
    codes = np.random.default_rng(0).integers(10, size=(N, 2))
    model = OneBitTensorCompleter().fit(np.c_[X[:N, :2] + [100, 300], codes], y[:N])
    assert "directed" not in model.search_results_["symmetry"]
