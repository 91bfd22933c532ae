"""Dictionary learning recovers planted atoms, and reports the objective of its atoms."""

import numpy as np
import pytest
from dense import make_coder
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV

from sktcsc import TensorCSCDictionaryLearning
from sktcsc._csc.cd.shrinkage import WienerFilter
from sktcsc.datasets import make_convolutional_data
from sktcsc.metrics import atom_recovery


@pytest.mark.parametrize(
    ("shape", "atom_shape", "n_channels"),
    [((600,), (16,), 1), ((32, 32), (6, 6), 3), ((10, 12, 12), (3, 4, 4), 2)],
)
def test_fit_recovers_planted_atoms(shape, atom_shape, n_channels):
    scores = []
    for seed in range(5):
        X, atoms = make_convolutional_data(
            10, shape, atom_shape=atom_shape, n_channels=n_channels, noise=0.01, random_state=seed
        )
        model = TensorCSCDictionaryLearning(4, atom_shape=atom_shape, random_state=seed).fit(X)
        scores.append(atom_recovery(atoms, model.components_))
    assert np.mean(scores) >= 0.95


@pytest.mark.parametrize(
    "parameters", [{}, {"boundary": "circular"}, {"tube_alpha": 0.3}, {"positive": True}]
)
def test_objective_history_is_attained_by_the_atoms_of_each_iteration(parameters):
    X, planted_atoms = make_convolutional_data(
        4, (20, 20), density=0.01, noise=0.05, random_state=0
    )
    X[:, ::3, ::2] = np.nan
    parameters = {"alpha": 0.2, "background": "auto", **parameters}

    def compute_objective(atoms):
        return sum(encoding.objective for encoding in make_coder(atoms, X, **parameters).encode(X))

    recoded = []
    model = TensorCSCDictionaryLearning(5, atom_shape=(6, 6), max_iter=40, tol=0, **parameters)
    model.set_params(callback=lambda fitted: recoded.append(compute_objective(fitted.components_)))
    history = model.fit(X).objective_history_
    assert len(history) == model.n_iter_ == 40
    # The history comes from partly converged codes, so it bounds the objective from above.
    assert np.all(recoded <= history * (1 + 1e-3))
    assert np.all(np.diff(recoded) <= 0.01 * history[1:])
    assert history[-1] == pytest.approx(recoded[-1], rel=5e-3)
    assert history[-1] < compute_objective(planted_atoms)
    assert np.all((model.components_**2).sum(axis=(1, 2, 3)) <= 1 + 1e-9)


@pytest.mark.parametrize(
    "parameters",
    [
        {"solver": "admm"},
        {"solver": "admm", "boundary": "circular", "tube_alpha": 0.1},
        {"solver": "admm", "batch_size": 3},
        {"rho": {"codes": 1, "atoms": 100}, "rho_schedule": (0.01, 600)},
    ],
)
def test_admm_recovers_perturbed_atoms(parameters):
    X, atoms = make_convolutional_data(6, (24, 24), noise=0.01, random_state=0)
    X[:, ::4, ::3] = np.nan
    samples = [*X[:4], *X[4:, :20]]
    initial_atoms = atoms + 0.1 * np.random.default_rng(0).normal(size=atoms.shape)
    assert atom_recovery(atoms, initial_atoms) < 0.8
    model = TensorCSCDictionaryLearning(
        dict_init=initial_atoms, max_iter=8, random_state=0, **parameters
    )
    assert atom_recovery(atoms, model.fit(samples).components_) > 0.95


def test_duplicate_unused_and_shifted_atoms_are_reinitialized():
    X, atoms = make_convolutional_data(random_state=1)
    initial_atoms = np.array([atoms[0], -atoms[0], 0 * atoms[0], np.roll(atoms[3], 2, axis=0)])
    initial_atoms[3, :2] = 0
    model = TensorCSCDictionaryLearning(dict_init=initial_atoms, random_state=0).fit(X)
    assert atom_recovery(atoms, model.components_) > 0.98


@pytest.mark.parametrize("batch_size", [None, 1])
def test_short_wide_sample_gives_the_atoms_of_its_transpose(batch_size):
    X, atoms = make_convolutional_data(1, (8000, 12), density=0.002, random_state=0)
    initial_atoms = atoms + 0.1 * np.random.default_rng(0).normal(size=atoms.shape)
    model = TensorCSCDictionaryLearning(alpha=0.1, background=None, max_iter=4, tol=0)
    model.set_params(batch_size=batch_size)
    tall = model.set_params(dict_init=initial_atoms).fit(X).components_
    wide = (
        model.set_params(dict_init=initial_atoms.swapaxes(1, 2)).fit(X.swapaxes(1, 2)).components_
    )
    assert_allclose(wide.swapaxes(1, 2), tall, atol=1e-5)


@pytest.mark.parametrize("solver", ["cd", "admm"])
def test_results_do_not_depend_on_n_jobs(solver, monkeypatch):
    monkeypatch.setattr("sktcsc._csc.admm.fourier._BLOCK_ENTRIES", 2**16)
    X, _ = make_convolutional_data(3, (100, 90), noise=0.02, random_state=0)
    serial, parallel = (
        TensorCSCDictionaryLearning(4, solver=solver, max_iter=3, n_jobs=n_jobs, random_state=0)
        for n_jobs in (1, 2)
    )
    assert_array_equal(serial.fit_transform(X).toarray(), parallel.fit_transform(X).toarray())
    assert_array_equal(serial.components_, parallel.components_)


def test_wiener_filter_denoises_atoms():
    rng = np.random.default_rng(0)
    atoms = np.zeros((5, 11, 11, 3))
    atoms[:, 3:8, 3:8] = rng.normal(size=(5, 5, 5, 1)) * rng.normal(size=(5, 1, 1, 3))
    noisy = atoms + 0.2 * rng.normal(size=atoms.shape)
    wiener_filter = WienerFilter(noisy, np.full(5, 0.2**2))
    filtered = noisy + wiener_filter.filter_step(noisy, 0 * noisy)
    assert np.std(filtered - atoms) < 0.7 * np.std(noisy - atoms)


def test_grid_search_picks_an_interior_alpha():
    X, _ = make_convolutional_data(9, (24, 24), density=0.01, noise=0.08, random_state=0)
    model = TensorCSCDictionaryLearning(4, atom_shape=(6, 6), random_state=0)
    search = GridSearchCV(model, {"alpha": [0.003, 0.03, 0.15, 0.6, 2.0]}, cv=3).fit(X)
    assert search.best_params_["alpha"] == 0.15


def test_callback_receives_each_iteration_and_can_stop():
    X, _ = make_convolutional_data(random_state=0)
    snapshots = []

    def record_atoms(model):
        snapshots.append(model.components_)
        return model.n_iter_ == 3

    model = TensorCSCDictionaryLearning(4, callback=record_atoms, random_state=0).fit(X)
    assert len(snapshots) == model.n_iter_ == 3
    assert_allclose(snapshots[-1], model.components_)
    assert not np.allclose(snapshots[0], snapshots[1])
