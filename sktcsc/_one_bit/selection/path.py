"""The regularization path of one layout, with early stopping on held-out entries."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from sktcsc._one_bit.entries import Axes
from sktcsc._one_bit.objective import Iterate, RankLimitError, SolverSettings
from sktcsc._one_bit.selection.calibration import Calibration
from sktcsc._one_bit.selection.design import Design, Layout
from sktcsc._one_bit.solvers import Monitor, choose_solver, solve_objective
from sktcsc._one_bit.terms.basis import update_tube_basis

# Alpha over the noise in the gradient. Sparse data does best just under the noise, where small
# steps matter, and nearly separable data far below it.
_RELATIVE_ALPHAS = np.exp(-0.2 * np.arange(10) ** 1.45)
_MAX_START_STEP = 4  # A learned basis improves along the path, so it needs some steps.
_SEARCH_TOL = 1e-3  # Three times this cost up to 1.6 % on four tables, and a tenth gained nothing.


@dataclass(frozen=True)
class Candidate:
    """A layout at one alpha, with one iterate per fold. `solver` is None without terms."""

    design: Design
    layout: Layout
    step: int
    alpha: float
    solver: str | None
    iterates: list[Iterate]
    calibration: Calibration

    def depends_on_any(self, axes: Axes) -> bool:
        """Return whether an effect or a term involves any of `axes`."""
        effect_axes = [grouping.axes for grouping in self.design.prior.groupings]
        return not set(axes).isdisjoint(chain(*effect_axes, *self.iterates[0].states))


def make_baseline(design: Design, layout: Layout) -> Candidate:
    """Return the offsets-only model: the start of the path, at which all terms are zero."""
    layout = replace(layout, terms=layout.terms[:1])
    calibration = design.fit_calibration(design.baseline, design.spec.is_calibrated)
    return Candidate(design, layout, 0, math.inf, None, design.baseline, calibration)


def follow_path(
    design: Design, layout: Layout, incumbent: Candidate, settings: SolverSettings, monitor: Monitor
) -> Iterator[Candidate]:
    """Yield candidates for decreasing alphas, warm-started one step above the `incumbent`.

    Stop when a step lowers the held-out loss by less than its excess over the incumbent's, or not
    at all.
    """
    terms = design.build_scaled_terms(layout)
    spec = design.spec
    solver = choose_solver(settings.solver, terms)
    tol = max(settings.tol, _SEARCH_TOL)
    fixed_alpha = spec.alpha
    settings = replace(settings, solver=solver, tol=tol, limits_rank=fixed_alpha is None)
    iterates = incumbent.iterates if incumbent.design is design else design.baseline
    if solver != incumbent.solver:
        iterates = [Iterate(iterate.offsets, iterate.logits) for iterate in iterates]
    learns_basis = layout.transform == "learned" and terms[0].shape[2] > 1
    previous_loss = math.inf
    steps = range(int(np.clip(incumbent.step - 1, 0, _MAX_START_STEP)), len(_RELATIVE_ALPHAS))
    tensors = [terms[0]] * len(iterates)
    if fixed_alpha:
        steps = range(1 + learns_basis)
    for step in steps:
        alpha = fixed_alpha or design.noise_norm * float(_RELATIVE_ALPHAS[step])
        if alpha <= design.min_alpha:
            break
        if learns_basis:
            tensors = [
                update_tube_basis(
                    terms[0], warm_start, design.compute_derivatives(warm_start, fold)
                )
                or design.initialize_tube_basis(terms[0], fold)
                for fold, warm_start in enumerate(iterates)
            ]
        objectives = [
            design.build_objective((tensor, *terms[1:]), alpha, fold)
            for fold, tensor in enumerate(tensors)
        ]
        try:
            iterates = [
                solve_objective(objective, settings, warm_start, monitor)
                for objective, warm_start in zip(objectives, iterates)
            ]
        except RankLimitError:
            design.min_alpha = alpha
            break
        calibration = design.fit_calibration(iterates, spec.is_calibrated)
        yield Candidate(design, layout, step, alpha, solver, iterates, calibration)
        loss = calibration.loss
        if previous_loss - loss <= max(loss - incumbent.calibration.loss, 0):
            break
        previous_loss = loss
