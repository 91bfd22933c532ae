"""``features="correlations"`` gives pooled correlations, as a dense row for each sample."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sktcsc import TensorCSCDictionaryLearning


def make_transformer(*args, **parameters):
    return TensorCSCDictionaryLearning(*args, features="correlations", **parameters)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 999),
    shape=st.sampled_from([(23,), (11, 14), (7, 6, 5)]),
    boundary=st.sampled_from(["open", "circular"]),
)
def test_extrema_equal_those_of_a_dense_correlation(seed, shape, boundary):
    rng = np.random.default_rng(seed)
    X = 3 + rng.normal(size=(4, *shape, 2))
    atoms = rng.normal(size=(2, *[3] * len(shape), 2))
    model = make_transformer(dict_init=atoms, max_iter=0, boundary=boundary, channel_axis=-1)
    features = dict(zip(model.fit(X).get_feature_names_out(), model.transform(X)[1], strict=True))
    axes = tuple(range(len(shape)))
    centred = X[1] - X.reshape(-1, 2).mean(axis=0)
    mode = "wrap" if boundary == "circular" else "constant"

    def correlate(sample, dilation):
        kernel = np.zeros((*[2 * dilation + 1] * len(shape), 2))
        kernel[*[slice(None, None, dilation)] * len(shape)] = atoms[1] - atoms[1].mean(axes)
        return sum(ndimage.correlate(sample[..., c], kernel[..., c], mode=mode) for c in range(2))

    assert features["atom1_dilation1_max"] == pytest.approx(correlate(centred, 1).max(), 1e-4)
    differences = np.diff(centred, axis=0, prepend=centred[[-1 if mode == "wrap" else 0]])
    assert features["atom1_dilation1_diff_min"] == pytest.approx(
        correlate(differences, 1).min(), 1e-4
    )
    interior = [
        slice(None) if mode == "wrap" else slice(m := min(2, size // 3), -m) for size in shape
    ]
    assert features["atom1_dilation2_max"] == pytest.approx(
        correlate(centred, 2)[*interior].max(), 1e-4
    )


def test_rates_are_spread_over_the_quantiles_of_the_training_data():
    X = np.random.default_rng(0).normal(size=(30, 100)).cumsum(axis=1)
    model = make_transformer(4, max_iter=2, tol=0, channel_axis=None)
    means = model.fit_transform(X).mean(axis=0)
    names = model.get_feature_names_out().astype(str)
    for level in range(6):
        rates = means[np.char.endswith(names, f"rate{level}")]
        assert_allclose(rates, 1 - (level + 0.5) / 6, atol=1 / 12 + 0.07)


def test_a_pipeline_classifies_signals_of_different_lengths():
    rng = np.random.default_rng(0)
    labels = np.arange(80) % 2
    signals = [0.3 * rng.normal(size=length) for length in rng.integers(100, 140, 80)]
    for signal, label in zip(signals, labels):
        start = rng.integers(len(signal) - 50)
        signal[start : start + 50] += np.linspace(0, 2, 50)[:: 1 if label else -1]
    pipeline = make_pipeline(make_transformer(16), StandardScaler(), RidgeClassifierCV())
    assert pipeline.fit(signals[:30], labels[:30]).score(signals[30:], labels[30:]) > 0.95


def test_rows_do_not_depend_on_the_batch_and_tolerate_missing_entries():
    X = np.random.default_rng(0).normal(size=(6, 20, 20)).astype(np.float32)
    X[0, 3:6, 4:9] = np.nan
    model = make_transformer(3, pooling=(2, 1), max_iter=2, tol=0).fit(X)
    rows = model.transform(X)
    assert model.atom_shape_ == (5, 5)
    assert rows.dtype == np.float32
    assert np.isfinite(rows).all()
    assert_array_equal(
        model.set_params(n_jobs=2).transform([X[4], X[1, :9], X[2]])[::2], rows[[4, 2]]
    )
    X[1, :4] = 50 * X[2, :4]
    changed = model.get_feature_names_out()[model.transform(X)[1] != rows[1]]
    assert "atom0_dilation1_max_cell0_0" in changed
    assert "atom0_dilation1_max_cell1_0" not in changed


def test_partial_fit_keeps_the_columns():
    signals = np.random.default_rng(0).normal(size=(12, 200))
    model = TensorCSCDictionaryLearning(4, features="correlations", channel_axis=None)
    expected = model.partial_fit(list(signals[:3, :40])).get_feature_names_out()
    model.partial_fit(list(signals))
    assert_array_equal(model.get_feature_names_out(), expected)
    assert model.transform(list(signals)).shape == (12, len(expected))


def test_unsupported_requests_raise():
    X = np.random.default_rng(0).normal(size=(8, 12))
    model = make_transformer(2, max_iter=0).fit(X)
    with pytest.raises(ValueError, match="no inverse"):
        model.inverse_transform(model.transform(X))
    with pytest.raises(ValueError, match="features must be"):
        TensorCSCDictionaryLearning(features="correlation").fit(X)
