"""The manual's table of axes."""

import numpy as np
import pandas as pd
import pytest
from skimage import data
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline

from sktcsc import TensorCSCDictionaryLearning, TensorCSCInpainter
from sktcsc._inputs.samples import Samples

parametrize_estimators = pytest.mark.parametrize(
    "estimator_class", [TensorCSCDictionaryLearning, TensorCSCInpainter]
)


@parametrize_estimators
@pytest.mark.parametrize(
    ("shape", "parameters", "n_convolved", "n_channels"),
    [
        ((2, 50), {}, 1, 1),
        ((2, 8, 8), {}, 2, 1),
        ((1, 20, 120), {}, 2, 1),
        ((3, 3, 20, 3), {}, 2, 3),
        ((1, 6, 9, 9, 3), {}, 3, 3),
        ((1, 400, 6), {"channel_axis": -1}, 1, 6),
        ((1, 400, 6), {"channel_axis": None}, 2, 1),
        ((1, 400, 32), {"atom_shape": (20,)}, 1, 32),
        ((1, 32, 400), {"atom_shape": (20,), "channel_axis": 0}, 1, 32),
        ((1, 32, 400), {"dict_init": np.ones((2, 20, 400))}, 1, 400),
        ((1, 12, 12, 40), {"atom_shape": (3, 3)}, 2, 40),
        ((1, 12, 12, 12), {"atom_shape": (3, 3, 3)}, 3, 1),
        ((40, 40, 3), {"atom_shape": (8,)}, 1, 3),
        ((40, 400, 3), {"channel_axis": -1}, 1, 3),
    ],
)
def test_unambiguous_shape_is_inferred(estimator_class, shape, parameters, n_convolved, n_channels):
    model = estimator_class(2, max_iter=0, **parameters).fit(np.ones(shape))
    assert (len(model.atom_shape_), model.n_channels_) == (n_convolved, n_channels)


@parametrize_estimators
@pytest.mark.parametrize(
    ("shape", "parameters"),
    [
        ((1, 2000, 6), {}),
        ((1, 2, 4000), {}),
        ((1, 128, 9), {"atom_shape": 5}),
        ((4, 32, 400), {"atom_shape": (20,)}),
        ((2, 3, 64, 64), {"atom_shape": (3, 3)}),
        ((1, 40, 12, 12), {"atom_shape": (3, 3)}),
        ((1, 3, 8, 20, 20), {"atom_shape": (3, 3, 3)}),
        ((1, 20, 20, 3), {"atom_shape": (5, 5, 3)}),
        ((1, 20, 20, 3), {"dict_init": np.ones((2, 5, 5, 3, 1))}),
        ((64, 64, 3), {"channel_axis": -1}),
        ((3, 64, 48), {"channel_axis": 0}),
    ],
)
def test_ambiguous_shape_raises(estimator_class, shape, parameters):
    with pytest.raises(ValueError, match=r"ambiguous.*channel_axis"):
        estimator_class(2, **parameters).fit(np.ones(shape))


IMAGE = data.camera()[100:164, 200:280].astype(float)


@parametrize_estimators
def test_target_or_column_names_make_a_2d_array_a_table(estimator_class):
    model = estimator_class(2, max_iter=0)
    assert model.fit(IMAGE, np.arange(64) % 2).sample_shape_ == (80,)
    assert model.fit(pd.DataFrame(IMAGE).add_prefix("x")).sample_shape_ == (80,)


@pytest.mark.parametrize("X", [IMAGE, pd.DataFrame(IMAGE, pd.date_range("2024", periods=64))])
def test_learner_has_one_sample_per_target_in_a_pipeline(X):
    learner = TensorCSCDictionaryLearning(2, max_iter=0, pooling=(1,))
    pipeline = make_pipeline(learner, RidgeClassifier()).fit(X, np.arange(64) % 2)
    assert pipeline.predict(X).shape == (64,)


@pytest.mark.parametrize("shape", [(50, 150), (300, 40), (2000, 32)])
@pytest.mark.parametrize("seed", range(3))
def test_independent_rows_make_a_2d_array_a_table(shape, seed):
    """The table has gaps, correlated columns, a row number, and is sorted by class."""
    rng = np.random.default_rng(seed)
    table = rng.normal(size=shape).cumsum(axis=1)
    table[shape[0] // 2 :] += 20
    table[:, 0] = 1000 * np.arange(shape[0])
    table[rng.random(shape) < 0.2] = np.nan
    assert Samples(table).choose_axes(None) == (1, None)


@pytest.mark.parametrize("row_count", [500, 1797])
def test_digits_that_are_sorted_by_class_are_a_table(row_count):
    X, y = load_digits(return_X_y=True)
    shuffled = np.random.default_rng(0).permutation(len(X))[:row_count]
    table = X[shuffled[np.argsort(y[shuffled], kind="stable")]]
    assert Samples(table).choose_axes(None) == (1, None)


def test_table_with_many_small_classes_is_a_table():
    rng = np.random.default_rng(0)
    table = rng.normal(rng.normal(size=(10, 50)).repeat(12, axis=0))
    assert Samples(table).choose_axes(None) == (1, None)


@pytest.mark.parametrize(
    ("noise_std", "missing_fraction"), [(0, 0), (20, 0), (100, 0), (0, 0.7), (0, 0.95)]
)
@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame])
def test_similar_adjacent_rows_are_ambiguous(noise_std, missing_fraction, convert):
    rng = np.random.default_rng(0)
    image = rng.normal(IMAGE, noise_std)
    image[rng.random(image.shape) < missing_fraction] = np.nan
    with pytest.raises(ValueError, match=r"ambiguous.*\[image\]"):
        Samples(convert(image)).choose_axes(None)


def test_image_with_more_noise_than_contrast_is_ambiguous():
    image = np.random.default_rng(0).normal(data.moon()[100:360, 100:360], 30)
    with pytest.raises(ValueError, match="ambiguous"):
        Samples(image).choose_axes(None)


@pytest.mark.parametrize("size", [32, 64, 128])
@pytest.mark.parametrize("missing_fraction", [0, 0.4])
@pytest.mark.filterwarnings("error")
def test_noisy_crop_is_never_silently_a_table(size, missing_fraction):
    rng = np.random.default_rng(0)
    for row, column in rng.integers(512 - size, size=(12, 2)):
        image = rng.normal(data.camera()[row : row + size, column : column + size], 25)
        image[rng.random(image.shape) < missing_fraction] = np.nan
        with pytest.raises((ValueError, UserWarning), match=r"pass \[image\]"):
            Samples(image).choose_axes(None)


@pytest.mark.filterwarnings("error")
def test_table_that_is_unlike_an_image_gives_no_warning():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(200, 40))
    for table in noise, noise + rng.uniform(0, 9, 40), 9 + noise.cumsum(axis=1):
        assert Samples(table).choose_axes(None) == (1, None)


@pytest.mark.parametrize(
    "image",
    [
        data.checkerboard(),
        np.ones((40, 40)),
        np.where(np.arange(64)[:, None] % 16, np.nan, IMAGE),
        np.random.default_rng(0).normal(data.clock(), 100),
    ],
    ids=["drawing", "constant", "four_observed_rows", "smooth_under_noise"],
)
def test_image_with_little_detail_is_ambiguous(image):
    with pytest.raises(ValueError, match=r"ambiguous.*\[image\]"):
        Samples(image).choose_axes(None)
