import numpy as np
import pytest
from scipy.stats import logistic, norm

from sktcsc.datasets import make_convolutional_data, make_one_bit_tensor


@pytest.mark.parametrize(("link", "distribution"), [("logistic", logistic), ("probit", norm)])
def test_one_bit_observations_follow_the_link_and_the_skew(link, distribution):
    shape = (4, 3, 2)
    X, y, logits = make_one_bit_tensor(
        shape, 200_000, link=link, noise_scale=2, skew=1, random_state=0
    )
    cells = np.ravel_multi_index(tuple(X.T), shape)
    frequencies = np.bincount(cells, y) / np.bincount(cells)
    np.testing.assert_allclose(frequencies, distribution.cdf(logits.ravel(), scale=2), atol=0.03)
    np.testing.assert_allclose(np.bincount(X[:, 0]) / len(X), [0.48, 0.24, 0.16, 0.12], atol=0.005)


@pytest.mark.parametrize("shape", [(8, 9), (8, 9, 4), (8, 9, 3, 2)])
def test_one_bit_logits_have_the_stated_rank_and_scale(shape):
    *_, logits = make_one_bit_tensor(shape, 5, rank=3, signal_scale=2, random_state=0)
    slices = np.fft.fftn(logits, axes=range(2, len(shape))).reshape(8, 9, -1)
    assert (np.linalg.matrix_rank(np.moveaxis(slices, 2, 0), tol=1e-9) == 3).all()
    assert np.mean(logits**2) == pytest.approx(4)


@pytest.mark.parametrize("parameters", [{"rank": 51}, {"shape": (5,)}, {"skew": -1}, {"link": "t"}])
def test_invalid_one_bit_parameter_is_named_in_the_error(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        make_one_bit_tensor(**parameters)


def test_convolutional_data_has_the_stated_density_and_noise():
    settings = {"atom_shape": (3,), "density": 0.05, "random_state": 0}
    clean, atoms = make_convolutional_data(50, (2000,), **settings)
    noisy, _ = make_convolutional_data(50, (2000,), noise=0.5, **settings)
    np.testing.assert_allclose((atoms**2).sum(axis=(1, 2)), 1)
    assert np.mean(clean[..., 0] == 0) == pytest.approx(0.95 ** (4 * 3), abs=0.01)
    assert (clean**2).sum(axis=-1).mean() == pytest.approx(4 * 0.05, rel=0.05)
    assert (noisy - clean).std() == pytest.approx(0.5, rel=0.01)
