"""Float columns as measurements, against the planted logits."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from sktcsc import OneBitTensorCompleter
from sktcsc.metrics import bernoulli_kl_divergence

rng = np.random.default_rng(0)
N_ROWS = 6000
GROUPS = rng.integers(8, size=N_ROWS)
VALUES = rng.normal(size=N_ROWS)
NOISE = rng.logistic(size=N_ROWS)
SLOPES = np.linspace(-2, 2, 8)[GROUPS]


def make_table(price):
    return pd.DataFrame({"group": GROUPS, "price": price})


def compute_divergence(table, logits, **parameters):
    """Fit two thirds of the rows, and return the error of the others' probabilities."""
    model = OneBitTensorCompleter(**parameters).fit(table[:4000], (logits > NOISE)[:4000])
    return bernoulli_kl_divergence(expit(logits[4000:]), model.predict_proba(table[4000:])[:, 1])


@pytest.mark.parametrize(
    ("price", "logits"),
    [
        (np.exp(VALUES), 2 * VALUES),
        (VALUES, 2 * np.cos(2 * VALUES)),
        (VALUES, SLOPES * VALUES),
        ([Decimal(f"{value:.2f}") for value in VALUES], 2 * VALUES),
        (np.round(500 + 50 * VALUES), 2 * VALUES),
        (np.where(VALUES > 1, np.nan, VALUES), np.where(VALUES > 1, -2, VALUES)),
    ],
    ids=["monotone", "oscillating", "slope by label", "decimals", "whole numbers", "missing"],
)
def test_smooth_effects_are_recovered(price, logits):
    assert compute_divergence(make_table(price), logits) < 0.01


def test_a_curvature_differs_by_label_where_the_slope_does_not():
    logits = (VALUES**2 - 1) * GROUPS / 3
    assert compute_divergence(make_table(VALUES), logits) < 0.015


def test_measurements_interact_without_label_columns():
    other = np.random.default_rng(1).uniform(-2, 2, N_ROWS)
    assert compute_divergence(np.c_[VALUES, other], VALUES * other) < 0.01


@pytest.mark.parametrize("selection", [["group"], [0], [True, False]])
def test_categorical_features_makes_dates_a_measurement(selection):
    table = make_table(pd.Timestamp("2024") + pd.to_timedelta(np.round(1e6 * VALUES), "s"))
    assert compute_divergence(table, 2 * VALUES, categorical_features=selection) < 0.01


def test_text_cannot_be_a_measurement():
    with pytest.raises(TypeError, match="'price' of X is a measurement, but holds strings"):
        compute_divergence(make_table("low"), VALUES, categorical_features=["group"])


def test_low_rank_parameters_need_two_label_columns():
    with pytest.raises(ValueError, match="need two columns of labels; X has 1"):
        compute_divergence(make_table(VALUES), VALUES, alpha=1.0)


def test_ids_widened_to_floats_equal_integers():
    generator = np.random.default_rng(2)
    users = generator.integers(200, size=N_ROWS)
    y = generator.normal(size=200)[users] > NOISE
    integers = np.c_[users, GROUPS]
    expected = OneBitTensorCompleter().fit(integers, y).complete()
    assert_array_equal(OneBitTensorCompleter().fit(integers.astype(float), y).complete(), expected)


def test_queries_agree_on_a_measurement():
    model = OneBitTensorCompleter().fit(make_table(VALUES), SLOPES * VALUES > NOISE)
    assert model.is_categorical_.tolist() == [True, False]
    rows = pd.DataFrame({"group": 7, "price": [-0.5, model.categories_[1][9], 1e9]})
    expected = model.predict_proba(rows)[:, 1]
    assert_allclose(model.complete(at={"group": 7, "price": rows["price"]}), expected)
    assert_allclose(model.complete()[7, [9, -1]], expected[1:])
    assert model.recommend_labels(rows[["price"]], "group", 1)[0].ravel().tolist() == [0, 0, 7]
