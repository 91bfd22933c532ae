"""Significance tests that distinguish the rows of a table from those of an image.

The main null hypothesis is that the rows form consecutive segments, such as the classes of a sorted
table, and are in random order within each segment.

References
----------
B. Jackson et al., "An algorithm for optimal partitioning of data on an interval", IEEE Signal
Processing Letters 12(2), 2005.
N. Mantel, "The detection of disease clustering and a generalized regression approach", Cancer
Research 27(2), 1967.
G. J. Szekely and M. L. Rizzo, "Partial distance correlation with methods for dissimilarities",
Annals of Statistics 42(6), 2014: U-centring.
"""

from itertools import pairwise

import numpy as np
from scipy.linalg import toeplitz
from scipy.ndimage import uniform_filter1d
from scipy.stats import rankdata

_MAX_Z_SCORE = 3.5
_MIN_SEGMENT_ROWS = 8
# Both were tuned on noisy and masked photos, and on shuffled and sorted tables.
_NEIGHBOUR_RADIUS = 3  # In rows and columns, if no entry is missing.
_SEGMENT_PENALTY = 1.5


def has_independent_rows(values: np.ndarray) -> bool:
    """Return whether nearby rows are no more similar than random pairs from the same segment.

    `values` has shape (n_rows, n_columns), with NaN for missing entries. The result is False if
    too few rows are observed to run the test, or if most rows repeat the previous one.
    """
    values = values[~np.isnan(values).all(axis=1)]
    if len(values) < _MIN_SEGMENT_ROWS:
        return False
    ranks = _compute_centred_ranks(values)
    if (ranks[1:] == ranks[:-1]).all(axis=1).mean() > 0.5:  # As in a drawing.
        return False
    radius = round(_NEIGHBOUR_RADIUS / np.sqrt(np.isfinite(values).mean()))
    # Averaging adjacent columns suppresses an image's noise, and adds no dependence between rows.
    smoothed = uniform_filter1d(ranks, 2 * radius + 1, axis=1, mode="constant")
    statistic = 0.0
    variance = 0.0
    for start, stop in pairwise(_find_segment_bounds(ranks)):
        row_count = stop - start
        rows = smoothed[start:stop]
        similarity = _apply_u_centring(rows @ rows.T)
        proximity = _apply_u_centring(toeplitz(np.maximum(radius + 1 - np.arange(row_count), 0)))
        # Over all permutations of the rows, Mantel's statistic has zero mean and this variance.
        statistic += np.sum(similarity * proximity)
        variance += 2 * np.sum(similarity**2) * np.sum(proximity**2) / (row_count * (row_count - 3))
    return bool(statistic < _MAX_Z_SCORE * np.sqrt(variance))


def resembles_noisy_image(values: np.ndarray) -> bool:
    """Return whether `values` may be an image whose noise masks the similarity of its rows.

    Such an image has a positive mean, and its pixels differ as much from their horizontal as from
    their vertical neighbours. The columns of a table differ in their distributions, or correlate.
    """
    masked = np.ma.masked_invalid(values.astype(float))
    horizontal = abs(np.ma.diff(masked, axis=1))
    vertical = abs(np.ma.diff(masked[:, 1:], axis=0))
    # Under white noise, the standard error of each log ratio is about 1 / sqrt(count).
    log_ratios = np.ma.log(horizontal.mean(axis=0) / vertical.mean(axis=0))
    z_scores = abs(log_ratios) * np.sqrt(np.ma.count(horizontal, axis=0))
    is_positive = masked.mean() * np.sqrt(masked.count()) > _MAX_Z_SCORE * masked.std()
    return bool(is_positive and (z_scores < 2).filled(False).mean() > 0.75)


def _compute_centred_ranks(values: np.ndarray) -> np.ndarray:
    """Return the ranks within each column, scaled to (-1/2, 1/2), and zero where missing."""
    ranks = rankdata(values, axis=0, nan_policy="omit")
    observed_counts = np.count_nonzero(~np.isnan(values), axis=0)
    return np.nan_to_num(ranks / (observed_counts + 1) - 0.5)


def _find_segment_bounds(rows: np.ndarray) -> list[int]:
    """Split `rows` where their mean changes, by penalized least squares."""
    gram = rows @ rows.T
    # A split of independent rows gains their variance on average. The penalty adds a multiple of
    # that gain's standard deviation. Differences make both estimates insensitive to true changes.
    row_variance = np.sum(np.diff(rows, axis=0) ** 2) / (2 * len(rows) - 2)
    gain_std = np.std(gram.diagonal(1)[1:] - gram.diagonal(2))
    penalty = row_variance + _SEGMENT_PENALTY * gain_std * np.log(len(rows))

    sums = np.pad(gram.cumsum(axis=0).cumsum(axis=1), (1, 0))
    best_gains = np.r_[0, np.full(len(rows), -np.inf)]
    best_starts = np.zeros(len(rows) + 1, int)
    for stop in range(_MIN_SEGMENT_ROWS, len(rows) + 1):
        starts = np.arange(stop - _MIN_SEGMENT_ROWS + 1)
        squared_norms = sums[stop, stop] - 2 * sums[stop, starts] + sums[starts, starts]
        gains = best_gains[starts] + squared_norms / (stop - starts) - penalty
        best_starts[stop] = gains.argmax()
        best_gains[stop] = gains.max()
    bounds = [len(rows)]
    while bounds[-1]:
        bounds.append(int(best_starts[bounds[-1]]))
    return bounds[::-1]


def _apply_u_centring(matrix: np.ndarray) -> np.ndarray:
    """Project a symmetric matrix onto those whose diagonal and row sums are zero."""
    size = len(matrix)
    row_sums = matrix.sum(axis=1) - matrix.diagonal()
    offsets = (row_sums - row_sums.sum() / (2 * size - 2)) / (size - 2)
    centred = matrix - offsets - offsets[:, None]
    np.fill_diagonal(centred, 0)
    return centred
