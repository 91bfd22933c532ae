"""The offsets and scaled terms from which the objective of any layout is assembled."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sktcsc._one_bit.entries import Axes, Entries
from sktcsc._one_bit.links import ArrayPair, Link
from sktcsc._one_bit.objective import Iterate, Objective
from sktcsc._one_bit.selection.calibration import Calibration, fit_calibration
from sktcsc._one_bit.selection.effects import select_effects
from sktcsc._one_bit.selection.folds import Fold
from sktcsc._one_bit.selection.frequencies import Frequencies
from sktcsc._one_bit.selection.screening import compute_evidence, estimate_noise_norm
from sktcsc._one_bit.solvers import choose_solver
from sktcsc._one_bit.terms.basis import compute_tube_scores, initialize_tube_basis
from sktcsc._one_bit.terms.offsets import OffsetPrior, fit_offsets
from sktcsc._one_bit.terms.symmetry import (
    SharedLabels,
    get_mirrored_tensor_axes,
    mirror_entries,
    mirror_weights,
)
from sktcsc._one_bit.terms.term import Term, apply_frequency_weights, make_term
from sktcsc._utils.checks import check_memory

_CORRECTION_COUNT = 3
_MAX_CORRECTION = 4  # The factor by which one correction may change a variance.
MAX_LEARNED_TUBE_LENGTH = 512  # Beyond this, "auto" does not try a dense basis.


@dataclass(frozen=True)
class ModelSpec:
    """The estimator's parameters in the solvers' units. None leaves a choice to the search."""

    link: Link
    alpha: float | None
    transform: str | None
    matrix_axes: Axes | None
    pairs: list[Axes] | None
    symmetries: tuple[str | None, ...]  # The candidates.
    shared: SharedLabels | None
    is_calibrated: bool
    has_offsets: bool
    max_abs: float | None
    is_plain: bool  # The tensor spans all axes, and its norm has no weights, as in the paper.
    keeps_empty_slices: bool
    categorical_axes: Axes  # Longest first.


@dataclass(frozen=True)
class Layout:
    """The axes of each low-rank term. The first is the tensor, though it may have no tube."""

    terms: tuple[Axes, ...]
    transform: str
    symmetry: str | None


class Design:
    """The entries under one symmetry, with the offsets-only model fitted to them."""

    def __init__(
        self,
        entries: Entries,
        folds: list[Fold],
        spec: ModelSpec,
        seed: int,
        symmetry: str | None,
    ) -> None:
        self.spec = spec
        self.symmetry = symmetry
        self.seed = seed
        self.folds = folds
        self.n_orientations = 1
        self.entries = entries
        if symmetry and spec.shared:
            self.n_orientations = 2
            self.entries = mirror_entries(entries, spec.shared, symmetry)
        self.train = [mirror_weights(fold.train, symmetry) for fold in folds]
        self.min_alpha = 0.0  # The largest alpha at which the rank limit was exceeded.
        self._terms: dict[Axes, Term] = {}
        self._scores: dict[tuple[Axes, int], ArrayPair] = {}
        self.prior = OffsetPrior(has_intercept=False)
        self.offsets = np.zeros(0)
        if spec.has_offsets:
            axes = spec.categorical_axes if spec.is_plain else entries.label_axes
            self.prior, self.offsets = select_effects(
                self.entries, spec.link, axes, spec.pairs, seed
            )
        self.frequencies = [
            Frequencies(grouping, grouping.sum(self.entries.counts))
            for grouping in self.prior.groupings
            if len(grouping.axes) > 1 and not grouping.basis
        ]
        self.baseline: list[Iterate] = []  # The offsets-only fit to each of the first folds.
        self.fit_baseline(sum(fold.is_searched for fold in folds))
        self.noise_norm = _estimate_reference_noise(entries, spec.link)

    def fit_baseline(self, fold_count: int) -> None:
        """Fit the offsets-only model to the first `fold_count` folds, and to all entries.

        With binary data, empirical Bayes underestimates the variances of small groups, so each
        effect's variance is multiplied by its held-out gain.
        """
        link = self.spec.link
        train = self.train[:fold_count]
        self.baseline = [self._fit_offsets(self.offsets, weights) for weights in train]
        for _ in range(_CORRECTION_COUNT if train and self.prior.groupings else 0):
            gains = self.fit_calibration(self.baseline, fits_gains=True).gains[1:]
            factors = gains.clip(1 / _MAX_CORRECTION, _MAX_CORRECTION)
            self.prior = replace(self.prior, variances=tuple(self.prior.variances * factors))
            self.baseline = [
                self._fit_offsets(start.offsets, weights)
                for start, weights in zip(self.baseline, train)
            ]

        weights = self.entries.weights
        fit = self._fit_offsets(self.offsets, weights)
        self.offsets = fit.offsets
        # Without an intercept, the tensor itself will hold the base rate.
        base_logit = 0 if self.spec.has_offsets else link.compute_base_logit(weights)
        self.gradient, _ = link.compute_derivatives(fit.logits + base_logit, weights)

    def build_term(self, axes: Axes) -> Term:
        """Return the term over `axes`, weighted by label frequency and not yet scaled."""
        term = make_term(self.entries, axes, not self.spec.keeps_empty_slices)
        choose_solver("factored", [term])  # Raises if even screening would exceed the memory.
        if self.spec.is_plain:
            return term
        return apply_frequency_weights(term, self.entries)

    def build_scaled_terms(self, layout: Layout) -> tuple[Term, ...]:
        """Return the terms, scaled so that each gradient's noise has the norm `noise_norm`."""
        all_axes = list(layout.terms)
        if self.symmetry == "directed":
            all_axes[0] = get_mirrored_tensor_axes(len(self.entries.order), all_axes[0][2:])
        for axes in all_axes:
            if axes not in self._terms:
                term = self.build_term(axes)
                if layout.transform == "learned":
                    description = "A learned transform of tubes this long"
                    check_memory(40.0 * term.shape[2] ** 2, description, "Use 'dct' or 'dft'.")
                self._terms[axes] = self._scale_to_noise(term)
        tensor, *pairs = (self._terms[axes] for axes in all_axes)
        return tensor.with_transform("dft") if layout.transform == "dft" else tensor, *pairs

    def _scale_to_noise(self, term: Term) -> Term:
        """Scale `term` to `noise_norm`. The tensor of a plain model defines that norm instead."""
        spec = self.spec
        if spec.is_plain and spec.alpha and not spec.pairs:
            return term
        noise_norm = estimate_noise_norm(
            term, np.abs(term.compute_gradient(self.gradient)), self.seed
        )
        if spec.is_plain and not self._terms:
            self.noise_norm = noise_norm
        return term.scale(self.noise_norm / noise_norm)

    def compute_derivatives(self, iterate: Iterate, fold: int) -> tuple[np.ndarray, np.ndarray]:
        return self.spec.link.compute_derivatives(iterate.logits, self.train[fold])

    def compute_evidence(self, axes: Axes, gradient: np.ndarray | None = None) -> float:
        """Return the evidence for a term over `axes`, by default in the offsets' gradient."""
        term = self.build_term(axes)
        if self.folds:
            term = self.initialize_tube_basis(term, 0)
        return compute_evidence(term, self.gradient if gradient is None else gradient, self.seed)

    def initialize_tube_basis(self, tensor: Term, fold: int) -> Term:
        """Return `tensor` with its initial learned basis. Tubes of length 2 keep the DCT."""
        if not 2 < tensor.shape[2] <= MAX_LEARNED_TUBE_LENGTH:
            return tensor
        return initialize_tube_basis(tensor, self.compute_tube_scores(tensor.axes, fold)[0])

    def compute_tube_scores(self, axes: Axes, fold: int) -> ArrayPair:
        if (axes, fold) not in self._scores:
            derivatives = self.compute_derivatives(self.baseline[fold], fold)
            tensor = self.build_term(axes)
            matrix = self.build_term(axes[:2])
            self._scores[axes, fold] = compute_tube_scores(tensor, matrix, derivatives, self.seed)
        return self._scores[axes, fold]

    def build_objective(
        self, terms: tuple[Term, ...], alpha: float, fold: int | None = None
    ) -> Objective:
        weights = self.entries.weights
        spec = self.spec
        if fold is not None:  # Gradient noise, and so alpha, grows as the root of the sample size.
            weights = self.train[fold]
            alpha = alpha * math.sqrt(self.folds[fold].train_fraction)
        return Objective(weights, spec.link, self.prior, terms, alpha, spec.max_abs)

    def fit_calibration(self, iterates: list[Iterate], fits_gains: bool) -> Calibration:
        """Calibrate the intercept, the offsets and the terms, given iterates of the first folds."""
        components = list(map(self._compute_holdout_components, self.folds, iterates))
        weights = np.hstack([fold.test for fold in self.folds[: len(iterates)]])
        covariates = self._holdout_covariates[: None if fits_gains else 0, : weights.shape[1]]
        return fit_calibration(
            np.hstack(components), covariates, weights, self.spec.link, fits_gains
        )

    @cached_property
    def _holdout_covariates(self) -> np.ndarray:
        """Return the covariates of `frequencies`, of shape (n_covariates, n_holdout_entries)."""
        rows = np.concatenate([fold.rows for fold in self.folds])
        rows = self._orient_rows(rows).reshape(self.n_orientations, -1)
        covariates = [item.compute_covariates(rows).mean(axis=0).T for item in self.frequencies]
        return np.reshape(covariates, (-1, rows.shape[1]))

    def _orient_rows(self, rows: np.ndarray) -> np.ndarray:
        return np.r_[rows, rows + len(self.entries) // 2] if self.n_orientations == 2 else rows

    def _compute_holdout_components(self, fold: Fold, iterate: Iterate) -> np.ndarray:
        rows = self._orient_rows(fold.rows)
        components = [np.full(len(rows), iterate.offsets[:1].sum())]
        for grouping, values, *_ in self.prior.get_blocks(iterate.offsets):
            multipliers = 1 if grouping.multipliers is None else grouping.multipliers[rows]
            components.append(values[grouping.index[rows]] * multipliers)
        for state in iterate.states.values():
            groups = state.term.grouping.index[rows]
            cells = tuple(indices[groups] for indices in state.term.cells)
            components.append(state.term.scales[groups] * state.tensor.evaluate(cells))
        return np.reshape(components, (len(components), self.n_orientations, -1)).mean(axis=1)

    def _fit_offsets(self, start: np.ndarray, weights: np.ndarray) -> Iterate:
        """Fit the offsets-only model to `weights`."""
        offsets = start
        if self.spec.has_offsets:
            offsets = fit_offsets(self.prior, start, weights, self.spec.link)
        return Iterate(offsets, self.prior.compute_logits(offsets, weights))


def _estimate_reference_noise(entries: Entries, link: Link) -> float:
    """Return the gradient noise of a uniformly sampled tensor over all axes: the unit of alpha."""
    n1, n2, *others = (entries.n_labels[axis] for axis in entries.order)
    logits = np.full_like(entries.weights[0], link.compute_base_logit(entries.weights))
    information = float(link.compute_derivatives(logits, entries.weights)[1].sum())
    return math.sqrt(information / min(math.prod(others), len(entries))) * (n1**-0.5 + n2**-0.5)
