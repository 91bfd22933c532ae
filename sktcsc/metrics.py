"""Metrics that compare an estimate with a known ground truth."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from scipy.special import rel_entr

from sktcsc._csc.atoms import align_atoms, normalize_atoms

__all__ = ["atom_recovery", "bernoulli_kl_divergence"]


def atom_recovery(true_atoms: ArrayLike, learned_atoms: ArrayLike) -> float:
    """The mean correlation of planted atoms with learned ones, up to order, shift and sign.

    Each learned atom matches at most one planted atom. An unmatched planted atom scores zero.

    Parameters
    ----------
    true_atoms : array-like of shape `(n_true, *atom_shape, n_channels)`
        The planted atoms.
    learned_atoms : array-like of shape `(n_learned, *other_shape, n_channels)`
        As in `components_`. Their number and size may differ from the planted ones'.

    Returns
    -------
    float
        From 0 to 1, which means that every planted atom was found.

    Examples
    --------
    >>> from sktcsc.metrics import atom_recovery
    >>> round(atom_recovery([[[1], [2], [0]]], [[[0], [-3], [-6]]]), 6)
    1.0
    """
    true = np.asarray(true_atoms, float)
    learned = np.asarray(learned_atoms, float)
    if not 3 <= true.ndim == learned.ndim or true.shape[-1] != learned.shape[-1]:
        raise ValueError(
            "true_atoms and learned_atoms must have shape (n_atoms, *atom_shape, n_channels), "
            f"with equal numbers of axes and channels; got {true.shape} and {learned.shape}."
        )
    if not (true.size and learned.size and np.isfinite(true).all() and np.isfinite(learned).all()):
        raise ValueError("true_atoms and learned_atoms must be finite and non-empty.")
    similarity = abs(align_atoms(normalize_atoms(true), normalize_atoms(learned))[0])
    matching = linear_sum_assignment(similarity, maximize=True)
    return float(similarity[matching].sum() / len(true))


def bernoulli_kl_divergence(p_true: ArrayLike, p_estimated: ArrayLike) -> float:
    r"""The Kullback-Leibler divergence between two tensors of probabilities, averaged over cells.

    .. math:: \operatorname{mean}\Big[ p \ln\frac{p}{q} + (1 - p) \ln\frac{1 - p}{1 - q} \Big]

    It is the expected log-loss of the estimate minus that of the truth.

    Parameters
    ----------
    p_true : array-like
        The true probabilities, p.
    p_estimated : array-like of the same shape
        The estimated ones, q, as from `OneBitTensorCompleter.complete`.

    Returns
    -------
    float
        The divergence in nats. It is infinite if q is 0 or 1 where p differs from it.

    Examples
    --------
    >>> from sktcsc.metrics import bernoulli_kl_divergence
    >>> round(bernoulli_kl_divergence([[0.5, 1.0]], [[0.5, 0.5]]), 4)
    0.3466
    """
    p = _check_probabilities("p_true", p_true)
    q = _check_probabilities("p_estimated", p_estimated)
    if p.shape != q.shape:
        raise ValueError(
            f"p_true has shape {p.shape} and p_estimated has shape {q.shape}; they must be equal. "
            "Fit with `shape` so that slices with no observation are included."
        )
    return float(np.mean(rel_entr(p, q) + rel_entr(1 - p, 1 - q)))


def _check_probabilities(name: str, values: ArrayLike) -> np.ndarray:
    array = np.ma.filled(np.ma.asarray(values, np.float64), np.nan)
    if array.size == 0 or not np.all((array >= 0) & (array <= 1)):
        raise ValueError(
            f"{name} must contain probabilities in [0, 1], with no missing value. Convert logits "
            "with the link function first."
        )
    return array
