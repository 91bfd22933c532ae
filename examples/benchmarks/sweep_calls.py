"""Each public method and function, growth with the input, grid searches and start-up."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
from common import measure_traced_megabytes, report_metric, time_call
from scipy import fft
from scipy.ndimage import gaussian_filter
from scipy.signal import fftconvolve
from scipy.special import xlogy
from skimage import data
from skimage.restoration import inpaint_biharmonic
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV

from sktcsc import (
    OneBitTensorCompleter,
    TensorCSCDictionaryLearning,
    TensorCSCInpainter,
    mask_missing,
    plotting,
    tensor,
    tensor_to_entries,
)  # fmt: skip
from sktcsc.datasets import make_convolutional_data, make_one_bit_tensor
from sktcsc.metrics import atom_recovery, bernoulli_kl_divergence
from sktcsc.preprocessing import local_contrast_normalize


def print_comparison(size, *groups):
    """Each group is the name of a baseline, the baseline, and the calls to compare with it."""
    print(f"{size:32}        ms      MB  baseline ms")
    for baseline_name, baseline, calls in groups:
        baseline_seconds = time_call(baseline, repeats=2)[0]
        for name, call in calls.items():
            seconds, _ = time_call(call, repeats=2)
            memory = measure_traced_megabytes(call)
            columns = f"{1e3 * seconds:10.2f}{memory:8.1f}{1e3 * baseline_seconds:13.2f}"
            print(f"  {name:30}{columns}  {baseline_name}", flush=True)


def load_retina_crop(side):
    start = 700 - side // 2
    return data.retina()[None, start : start + side, start : start + side] / np.float32(255)


def mask_random_pixels(X):
    missing = np.random.default_rng(0).random(X.shape[:3]) < 0.3
    return mask_missing(X, missing), missing


def run_methods(args):
    for size, X in [
        ("one 32 x 32 photo", load_retina_crop(32)),
        ("one 700 x 700 photo", load_retina_crop(700)),
        ("1,797 digits", load_digits().images),
    ]:
        print_comparison(size, *list_learner_calls(X), list_inpainter_calls(X))


def list_learner_calls(X):
    model = TensorCSCDictionaryLearning(32, atom_shape=(5, 5), max_iter=10).fit(X)
    rows = model.transform(X)
    encodings = model.encode(X)
    stack = X.reshape(len(X), 1, *X.shape[1:3], -1)
    unfitted = clone(model)
    yield "one FFT correlation with all atoms", (
        lambda: fftconvolve(stack, model.components_[None], axes=(2, 3)).sum(axis=-1)
    ), {
        "fit, 10 iterations": partial(unfitted.fit, X),
        "partial_fit": partial(unfitted.partial_fit, X),
        "fit_transform": partial(unfitted.fit_transform, X),
        **{
            name: partial(getattr(model, name), X)
            for name in ("transform", "encode", "score", "alpha_max")
        },
        "inverse_transform": partial(model.inverse_transform, rows),
        "decode": partial(model.decode, encodings),
    }  # fmt: skip
    yield "str of as many integers", lambda: list(map(str, range(rows.shape[1]))), {
        "get_feature_names_out": model.get_feature_names_out
    }  # fmt: skip


def list_inpainter_calls(X):
    incomplete, missing = mask_random_pixels(X)
    model = TensorCSCInpainter()
    channel_axis = -1 if X.ndim == 4 else None
    calls = {
        f"inpainter: {name}": partial(getattr(model, name), incomplete)
        for name in ("fit", "transform", "fit_transform", "score")
    }
    biharmonic = partial(inpaint_biharmonic, channel_axis=channel_axis)
    return "inpaint_biharmonic", lambda: list(map(biharmonic, X, missing)), calls


def run_functions(args):
    for side in (32, 700):
        print_comparison(f"images {side} wide", *list_image_calls(side))
    for shape in [(10, 10, 4), (200, 200, 32)]:
        print_comparison(f"tensors of {shape}", *list_tensor_calls(shape))
    print_comparison("plots", list_plot_calls())


def list_image_calls(side):
    X = load_retina_crop(side)
    rng = np.random.default_rng(0)
    _, missing = mask_random_pixels(X)
    _, atoms = make_convolutional_data(1, n_components=side // 8)
    maps = rng.normal(size=(len(atoms), side, side)) * (rng.random((len(atoms), side, side)) < 0.01)
    blur = partial(gaussian_filter, sigma=4.773, radius=6, axes=(1, 2))
    return [
        ("np.where", lambda: np.where(missing[..., None], np.nan, X),
         {"mask_missing": partial(mask_missing, X, missing)}),
        ("two blurs and a median", lambda: np.median(blur(X**2) - blur(X) ** 2, axis=(1, 2)),
         {"local_contrast_normalize": partial(local_contrast_normalize, X)}),
        ("one FFT of the code maps", partial(fft.rfft2, maps),
         {"high_order_convolution": partial(tensor.high_order_convolution, atoms, maps)}),
        ("as many normal numbers", partial(rng.normal, size=X.shape),
         {"make_convolutional_data": partial(make_convolutional_data, 1, (side, side))}),
        ("fftconvolve of all pairs", partial(fftconvolve, atoms[None], atoms[:, None], axes=(2, 3)),
         {"atom_recovery": partial(atom_recovery, atoms, atoms)}),
    ]  # fmt: skip


def list_tensor_calls(shape):
    rng = np.random.default_rng(0)
    A = rng.random(shape)

    def compute_slices():
        return fft.fft(A).transpose(2, 0, 1).copy()

    return [
        ("products of DFT slices", lambda: fft.ifft(compute_slices() @ compute_slices(), axis=0),
         {"t_product": partial(tensor.t_product, A, A)}),
        ("a DFT of the tubes", compute_slices, {"t_transpose": partial(tensor.t_transpose, A)}),
        ("SVDs of all DFT slices", lambda: np.linalg.svd(compute_slices()),
         {"t_svd": partial(tensor.t_svd, A)}),
        ("their singular values alone", lambda: np.linalg.svdvals(compute_slices()),
         {"tensor_nuclear_norm": partial(tensor.tensor_nuclear_norm, A),
          "tubal_rank": partial(tensor.tubal_rank, A)}),
        ("argwhere and a shuffle", lambda: np.argwhere(A > -1)[rng.permutation(A.size)],
         {"tensor_to_entries": partial(tensor_to_entries, A > 0.5),
          "make_one_bit_tensor": partial(make_one_bit_tensor, shape, A.size)}),
        ("a cross-entropy", lambda: (xlogy(A, A) + xlogy(1 - A, 1 - A)).mean(),
         {"bernoulli_kl_divergence": partial(bernoulli_kl_divergence, A, A[::-1])}),
    ]  # fmt: skip


def list_plot_calls():
    X = load_retina_crop(256)
    learner = TensorCSCDictionaryLearning(max_iter=5).fit(X)
    incomplete, _ = mask_random_pixels(X)
    completer = OneBitTensorCompleter().fit(*make_one_bit_tensor(random_state=0)[:2])

    def render_plot(function, *arguments):
        function(*arguments)
        plt.gcf().canvas.draw()
        plt.close()

    arguments = {
        "plot_atoms": [learner],
        "plot_activations": [learner, X[0]],
        "plot_inpainting": [incomplete[0], X[0], X[0]],
        "plot_convergence": [learner],
        "plot_completion": [completer],
        "plot_singular_values": [completer],
    }
    plt.switch_backend("agg")
    calls = {
        name: partial(render_plot, getattr(plotting, name), *a) for name, a in arguments.items()
    }
    return "imshow", partial(render_plot, plt.imshow, X[0]), calls


def run_growth(args):
    """The larger input is ten copies of the smaller, or a tensor with ten times the rows."""
    digits = load_digits().images[:1000]
    image = load_retina_crop(256)
    incomplete = mask_random_pixels(image)[0]
    learner = TensorCSCDictionaryLearning(32, atom_shape=(5, 5), max_iter=5, tol=0)
    jobs = {
        "samples, learning": (learner.fit_transform, [digits], [np.tile(digits, (10, 1, 1))]),
        "pixels, learning": (learner.fit_transform, [image], [np.tile(image, (5, 2, 1))]),
        "pixels, inpainting": (
            TensorCSCInpainter().fit_transform, [incomplete], [np.tile(incomplete, (5, 2, 1))],
        ),
        "observations": (
            OneBitTensorCompleter().fit,
            *(make_one_bit_tensor((n, 300, 4), 100 * n, random_state=0)[:2] for n in (500, 5000)),
        ),
    }  # fmt: skip
    for name, (call, *inputs) in jobs.items():
        small, large = (
            (time_call(call, *arguments, repeats=2)[0], measure_traced_megabytes(call, *arguments))
            for arguments in inputs
        )
        report_metric(f"ten times the {name}: time", large[0] / small[0], "<= 12")
        report_metric("memory", large[1] / small[1], "<= 12")


def run_grid_search(args):
    X = np.concatenate(np.split(load_retina_crop(768), 12, axis=1))
    entries = make_one_bit_tensor((200, 200, 10), 150_000, random_state=0)[:2]
    for model, alphas, arguments in [
        (TensorCSCDictionaryLearning(32, max_iter=20), [0.003, 0.01, 0.03, 0.1], [X]),
        (TensorCSCInpainter(), [0.003, 0.03], mask_random_pixels(X[:6])[:1]),
        (OneBitTensorCompleter(), [1, 2, 4, 8], entries),
    ]:
        serial, parallel = (
            time_call(
                GridSearchCV(model, {"alpha": alphas}, cv=3, n_jobs=n, refit=False).fit,
                *arguments,
                repeats=n,
            )[0]
            for n in (1, 2)
        )
        report_metric(
            f"{type(model).__name__}: {serial:.1f} s; times faster with two jobs", serial / parallel
        )


def run_start_up(args):
    """In units of the time that a process takes to import sklearn.decomposition."""
    fits = {
        "learner": "TensorCSCDictionaryLearning(max_iter=3).fit_transform(rng.random({}))",
        "inpainter": "TensorCSCInpainter().fit_transform(X := rng.random({})); "
        "X[X > 0.7] = np.nan; TensorCSCInpainter().fit_transform(X)",
        "completer": "OneBitTensorCompleter().fit(rng.random({}) > 0.5)",
    }
    prelude = "from sktcsc import *; import numpy as np; rng = np.random.default_rng(0); "

    def time_program(code, cache, repeats=1):
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        command = [sys.executable, "-c", code]
        return time_call(subprocess.run, command, env=environment, check=True, repeats=repeats)[0]

    import_seconds = time_program("import sklearn.decomposition", "", 5)
    report_metric("seconds to import sklearn.decomposition", import_seconds)
    report_metric("import sktcsc", time_program("import sktcsc", "", 5) / import_seconds)
    for name, code in fits.items():
        with tempfile.TemporaryDirectory() as cache:
            first, other = (prelude + code.format(shape) for shape in [(6, 9, 9), (5, 7, 8, 3)])
            report_metric(
                f"{name}: the first fit, with an empty kernel cache",
                time_program(first, cache) / import_seconds,
                "<= 15",
            )
            report_metric(
                "a later process, with a new shape",
                time_program(other, cache) / import_seconds,
                "<= 2.5",
            )
            report_metric(
                "a later process, with the same",
                time_program(first, cache, 3) / import_seconds,
                "<= 2.5",
            )
