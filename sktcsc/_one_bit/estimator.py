"""The estimator for one-bit tensor completion."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from sktcsc._one_bit.chunked_operations import use_threads
from sktcsc._one_bit.fitting import fit_observations
from sktcsc._one_bit.incremental.update import update_attributes
from sktcsc._one_bit.inputs.mismatches import warn_caller
from sktcsc._one_bit.inputs.observations import Table, encode_table, find_classes, read_table
from sktcsc._one_bit.parameters import check_parameters
from sktcsc._one_bit.positive_only.fitting import fit_facts
from sktcsc._one_bit.prediction import PredictionMixin
from sktcsc._one_bit.progress import IterationLog
from sktcsc._pickles import VersionedEstimator
from sktcsc._utils.fit_scope import FitScopeMixin
from sktcsc._utils.progress import make_progress_bar


class OneBitTensorCompleter(PredictionMixin, FitScopeMixin, VersionedEstimator):
    r"""Probabilities for every cell of a tensor, from yes/no observations of some of them.

    Each row of `X` names a cell, with one column per axis, and `y` says what was seen there.
    With :math:`y = \pm 1`, the link :math:`f` and the noise scale :math:`\sigma`, `fit` solves

    .. math::

        \min \; -\sum_{n} w_n \log f\Big(y_n \big(b + L + \sum_{a, b} M_{ab}\big)_{x_n}
        / \sigma\Big) + \alpha \Big(\|L\|_\mathrm{TNN} + \sum_{a, b} \|M_{ab}\|_*\Big)
        + \sum_g \frac{\|b_g\|^2}{2 s_g^2}.

    :math:`L` is a tensor of low tubal rank, each :math:`M_{ab}` is a low-rank matrix over a pair
    of columns, and :math:`b` holds an intercept, shrunk offsets, and smooth effects of
    measurements. The nuclear norms are weighted by the labels' frequencies. Held-out entries choose
    the terms and alpha, and calibrate the result.

    With ``fit_intercept=False``, with `max_abs`, or with both `alpha` and `tube_transform`, the
    model is *plain*: :math:`L` spans all columns under an unweighted norm, and "auto" adds no
    pairs, symmetry or calibration. See :ref:`completion`.

    Parameters
    ----------
    alpha : float or "auto", default="auto"
        Weight of the nuclear norms, above zero. "auto" follows a regularization path, and
        keeps the value with the lowest held-out loss.
    unobserved : {"unknown", "no"}, default="unknown"
        The class of the cells that `X` does not list. With "no", `X` holds known facts, such as
        purchases, and the model predicts whether a cell is a fact. See :ref:`known-facts`.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns that hold labels, as names, numbers or a boolean mask. The others are
        measurements. With "from_dtype", float columns are measurements, but recurring whole
        numbers may also be IDs.
    shape : tuple of int, default=None
        With a shape, the columns of `X` are indices from 0, and empty slices are kept. Without,
        they are labels (numbers, strings, dates or categoricals) or measurements.
    link : {"logistic", "probit"}, default="logistic"
        The distribution function of the noise.
    noise_scale : float, default=1.0
        The scale of the noise, which sets the units of `decision_function` and `max_abs`.
    max_abs : float, default=None
        A bound on every cell of the tensor term. It selects ADMM.
    fit_intercept : bool, default=True
        Whether to fit an intercept, and a shrunk offset for each label of each axis.
    pairs : list of pairs of columns, None or "auto", default="auto"
        The pairs, by name or number, that get a low-rank matrix and offsets of their own.
    matrix_axes : pair of columns or "auto", default="auto"
        The two columns that form the tensor's slices. "auto" chooses from the data, but takes
        the first two for a plain model with a `shape`, or with `alpha` and `tube_transform`.
    symmetry : {"auto", "undirected", "directed", None}, default="auto"
        For two columns that hold the same things. "undirected" gives (i, j) and (j, i) one
        probability, and "directed" lets each inform the other.
    calibrate : bool or "auto", default="auto"
        Whether to scale each part of the logits by a gain that is fitted to held-out entries.
    tube_transform : {"auto", "dft", "dct", "learned"}, default="auto"
        "learned" uses the principal axes of the tubes of an earlier fit. "auto" chooses by
        held-out likelihood, and so which columns form the tube. Otherwise all further ones do.
    solver : {"auto", "admm", "factored"}, default="auto"
        Both reach the same optimum. The cost of "admm" follows the cells, and that of "factored"
        the observations. "auto" takes the faster that fits in memory.
    rho : float or "auto", default="auto"
        ADMM's penalty, which changes the speed and not the optimum. A number selects ADMM.
    max_iter : int, default=1000
        The most iterations for any one alpha.
    tol : float, default=1e-4
        Stop when the objective is estimated to be this close to its minimum, in relative terms.
        Below 1e-5, the solvers work in double precision.
    n_jobs : int, default=None
        Threads for `fit`, which help above 200,000 observations. Results do not depend on it.
    random_state : int, RandomState instance or None, default=0
        Seeds the choice of held-out cells, and the solvers' starting directions.
    verbose : int, default=0
        Whether to show a progress bar with the objective.
    callback : callable, default=None
        Called with the estimator, ready to predict, after each iteration of the final fit.
        Returning True stops the fit.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The negative class and the positive one.
    categories_ : list of ndarray
        The labels of each column, in order, and None last if one was missing. Under a symmetry,
        the two columns share theirs. For a measurement, up to 256 of its quantiles.
    is_categorical_ : ndarray of shape (n_axes,)
        Whether each column is read as labels.
    measurement_knots_ : dict
        For each column that is read as a measurement, an array of shape (2, n_knots): values, and
        their quantiles scaled to [-1, 1].
    alpha_ : float
        The alpha of the final fit.
    matrix_axes_, tube_axes_ : tuple of int
        The columns that form the tensor's slices, and those of its tubes, as in `tube_shape_`.
    symmetry_ : str or None
        The symmetry of the final fit.
    symmetric_axes_ : tuple of int or None
        The two columns that it joins.
    tube_transform_ : str
        The transform of the final fit.
    solver_ : str
        The solver of the final fit.
    rho_ : float or None
        ADMM's last penalty for the tensor. None for the factored solver.
    search_results_ : dict of ndarray
        The "terms", "symmetry", "tube_transform", "alpha" and held-out "log_loss" per candidate.
    tube_shape_ : tuple of int
        The axes along which the transform acts; (1,) for a matrix. Under "directed", a first
        axis of length 2 holds cell (i, j) and cell (j, i).
    tube_combinations_ : ndarray of shape (tube length, n_tube_axes) or None
        Where only observed combinations form the tube, their indices in `categories_`.
    tube_basis_ : ndarray of shape (tube length, tube length) or None
        The learned transform, with a column for each slice.
    low_rank_ : ndarray of shape (n1, n2, tube length), or tuple of three ndarrays
        The tensor term over `noise_scale`. The factored solver gives `(A, B, W)`, which stands
        for ``np.einsum("ic,jc,kc->ijk", A, B, W).real``.
    pair_terms_ : dict
        The matrix of each pair of columns, in the form of `low_rank_` with a tube of length 1.
    label_scales_ : list of pairs of ndarray
        For the tensor and then each pair, the scales by which its rows and its columns are
        divided before the norm is taken.
    calibration_gains_ : ndarray of shape (n_terms,)
        The gains of those terms. The stored terms and offsets include their gains.
    singular_values_ : ndarray of shape (tube length, tubal rank)
        Those that the tensor's norm sums, descending along each row and padded with zeros.
    intercept_ : float
        The global offset.
    offsets_ : list of ndarray
        The offset of each label, ordered as `categories_`.
    offset_scales_ : ndarray of shape (n_axes,)
        Their :math:`s_g`; zero for a column without offsets.
    joint_offsets_ : dict
        For each set of columns that has them: the indices of its observed combinations of
        labels, of shape (n, n_columns), and their offsets.
    joint_offset_scales_ : dict
        Their :math:`s_g`.
    smooth_effects_ : dict
        Each key is `(axes, basis)`: some columns of labels, and a product of orthonormal Legendre
        polynomials of quantiles, as `(column, degree)` pairs. Each value is as in `joint_offsets_`.
    calibration_curve_ : ndarray of shape (2, n_knots) or None
        With ``unobserved="no"``, the piecewise linear map from the sum of the terms to the logit.
    n_iter_ : int
        Iterations of the final fit.
    objective_history_ : ndarray of shape (n_iterations,)
        The objective after each of them.
    n_features_in_ : int
        The number of axes.
    feature_names_in_ : ndarray of shape (n_axes,)
        The names of the columns, if `X` had string names.

    References
    ----------
    M. Davenport, Y. Plan, E. van den Berg and M. Wootters, "1-bit matrix completion", Information
    and Inference 3(3), 2014.

    M. Kilmer and C. Martin, "Factorization strategies for third-order tensors", Linear Algebra and
    its Applications 435(3), 2011.

    S. Rendle and L. Schmidt-Thieme, "Pairwise interaction tensor factorization for personalized
    tag recommendation", WSDM 2010.

    Examples
    --------
    >>> from sktcsc import OneBitTensorCompleter
    >>> from sktcsc.datasets import make_one_bit_tensor
    >>> X, y, logits = make_one_bit_tensor((30, 30, 4), 6000, rank=1, random_state=0)
    >>> model = OneBitTensorCompleter().fit(X, y)
    >>> model.predict_proba([[0, 1, 2]]).shape
    (1, 2)
    >>> agreement = (model.complete() > 0.5) == (logits > 0)
    >>> bool(agreement.mean() > 0.85)
    True
    """

    solver_: str

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        unobserved: str = "unknown",
        categorical_features: ArrayLike | str | None = "from_dtype",
        shape: tuple[int, ...] | None = None,
        link: str = "logistic",
        noise_scale: float = 1.0,
        max_abs: float | None = None,
        fit_intercept: bool = True,
        pairs: Sequence[tuple[int | str, int | str]] | str | None = "auto",
        matrix_axes: tuple[int | str, int | str] | str = "auto",
        symmetry: str | None = "auto",
        calibrate: bool | str = "auto",
        tube_transform: str = "auto",
        solver: str = "auto",
        rho: float | str = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        verbose: int = 0,
        callback: Callable[["OneBitTensorCompleter"], bool | None] | None = None,
    ) -> None:
        self.alpha = alpha
        self.unobserved = unobserved
        self.categorical_features = categorical_features
        self.shape = shape
        self.link = link
        self.noise_scale = noise_scale
        self.max_abs = max_abs
        self.fit_intercept = fit_intercept
        self.pairs = pairs
        self.matrix_axes = matrix_axes
        self.symmetry = symmetry
        self.calibrate = calibrate
        self.tube_transform = tube_transform
        self.solver = solver
        self.rho = rho
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.callback = callback

    def fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Fit the model to observed entries.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_observations, n_axes)
            The cell of each observation; repeated rows are repeated observations. Without `y`,
            a dense tensor of two values, with NaN or a mask where nothing was observed: an array, a
            wide table or a DataArray. With ``unobserved="no"``, rows of facts or a sparse array.
        y : array-like of shape (n_observations,), default=None
            Any two classes. The one that sorts last is the positive one. With
            ``unobserved="no"``, all true or omitted.
        sample_weight : array-like of shape (n_observations,), default=None
            How many observations each row stands for. For a dense tensor, it has that shape.
        **params : dict
            Metadata for callbacks, such as `X_val`. It requires `enable_metadata_routing=True`.

        Returns
        -------
        self : OneBitTensorCompleter
            The fitted estimator.
        """
        check_parameters(vars(self))
        params["sample_weight"] = sample_weight
        with self._fit_scope(X, y, params), use_threads(self.n_jobs):
            self._fit_table(X, y, sample_weight)
        return self

    def partial_fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Add observations and their new labels to the fitted model, without a new search.

        The first call equals `fit`, and chooses the terms, their ranks and the calibration.

        Parameters
        ----------
        X, y : array-like
            Only the new observations, as for `fit`. After the first call, `y` may hold one class.
        classes : array-like of shape (2,), default=None
            If given, it must equal `classes_`.
        sample_weight : array-like of shape (n_observations,), default=None
            As for `fit`.
        **params : dict
            Metadata for callbacks, as for `fit`.

        Returns
        -------
        self : OneBitTensorCompleter
            The updated estimator.
        """
        check_parameters(vars(self))
        params["sample_weight"] = sample_weight
        is_fitted = self.__sklearn_is_fitted__()
        with self._fit_scope(X, y, params, method="partial_fit"), use_threads(self.n_jobs):
            if is_fitted:
                is_positive_only = self.calibration_curve_ is not None
                table = read_table(
                    X, y, sample_weight, self.shape, is_positive_only, self.n_features_in_
                )
                self._validate_columns(X, table, reset=False)
                self.__dict__.update(update_attributes(vars(self), self._get_schema(), table))
                self._fit_monitor.end_iteration()
            else:
                self._fit_table(X, y, sample_weight)
            if classes is not None and not np.array_equal(np.unique(classes), self.classes_):
                raise ValueError(f"classes={classes!r} differs from those of y, {self.classes_}.")
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "low_rank_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True
        tags.input_tags.allow_nan = True
        tags.classifier_tags.multi_class = False
        return tags

    def _fit_table(self, X: Any, y: Any, sample_weight: Any) -> None:
        is_positive_only = self.unobserved == "no"
        table = read_table(X, y, sample_weight, self.shape, is_positive_only)
        self._validate_columns(X, table, reset=True)
        self.classes_ = find_classes(table, is_positive_only)
        observations = encode_table(table, self.classes_, vars(self))
        del table  # A copy of the data.

        schema = observations.schema
        self.is_categorical_ = schema.is_categorical
        self.measurement_knots_ = schema.knots
        self._shape = schema.shape
        self._zones = schema.zones
        self._link = self.link
        self._noise_scale = self.noise_scale
        self._max_abs = self.max_abs
        self._averages_probabilities = True
        with make_progress_bar(self.verbose, "Completing", None) as bar:
            log = IterationLog(self.__dict__, self._fit_monitor, bar)
            (fit_facts if is_positive_only else fit_observations)(observations, vars(self), log)
        log.store_attributes()
        if not log.is_finished:
            hint = "" if self.rho == "auto" else ", or leave rho on 'auto'"
            warn_caller(
                f"The {self.solver_} solver did not reach tol={self.tol} in {self.max_iter} "
                f"iterations. Raise max_iter, tol or alpha{hint}.",
                ConvergenceWarning,
            )

    def _validate_columns(self, X: Any, table: Table, reset: bool) -> None:
        """Store or check the number and the names of the columns, or of a tensor's axes."""
        if not table.is_tensor:
            validate_data(self, X, reset=reset, skip_check_array=True)
        elif reset:
            self.n_features_in_ = len(table.columns)
            if table.names:
                self.feature_names_in_ = np.array(table.names, object)
        else:
            self._get_schema().check_tensor_axes(table.names, len(table.columns))
