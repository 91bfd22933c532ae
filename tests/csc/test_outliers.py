"""Constant samples and outliers do not change what is learned from the other samples."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage import data

from sktcsc import TensorCSCDictionaryLearning
from sktcsc.metrics import atom_recovery

IMAGES = data.camera()[64:256, 128:320].reshape(4, 48, 4, 48).swapaxes(1, 2).reshape(16, 48, 48) / 1


def fit_full_batch(X, **parameters):
    return TensorCSCDictionaryLearning(8, max_iter=4, **parameters).fit(X)


def fit_mini_batches(X, **parameters):
    return fit_full_batch(X, batch_size=4, **parameters)


def fit_incrementally(X, **parameters):
    model = TensorCSCDictionaryLearning(8, **parameters)
    for batch in np.split(X, len(X) // 8):
        model.partial_fit(batch)
    return model


def add_hot_pixel(X, index):
    X[index, 5, 5] = 65535


def rescale_sample(X, index):
    X[index] *= 257


@pytest.mark.parametrize("index", [0, 15])
@pytest.mark.parametrize("corrupt", [add_hot_pixel, rescale_sample])
@pytest.mark.parametrize("fit", [fit_full_batch, fit_mini_batches, fit_incrementally])
def test_one_outlier_does_not_change_alpha_or_the_objective_of_other_samples(fit, corrupt, index):
    corrupted = IMAGES.copy()
    corrupt(corrupted, index)
    expected = fit(IMAGES)
    actual = fit(corrupted)
    assert actual.alpha_ == pytest.approx(expected.alpha_, rel=0.25)
    actual.set_params(alpha=expected.alpha_)
    objectives = (
        sum(encoding.objective for encoding in model.encode(IMAGES[1:15]))
        for model in (actual, expected)
    )
    assert_allclose(*objectives, rtol=0.08)


@pytest.mark.filterwarnings("ignore:Coding reached")  # Codes are dense near the larger value.
@pytest.mark.parametrize("value", [65535, 1.9e6])
def test_hot_pixel_does_not_affect_distant_entries(value):
    model = fit_full_batch(IMAGES)
    image = IMAGES[5].copy()
    image[2, 2] = value
    clean, corrupted = model.decode(model.encode([IMAGES[5], image]))
    assert np.std((corrupted - clean)[36:, 36:]) < 0.2 * np.std((clean - IMAGES[5])[36:, 36:])


@pytest.mark.parametrize(("background", "constant"), [("auto", 7.0), (None, 0.0)])
@pytest.mark.parametrize("fit", [fit_full_batch, fit_mini_batches])
def test_constant_samples_do_not_change_the_fit(fit, background, constant):
    X = np.full((96, 48, 48), constant)
    X[-16:] = IMAGES
    actual = fit(X, background=background)
    expected = fit(IMAGES, background=background)
    assert actual.alpha_ == expected.alpha_
    assert_array_equal(actual.components_, expected.components_)


def test_rare_short_pattern_is_not_an_outlier():
    rng = np.random.default_rng(0)
    pattern = np.array([1, -1, 1, 1, -1])
    X = 0.005 * rng.normal(size=(20, 1000))
    for signal, start in zip(X, rng.integers(990, size=20)):
        signal[start : start + 5] += pattern
    model = TensorCSCDictionaryLearning(1, atom_shape=(8,)).fit(X)
    assert atom_recovery(pattern[None, :, None], model.components_) > 0.97


@pytest.mark.filterwarnings("ignore:Every code is zero")
def test_samples_in_mixed_units_warn():
    with pytest.warns(UserWarning, match="same units.*missing_values"):
        fit_full_batch([*IMAGES[:6], *255 * IMAGES[6:8]])
    for factor in (255, 1 / 255):
        with pytest.warns(UserWarning, match="same units"):
            fit_incrementally(IMAGES[:8]).partial_fit(factor * IMAGES[:8])


def test_random_state_seeds_reinitialization_in_partial_fit():
    duplicates = np.tile(np.random.default_rng(0).standard_normal((1, 6, 6, 1)), (8, 1, 1, 1))
    first, same_seed, other_seed = (
        fit_incrementally(IMAGES, dict_init=duplicates, random_state=seed) for seed in (0, 0, 1)
    )
    assert_array_equal(first.components_, same_seed.components_)
    assert abs(first.components_ - other_seed.components_).max() > 0.1
