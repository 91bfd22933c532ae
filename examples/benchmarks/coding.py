"""Coding images with atoms learned from other images, compared with SPORCO.

    python coding.py --data DATA [--seed SEED] [--cache DIRECTORY] [SECTION ...]

DATA contains ccsc_inpaint.npz, from which the seed draws the images. sktcsc runs under its default
stopping rule, and SPORCO for just the iterations that bring it to 1e-3 of the optimum.
"""

import numpy as np
import sporco_peer
from common import (
    apply_high_pass,
    call_cached,
    compute_coding_objective,
    compute_optimal_objective,
    learn_atoms,
    main,
    make_coder,
    measure_cpu_seconds,
    report_metric,
)
from scipy.stats import gmean
from skimage import data

IMAGE_COUNT = 2
IMAGE_SIZE = 128
TUNING_SIZE = 64  # Of the central crop on which SPORCO's method and its rho or step are tuned.
ALPHA_FRACTIONS = (0.2, 0.05, 0.01)  # Of alpha_max.


def crop_centre(X, size):
    centre = slice((X.shape[1] - size) // 2, (X.shape[1] + size) // 2)
    return X[:, centre, centre]


def generate_problems(args):
    """Yield a label, the atoms, one image of unit root mean square, and alpha."""
    sources = (data.chelsea, data.astronaut)
    training_images = [apply_high_pass(load()[:256, 100:356] / 255) for load in sources]
    atoms = call_cached(learn_atoms, training_images, 64, (8, 8))
    images = np.load(args.data / "ccsc_inpaint.npz")
    for name in np.random.default_rng(args.seed).permutation(sorted(images))[:IMAGE_COUNT]:
        X = crop_centre(apply_high_pass(images[name])[None], IMAGE_SIZE)
        X = X / np.sqrt(np.mean(X**2))
        alpha_max = make_coder(atoms, X, 1.0).alpha_max(X)
        for fraction in ALPHA_FRACTIONS:
            yield f"{name}, {fraction}", atoms, X, float(f"{fraction * alpha_max:.3g}")


def count_sporco_iterations(atoms, X, alpha, method, value):
    """Return the iterations to 1e-3 of the optimum; zero if the method diverges or stalls."""
    optimum = call_cached(compute_optimal_objective, atoms, X, alpha)
    max_seconds = X.size / 2000 if method == "pgm" else np.inf
    problem = (atoms, X, alpha, optimum)
    return call_cached(sporco_peer.time_to_optimum, *problem, [method, value], max_seconds)[1]


def configure_tuned_pair(atoms, X, alpha):
    """Return the default solver's parameters, and SPORCO's fastest settings."""
    crop = (atoms, crop_centre(X, TUNING_SIZE), alpha)
    optimum = call_cached(compute_optimal_objective, *crop)
    method, value, _ = call_cached(sporco_peer.tune_coder, *crop, optimum)
    while not (n_iter := count_sporco_iterations(atoms, X, alpha, method, value)):
        value *= 1.4  # The crop's step size can be too large for the whole image.
    return {}, (method, value, n_iter)


def configure_admm_pair(atoms, X, alpha):
    """Return parameters and SPORCO settings with one rho, at about its fastest value."""
    rho = 2.5 * alpha**0.7
    return {"rho": rho}, ("admm", rho, count_sporco_iterations(atoms, X, alpha, "admm", rho))


def compare_coders(args, configure_pair):
    """Print one line per problem, and return the speed-ups."""
    print(f"{'':14} non-zero  SPORCO s  sktcsc ms  times faster   error")
    speed_ups = []
    errors = []
    for label, atoms, X, alpha in generate_problems(args):
        parameters, settings = configure_pair(atoms, X, alpha)
        model = make_coder(atoms, X, alpha, **parameters)
        maps = model.encode(X)[0].coefficients
        optimum = call_cached(compute_optimal_objective, atoms, X, alpha)
        errors.append(compute_coding_objective(model, X) / optimum - 1)
        sporco_seconds = sporco_peer.time_coding(atoms, X, alpha, *settings)
        seconds = measure_cpu_seconds(model.encode, X)
        speed_ups.append(sporco_seconds / seconds)
        print(
            f"{label:14} {maps.nnz / np.prod(maps.shape):8.2%}{sporco_seconds:10.2f}"
            f"{1e3 * seconds:11.1f}{speed_ups[-1]:14.0f}{errors[-1]:8.0e}",
            flush=True,
        )
    report_metric("largest error", max(errors), "<= 1e-3")
    return speed_ups


def run_cd(args):
    speed_ups = compare_coders(args, configure_tuned_pair)
    report_metric("times faster, geometric mean", gmean(speed_ups), ">= 120")
    report_metric("times faster, minimum", min(speed_ups), ">= 50")


def run_admm(args):
    speed_ups = compare_coders(args, configure_admm_pair)
    report_metric("times faster, geometric mean", gmean(speed_ups), ">= 20")


if __name__ == "__main__":
    main(run_cd, run_admm, warm_up=lambda: None)  # Each model runs once before it is timed.
