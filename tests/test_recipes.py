"""The manual's migration recipes reproduce the results of the other libraries."""

import re
import textwrap
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import fftconvolve
from scipy.special import expit
from sporco.admm.cbpdn import ConvBPDN, ConvBPDNMaskDcpl
from sporco.dictlrn.cbpdndl import ConvBPDNDictLearn

from sktcsc.datasets import make_convolutional_data
from sktcsc.metrics import atom_recovery

MANUAL_PAGE = (Path(__file__).parents[1] / "doc" / "migrating.rst").read_text()
RECIPES = dict(re.findall(r":name: recipe-(\S+)\n((?:\n|    .*\n)+)", MANUAL_PAGE))
LMBDA = 0.05
HIGH_ACCURACY_OPTIONS = {
    "MaxMainIter": 1000,
    "RelStopTol": 1e-5,
    "rho": 0.5,
    "AutoRho": {"Enabled": False},
}


def run_recipes(*names, **variables):
    """Execute the named code blocks with `variables` as globals, and return those globals."""
    for name in ("imports", *names):
        exec(textwrap.dedent(RECIPES[name]), variables)
    return variables


def test_every_recipe_is_run():
    assert all(f'"{name}"' in Path(__file__).read_text() for name in RECIPES)
    assert len(RECIPES) == MANUAL_PAGE.count("code-block")


@pytest.fixture(scope="module", params=[1, 3], ids=["grey", "colour"])
def learned_by_sporco(request):
    X, atoms = make_convolutional_data(4, (24, 24), n_channels=request.param, random_state=0)
    S = np.moveaxis(X, 0, -1).squeeze()
    # Initialize near the planted atoms, so that both learners converge to the same minimum.
    initial_atoms = atoms + np.std(atoms) * 0.5 * np.random.default_rng(0).standard_normal(
        atoms.shape
    )
    initial_atoms = np.moveaxis(initial_atoms, 0, -1).squeeze()
    options = ConvBPDNDictLearn.Options({"MaxMainIter": 40}, dmethod="cns")
    learner = ConvBPDNDictLearn(initial_atoms, S, LMBDA, options, dmethod="cns", dimK=1)
    learner.solve()
    return S, initial_atoms, learner.getdict()


def solve_with_sporco(solver_class, D, S, *mask):
    solver = solver_class(
        D.squeeze(), S, LMBDA, *mask, solver_class.Options(HIGH_ACCURACY_OPTIONS), dimK=1
    )
    solver.solve()
    return solver


def get_objective(solver):
    return solver.getitstat().ObjFun[-1]


def test_coding_matches_sporco(learned_by_sporco):
    S, _, D = learned_by_sporco
    peer = solve_with_sporco(ConvBPDN, D, S)
    for dictionary in (D, D.squeeze()):
        results = run_recipes("sporco-arrays", "sporco-coding", S=S, D=dictionary, lmbda=LMBDA)
        assert_allclose(
            sum(e.objective for e in results["encodings"]), get_objective(peer), rtol=2e-3
        )
        expected = np.moveaxis(peer.reconstruct().squeeze(), -1, 0)
        assert_allclose(results["reconstructions"], expected, atol=0.02)


def test_masked_coding_matches_sporco(learned_by_sporco):
    S, _, D = learned_by_sporco
    W = 1.0 * (np.random.default_rng(0).random(S.shape) < 0.7)
    results = run_recipes("sporco-arrays", "sporco-mask", S=S, D=D, W=W, lmbda=LMBDA)
    peer = solve_with_sporco(ConvBPDNMaskDcpl, D, S, W)
    assert_allclose(sum(e.objective for e in results["encodings"]), get_objective(peer), rtol=5e-3)


def test_learning_reaches_the_objective_of_sporco(learned_by_sporco):
    S, initial_atoms, D = learned_by_sporco
    results = run_recipes("sporco-arrays", "sporco-learning", S=S, D=initial_atoms, lmbda=LMBDA)
    objective = get_objective(solve_with_sporco(ConvBPDN, results["learned"], S))
    assert objective < 1.05 * get_objective(solve_with_sporco(ConvBPDN, D, S))


@pytest.fixture(scope="module")
def trials():
    X, atoms = make_convolutional_data(
        3, (400,), n_components=2, atom_shape=(12,), n_channels=6, noise=0.01, random_state=0
    )
    X = np.pad(X, ((0, 0), (12, 12), (0, 0))).transpose(0, 2, 1)
    return run_recipes("alphacsc", X=X, n_atoms=4, n_times_atom=12, reg=0.5), atoms


def test_arrays_follow_the_conventions_of_alphacsc(trials):
    results, atoms = trials
    X = results["X"]
    D_hat = results["D_hat"]
    z_hat = results["z_hat"]
    assert (D_hat.shape, z_hat.shape) == ((4, 6, 12), (3, 4, 424 - 11))
    assert atom_recovery(atoms, D_hat.transpose(0, 2, 1)) > 0.95
    reconstruction = fftconvolve(z_hat[:, :, None], D_hat[None], axes=-1).sum(axis=1)
    assert np.std(reconstruction - X) < 0.2 * np.std(X)


def test_codes_match_alphacsc(trials):
    alphacsc = pytest.importorskip("alphacsc")
    results, _ = trials
    X = results["X"]
    options = {"rank1": False, "reg": 0.5, "lmbd_max": "fixed", "verbose": 0}
    peer = alphacsc.BatchCDL(
        4, 12, D_init=results["D_hat"].copy(), n_iter=1, sort_atoms=False, **options
    )
    assert_allclose(peer.fit(X).z_hat_, results["z_hat"], atol=0.05 * results["z_hat"].max())


def test_probabilities_match_pyttb():
    pyttb = pytest.importorskip("pyttb")
    from pyttb.gcp.handles import Objectives
    from pyttb.gcp.optimizers import LBFGSB

    rng = np.random.default_rng(0)
    factors = [rng.standard_normal((size, 1)) for size in (25, 20)] + [np.full((30, 1), 2.0)]
    truth = expit(np.einsum("ir,jr,kr->ijk", *factors))
    data = 1.0 * (rng.random(truth.shape) < truth)
    observed = rng.random(truth.shape) < 0.7
    probabilities = run_recipes("pyttb", data=data, observed=observed)["probabilities"]
    peer, *_ = pyttb.gcp_opt(
        pyttb.tensor(data), 1, Objectives.BERNOULLI_LOGIT, LBFGSB(),
        init=pyttb.ktensor(factors), mask=pyttb.tensor(1.0 * observed), printitn=0,
    )  # fmt: skip
    assert abs(probabilities - expit(peer.full().data)).mean() < 0.05
