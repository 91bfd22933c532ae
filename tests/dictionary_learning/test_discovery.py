"""Finding the patterns of noisy recordings: their number, length, rank and shape."""

import re
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import resample_poly
from sklearn.exceptions import ConvergenceWarning

from sktcsc import TensorCSCDictionaryLearning
from sktcsc._csc.atoms import align_atoms
from sktcsc.datasets import make_convolutional_data
from sktcsc.metrics import atom_recovery


def make_recording(noise, length=32, n_channels=12, seed=0):
    """Three bursts of rank one, each 30 times."""
    rng = np.random.default_rng(seed)
    waveforms = np.hanning(length) * np.sin(np.outer([12, 24, 40], np.arange(length) / length))
    atoms = waveforms[..., None] * rng.normal(size=(3, 1, n_channels))
    atoms /= np.linalg.norm(atoms, axis=(1, 2), keepdims=True)
    signal = noise * rng.normal(size=(200 * length, n_channels))
    for atom in atoms:
        for start in rng.integers(len(signal) - length, size=30):
            signal[start : start + length] += rng.uniform(2, 4) * atom
    return signal, atoms


def make_learner(*args, **parameters):
    return TensorCSCDictionaryLearning(*args, channel_axis=-1, **parameters)


@pytest.mark.parametrize(("rank", "min_recovery"), [(None, 0.92), (1, 0.97)])
def test_finds_patterns_in_a_recording_that_is_mostly_noise(rank, min_recovery):
    signal, atoms = make_recording(noise=0.25)
    assert np.mean(signal**2) < 1.2 * 0.25**2
    model = make_learner(3, atom_shape=32, atom_rank=rank).fit([signal])
    assert atom_recovery(atoms, model.components_) > min_recovery


@pytest.mark.parametrize("solver", ["cd", "admm"])
@pytest.mark.parametrize("batch_size", [None, 4])
def test_rank_one_with_gaps_and_batches(solver, batch_size):
    signal, atoms = make_recording(noise=0.1, n_channels=4)
    signal[np.random.default_rng(0).random(signal.shape) < 0.2] = np.nan
    model = make_learner(
        3, atom_shape=32, atom_rank=1, solver=solver, batch_size=batch_size, max_iter=5
    )
    model.fit(np.split(signal, 8))
    assert_array_equal(np.linalg.matrix_rank(model.components_, tol=1e-6), 1)
    assert atom_recovery(atoms, model.components_) > 0.97


@pytest.mark.parametrize("rank", [1, 2, 9])
@pytest.mark.parametrize("shape", [(60,), (12, 12), (6, 7, 8)])
def test_the_factors_multiply_to_the_atoms(shape, rank):
    atom_shape = (4,) * len(shape)
    X, _ = make_convolutional_data(3, shape, atom_shape=atom_shape, density=0.02, random_state=0)
    model = make_learner(4, atom_shape=atom_shape, atom_rank=rank, max_iter=5).fit(X)
    assert model.waveforms_.shape == (4, min(rank, 3), *atom_shape)
    products = np.einsum("kr...,krc->k...c", model.waveforms_, model.channel_weights_)
    assert_allclose(products, model.components_, atol=1e-9)
    assert_allclose(np.linalg.norm(model.channel_weights_, axis=-1), 1)


def test_given_atoms_are_truncated_to_the_rank():
    atoms = np.array([[[3.0, 0], [0, 1]]])
    model = make_learner(dict_init=atoms, atom_rank=1, max_iter=0).fit([np.eye(9, 2)])
    assert_allclose(model.components_, [[[3, 0], [0, 0]]])
    with pytest.raises(ValueError, match="atom_rank must be"):
        model.set_params(atom_rank=0).fit([np.eye(9, 2)])


@pytest.mark.parametrize(("length", "n_channels"), [(24, 6), (64, 1), (150, 3)])
def test_auto_finds_the_number_and_the_length(length, n_channels):
    signal, atoms = make_recording(0.1, length, n_channels)
    model = make_learner().fit([signal])
    [actual_length] = model.atom_shape_
    assert length <= actual_length <= 2 * length
    assert model.components_.shape == (3, actual_length, n_channels)
    assert model.n_components_ == len(model.usage_) == 3
    assert atom_recovery(atoms, model.components_) > 0.95


def test_the_length_follows_the_sampling_rate_and_not_drift():
    signal = make_recording(0.02, n_channels=1)[0]
    drift = 3 * np.sin(np.arange(len(signal)) / 300)[:, None]
    signals = signal, signal + drift, resample_poly(signal, 3, 1)
    reference_length, drifting_length, resampled_length = (
        make_learner(max_iter=0).fit([x]).atom_shape_[0] for x in signals
    )
    assert drifting_length == pytest.approx(reference_length, rel=0.5)
    assert resampled_length == pytest.approx(3 * reference_length, rel=0.2)


def test_slow_amplitude_modulation_does_not_set_the_length():
    steps = np.arange(10_000)[:, None]
    signal = np.sin(steps / 2) * (1 + 0.9 * np.sin(steps / 600))
    assert make_learner(max_iter=0).fit([signal]).atom_shape_[0] < 100


