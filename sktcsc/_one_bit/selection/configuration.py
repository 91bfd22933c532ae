"""Model selection, and the resulting objective on all entries."""

from dataclasses import dataclass, replace

import numpy as np

from sktcsc._one_bit.entries import Entries
from sktcsc._one_bit.factored.spectrum import estimate_spectral_norm
from sktcsc._one_bit.objective import Iterate, Objective, SolverSettings
from sktcsc._one_bit.selection.calibration import Calibration, compute_mean_error
from sktcsc._one_bit.selection.design import Design, Layout, ModelSpec
from sktcsc._one_bit.selection.folds import Repeats, make_folds
from sktcsc._one_bit.selection.path import Candidate, make_baseline
from sktcsc._one_bit.selection.search import CandidateRecord, Search
from sktcsc._one_bit.solvers import Monitor, choose_solver, solve_objective
from sktcsc._one_bit.terms.basis import update_tube_basis
from sktcsc._one_bit.terms.term import Term


@dataclass(frozen=True)
class FitConfiguration:
    """The final objective, its solver settings and warm start, and the search's records."""

    objective: Objective
    settings: SolverSettings
    warm_start: Iterate
    layout: Layout
    design: Design
    calibration: Calibration | None
    fold_error: float  # The mean of `compute_mean_error` over the folds.
    records: list[CandidateRecord]


def select_configuration(
    entries: Entries, repeats: Repeats, spec: ModelSpec, settings: SolverSettings, monitor: Monitor
) -> FitConfiguration:
    """Resolve every "auto" parameter on held-out entries."""
    is_specified = spec.alpha and spec.transform and spec.pairs is not None
    has_choices = not is_specified or spec.is_calibrated or len(spec.symmetries) > 1
    folds = make_folds(entries.weights, repeats, settings.seed) if has_choices else []
    search = Search(entries, folds, spec, settings, monitor)
    best = search.run() if folds else None
    layout = best.layout if best else search.initial_layout
    design = search.get_design(layout.symmetry)
    alpha = spec.alpha
    if best and best.solver:
        alpha = best.alpha
    elif len(design.baseline) < len(folds):
        design.fit_baseline(len(folds))
        best = make_baseline(design, layout)
    warm_start = best.iterates[0] if best and best.solver else Iterate(design.offsets, np.zeros(0))
    if alpha is None:  # Offsets only: the tensor stays, under an alpha that keeps it zero.
        layout = replace(layout, terms=layout.terms[:1])
        alpha = _find_zero_alpha(design, *design.build_scaled_terms(layout))

    terms = design.build_scaled_terms(layout)
    settings = replace(settings, solver=choose_solver(settings.solver, terms))
    objective = design.build_objective(terms, alpha)
    tensor = terms[0]
    learns_basis = layout.transform == "learned" and tensor.shape[2] > 1
    if fitted := warm_start.states.get(tensor.axes):
        tensor = replace(tensor, transform=fitted.term.transform)
        if learns_basis:  # The fold's basis takes one more step, on all entries.
            derivatives = spec.link.compute_derivatives(warm_start.logits, objective.weights)
            tensor = update_tube_basis(tensor, warm_start, derivatives) or tensor
    elif learns_basis:
        dct_iterate = solve_objective(objective, settings, warm_start, monitor)
        tensor = update_tube_basis(tensor, dct_iterate, None) or tensor
    objective = replace(objective, terms=(tensor, *terms[1:]))

    calibration = None
    fold_error = 0.0
    if best and spec.is_calibrated:
        calibration = best.calibration
        fold_error = _compute_fold_error(best, objective)
    return FitConfiguration(
        objective, settings, warm_start, layout, design, calibration, fold_error, search.records
    )


def _find_zero_alpha(design: Design, tensor: Term) -> float:
    """Return an alpha at which `tensor` is zero: twice a lower bound on the least such alpha."""
    gradient = tensor.compute_gradient(design.gradient)
    return 2 * max(estimate_spectral_norm(tensor, gradient, design.seed), design.noise_norm)


def _compute_fold_error(candidate: Candidate, objective: Objective) -> float:
    errors = [
        compute_mean_error(replace(objective, weights=weights), iterate, candidate.calibration)
        for weights, iterate in zip(candidate.design.train, candidate.iterates)
    ]
    return float(np.mean(errors))
