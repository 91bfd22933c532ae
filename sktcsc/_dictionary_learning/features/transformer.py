"""The learner as a scikit-learn transformer: one row of features for each sample."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_array, vstack
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from sktcsc._csc import feature_rows
from sktcsc._csc.backends.cpu.backend import CpuBackend
from sktcsc._csc.background import get_background_grid
from sktcsc._csc.base import BaseTensorCSC
from sktcsc._csc.codes import Codes
from sktcsc._csc.layout import Layout, get_layout
from sktcsc._csc.model import CodingReport, decode_stack, encode_stack
from sktcsc._dictionary_learning.features import correlations
from sktcsc._inputs.axes import Axes, Shape, parse_shape
from sktcsc._inputs.samples import STACK_PIXELS, Samples
from sktcsc._inputs.set_output import get_output_library
from sktcsc._utils.checks import check_choice, check_flag, check_memory, is_auto
from sktcsc._utils.devices import get_array_device, to_numpy
from sktcsc._utils.feature_names import make_column_names

_MAX_DENSE_COLUMNS = 4096


@dataclass(repr=False, eq=False, kw_only=True)
class CodeTransformer(BaseTensorCSC):
    """The methods and parameters that concern rows of features."""

    features: str = "codes"
    pooling: tuple[int, ...] | None = None
    sparse_output: bool | str = "auto"

    if TYPE_CHECKING:  # Fitted attributes are not dataclass fields.
        _training_excerpts: list[np.ndarray] = field(init=False)
        _median_excerpt_shape: Shape = field(init=False)

    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Learn the atoms, then `transform` the same samples.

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
        features : CSR array or ndarray of shape (n_samples, n_features_out)
            As `transform` gives them.
        """
        with self._fit_scope(X, y, params):
            samples = self._read_training_samples(X, y)
            self._check_sample_rows(samples)
            if self.features == "codes":
                self._resolve_sparse_output(samples)
            self._fit_samples(samples, state=None, is_partial=False)
        return self.transform(X)

    def transform(self, X: Any) -> Any:
        """Describe each sample by one row of features.

        Parameters
        ----------
        X : array-like of shape `(n_samples, *axes)`, or sequence of samples
            Samples of the size seen in `fit`; of any size with `pooling` or
            ``features="correlations"``.

        Returns
        -------
        features : CSR array or ndarray of shape (n_samples, n_features_out)
            The code maps in C order as ``(n_components, *grid)``, then the background's
            coefficients. With `pooling`, the largest magnitudes as ``(n_components, *pooling)``.
            With ``features="correlations"``, the columns that `get_feature_names_out` names.
        """
        samples = self._read_samples(X)
        self._check_sample_rows(samples)
        rows = self._compute_features(samples)
        # `set_output` would give the rows the index of X, which has one entry per time step.
        return samples.index_by_instance(rows) if get_output_library(self) == "pandas" else rows

    def _compute_features(self, samples: Samples) -> Any:
        is_sparse = self._resolve_sparse_output(samples)
        if self.features == "correlations":
            rows = self._pool_correlations(samples)
            return csr_array(rows) if is_sparse else samples.convert_output(rows)
        model = self._build_model(samples)
        with self._map_stacks(encode_stack, model, samples) as stacks:
            if cell_counts := self._get_cell_counts():
                convert = partial(feature_rows.to_pooled_rows, cell_counts=cell_counts)
            elif is_sparse:
                convert = partial(feature_rows.to_sparse_rows)
            else:
                backend = CpuBackend() if samples.cuda_index is None else model.backend
                shape = (len(samples), self._count_columns())
                rows = feature_rows.to_dense_rows(stacks, shape, samples.dtype, backend)
                return samples.move_to_device(rows)
            chunks = [convert(encoded, self.n_components_, samples.dtype) for encoded in stacks]
        rows = chunks[0] if len(chunks) == 1 else vstack(chunks, format="csr")
        return rows if is_sparse else samples.convert_output(rows.toarray())

    def inverse_transform(self, X: Any) -> Any:
        """Reconstruct samples from their features, background included.

        Parameters
        ----------
        X : {array-like, sparse array} of shape (n_samples, n_features_out)
            Rows from `transform`.

        Returns
        -------
        samples : ndarray
            Shaped like the samples seen in `fit`; a table if that was one.
        """
        check_is_fitted(self)
        if self._is_pooled:
            raise ValueError("Pooled features have no inverse. Use encode and decode.")
        device = get_array_device(X)
        X = check_array(
            to_numpy(X) if device else X, accept_sparse="csr", dtype=[np.float64, np.float32]
        )
        if X.shape[1] != (column_count := self._count_columns()):
            raise ValueError(f"X has {X.shape[1]} columns, but transform gives {column_count}.")
        sample_layout = self._get_fitted_layout()
        background_shape = self._get_background_shape(sample_layout)
        shape = (X.shape[0], *(self.sample_shape_ or ()))
        check_memory(X.dtype.itemsize * math.prod(shape), "The result", "Pass fewer rows.")
        result = np.empty(shape, X.dtype)
        rows = csr_array(X)
        chunk_size = max(1, STACK_PIXELS // math.prod(sample_layout.shape))
        for start in range(0, len(result), chunk_size):
            chunk = rows[start : start + chunk_size]
            layout = replace(sample_layout, n_samples=chunk.shape[0])
            codes, background = feature_rows.from_sparse_rows(
                chunk, layout, self.n_components_, background_shape
            )
            result[start : start + chunk_size] = self._decode_codes(layout, codes, background)
        if hasattr(self, "n_features_in_") and not self.channel_names_:
            result = result.reshape(len(result), -1)
        return device.from_numpy(result) if device else result

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name each column of `transform`.

        Codes are named ``atom<k>_<position>`` and ``background<position>_<channel>``. Correlations
        are named ``atom<k>_dilation<d>_<statistic>``, with ``_diff`` before the statistic for those
        of the first differences, and with ``_cell<position>`` at the end if `pooling` is set.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Only checked against the names seen in `fit`.

        Returns
        -------
        feature_names_out : ndarray of str objects
            One name per column of `transform`. Past 262,144 columns, it is an array-like that
            writes the names out only when they are read.
        """
        check_is_fitted(self)
        if hasattr(self, "n_features_in_"):
            OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        if self.features == "correlations":
            names = correlations.generate_feature_names(*self._get_correlation_structure())
            return np.fromiter(names, object)
        return make_column_names(dict(zip(("atom", "background"), self._get_column_shapes())))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.array_api_support = self.sparse_output is False
        return tags

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice("features", self.features, ["codes", "correlations"])
        if not is_auto(self.sparse_output):
            check_flag("sparse_output", self.sparse_output)

    @property
    def _is_pooled(self) -> bool:
        """Whether rows summarize regions of a sample, and so suit samples of any size."""
        return self.pooling is not None or self.features == "correlations"

    def _get_cell_counts(self) -> Shape | None:
        cell_counts = None if self.pooling is None else parse_shape("pooling", self.pooling)
        if cell_counts and len(cell_counts) != len(self.atom_shape_):
            raise ValueError(
                f"pooling={cell_counts} needs one count per axis of {self.atom_shape_} atoms."
            )
        return cell_counts

    def _check_has_excerpts(self) -> None:
        if not self._training_excerpts:
            raise ValueError(
                "This model was stored by an earlier release, without the excerpts of the training "
                'data that score_anomalies and features="correlations" need. Call partial_fit or '
                "fit on that data."
            )

    def _get_correlation_structure(self) -> tuple[list[correlations.FeatureGroup], int, Shape]:
        """Return the feature groups, the number of atoms and the grid of cells."""
        self._check_has_excerpts()
        groups = correlations.list_feature_groups(self._median_excerpt_shape, self.atom_shape_)
        return groups, self.n_components_, self._get_cell_counts() or (1,) * len(self.atom_shape_)

    def _pool_correlations(self, samples: Samples) -> np.ndarray:
        groups, _, cell_counts = self._get_correlation_structure()
        model = self._build_model(samples)
        pooler = correlations.CorrelationPooler(
            self._get_atoms(), self._training_excerpts, groups, cell_counts, model.circular
        )
        with self._map_stacks(partial(_pool_stack, pooler), model, samples) as chunks:
            return np.concatenate(list(chunks))

    def _check_sample_rows(self, samples: Samples) -> None:
        """Raise unless `transform` can give a row for each of `samples`."""
        if samples.is_one_series:
            raise ValueError(
                "transform gives a row per sample, and the labels of X make it one sample: pass "
                "[table] or [array]. If its first axis indexes samples, pass X.to_numpy() or, for "
                "a table, give sample_shape=(n_columns,)."
            )
        if not self._is_pooled and set(samples.shapes) != {self.sample_shape_}:
            raise ValueError(
                "Each column of transform is a position, so all samples must have the shape seen "
                f"in fit ({self.sample_shape_}); got {sorted(set(samples.shapes))[:3]}. For "
                'samples of any size, use encode, or set pooling or features="correlations".'
            )

    def _resolve_sparse_output(self, samples: Samples) -> bool:
        """Return whether rows are sparse, and raise if dense ones would not fit in memory."""
        column_count = self._count_columns()
        is_sparse = self.sparse_output
        if is_auto(is_sparse):
            is_table_output = get_output_library(self) != "default"
            needs_dense = is_table_output or samples.device or self._is_pooled
            is_sparse = not needs_dense and column_count > _MAX_DENSE_COLUMNS
        if not is_sparse or self.features == "correlations":
            check_memory(
                len(samples) * column_count * samples.dtype.itemsize,
                f"Dense output of {len(samples):,} x {column_count:,} features",
                "Pass fewer samples, or use fewer atoms or cells."
                if self._is_pooled
                else "Use sparse_output=True without a DataFrame, pooling, or encode.",
            )
        return bool(is_sparse)

    def _count_columns(self) -> int:
        if self.features == "correlations":
            return math.prod(correlations.get_feature_shape(*self._get_correlation_structure()))
        return sum(map(math.prod, self._get_column_shapes()))

    def _get_column_shapes(self) -> list[Shape]:
        if cell_counts := self._get_cell_counts():
            return [(self.n_components_, *cell_counts)]
        layout = self._get_fitted_layout()
        shapes = (self.n_components_, *layout.grid_shape), self._get_background_shape(layout)
        return [shape for shape in shapes if shape]

    def _get_fitted_axes(self) -> Axes:
        return Axes(len(self.atom_shape_), self.channel_axis_)

    def _get_fitted_layout(self) -> Layout:
        if self.sample_shape_ is None:
            raise ValueError("fit saw samples of different sizes. Use encode, or set pooling.")
        shape, n_channels = self._get_fitted_axes().split_shape(self.sample_shape_)
        return get_layout((1, *shape, n_channels), self.atom_shape_, self.boundary == "circular")

    def _get_background_shape(self, layout: Layout) -> Shape | None:
        spacing = self.background_
        return (*get_background_grid(layout.shape, spacing), layout.n_channels) if spacing else None

    def _decode_codes(
        self, layout: Layout, codes: Codes, background: np.ndarray | None
    ) -> np.ndarray:
        atoms = self._get_atoms().astype(np.result_type(codes.value, np.float32))
        stack = decode_stack(layout, atoms, codes, background, self.background_)
        return np.ascontiguousarray(self._get_fitted_axes().restore_layout(stack))


def _pool_stack(
    pooler: correlations.CorrelationPooler, _: Any, __: Any, stack: np.ndarray, n_jobs: int | None
) -> tuple[np.ndarray, CodingReport]:
    """Adapt `pooler` to `map_stacks`."""
    return pooler.compute_features(stack), CodingReport()
