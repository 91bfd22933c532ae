"""The learner's fit: automatic sizes, initial atoms, and the robust treatment of the samples."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from sktcsc._csc.atoms import AtomConstraint, factorize_atoms
from sktcsc._csc.codes import Array
from sktcsc._csc.fit_state import FitState
from sktcsc._csc.initialization import Initializer, estimate_alpha, initialize_atoms
from sktcsc._csc.model import DetrendedStack, Model
from sktcsc._csc.training_set import check_training_memory
from sktcsc._dictionary_learning import discovery
from sktcsc._dictionary_learning.events.analysis import SignalAnalysis
from sktcsc._dictionary_learning.excerpts import load_excerpts, merge_excerpts
from sktcsc._dictionary_learning.features.transformer import CodeTransformer
from sktcsc._dictionary_learning.rare_waveforms import (
    estimate_outlier_variance,
    mask_rare_waveforms,
)
from sktcsc._dictionary_learning.templates import TemplateSearch
from sktcsc._inputs.samples import Samples
from sktcsc._utils.checks import check_number, is_auto

_STORED_ENTRIES = 2**17
_MIN_STORED_PIXELS = 2**10
_CORRELATION_ATOM_COUNT = 64
_CORRELATION_ATOM_WIDTHS = {1: 9, 2: 5}  # By the number of axes, and 3 for more.
_FALLBACK_ATOM_COUNT = 8  # For signals in which no waveform recurs.


@dataclass(repr=False, eq=False, kw_only=True)
class DictionaryFitter(CodeTransformer):
    """The methods and parameters that concern `fit` and `partial_fit`."""

    atom_rank: int | None = None

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("atom_rank", self.atom_rank, integer=True, positive=True, also=[None])

    def _build_model(self, samples: Samples) -> Model:
        is_centred = (
            self.dict_init is None
            and self.features == "codes"
            and discovery.contains_long_signals(samples)
        )
        constraint = AtomConstraint(self.atom_rank, is_centred)
        return replace(super()._build_model(samples), constraint=constraint)

    def _read_training_samples(self, X: Any, y: Any = None) -> Samples:
        samples = super()._read_training_samples(X, y)
        if self.features == "correlations" and self.dict_init is None:
            if is_auto(self.atom_shape):
                width = _CORRELATION_ATOM_WIDTHS.get(len(self.atom_shape_), 3)
                self._set_atom_shape(tuple(min(width, size) for size in self.atom_shape_))
            if self.n_components in ("auto", None):
                self.n_components_ = _CORRELATION_ATOM_COUNT
        return samples

    def _set_atom_shape(self, atom_shape: tuple[int, ...]) -> None:
        self.atom_shape_ = atom_shape
        self.background_ = self._resolve_knot_spacing()

    def _fit_samples(self, samples: Samples, state: FitState | None, is_partial: bool) -> None:
        self._get_cell_counts()  # Raises if `pooling` does not match the atoms.
        check_training_memory(samples, self.batch_size)
        self._store_excerpts(samples, is_first_fit=state is None)
        analysis, max_variance = self._analyze_signals(samples, is_first_fit=state is None)
        model = self._build_model(samples)
        templates = self._select_templates(analysis, model) if state is None else state.atoms

        filters = None
        if (
            analysis
            and analysis.has_noise_model
            and self._counts_atoms
            and self._has_recurring_atoms
        ):
            filters = analysis.filters

        def load_stack(indices: list[int]) -> Array:
            if filters is None and max_variance == math.inf:
                return samples.load_native_stack(indices)
            stack = mask_rare_waveforms(samples.load_stack(indices), self.atom_shape_, max_variance)
            if filters is None:
                return stack
            return discovery.equalize_noise(stack, filters, templates, model.positive)

        alpha_rule: Callable[..., float] = estimate_alpha
        if discovery.contains_long_signals(samples):
            alpha_rule = partial(
                discovery.estimate_signal_alpha,
                checks_channels=filters is None,
                noise_inflation=analysis.noise_inflation if analysis else 1.0,
            )
        initializer = Initializer(
            partial(alpha_rule, atom_shape=self.atom_shape_),
            partial(_complete_atoms, templates, self.n_components_),
        )
        change = self._learn_atoms(samples, model, load_stack, initializer, state, is_partial)
        if self.tol and not is_partial and change is not None and change >= self.tol:
            warnings.warn(
                f"Learning reached max_iter={self.max_iter} before the objective converged to "
                f"tol={self.tol:g}, so the atoms may be poor. Raise max_iter.",
                ConvergenceWarning,
                stacklevel=3,
            )

    @property
    def _describes_events(self) -> bool:
        """Pooled features need many short atoms instead of one atom for each kind of event."""
        return self.dict_init is None and not self._is_pooled

    @property
    def _counts_atoms(self) -> bool:
        return self.n_components in ("auto", None) and self._describes_events

    def _store_excerpts(self, samples: Samples, is_first_fit: bool) -> None:
        max_pixels = max(_STORED_ENTRIES // self.n_channels_, _MIN_STORED_PIXELS)
        excerpts = load_excerpts(samples, max_pixels)
        if is_first_fit or not self._training_excerpts:
            # This determines the dilations, so later batches keep the columns of `transform`.
            shapes = [excerpt.shape[:-1] for excerpt in excerpts]
            self._median_excerpt_shape = tuple(np.median(shapes, axis=0).astype(int).tolist())
        else:
            excerpts = merge_excerpts(self._training_excerpts, excerpts, max_pixels)
        self._training_excerpts = excerpts

    def _analyze_signals(
        self, samples: Samples, is_first_fit: bool
    ) -> tuple[SignalAnalysis | None, float]:
        """Resolve an automatic atom length.

        Returns the analysis of long signals, if the fit needs one, and the block variance above
        which waveforms are masked as outliers.
        """
        is_signal = discovery.contains_long_signals(samples)
        is_analyzed = is_signal and (self._describes_events if is_first_fit else self._counts_atoms)
        length = None if is_first_fit and is_auto(self.atom_shape) else self.atom_shape_[0]
        signal = discovery.load_joined_excerpts(samples, length) if is_analyzed else None
        analysis = None
        if signal is not None and length is None:
            analysis = discovery.analyze_excerpts(signal, samples)
            min_length, median_length = discovery.get_lengths(samples)
            length = min(discovery.estimate_atom_length(analysis), median_length // 2)
            self._set_atom_shape(
                (min(length, min_length) if self.boundary == "circular" else length,)
            )

        # A numeric alpha requests the documented objective, unless the atoms are counted too.
        max_variance = math.inf
        if is_auto(self.alpha) or (is_signal and self._counts_atoms):
            max_variance = estimate_outlier_variance(samples, self.atom_shape_)
        if signal is not None and (analysis is None or max_variance < math.inf):
            [signal] = mask_rare_waveforms(signal[None], self.atom_shape_, max_variance)
            analysis = discovery.analyze_excerpts(signal, samples)
        return analysis, max_variance

    def _select_templates(self, analysis: SignalAnalysis | None, model: Model) -> np.ndarray:
        """Return the initial atoms that `analysis` gives, and resolve an automatic count."""
        if analysis is None:
            self._has_recurring_atoms = True
            return np.empty((0, *self.atom_shape_, self.n_channels_))
        max_count = None if self._counts_atoms else self.n_components_
        seed = check_random_state(self.random_state).randint(2**31)
        [length] = self.atom_shape_
        search = TemplateSearch(analysis, length, max_count, model.constraint, model.positive)
        templates = search.find_atoms(seed)
        self._has_recurring_atoms = search.has_significant_template
        if self._counts_atoms:
            templates = discovery.drop_unused_atoms(analysis, templates, model.positive)
            self.n_components_ = len(templates) or _FALLBACK_ATOM_COUNT
        return templates

    def _set_fit_state(self, samples: Samples, state: FitState) -> None:
        super()._set_fit_state(samples, state)
        self.waveforms_ = self.channel_weights_ = None
        if self.atom_rank is not None:
            factors = factorize_atoms(state.atoms, self.atom_rank)
            self.waveforms_, self.channel_weights_ = map(samples.convert_output, factors)


def _complete_atoms(
    templates: np.ndarray, atom_count: int, model: Model, stacks: list[DetrendedStack], seed: int
) -> np.ndarray:
    """Return `templates`, followed by random patches up to `atom_count` atoms."""
    if len(templates) == atom_count:
        return templates
    patches = initialize_atoms(
        model, stacks, seed, atom_count - len(templates), templates.shape[1:-1]
    )
    return np.concatenate([templates, patches])
