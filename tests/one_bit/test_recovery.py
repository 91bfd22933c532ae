"""What the default settings learn from planted data."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.model_selection import GridSearchCV

from sktcsc import OneBitTensorCompleter, tensor_to_entries
from sktcsc.datasets import make_one_bit_tensor
from sktcsc.metrics import bernoulli_kl_divergence

SHAPE = (30, 30, 6)


def fit_and_complete(X, y, shape, **parameters):
    return OneBitTensorCompleter(shape=shape, **parameters).fit(X, y).complete()


@pytest.mark.parametrize("skew", [0, 0.5])
def test_the_error_falls_as_observations_grow(skew):
    X, y, logits = make_one_bit_tensor(SHAPE, 32_000, skew=skew, random_state=0)
    errors = [
        bernoulli_kl_divergence(expit(logits), fit_and_complete(X[:n], y[:n], SHAPE))
        for n in (2000, 8000, 32_000)
    ]
    assert errors[0] > 1.5 * errors[1] > 1.5**2 * errors[2]
    assert errors[2] < 0.04


@pytest.mark.parametrize("skew", [0, 0.5])
def test_the_tensor_beats_its_slices_and_its_unfolding(skew):
    X, y, logits = make_one_bit_tensor(SHAPE, 6000, skew=skew, random_state=1)
    slices = [fit_and_complete(X[X[:, 2] == k, :2], y[X[:, 2] == k], SHAPE[:2]) for k in range(6)]
    unfolded = fit_and_complete(np.c_[X[:, 0], 6 * X[:, 1] + X[:, 2]], y, (30, 180))
    tensor, *others = (
        bernoulli_kl_divergence(expit(logits), estimate)
        for estimate in (
            fit_and_complete(X, y, SHAPE),
            np.stack(slices, 2),
            unfolded.reshape(SHAPE),
        )
    )
    assert tensor < 0.7 * min(others)


@pytest.mark.parametrize("solver", ["admm", "factored"])
def test_the_search_finds_the_planted_transform_and_a_good_alpha(solver):
    X, y, logits = make_one_bit_tensor(SHAPE, 6000, random_state=2)
    model = OneBitTensorCompleter(solver=solver).fit(X, y)
    assert (model.tube_transform_, model.solver_) == ("dft", solver)
    assert set(model.search_results_["tube_transform"]) == {"dct", "dft", "learned"}
    errors = [
        bernoulli_kl_divergence(
            expit(logits), fit_and_complete(X, y, SHAPE, alpha=a, tube_transform="dft")
        )
        for a in model.alpha_ * np.array([0.35, 0.5, 0.7, 1, 1.4])
    ]
    assert bernoulli_kl_divergence(expit(logits), model.complete()) < min(errors)


def test_a_few_very_popular_cells_do_not_decide_alpha():
    X, y, _ = make_one_bit_tensor((200, 200), 50_000, skew=1.2, random_state=0)
    auto, *others = (
        OneBitTensorCompleter(alpha).fit(X[:30_000], y[:30_000]).score(X[30_000:], y[30_000:])
        for alpha in ("auto", 2, 4, 8, 16)
    )
    assert auto > max(others) - 0.005


def test_small_tables_with_many_repeats_are_learned():
    rng = np.random.default_rng(0)
    X = rng.integers(3, size=(5000, 2))
    truth = 0.1 + 0.8 * (np.indices((3, 3)).sum(axis=0) % 2)
    estimate = fit_and_complete(X, rng.random(5000) < truth[tuple(X.T)], (3, 3))
    np.testing.assert_allclose(estimate, truth, atol=0.04)


def test_a_learned_transform_wins_when_slices_mix_a_few_patterns():
    rng = np.random.default_rng(3)
    logits = 1.5 * np.einsum("ic,jc,kc->ijk", *(rng.normal(size=(n, 2)) for n in (20, 20, 12)))
    X, y = tensor_to_entries(rng.random(logits.shape) < expit(logits))
    model = OneBitTensorCompleter().fit(X, y)
    assert model.tube_transform_ == "learned"
    assert OneBitTensorCompleter(model.alpha_).fit(X, y).tube_transform_ == "learned"
    learned, fixed = (
        bernoulli_kl_divergence(
            expit(logits), fit_and_complete(X, y, logits.shape, tube_transform=name)
        )
        for name in ("learned", "dct")
    )
    assert learned < 0.9 * fixed


@pytest.mark.parametrize(
    ("shape", "n"), [((20, 20, 5), 1000), ((300, 200), 1500), ((500, 400, 4), 3000), ((9, 9), 4000)]
)
def test_coin_flips_are_not_learned(shape, n):
    rng = np.random.default_rng(4)
    X = rng.integers(shape, size=(n + 20_000, len(shape)))
    y = rng.random(n + 20_000) < 0.5
    model = OneBitTensorCompleter().fit(X[:n], y[:n])
    assert -model.score(X[n:], y[n:]) == pytest.approx(np.log(2), abs=0.01)


def test_offsets_are_shrunk_by_their_true_standard_deviation():
    rng = np.random.default_rng(5)
    users = 1.5 * rng.normal(size=200)
    items = 0.4 * rng.normal(size=100)
    X = rng.integers((200, 100, 5), size=(15_000, 3))
    y = rng.random(15_000) < expit(users[X[:, 0]] + items[X[:, 1]] - 1)
    model = OneBitTensorCompleter().fit(X, y)
    np.testing.assert_allclose(model.offset_scales_, [1.5, 0.4, 0], rtol=0.25, atol=0.06)
    assert np.corrcoef(model.offsets_[0], users)[0, 1] > 0.95
    assert not model.singular_values_.any()


def test_grid_search_with_default_scoring_works_on_rare_positives():
    *_, logits = make_one_bit_tensor((30, 30, 4), 1, rank=1, signal_scale=4, random_state=6)
    truth = expit(logits - 8)
    X, y = tensor_to_entries(np.random.default_rng(6).random(truth.shape) < truth)
    assert y.mean() < 0.05
    alphas = [0.003, 0.03, 0.3, 1, 3, 30]
    search = GridSearchCV(OneBitTensorCompleter(tube_transform="dft"), {"alpha": alphas}, cv=5)
    errors = {
        a: bernoulli_kl_divergence(
            truth, fit_and_complete(X, y, truth.shape, alpha=a, tube_transform="dft")
        )
        for a in alphas
    }
    assert errors[search.fit(X, y).best_params_["alpha"]] < 1.15 * min(errors.values())


@pytest.mark.parametrize("solver", ["admm", "factored"])
@pytest.mark.parametrize("link", ["logistic", "probit"])
@pytest.mark.parametrize("alpha", ["auto", 1e-3])
def test_separable_data_stays_finite(alpha, link, solver):
    signs = np.resize([1, -1], 12)
    Y = np.einsum("i,j,k->ijk", signs, signs, np.ones(3))
    model = OneBitTensorCompleter(alpha, link=link, solver=solver).fit(Y)
    X, y = tensor_to_entries(Y)
    assert -0.01 < model.score(X, y) < 0
    assert -100 < model.score(X, -y) < -3


def test_a_tensor_of_billions_of_cells_is_never_built():
    rng = np.random.default_rng(7)
    X = rng.integers((40, 40, 3), size=(4000, 3))
    y = (X[:, 0] + X[:, 1]) % 2
    model = OneBitTensorCompleter(2.0, shape=(30_000, 30_000, 3), tube_transform="dct").fit(X, y)
    assert model.solver_ == "factored"
    assert model.score(X, y) > -0.2
