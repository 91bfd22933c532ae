"""`find_events` returns the events that were planted."""

import numpy as np
import pandas as pd
import pytest
from dense import make_coder
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter1d

from sktcsc import TensorCSCDictionaryLearning


def evaluate_gaussian(times, width=3.0):
    return np.exp(-((times / width) ** 2) / 2)


GAUSSIAN_ATOM = evaluate_gaussian(np.arange(25) - 10)[None, :, None] / np.linalg.norm(
    evaluate_gaussian(np.arange(25) - 10)
)


def sum_gaussians(centres, amplitudes, length=400):
    return (
        GAUSSIAN_ATOM.max() * evaluate_gaussian(np.arange(length)[:, None] - centres) @ amplitudes
    )


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 999),
    atom_shape=st.sampled_from([(9,), (4, 5), (3, 3, 4)]),
    boundary=st.sampled_from(["open", "circular"]),
    solver=st.sampled_from(["cd", "admm"]),
)
def test_coordinates_and_amplitudes_in_any_order(seed, atom_shape, boundary, solver):
    rng = np.random.default_rng(seed)
    atoms = rng.normal(size=(2, *atom_shape, 3))
    X = np.zeros((3, *(3 * width for width in atom_shape), 3))
    axes = tuple(range(len(atom_shape)))
    expected = []
    for sample, atom in [(0, 1), (2, 0)]:
        amplitude = rng.choice([-1, 1]) * rng.uniform(1, 3)
        size = np.array(X.shape[1:-1])
        corner = rng.integers(size if boundary == "circular" else size - atom_shape)
        X[sample, *map(slice, atom_shape)] = amplitude * atoms[atom]
        X[sample] = np.roll(X[sample], corner, axes)
        peak = np.unravel_index(np.linalg.norm(atoms[atom], axis=-1).argmax(), atom_shape)
        expected.append([sample, atom, *(corner + peak) % size, amplitude])
    X[rng.random(X.shape) < 0.1] = np.nan
    model = make_coder(atoms, X, alpha=4.0, boundary=boundary, solver=solver, channel_axis=-1)
    events = pd.DataFrame(model.find_events(X))
    assert list(events) == ["sample", "atom", *(f"axis_{axis}" for axis in axes), "amplitude"]
    assert_allclose(events, expected, rtol=1e-3)


@pytest.mark.parametrize("boundary", ["open", "circular"])
def test_neighbouring_codes_merge_but_near_events_stay_apart(boundary):
    centres = np.array([50.4, 120.6, 200, 214])
    amplitudes = np.array([3, -2, 2, 3])
    signal = np.roll(sum_gaussians(centres, amplitudes), shift := 360 * (boundary == "circular"))
    model = make_coder(GAUSSIAN_ATOM, [signal], alpha=0.3, boundary=boundary)
    assert model.encode([signal])[0].coefficients.nnz > 4
    events = model.find_events([signal])
    assert_allclose(events["axis_0"], (centres + shift) % 400, atol=1)
    assert_allclose(events["amplitude"], amplitudes, rtol=0.03)


def test_the_background_does_not_bias_amplitudes():
    signal = 7 + sum_gaussians([100, 300], [3, 2])
    events = make_coder(GAUSSIAN_ATOM, [signal], alpha=0.6, background="auto").find_events([signal])
    assert_array_equal(events["axis_0"], [100, 300])
    assert_allclose(events["amplitude"], [3, 2], rtol=0.03)


def test_a_peak_beyond_the_edge_is_not_an_event():
    signal = sum_gaussians([-3, 100], [5, 2])
    assert_array_equal(
        make_coder(GAUSSIAN_ATOM, [signal], alpha=0.2).find_events([signal])["axis_0"], [100]
    )


def test_filtered_noise_and_an_outlier_do_not_hide_the_events():
    centres = np.arange(100, 8000, 200)
    noise = gaussian_filter1d(np.random.default_rng(0).normal(size=8000), 1.5)
    signal = sum_gaussians(centres, np.full(40, 3.0), 8000) + 0.3 * noise
    model = TensorCSCDictionaryLearning(dict_init=GAUSSIAN_ATOM, max_iter=0).fit([signal])
    signal += sum_gaussians([7000], [300], 8000)

    def count_errors():
        actual = model.find_events([signal])["axis_0"]
        is_hit = abs(actual[:, None] - centres) <= 2
        return np.sum(~is_hit.any(axis=0)), np.sum(~is_hit.any(axis=1) & (abs(actual - 7000) > 200))

    n_missed, n_false = count_errors()
    assert n_missed == 0 and n_false <= 1
    model.set_params(alpha=model.alpha_)
    assert count_errors()[1] > 10


def test_tables_get_times():
    index = pd.date_range("2024-03-31", periods=400, freq="min", tz="Europe/Paris")
    table = pd.DataFrame({"a": sum_gaussians([50, 300], [3, 2])}, index).drop(index[100:150])
    model = make_coder(GAUSSIAN_ATOM, table, alpha=0.3)
    events = pd.DataFrame(model.find_events(table))
    assert list(events["axis_0"]) == [50, 300]
    assert list(events["time"]) == list(index[[50, 300]])
    events = pd.DataFrame(model.find_events([table[200:], 0 * table, table]))
    assert list(events["sample"]) == [0, 2, 2]
    assert list(events["time"]) == list(index[[300, 50, 300]])
    assert "time" not in model.find_events([table.to_numpy()])


def test_no_events_give_empty_columns():
    events = make_coder(GAUSSIAN_ATOM, [np.zeros(50)], alpha=1.0).find_events([np.zeros(50)])
    assert {name: len(column) for name, column in events.items()} == dict.fromkeys(
        ["sample", "atom", "axis_0", "amplitude"], 0
    )
