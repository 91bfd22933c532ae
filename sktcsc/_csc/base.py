"""The scikit-learn methods and fitted attributes that the two convolutional estimators share."""

import math
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils import Tags

from sktcsc._csc.backends.dispatch import load_backend
from sktcsc._csc.batch_coding import format_status, map_stacks, warn_of_zero_codes
from sktcsc._csc.codes import Array
from sktcsc._csc.fit_state import FitState
from sktcsc._csc.initialization import Initializer
from sktcsc._csc.model import CodingReport, Model
from sktcsc._csc.sample_reading import SampleReadingMixin
from sktcsc._csc.trainer import Trainer
from sktcsc._csc.training_set import check_training_memory
from sktcsc._inputs.arrays import to_float_array
from sktcsc._inputs.samples import Samples
from sktcsc._utils.checks import is_auto
from sktcsc._utils.devices import to_numpy
from sktcsc._utils.fit_scope import FitScopeMixin
from sktcsc._utils.progress import make_progress_bar


class BaseTensorCSC(TransformerMixin, FitScopeMixin, SampleReadingMixin):
    """A subclass implements `_fit_samples`, usually by calling `_learn_atoms`."""

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Learn the atoms.

        Parameters
        ----------
        X : array-like of shape `(n_samples, *axes)`, or sequence of samples
            NaN, or the mask of a masked array, marks missing entries.
        y : None
            Ignored.
        **params : dict
            Metadata for callbacks, such as `X_val`. It requires `enable_metadata_routing=True`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        with self._fit_scope(X, y, params):
            self._fit_samples(self._read_training_samples(X, y), state=None, is_partial=False)
        return self

    def partial_fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Update the atoms from one more batch, or from one per `batch_size` samples.

        The first batch that is not constant resolves the ``"auto"`` parameters. Each call is one
        iteration.

        Parameters
        ----------
        X : array-like of shape `(n_samples, *axes)`, or sequence of samples
            NaN, or the mask of a masked array, marks missing entries.
        y : None
            Ignored.
        **params : dict
            Metadata for callbacks, such as `X_val`. It requires `enable_metadata_routing=True`.

        Returns
        -------
        self : object
            The updated estimator.
        """
        with self._fit_scope(X, y, params, method="partial_fit"):
            state = None
            if self.__sklearn_is_fitted__():
                samples = self._read_samples(X)
                state = self._get_fit_state()
            if state is None or state.has_seen_only_constants:
                state = None
                samples = self._read_training_samples(X, y)
            self._fit_samples(samples, state, is_partial=True)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "components_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _fit_samples(self, samples: Samples, state: FitState | None, is_partial: bool) -> None:
        """Fit `samples`, resuming `state` unless it is None."""
        raise NotImplementedError

    def _learn_atoms(
        self,
        samples: Samples,
        model: Model,
        load_stack: Callable[[list[int]], Array],
        initializer: Initializer,
        state: FitState | None,
        is_partial: bool,
    ) -> float | None:
        """Run a `Trainer`, and store its state after each iteration.

        Returns its `relative_change`, or None if a callback stopped it.
        """
        loaded_fraction = check_training_memory(samples, self.batch_size) / len(samples)
        pixel_count = loaded_fraction * samples.n_entries / self.n_channels_
        model = self._fit_to_memory(model, pixel_count)
        initial_atoms = self._get_initial_atoms()
        trainer = Trainer(
            self, model, samples, load_stack, state, initializer, initial_atoms, is_partial
        )
        self._set_fit_state(samples, trainer.state)
        relative_change = None
        with make_progress_bar(self.verbose, "Learning atoms", trainer.max_iter) as bar:
            for progress in trainer.iterate(self._fit_monitor.begin_iteration):
                self._set_fit_state(samples, trainer.state)
                bar.set_postfix_str(
                    format_status(progress.objective, progress.density), refresh=False
                )
                bar.update()
                if self._fit_monitor.end_iteration():
                    break
            else:
                relative_change = trainer.relative_change
        if trainer.state.iteration_count and not trainer.state.usage.any():
            stacks = trainer.training_set.load_first_stacks()
            warn_of_zero_codes(trainer.model, trainer.state.atoms, stacks)
        return relative_change

    def _get_fit_state(self) -> FitState:
        return FitState(
            atoms=self._get_atoms(),
            usage=to_numpy(self.usage_),
            alpha=self.alpha_,
            objective_history=to_numpy(self.objective_history_),
            batch_count=self.n_steps_,
            max_inlier_scale=self._max_inlier_scale,
        )

    def _set_fit_state(self, samples: Samples, state: FitState) -> None:
        self.components_ = samples.convert_output(state.atoms)
        self.n_components_ = len(state.atoms)
        self.usage_ = samples.move_to_device(state.usage)
        self.alpha_ = state.alpha
        self.objective_history_ = samples.move_to_device(state.objective_history)
        self.n_iter_ = state.iteration_count
        self.n_steps_ = state.batch_count
        self._max_inlier_scale = state.max_inlier_scale

    def _get_atoms(self) -> np.ndarray:
        """Return `components_` on the host, checked, since users can assign to it."""
        atoms = to_numpy(self.components_)
        shape = (self.n_components_, *self.atom_shape_, self.n_channels_)
        if atoms.shape != shape or not np.isfinite(atoms).all():
            raise ValueError(
                f"components_ must stay finite and of shape {shape}. To use other atoms, fit with "
                "dict_init=atoms and max_iter=0."
            )
        return atoms

    def _get_initial_atoms(self) -> np.ndarray | None:
        if self.dict_init is None:
            return None
        return to_float_array(self.dict_init).reshape(-1, *self.atom_shape_, self.n_channels_)

    def _build_model(self, samples: Samples) -> Model:
        # A model that was fitted on a GPU also runs on a machine that has none.
        is_required = not is_auto(self.device) and self.device_ == "cpu"
        backend = load_backend(self._resolve_device(samples), is_required)
        sample_pixels = max(map(math.prod, set(samples.shapes))) / self.n_channels_
        model = Model(
            alpha=getattr(self, "alpha_", 0.0) if is_auto(self.alpha) else float(self.alpha),
            tube_alpha=float(self.tube_alpha),
            positive=bool(self.positive),
            circular=self.boundary == "circular",
            knot_spacing=self.background_,
            stopping=self._build_stopping_rule(),
            solver=self._build_solver(),
            backend=backend,
        )
        return self._fit_to_memory(model, sample_pixels)

    def _fit_to_memory(self, model: Model, pixel_count: float) -> Model:
        pixel_bytes = model.solver.estimate_pixel_bytes(self.n_channels_, self.n_components_)
        return replace(model, backend=model.backend.fit_to_memory(pixel_count, pixel_bytes))

    def _map_stacks[T](
        self,
        function: Callable[..., tuple[T, CodingReport]],
        model: Model,
        samples: Samples,
        expects_codes: bool = True,
    ) -> closing[Generator[T]]:
        """Call `map_stacks` with the fitted atoms, for a `with` block that consumes the results.

        If that block raises, the workers and the BLAS limit are released at once.
        """
        atoms = self._get_atoms()
        return closing(
            map_stacks(function, model, atoms, samples, self.n_jobs, self.verbose, expects_codes)
        )
