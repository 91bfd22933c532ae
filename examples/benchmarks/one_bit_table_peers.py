"""What `one_bit_tables.py` compares with: myfm's factorisation machines, and CatBoost.

Each function fits on labels, and returns the probability of "yes" for the test rows and the
processor seconds of the fit.
"""

import contextlib
import io
import time

import numpy as np
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import OneHotEncoder


def fit_myfm(X, y, X_test, rank):
    """200 Gibbs sweeps, with a prior of its own for each column."""
    from myfm import MyFMClassifier

    encoder = OneHotEncoder(handle_unknown="ignore").fit(X)
    rows = encoder.transform(X)
    groups = list(map(len, encoder.categories_))
    start = time.process_time()
    with contextlib.redirect_stderr(io.StringIO()):  # Its progress bar.
        model = MyFMClassifier(rank).fit(rows, y, n_iter=200, group_shapes=groups)
    seconds = time.process_time() - start
    return model.predict_proba(encoder.transform(X_test)), seconds


def fit_catboost(X, y, X_test, depth):
    """Up to 500 trees, stopped early on a tenth of the rows."""
    from catboost import CatBoostClassifier

    X, X_stop, y, y_stop = train_test_split(X.astype(str), y, test_size=0.1, random_state=0)
    model = CatBoostClassifier(
        500, 0.12, depth, thread_count=1, verbose=0, allow_writing_files=False, random_seed=0
    )
    start = time.process_time()
    columns = np.arange(X.shape[1])
    model.fit(X, y, cat_features=columns, eval_set=(X_stop, y_stop), early_stopping_rounds=30)
    seconds = time.process_time() - start
    return model.predict_proba(X_test.astype(str))[:, 1], seconds


SEARCHES = {fit_myfm: (4, 10, 24), fit_catboost: (4, 7)}
