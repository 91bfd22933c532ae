"""The completer across densities, tubes, links and kinds of label."""

from itertools import product

import numpy as np
import pandas as pd
from common import measure_traced_megabytes, report_metric, time_call
from one_bit_peers import fit_pyttb
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from sktcsc import OneBitTensorCompleter
from sktcsc.datasets import make_one_bit_tensor


def run_completer(args):
    """Default fits with their search, compared with one fit of pyttb at rank 10."""
    for solver in ("admm", "factored"):
        X, y, _ = make_one_bit_tensor((8, 8, 3), 300, random_state=0)
        OneBitTensorCompleter(solver=solver).fit(X, y)
    print(f"{'':34}{'auto':>9}     MB   ADMM s  factored s  log-loss  pyttb s  its log-loss")
    shapes = [(300, 250, 4), (70, 60, 72)]
    time_ratios = []
    cells = [
        *product(shapes, [0.01, 0.05, 0.2, 1], ["logistic"]),
        *product(shapes, [0.2], ["probit"]),
    ]
    for shape, observed_fraction, link in cells:
        count = int(observed_fraction * np.prod(shape))
        X, y, _ = make_one_bit_tensor(shape, count + 10_000, link=link, random_state=1)
        X, X_test = np.split(X, [count])
        y, y_test = np.split(y > 0, [count])
        model = OneBitTensorCompleter(shape=shape, link=link)
        memory = measure_traced_megabytes(model.fit, X, y)
        auto_solver = model.solver_
        loss = -model.score(X_test, y_test)
        seconds = {
            solver: time_call(model.set_params(solver=solver).fit, X, y)[0]
            for solver in ("admm", "factored")
        }
        probabilities, pyttb_seconds = fit_pyttb(X, y, shape, 10)
        print(
            f"{f'{shape}, {observed_fraction:.0%}, {link}':34}"
            f"{auto_solver:>9} {memory:6.0f} {seconds['admm']:8.2f} "
            f"{seconds['factored']:11.2f} {loss:9.3f} {pyttb_seconds:8.2f} "
            f"{log_loss(y_test, probabilities[*X_test.T]):13.3f}",
            flush=True,
        )
        time_ratios.append(seconds[auto_solver] / min(seconds.values()))
    report_metric(
        "time of solver='auto' / the better solver's, worst cell", max(time_ratios), "<= 1.5"
    )


def run_predictions(args):
    """Compared with logistic regression on one-hot labels, which fits only the offsets."""
    shape = (2000, 500, 6)
    X, y, _ = make_one_bit_tensor(shape, 300_000, rank=1, random_state=1)
    rows = np.random.default_rng(0).integers(shape, size=(10_000_000, 3))
    names = np.array([f"id-{number}" for number in range(max(shape))], object)
    label_formats = {"integers": np.asarray, "strings": lambda cells: pd.DataFrame(names[cells])}
    print(f"{'':46}        ms      MB  baseline ms")
    for label_format, convert in label_formats.items():
        completer = OneBitTensorCompleter()
        baseline = make_pipeline(OneHotEncoder(), LogisticRegression())
        calls = [("fit", "300,000 rows", (convert(X), y), 1)]
        calls += [("predict_proba", "one row", (convert(rows[:1]),), 20)]
        calls += [("predict_proba", "10,000,000 rows", (convert(rows),), 1)]
        calls += [
            (name, "300,000 rows", calls[0][2][:1], 1) for name in ("predict", "decision_function")
        ]
        calls += [("score", *calls[0][1:])]
        for method, size, arguments, repeats in calls:
            seconds, baseline_seconds = (
                time_call(getattr(model, method), *arguments, repeats=repeats)[0]
                for model in (completer, baseline)
            )
            memory = measure_traced_megabytes(getattr(completer, method), *arguments)
            name = f"{method}, {size} of {label_format}"
            print(
                f"{name:46}{1e3 * seconds:10.2f}{memory:8.0f}{1e3 * baseline_seconds:13.2f}",
                flush=True,
            )
    seconds, _ = time_call(completer.complete)
    memory = measure_traced_megabytes(completer.complete)
    print(f"{'complete, 6,000,000 cells':46}{1e3 * seconds:10.2f}{memory:8.0f}")
