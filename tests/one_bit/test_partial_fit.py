"""`partial_fit` against a refit on all the rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn import clone

from sktcsc import OneBitTensorCompleter
from sktcsc.datasets import make_one_bit_tensor

rng = np.random.default_rng(0)
LOGITS = rng.normal(size=(300, 2)) @ rng.normal(size=(2, 60)) + rng.normal(size=(300, 1))
X, y, _ = make_one_bit_tensor((12, 10, 4), 900, rank=1, random_state=0)


@pytest.mark.parametrize(
    "parameters", [{"solver": "admm"}, {"solver": "factored", "link": "probit", "noise_scale": 3}]
)
def test_new_users_match_a_refit(parameters):
    generator = np.random.default_rng(1)
    cells = generator.integers((300, 60), size=(40_000, 2))
    table = pd.DataFrame(cells, columns=["user", "item"]).assign(
        price=generator.normal(size=40_000)
    )
    outcomes = generator.random(40_000) < expit(LOGITS[*cells.T] + table["price"])
    is_new = cells[:, 0] % 5 == 0
    is_train = np.arange(40_000) < 9000
    old, new, test = (
        (table[mask], outcomes[mask])
        for mask in (is_train & ~is_new, is_train & is_new, ~is_train & is_new)
    )
    model = OneBitTensorCompleter(**parameters).fit(*old).partial_fit(*new)
    refit = clone(model).fit(table[is_train], outcomes[is_train])
    assert_array_equal(model.categories_[0], refit.categories_[0])
    assert model.score(*test) > 1.02 * refit.score(*test)


@pytest.mark.parametrize("transposes", [False, True])
def test_new_users_of_known_facts_match_a_refit(transposes):
    truth = expit(1.5 * LOGITS - 3)
    is_fact = np.random.default_rng(2).random(truth.shape) < truth
    is_fact[:, 0] = True
    facts = np.argwhere(is_fact) + np.array([0, 1000])
    is_new = facts[:, 0] % 10 == 0
    facts = facts[:, ::-1] if transposes else facts
    model = OneBitTensorCompleter(unobserved="no").fit(facts[~is_new]).partial_fit(facts[is_new])
    correlations = []
    for fitted in (model, clone(model).fit(facts)):
        probabilities = fitted.complete().T if transposes else fitted.complete()
        is_unlisted = ~is_fact[::10]
        correlations.append(
            np.corrcoef(probabilities[::10][is_unlisted], truth[::10][is_unlisted])[0, 1]
        )
    assert correlations[0] > 0.98 * correlations[1] > 0.6
    labels, _ = model.recommend_labels([10], int(not transposes), k=5)
    assert not is_fact[10, labels - 1000].any()


@pytest.mark.parametrize("solver", ["admm", "factored"])
@pytest.mark.parametrize(
    "parameters",
    [{"tube_transform": "dft"}, {"tube_transform": "learned"}, {"symmetry": "directed"}],
)
def test_new_labels_without_evidence_leave_the_old_cells_unchanged(parameters, solver):
    table = 2 * X
    model = OneBitTensorCompleter(1.0, solver=solver, **parameters).fit(table, y)
    expected = model.decision_function(table)
    model.partial_fit([[1, 3, 5], [np.nan, 0, 0]], [0, 1], sample_weight=[1e-9, 1e-9])
    assert model.categories_[0][1] == 1
    assert model.categories_[0][-1] is None
    assert_allclose(model.decision_function(table), expected, atol=1e-3)


def test_a_sparse_matrix_gains_rows_as_its_labels_would():
    is_fact = LOGITS[:80] > 1
    is_fact[0] = True
    is_fact[:, 0] = True
    new_rows = is_fact & (np.arange(80) >= 70)[:, None]
    model = OneBitTensorCompleter(unobserved="no").fit(csr_array(is_fact[:70]))
    expected = clone(model).fit(np.argwhere(is_fact[:70])).partial_fit(np.argwhere(new_rows))
    assert_allclose(model.partial_fit(csr_array(new_rows)).complete(), expected.complete())


def test_an_old_label_moves_in_proportion_to_the_new_evidence():
    model = OneBitTensorCompleter().partial_fit(X, y, classes=[0, 1])
    rates = [model.complete()[0].mean()]
    for n_rows in (2, 300):
        rows = np.c_[np.zeros(n_rows, int), X[:n_rows, 1:]]
        rates.append(model.partial_fit(rows, np.ones(n_rows, int)).complete()[0].mean())
    assert rates[0] < rates[1] + 0.01 < rates[0] + 0.06
    assert rates[2] > rates[0] + 0.1


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((X + 50, y + 1), "classes other than"),
        ((X + 50, y, [0, 2]), "differs"),
        ((X[:, :2], y), "2 features"),
    ],
)
def test_bad_batches_raise_and_keep_the_model(data, message):
    model = OneBitTensorCompleter(1.0, tube_transform="dct").fit(X, y)
    expected = model.complete()
    with pytest.raises(ValueError, match=message):
        model.partial_fit(*data)
    assert_array_equal(model.complete(), expected)


def test_a_further_wide_table_may_hold_one_class():
    answers = pd.DataFrame(LOGITS[:40] + rng.logistic(size=(40, 60)) > 0)
    model = OneBitTensorCompleter().fit(answers)
    model.partial_fit(pd.DataFrame(True, index=[99], columns=range(30)))
    assert model.complete(at={0: 99})[30:].mean() > answers.mean(axis=None) + 0.15
