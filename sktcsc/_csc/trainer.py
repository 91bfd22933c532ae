"""One call of `fit` or `partial_fit`, from the initial state to convergence."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from sklearn.utils import check_random_state

from sktcsc._csc.atoms import Progress, make_peaks_positive, match_signs
from sktcsc._csc.codes import Array
from sktcsc._csc.fit_state import FitState
from sktcsc._csc.initialization import Initializer
from sktcsc._csc.model import Model
from sktcsc._csc.parameters import CSCParameters
from sktcsc._csc.training import train_epoch, train_full_batch
from sktcsc._csc.training_set import TrainingSet
from sktcsc._inputs.samples import Samples
from sktcsc._utils.checks import is_auto

_CONVERGENCE_WINDOW = 4  # In iterations; long enough to include a reinitialization.


class Trainer:
    """Advances a `FitState`.

    Parameters
    ----------
    parameters : CSCParameters
        The estimator, of which only the parameters are read.
    load_stack : callable
        Returns the stack to learn from, given a list of indices into `samples`.
    state : FitState or None
        The state that `partial_fit` resumes. If None, `initializer` and `initial_atoms` give one.
    initial_atoms : ndarray or None
        The user's `dict_init`, with a channel axis.
    is_partial : bool
        Whether to make a single pass over the samples, in their order.

    Attributes
    ----------
    state : FitState
        The state after the last iteration.
    relative_change : float or None
        The value that was last compared with `tol`; None before the first iteration.
    """

    def __init__(
        self,
        parameters: CSCParameters,
        model: Model,
        samples: Samples,
        load_stack: Callable[[list[int]], Array],
        state: FitState | None,
        initializer: Initializer,
        initial_atoms: np.ndarray | None,
        is_partial: bool,
    ) -> None:
        random_state = check_random_state(parameters.random_state)
        is_auto_alpha = is_auto(parameters.alpha)
        self._parameters = parameters
        self._is_full_batch = parameters.batch_size is None and not is_partial
        # Atoms that the user specified or has already seen keep their signs.
        self._normalizes_signs = state is None and initial_atoms is None and not model.positive
        self._keeps_signs = state is not None and not model.positive
        known_scale = 0.0 if state is None else state.max_inlier_scale
        self.training_set = TrainingSet(
            samples,
            model,
            load_stack,
            parameters.batch_size,
            shuffle=None if self._is_full_batch or is_partial else random_state.permutation,
            # A numeric alpha requests the documented objective, including any outliers.
            max_inlier_scale=known_scale if is_auto_alpha else None,
        )
        initializes_from_data = state is None and (initial_atoms is None or is_auto_alpha)
        stacks = []
        if initializes_from_data or (self._is_full_batch and parameters.max_iter):
            stacks = self.training_set.load_first_stacks()

        if state is not None:
            alpha = state.alpha
        else:
            alpha = initializer.estimate_alpha(stacks) if is_auto_alpha else float(parameters.alpha)
        if is_auto_alpha and not model.is_alpha_relative:
            model = replace(model, alpha=alpha)
        if state is None:
            if initial_atoms is None:
                atoms = initializer.initialize_atoms(model, stacks, random_state.randint(2**31))
            else:
                atoms = model.constraint.truncate_rank(initial_atoms.copy())
            state = FitState(
                np.ascontiguousarray(atoms, samples.dtype), np.zeros(len(atoms)), alpha
            )

        self.model = model
        self.state = replace(
            state, max_inlier_scale=self.training_set.max_inlier_scale or known_scale
        )
        self.relative_change: float | None = None
        self.max_iter = min(1, parameters.max_iter) if is_partial else parameters.max_iter
        self._stacks = stacks if self._is_full_batch else []
        self._seed = random_state.randint(2**31)

    def iterate(self, on_iteration_begin: Callable[[], None] = lambda: None) -> Iterator[Progress]:
        """Update `state` and yield after each iteration, until convergence or `max_iter`."""
        objectives = []
        steps = self._generate_progress()
        for _ in range(self.max_iter):
            on_iteration_begin()
            progress = next(steps)
            atoms = progress.atoms
            if self._normalizes_signs:
                atoms = make_peaks_positive(atoms)
            elif self._keeps_signs:
                atoms = match_signs(atoms, self.state.atoms)
            self.state = replace(
                self.state,
                atoms=np.ascontiguousarray(atoms, self.training_set.samples.dtype),
                usage=progress.usage,
                objective_history=np.append(self.state.objective_history, progress.objective),
                batch_count=self.state.batch_count + self.training_set.batch_count,
                max_inlier_scale=self.training_set.max_inlier_scale or self.state.max_inlier_scale,
            )
            objectives.append(progress.objective)
            self.relative_change = compute_relative_change(objectives, progress.null_objective)
            yield progress
            if self.relative_change < self._parameters.tol or progress.objective == 0:
                return

    def _generate_progress(self) -> Iterator[Progress]:
        n_jobs = self.model.backend.limit_jobs(self._parameters.n_jobs)
        if self._is_full_batch:
            yield from train_full_batch(
                self.model, self._stacks, self.state.atoms, self._seed, n_jobs
            )
        while True:
            batches = self.training_set.load_batches()
            yield train_epoch(self.model, batches, self.state, self._seed, n_jobs)


def compute_relative_change(objectives: Sequence[float], null_objective: float) -> float:
    """Return the recent change of the objective per iteration, relative to its scale.

    The scale is the objective or, if smaller, its decrease from `null_objective`, since noise can
    make up nearly all of the objective.
    """
    if objectives[-1] == 0:
        return 0.0
    if len(objectives) <= _CONVERGENCE_WINDOW:
        return math.inf
    recent = objectives[-_CONVERGENCE_WINDOW - 1 :]
    scale = min(recent[0], max(null_objective - min(recent), 1e-6 * recent[0]))
    return float(np.ptp(recent)) / (_CONVERGENCE_WINDOW * scale)
