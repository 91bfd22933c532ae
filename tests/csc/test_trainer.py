"""The stopping rule of learning, its fitted statistics, and the state that links batches."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from skimage import data

from sktcsc import TensorCSCDictionaryLearning
from sktcsc._csc.trainer import compute_relative_change
from sktcsc.datasets import make_convolutional_data
from sktcsc.metrics import atom_recovery

X, PLANTED_ATOMS = make_convolutional_data(8, (24, 24), density=0.01, noise=0.02, random_state=0)


def make_learner(**parameters):
    return TensorCSCDictionaryLearning(4, atom_shape=(6, 6), **parameters)


def compute_usage(model, samples):
    codes = np.array([encoding.coefficients.toarray() for encoding in model.encode(samples)])
    return (codes**2).sum(axis=(0, 2, 3))


@pytest.mark.parametrize(
    ("objectives", "null_objective", "expected"),
    [
        ([9, 8, 7, 6], 100, math.inf),
        ([50, 10, 9, 8, 7, 6], 100, 1 / 10),
        ([1010, 1009, 1008, 1007, 1006], 1026, 1 / 20),  # Mostly noise: relative to the decrease.
        ([5, 0], 100, 0),
    ],
)
def test_relative_change_is_the_recent_decrease_per_iteration(objectives, null_objective, expected):
    assert compute_relative_change(objectives, null_objective) == pytest.approx(expected)


def test_smaller_tol_takes_more_iterations():
    coarse, fine = (make_learner(tol=tol, max_iter=200).fit(X) for tol in (0.1, 1e-4))
    assert 4 < coarse.n_iter_ < fine.n_iter_ < 200
    assert_allclose(fine.objective_history_[: coarse.n_iter_], coarse.objective_history_)


def test_usage_is_the_sum_of_squared_codes_in_the_units_of_the_data():
    model = make_learner().fit(100 * X)
    assert_allclose(model.usage_, compute_usage(model, 100 * X), rtol=0.02)


def test_first_objective_excludes_the_continuation_penalty():
    model = TensorCSCDictionaryLearning(dict_init=PLANTED_ATOMS, alpha=0.1, background=None)
    [objective] = model.set_params(max_iter=1).fit(X).objective_history_
    optimum = sum(encoding.objective for encoding in model.encode(X))
    assert optimum < objective < 1.3 * optimum


def test_steps_that_increase_the_objective_are_rejected(monkeypatch):
    noise = 0.1 * np.random.default_rng(0).normal(size=PLANTED_ATOMS.shape)
    model = TensorCSCDictionaryLearning(dict_init=PLANTED_ATOMS + noise, max_iter=3)
    monkeypatch.setattr("sktcsc._csc.cd.learning._MAX_STEP_SIZE", 16.0)
    assert atom_recovery(PLANTED_ATOMS, model.fit(X).components_) > 0.95


def test_each_learned_atom_has_a_positive_peak():
    image = data.camera()[100:148, 200:248]
    model = TensorCSCDictionaryLearning(16, atom_shape=(6, 6), max_iter=10).fit([image])
    atoms = model.components_.reshape(16, -1)
    assert np.all(atoms.max(axis=1) > -atoms.min(axis=1))


def test_each_pass_loads_every_sample_in_a_new_order():
    loaded_indices = []

    class RecordingSamples:
        def __len__(self):
            return len(X)

        def __getitem__(self, index):
            sample = X[index]
            loaded_indices.append(index)
            return sample

    orders = []
    model = make_learner(batch_size=1, max_iter=3, tol=0)
    model.set_params(callback=lambda _: orders.append(tuple(loaded_indices[-len(X) :])))
    model.fit(RecordingSamples())
    assert len(set(orders)) == 3
    assert all(sorted(order) == list(range(len(X))) for order in orders)


def test_small_batch_does_not_overwrite_atoms_learned_from_many():
    model = TensorCSCDictionaryLearning(dict_init=PLANTED_ATOMS, alpha=0.1, background=None)
    for _ in range(6):
        model.partial_fit(X)
    usage = model.usage_
    assert usage.sum() > 2 * compute_usage(model, X).sum()
    unrelated, _ = make_convolutional_data(1, (24, 24), density=0.01, random_state=1)
    model.partial_fit(unrelated)
    assert atom_recovery(PLANTED_ATOMS, model.components_) > 0.98
    assert np.all(model.usage_ > 0.8 * usage)
