"""Accuracy, speed and scale of `OneBitTensorCompleter`, each figure beside its target.

    python one_bit.py --data DATA --movielens ml-100k.inter [SECTION ...]

DATA holds kinships.npz and nations.npz. The MovieLens-100k file has the columns user, item, rating
and time, as in u.data or RecBole's ml-100k.inter. The section "pyttb" needs that package. Every
method runs on one thread, except in "two_jobs". Both sides of a comparison are timed in processor
seconds, and neither gets the best of several runs.
"""

import resource
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from common import main, measure_cpu_seconds, measure_time_and_memory, report_metric, time_call
from one_bit_peers import fit_pyttb, fit_textbook_admm
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score
from threadpoolctl import threadpool_limits

from sktcsc import OneBitTensorCompleter
from sktcsc.datasets import make_one_bit_tensor

N_SPLITS = 5
N_STARTS = 5
TIME_BINS = 4


def split_rows(X, y, n_test, seed):
    test, train = np.split(np.random.default_rng(seed).permutation(len(y)), [n_test])
    return X[train], y[train], X[test], y[test]


def split_relational_data(args, name, seed):
    data = np.load(args.data / f"{name}.npz")
    return split_rows(data["coords"], data["y"] > 0, len(data["y"]) // 5, seed)


def compute_calibration_error(y, p):
    bins = np.array_split(np.argsort(p), 10)
    return sum(abs(y[rows].sum() - p[rows].sum()) for rows in bins) / len(y)


def evaluate_splits(name, splits, targets):
    """Fit with default settings on each split, and report the means."""
    metrics = {
        "log-loss": log_loss,
        "average precision": average_precision_score,
        "ROC AUC": roc_auc_score,
        "accuracy": lambda y, p: np.mean((p > 0.5) == y),
    }
    results = []
    seconds = []
    selections = []
    for X, y, X_test, y_test in splits:
        model = OneBitTensorCompleter()
        seconds.append(time_call(model.fit, X, y)[0])
        results.append((y_test, model.predict_proba(X_test)[:, 1]))
        selections.append(f"{model.tube_transform_} {model.alpha_:.2f}")
    print(f"{name}: {model.solver_}; {', '.join(selections)}")
    for metric, target in targets.items():
        scores = [metrics[metric](*result) for result in results]
        error = np.std(scores, ddof=1) / np.sqrt(len(scores))
        report_metric(f"{metric} (standard error {error:.4f})", np.mean(scores), target)
    pooled = map(np.concatenate, zip(*results))
    report_metric("expected calibration error", compute_calibration_error(*pooled), "<= 0.02")
    report_metric("seconds per default fit", np.median(seconds))


def run_relational(args):
    for name, targets in [
        ("kinships", {"log-loss": "<= 0.037", "average precision": ">= 0.92"}),
        ("nations", {"log-loss": "<= 0.25", "ROC AUC": ">= 0.92"}),
    ]:
        evaluate_splits(
            name, (split_relational_data(args, name, seed) for seed in range(N_SPLITS)), targets
        )


def read_ratings(args):
    table = np.genfromtxt(args.movielens)
    return table[~np.isnan(table[:, 0])].T  # A header reads as NaN.


def make_dense_problem():
    """A 200 x 200 x 30 tensor of tubal rank 3, of which 30 % is observed."""
    _, _, logits = make_one_bit_tensor((200, 200, 30), 1, rank=3, random_state=0)
    rng = np.random.default_rng(0)
    observed = rng.random(logits.shape) < 0.3
    return np.argwhere(observed), (rng.random(logits.shape) < expit(logits))[observed]


def make_sparse_problem(shape, n_observations, varying=True):
    """Rank 3. Returns the observations, and 50,000 more to test on."""
    rng = np.random.default_rng(0)
    left = rng.normal(size=(shape[0], 3))
    right = rng.normal(size=(shape[1], 3))
    phases = np.arange(shape[2])[:, None] / (2 * shape[2]) + rng.random(3)
    tubes = 1 + varying * 0.7 * np.cos(2 * np.pi * phases)
    X = rng.integers(shape, size=(n_observations + 50_000, 3))
    logits = (left[X[:, 0]] * right[X[:, 1]] * tubes[X[:, 2]]).sum(axis=1)
    y = rng.random(len(X)) < expit(2.5 * logits / logits.std())
    return X[50_000:], y[50_000:], X[:50_000], y[:50_000]


def run_movielens(args):
    users, items, ratings, times = read_ratings(args)
    periods = (times - times.min()) * TIME_BINS // (np.ptp(times) + 1)
    X = np.column_stack([users, items, periods]).astype(int)
    y = ratings > ratings.mean()
    for name, n_axes in [("MovieLens as a matrix", 2), (f"MovieLens in {TIME_BINS} periods", 3)]:
        splits = (split_rows(X[:, :n_axes], y, 5000, seed) for seed in range(N_SPLITS))
        evaluate_splits(name, splits, {"accuracy": ">= 0.73", "log-loss": "<= 0.54"})


def run_textbook(args):
    """Both run for just the iterations that they need. Ours is timed with its input checks."""
    for name, (X, y), alpha in [  # Each alpha is near the best by held-out likelihood.
        ("kinships", split_relational_data(args, "kinships", 0)[:2], 0.15),
        ("planted 200 x 200 x 30, tubal rank 3, 30 % observed", make_dense_problem(), 3.15),
    ]:
        shape = tuple(X.max(axis=0) + 1)
        model = OneBitTensorCompleter(alpha, shape=shape, tube_transform="dft", fit_intercept=False)
        target_value = model.set_params(tol=1e-7).fit(X, y).objective_history_.min() * (1 + 1e-3)
        history = model.set_params(tol=1e-5).fit(X, y).objective_history_
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            sktcsc_seconds = measure_cpu_seconds(
                model.set_params(max_iter=np.argmax(history <= target_value) + 1).fit, X, y
            )
        assert model.objective_history_[-1] <= target_value

        best_rho = None
        iterations, peer_seconds = (40, np.inf)
        for rho in alpha * np.array([0.021, 0.03, 0.015, 0.042, 0.0105]):
            if result := fit_textbook_admm(X, y, shape, alpha, rho, target_value, iterations - 1):
                best_rho = rho
                iterations, peer_seconds = result
        print(f"{name}: one alpha, to 1e-3 of the optimum")
        report_metric(
            f"seconds, ours ({model.solver_}, {model.n_iter_} iterations)", sktcsc_seconds
        )
        report_metric(
            f"seconds, textbook (rho = {best_rho / alpha:.3g} alpha, {iterations} iterations)",
            peer_seconds,
        )
        report_metric("speed-up", peer_seconds / sktcsc_seconds, ">= 10")


def run_pyttb(args):
    """The goal is pyttb's best test loss over all ranks and starts. Only that one run is timed.

    Beside our default fit, pyttb is charged the mean time of one start at each of three ranks.
    """
    for name in ["kinships", "nations"]:
        X, y, X_test, y_test = split_relational_data(args, name, 0)
        shape = tuple(X.max(axis=0) + 1)
        print(f"{name} beside pyttb, first split")
        losses = {}
        seconds = {}
        for rank in (5, 10, 20, 40):
            runs = [fit_pyttb(X, y, shape, rank, seed) for seed in range(N_STARTS)]
            losses[rank] = [log_loss(y_test, output[tuple(X_test.T)]) for output, _ in runs]
            seconds[rank] = [output for _, output in runs]
            description = (
                f"rank {rank} (worst {max(losses[rank]):.4f}; {np.mean(seconds[rank]):.2f} s each)"
            )
            report_metric(f"best log-loss of {N_STARTS} starts, {description}", min(losses[rank]))
        model = OneBitTensorCompleter()
        sktcsc_seconds = measure_cpu_seconds(model.fit, X, y)
        report_metric(
            f"log-loss, our default fit ({sktcsc_seconds:.2f} s)", -model.score(X_test, y_test)
        )
        search = sum(np.mean(seconds[rank]) for rank in (10, 20, 40))
        report_metric(
            "pyttb's ranks 10, 20 and 40 over our default fit, in time",
            search / sktcsc_seconds,
            ">= 1",
        )
        if name == "kinships":
            best_loss, peer_seconds = min(
                run for rank in losses for run in zip(losses[rank], seconds[rank])
            )
            plain = OneBitTensorCompleter(tube_transform="dft", fit_intercept=False).fit(X, y)
            sktcsc_seconds = time_fit_to_loss(plain.alpha_, X, y, X_test, y_test, best_loss)
            report_metric(
                f"speed-up of one alpha ({sktcsc_seconds:.2f} s, pyttb {peer_seconds:.2f} s)",
                peer_seconds / sktcsc_seconds,
                ">= 3",
            )


def time_fit_to_loss(alpha, X, y, X_test, y_test, target_value):
    """Time a fit under the paper's transform, with just the iterations that reach `goal`."""
    model = OneBitTensorCompleter(alpha, tube_transform="dft")
    model.set_params(callback=lambda fitted: -fitted.score(X_test, y_test) <= target_value).fit(
        X, y
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        seconds = measure_cpu_seconds(
            model.set_params(callback=None, max_iter=model.n_iter_).fit, X, y
        )
    return seconds if -model.score(X_test, y_test) <= target_value else np.inf


def fit_planted(shape, n_observations, varying):
    """Seconds, megabytes added, the process's peak, and the gain in log-loss over offsets alone."""
    threadpool_limits(1)
    compile_kernels()
    X, y, X_test, y_test = make_sparse_problem(shape, n_observations, varying)
    seconds, megabytes, model = measure_time_and_memory(OneBitTensorCompleter().fit, X, y)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    offsets_alone = OneBitTensorCompleter(1e6, tube_transform="dct").fit(X, y)
    gain = model.score(X_test, y_test) - offsets_alone.score(X_test, y_test)
    return seconds, megabytes, peak / 1e6, gain


def run_scale(args, varying=True):
    print(f"Planted rank 3, {'slowly varying' if varying else 'constant'} along the tube")
    results = []
    for shape, count in [((5000, 1000, 12), 500_000), ((50_000, 10_000, 12), 5_000_000)]:
        with ProcessPoolExecutor(1, get_context("spawn")) as executor:  # For its own peak memory.
            results.append(executor.submit(fit_planted, shape, count, varying).result())
        report_metric(f"seconds, {count:,} observations in {shape}", results[-1][0])
    (small_seconds, small_megabytes, *_), (seconds, megabytes, gigabytes, gain) = results
    report_metric("peak memory of the process, GB", gigabytes, "<= 4")
    report_metric("log-loss below offsets alone", gain, ">= 0.1")
    report_metric("time for ten times the observations", seconds / small_seconds, "<= 12")
    report_metric("memory for ten times the observations", megabytes / small_megabytes, "<= 12")


def run_scale_constant(args):
    run_scale(args, varying=False)


def run_two_jobs(args):
    """By the wall clock, so the machine must be idle. Each side takes the better of two runs."""
    users, items, ratings, times = read_ratings(args)
    months = times.astype("datetime64[s]").astype("datetime64[M]").astype(int)
    million = make_sparse_problem((10_000, 2000, 12), 1_000_000)[:2]
    paper = {"alpha": 3.15, "tube_transform": "dft", "fit_intercept": False}
    for name, data, parameters in [
        (
            "MovieLens by month",
            (np.column_stack([users, items, months]).astype(int), ratings >= 4),
            {},
        ),
        ("kinships", split_relational_data(args, "kinships", 0)[:2], {}),
        ("a million planted", million, {}),
        ("a million planted, one alpha", million, {"alpha": 4.0, "tube_transform": "dct"}),
        ("planted 200 x 200 x 30, one alpha", make_dense_problem(), paper),
    ]:
        models = [OneBitTensorCompleter(n_jobs=n, **parameters) for n in (1, 2)]
        serial_seconds, parallel_seconds = (
            time_call(model.fit, *data, repeats=2)[0] for model in models
        )
        assert np.array_equal(*(model.decision_function(data[0]) for model in models))
        report_metric(
            f"{name} ({models[0].solver_}, {serial_seconds:.2f} s)",
            serial_seconds / parallel_seconds,
            ">= 1.7",
        )


def compile_kernels():
    X, y, _ = make_one_bit_tensor((8, 8, 3), 300, random_state=0)
    for solver in ["admm", "factored"]:
        OneBitTensorCompleter(solver=solver).fit(X, y)


if __name__ == "__main__":
    sections = (
        run_relational,
        run_movielens,
        run_textbook,
        run_pyttb,
        run_scale,
        run_scale_constant,
        run_two_jobs,
    )
    main(*sections, warm_up=compile_kernels)
