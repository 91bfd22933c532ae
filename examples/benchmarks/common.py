"""Shared benchmark code: the command line, measurement of time and memory, and the objective."""

import argparse
import ctypes
import re
import sys
import time
import tracemalloc
import warnings
from bisect import bisect_left
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from joblib import Memory
from scipy import fft
from scipy.ndimage import gaussian_filter
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from sktcsc import TensorCSCDictionaryLearning, TensorCSCInpainter
from sktcsc.preprocessing import local_contrast_normalize

PAPER_MODEL = {"boundary": "circular", "background": None}
_cache = Memory(None)


def main(*sections, warm_up=None):
    """Run the sections named on the command line, on one thread. `run_x` is the section "x"."""
    global _cache
    sections = {section.__name__.removeprefix("run_"): section for section in sections}
    parser = argparse.ArgumentParser(
        description=sys.modules["__main__"].__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; default: all")
    parser.add_argument("--data", type=Path, default=Path(), help="the data directory")
    parser.add_argument("--movielens", type=Path, default="u.data", help="MovieLens-100k ratings")
    parser.add_argument("--cache", help="a directory that caches tuned settings and optima")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the random inputs")
    args = parser.parse_args()
    _cache = Memory(args.cache, verbose=0)
    if unknown := set(args.sections) - set(sections):
        parser.error(f"unknown sections: {sorted(unknown)}")
    configure_process(warm_up)
    for name in args.sections or sections:
        seconds, _ = time_call(sections[name], args)
        print(f"[{name}: {seconds:.0f} s]\n", flush=True)


def call_cached(function, *args, **kwargs):
    """Call `function`, or load its result from the --cache directory. Not for timings."""
    return _cache.cache(function)(*args, **kwargs)


def configure_process(warm_up=None):
    threadpool_limits(1)
    warnings.simplefilter("ignore", ConvergenceWarning)  # Iteration limits are intentional.
    (warm_up or compile_kernels)()


def compile_kernels():
    X = np.random.default_rng(0).random((1, 20, 20, 3), np.float32)
    X[0, 5, 5] = np.nan
    TensorCSCInpainter().fit_transform(X)
    TensorCSCInpainter().fit_transform(X.astype(float))


def measure_traced_megabytes(function, *args):
    """Return the peak memory that tracemalloc records during a call."""
    tracemalloc.start()
    function(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def report_metric(name, value, target=""):
    """Print a value, and whether it meets a target such as "<= 0.5"."""
    status = ""
    if target:
        sign, bound = target.split()
        is_met = value <= float(bound) if sign == "<=" else value >= float(bound)
        status = f"target {target}: {'met' if is_met else 'MISSED'}"
    print(f"  {name:<66}{value:>10.5g}  {status}", flush=True)


def time_call(function, *args, repeats=1, **kwargs):
    """Return the minimum wall time of `repeats` calls in seconds, and the result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function(*args, **kwargs)
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def measure_cpu_seconds(function, *args, **kwargs):
    """Return the mean CPU time per call, over at least 0.3 s of calls."""
    start = time.process_time()
    count = 0
    while (seconds := time.process_time() - start) < 0.3:
        function(*args, **kwargs)
        count += 1
    return seconds / count


def measure_time_and_memory(function, *args):
    """Return a call's seconds, its peak added resident megabytes, and its result. Linux only."""

    def read_megabytes(field):
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3

    ctypes.CDLL("libc.so.6").malloc_trim(0)  # Reusing freed memory would hide part of the cost.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = read_megabytes("VmRSS")
    seconds, result = time_call(function, *args)
    return seconds, read_megabytes("VmHWM") - before, result


def call_in_new_process(function, *args):
    """Call `function` in a process whose heap has no freed memory to reuse."""
    with ProcessPoolExecutor(1, get_context("spawn"), configure_process) as executor:
        return executor.submit(function, *args).result()


def load_normalized_images(args, name):
    images = np.load(args.data / f"{name}.npz")["images"]
    return local_contrast_normalize(images).astype(np.float32)


def apply_high_pass(sample, sigma=2.5):
    """Subtract a Gaussian blur from a channels-last sample, in float32."""
    sample = np.asarray(sample, np.float32)
    return sample - gaussian_filter(sample, sigma, axes=range(sample.ndim - 1))


def make_random_atoms(n_atoms, atom_shape, n_channels):
    atoms = np.random.default_rng(0).standard_normal((n_atoms, *atom_shape, n_channels), np.float32)
    return atoms / np.sqrt((atoms**2).sum(axis=tuple(range(1, atoms.ndim)), keepdims=True))


class Objective:
    """The paper's objective for given atoms, in float64 and independent of the solvers."""

    def __init__(self, atoms, shape, alpha):
        self.alpha = alpha
        self.shape = shape
        self.axes = tuple(range(-len(shape), 0))
        self.spectra = fft.rfftn(np.moveaxis(atoms, -1, 0).astype(float), shape, self.axes)

    def __call__(self, X, maps):
        """Return the objective of the code `maps`, summed over samples. NaN in `X` is missing."""
        maps = np.asarray(maps, float)
        product = np.einsum("ck...,nk...->nc...", self.spectra, fft.rfftn(maps, axes=self.axes))
        error = np.moveaxis(fft.irfftn(product, self.shape, self.axes), 1, -1) - X
        return np.nansum(error**2) / 2 + self.alpha * abs(maps).sum()


def learn_atoms(X, n_atoms, atom_shape, **parameters):
    model = TensorCSCDictionaryLearning(n_atoms, atom_shape=atom_shape, **PAPER_MODEL, **parameters)
    return model.fit(X).components_


def make_coder(atoms, X, alpha, **parameters):
    model = TensorCSCDictionaryLearning(dict_init=atoms, alpha=alpha, max_iter=0, **PAPER_MODEL)
    return model.set_params(**parameters).fit(X)


def compute_coding_objective(model, X):
    """Return the objective of the codes that `model` finds for equally shaped samples."""
    objective = Objective(model.components_, X[0].shape[:-1], model.alpha)
    return objective(X, [encoding.coefficients.toarray() for encoding in model.encode(X)])


def compute_optimal_objective(atoms, X, alpha, objective=compute_coding_objective, **parameters):
    return objective(make_coder(atoms, X, alpha, code_tol=1e-3, code_max_iter=500, **parameters), X)


def compute_dictionary_objective(X, alpha, atoms, **parameters):
    """Return the objective of the converged codes for `atoms`."""
    if not np.isfinite(atoms).all():
        return np.inf
    return compute_coding_objective(make_coder(atoms, X, alpha, **parameters), X)


def time_coding(model, X, target_objective, objective=compute_coding_objective):
    """Time `encode` under the smallest `code_max_iter` that reaches `target_objective`."""

    def reaches_target(limit):
        return (
            objective(model.set_params(code_max_iter=limit, code_tol=1e-4), X) <= target_objective
        )

    upper_bound = next((2**power for power in range(1, 11) if reaches_target(2**power)), None)
    if upper_bound is None:
        return np.inf
    min_limit = bisect_left(range(upper_bound), True, upper_bound // 2, key=reaches_target)
    return measure_cpu_seconds(model.set_params(code_max_iter=min_limit).encode, X)


def time_learning(initial_atoms, X, target_objective, compute_objective, **parameters):
    """Time the shortest `fit` for which ``compute_objective(atoms) <= target_objective``."""
    model = TensorCSCDictionaryLearning(dict_init=initial_atoms, tol=0, **PAPER_MODEL, **parameters)
    model.set_params(
        callback=lambda fitted: compute_objective(fitted.components_) <= target_objective
    ).fit(X)
    if compute_objective(model.components_) > target_objective:
        return np.inf
    return measure_cpu_seconds(model.set_params(callback=None, max_iter=model.n_iter_).fit, X)
