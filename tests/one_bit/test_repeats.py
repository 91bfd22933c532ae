"""Repeats, weights and rare classes must not let the search reward memorising."""

from itertools import combinations

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sktcsc import OneBitTensorCompleter

rng = np.random.default_rng(5)
CELLS, NEW_CELLS = rng.integers((150, 80, 6), size=(2, 3000, 3))
NEW_CELLS = NEW_CELLS[~np.isin(NEW_CELLS @ [1000, 10, 1], CELLS @ [1000, 10, 1])]
RANDOM_TARGETS = rng.random(3000) < 0.5
REPEATED_ROWS = np.arange(3000).repeat(5)


def compute_expected_loss(model, X=NEW_CELLS):
    return -np.log(model.predict_proba(X)).mean()


@pytest.mark.parametrize(
    ("X", "y", "weights"),
    [
        (CELLS, RANDOM_TARGETS, np.where(rng.random(3000) < 0.05, 20, 1)),
        (CELLS[REPEATED_ROWS], RANDOM_TARGETS[REPEATED_ROWS] ^ (rng.random(15000) < 0.05), None),
        (
            np.tile(CELLS, (2, 1)),
            np.r_[RANDOM_TARGETS, ~RANDOM_TARGETS],
            np.repeat([0.9, 0.1], 3000),
        ),
    ],
    ids=["a few heavy rows", "raters who mostly agree", "soft labels"],
)
def test_noise_in_repeated_cells_stays_out_of_new_ones(X, y, weights):
    assert compute_expected_loss(OneBitTensorCompleter().fit(X, y, weights)) < 0.703


@pytest.mark.filterwarnings("ignore:100% of these rows")
@pytest.mark.parametrize("parameters", [{}, {"tube_transform": "dct"}])
def test_copies_with_ids_of_their_own_are_still_copies(parameters):
    model = OneBitTensorCompleter(**parameters).fit(
        np.c_[CELLS[REPEATED_ROWS], :15000], RANDOM_TARGETS[REPEATED_ROWS]
    )
    assert compute_expected_loss(model, np.c_[NEW_CELLS, np.full(len(NEW_CELLS), -1)]) < 0.703


@pytest.mark.parametrize("seed", range(8))
def test_fifteen_coin_flips_give_probabilities_near_one_half(seed):
    generator = np.random.default_rng(seed)
    X = generator.integers(6, size=(15, 3))
    probabilities = OneBitTensorCompleter().fit(X, generator.permutation(15) < 7).complete()
    assert np.abs(probabilities - 0.5).max() < 0.25


@pytest.mark.parametrize("seed", range(4))
def test_two_positives_keep_their_rate(seed):
    y = np.random.default_rng(seed).permutation(1500) < 2
    mean = OneBitTensorCompleter().fit(CELLS[:1500], y).predict_proba(NEW_CELLS)[:, 1].mean()
    assert 0.5 < mean / y.mean() < 2


def test_pairs_listed_once_under_any_names_keep_one_probability_and_their_order():
    names = [f"n{k}" for k in rng.permutation(50)]
    embeddings = rng.standard_normal((50, 2))
    i, j = np.array(list(combinations(range(50), 2))).T
    is_linked = (embeddings[i] * embeddings[j]).sum(axis=1) + rng.logistic(size=len(i)) > 0
    for ordered in (False, True):
        sides = [pd.Categorical.from_codes(codes, names, ordered) for codes in (i, j)]
        model = OneBitTensorCompleter().fit(pd.DataFrame(dict(zip("ab", sides))), is_linked)
        assert_allclose(model.complete(), model.complete().T, atol=1e-6)
        assert list(model.categories_[0]) == (names if ordered else sorted(names))


def test_an_arrow_dictionary_inside_pandas():
    context = pa.DictionaryArray.from_arrays(CELLS[:, 2], list("fedcba"), ordered=True)
    table = pa.table({"user": CELLS[:, 0], "context": context})
    model = OneBitTensorCompleter().fit(table.to_pandas(types_mapper=pd.ArrowDtype), RANDOM_TARGETS)
    assert list(model.categories_[1]) == list("fedcba")


@pytest.mark.parametrize("origin", [pd.Timestamp("2024", tz="Asia/Tokyo"), pd.Timedelta(0)])
def test_a_slice_at_a_time_as_given_or_as_stored(origin):
    X = pd.DataFrame({"user": CELLS[:, 0], "time": origin + pd.to_timedelta(CELLS[:, 2], "D")})
    model = OneBitTensorCompleter().fit(X, rng.random(3000) < CELLS[:, 2] / 6)
    for label in (origin + pd.Timedelta(days=2), model.categories_[1][2]):
        assert_array_equal(model.complete(at={"time": label}), model.complete()[:, 2])
