"""Reduction of weighted rows to observation counts, and their split into folds."""

import math
from typing import NamedTuple

import numpy as np

from sktcsc._one_bit.chunked_operations import map_chunks, map_in_threads
from sktcsc._one_bit.entries import Axes, Entries, Grouping, group_rows
from sktcsc._one_bit.inputs.observations import Observations

TARGET_HOLDOUT_COUNT = 4000  # Observations, or equal information if a class is rare.
_OFFSETS_HOLDOUT_FACTOR = 10  # Offsets are cheap to fit, and their many gains need more data.
_MAX_CAPPED_CELLS = 100  # Fitted to planted tables with skewed sampling.
_MIN_ID_FRACTION = 2 / 3  # A column with this many labels per entry holds IDs or raw times.


class Fold(NamedTuple):
    train: np.ndarray  # (2, n_entries): the weights to fit
    rows: np.ndarray  # The entries with something held out.
    test: np.ndarray  # (2, len(rows)): the weights to score
    train_fraction: float  # The fraction of the observations in `train`.
    is_searched: bool  # Otherwise it serves only a model of offsets alone.


class Repeats(NamedTuple):
    """The observation counts that a fold may split between training and hold-out."""

    counts: np.ndarray  # Independent observations in each entry: a row per class, or one for both.
    cells: np.ndarray  # The cell of each entry. Entries that differ only in an ID share one.
    are_copies: bool  # If True, all entries of a cell are held out together.


def sort_axes_by_length(
    labels: np.ndarray, n_labels: tuple[int, ...], positive_weights: np.ndarray
) -> Axes:
    """Return the axes, longest first. Ties are broken by the data, and not by the column order."""

    def get_sort_key(axis: int) -> tuple[int, float]:
        if n_labels.count(n_labels[axis]) == 1:
            return n_labels[axis], 0.0
        return n_labels[axis], float(np.sum(np.bincount(labels[axis], positive_weights) ** 2))

    return tuple(sorted(range(len(labels)), key=get_sort_key, reverse=True))


