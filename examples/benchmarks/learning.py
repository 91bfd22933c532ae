"""Learning atoms: compared with SPORCO, across rho, and in a grid search.

    python learning.py --data DATA [--cache DIRECTORY] [SECTION ...]

DATA contains fruit.npz, city.npz, csc_test.npz and video_basketball.npz. sktcsc is timed to the
objective that SPORCO's atoms have after 100 iterations, from the same random atoms. A dictionary's
objective is that of its converged codes. SPORCO's settings are the best that the section "tune"
finds for each of its two methods for the atoms.
"""

import time
from functools import partial
from itertools import product

import numpy as np
import sporco_peer
from common import (
    PAPER_MODEL,
    apply_high_pass,
    call_cached,
    call_in_new_process,
    compute_dictionary_objective,
    load_normalized_images,
    main,
    make_random_atoms,
    measure_cpu_seconds,
    measure_time_and_memory,
    measure_traced_megabytes,
    report_metric,
    time_call,
    time_learning,
)
from sklearn.datasets import load_digits, load_sample_images
from sklearn.model_selection import GridSearchCV

from sktcsc import TensorCSCDictionaryLearning, TensorCSCInpainter, mask_missing
from sktcsc.preprocessing import local_contrast_normalize

# SPORCO's method for the atoms, its rho for the codes, and its rho or L for the atoms.
CONSENSUS_SETTINGS = ("cns", 5, 3)
PGM_SETTINGS = ("pgm", 5, 2000)
VIDEO_SETTINGS = [("cns", 40, 600), ("pgm", 40, 5000)]
IMAGE_TARGETS = {"cd": ">= 90", "admm": ">= 20"}


def load_image_problem(args, name):
    """Return the samples, the initial atoms and alpha."""
    return load_normalized_images(args, name), make_random_atoms(100, (11, 11), 3), 1.0


def load_video_problem(args):
    frames = np.load(args.data / "video_basketball.npz")["frames"]
    clip = apply_high_pass(frames[:16, 30:78, 40:104])
    return clip[None] / clip.std(), make_random_atoms(32, (5, 5, 5), 3), 3.0


def compare_with_sporco(X, initial_atoms, alpha, settings, targets, X_test=None):
    """Report the speed-up of each solver in `targets`, and the objective of a default fit."""
    print(f" SPORCO with {settings}")
    compute_objective = partial(compute_dictionary_objective, X, alpha)
    sporco_peer.learn_atoms(initial_atoms, X, alpha, 1, *settings)  # FFTW planning.
    start = time.process_time()
    sporco_atoms = sporco_peer.learn_atoms(initial_atoms, X, alpha, 100, *settings)
    sporco_seconds = time.process_time() - start
    objective = compute_objective(sporco_atoms)
    report_metric("seconds, SPORCO", sporco_seconds)
    report_metric("its objective", objective)
    for solver, target in targets.items():
        seconds = time_learning(
            initial_atoms, X, objective, compute_objective, alpha=alpha, solver=solver
        )
        name = f"{solver}: {seconds:.2f} s to that objective; times faster"
        report_metric(name, sporco_seconds / seconds, target)
    model = TensorCSCDictionaryLearning(
        len(initial_atoms), atom_shape=initial_atoms.shape[1:-1], alpha=alpha, **PAPER_MODEL
    )
    report_metric("seconds, default fit", measure_cpu_seconds(model.fit, X))
    ratio = compute_objective(model.components_) / objective
    report_metric("its objective / SPORCO's", ratio, "<= 1")
    if X_test is not None:
        compute_test_objective = partial(compute_dictionary_objective, X_test, alpha)
        ratio = compute_test_objective(model.components_) / compute_test_objective(sporco_atoms)
        report_metric("the same ratio on csc_test", ratio, "<= 1")


def compare_on_images(args, name, settings, targets):
    X_test = load_normalized_images(args, "csc_test")
    compare_with_sporco(*load_image_problem(args, name), settings, targets, X_test)


def run_fruit(args):
    compare_on_images(args, "fruit", PGM_SETTINGS, IMAGE_TARGETS)


def run_city(args):
    compare_on_images(args, "city", PGM_SETTINGS, IMAGE_TARGETS)


def run_consensus(args):
    for name in ("fruit", "city"):
        compare_on_images(args, name, CONSENSUS_SETTINGS, {"cd": ">= 90"})


def run_video(args):
    for settings in VIDEO_SETTINGS:
        compare_with_sporco(*load_video_problem(args), settings, {"cd": ">= 20"})


