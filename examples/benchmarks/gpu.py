"""Coding and learning on a GPU, beside SPORCO on CuPy and the same machine's CPU cores.

    SCIPY_ARRAY_API=1 python gpu.py [coding] [large_image] [learning] [signals] [threads]

Needs the extra `gpu`, CuPy and SPORCO. Every call uses the default stopping rule. A time is the
median wall time of up to five calls, after one that compiles the kernels.
"""

import sys
import time
from functools import cache
from itertools import product

import cupy
import joblib
import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from scipy.stats import gmean
from skimage import data
from sklearn import clone, config_context
from sklearn.datasets import load_sample_image
from sporco.cupy.admm import cbpdn

from sktcsc import TensorCSCDictionaryLearning
from sktcsc.datasets import make_convolutional_data
from sktcsc.metrics import atom_recovery

ALPHA_FRACTIONS = (0.2, 0.05, 0.01)  # Of alpha_max.
PAPER_MODEL = {"boundary": "circular", "background": None}  # The only model that SPORCO has.
CORE_COUNT = joblib.cpu_count()


def measure_seconds(function, *arguments, warm_up=True):
    if warm_up:
        function(*arguments)
    seconds = []
    while len(seconds) < 5 and sum(seconds) < 1:
        torch.cuda.synchronize()
        start = time.perf_counter()
        function(*arguments)
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds))


def load_crops(count, seed):
    """Return `count` colour crops of 256 x 256 from eight photographs, in [0, 1]."""
    photos = [
        *(load() for load in (data.coffee, data.astronaut, data.chelsea, data.rocket)),
        data.immunohistochemistry(),
        data.stereo_motorcycle()[0],
        *map(load_sample_image, ("china.jpg", "flower.jpg")),
    ]
    rng = np.random.default_rng(seed)
    crops = []
    for index in range(count):
        photo = photos[index % len(photos)]
        row, column = rng.integers(np.subtract(photo.shape[:2], 255))
        crops.append(photo[row : row + 256, column : column + 256])
    return np.float32(crops) / 255


def remove_low_frequencies(images):
    return images - gaussian_filter(images, 2.5, axes=(1, 2))


@cache
def learn_image_atoms():
    model = TensorCSCDictionaryLearning(64, atom_shape=(8, 8), device="cuda", **PAPER_MODEL)
    return model.fit(remove_low_frequencies(load_crops(8, seed=0))).components_


def make_coder(X, alpha_fraction, **parameters):
    model = TensorCSCDictionaryLearning(dict_init=learn_image_atoms(), max_iter=0, **parameters)
    return model.set_params(alpha=alpha_fraction * model.alpha_max(X)).fit(X)


def compute_objective(model, X):
    return sum(encoding.objective for encoding in model.encode(X))


def measure_sporco(X, alpha, goal):
    """Return the seconds that SPORCO's ADMM takes to reach `goal`, at its best rho."""
    filters, signals = (
        cupy.ascontiguousarray(cupy.moveaxis(cupy.asarray(array), 0, -1))
        for array in (learn_image_atoms(), X)
    )

    def create_solver(rho, iteration_count):
        options = {"FastSolve": True, "RelStopTol": 0, "HighMemSolve": True, "rho": rho}
        options |= {"AutoRho": {"Enabled": False}, "MaxMainIter": iteration_count}
        return cbpdn.ConvBPDN(filters, signals, alpha, cbpdn.ConvBPDN.Options(options), dimK=1)

    def count_iterations(rho, limit):
        solver = create_solver(rho, 1)
        for count in range(1, limit):
            solver.solve()
            residual = solver.reconstruct().reshape(signals.shape) - signals
            if (residual**2).sum(dtype=float) / 2 + alpha * abs(solver.Y).sum(dtype=float) <= goal:
                return count
        return limit

    best_rho = 3 * (alpha / float(X.std())) ** 0.7
    best_count = count_iterations(best_rho, 500)
    for factor in (1.4, 1 / 1.4):
        while (count := count_iterations(factor * best_rho, best_count)) < best_count:
            best_rho *= factor
            best_count = count
    return measure_seconds(lambda: create_solver(best_rho, best_count).solve(), warm_up=False)


