"""Tensor convolutional dictionary learning and sparse coding."""

import math
import warnings
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby, islice
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sktcsc import _features
from sktcsc._csc.docstrings import insert_shared_docs
from sktcsc._csc.layout import infer_layout
from sktcsc._csc.model import (
    CodingReport,
    Model,
    compute_alpha_max,
    encode_stack,
    reconstruct_stack,
    subtract_background,
)
from sktcsc._csc.stopping import StoppingRule
from sktcsc._dictionary_learning.anomalies import AnomalyScorer
from sktcsc._dictionary_learning.events.from_codes import detect_code_events
from sktcsc._dictionary_learning.events.from_signals import detect_signal_events, is_analyzable
from sktcsc._dictionary_learning.events.table import Events, build_event_columns
from sktcsc._dictionary_learning.excerpts import stack_excerpts
from sktcsc._dictionary_learning.fitting import DictionaryFitter
from sktcsc._features import Encoding
from sktcsc._inputs.samples import STACK_PIXELS, Samples
from sktcsc._statistics import holdout
from sktcsc._utils.checks import check_memory, check_number, is_auto
from sktcsc._utils.parallel import parallel_scope


@insert_shared_docs
@dataclass(repr=False, eq=False, kw_only=True)
class TensorCSCDictionaryLearning(DictionaryFitter):
    r"""Learn convolutional atoms that span all channels, and code samples sparsely with them.

    For signals, images, video and higher orders, it minimises

    .. math::

        \sum_n \frac12 \Big\| W_n \odot \big(Y_n - B_n - \sum_k d_k * z_{nk}\big) \Big\|_F^2
        + \alpha \sum_k \|z_{nk}\|_1 + \beta \sum_k \|z_{nk}\|_F

    over atoms with :math:`\|d_k\|_F \le 1` and code maps :math:`z_{nk}`. The mask :math:`W_n`
    is zero at missing entries, the smooth background :math:`B_n` is fitted first, and
    :math:`\beta` is `tube_alpha`. Read more in the :ref:`user guide <coding>`.

    Parameters
    ----------
    {model_parameters}
    atom_rank : int, default=None
        The maximum number of waveforms (or spatial patterns) in an atom, each with its own channel
        weights. 1 suits sources that reach all sensors at once. None sets no limit.
    alpha : float or "auto", default="auto"
        The weight of the L1 penalty, in the units of the data. "auto" is a tenth of the
        norm of a typical patch of the training samples. For signals of over 32 steps it leaves out
        their white noise, and is 4.5 times its level or more. See also `alpha_max`.
    max_iter : int, default=100
        The maximum number of iterations of learning; with `batch_size`, of passes over the
        samples. Reaching it before `tol` gives a ``ConvergenceWarning``.
    features : {"codes", "correlations"}, default="codes"
        What `transform` returns. "correlations" is a dense row of fixed width for samples of any
        size, pooled from the atoms' correlations at several dilations. Use it for classification
        and regression. "auto" then means 64 atoms of 9 steps or of 5 x 5 pixels.
    pooling : tuple of int, default=None
        If given, `transform` divides each map into this grid of cells, and pools each cell: codes
        by their largest magnitude. That suits samples of any size, and has no inverse.
    sparse_output : bool or "auto", default="auto"
        Whether `transform` returns CSR. "auto" does, unless rows are pooled or have at most
        4,096 columns, or a DataFrame or another library's array is asked for.
    {solver_parameters}

    Attributes
    ----------
    alpha_ : float
        The alpha used in `fit`.
    waveforms_ : ndarray of shape `(n_components, rank, *atom_shape)`, or None
        With `atom_rank`, each atom's waveforms or spatial patterns, the strongest first.
    channel_weights_ : ndarray of shape `(n_components, rank, n_channels)`, or None
        Their weights, of unit norm. Atom k is the sum over r of the outer products of
        ``waveforms_[k, r]`` and ``channel_weights_[k, r]``.
    {attributes}

    Notes
    -----
    For signals of over 32 steps, unless features are pooled, ``atom_shape="auto"`` follows the
    duration of the events, and ``n_components="auto"`` counts the distinct waveforms that recur.
    With ``alpha="auto"``, rare waveforms that are far stronger than the rest are masked in `fit`.
    The fitted model stores excerpts of the training data: about 131,072 entries at most.

    Atoms are centred in their window. Unless `positive` or `dict_init` is given, their
    entry of largest magnitude is positive; later calls of `partial_fit` keep the signs as they are.

    References
    ----------
    .. [1] A. Bibi and B. Ghanem, "High order tensor formulation for convolutional sparse coding",
       ICCV 2017.
    .. [2] T. Dupré la Tour, T. Moreau, M. Jas and A. Gramfort, "Multivariate convolutional sparse
       coding for electromagnetic brain signals", NeurIPS 2018.

    Examples
    --------
    >>> from sktcsc import TensorCSCDictionaryLearning
    >>> from sktcsc.datasets import make_convolutional_data
    >>> from sktcsc.metrics import atom_recovery
    >>> X, atoms = make_convolutional_data(random_state=0)
    >>> model = TensorCSCDictionaryLearning(4, atom_shape=(6, 6), random_state=0).fit(X)
    >>> atom_recovery(atoms, model.components_) > 0.95
    True
    >>> model.inverse_transform(model.transform(X)).shape == X.shape
    True
    """

    def encode(self, X: Any) -> list[Encoding]:
        """Code samples of any size.

        Parameters
        ----------
        X : array-like of shape `(n_samples, *axes)`, or sequence of samples
            NaN, or the mask of a masked array, marks missing entries.

        Returns
        -------
        encodings : list of Encoding
            Per sample, a named tuple of `coefficients` (a sparse array of shape
            ``(n_components, *grid)``), `background`, `objective` and `duality_gap`.
        """
        samples = self._read_samples(X)
        with self._map_stacks(encode_stack, self._build_model(samples), samples) as stacks:
            return [
                encoding
                for encoded in stacks
                for encoding in _features.to_encodings(encoded, self.n_components_, samples.dtype)
            ]

    def decode(self, encodings: Iterable[Encoding]) -> list[np.ndarray]:
        """Reconstruct samples from their encodings, background included.

        Parameters
        ----------
        encodings : list of Encoding
            From `encode`.

        Returns
        -------
        samples : list of ndarray
            With the channels where they were in `fit`.
        """
        check_is_fitted(self)
        if isinstance(encodings, Encoding):
            raise TypeError("decode takes a list of encodings; pass [encoding].")
        samples: list[np.ndarray] = []
        encodings = list(encodings)
        signatures = list(map(_features.get_encoding_signature, encodings))
        n_bytes = sum(math.prod(shape[1:]) * dtype.itemsize for shape, dtype, _ in signatures)
        check_memory(n_bytes * self.n_channels_, "The result", "Pass fewer encodings.")
        for (shape, *_), run in groupby(encodings, _features.get_encoding_signature):
            sample_layout = infer_layout(
                shape, self._get_atoms().shape, self.boundary == "circular"
            )
            background_shape = self._get_background_shape(sample_layout)
            chunk_size = max(1, STACK_PIXELS // math.prod(sample_layout.shape))
            while chunk := list(islice(run, chunk_size)):
                layout = replace(sample_layout, n_samples=len(chunk))
                codes, background = _features.from_encodings(chunk, layout, background_shape)
                samples.extend(self._decode_codes(layout, codes, background))
        return samples

    def find_events(self, X: Any, *, sampling_rate: float | None = None) -> dict[str, Any]:
        """List each occurrence in the samples once, with the atom that explains it.

        With ``alpha="auto"``, each long signal is whitened by a model of its own noise, so drift,
        hum, noisy channels and the signal's units do not change its events. For other samples, and
        for a numeric alpha, events are the sparse codes, merged and refitted by least squares.
        Read more in the :ref:`user guide <events>`.

        Parameters
        ----------
        X : array-like of shape `(n_samples, *axes)`, or sequence of samples
            Samples of any size. NaN, or the mask of a masked array, marks missing entries.
        sampling_rate : float, default=None
            Steps per second along the first axis. If given, it determines the ``time`` column.

        Returns
        -------
        events : dict of equally long arrays
            Ready for ``pd.DataFrame``, in order of sample and then of position.

            - ``sample``, ``atom``: indices into `X` and `components_`.
            - ``axis_0``, ``axis_1``, ...: the position of the atom's peak, its largest norm over
              the channels, along each convolution axis. Absent rows of a table count as steps.
            - ``amplitude``: the least-squares coefficient of the atom, in the units of `X`.
            - ``time``: ``axis_0 / sampling_rate``, or else the label of that step if every sample
              has a time axis of dates or numbers.
        """
        check_number("sampling_rate", sampling_rate, positive=True, also=[None])
        samples = self._read_samples(X)
        if samples.is_table and not self.sample_shape and samples.shapes[0] <= self.atom_shape_:
            warnings.warn(
                f"X is read as {len(samples):,} signals that are no longer than an atom. If it is "
                "one recording with a channel in each column, fit and search [X], with "
                "channel_axis=-1.",
                stacklevel=2,
            )
        return build_event_columns(self._find_events(samples), samples, sampling_rate)

    def score_anomalies(self, X: Any) -> list[np.ndarray]:
        """Score how much each position of each sample differs from the training data.

        Scores are high at rare shapes, level shifts, flat lines, and events that fail to occur.
        The training data may itself contain a few anomalies. Read more in the
        :ref:`user guide <anomalies>`.

        Parameters
        ----------
        X : array-like of shape `(n_samples, *axes)`, or sequence of samples
            Samples of any size, in the units of the training data. NaN, or the mask of a masked
            array, marks missing entries, which are not anomalies.

        Returns
        -------
        scores : list of ndarray
            For each sample, a non-negative score per position: an array of the sample's shape
            without the channel axis. Most of the training data scores below 1.
        """
        samples = self._read_samples(X)
        scores = self._score_anomalies(samples)
        time_axes = map(samples.get_time_axis, range(len(samples)))
        return [
            values if time_axis is None else values[time_axis.row_indices]
            for values, time_axis in zip(scores, time_axes)
        ]

    def score(self, X: Any, y: Any = None) -> float:
        """Return the negative mean squared error in predicting held-out entries from the rest.

        A tenth of the observed positions is held out, the same for every estimator. Unlike the
        reconstruction error, this does not simply improve as alpha falls.

        Parameters
        ----------
        X : array-like of shape `(n_samples, *axes)`, or sequence of samples
            NaN, or the mask of a masked array, marks missing entries.
        y : None
            Ignored.

        Returns
        -------
        score : float
            Higher is better.
        """
        samples = self._read_samples(X)
        model = self._build_model(samples)
        with self._map_stacks(_compute_holdout_errors, model, samples) as errors:
            return holdout.compute_holdout_score(errors)

    def alpha_max(self, X: Any) -> float:
        """Return the smallest alpha at which every code of `X` is zero, for building grids.

        Before `fit`, it holds for `dict_init` or, without that, for any atoms.

        Parameters
        ----------
        X : array-like of shape `(n_samples, *axes)`, or sequence of samples
            NaN, or the mask of a masked array, marks missing entries.

        Returns
        -------
        alpha_max : float
            In the units of `X`.
        """
        if self.__sklearn_is_fitted__():
            estimator = self
            samples = self._read_samples(X)
            atoms: np.ndarray | None = self._get_atoms()
        else:
            estimator = copy(self)
            samples = estimator._read_training_samples(X)
            estimator._analyze_signals(samples, is_first_fit=True)
            atoms = estimator._get_initial_atoms()
        samples.check_values()
        stopping = StoppingRule(0.0 if samples.dtype == np.float64 else None, None)
        model = replace(estimator._build_model(samples), stopping=stopping)
        stacks = map(samples.load_stack, samples.group_indices(range(len(samples))))
        return max(
            compute_alpha_max(
                model, atoms, estimator.atom_shape_, subtract_background(model, stack)
            )
            for stack in stacks
        )

    def _score_anomalies(self, samples: Samples) -> list[np.ndarray]:
        """Return a score for each step of the regular grid, which includes absent rows."""
        model = self._build_model(samples)
        atoms = self._get_atoms()
        self._check_has_excerpts()
        excerpts = self._training_excerpts
        with parallel_scope(self.n_jobs):
            residuals = [
                residual
                for stack in stack_excerpts(excerpts)
                for residual in stack - reconstruct_stack(model, atoms, stack, self.n_jobs)[0]
            ]
            score_stack = partial(
                _score_stack, AnomalyScorer(excerpts, residuals, self.atom_shape_)
            )
            with self._map_stacks(score_stack, model, samples, expects_codes=False) as chunks:
                return list(chain.from_iterable(chunks))

    def _find_events(self, samples: Samples) -> Events:
        is_auto_alpha = is_auto(self.alpha)
        detect = partial(_detect_events, is_auto_alpha, self._has_recurring_atoms)
        model = self._build_model(samples)
        with self._map_stacks(detect, model, samples, not is_auto_alpha) as chunks:
            return Events.concatenate(chunks)


def _detect_events(
    is_auto_alpha: bool,
    has_recurring_atoms: bool,
    model: Model,
    atoms: np.ndarray,
    stack: np.ndarray,
    n_jobs: int | None,
) -> tuple[Events, CodingReport]:
    if is_auto_alpha and stack.ndim == 3 and is_analyzable(stack.shape[1], atoms.shape[1]):
        return detect_signal_events(model, atoms, stack, n_jobs, uses_pursuit=has_recurring_atoms)
    return detect_code_events(model, atoms, stack, n_jobs, rejects_noise=is_auto_alpha)


def _score_stack(
    scorer: AnomalyScorer, model: Model, atoms: np.ndarray, stack: np.ndarray, n_jobs: int | None
) -> tuple[list[np.ndarray], CodingReport]:
    clipped = scorer.clip_values(stack)
    reconstruction, report = reconstruct_stack(model, atoms, clipped, n_jobs)
    return list(map(scorer.compute_scores, stack, clipped - reconstruction)), report


def _compute_holdout_errors(
    model: Model, atoms: np.ndarray, stack: np.ndarray, n_jobs: int | None
) -> tuple[np.ndarray, CodingReport]:
    # A fixed seed gives all candidates of a parameter search the same mask.
    holdout_mask = holdout.sample_uniform_holdout_mask(~np.isnan(stack), seed=0)
    estimate, report = reconstruct_stack(
        model, atoms, np.where(holdout_mask, np.nan, stack), n_jobs
    )
    return holdout.sum_squared_errors((stack - estimate)[holdout_mask]), report
