"""Greedy selection of the low-rank terms on held-out entries."""

from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from sktcsc._one_bit.entries import Axes, Entries
from sktcsc._one_bit.objective import SolverSettings
from sktcsc._one_bit.selection.design import Design, Layout, ModelSpec
from sktcsc._one_bit.selection.folds import Fold
from sktcsc._one_bit.selection.layouts import LayoutBuilder
from sktcsc._one_bit.selection.path import Candidate, follow_path, make_baseline
from sktcsc._one_bit.selection.screening import MIN_EVIDENCE, compute_evidence, is_estimable
from sktcsc._one_bit.solvers import Monitor
from sktcsc._one_bit.terms.basis import compute_variation

_SIGNIFICANT_MARGIN = 2  # In standard errors of the held-out loss.
_MIN_VARIATION = 2  # Tubes that helped gave 3 or more, and useless ones up to 1.7.
# Entries times slices, up to which a tube is fitted without evidence. The screens miss signals
# just under the noise, which a fit can still use.
_MAX_UNSCREENED_COST = 5e5


class CandidateRecord(NamedTuple):
    terms: tuple[Axes, ...]
    symmetry: str | None
    tube_transform: str
    alpha: float
    log_loss: float


class Search:
    """The best candidate so far, and the record of all. `run` requires at least one fold."""

    def __init__(
        self,
        entries: Entries,
        folds: list[Fold],
        spec: ModelSpec,
        settings: SolverSettings,
        monitor: Monitor,
    ) -> None:
        self.spec = spec
        self.settings = settings
        self.monitor = monitor
        self.get_design = cache(partial(Design, entries, folds, spec, settings.seed))
        chooses_tube = bool(folds) and not spec.is_plain and spec.transform is None
        self.builder = LayoutBuilder(entries, spec, chooses_tube)
        self.records: list[CandidateRecord] = []
        design = self.get_design(spec.symmetries[0])
        self.initial_layout = self.builder.build_initial_layout(design)

    def run(self) -> Candidate:
        """Return the best candidate, or the offsets-only one unless that is significantly worse."""
        spec = self.spec
        layout = self.initial_layout
        design = self.get_design(layout.symmetry)
        baseline = make_baseline(design, layout)
        self.best = baseline
        if spec.alpha or spec.pairs or spec.matrix_axes or not self.builder.chooses_tube:
            self._evaluate_layout(layout, margin=None)
        elif is_estimable(design.entries, layout.terms[0]):
            self._evaluate_layout(layout)

        shared = spec.shared if len(spec.symmetries) > 1 else None
        is_listed_once = shared and shared.is_listed_once(self.builder.entries.labels)
        if is_listed_once:  # No pair is listed both ways, so asymmetry needs the evidence.
            self._try_undirected(-_SIGNIFICANT_MARGIN)
        elif shared and self.best.depends_on_any(shared.axes):
            self._try_undirected(_SIGNIFICANT_MARGIN)
        tensor = self._grow_tube() if self.builder.chooses_tube else self.best.layout.terms[0]
        self._try_dft()
        # Labels also coincide by chance, as small codes do. A tube of all the rest would be huge.
        if shared and not is_listed_once and set(shared.axes) <= set(tensor):
            self._try_directed(self.builder.order_axes(shared.axes, tensor))

        is_required = spec.alpha or self.best.layout.symmetry != layout.symmetry
        is_better = self.best.calibration.is_better_than(baseline.calibration, _SIGNIFICANT_MARGIN)
        return self.best if is_required or is_better else baseline

    def _evaluate_layout(self, layout: Layout, margin: float | None = 0) -> None:
        """Accept `layout` if it wins by `margin` standard errors, or always if that is None."""
        design = self.get_design(layout.symmetry)
        holdout_weight = sum(fold.test.sum() for fold in design.folds if fold.is_searched)
        best = None
        for candidate in follow_path(design, layout, self.best, self.settings, self.monitor):
            transform = next(iter(candidate.iterates[0].states.values())).term.transform.name
            log_loss = candidate.calibration.loss / holdout_weight
            self.records.append(
                CandidateRecord(layout.terms, layout.symmetry, transform, candidate.alpha, log_loss)
            )
            if best is None or candidate.calibration.loss < best.calibration.loss:
                best = candidate
        if best and (
            margin is None or best.calibration.is_better_than(self.best.calibration, margin)
        ):
            self.best = best

    def _grow_tube(self) -> Axes:
        """Add axes to the tensor while the held-out loss decreases.

        Returns the tensor's axes or, if none was added, those of the best screened candidate.
        """
        while True:
            incumbent = self.best
            design = incumbent.design
            tensor = incumbent.layout.terms[0]
            gradient, _ = design.compute_derivatives(incumbent.iterates[0], 0)
            extensions = self.builder.rank_extensions(design, tensor, gradient)
            cost = 0
            for rank, (evidence, axes) in enumerate(extensions[:2]):
                cost += len(self.builder.entries) * self.builder.count_slices(axes)
                is_cheap = len(tensor) == 2 and cost < _MAX_UNSCREENED_COST
                if is_cheap or (rank == 0 and _is_promising(design, axes, evidence)):
                    self._evaluate_layout(self.builder.replace_tensor(incumbent.layout, axes))
            if self.best is incumbent:
                return extensions[0][1] if extensions and len(tensor) == 2 else tensor

    def _try_undirected(self, margin: float) -> None:
        layout = self.builder.build_initial_layout(self.get_design("undirected"))
        self._evaluate_layout(layout, margin)

    def _try_directed(self, tensor: Axes) -> None:
        layout = replace(self.best.layout, symmetry="directed")
        self._evaluate_layout(self.builder.replace_tensor(layout, tensor), _SIGNIFICANT_MARGIN)

    def _try_dft(self) -> None:
        """Evaluate the DFT, which depends on the label order and so must win significantly."""
        design = self.best.design
        layout = self.best.layout
        if self.spec.transform or len(layout.terms[0]) == 2:
            return
        dct_term = design.build_term(layout.terms[0])
        dft_term = dct_term.with_transform("dft")
        score_term = partial(compute_evidence, gradient=design.gradient, seed=design.seed)
        is_distinct = dft_term.transform.is_complex
        if is_distinct and score_term(dft_term) > MIN_EVIDENCE * score_term(dct_term):
            self._evaluate_layout(replace(layout, transform="dft"), _SIGNIFICANT_MARGIN)


def _is_promising(design: Design, tensor: Axes, evidence: float) -> bool:
    """Return whether the gradient has a new pattern, or a known one that varies along the tube."""
    if evidence > MIN_EVIDENCE:
        return True
    return compute_variation(*design.compute_tube_scores(tensor, 0)) > _MIN_VARIATION
