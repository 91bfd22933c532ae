"""`score_anomalies` peaks at planted anomalies."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sktcsc import TensorCSCDictionaryLearning

LAGS = np.arange(50)


def make_signal(seed, anomaly=None):
    """Return a damped oscillation every 100 steps, with an anomaly in steps 2000 to 2100."""
    rng = np.random.default_rng(seed)
    signal = 0.05 * rng.normal(size=4000)
    for start in range(20, 4000, 100):
        frequency = 1.1 if (start, anomaly) == (2020, "rare shape") else 0.5
        if (start, anomaly) != (2020, "missing event"):
            signal[start + rng.integers(8) + LAGS] += np.sin(frequency * LAGS) * np.exp(-LAGS / 12)
    if anomaly == "level shift":
        signal[2000:2100] += 0.6
    if anomaly == "flat line":
        signal[2000:2100] = 0
    return signal


@pytest.fixture(scope="module")
def model():
    return TensorCSCDictionaryLearning().fit([make_signal(0)])


@pytest.mark.parametrize("anomaly", ["rare shape", "missing event", "level shift", "flat line"])
def test_scores_peak_at_the_anomaly(model, anomaly):
    normal, scores = model.score_anomalies([make_signal(1), make_signal(1, anomaly)])
    assert 1980 < scores.argmax() < 2120
    assert scores.max() > 1.5 * normal.max()
    assert np.median(normal) < 1


def test_an_extreme_value_does_not_change_distant_scores(model):
    signal = make_signal(1)
    [expected] = model.score_anomalies([signal])
    signal[3500] = 1e5
    [actual] = model.score_anomalies([signal])
    assert_allclose(actual[:2900], expected[:2900], atol=0.1)
    assert actual[3500] > 100


def test_an_anomaly_in_the_training_data_is_found_in_any_units():
    signal = make_signal(1, "rare shape")
    scores, rescaled = (
        TensorCSCDictionaryLearning().fit([values]).score_anomalies([values])[0]
        for values in (signal, 1e-6 * signal + 1e-4)
    )
    assert 1980 < scores.argmax() < 2120
    assert_allclose(rescaled, scores, atol=0.02 * scores.max())


def test_a_signal_that_is_flat_throughout_is_anomalous(model):
    normal, flat = model.score_anomalies([make_signal(1), np.zeros(700)])
    assert flat.shape == (700,)
    assert flat.min() > normal.max()


def test_an_unseen_level_is_anomalous_far_from_its_onset(model):
    signal = make_signal(1)
    signal[2000:] += 1
    [scores] = model.score_anomalies([signal])
    assert scores[3000:].min() > 3 * scores[:1000].max()


def test_missing_entries_are_not_anomalies(model):
    signal = make_signal(1, "rare shape")
    signal[510:810] = np.nan
    [scores] = model.score_anomalies([signal])
    assert scores[400:900].max() < scores[2000:2100].max() / 2


def test_a_table_gets_one_score_per_row():
    index = pd.date_range("2025-01-01", periods=4000, freq="s")
    table = pd.DataFrame({"a": make_signal(0), "b": make_signal(1, "flat line")}, index)
    table = table.drop(index[300:320])
    [scores] = TensorCSCDictionaryLearning().fit(table).score_anomalies(table)
    assert index[1980] < pd.Series(scores, table.index).idxmax() < index[2120]


def test_a_defect_in_a_texture_is_found_whatever_the_batch():
    rows, columns = np.indices((48, 48))
    images = np.sin(rows + columns / 2) + 0.1 * np.random.default_rng(0).normal(size=(5, 48, 48))
    images[4, 30:36, 10:16] = np.sin(2 * columns[:6, :6])
    model = TensorCSCDictionaryLearning(4, max_iter=5, tol=0).fit(images[:3])
    normal, scores = model.score_anomalies(images[3:])
    assert_allclose(np.unravel_index(scores.argmax(), scores.shape), (33, 13), atol=5)
    assert scores.max() > 3 * normal.max()
    assert_allclose(model.score_anomalies(images[4:])[0], scores, rtol=1e-3, atol=1e-3)


def test_constant_training_data_gives_finite_scores():
    model = TensorCSCDictionaryLearning().fit([np.ones(300)])
    constant, spike = model.score_anomalies([np.ones(300), 1 + np.eye(300)[150]])
    assert_array_equal(constant, 0)
    assert np.isfinite(spike).all()
    assert spike[150] > 10 * spike[0]
