"""Long multi-channel signals with non-negative codes, beside alphacsc's full-rank solvers.

    python signals.py [--cache DIRECTORY] [SECTION ...]

alphacsc's atoms never overhang, so the signals end in zeros, where the two models agree.
"""

from functools import partial
from itertools import product

import numpy as np
from alphacsc import learn_d_z_multi
from alphacsc.update_z_multi import update_z_multi
from common import (
    Objective,
    call_cached,
    compute_dictionary_objective,
    compute_optimal_objective,
    main,
    make_coder,
    make_random_atoms,
    measure_cpu_seconds,
    report_metric,
    time_call,
    time_coding,
    time_learning,
)  # fmt: skip
from scipy.ndimage import gaussian_filter1d

from sktcsc.tensor import high_order_convolution

N_ATOMS = 8
WIDTH = 64
N_CHANNELS = 8
LENGTH = 20_000


def make_signals():
    """Return smooth, overlapping waveforms in noise."""
    rng = np.random.default_rng(1)
    atoms = gaussian_filter1d(rng.normal(size=(N_ATOMS, WIDTH, N_CHANNELS)), 2, axis=1)
    atoms *= np.hanning(WIDTH)[:, None]
    atoms /= np.linalg.norm(atoms, axis=(1, 2), keepdims=True)
    maps = rng.exponential(size=(2, N_ATOMS, LENGTH)) * (rng.random((2, N_ATOMS, LENGTH)) < 0.003)
    X = np.array([high_order_convolution(atoms, codes) for codes in maps])
    X += 0.02 * rng.normal(size=X.shape)
    X[:, :WIDTH] = X[:, -WIDTH:] = 0
    return X, atoms


def move_channels_first(array):
    return np.ascontiguousarray(array.transpose(0, 2, 1), float)


def compute_peer_codes(X, atoms, alpha, solver, settings):
    arrays = move_channels_first(X), move_channels_first(atoms)
    return update_z_multi(*arrays, reg=alpha, solver=solver, solver_kwargs=settings)[0]


def tune_coder(X, atoms, alpha, target_objective):
    """Return the solver and the settings that reach `target_objective` soonest."""
    objective = Objective(atoms, (LENGTH,), alpha)
    best = (np.inf,)
    limits = [{"max_iter": count, "tol": 1e-12} for count in (2, 3, 4, 6, 8, 12, 16, 24, 32, 64)]
    tolerances = [{"tol": 0.5**power} for power in range(2, 16)]
    for solver, candidates in {"lgcd": tolerances, "l-bfgs": limits, "fista": limits}.items():
        for settings in candidates:
            seconds, maps = time_call(compute_peer_codes, X, atoms, alpha, solver, settings)
            maps = np.pad(maps, ((0, 0), (0, 0), (0, WIDTH - 1)))
            if seconds > best[0] or objective(X, maps) <= target_objective:
                best = min(best, (seconds, solver, settings))
                break
    return best[1:]


def run_code(args):
    X, atoms = make_signals()
    compute_peer_codes(X, atoms, 1e3, "lgcd", {})  # Compiles it.
    for fraction in (0.1, 0.01):
        alpha = fraction * make_coder(atoms, X, 1.0, positive=True).alpha_max(X)
        target_objective = 1.001 * call_cached(
            compute_optimal_objective, atoms, X, alpha, positive=True
        )
        solver, settings = call_cached(tune_coder, X, atoms, alpha, target_objective)
        peer_seconds = measure_cpu_seconds(compute_peer_codes, X, atoms, alpha, solver, settings)
        seconds = time_coding(make_coder(atoms, X, alpha, positive=True), X, target_objective)
        print(f"alpha = {fraction} of the largest useful")
        report_metric(f"seconds, alphacsc ({solver})", peer_seconds)
        report_metric("seconds, sktcsc", seconds)
        report_metric("times faster", peer_seconds / seconds, ">= 3")


def run_learn(args):
    """Compare with alphacsc's default of 300 atom steps per iteration, and with fewer."""
    X, _ = make_signals()
    initial_atoms = make_random_atoms(N_ATOMS, (WIDTH,), N_CHANNELS)
    alpha = 0.2
    compute_objective = partial(compute_dictionary_objective, X, alpha, positive=True)

    def fit_peer(X, n_iter, tol, atom_steps):
        reg = alpha / X.std()  # Its learner scales the data to unit variance.
        atoms = learn_d_z_multi(
            move_channels_first(X), N_ATOMS, WIDTH, n_iter, reg=reg, rank1=False, solver_z="lgcd",
            solver_z_kwargs={"tol": tol}, solver_d_kwargs={"max_iter": atom_steps},
            D_init=move_channels_first(initial_atoms), verbose=0, raise_on_increase=False,
            random_state=0,
        )[2]  # fmt: skip
        return atoms.transpose(0, 2, 1)

    fit_peer(X[:, :2000], 1, 0.1, 1)  # Compiles it.
    speed_ups = []
    for settings in [*product([10], (2.0, 0.5), (3, 10, 300)), (20, 0.5, 3), (20, 0.1, 10)]:
        peer_seconds, atoms = time_call(fit_peer, X, *settings)
        target_objective = compute_objective(atoms)
        seconds = time_learning(
            initial_atoms, X, target_objective, compute_objective, alpha=alpha, positive=True
        )
        speed_ups.append(peer_seconds / seconds)
        report_metric(
            f"{settings}: {peer_seconds:.1f} s to {target_objective:.5g}; times faster",
            peer_seconds / seconds,
        )
    report_metric("times faster, at least", min(speed_ups), ">= 3")


if __name__ == "__main__":
    main(run_code, run_learn)
