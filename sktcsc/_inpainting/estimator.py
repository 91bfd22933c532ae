"""The estimator that fills missing entries."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from sktcsc._csc.docstrings import insert_shared_docs
from sktcsc._inpainting.filler import Filler
from sktcsc._inpainting.fitting import InpainterFitMixin
from sktcsc._inpainting.gap_limit import parse_max_gap
from sktcsc._inpainting.gaussian import GaussianModel
from sktcsc._inpainting.missing_pattern import MissingPattern
from sktcsc._inpainting.outputs import drop_columns, finalize_results
from sktcsc._inpainting.pipeline import Configuration, FillResult
from sktcsc._inpainting.stages.patch_groups import PatchGroupStage
from sktcsc._inpainting.table import TableModel
from sktcsc._inpainting.tasks import FillTask
from sktcsc._inpainting.uncertainty import ErrorModel
from sktcsc._inputs.samples import Samples
from sktcsc._inputs.set_output import SetOutputMixin, convert_table_output
from sktcsc._statistics.holdout import compute_holdout_score
from sktcsc._utils.checks import check_flag, check_memory


@insert_shared_docs
@dataclass(repr=False, eq=False, kw_only=True)
class TensorCSCInpainter(  # type: ignore[call-arg]
    SetOutputMixin, OneToOneFeatureMixin, InpainterFitMixin, auto_wrap_output_keys=None
):
    r"""Fill the missing entries of tables, signals, images, video and spectral cubes.

    `fit` learns atoms from complete or incomplete samples. `transform` solves

    .. math::

        \min_z \frac12 \Big\| W \odot \big(Y - B - \sum_k d_k * z_k\big) \Big\|_F^2
        + \alpha \sum_k \|z_k\|_1 + \beta \sum_k \|z_k\|_F

    for each sample, where the mask :math:`W` is zero at missing entries, :math:`B` is a smooth
    background and :math:`\beta` is `tube_alpha`. By default that is one stage of several, beside
    non-local patch groups, local cosine transforms, autoregression and low-rank completion, and
    `fit` weighs the stages by their hold-out error. A plain table of separate measurements is
    imputed from the covariance of its columns. Read more in the :ref:`user guide <inpainting>`.

    Parameters
    ----------
    {model_parameters}
    alpha : float or "auto", default="auto"
        The weight of the L1 penalty, in the units of the data; for a plain table, in each column's
        standard deviations. "auto" follows each sample's own scale, is larger for learning than
        for filling. An "auto" `code_tol` stops at a duality gap of 0.5 under an "auto" alpha, and
        otherwise at 0.1 if `refine` is set. If `alpha`, `tube_alpha`, `rho` or `rho_schedule` is
        given, the sparse stage always takes part.
    refine : bool, default=True
        Whether to combine the stages that have the lowest hold-out error. False gives the sparse
        solution alone, except in a plain table, whose columns have no order.
    max_gap : float, str or timedelta, default=None
        Leave longer gaps along the time axis missing. A number counts time steps; ``"3h"`` or a
        timedelta is a duration. As in xarray, the length of a gap is the distance between the
        observations on either side, so one missing step has length 2.
    min_value, max_value : float, array-like or dict, default=-np.inf, np.inf
        Limits for the filled values: one for all, or one per column of a 2-D `X`, or else per
        channel. A dict or a Series gives them by column name. They apply in addition to the bounds
        that the data shows.
    add_indicator : bool, default=False
        Whether to append a 0/1 column for each column of `X` that had missing values in `fit`.
    keep_empty_features : bool, default=False
        Whether a column that `fit` never observed is filled with zero. By default it is dropped
        from a plain table, as by :class:`~sklearn.impute.SimpleImputer`, and stays missing in a
        series.
    denoise : bool or float, default=False
        Whether to remove noise too, from observed entries as well as filled ones. True estimates
        each sample's noise, which may be correlated, depend on the intensity, or include impulses.
        A number is the standard deviation of white noise, in the units of the data. A plain table
        is only filled. See :ref:`denoising`.
    max_iter : int, default=5
        The most iterations of learning; with `batch_size`, passes over the samples.
    {solver_parameters}

    Attributes
    ----------
    alpha_ : float
        The alpha that fills a sample of the training data's scale.
    stage_weights_ : dict of str to float
        The stages that run, in order; see :ref:`inpainting`. Each moves the estimate this fraction
        of the way to its own. It is empty if no stage improves on linear interpolation. A sample
        whose gaps differ from those in `fit` gets other weights in `transform`.
    indicator_features_ : ndarray of int or None
        The columns of `X` that get an indicator; None unless `add_indicator` is set.
    patch_shape_ : tuple of int or None
        The shape of the patches in "patch_groups"; None if that stage is skipped.
    noise_level_ : ndarray of shape (`n_channels_`,)
        The standard deviation of the training samples' noise; NaN if they are too small to
        tell. With ``denoise=True``, it serves for samples that are too small to show their own.
    {attributes}

    See Also
    --------
    mask_missing : Mark the entries to fill.
    TensorCSCDictionaryLearning : The same atoms, for codes and features.

    References
    ----------
    A. Bibi and B. Ghanem, "High order tensor formulation for convolutional sparse coding", ICCV,
    2017.

    S. Gu, Q. Xie, D. Meng, W. Zuo, X. Feng and L. Zhang, "Weighted nuclear norm minimization and
    its applications to low level vision", International Journal of Computer Vision 121, 2017.

    Examples
    --------
    >>> import numpy as np
    >>> from sktcsc import TensorCSCInpainter, mask_missing
    >>> image = np.sin(np.arange(48)[:, None] / 2 + np.arange(48) / 3)
    >>> incomplete = mask_missing(image, np.random.default_rng(0).random((48, 48)) < 0.5)
    >>> [filled] = TensorCSCInpainter(random_state=0).fit_transform([incomplete])
    >>> bool(np.abs(filled - image).mean() < 0.01)
    True
    """

    @property
    def patch_shape_(self) -> tuple[int, ...] | None:
        return self._stage_options.get(PatchGroupStage.name)

    @convert_table_output
    def transform(self, X: Any, *, return_std: bool = False) -> Any:
        """Fill the missing entries. Unless `denoise` is set, observed ones stay bit for bit.

        Parameters
        ----------
        X : array-like of shape `(n_samples, *axes)`, or sequence of samples
            Samples of any size. NaN, or the mask of a masked array, marks missing entries.
        return_std : bool, default=False
            Whether to return the uncertainty of each entry too.

        Returns
        -------
        filled : array-like, or list
            An array of the shape of `X`, or a list for a list. A table, a Series or a DataArray
            that is one sample comes back as such, with its labels.
        std : array-like, or list
            Only with `return_std`. Standard deviations in the same form: zero at observed entries,
            and NaN at those that stay missing. About 90 % of the true values lie within 1.645 of
            them from the fill.
        """
        check_flag("return_std", return_std)
        samples = self._read_samples(X)
        size = samples.n_entries * samples.dtype.itemsize * (1 + 2 * return_std)
        check_memory(size, "The filled samples", "Transform a slice of X at a time.")
        task = self._build_task(samples, return_std)
        is_unknown_channel = np.full(self.n_channels_, isinstance(task.filler, Filler))
        if self._channel_model is not None:
            is_unknown_channel &= np.isnan(GaussianModel(*self._channel_model).mean)
        model = self._build_filling_model(samples)
        with self._map_stacks(task.fill_stack, model, samples) as stacks:
            results: Iterable[FillResult] = finalize_results(
                samples,
                stacks,
                is_unknown_channel,
                parse_max_gap(self.max_gap),
                self.keep_empty_features,
            )
            if return_std:
                results = list(results)
            filled = self._assemble_output(samples, (result.values for result in results), False)
        if not return_std:
            return filled
        return filled, self._assemble_output(samples, (result.std for result in results), True)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the negative mean squared error in filling held-out entries.

        They have the pattern of each sample's own gaps, and depend only on it and `random_state`.
        Errors are divided by the standard deviation of their channel or, in a plain table, column.

        Parameters
        ----------
        X : array-like of shape `(n_samples, *axes)`, or sequence of samples
            In samples without gaps, scattered entries are held out.
        y : None
            Ignored.

        Returns
        -------
        score : float
            Higher is better. Filling with the mean scores about -1. It is NaN if no entry can be
            held out.
        """
        samples = self._read_samples(X)
        function = self._build_task(samples, return_std=False).compute_holdout_error
        model = self._build_filling_model(samples)
        with self._map_stacks(function, model, samples) as errors:
            return compute_holdout_score(errors)

    @available_if(lambda self: hasattr(self, "n_features_in_") or not hasattr(self, "components_"))
    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the output columns, for a table.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Names for a table that had none.

        Returns
        -------
        feature_names_out : ndarray of str objects
            The input's, without dropped columns, followed by those of any indicators.
        """
        check_is_fitted(self)
        names = super().get_feature_names_out(input_features)
        indicator_names = self._get_indicator_names(names)
        return np.array([*np.delete(names, self._get_dropped_columns()), *indicator_names], object)

    def _build_task(self, samples: Samples, return_std: bool) -> FillTask:
        table_filler = self._build_table_filler(samples)
        limits = self._check_output_parameters(samples, is_plain_table=table_filler is not None)
        column_moments = self._column_moments if samples.is_table else None
        filler = table_filler or self._build_filler()
        return FillTask(filler, column_moments, *limits, return_std, self._seed)

    def _build_filler(self) -> Filler:
        configuration = Configuration(
            MissingPattern(*self._missing_pattern),
            self.stage_weights_,
            self._stage_options,
            self._error_model and ErrorModel(*self._error_model),
        )
        is_estimated = isinstance(self.denoise, bool | np.bool_)
        noise = (
            self.noise_level_ if is_estimated else np.full(self.n_channels_, self.denoise, float)
        )
        return Filler(
            configuration=configuration,
            is_refined=self.refine,
            channel_scale=self._channel_scale,
            has_user_atoms=self.dict_init is not None,
            requires_sparse=self._requires_sparse(),
            channel_model=self._channel_model and GaussianModel(*self._channel_model),
            stage_models=self._stage_models,
            noise_std=noise if self.denoise else None,
            estimates_noise=is_estimated,
            seed=self._seed,
        )

    def _assemble_output(self, samples: Samples, stacks: Iterable[Any], is_std: bool) -> Any:
        """Wrap `stacks` like `X`, without its empty columns and with any indicator columns."""
        output = samples.assemble(stacks)
        if samples.is_table:
            output = drop_columns(output, self._get_dropped_columns())
        if self.add_indicator:
            names = self._get_indicator_names(OneToOneFeatureMixin.get_feature_names_out(self))
            output = samples.append_missing_indicators(
                output, self.indicator_features_, names, is_std
            )
        return output

    def _get_dropped_columns(self) -> np.ndarray:
        """Return the indices of the columns of a plain table that `fit` never observed."""
        if self.keep_empty_features or self._table_model is None:
            return np.empty(0, int)
        return np.flatnonzero(np.isnan(TableModel.from_tuples(self._table_model).gaussian.mean))

    def _get_indicator_names(self, feature_names: np.ndarray) -> list[str]:
        if not self.add_indicator:
            return []
        if self.indicator_features_ is None:
            raise ValueError("add_indicator was set after fit. Fit again.")
        # The names of a series include its columns of dates, which are no channels.
        names = np.asarray(self.channel_names_ or feature_names, object)
        return [f"missingindicator_{name}" for name in names[self.indicator_features_]]
