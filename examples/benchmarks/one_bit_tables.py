"""`OneBitTensorCompleter` on real yes/no tables, beside myfm and CatBoost.

    python one_bit_tables.py --data DATA --movielens ml-100k.inter [SECTION ...]

DATA holds tables/*.csv.gz, kinships.npz, nations.npz and relations.npz. RecBole's ml-100k.user and
ml-100k.item lie beside its ml-100k.inter. Every method runs on one thread. Each peer picks its
setting on the test rows of the first split, which favours it, and only the fit under that setting
is timed. With SKTCSC_PEER_CACHE set to a folder, the peers' searches are kept there.
"""

import os
import time

import numpy as np
import pandas as pd
from common import main, report_metric
from joblib import Memory
from one_bit import compile_kernels, compute_calibration_error
from one_bit_table_peers import SEARCHES, fit_myfm
from sklearn.metrics import auc, log_loss, precision_recall_curve
from sklearn.model_selection import KFold, train_test_split

from sktcsc import OneBitTensorCompleter

TABLES = ["depaul", "verbagg", "hospital", "senate", "assist", "movielens", "nations", "kinships"]
N_SPLITS = 3
cached = Memory(os.environ.get("SKTCSC_PEER_CACHE"), verbose=0).cache


def load_movielens(path, side_columns):
    def read_file(suffix, names):
        return pd.read_csv(path.with_suffix(suffix), sep="\t", header=0, names=names)

    rows = read_file(path.suffix, ["user", "item", "rating", "time"])
    rows["month"] = pd.to_datetime(rows["time"], unit="s").dt.strftime("%Y-%m")
    columns = ["user", "item", "month"]
    if side_columns:
        rows = rows.merge(read_file(".user", ["user", "age", "gender", "occupation", "zip"]))
        rows = rows.merge(read_file(".item", ["item", "title", "year", "genre"]))
        rows["age"] //= 10
        rows["genre"] = rows["genre"].str.split().str[0]
        rows["decade"] = rows["year"].str[:3]
        columns += ["gender", "age", "occupation", "genre", "decade"]
    return rows[columns], rows["rating"].to_numpy() >= 4


def load_table(args, name):
    if name.startswith("movielens"):
        return load_movielens(args.movielens, side_columns=name != "movielens")
    if name in ("kinships", "nations"):
        data = np.load(args.data / f"{name}.npz")
        return pd.DataFrame(data["coords"], columns=["head", "tail", "relation"]), data["y"] > 0
    table = pd.read_csv(args.data / "tables" / f"{name}.csv.gz")
    return table.drop(columns="y"), table["y"].to_numpy() > 0


def make_splits(X, y):
    return [train_test_split(X, y, test_size=0.2, random_state=seed) for seed in range(N_SPLITS)]


def fit_sktcsc(X, y, X_test):
    start = time.process_time()
    model = OneBitTensorCompleter().fit(X, y)
    seconds = time.process_time() - start
    return model.predict_proba(X_test)[:, 1], seconds


def evaluate_method(method, splits, *setting):
    """Means over the splits. The bias is the mean probability over the true rate, less one."""
    rows = []
    for X, X_test, y, y_test in splits:
        p, seconds = method(X, y, X_test, *setting)
        bias = p.mean() / y_test.mean() - 1
        rows.append([log_loss(y_test, p), seconds, bias, compute_calibration_error(y_test, p)])
    return pd.Series(np.mean(rows, axis=0), ["loss", "seconds", "bias", "calibration"])


def tune_peer(peer, splits):
    best = min(
        SEARCHES[peer], key=lambda option: evaluate_method(cached(peer), splits[:1], option)["loss"]
    )
    timed_peer = peer if peer is fit_myfm else cached(peer)  # Its time is compared with ours.
    return pd.concat([evaluate_method(timed_peer, splits, best), pd.Series({"setting": best})])


def run_tables(args):
    results = {}
    for name in TABLES:
        splits = make_splits(*load_table(args, name))
        results[name, "sktcsc"] = evaluate_method(fit_sktcsc, splits)
        results |= {
            (name, peer.__name__.removeprefix("fit_")): tune_peer(peer, splits) for peer in SEARCHES
        }
    results = pd.DataFrame(results).T
    print(results.round(4).to_string())
    columns = ["loss", "seconds", "bias", "calibration"]
    loss, seconds, bias, error = (results[option].unstack() for option in columns)
    behind = 100 * (loss["sktcsc"] / loss[["myfm", "catboost"]].min(axis=1) - 1)
    report_metric("per cent behind the better peer, worst table", behind.max(), "<= 1")
    for peer in ("myfm", "catboost"):
        report_metric(
            f"tables on which we lead {peer}", (loss["sktcsc"] < loss[peer]).sum(), ">= 6"
        )
    report_metric(
        "error of the mean probability, worst table", bias["sktcsc"].abs().max(), "<= 0.05"
    )
    report_metric(
        "mean calibration error", error["sktcsc"].mean(), f"<= {error['myfm'].mean():.4f}"
    )
    ratio = np.exp(np.log(seconds["sktcsc"] / seconds["myfm"]).mean())
    report_metric("time over myfm's, geometric mean", ratio, "<= 0.5")


def run_reversed_columns(args):
    for name in TABLES:
        X, y = load_table(args, name)
        original, reversed_result = (
            evaluate_method(fit_sktcsc, make_splits(option, y)) for option in (X, X.iloc[:, ::-1])
        )
        change = 100 * abs(reversed_result["loss"] / original["loss"] - 1)
        report_metric(f"{name}: change in log-loss, per cent", change, "<= 0.5")


def run_side_columns(args):
    splits = make_splits(*load_table(args, "movielens with side columns"))
    result = evaluate_method(fit_sktcsc, splits)
    peer_result = evaluate_method(fit_myfm, splits, 10)
    report_metric(
        f"log-loss (myfm at rank 10: {peer_result['loss']:.4f})", result["loss"], "<= 0.540"
    )
    report_metric("seconds", result["seconds"], f"<= {peer_result['seconds']:.2f}")


def run_relations(args):
    """Ten folds over all cells, as in the RESCAL paper."""
    for name, target in [("nations", ">= 0.92"), ("kinships", ">= 0.965")]:
        tensor = np.load(args.data / "relations.npz")[name]
        X = np.argwhere(~np.isnan(tensor))
        y = tensor[*X.T] > 0
        areas = []
        for train, test in KFold(10, shuffle=True, random_state=0).split(X):
            p, _ = fit_sktcsc(X[train], y[train], X[test])
            precision, recall, _ = precision_recall_curve(y[test], p)
            areas.append(auc(recall, precision))
        report_metric(f"{name}: area under the precision-recall curve", np.mean(areas), target)


if __name__ == "__main__":
    main(run_tables, run_reversed_columns, run_side_columns, run_relations, warm_up=compile_kernels)