def benchmark_coding():
    print("photos  alpha  SPORCO s  encode ms  ratio     error  transform ms  ADMM ms  default ms")
    for count in (16, 1):
        crops = load_crops(count, seed=1)
        X = torch.asarray(remove_low_frequencies(crops), device="cuda")
        raw_X = torch.asarray(crops, device="cuda")
        ratios = []
        for fraction in ALPHA_FRACTIONS:
            model = make_coder(X, fraction, **PAPER_MODEL)
            precise = clone(model).set_params(code_tol=3e-4, code_max_iter=500).fit(X)
            optimum = compute_objective(precise, X)
            seconds = measure_seconds(model.encode, X)
            peer_seconds = measure_sporco(X, model.alpha, 1.001 * optimum)
            ratios.append(peer_seconds / seconds)
            print(
                f"{count:6}{fraction:7}{peer_seconds:10.3f}{1e3 * seconds:11.1f}{ratios[-1]:7.1f}"
                f"{compute_objective(model, X) / optimum - 1:10.1e}"
                f"{1e3 * measure_seconds(model.transform, X):14.1f}"
                f"{1e3 * measure_seconds(model.set_params(solver='admm').encode, X):9.1f}"
                f"{1e3 * measure_seconds(make_coder(raw_X, fraction).encode, raw_X):12.1f}"
            )
        print(f"ratio: {gmean(ratios):.1f} in geometric mean, {min(ratios):.1f} at worst")


def benchmark_large_image():
    tiles = load_crops(192, seed=2).reshape(12, 16, 256, 256, 3)
    X = [tiles.swapaxes(1, 2).reshape(3072, 4096, 3)]
    model = make_coder(X, 0.05, device="cuda")
    print(f"12.6 megapixels from NumPy: {measure_seconds(model.encode, X):.3f} s")


def benchmark_learning():
    X = load_crops(64, seed=3)
    device_X = torch.asarray(X, device="cuda")
    model = TensorCSCDictionaryLearning(64, atom_shape=(8, 8), n_jobs=CORE_COUNT)
    clone(model).set_params(max_iter=6, tol=0).fit(X[:2])
    cpu_seconds = measure_seconds(model.fit, X, warm_up=False)
    goal = model.objective_history_[-1]
    print(f"64 photos, {CORE_COUNT} cores: {cpu_seconds:.2f} s, {model.n_iter_} iterations")
    seconds = measure_seconds(model.fit, device_X)
    excess = float(model.objective_history_[-1]) / goal - 1
    print(f"GPU, default stop: {seconds:.3f} s, {model.n_iter_} iterations, excess {excess:.1e}")
    model.set_params(tol=0, callback=lambda fitted: fitted.objective_history_[-1] <= goal)
    seconds = measure_seconds(model.fit, device_X)
    print(f"GPU, to that objective: {seconds:.3f} s, {model.n_iter_} iterations")
    print(f"ratio: {cpu_seconds / seconds:.1f}")


def benchmark_signals():
    sizes = {"n_components": 10, "atom_shape": (64,)}
    X, atoms = make_convolutional_data(
        10, (130_000,), n_channels=2, density=0.001, noise=0.02, random_state=4, **sizes
    )
    X = X.astype(np.float32)
    for name, samples in {"GPU": torch.asarray(X, device="cuda"), "1 core": X}.items():
        model = TensorCSCDictionaryLearning(**sizes)
        seconds = measure_seconds(model.fit, samples)
        recovery = atom_recovery(atoms, model.components_)
        print(f"signals, {name}: {seconds:.3f} s, {model.n_iter_} iterations, {recovery=:.3f}")


def benchmark_threads():
    for count, fraction in product((16, 1), (*ALPHA_FRACTIONS, None)):
        X = load_crops(count, seed=1)
        if fraction:
            model = make_coder(X, fraction)
            method = model.encode
        else:
            model = TensorCSCDictionaryLearning(64, atom_shape=(8, 8), max_iter=8, tol=0)
            method = model.fit
        model.set_params(n_jobs=CORE_COUNT)
        parallel = measure_seconds(method, X)
        model.set_params(n_jobs=1)
        serial = measure_seconds(method, X, warm_up=False)
        job = f"{count} photo(s), " + (f"coding at {fraction}" if fraction else "learning")
        print(f"{job}: {serial:.3f} s / {parallel:.3f} s = {serial / parallel:.1f}")


SECTIONS = {
    "coding": benchmark_coding,
    "large_image": benchmark_large_image,
    "learning": benchmark_learning,
    "signals": benchmark_signals,
    "threads": benchmark_threads,
}

if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "and", CORE_COUNT, "cores")
    with config_context(array_api_dispatch=True):
        for name in sys.argv[1:] or SECTIONS:
            SECTIONS[name]()