def reduce_observations(observations: Observations, dtype: type) -> tuple[Entries, Repeats, float]:
    """Merge repeated rows and sort them, so that row and column order do not matter.

    `dtype` is the precision of the solvers.

    Returns
    -------
    entries : Entries
        With weights divided by `observation_weight`.
    repeats : Repeats
    observation_weight : float
        The sample weight of one independent observation.
    """
    schema, (labels, quantiles), is_yes, weights, _ = observations
    n_labels = tuple(map(len, schema.categories))

    def count_class(is_class: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        totals = merged.sum(weights * is_class)
        counts = _convert_to_counts(totals)
        return totals, merged.sum(is_class.astype(np.int32), np.int32) if counts is None else counts

    order = sort_axes_by_length(labels, n_labels, weights * is_yes)
    merged = group_rows(labels, n_labels, order)
    totals, counts = zip(*map_in_threads(count_class, [is_yes, ~is_yes]))
    axes = tuple(
        axis
        for axis in order
        if axis in quantiles or n_labels[axis] < _MIN_ID_FRACTION * len(merged)
    )
    entry_labels = merged.labels[np.argsort(order)]
    cells = Grouping(order, merged.labels, np.arange(len(merged), dtype=np.uint32))
    if 2 <= len(axes) < len(order):
        cells = group_rows(entry_labels, n_labels, axes)
    n_yes, n_no = (cells.sum(per_class, np.float32) for per_class in counts)
    # Independent repeats often have a minority count of 1; copied rows almost never do.
    n_repeats = n_yes + n_no - 1
    minority_counts = np.minimum(n_yes, n_no)
    are_copies = 5 * n_repeats.sum(where=minority_counts == 1) < n_repeats.sum(
        where=minority_counts == 0
    )
    if are_copies:
        counts = (np.ones(len(merged), np.int8),)
        squares = [per_class @ per_class for per_class in map(cells.sum, totals)]
    else:
        squares = [sum(map_chunks(_sum_squared_weights, pair)) for pair in zip(totals, counts)]
    # Kish's design effect: the variance of the gradient at the base rate, over its curvature.
    sums = np.array([per_class.sum() for per_class in totals])
    observation_weight = float(f"{(squares / sums) @ sums[::-1] / sums.sum():.10g}")
    scaled: np.ndarray = np.empty((2, len(merged)), dtype)
    for per_class, row in zip(totals, scaled):
        np.divide(per_class, observation_weight, out=row)
    count_dtype = np.min_scalar_type(max(per_class.max() for per_class in counts))
    repeats = Repeats(np.array(counts, count_dtype), cells.index, bool(are_copies))
    if quantiles:
        representatives = merged.find_representatives()
        quantiles = {axis: values[representatives] for axis, values in quantiles.items()}
    categorical_axes = [axis for axis in order if schema.is_categorical[axis]]
    label_axes = _drop_duplicate_axes(entry_labels, n_labels, categorical_axes)
    total_counts = repeats.counts.sum(axis=0, dtype=np.float32)
    entries = Entries(n_labels, order, entry_labels, scaled, total_counts, label_axes, quantiles)
    return entries, repeats, observation_weight


def make_folds(weights: np.ndarray, repeats: Repeats, seed: int) -> list[Fold]:
    """Return folds that each hold out 10 to 20 %, or none for fewer than ten observations."""
    counts, cells, are_copies = repeats
    n_yes, n_no = weights.sum(axis=1).tolist()
    if counts.sum() < 10:
        return []
    size_ratio = 4 * n_yes * n_no / (n_yes + n_no) / TARGET_HOLDOUT_COUNT
    n_splits = int(np.clip(size_ratio, 5, 10))
    rng = np.random.default_rng(seed)
    remaining_counts = counts
    folds: list[Fold] = []
    if are_copies:
        cell_splits = rng.integers(n_splits, size=cells.max() + 1, dtype=np.int8)[cells]
    for split in range(min(math.ceil(_OFFSETS_HOLDOUT_FACTOR * n_splits / size_ratio), n_splits)):
        if are_copies:
            holdout_counts = counts * (cell_splits == split)
        else:
            holdout_counts = rng.binomial(remaining_counts, 1 / (n_splits - split)).astype(
                counts.dtype
            )
            remaining_counts = remaining_counts - holdout_counts
        rows = np.flatnonzero(holdout_counts.any(axis=0))
        test = weights * np.divide(holdout_counts, counts.clip(1), dtype=weights.dtype)
        if len(rows) and (weights - test).any(axis=1).all():
            is_searched = len(folds) < n_splits / size_ratio
            capped = _cap_weights(test[:, rows])
            folds.append(Fold(weights - test, rows, capped, 1 - 1 / n_splits, is_searched))
    # If only one class is held out, the loss favors unbounded logits.
    return folds if np.all(sum(fold.test.sum(axis=1) for fold in folds)) else []


def _drop_duplicate_axes(labels: np.ndarray, n_labels: tuple[int, ...], axes: list[int]) -> Axes:
    """Return `axes` without those that match an earlier one, as a name does its ID."""

    def are_equivalent(*pair: int) -> bool:
        if n_labels[pair[0]] != n_labels[pair[1]]:
            return False
        sizes = {len(group_rows(labels, n_labels, subset)) for subset in (pair, pair[:1], pair[1:])}
        return len(sizes) == 1

    kept: list[int] = []
    for axis in axes:
        if not any(are_equivalent(other, axis) for other in kept):
            kept.append(axis)
    return tuple(kept)


def _convert_to_counts(totals: np.ndarray) -> np.ndarray | None:
    """Return `totals` in multiples of their greatest common divisor, or None if there is none."""
    values = np.trim_zeros(np.unique(np.concatenate(map_chunks(np.unique, [totals]))))
    divisor = values[0]
    tolerance = 1e-8 * values[-1]
    while divisor > 10 * tolerance:
        remainders = np.abs(values - divisor * np.round(values / divisor))
        if remainders.max() <= min(tolerance, 1e-4 * divisor):
            return np.concatenate(map_chunks(_round_quotients, [totals], divisor))
        divisor = remainders.max()
    return None


def _round_quotients(totals: np.ndarray, divisor: float) -> np.ndarray:
    return np.round(totals / divisor).astype(np.int32)


def _sum_squared_weights(totals: np.ndarray, counts: np.ndarray) -> float:
    """Return the sum of squared observation weights, assumed equal within an entry."""
    return float(totals @ (totals / np.maximum(counts, 1)))


def _cap_weights(weights: np.ndarray) -> np.ndarray:
    """Cap the largest cell weights, which would dominate the loss under skewed sampling."""
    rank = min(weights.shape[1] // 10, _MAX_CAPPED_CELLS)
    totals = weights.sum(axis=0, dtype=np.float64)
    cap = max(
        np.sort(totals)[-1 - rank],
        *(per_class[per_class > 0].min(initial=np.inf) for per_class in weights if per_class.any()),
    )
    return weights * np.minimum(cap / totals, 1)
