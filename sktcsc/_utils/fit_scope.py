"""The context in which every fit runs: callbacks, rollback on error, and parallel workers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import signature
from numbers import Integral
from typing import Any

from sklearn import get_config
from sklearn.callback import CallbackContext, CallbackSupportMixin, with_callbacks
from sklearn.utils.metadata_routing import process_routing

from sktcsc._utils.parallel import parallel_scope
from sktcsc._utils.rollback import rollback_on_error

# These exist only during a fit, when a callback may copy or pickle the estimator.
_TRANSIENT_ATTRIBUTES = {"_fit_monitor", "_callback_fit_ctx", "_skl_callbacks_to_teardown"}


class FitMonitor:
    """Reports a fit and its iterations to `set_callbacks` hooks and to the `callback` parameter.

    Parameters
    ----------
    context : CallbackContext
        The root task. Each iteration is one subtask.
    X, y : object
        The arguments of `fit`, which are passed to the hooks.
    metadata : dict
        Further arguments for each of ``"on_fit_task_begin"`` and ``"on_fit_task_end"``.
    """

    def __init__(
        self, estimator: Any, context: CallbackContext, X: Any, y: Any, metadata: dict[str, Any]
    ) -> None:
        self._estimator = estimator
        self._fit_context = context
        self._iteration_context: CallbackContext | None = None
        self._iteration_count = 0
        self._arguments = {"estimator": estimator, "X": X, "y": y}
        self._metadata = metadata

    def begin_fit(self) -> None:
        self._begin_task(self._fit_context)

    def end_fit(self) -> None:
        if self._iteration_context is not None:  # The solver stopped without another iterate.
            self._end_task(self._iteration_context, reconstruction_attributes=None)
        self._end_task(self._fit_context, reconstruction_attributes={})

    def begin_iteration(self) -> None:
        """Begin an iteration, unless one is in progress or `max_iter` have been reported."""
        is_at_limit = self._iteration_count == self._fit_context.max_subtasks
        if self._iteration_context is None and not is_at_limit:
            self._iteration_count += 1
            self._iteration_context = self._fit_context.subcontext(task_name="iteration")
            self._begin_task(self._iteration_context)

    def end_iteration(self, store_attributes: Callable[[], None] = lambda: None) -> bool:
        """End an iteration, and return whether a callback asks to stop the fit.

        `store_attributes` updates the estimator's fitted attributes. It is called only if a
        callback needs them.
        """

        def prepare_estimator() -> dict[str, Any]:
            store_attributes()
            return {}  # scikit-learn copies the estimator, and needs to add nothing.

        self.begin_iteration()
        should_stop = False
        if self._iteration_context is not None:
            should_stop = self._end_task(self._iteration_context, prepare_estimator)
            self._iteration_context = None
        if self._estimator.callback is not None:
            store_attributes()
            should_stop |= bool(self._estimator.callback(self._estimator))
        return should_stop

    def _begin_task(self, context: CallbackContext) -> None:
        metadata = self._metadata["on_fit_task_begin"]
        context.call_on_fit_task_begin(**self._arguments, metadata=metadata)

    def _end_task(self, context: CallbackContext, reconstruction_attributes: Any) -> bool:
        return context.call_on_fit_task_end(
            **self._arguments,
            metadata=self._metadata["on_fit_task_end"],
            reconstruction_attributes=reconstruction_attributes,
        )


class FitScopeMixin(CallbackSupportMixin):
    """Adds `set_callbacks` to an estimator with `max_iter`, `n_jobs` and `callback` parameters."""

    max_iter: Any
    n_jobs: int | None
    _fit_monitor: FitMonitor

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {name: value for name, value in state.items() if name not in _TRANSIENT_ATTRIBUTES}

    @contextmanager
    def _fit_scope(
        self, X: Any, y: Any, params: dict[str, Any], *, method: str = "fit"
    ) -> Iterator[None]:
        """Run the body of `fit` or `partial_fit`, which reports iterations to `_fit_monitor`.

        `params` holds the keyword arguments of that `method`, including any `sample_weight`.
        """
        metadata = self._route_callback_metadata(method, params)
        is_partial = method == "partial_fit"
        max_iter = self.max_iter if isinstance(self.max_iter, Integral) else None
        try:
            context = self._init_callback_context(
                method, max_subtasks=1 if is_partial else max_iter
            )
            with rollback_on_error(self, resume=is_partial), parallel_scope(self.n_jobs):
                self._fit_monitor = FitMonitor(self, context, X, y, metadata)
                self._fit_monitor.begin_fit()
                yield
                self._fit_monitor.end_fit()
                del self._fit_monitor
        finally:
            self._tear_down_callbacks()

    def _route_callback_metadata(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        if get_config()["enable_metadata_routing"]:
            return process_routing(self, method, **params).callback
        if unexpected := sorted(params.keys() - signature(getattr(self, method)).parameters.keys()):
            raise TypeError(
                f"{method}() got unexpected keyword arguments {unexpected}. To pass them to "
                "callbacks, call sklearn.set_config(enable_metadata_routing=True)."
            )
        specified = {name: value for name, value in params.items() if value is not None}
        return {"on_fit_task_begin": specified, "on_fit_task_end": specified}

    @with_callbacks
    def _tear_down_callbacks(self) -> None:
        """Do nothing: the decorator calls each callback's `teardown` hook on return."""
