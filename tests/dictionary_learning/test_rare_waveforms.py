"""Rare, strong waveforms do not change the atoms, and the events of sparse data are not masked."""

import numpy as np
import pytest
from scipy.signal import lfilter
from skimage import data

from sktcsc import TensorCSCDictionaryLearning
from sktcsc._dictionary_learning.rare_waveforms import estimate_outlier_variance
from sktcsc.datasets import make_convolutional_data
from sktcsc.metrics import atom_recovery


def add_outliers(X, atom_shape, is_repeated):
    rng = np.random.default_rng(1)
    for sample in X:
        seed = 2 if is_repeated else rng.integers(999)
        waveform = np.random.default_rng(seed).normal(size=(*atom_shape, X.shape[-1]))
        corner = rng.integers(np.subtract(sample.shape[:-1], atom_shape))
        sample[*map(slice, corner, corner + atom_shape)] += 60 * waveform / np.linalg.norm(waveform)


def is_anything_masked(X, atom_shape):
    samples = TensorCSCDictionaryLearning(atom_shape=atom_shape)._read_training_samples(X)
    return estimate_outlier_variance(samples, atom_shape) < np.inf


@pytest.mark.parametrize(
    ("shape", "atom_shape", "is_repeated", "batch_size"),
    [((1500,), (16,), False, None), ((1500,), (16,), True, 3), ((60, 60), (5, 5), False, None)],
)
def test_outliers_do_not_take_over_the_atoms(shape, atom_shape, is_repeated, batch_size):
    X, atoms = make_convolutional_data(
        6, shape, n_components=3, atom_shape=atom_shape, density=0.006, noise=0.005, random_state=0
    )
    add_outliers(X, atom_shape, is_repeated)
    model = TensorCSCDictionaryLearning(
        4, atom_shape=atom_shape, batch_size=batch_size, max_iter=20, tol=0
    )
    assert atom_recovery(atoms, model.set_params(channel_axis=-1).fit(X).components_) > 0.93


@pytest.mark.parametrize(("pole", "shape_count"), [(0.0, 1), (0.0, 40), (0.95, 1)])
def test_sparse_events_are_not_outliers(pole, shape_count):
    rng = np.random.default_rng(0)
    signal = lfilter([0.01], [1, -pole], rng.normal(size=20_000))
    waveforms = rng.normal(size=(shape_count, 16))
    for index, start in enumerate(range(100, 20_000, 500)):
        signal[start : start + 16] += waveforms[index % shape_count]
    assert not is_anything_masked([signal], (16,))


@pytest.mark.parametrize("load_image", [data.camera, data.moon, data.text, data.hubble_deep_field])
def test_edges_of_natural_images_are_not_outliers(load_image):
    assert not is_anything_masked([load_image()], (8, 8))
