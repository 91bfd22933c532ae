"""The inpainter's fit: column statistics, atoms, and the selection of stages."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from sktcsc._csc.fit_state import FitState
from sktcsc._csc.initialization import Initializer, initialize_atoms
from sktcsc._csc.training_set import check_training_memory
from sktcsc._inpainting.crops import MAX_TRAINING_ENTRIES
from sktcsc._inpainting.masked_stack import Preprocessor
from sktcsc._inpainting.missing_pattern import make_sentinel_pattern
from sktcsc._inpainting.outliers import find_inlier_range, mask_outliers
from sktcsc._inpainting.outputs import find_incomplete_columns
from sktcsc._inpainting.parameters import InpainterParameters
from sktcsc._inpainting.pipeline import Configuration
from sktcsc._inpainting.selection import StageSelector
from sktcsc._inpainting.stages.base import MIN_WEIGHT, StageContext
from sktcsc._inpainting.stages.columns import ColumnStage
from sktcsc._inpainting.stages.registry import FALLBACK_STAGE, STAGE_CLASSES
from sktcsc._inpainting.stages.sparse import SparseCoder, SparseStage, rescale_atoms
from sktcsc._inpainting.table import (
    TableFiller,
    TableModel,
    compute_column_moments,
    fill_empty_rows,
    fit_table_model,
    is_plain_table,
    iterate_rows,
    sample_rows,
    summarize_columns,
)
from sktcsc._inpainting.training_crops import TrainingCropLoader, load_table_rows
from sktcsc._inpainting.training_summary import TrainingSummary
from sktcsc._inputs.samples import Samples
from sktcsc._statistics.noise import estimate_noise_std
from sktcsc._statistics.thresholds import SUFFICIENT_SAMPLE_SIZE
from sktcsc._utils.checks import is_auto


class InpainterFitMixin(InpainterParameters):
    """Sets the fitted attributes of `TensorCSCInpainter`."""

    _missing_pattern: Any

    def _create_samples(self, X: Any, **options: Any) -> Samples:
        samples = super()._create_samples(X, **options)
        # A Pipeline cannot drop rows. They get the column means, if `fit` has stored those.
        is_fitted = self.__sklearn_is_fitted__()
        samples.allow_empty_rows = not is_fitted or self._column_moments is not None
        return samples

    def _fit_samples(self, samples: Samples, state: FitState | None, is_partial: bool) -> None:
        check_training_memory(samples, self.batch_size)
        samples.check_values()
        if state is None:
            self._initialize_attributes(samples)
        # Later batches change the selection ever less, so it is repeated in batch 1, 2, 4, ...
        is_selecting = state is None or (state.iteration_count + 1).bit_count() == 1
        if samples.is_table and is_partial:
            self._update_row_buffer(samples, is_first=state is None)
        has_rows = len(samples) > 1 or self._row_buffer is not None
        if samples.is_table and (state is None or (is_selecting and has_rows)):
            self._fit_columns(samples, is_first=state is None)
        table_filler = self._build_table_filler(samples)
        self._check_output_parameters(samples, is_plain_table=table_filler is not None)
        if table_filler is not None:
            load_rows = partial(load_table_rows, samples, table_filler)
            self._fit_atoms(samples, load_rows, state, is_partial)
            return
        load_stack = partial(self._load_training_stack, samples)
        summary = TrainingSummary(samples, load_stack, self.atom_shape_, self._seed)
        if state is None:
            if self.refine and len(self.atom_shape_) == 1:
                find_inlier_range(load_stack(summary.indices[:1]), is_ordered=True, warn=True)
            self._missing_pattern = tuple(summary.pattern)  # A callback can fill with this.
            # A numeric alpha, `dict_init` and the unrefined objective are in the units of the data.
            if self.refine and is_auto(self.alpha) and self.dict_init is None:
                self._channel_scale = summary.estimate_channel_scale()
        load_crops = self._build_crop_loader(samples, summary).load_stack
        self._fit_atoms(samples, load_crops, state, is_partial)
        can_refit = ColumnStage.name not in self._stage_models or len(samples) > 1
        if state is None or (is_selecting and can_refit and not summary.is_constant):
            self._fit_stages(samples, summary)

    def _initialize_attributes(self, samples: Samples) -> None:
        """Set the fitted attributes. Pickles hold models as plain tuples, so classes can move."""
        is_integer = isinstance(self.random_state, Integral)
        random_state = check_random_state(self.random_state)
        self._seed = int(self.random_state if is_integer else random_state.randint(2**31))
        self._channel_scale = np.ones(self.n_channels_)
        self._channel_model: Any = None
        self._column_moments: np.ndarray | None = None
        self._table_model: Any = None
        self._row_buffer: np.ndarray | None = None
        self._stage_models: dict[str, Any] = {}
        pattern = make_sentinel_pattern(len(self.atom_shape_))
        self._store_configuration(Configuration(pattern, {FALLBACK_STAGE.name: 1.0}, {}))
        self.noise_level_ = np.full(self.n_channels_, np.nan)
        self.indicator_features_ = find_incomplete_columns(samples) if self.add_indicator else None

    def _store_configuration(self, configuration: Configuration) -> None:
        self._missing_pattern = tuple(configuration.pattern)
        self.stage_weights_ = configuration.weights
        self._stage_options = configuration.options
        self._error_model: Any = configuration.error_model and tuple(configuration.error_model)

    def _update_row_buffer(self, samples: Samples, is_first: bool) -> None:
        """Keep the latest rows while every batch is a single row, which shows no covariance."""
        capacity = min(SUFFICIENT_SAMPLE_SIZE, MAX_TRAINING_ENTRIES // samples.n_entries)
        if len(samples) > 1 or not capacity:
            self._row_buffer = None
        elif is_first:
            self._row_buffer = sample_rows(samples, self._seed)
        elif self._row_buffer is not None and self._row_buffer.shape[1] == samples.n_entries:
            rows = np.vstack([self._row_buffer, sample_rows(samples, self._seed)])
            self._row_buffer = rows[-capacity:]

    def _fit_columns(self, samples: Samples, is_first: bool) -> None:
        """Fit the column statistics of a 2-D X and, if it is a plain table, its model."""
        if self._row_buffer is None:
            rows = sample_rows(samples, self._seed)
            summary = summarize_columns(iterate_rows(samples))
        else:
            rows = self._row_buffer
            summary = summarize_columns([rows])
        is_empty = np.isnan(summary.mean)
        if is_first and is_empty.all():
            raise ValueError("X has no observed entry.")
        if not is_first and (
            self._column_moments is None or any(is_empty & ~np.isnan(self._column_moments[0]))
        ):
            return  # The output must not lose columns.
        self._column_moments = compute_column_moments(rows, summary)
        # Noisy or sparse signals are not smooth, and those are what these parameters are for.
        prefers_signals = bool(self.denoise) or not self.refine or not is_first
        is_record = len(rows) == 1 and hasattr(self, "feature_names_in_") and not prefers_signals
        if self._table_model is not None or (
            self.sample_shape is None and (is_record or is_plain_table(rows, prefers_signals))
        ):
            self._table_model = fit_table_model(rows, summary, self._seed).to_tuples()
            self.stage_weights_ = {ColumnStage.name: 1.0}
            if self._requires_sparse():
                self.stage_weights_[SparseStage.name] = MIN_WEIGHT

    def _load_training_stack(self, samples: Samples, group: list[int]) -> np.ndarray:
        stack = fill_empty_rows(samples.load_stack(group), self._column_moments)
        return mask_outliers(stack) if self.refine else stack

    def _build_crop_loader(self, samples: Samples, summary: TrainingSummary) -> TrainingCropLoader:
        return TrainingCropLoader(
            samples=samples,
            summary=summary,
            model=self._build_learning_model(samples),
            atom_shape=self.atom_shape_,
            n_parameters=self.n_components_ * self._get_atom_size() * (self.max_iter > 0),
            channel_scale=self._channel_scale,
            is_refined=self.refine,
            is_optional=self.refine and not self._requires_sparse(),
            n_jobs=self.n_jobs,
        )

    def _fit_atoms(
        self,
        samples: Samples,
        load_stack: Callable[[list[int]], np.ndarray],
        state: FitState | None,
        is_partial: bool,
    ) -> None:
        """Learn in units of `_channel_scale`, and store the atoms in the units of the data."""
        scale = self._channel_scale
        if state is not None:
            state = replace(state, atoms=rescale_atoms(state.atoms, 1 / scale))
        draw_atoms = partial(
            initialize_atoms, n_atoms=self.n_components_, atom_shape=self.atom_shape_
        )
        initializer = Initializer(self._estimate_alpha, draw_atoms)
        model = self._build_learning_model(samples)
        self._learn_atoms(samples, model, load_stack, initializer, state, is_partial)
        self.components_ = samples.convert_output(rescale_atoms(self._get_atoms(), scale))

    def _fit_stages(self, samples: Samples, summary: TrainingSummary) -> None:
        crops = [crop for crop in summary.crops if not crop.is_repeat]
        self.noise_level_ = estimate_noise_std([crop.values for crop in crops], self._seed)
        channel_model = summary.fit_channel_model()
        if self._channel_model is None or not np.isnan(channel_model.mean).any():
            self._channel_model = tuple(channel_model)
        coder = SparseCoder(
            self._build_filling_model(samples),
            self._get_atoms(),
            self._channel_scale,
            self.dict_init is not None,
            self._requires_sparse(),
        )
        stage_classes = STAGE_CLASSES if self.refine else ()
        models = {stage.name: stage.fit_model(summary, True) for stage in stage_classes}
        models[SparseStage.name] = coder
        context = StageContext(summary.pattern, summary.sample_shape, models, self._seed)
        preprocessor = Preprocessor(coder.model, channel_model)
        if self.refine:
            selector = StageSelector(summary.crops, context, preprocessor, self.n_jobs)
            configuration = selector.select_configuration()
        else:
            selector = StageSelector(crops, context, preprocessor, self.n_jobs)
            pattern = make_sentinel_pattern(len(self.atom_shape_))
            configuration = selector.validate_stage(SparseStage(context))._replace(pattern=pattern)
        self._store_configuration(configuration)
        self._stage_models = {
            stage.name: model
            for stage in stage_classes
            if stage.name in configuration.weights and (model := stage.fit_model(summary, False))
        }

    def _build_table_filler(self, samples: Samples) -> TableFiller | None:
        """Return None unless `fit` saw a plain table, and `samples` are rows of its width."""
        if self._table_model is None or set(samples.shapes) != {(self.n_features_in_,)}:
            return None
        return TableFiller(TableModel.from_tuples(self._table_model), self._requires_sparse())
