"""The record of a fit's iterations, for the progress bar, the callbacks and the estimator."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sktcsc._utils.fit_scope import FitMonitor

type AttributeBuilder = Callable[[], dict[str, Any]]


class IterationLog:
    """Reports iterations, and stores the fitted attributes in `attributes` when they are needed."""

    def __init__(self, attributes: dict[str, Any], monitor: FitMonitor, bar: Any) -> None:
        self.attributes = attributes
        self.monitor = monitor
        self.bar = bar
        self.history: list[float] = []
        self.is_finished = False  # Whether the final fit converged, or a callback stopped it.
        self._build_attributes: AttributeBuilder = dict

    def report_progress(self, alpha: float, value: float) -> None:
        """Report an iteration of the search. The arguments are in the user's units."""
        if not self.bar.disable:
            self.bar.set_postfix(alpha=alpha, objective=value, refresh=False)
            self.bar.update()

    def begin_final_fit(self) -> None:
        self.monitor.begin_iteration()

    def record_iteration(
        self, alpha: float, value: float, has_converged: bool, build_attributes: AttributeBuilder
    ) -> bool:
        """Report an iteration of the final fit, and return whether the fit is finished."""
        self.report_progress(alpha, value)
        self.history.append(value)
        self._build_attributes = build_attributes
        self.is_finished = self.monitor.end_iteration(self.store_attributes) or has_converged
        if not self.is_finished:
            self.monitor.begin_iteration()
        return self.is_finished

    def store_attributes(self) -> None:
        """Store the attributes of the latest iteration."""
        self.attributes.update(
            self._build_attributes(),
            n_iter_=len(self.history),
            objective_history_=np.array(self.history),
        )
