"""What `one_bit.py` compares with: a textbook ADMM, and pyttb's Bernoulli CP."""

import logging
import time
import warnings

import numpy as np
from scipy.special import expit


def fit_textbook_admm(X, y, shape, alpha, rho, target_value, max_iter):
    """The paper's model in float64, with a full SVD of every Fourier slice.

    Returns the iterations and the processor seconds until the objective is at most `goal`, or
    None. The objective itself is computed off the clock.
    """
    cells = tuple(X.T)
    y = y.astype(float)
    low_rank = np.zeros(shape)
    dual = np.zeros(shape)
    values = np.zeros(len(y))
    seconds = 0.0
    for iteration in range(1, max_iter + 1):
        start = time.process_time()
        fitted = low_rank - dual
        target = fitted[cells]
        for _ in range(20):  # Newton's method, from the last iteration's values.
            p = expit(values)
            step = (p - y + rho * (values - target)) / (p * (1 - p) + rho)
            values -= step.clip(-2, 2)
            if np.abs(step).max() < 1e-2:
                break
        fitted[cells] = values
        slices = np.fft.fft(fitted + dual, norm="ortho").transpose(2, 0, 1)
        u, singular_values, vh = np.linalg.svd(slices, full_matrices=False)
        singular_values = np.maximum(singular_values - alpha / rho, 0)
        slices = (u * singular_values[:, None]) @ vh
        low_rank = np.fft.ifft(slices.transpose(1, 2, 0), norm="ortho").real
        dual += fitted - low_rank
        seconds += time.process_time() - start

        loss = np.logaddexp(0, (1 - 2 * y) * low_rank[cells]).sum()
        if loss + alpha * singular_values.sum() <= target_value:
            return iteration, seconds
    return None


def fit_pyttb(X, y, shape, rank, seed=0):
    """Fit Bernoulli CP by L-BFGS-B. Returns the dense probabilities and the processor seconds.

    Stopping at 100 iterations favours pyttb twice: its default of 1,000 is slower, and overfits.
    """
    import pyttb
    from pyttb.gcp.handles import Objectives
    from pyttb.gcp.optimizers import LBFGSB

    data = np.zeros(shape, order="F")
    observed = np.zeros(shape, order="F")
    data[tuple(X.T)] = y
    observed[tuple(X.T)] = 1
    np.random.seed(seed)  # noqa: NPY002 (pyttb draws its start from the global stream)
    logging.disable(logging.WARNING)  # pyttb logs a line for each evaluation.
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        model, _, _ = pyttb.gcp_opt(
            pyttb.tensor(data),
            rank,
            Objectives.BERNOULLI_LOGIT,
            LBFGSB(maxiter=100),
            mask=pyttb.tensor(observed),
            printitn=0,
        )
    seconds = time.process_time() - start
    return expit(model.full().data), seconds