def test_spikes_do_not_determine_the_length():
    signal = make_recording(0.02, 64, n_channels=1)[0]
    reference_length = make_learner(max_iter=0).fit([signal]).atom_shape_[0]
    signal[[2000, 9000]] = 300
    assert make_learner(max_iter=0).fit([signal]).atom_shape_[0] == pytest.approx(
        reference_length, rel=0.2
    )


def test_white_noise_still_gets_codes():
    signal = np.random.default_rng(0).normal(size=(200, 1))
    assert make_learner(4, atom_shape=8).fit([signal]).encode([signal])[0].coefficients.nnz > 4


def test_auto_keeps_no_duplicates_and_no_single_artifact():
    signal, _ = make_recording(noise=0.02, n_channels=1)
    signal[3000:3010] += 4 * np.random.default_rng(1).normal(size=(10, 1))
    model = make_learner(atom_shape=40).fit([signal])
    correlations = abs(align_atoms(model.components_, model.components_)[0])
    assert np.triu(correlations, 1).max() < 0.8
    events = model.find_events([signal])
    distant_atoms = events["atom"][abs(events["axis_0"] - 3005) > 60]
    assert np.bincount(distant_atoms, minlength=model.n_components_).min() > 1


@pytest.mark.parametrize("solver", ["cd", "admm"])
def test_given_numbers_are_kept_and_atoms_are_centred_with_positive_peaks(solver):
    signal, _ = make_recording(noise=0.05, n_channels=2)
    model = make_learner(7, atom_shape=80, solver=solver, max_iter=4).fit([-signal[:3000]])
    assert model.components_.shape == (7, 80, 2)
    centres = (model.components_**2).sum(axis=-1) @ np.arange(80)
    assert abs(centres - 39.5).max() < 11.1
    rows = model.components_.reshape(7, -1)
    assert_array_equal(rows.argmax(axis=1), abs(rows).argmax(axis=1))


def test_partial_fit_keeps_the_sizes_and_signs_of_its_first_call():
    signal, atoms = make_recording(noise=0.05)
    first, *rest = np.split(signal, 4)
    model = make_learner().partial_fit([first])
    start = model.components_
    for batch in rest:
        model.partial_fit([-batch])
    assert np.diag(align_atoms(start, model.components_)[0]).min() > 0.9
    assert atom_recovery(atoms, model.components_) > 0.97


def test_a_constant_signal_gets_the_default_length_and_no_events():
    signal = np.ones((5000, 3))
    model = make_learner().fit([signal])
    assert model.atom_shape_ == (16,)
    assert len(model.find_events([signal])["atom"]) == 0


@pytest.mark.parametrize("alpha", ["auto", 0.3])
@pytest.mark.parametrize("artifact", ["pop", "step", "wander", "ramp"])
def test_artifacts_and_drift_do_not_hide_the_patterns(artifact, alpha):
    signal, atoms = make_recording(noise=0.05, n_channels=4)
    steps = np.arange(len(signal))[:, None]
    pop = (abs(steps - 3000) < 5) * np.random.default_rng(0).normal(size=signal.shape)
    signal += {
        "pop": 10 * pop,
        "step": 3 * (steps > 3000),
        "wander": np.sin(steps / 80) / 2,
        "ramp": steps / 200,
    }[artifact]
    model = make_learner(alpha=alpha).fit([signal])
    assert atom_recovery(atoms, model.components_) > 0.9
    assert len(model.find_events([signal])["atom"]) > 80


def test_a_noisy_channel_is_named_if_the_count_is_given():
    signal, _ = make_recording(noise=0.05, n_channels=4)
    signal[:, 2] += np.random.default_rng(0).normal(size=len(signal))
    with pytest.warns(UserWarning, match="Channel 2 has over") as caught:
        make_learner(3, max_iter=0).fit([signal])
    signal[:, 2] /= float(re.findall(r"Divide it by ([\d.]+),", str(caught[0].message))[0])
    with warnings.catch_warnings(action="error"):
        make_learner(3, max_iter=0).fit([signal])


def test_events_do_not_depend_on_a_louder_segment_and_none_give_no_warning():
    signal, _ = make_recording(noise=0.05, n_channels=4)
    model = make_learner().fit([signal])
    before = model.find_events([signal])["axis_0"]
    signal[3200:] *= 6
    after = model.find_events([signal])["axis_0"]
    assert_allclose(after[after < 3100], before[before < 3100], atol=8)
    with warnings.catch_warnings(action="error"):
        assert not len(model.find_events([0.01 * signal[:500]])["atom"])


def test_short_rows_and_pooled_features_keep_the_fixed_sizes():
    pooled = make_learner(pooling=(1,), max_iter=0).fit([make_recording(0.1, n_channels=1)[0]])
    assert pooled.components_.shape == (8, 16, 1)
    model = TensorCSCDictionaryLearning().fit(np.random.default_rng(0).normal(size=(20, 30)))
    assert model.components_.shape == (8, 16, 1)


def test_reaching_max_iter_warns():
    X, _ = make_convolutional_data(random_state=0)
    with pytest.warns(ConvergenceWarning, match="reached max_iter=5"):
        make_learner(4, atom_shape=6, max_iter=5).fit(X)
    with warnings.catch_warnings(action="error"):
        make_learner(4, atom_shape=6).fit(X)
        make_learner(4, atom_shape=6, max_iter=5, tol=0).fit(X)
        make_learner(4, atom_shape=6).partial_fit(X)
