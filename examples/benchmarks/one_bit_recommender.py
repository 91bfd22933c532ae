"""`OneBitTensorCompleter` on known facts, measurements and new labels, beside its targets.

    python one_bit_recommender.py --data DATA [SECTION ...]

DATA holds tables/*.csv.gz. In a table of facts, the column "part" names the published split.
"""

import resource

import numpy as np
import pandas as pd
from common import main, report_metric, time_call
from scipy.sparse import coo_array
from sklearn import clone
from sklearn.model_selection import GroupShuffleSplit, train_test_split

from sktcsc import OneBitTensorCompleter

TOP_K = 20


def load_table(args, name):
    return pd.read_csv(args.data / "tables" / f"{name}.csv.gz")


def split_facts(table):
    return (table[table["part"] == name].drop(columns="part") for name in ("train", "test"))


def compute_ndcg(model, test):
    """Mean NDCG@20 over the users of `test`. Items that the model lacks count as missed."""
    relevant = test.groupby("user")["item"].agg(set)
    items, _ = model.recommend_labels(relevant.index, "item", TOP_K)
    discounts = 1 / np.log2(np.arange(TOP_K) + 2)
    hits = np.array([np.isin(row, list(expected)) for row, expected in zip(items, relevant)])
    return np.mean(hits @ discounts / discounts.cumsum()[relevant.map(len).clip(upper=TOP_K) - 1])


def compute_mrr(model, test, all_facts):
    """Filtered mean reciprocal rank of each test fact's head and tail among all entities."""
    entities = np.union1d(all_facts["head"], all_facts["tail"])
    known = pd.MultiIndex.from_frame(all_facts)
    ranks = []
    for column in ("head", "tail"):
        rows = test.loc[test.index.repeat(len(entities))]
        rows[column] = np.tile(entities, len(test))
        scores = model.decision_function(rows).reshape(len(test), -1)
        is_candidate = ~pd.MultiIndex.from_frame(rows).isin(known).reshape(scores.shape)
        true_scores = model.decision_function(test)[:, None]
        is_above = (scores > true_scores) + (scores == true_scores) / 2
        ranks.append(1 + is_above.sum(axis=1, where=is_candidate))
    return np.mean(1 / np.concatenate(ranks))


def run_ranking(args):
    model = OneBitTensorCompleter(unobserved="no")
    train, test = split_facts(load_table(args, "lastfm"))
    seconds, _ = time_call(model.fit, train)
    report_metric(f"lastfm, NDCG@20 ({seconds:.1f} s)", compute_ndcg(model, test), ">= 0.225")
    for name, target in [("codex_s", ">= 0.475"), ("kinships", ">= 0.93")]:
        table = load_table(args, name)
        train, test = split_facts(table)
        seconds, _ = time_call(model.fit, train)
        mrr = compute_mrr(model, test, table.drop(columns="part"))
        report_metric(f"{name}, MRR ({seconds:.1f} s)", mrr, target)


def run_tables(args):
    """Log-loss on a fifth of the rows or, for davis, of the drugs."""
    for name, target in [("flights", "<= 0.448"), ("amazon", "<= 0.138"), ("davis", "<= 0.313")]:
        table = load_table(args, name)
        train, test = train_test_split(table, test_size=0.2, random_state=0)
        if name == "davis":
            splitter = GroupShuffleSplit(1, test_size=0.2, random_state=0)
            train, test = map(table.take, next(splitter.split(table, groups=table["drug"])))
        seconds, model = time_call(OneBitTensorCompleter().fit, train.drop(columns="y"), train["y"])
        loss = -model.score(test.drop(columns="y"), test["y"])
        report_metric(f"{name}, log-loss ({seconds:.1f} s)", loss, target)


def run_partial_fit(args):
    """Add 100 random users, and compare with a refit on their test rows."""
    rng = np.random.default_rng(args.seed)
    train, test = split_facts(load_table(args, "lastfm"))
    users = rng.choice(np.intersect1d(train["user"], test["user"]), 100, replace=False)
    is_new = train["user"].isin(users)
    model = OneBitTensorCompleter(unobserved="no").fit(train[~is_new])
    update_seconds, _ = time_call(model.partial_fit, train[is_new])
    fit_seconds, refit = time_call(clone(model).fit, train)
    test = test[test["user"].isin(users)]
    ratio = compute_ndcg(model, test) / compute_ndcg(refit, test)
    report_metric("lastfm, NDCG@20 over a refit's", ratio, ">= 0.98")
    report_metric("lastfm, time over a refit's", update_seconds / fit_seconds, "<= 0.1")

    X = load_table(args, "insteval")
    X, X_test, y, y_test = train_test_split(X, X.pop("y"), test_size=0.2, random_state=0)
    users = rng.choice(X["s"].unique(), 100, replace=False)
    is_new = X["s"].isin(users)
    model = OneBitTensorCompleter().fit(X[~is_new], y[~is_new])
    update_seconds, _ = time_call(model.partial_fit, X[is_new], y[is_new])
    fit_seconds, refit = time_call(clone(model).fit, X, y)
    test = X_test[X_test["s"].isin(users)], y_test[X_test["s"].isin(users)]
    ratio = model.score(*test) / refit.score(*test)
    report_metric("insteval, log-loss over a refit's", ratio, "<= 1.02")
    report_metric("insteval, time over a refit's", update_seconds / fit_seconds, "<= 0.1")


def run_scale(args):
    """Ten million facts. Four in five come from the user's own one of 50 genres."""
    rng = np.random.default_rng(args.seed)
    n_facts = 10_000_000
    users = rng.integers(1_000_000, size=n_facts, dtype=np.int32)
    genres = np.where(rng.random(n_facts) < 0.8, users % 50, rng.integers(50, size=n_facts))
    items = (genres + 50 * (2000 * rng.random(n_facts) ** 2).astype(int)).astype(np.int32)
    facts = coo_array((np.ones(n_facts, bool), (users, items)), (1_000_000, 100_000))
    del genres
    seconds, model = time_call(OneBitTensorCompleter(unobserved="no").fit, facts)
    report_metric("seconds", seconds, "<= 300")
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    report_metric("peak memory of the process, GB", gigabytes, "<= 4")
    labels, _ = model.recommend_labels(np.arange(50), 1)
    report_metric("recommendations in the user's genre", np.mean(np.arange(50) == labels.T % 50))


def compile_kernels():
    rng = np.random.default_rng(0)
    X = rng.integers((200, 200, 3), size=(3000, 3))
    for columns in (X, X[:, :2]):
        OneBitTensorCompleter(unobserved="no").fit(columns).partial_fit(columns[:5] + 1)
    X = np.c_[X % 20, rng.random(3000)]
    y = X[:, 0] * X[:, 1] % 2 + X[:, 3] > rng.logistic(size=3000)
    OneBitTensorCompleter().fit(X, y).partial_fit(X + 1, y)


if __name__ == "__main__":
    main(run_ranking, run_tables, run_partial_fit, run_scale, warm_up=compile_kernels)
