"""Store small fitted models of the installed release, with their inputs and outputs.

Run it once for each released format: ``python store.py format_1.pkl.gz``.
"""

import gzip
import pickle
import sys

import numpy as np

from sktcsc import OneBitTensorCompleter, TensorCSCDictionaryLearning, TensorCSCInpainter
from sktcsc.datasets import make_convolutional_data, make_one_bit_tensor


def generate_learner_cases():
    images, _ = make_convolutional_data(3, (12, 12), noise=0.02, random_state=0)
    table = np.random.default_rng(0).standard_normal((12, 30)).cumsum(axis=1)
    channels_first = np.moveaxis(images, -1, 1)
    signals, _ = make_convolutional_data(2, (400,), atom_shape=(12,), random_state=0)
    cases = {
        "cd": (images, {"atom_shape": (6, 6)}),
        "admm": (images, {"rho": 1.0, "boundary": "circular", "background": None}),
        "batches": (channels_first, {"channel_axis": 0, "batch_size": 2, "positive": True}),
        "pooled": (images, {"pooling": (2, 2), "tube_alpha": 0.05}),
        "table": (table, {}),
        "low_rank": (images, {"atom_rank": 1}),
        "recording": (signals, {"channel_axis": -1}),
    }
    for name, (X, parameters) in cases.items():
        model = TensorCSCDictionaryLearning(4, max_iter=4, **parameters).fit(X)
        encodings = model.encode(X)
        outputs = {"rows": model.transform(X), "decoded": model.decode(encodings)}
        yield name, {"model": model, "X": X, "encodings": encodings, **outputs}


def generate_inpainter_cases():
    rng = np.random.default_rng(0)
    images, _ = make_convolutional_data(2, (20, 20), noise=0.02, random_state=1)
    times = np.arange(300) + 40 * np.arange(3)[:, None]
    signals = np.sin(times / 4) + np.sin(times / 9) + 0.05 * rng.standard_normal(times.shape)
    cases = {
        "images": (images, {}),
        "unrefined": (images, {"refine": False, "alpha": 0.02}),
        "signals": (signals, {}),
        "sensors": (signals.T[None] * [1, 10, 100], {"channel_axis": -1}),
        "table": (rng.standard_normal((80, 2)) @ rng.standard_normal((2, 5)), {}),
        "denoised": (images, {"denoise": True}),
    }
    for name, (truth, parameters) in cases.items():
        X = np.where(rng.random(truth.shape) < 0.3, np.nan, truth)
        model = TensorCSCInpainter(6, **parameters).fit(X)
        yield name, {"model": model, "X": X, "truth": truth, "filled": model.transform(X)}


def generate_completer_cases():
    X, y, _ = make_one_bit_tensor((12, 10, 5), 900, rank=1, random_state=0)
    named = np.char.add(["user", "item", "day"], X.astype(str)).astype(object)
    wide = np.column_stack([X, X[:, 0] * 20 + X[:, 2], X[:, 1]])
    pairs = np.column_stack(np.triu_indices(40, 1))
    same_group = pairs[:, 0] % 3 == pairs[:, 1] % 3
    cases = {
        "symmetric": (pairs, same_group, {}),
        "float_labels": (X + 0.5, y, {}),
        "admm": (X, y, {"solver": "admm", "tube_transform": "dft", "shape": (12, 10, 5)}),
        "factored": (named, np.where(y > 0, "yes", "no"), {"solver": "factored"}),
        "complex": (X, y, {"solver": "factored", "tube_transform": "dft", "alpha": 1.0}),
        "learned": (X, y, {"tube_transform": "learned", "link": "probit", "noise_scale": 2.0}),
        "bounded": (X[:, :2], y, {"max_abs": 1.0, "alpha": 1.0, "fit_intercept": False}),
        "combinations": (wide, y, {"alpha": 1.0, "tube_transform": "dct"}),
    }
    for name, (X, y, parameters) in cases.items():
        model = OneBitTensorCompleter(**parameters).fit(X, y)
        queries = X[:60].copy()
        if "shape" not in parameters:  # One unknown label in each column.
            np.fill_diagonal(queries, "new" if X.dtype == object else 999)
        outputs = {
            "logits": model.decision_function(queries),
            "chances": model.predict_proba(queries),
        }
        yield name, {"model": model, "X": X, "y": y, "asked": queries, **outputs}


if __name__ == "__main__":
    groups = {
        "learners": dict(generate_learner_cases()),
        "inpainters": dict(generate_inpainter_cases()),
        "completers": dict(generate_completer_cases()),
    }
    with gzip.open(sys.argv[1], "wb") as file:
        pickle.dump(groups, file)
