"""Inexpensive tests that select the terms to fit."""

import math
from collections.abc import Callable
from functools import partial
from itertools import combinations, islice

import numpy as np

from sktcsc._one_bit.chunked_operations import map_in_threads
from sktcsc._one_bit.entries import MIN_COUNT_PER_LABEL, Axes, Entries
from sktcsc._one_bit.factored.spectrum import estimate_spectral_norm
from sktcsc._one_bit.terms.offsets import OffsetPrior
from sktcsc._one_bit.terms.term import Term

MIN_EVIDENCE = 1.05  # Noise alone gives 1, to within a few per cent.
MAX_TERMS = 12  # Of columns whose pairs are screened, and of terms that are fitted at once.
_MIN_DENSITY = 0.1


def find_recurring_axes(entries: Entries) -> list[int]:
    """Return the axes whose labels vary and recur enough to interact, longest first."""
    max_label_count = entries.weights.sum() / MIN_COUNT_PER_LABEL
    groupings = entries.get_groupings([(axis,) for axis in entries.label_axes])
    return [grouping.axes[0] for grouping in groupings if 1 < len(grouping) <= max_label_count]


def find_crossed_pairs(entries: Entries) -> list[Axes]:
    """Return the pairs of recurring axes in which neither determines the other."""
    axes = find_recurring_axes(entries)[:MAX_TERMS]
    pairs: list[Axes] = sorted(combinations(axes, 2), key=lambda pair: axes.index(pair[1]))
    groupings = entries.get_groupings(pairs)
    return [grouping.axes for grouping in groupings if are_crossed(entries, *grouping.axes)]


def screen_pairs(
    entries: Entries, prior: OffsetPrior, compute_pair_evidence: Callable[[Axes], float]
) -> list[Axes]:
    """Return the pairs that may have a low-rank pattern, the largest matrix first."""
    if len(entries.order) == 2:
        return []
    offset_axes = {grouping.axes for grouping in prior.groupings if not grouping.basis}

    def is_promising(pair: Axes) -> bool:
        # Offsets suggest a weak low-rank pattern, which only a dense matrix can reveal.
        is_suggested = pair in offset_axes and is_dense(entries, pair)
        return is_suggested or compute_pair_evidence(pair) > MIN_EVIDENCE

    pairs = [pair for pair in find_crossed_pairs(entries) if is_estimable(entries, pair)]
    pairs.sort(key=partial(count_matrix_cells, entries), reverse=True)
    return list(islice(filter(is_promising, pairs), MAX_TERMS))


def are_crossed(entries: Entries, *axes: int) -> bool:
    """Return whether no single one of `axes` determines all the others."""
    n_cells = len(entries.get_grouping(entries.sort_axes(axes)))
    return all(n_cells > len(entries.get_grouping((axis,))) for axis in axes)


def is_dense(entries: Entries, pair: Axes) -> bool:
    """Return whether much of the matrix over `pair` is observed."""
    return len(entries.get_grouping(pair)) > _MIN_DENSITY * count_matrix_cells(entries, pair)


def is_estimable(entries: Entries, axes: Axes) -> bool:
    """Return whether enough cells are observed to fit a low-rank term over `axes`."""
    pair = axes[:2]
    n_labels = sum(len(entries.get_grouping((axis,))) for axis in pair)
    n_pairs = len(entries.get_grouping(pair))
    if not set(axes) <= set(entries.label_axes):
        return False
    if n_pairs < MIN_COUNT_PER_LABEL * n_labels and not is_dense(entries, pair):
        return False
    # A tubal rank of 1 already has `n_labels` parameters in each slice.
    return 2 * len(entries) >= n_labels * len(entries.get_grouping(axes[2:]))


def count_matrix_cells(entries: Entries, axes: Axes) -> int:
    return math.prod(entries.n_labels[axis] for axis in axes[:2])


def estimate_noise_norm(term: Term, magnitudes: np.ndarray, seed: int) -> float:
    """Return the spectral norm of a gradient with these `magnitudes` and random signs."""
    rng = np.random.default_rng(seed)
    signs = np.empty(len(magnitudes), np.int8)
    # Drawn per entry, so that the order of the axes does not matter.
    signs[term.grouping.index] = (
        2 * rng.integers(2, size=len(term.grouping.index), dtype=np.int8) - 1
    )
    return max(estimate_spectral_norm(term, magnitudes * signs, seed), 1e-12)


def compute_evidence(term: Term, gradient: np.ndarray, seed: int) -> float:
    """Return the gradient's spectral norm over that of noise: about 1 if it has no structure."""
    at_cells = term.compute_gradient(gradient)
    tasks = [
        partial(estimate_noise_norm, term, np.abs(at_cells)),
        partial(estimate_spectral_norm, term, at_cells),
    ]
    noise_norm, norm = map_in_threads(lambda estimate: estimate(seed), tasks)
    return norm / noise_norm
