"""The methods that query a fitted completer."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from sktcsc._one_bit.entries import Rows
from sktcsc._one_bit.fitted_model import FittedModel
from sktcsc._one_bit.inputs import targets
from sktcsc._one_bit.inputs.columns import read_columns
from sktcsc._one_bit.inputs.mismatches import warn_caller
from sktcsc._one_bit.inputs.schema import Schema
from sktcsc._one_bit.queries import complete_selection, find_best_labels, label_embeddings
from sktcsc._utils.checks import check_flag, check_number


class PredictionMixin(ClassifierMixin):
    """Predictions, recommendations and embeddings, from the attributes that `fit` stores."""

    classes_: np.ndarray
    categories_: list[np.ndarray]
    is_categorical_: np.ndarray
    measurement_knots_: dict[int, np.ndarray]
    calibration_curve_: np.ndarray | None
    n_features_in_: int
    _observed_cells: np.ndarray  # (n_axes, n_observed)
    _shape: tuple[int, ...] | None
    _zones: Sequence[bool | None]
    _noise_scale: float

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the calibrated logit of each row's cell, times `noise_scale`.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_axes)
            Cells. A label unseen in `fit` gets the mean probability over its column's labels.

        Returns
        -------
        ndarray of shape (n_rows,)
            Above zero where `classes_[1]` is the more probable.
        """
        rows = self._read_rows(X)
        return self._get_model().compute_logits(rows)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class at each row's cell.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_axes)
            Cells, as for `decision_function`.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            Ordered as `classes_`.
        """
        logits = self.decision_function(X) / self._noise_scale
        return self._get_model().link_function.probability(np.stack([-logits, logits], axis=1))

    def predict(self, X: Any) -> np.ndarray:
        """Return the more probable class at each row's cell.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_axes)
            Cells, as for `decision_function`.

        Returns
        -------
        ndarray of shape (n_rows,)
            Elements of `classes_`.
        """
        is_yes = self.decision_function(X) > 0
        return self.classes_[is_yes.astype(np.intp)]

    def score(
        self, X: Any, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the mean log-likelihood, which unlike accuracy suits imbalanced classes.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_axes)
            Cells, as for `decision_function`.
        y : array-like of shape (n_rows,), default=None
            The class of each row. With ``unobserved="no"``, None means that all rows are facts.
        sample_weight : array-like of shape (n_rows,), default=None
            The weight of each row in the mean.

        Returns
        -------
        float
            Minus the log-loss, so higher is better.
        """
        logits = self.decision_function(X) / self._noise_scale
        if y is not None or self.calibration_curve_ is None:
            y = targets.read_targets(y, len(logits))
        is_yes = targets.read_positive_mask(y, self.classes_, len(logits))
        weights = targets.read_weights(sample_weight, len(logits))
        loss = self._get_model().link_function.compute_loss(logits, weights * [is_yes, ~is_yes])
        return -loss / float(weights.sum())

    def complete(self, at: Mapping[int | str, Any] | None = None, *, as_frame: bool = False) -> Any:
        """Return the probability of `classes_[1]` in every cell of the tensor, or of a selection.

        Parameters
        ----------
        at : dict, default=None
            A label or a list of labels for some of the columns, each given by name or number, as
            in ``{"user": ["ann", "bob"], "time": "night"}``. Only those cells are computed.
            Unseen labels are allowed.
        as_frame : bool, default=False
            Whether to return a pandas DataFrame, with the labels as its index and one column,
            "probability".

        Returns
        -------
        ndarray or DataFrame
            With an axis for each column that `at` does not fix to a single label, in the order of
            `X`. Labels are ordered as in `at`, or else as in `categories_`.
        """
        check_is_fitted(self)
        check_flag("as_frame", as_frame)
        selection = {} if at is None else at
        return complete_selection(self._get_model(), self._get_schema(), selection, as_frame)

    def recommend_labels(
        self, X: Any, column: int | str, k: int = 10
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each row, the most probable labels of `column` not yet observed with it.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_axes - 1)
            The other columns. A single one may be one-dimensional. If `X` includes `column`, that
            is ignored.
        column : int or str
            The number or name of the column whose labels are ranked.
        k : int, default=10
            The number of labels for each row.

        Returns
        -------
        labels : ndarray of shape (n_rows, k)
            The most probable first. If fewer than `k` are left, the row is padded with None.
        probabilities : ndarray of shape (n_rows, k)
            Of `classes_[1]`, as in `predict_proba`, padded with NaN.
        """
        check_is_fitted(self)
        check_number("k", k, integer=True, positive=True)
        schema = self._get_schema()
        axis = schema.get_label_axis(column, "column")
        if self._observed_cells.size == 0:
            warn_caller(
                "This model was stored by a release that did not keep the observed cells, so "
                "their labels are not excluded. Fit it again to exclude them."
            )
        queries = schema.encode_other_columns(X, axis)
        return find_best_labels(self._get_model(), schema, self._observed_cells, queries, axis, k)

    def embeddings(
        self, column: int | str, n_components: int | None = None, *, as_frame: bool = False
    ) -> Any:
        """Return coordinates for the labels of one column, from the low-rank terms over it.

        The squared distance between two labels is the mean squared difference of their values,
        summed over those terms. Offsets are left out.

        Parameters
        ----------
        column : int or str
            Its number or name.
        n_components : int, default=None
            The number of coordinates, padded with zeros. By default, all that are not zero.
        as_frame : bool, default=False
            Whether to return a pandas DataFrame, with the labels as its index.

        Returns
        -------
        ndarray or DataFrame of shape (n_labels, n_components)
            Rows are ordered as `categories_`. Columns are orthogonal, in descending order of norm.
        """
        check_is_fitted(self)
        check_number("n_components", n_components, integer=True, positive=True, also=[None])
        check_flag("as_frame", as_frame)
        schema = self._get_schema()
        axis = schema.get_label_axis(column, "embeddings")
        coordinates = self._get_model().compute_embeddings(axis)
        coordinates = np.pad(coordinates, [(0, 0), (0, n_components or 0)])[:, :n_components]
        return label_embeddings(coordinates, schema, axis) if as_frame else coordinates

    def _read_rows(self, X: Any) -> Rows:
        check_is_fitted(self)
        if getattr(X, "shape", ()) == self._shape and X.shape[1:] != (self.n_features_in_,):
            raise ValueError("X needs a row for each cell. For the whole tensor, call complete().")
        columns = read_columns(X)
        validate_data(self, X, reset=False, skip_check_array=True)
        return self._get_schema().encode_rows(columns)

    def _get_schema(self) -> Schema:
        names = list(getattr(self, "feature_names_in_", []))
        return Schema(
            names,
            self.categories_,
            self._zones,
            self._shape,
            self.is_categorical_,
            self.measurement_knots_,
        )

    def _get_model(self) -> FittedModel:
        return FittedModel.from_attributes(vars(self))
