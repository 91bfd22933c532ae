import numpy as np
import pytest
from scipy.stats import entropy

from sktcsc.metrics import atom_recovery, bernoulli_kl_divergence


def test_kl_divergence_is_the_mean_relative_entropy():
    p, q = np.random.default_rng(0).random((2, 3, 4, 5))
    assert bernoulli_kl_divergence(p, q) == pytest.approx(entropy([p, 1 - p], [q, 1 - q]).mean())
    assert bernoulli_kl_divergence([0, 1, 0.3], [0, 1, 0.3]) == 0
    assert bernoulli_kl_divergence([0.5], [1]) == np.inf


@pytest.mark.parametrize(
    ("estimate", "message"), [([2, -1], "logits"), ([0, np.nan], "missing"), ([0.5], "shape")]
)
def test_kl_divergence_rejects_invalid_probabilities(estimate, message):
    with pytest.raises(ValueError, match=message):
        bernoulli_kl_divergence([0.5, 0.5], estimate)


def test_atom_recovery_ignores_order_shift_sign_and_scale():
    atoms = np.random.default_rng(0).normal(size=(3, 4, 5, 2))
    transformed = np.pad(-7 * atoms[::-1], ((0, 0), (2, 0), (1, 3), (0, 0)))
    assert atom_recovery(atoms, transformed) == pytest.approx(1)
    assert atom_recovery(atoms, transformed[:2]) == pytest.approx(2 / 3)
    assert atom_recovery(atoms, transformed[[0, 0, 0]]) < 0.7
    with pytest.raises(ValueError, match="channels"):
        atom_recovery(atoms, transformed[..., :1])
