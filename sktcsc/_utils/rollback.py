"""Restoration of an estimator's state when a fit fails."""

from collections.abc import Iterator
from contextlib import contextmanager

from sklearn.base import BaseEstimator


@contextmanager
def rollback_on_error(estimator: BaseEstimator, resume: bool = False) -> Iterator[None]:
    """Restore the estimator's attributes if the block raises.

    The saved state is a shallow copy, so the block must replace fitted arrays and never modify
    them in place. Unless `resume` is True, the block starts with no public fitted attribute.
    """
    saved_state = vars(estimator)
    estimator.__dict__ = {
        name: value for name, value in saved_state.items() if resume or not name.endswith("_")
    }
    try:
        yield
    except BaseException:
        estimator.__dict__ = saved_state
        raise
