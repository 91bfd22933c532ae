"""The constraint set of the atoms: its projection and its tangent space."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from sktcsc._csc.atoms import AtomConstraint, unfold_atoms

deterministic_settings = settings(max_examples=20, deadline=None, derandomize=True)


@deterministic_settings
@given(st.integers(0, 999), st.sampled_from([None, 1, 2, 7]), st.sampled_from([(6,), (3, 2)]))
def test_tangent_is_the_derivative_of_the_projection(seed, rank, shape):
    constraint = AtomConstraint(rank)
    unconstrained, direction = np.random.default_rng(seed).normal(size=(2, 3, *shape, 4))
    atoms = constraint.normalize(unconstrained)
    assert np.linalg.matrix_rank(unfold_atoms(atoms)).max() == min(rank or 4, 4)
    derivative = (constraint.normalize(atoms + 1e-7 * direction) - atoms) / 1e-7
    assert_allclose(constraint.project_to_tangent(atoms, direction), derivative, atol=1e-4)


@deterministic_settings
@given(st.integers(0, 999))
def test_centering_preserves_the_rank_and_centered_atoms(seed):
    atoms = np.random.default_rng(seed).normal(size=(2, 40, 3))
    atoms[0] *= np.exp(-np.arange(40) / 6)[:, None]
    atoms[1] += atoms[1, ::-1]
    uncentered = AtomConstraint(1, False).normalize(atoms)
    centered = AtomConstraint(1, True).normalize(atoms)
    assert abs((centered[0] ** 2).sum(axis=1) @ np.arange(40) - 19.5) < 6.01
    assert np.linalg.matrix_rank(centered).max() == 1
    assert_allclose(centered[1], uncentered[1])
