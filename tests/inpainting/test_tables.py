"""The inpainter as a replacement for scikit-learn's imputers."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from inpainting_helpers import compute_rms, make_inpainter, mask_entries
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, datasets
from sklearn.compose import make_column_transformer
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.impute import IterativeImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from sktcsc import TensorCSCDictionaryLearning

WINE = datasets.load_wine().data


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("load", [datasets.load_iris, datasets.load_wine, datasets.load_diabetes])
def test_error_is_within_3_percent_of_iterative_imputer(load):
    truth = load().data
    table = mask_entries(truth, 0.2)
    actual, expected = (
        compute_rms((imputer.fit_transform(table) - truth) / truth.std(axis=0))
        for imputer in (make_inpainter(), IterativeImputer(max_iter=5))
    )
    assert actual < 1.03 * expected


def test_clusters_are_used_where_columns_are_uncorrelated():
    rng = np.random.default_rng(0)
    corners = np.array([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]])  # Pairwise independent.
    truth = corners[rng.integers(4, size=400)] + 0.05 * rng.normal(size=(400, 3))
    table = truth.copy()
    table[::5, 2] = np.nan
    errors = (make_inpainter().fit_transform(table) - truth)[::5, 2]
    assert compute_rms(errors) < 0.6 * truth[:, 2].std()


@pytest.mark.parametrize("n_rows", [30, 300])
def test_independent_columns_get_their_means(n_rows):
    truth = np.random.default_rng(2).standard_normal((n_rows, 10)) * 10.0 ** np.arange(10)
    actual, expected = (
        compute_rms((imputer.fit_transform(mask_entries(truth, 0.2)) - truth) / truth.std(axis=0))
        for imputer in (make_inpainter(), SimpleImputer())
    )
    assert actual < 1.02 * expected


@pytest.mark.parametrize("parameters", [{}, {"alpha": 0.5}])
def test_units_and_other_rows_do_not_change_a_fill(parameters):
    table = np.column_stack([mask_entries(WINE, 0.2), np.arange(len(WINE))])
    units = 10.0 ** np.arange(-6, 8)
    expected = make_inpainter(**parameters).fit_transform(table)
    model = make_inpainter(**parameters).fit(table * units)
    assert_allclose(model.transform(table[9:4:-1] * units) / units, expected[9:4:-1], rtol=1e-4)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(n_rows=st.integers(2, 150), fraction=st.floats(0, 0.8), seed=st.integers(0, 99))
def test_columns_of_any_distribution_get_finite_fills(n_rows, fraction, seed):
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=n_rows)
    columns = [factor, 1e5 * np.exp(3 * factor), factor > 1, np.rint(factor), np.full(n_rows, 7)]
    truth = np.column_stack(columns)
    missing_mask = rng.random(truth.shape) < fraction
    missing_mask[0] = False
    table = np.where(missing_mask, np.nan, truth)
    model = make_inpainter(max_iter=0).fit(table)
    filled, std = model.transform(table, return_std=True)
    assert np.isfinite([filled, std]).all()
    assert_array_equal(filled[~missing_mask], truth[~missing_mask])
    assert_allclose(filled[:, 4], 7)
    assert_array_equal(model.transform(table[:1]), truth[:1])


def test_alpha_changes_the_fill_of_a_table():
    table = mask_entries(WINE, 0.2)
    fills = [make_inpainter(alpha=alpha).fit_transform(table) for alpha in ("auto", 0.1, 1)]
    assert len({fill.sum() for fill in fills}) == 3


def test_large_column_beside_signals_does_not_leak_into_them():
    rng = np.random.default_rng(0)
    signals = np.sin(np.arange(40) / 5 + rng.uniform(0, 7, (100, 1)))
    table = np.column_stack([mask_entries(signals), rng.uniform(2e4, 9e4, 100)])
    assert compute_rms(make_inpainter().fit_transform(table)[:, :40] - signals) < 0.05


@pytest.mark.parametrize(
    "truth", [WINE, WINE[:, :1], np.sin(np.arange(50) / 4 + np.arange(20)[:, None])]
)
def test_empty_rows_get_the_training_means(truth):
    table = mask_entries(truth, 0.2)
    table[3] = np.nan
    filled, std = make_inpainter().fit(table).transform(table[3:5], return_std=True)
    assert_allclose(filled[0], np.nanmean(table, axis=0))
    assert_allclose(std[0], np.nanstd(table, axis=0))


@pytest.mark.parametrize("keep_empty_features", [False, True])
def test_empty_columns_and_indicators_match_simple_imputer(keep_empty_features):
    table = pd.DataFrame(WINE[:40, :4], np.arange(40) + 7, list("abcd"), copy=True)
    table["b"] = np.nan
    table.iloc[::5, 2] = np.nan
    parameters = {"add_indicator": True, "keep_empty_features": keep_empty_features}
    with pytest.warns(UserWarning) if not keep_empty_features else config_context():
        actual, expected = (
            make_column_transformer((imputer, list("abc")), remainder="passthrough")
            .set_output(transform="pandas")
            .fit_transform(table)
            .rename(columns=lambda name: name.split("__")[1])
            for imputer in (make_inpainter(**parameters), SimpleImputer(**parameters))
        )
    assert list(actual) == list(expected)
    assert actual.c.notna().all()
    pd.testing.assert_frame_equal(actual.drop(columns="c"), expected.drop(columns="c"))


def test_min_and_max_value_clip_only_the_fills():
    table = mask_entries(WINE, 0.2)
    lower = np.median(WINE, axis=0)
    unclipped = make_inpainter().fit_transform(table)
    filled = make_inpainter(min_value=lower, max_value=700).fit_transform(table)
    assert_array_equal(filled, np.where(np.isnan(table), unclipped.clip(lower, 700), table))


@pytest.mark.parametrize("container", [dict, pd.Series])
def test_limits_are_aligned_by_column_name(container):
    table = pd.DataFrame(mask_entries(WINE[:, :3], 0.2), columns=list("abc"))
    expected = make_inpainter(min_value=[13, -np.inf, 2.5]).fit_transform(table)
    model = make_inpainter(min_value=container({"c": 2.5, "a": 13}), max_value=None)
    assert_array_equal(model.fit_transform(table), expected)
    with pytest.raises(ValueError, match=r"keys \['z'\]"):
        model.set_params(min_value=container({"z": 0})).fit(table)
    with pytest.raises(TypeError, match="min_value must be a number"):
        model.set_params(min_value="low").fit(table)


def test_single_row_with_column_names_is_not_a_signal():
    model = make_inpainter().fit(pd.DataFrame({"age": [30.0], "income": [5e4]}))
    assert_allclose(model.transform(pd.DataFrame({"age": [np.nan], "income": [4e4]})), [[30, 4e4]])


def test_single_unnamed_row_in_mixed_units_is_not_a_signal():
    model = make_inpainter().fit(np.array([[30, 5e4, 2]]))
    assert_allclose(model.transform(np.array([[np.nan, 4e4, 2]])), [[30, 4e4, 2]])


@pytest.mark.parametrize("load", [datasets.load_wine, datasets.load_breast_cancer])
@pytest.mark.parametrize("batch_size", [1, 16])
def test_first_batch_of_one_incomplete_row_does_not_determine_the_model(load, batch_size):
    truth = np.random.default_rng(0).permutation(load().data)[:33]
    table = mask_entries(truth, 0.2)
    assert np.isnan(table[0]).any()
    model = make_inpainter(max_iter=0).partial_fit(table[:1])
    for batch in np.split(table[1:], 32 // batch_size):
        model.partial_fit(batch)
    actual, baseline = (
        compute_rms((filled - truth) / truth.std(axis=0))
        for filled in (model.transform(table), SimpleImputer().fit_transform(table))
    )
    assert actual < baseline


@pytest.mark.parametrize("load", [datasets.load_wine, datasets.load_breast_cancer])
@pytest.mark.parametrize("parameters", [{"denoise": True}, {"denoise": 0.5}, {"refine": False}])
def test_signal_parameters_do_not_mix_the_units_of_a_table(load, parameters):
    table = mask_entries(load().data[:100], 0.2)
    is_denoising = "denoise" in parameters
    with pytest.warns(UserWarning, match="plain table") if is_denoising else config_context():
        filled = make_inpainter(**parameters).fit_transform(table)
    assert_allclose(filled, make_inpainter().fit_transform(table))


@pytest.mark.parametrize("n_rows", [1, 2, 40])
def test_rows_of_noisy_signals_are_denoised(n_rows):
    rng = np.random.default_rng(0)
    signals = np.sin(np.arange(64) / 5 + rng.uniform(0, 7, (n_rows, 1)))
    denoised = make_inpainter(denoise=1.0).fit_transform(rng.normal(signals))
    assert compute_rms(denoised - signals) < 0.7


@pytest.mark.parametrize("level", [0, 2000, -1500])
@pytest.mark.filterwarnings("ignore:.*repeats the value")
def test_exact_value_of_one_group_is_predicted_from_other_columns(level):
    rng = np.random.default_rng(0)
    is_retired = rng.random(400) < 0.25
    hours = np.where(is_retired, level, rng.normal(40, 2, 400))
    table = np.column_stack([hours, rng.normal(40 + 30 * is_retired, 3)])
    table[::5, 0] = np.nan
    errors = make_inpainter().fit_transform(table)[::5, 0] - hours[::5]
    assert compute_rms(errors) < 0.3 * hours.std()


@pytest.mark.parametrize("load", [datasets.load_wine, datasets.load_breast_cancer])
@pytest.mark.parametrize("is_fitted_on_complete", [False, True])
def test_error_is_below_that_of_the_column_means(load, is_fitted_on_complete):
    truth = load().data
    table = mask_entries(truth, 0.2)
    model = make_inpainter().fit(truth if is_fitted_on_complete else table)
    actual, baseline = (
        compute_rms((filled - truth) / truth.std(axis=0))
        for filled in (model.transform(table), SimpleImputer().fit_transform(table))
    )
    assert actual < 0.85 * baseline


def test_columns_of_a_short_table_are_not_taken_for_signal_steps():
    truth = datasets.load_breast_cancer().data[::37]
    actual, baseline = (
        compute_rms((imputer.fit_transform(mask_entries(truth, 0.25)) - truth) / truth.std(axis=0))
        for imputer in (make_inpainter(), SimpleImputer())
    )
    assert actual < baseline


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"min_value": [0, 1]}, "one entry for each column"),
        ({"min_value": 2, "max_value": 1}, "less than max_value"),
        ({"max_gap": 3}, "plain table"),
    ],
)
def test_parameter_that_does_not_suit_a_table_raises(parameters, message):
    with pytest.raises(ValueError, match=message):
        make_inpainter(**parameters).fit(WINE)


def test_columns_keep_their_signs_and_caps():
    rng = np.random.default_rng(0)
    factor = rng.normal(size=500)
    truth = np.column_stack(
        [factor, np.exp(factor), -np.exp(factor), np.minimum(80 + 9 * factor, 87)]
    )
    filled = make_inpainter().fit_transform(mask_entries(truth, 0.2))
    assert (filled[:, 1].min(), filled[:, 2].max(), filled[:, 3].max()) == (0, 0, 87)


def test_negative_column_stays_far_below_zero_among_positive_ones():
    table = mask_entries(WINE * np.r_[-1, np.ones(12)], 0.2)
    assert make_inpainter().fit_transform(table)[:, 0].max() < -10


@pytest.mark.parametrize("marker", [9999, -99.9])
def test_undeclared_marker_does_not_affect_other_entries(marker):
    table = mask_entries(WINE[:, :4], 0.2)
    table[::9, 0] = np.nan
    expected = make_inpainter().fit_transform(table)
    table[::9, 0] = expected[::9, 0] = marker
    assert_allclose(make_inpainter().fit_transform(table), expected, rtol=1e-6)


def test_deviations_cover_the_truth():
    truth = datasets.load_breast_cancer().data
    table = mask_entries(truth, 0.2)
    filled, std = make_inpainter().fit(table).transform(table, return_std=True)
    assert_array_equal(std > 0, np.isnan(table))
    assert 0.87 < np.mean((abs(filled - truth) <= 1.645 * std)[std > 0]) < 0.95


def test_score_of_one_column_is_that_of_its_mean():
    column = np.random.default_rng(0).normal(5, 3, (2000, 1))
    for table in column, mask_entries(column):
        assert make_inpainter().fit(table).score(table) == pytest.approx(-1, abs=0.25)


def test_score_is_nan_if_nothing_can_be_held_out():
    with pytest.warns(UndefinedMetricWarning, match="too few observed entries"):
        assert np.isnan(make_inpainter().fit(WINE[:, :1]).score(WINE[:1, :1]))


def test_flattened_images_are_filled_row_by_row():
    digits = datasets.load_digits()
    truth = digits.data[:300]
    table = mask_entries(truth, 0.2)
    model = make_inpainter(sample_shape=(8, 8), atom_shape=(4, 4))
    pipeline = make_pipeline(model, LogisticRegression(max_iter=1000))
    assert pipeline.fit(table, digits.target[:300]).score(truth, digits.target[:300]) > 0.95
    filled = model.transform(table)
    baseline_error = compute_rms(SimpleImputer().fit_transform(table) - truth)
    assert compute_rms(filled - truth) < 0.7 * baseline_error
    assert_allclose(model.transform(table[7:8]), filled[7:8], atol=1e-7)


@pytest.mark.parametrize("length", [300, 2000])
def test_model_of_a_table_fills_signals_of_other_lengths(length):
    model = make_inpainter().fit(mask_entries(WINE, 0.2))
    wave = np.sin(np.arange(length) / 2)
    assert compute_rms(model.transform([mask_entries(wave)])[0] - wave) < 0.05


def test_global_dataframe_output_does_not_apply_to_images():
    images = np.where(np.eye(12), np.nan, np.random.default_rng(0).random((2, 12, 12)))
    with config_context(transform_output="pandas"):
        filled = make_inpainter().fit_transform(images)
        features = TensorCSCDictionaryLearning(2, max_iter=1).fit_transform(images)
    assert_array_equal(filled, make_inpainter().fit_transform(images))
    assert features.columns[0] == "atom0_0_0"
