"""Forward selection of the offsets and smooth effects, by their evidence.

Each round tests candidates against the current residuals, adds the significant ones, and estimates
all variances by empirical Bayes. The next round's candidates extend the effects just added.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np

from sktcsc._one_bit.chunked_operations import map_in_threads
from sktcsc._one_bit.entries import Axes, Basis, Entries, Grouping
from sktcsc._one_bit.links import Link
from sktcsc._one_bit.selection.screening import (
    are_crossed,
    find_crossed_pairs,
    find_recurring_axes,
)
from sktcsc._one_bit.selection.variances import EffectFit, maximize_evidence
from sktcsc._one_bit.terms.effects import evaluate_basis
from sktcsc._one_bit.terms.offsets import OffsetPrior

type EffectKey = tuple[Axes, Basis]


_MAX_DEGREE = 12
_MAX_EXTENSIONS = 4  # Each round of extensions can add one column or degree to an effect.
_MAX_EFFECTS_PER_ROUND = 32
_MAX_GROUPS_PER_OBSERVATION = 0.8  # A combination that rarely recurs predicts nothing.


def select_effects(
    entries: Entries, link: Link, axes: Axes, pairs: list[Axes] | None, seed: int
) -> tuple[OffsetPrior, np.ndarray]:
    """Return the prior of the selected effects, and their approximate fit to all entries.

    `axes` may get an offset per label. If `pairs` is not None, no other combinations of labels
    get offsets.
    """
    weights = entries.weights
    cell_axes = tuple(find_recurring_axes(entries))
    has_repeats = len(cell_axes) > 1 and len(entries) < _MAX_GROUPS_PER_OBSERVATION * weights.sum()
    fit = EffectFit(_discount_repeats(entries, cell_axes) if has_repeats else weights, link, seed)

    def run_round(keys: Iterable[EffectKey]) -> list[EffectKey]:
        """Return the effects that were added and kept."""
        previous = _list_keys(fit.prior)
        if _add_significant_effects(fit, entries, keys):
            fit.estimate_variances()
        return [key for key in _list_keys(fit.prior) if key not in previous]

    # Simple effects come first, since a richer one would absorb them. Strong effects can mask weak
    # ones, so the rejected simple effects are tested again.
    main_effects = [((axis,), ()) for axis in axes if entries.n_labels[axis] > 1]
    candidates: list[EffectKey] = []
    for keys in (_list_polynomials(entries), main_effects, _list_interactions(entries, pairs)):
        candidates += keys
        added = run_round(candidates)
    # A curvature can differ by label where the slope does not, so all smooth effects are extended.
    added += [(effect_axes, basis) for effect_axes, basis in _list_keys(fit.prior) if basis]
    for _ in range(_MAX_EXTENSIONS):
        added = run_round(_extend_effects(entries, added, pairs))

    if has_repeats and (pairs is None or cell_axes in pairs):
        fit.weights = weights  # The discount masks the effect of the cells.
        _add_significant_effects(fit, entries, [(cell_axes, ())])
    return fit.prior, fit.offsets


def _discount_repeats(entries: Entries, cell_axes: Axes) -> np.ndarray:
    """Return weights under which correlated repeats of a cell say less about its labels.

    Each cell's weight is divided by its design effect, 1 + (n - 1) times the intraclass
    correlation, in proportion to the unobserved cells, for whose predictions this matters.
    """
    cells = entries.get_grouping(cell_axes)
    yes, no = map(cells.sum, entries.weights)
    totals = yes + no
    n_repeats = np.maximum(totals - 1, 0)
    rate = yes.sum() / totals.sum()
    within_variance = (yes * no / totals)[totals > 1].sum() / max(n_repeats.sum(), 1)
    unobserved_fraction = 1 - len(cells) / math.prod(entries.n_labels[axis] for axis in cell_axes)
    correlation = unobserved_fraction * np.clip(1 - within_variance / (rate * (1 - rate)), 0, 1)
    design_effects = (1 + n_repeats * correlation).astype(entries.weights.dtype)
    return entries.weights / design_effects[cells.index]


def _list_polynomials(entries: Entries) -> Iterator[EffectKey]:
    for axis in entries.sort_axes(entries.quantiles):
        has_missing = np.isnan(entries.quantiles[axis]).any()
        for degree in range(0 if has_missing else 1, min(_MAX_DEGREE + 1, entries.n_labels[axis])):
            yield (), ((axis, degree),)


def _list_interactions(entries: Entries, pairs: list[Axes] | None) -> list[EffectKey]:
    """Return the effects of two columns: pairs of labels, slopes by label, and products."""
    linear = [(axis, 1) for axis in entries.sort_axes(entries.quantiles)]
    slopes: list[EffectKey] = [
        ((axis,), (factor,))
        for axis in find_recurring_axes(entries)
        for factor in linear
        if axis != factor[0]
    ]
    products: list[EffectKey] = [((), tuple(sorted(pair))) for pair in combinations(linear, 2)]
    pairs = find_crossed_pairs(entries) if pairs is None else pairs
    return [*((pair, ()) for pair in pairs), *slopes, *products]


def _extend_effects(
    entries: Entries, keys: list[EffectKey], pairs: list[Axes] | None
) -> Iterator[EffectKey]:
    """Yield each effect of `keys` with one more degree, measurement or label axis."""
    recurring_axes = find_recurring_axes(entries)
    for axes, basis in keys:
        degrees = dict(basis)
        for axis in entries.sort_axes(set(entries.quantiles) - set(axes)):
            if (degree := degrees.get(axis, 0) + 1) <= _MAX_DEGREE:
                yield axes, tuple(sorted((degrees | {axis: degree}).items()))
        for axis in recurring_axes if pairs is None else ():
            is_new = axis not in axes and axis not in degrees
            if is_new and all(are_crossed(entries, axis, other) for other in axes):
                yield entries.sort_axes((*axes, axis)), basis


def _add_significant_effects(fit: EffectFit, entries: Entries, keys: Iterable[EffectKey]) -> bool:
    """Add the significant effects of `keys` to `fit`, and return whether there were any."""
    active = _list_keys(fit.prior)
    candidates = [key for key in dict.fromkeys(keys) if key not in active]
    if not candidates:
        return False
    residuals = fit.compute_residuals()
    squared_residuals = fit.compute_squared_residuals(residuals.logits)
    max_groups = _MAX_GROUPS_PER_OBSERVATION * max(len(entries), fit.weights.sum())
    threshold = 2 * max(1, np.log(len(candidates) + 1))  # The risk inflation criterion.

    def test_candidate(key: EffectKey) -> tuple[float, Grouping, float] | None:
        axes, basis = key
        grouping = entries.get_grouping(axes, stores=len(axes) < 3)
        if len(axes) > 1 and len(grouping) >= max_groups:
            return None
        if basis:
            multipliers = evaluate_basis(basis, entries.quantiles)
            grouping = replace(grouping, basis=basis, multipliers=multipliers)
        evidence, variance = maximize_evidence(grouping, residuals, squared_residuals)
        return (evidence, grouping, variance) if evidence > threshold else None

    results = [result for result in map_in_threads(test_candidate, candidates) if result]
    results.sort(key=lambda result: -result[0])
    if results:
        _, groupings, variances = zip(*results[:_MAX_EFFECTS_PER_ROUND])
        fit.add_effects(groupings, variances)
    return bool(results)


def _list_keys(prior: OffsetPrior) -> list[EffectKey]:
    return [(grouping.axes, grouping.basis) for grouping in prior.groupings]