def compare_rho_values(X):
    """Report the time and objective of default fits by ADMM, relative to those of "cd"."""

    def evaluate_solver(**parameters):
        model = TensorCSCDictionaryLearning(**parameters)
        seconds = measure_cpu_seconds(model.fit, X)
        coder = TensorCSCDictionaryLearning(
            dict_init=model.components_, alpha=model.alpha_, max_iter=0
        )
        return np.array([seconds, sum(encoding.objective for encoding in coder.fit(X).encode(X))])

    baseline = evaluate_solver(solver="cd")
    for rho in ("auto", 0.3, 1.0, 10.0):
        time_ratio, objective_ratio = evaluate_solver(solver="admm", rho=rho) / baseline
        report_metric(f"rho={rho}: time / cd's", time_ratio, "<= 10")
        report_metric("objective / cd's", objective_ratio, "<= 1.015")


def run_rho_digits(args):
    compare_rho_values(load_digits().images[-300:])


def run_rho_city(args):
    compare_rho_values(load_normalized_images(args, "city"))


def run_grid_search(args):
    """Time the gallery's grid, with default parameters, on two cores."""
    corners = list(product((100, 230), (130, 260, 390)))
    images = load_sample_images().images
    X = np.array([im[i : i + 128 : 2, j : j + 128 : 2] for i, j in corners for im in images]) / 255
    alphas = TensorCSCDictionaryLearning().alpha_max(X) * np.geomspace(0.01, 0.25, 5)
    missing_mask = np.random.default_rng(args.seed).random(X.shape[:-1]) < 0.3
    for model, samples, target in [
        (TensorCSCDictionaryLearning(), X, "<= 60"),
        (TensorCSCInpainter(), mask_missing(X, missing_mask), "<= 120"),
    ]:
        search = GridSearchCV(model, {"alpha": alphas, "rho": [1, 3, 10]}, cv=3, n_jobs=2)
        report_metric(f"seconds, {type(model).__name__}", time_call(search.fit, samples)[0], target)


def measure_fit_megabytes(X, initial_atoms, alpha, settings):
    """Return the memory that a fit adds: SPORCO's under `settings`, or sktcsc's if None."""
    if settings:
        return measure_time_and_memory(
            sporco_peer.learn_atoms, initial_atoms, X, alpha, 3, *settings
        )[1]
    model = TensorCSCDictionaryLearning(dict_init=initial_atoms, alpha=alpha, **PAPER_MODEL)
    return measure_time_and_memory(model.fit, X)[1]


def run_memory(args):
    problem = load_image_problem(args, "fruit")
    megabytes, *sporco_megabytes = (
        call_in_new_process(measure_fit_megabytes, *problem, settings)
        for settings in [None, CONSENSUS_SETTINGS, PGM_SETTINGS]
    )
    report_metric("MB added by fit, sktcsc", megabytes)
    report_metric("MB added by fit, the minimum of SPORCO's methods", min(sporco_megabytes))
    report_metric("ratio", megabytes / min(sporco_megabytes), "<= 0.1")


def run_admm_memory(args):
    """Compare the peak size of arrays, in learning and in coding one large image."""
    X = load_normalized_images(args, "city")
    large_image = local_contrast_normalize(load_sample_images().images[0][None])
    model = TensorCSCDictionaryLearning(max_iter=6, tol=0, code_max_iter=10)
    for method, samples in [(model.fit, X), (model.encode, large_image)]:
        megabytes = {}
        for solver in ("cd", "admm"):
            model.set_params(solver=solver)
            megabytes[solver] = measure_traced_megabytes(method, samples)
        name = f"{method.__name__}: {megabytes['admm']:.0f} MB; ratio to cd"
        report_metric(name, megabytes["admm"] / megabytes["cd"], "<= 3")


def run_tune(args):
    image_grid = [
        *product(["cns"], [2, 5, 15], [1, 3, 10]),
        *product(["pgm"], [5, 10, 20], [1000, 2000, 4000]),
    ]
    video_grid = [
        *product(["cns"], [15, 40, 100], [200, 600, 2000]),
        *product(["pgm"], [15, 40, 100], [2500, 5000, 10_000]),
    ]
    for (X, initial_atoms, alpha), grid in [
        (load_image_problem(args, "fruit"), image_grid),
        (load_video_problem(args), video_grid),
    ]:
        for settings in grid:
            atoms = call_cached(sporco_peer.learn_atoms, initial_atoms, X, alpha, 30, *settings)
            objective = compute_dictionary_objective(X, alpha, atoms)
            report_metric(f"after 30 iterations of {settings}", objective)


def compile_solvers():
    for solver in ("cd", "admm"):
        model = TensorCSCDictionaryLearning(solver=solver, max_iter=6, tol=0)
        model.fit_transform(load_digits().images[:9])


if __name__ == "__main__":
    main(
        run_fruit,
        run_city,
        run_consensus,
        run_video,
        run_rho_digits,
        run_rho_city,
        run_grid_search,
        run_memory,
        run_admm_memory,
        run_tune,
        warm_up=compile_solvers,
    )
