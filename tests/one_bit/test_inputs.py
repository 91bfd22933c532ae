"""Entries as users hold them give the result of clean ones, or a message that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array
from sklearn.base import clone

from sktcsc import OneBitTensorCompleter, tensor_to_entries
from sktcsc.datasets import make_one_bit_tensor

SHAPE = (12, 10, 4)
X, y, _ = make_one_bit_tensor(SHAPE, 900, rank=1, random_state=0)
MODEL = OneBitTensorCompleter(1.0, tube_transform="dct")


def fit_model(*data, **parameters):
    return clone(MODEL).set_params(**parameters).fit(*data)


def make_frame(**columns):
    return pd.DataFrame(X, columns=["user", "item", "time"]).assign(**columns)


@pytest.fixture(scope="module")
def expected():
    return fit_model(X, y).predict_proba(X)


@pytest.mark.parametrize(
    "target",
    [
        2 * y - 1,
        y == 1,
        y + 0.5,
        np.where(y, "yes", "no"),
        y.astype(object),
        pd.Series(y, dtype="boolean"),
        pd.Series(np.where(y, "yes", "no"), dtype="category"),
    ],
)
def test_any_two_classes(target, expected):
    model = fit_model(X, target)
    np.testing.assert_array_equal(model.predict_proba(X), expected)
    assert np.mean(model.predict(X) == np.asarray(target)) > 0.75
    assert model.score(X, target) == pytest.approx(np.log(expected[np.arange(900), y]).mean())


DAYS = pd.date_range("2024-03-01", periods=4)
SEASONS = ["spring", "summer", "autumn", "winter"]


@pytest.mark.parametrize(
    "table",
    [
        X * 1_000_003 + 10**9,
        X.astype(np.uint64) + 2**63,
        X.astype(object) + 10**30,
        X.astype(">i2"),
        X.astype(np.float16),
        np.asfortranarray(X - 5),
        np.char.zfill(X.astype(str), 2),
        [[f"u{i:02}", int(j), float(k)] for i, j, k in X],
        make_frame(
            user=[f"u{i:02}" for i in X[:, 0]],
            item=X[:, 1] + 2**60,
            time=pd.Categorical(X[:, 2] / 2),
        ),
        make_frame(time=DAYS[X[:, 2]]),
        make_frame(time=DAYS.tz_localize("Asia/Tokyo")[X[:, 2]]),
        make_frame(time=DAYS.date[X[:, 2]]),
        make_frame(time=DAYS.to_period()[X[:, 2]]),
        make_frame(time=pd.to_timedelta(X[:, 2], unit="h")),
        make_frame(time=pd.cut(X[:, 2], 4)),
        make_frame(time=pd.Categorical.from_codes(X[:, 2], [*SEASONS, " "], ordered=True)),
        make_frame(time=pd.Categorical(X[:, 2], [2, 0, 3, 1])),
        make_frame().convert_dtypes(),
    ],
)
def test_any_labels(table, expected):
    model = fit_model(table, y)
    np.testing.assert_array_equal(model.predict_proba(table), expected)
    np.testing.assert_array_equal(model.predict_proba(table[:1]), expected[:1])
    np.testing.assert_array_equal(model.complete()[tuple(X.T)], expected[:, 1])


USERS = np.array([*"ABCDEFGHIJK", "Zo\u00eb"], object)[X[:, 0]]


@pytest.mark.parametrize("dtype", [object, pd.CategoricalDtype(ordered=True)])
@pytest.mark.parametrize("spelling", ["Zo\u00eb ", "Zo\u00eb\u00a0", "Zoe\u0308"])
def test_spaces_and_encodings_of_a_label_are_one_label(spelling, dtype, expected):
    users = np.where((X[:, 0] == 11) & (X[:, 1] < 5), spelling, USERS)
    dirty = make_frame(user=pd.Series(users).astype(dtype))
    clean = make_frame(user=USERS)
    np.testing.assert_array_equal(fit_model(dirty, y).predict_proba(clean), expected)
    np.testing.assert_array_equal(fit_model(clean, y).predict_proba(dirty), expected)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize(
    "table",
    [
        make_frame(user=pd.Categorical(USERS), item=X[:, 1] + 2**60),
        make_frame(time=DAYS.tz_localize("Asia/Tokyo")[X[:, 2]]),
        make_frame(time=DAYS.date[X[:, 2]]),
        make_frame(item=pd.array(np.where(X[:, 1] == 9, None, X[:, 1] + 2**60), "Int64")),
    ],
)
def test_other_kinds_of_table_equal_pandas(table, convert, expected):
    other = convert(table)
    np.testing.assert_array_equal(fit_model(other, y).predict_proba(table), expected)
    np.testing.assert_array_equal(fit_model(table, y).predict_proba(other), expected)


def test_enums_and_ordered_dictionaries_keep_their_order(expected):
    table = make_frame(time=pd.Categorical.from_codes(X[:, 2], SEASONS, ordered=True))
    enum = pl.from_pandas(table).with_columns(pl.col("time").cast(pl.Enum(SEASONS)))
    for other in (enum, pa.Table.from_pandas(table)):
        model = fit_model(other, y)
        assert list(model.categories_[2]) == SEASONS
        np.testing.assert_array_equal(model.predict_proba(other), expected)


IS_LAST_TIME = X[:, 2] == 3


@pytest.mark.parametrize(
    "table",
    [
        np.where(IS_LAST_TIME[:, None] & [False, False, True], np.nan, X),
        np.ma.masked_array(X, IS_LAST_TIME[:, None] & [False, False, True]),
        make_frame(time=np.where(IS_LAST_TIME, pd.NA, X[:, 2])),
        make_frame(time=np.array(["a", "b", "c", " "])[X[:, 2]]),
        make_frame(time=np.array(["a", "b", "c", None])[X[:, 2]]),
        make_frame(time=DAYS[:3].insert(3, pd.NaT)[X[:, 2]]),
        make_frame(
            time=pd.Categorical.from_codes(
                np.where(IS_LAST_TIME, -1, X[:, 2]), SEASONS, ordered=True
            )
        ),
    ],
)
def test_a_missing_label_is_the_last_label(table, expected):
    model = fit_model(table, y)
    assert model.categories_[2][3] is None
    np.testing.assert_array_equal(model.predict_proba(table), expected)
    np.testing.assert_array_equal(model.predict_proba(table[IS_LAST_TIME]), expected[IS_LAST_TIME])
    np.testing.assert_array_equal(model.complete({2: None}), model.complete()[..., 3])


def test_a_label_missing_in_predict_alone_is_unseen():
    model = fit_model(X, y)
    assert model.decision_function([[1, 2, None]]) == model.decision_function([[1, 2, 99]])


@pytest.mark.parametrize("dtype", [None, object, "category"])
def test_a_time_zone_on_one_side_only_raises(dtype):
    naive = make_frame(time=DAYS[X[:, 2]])
    zoned = make_frame(time=pd.Series(DAYS.tz_localize("Asia/Tokyo")[X[:, 2]], dtype=dtype))
    for train, test in [(naive, zoned), (zoned, naive)]:
        with pytest.raises(TypeError, match=r"'time' of X had \w+ time zone"):
            fit_model(train, y).predict(test)


@pytest.mark.parametrize("spelling", ["007", "7.0"])
def test_numbers_that_are_near_duplicates_warn(spelling):
    with pytest.warns(UserWarning, match="count as two labels"):
        fit_model(make_frame(user=[spelling, *X[1:, 0].astype(str)]), y)


def test_labels_that_are_near_duplicates_warn():
    dirty = make_frame(user=np.where(np.arange(900) == 0, "b", USERS))
    with pytest.warns(UserWarning, match="'user' of X, 'B' and 'b' count as two labels"):
        assert len(fit_model(dirty, y).categories_[0]) == 13
    with pytest.warns(UserWarning, match="'user' of X, 'B' and 'b' count as two labels"):
        fit_model(make_frame(user=USERS), y).predict(dirty[:1])


def test_a_column_in_another_format_is_named():
    model = fit_model(make_frame(time=DAYS.strftime("%Y-%m-%d")[X[:, 2]]), y)
    with pytest.warns(UserWarning, match="'time'.*'01/03/2024'.*'2024-03-01'"):
        model.predict(make_frame(time=DAYS.strftime("%d/%m/%Y")[X[:, 2]])[:30])


def test_large_ids_match_exactly(expected):
    model = fit_model(X + 10**18, y)
    np.testing.assert_array_equal(model.predict_proba(X.astype(np.uint64) + 10**18), expected)
    with pytest.raises(ValueError, match="rounding merges"):
        model.predict(X + 1e18)


def test_labels_match_across_containers(expected):
    model = fit_model(make_frame(time=pd.Categorical.from_codes(X[:, 2], SEASONS, ordered=True)), y)
    assert list(model.categories_[2]) == SEASONS
    baseline = make_frame(user=X[:, 0].astype(float), time=np.array(SEASONS)[X[:, 2]])
    np.testing.assert_array_equal(model.predict_proba(baseline), expected)
    with pytest.raises(TypeError, match="'user' of X holds strings, but held numbers"):
        model.predict(baseline.astype(str))


@settings(max_examples=6, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 999), st.sampled_from(["admm", "factored"]))
def test_weights_equal_repeats_in_any_order(seed, solver):
    rng = np.random.default_rng(seed)
    counts = rng.integers(3, size=len(y)) * (X[:, 0] > 0)
    rows = rng.permutation(np.repeat(np.arange(len(y)), counts))
    weighted = fit_model(X, y, counts, alpha="auto", solver=solver)
    repeated = fit_model(X[rows], y[rows], alpha="auto", solver=solver)
    np.testing.assert_array_equal(weighted.predict_proba(X), repeated.predict_proba(X))


@pytest.mark.parametrize("solver", ["admm", "factored"])
@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_without_offsets_the_fit_is_invariant_to_weight_scale(scale, solver):
    parameters = {"alpha": "auto", "fit_intercept": False, "solver": solver}
    baseline, scaled = (fit_model(X, y, np.full(900, w), **parameters) for w in (1, scale))
    np.testing.assert_allclose(scaled.complete(), baseline.complete(), atol=0.01)


def test_a_cell_seen_as_both_classes_gets_their_ratio():
    cells = [[0, 0]] * 4 + [[1, 1]] * 4
    model = fit_model(cells, [1, 1, 1, 0, 0, 0, 1, 1], alpha=1e-4, tol=1e-9)
    np.testing.assert_allclose(model.predict_proba([[0, 0], [1, 1]])[:, 1], [0.75, 0.5], atol=1e-3)


def test_a_dense_tensor_equals_its_entries():
    Y = np.full(SHAPE, np.nan)
    Y[tuple(X.T)] = y
    Y[3] = np.nan
    weights = np.random.default_rng(0).uniform(1, 2, SHAPE)
    cells, values = tensor_to_entries(Y)
    assert (np.diff(cells[:, 0]) < 0).mean() > 0.3  # Shuffled.
    entries = fit_model(cells, values, weights[tuple(cells.T)], shape=SHAPE).complete()
    assert entries.shape == SHAPE
    for tensor in (Y, np.ma.masked_equal(np.nan_to_num(Y, nan=7).astype(int), 7)):
        np.testing.assert_array_equal(fit_model(tensor, None, weights).complete(), entries)


@pytest.mark.parametrize("solver", ["admm", "factored"])
@pytest.mark.parametrize("axis", range(4))
def test_an_unseen_label_gets_the_mean_probability_of_its_axis(axis, solver):
    table = np.c_[X, X[:, 0] * X[:, 1] % 3]
    model = fit_model(table, y, solver=solver, tube_transform="dft")
    rows = np.tile(table[:1], (len(model.categories_[axis]), 1))
    rows[:, axis] = model.categories_[axis]
    probabilities = model.predict_proba(rows)
    rows[0, axis] = 99
    np.testing.assert_allclose(
        model.predict_proba(rows[:2]), [probabilities.mean(axis=0), probabilities[1]], atol=1e-6
    )


@pytest.mark.parametrize("as_table", [False, True])
def test_coordinates_of_a_tensor_are_its_labels(as_table):
    Y = np.full(SHAPE[:2], np.nan)
    Y[X[:, 0], X[:, 1]] = y
    Y[3] = np.nan
    coordinates = {"student": np.arange(12, 0, -1), "question": list("jihgfedcba")}
    tensor = xr.DataArray(Y, coordinates, list(coordinates))
    model = fit_model(tensor.to_pandas() if as_table else tensor)
    expected = fit_model(Y).complete()
    np.testing.assert_array_equal(model.complete(), expected)
    query = pd.DataFrame({"student": [12], "question": ["a"]})
    assert model.predict_proba(query)[0, 1] == expected[0, 9]


def test_float_labels_match_in_any_precision():
    table = make_frame(time=np.array([0.1, 0.2, 0.3, 0.7])[X[:, 2]])
    model = fit_model(table, y, categorical_features=["user", "item", "time"])
    narrowed = table.astype({"time": "float32"})
    np.testing.assert_array_equal(model.predict_proba(narrowed), fit_model(X, y).predict_proba(X))


def test_a_batch_of_mostly_unseen_labels_warns():
    model = fit_model(make_frame(), y)
    with pytest.warns(UserWarning, match="100% of these rows.*'item'.*future"):
        model.predict(make_frame(item=X[:, 1] + 50))


@pytest.mark.parametrize("solver", ["admm", "factored"])
def test_many_context_columns_form_a_tube_of_their_combinations(solver):
    contexts = np.arange(4)[:, None].repeat(40, axis=1)  # They span 4 ** 40 cells.
    wide = np.c_[X[:, :2], contexts[X[:, 2]]]
    model, narrow = (fit_model(table, y, fit_intercept=False, solver=solver) for table in (wide, X))
    assert model.tube_shape_ == (4,)
    np.testing.assert_array_equal(model.tube_combinations_, contexts)
    np.testing.assert_array_equal(model.predict_proba(wide), narrow.predict_proba(X))
    wide[0, -1] = 3 - wide[0, -1]
    tube = narrow.decision_function([[*X[0, :2], index] for index in range(4)])
    np.testing.assert_allclose(model.decision_function(wide[:1]), tube.mean(), atol=1e-6)


def replace_first_value(values, value):
    return pd.Series([value, *values[1:]], dtype=object)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((X, X[:, 0] % 5 + 1), "5 values.*Threshold"),
        ((X, np.ones(900)), "one class.*unobserved='no'"),
        ((X, y, y), "one class"),
        ((X, np.r_[np.nan, y[1:]]), "y contains NaN"),
        ((X, replace_first_value(np.where(y, "yes", "no"), None)), "y mixes.*missing"),
        ((X, [np.nan if value else "no" for value in y]), "y mixes.*missing"),
        ((X, np.ma.masked_array(y, X[:, 0] == 0)), "y has masked"),
        ((X, y[1:]), "900 rows and y has 899"),
        ((X, y, np.full(900, -1)), "negative"),
        ((X, y, np.full(900, 1e30)), "Rescale"),
        ((X[:, :1], y), "two or more axes"),
        ((X[:0], y[:0]), "0 sample"),
        ((make_frame()[:0], y[:0]), "needs a row"),
        ((make_frame(item=replace_first_value(X[:, 1], np.inf)), y), "'item' of X holds inf"),
        ((pl.from_pandas(make_frame()).lazy(), y), "collect"),
        ((X, np.where(y, "Yes", "yes ")), "one class in two spellings"),
        (
            (make_frame(user=replace_first_value(X[:, 0], "ann")), y),
            "'user' of X holds labels of types",
        ),
        ((make_frame(user=X[:, 0] * 1j), y), "'user' of X holds labels of types"),
        ((np.resize([-1, 0, 1], (4, 4)),), "target y is None.*Mark unobserved cells with NaN"),
        ((np.ones((4, 4)),), "positives and negatives"),
        ((pd.DataFrame(np.eye(4), list("aabc")),), "duplicates"),
        ((np.resize([0, 1, 9], (4, 4)),), r"where\(Y == 9, np.nan"),
        ((X, np.resize([0, 1, 9], 900)), "y != 9"),
        ((csr_array(np.eye(4)),), "sparse matrix"),
        ((np.eye(4), None, np.ones(16)), "shape of the tensor"),
    ],
)
def test_bad_data_raises_and_keeps_the_previous_fit(data, message, expected):
    model = fit_model(X, y)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(*data)
    np.testing.assert_array_equal(model.predict_proba(X), expected)
    assert not hasattr(model, "feature_names_in_")


@pytest.mark.parametrize("item", [10, -1, 0.5, "a"])
def test_an_index_outside_the_shape_names_its_column(item):
    model = fit_model(make_frame(), y, shape=SHAPE)
    for method in (model.predict, lambda table: model.fit(table, y)):
        with pytest.raises(
            ValueError, match="column 'item' of X must hold whole numbers from 0 to 9"
        ):
            method(make_frame(item=item))


def test_requests_that_cannot_fit_raise_at_once():
    ids = np.arange(30_000)
    diagonal = np.c_[ids, ids, ids % 2000]
    target = ids % 2
    with pytest.raises(ValueError, match=r"1,800,000,000,000 cells needs .* GB.*'factored'"):
        fit_model(diagonal, target, max_abs=3.0)
    with pytest.raises(ValueError, match=r"GB.*Leave `shape` out"):
        fit_model(X, y, shape=(10**12, 10, 4))
    wide = fit_model(np.c_[X[:, :2], X[:, 2:].repeat(20, axis=1)], y)
    with pytest.raises(ValueError, match=r"GB.*predict_proba"):
        wide.complete()


def test_a_warning_of_near_duplicates_points_at_the_caller():
    table = np.array([["ann", "x"], ["bob", "y"], ["ann", "y"]])
    model = OneBitTensorCompleter().fit(table, [0, 1, 1])
    with pytest.warns(UserWarning, match="two labels") as caught:
        model.predict(np.array([["Ann", "x"]]))
    assert caught[0].filename == __file__


@pytest.mark.parametrize("labels", [["b", "a"], [7, 3]])
def test_queries_take_arrow_arrays(labels):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"user": rng.choice(labels, 400), "item": rng.integers(20, size=400)})
    model = OneBitTensorCompleter().fit(X, (X["user"] == labels[0]) ^ (rng.random(400) < 0.1))
    expected = model.complete()[::-1]
    assert_array_equal(model.complete(at={"user": pa.array(labels)}), expected)
    assert model.recommend_labels(pa.array(labels), "item", 1)[0].shape == (2, 1)


@pytest.mark.parametrize("ids", [range(30), [f"s{index}" for index in range(30)]])
def test_a_wide_table_with_an_id_column_names_it(ids):
    answers = pd.DataFrame(np.random.default_rng(0).integers(2, size=(30, 4)), columns=list("abcd"))
    with pytest.raises(ValueError, match=r"X.set_index\('student'\)"):
        OneBitTensorCompleter().fit(answers.assign(student=ids))
