"""The format version of pickled estimators, and the migration of older formats.

Format 1 pickles carry no version number. Fitted state consists of arrays, numbers and built-in
containers, so only the estimator classes have to remain importable under their stored names.
"""

from inspect import signature
from typing import Any

from sklearn.base import BaseEstimator

from sktcsc._pickles import completer, inpainter, learner
from sktcsc._utils.devices import get_cuda_index, to_numpy

FORMAT_VERSION = 3

# By class name: the migration from each older format to the next, in order.
_MIGRATIONS = {
    "TensorCSCDictionaryLearning": [learner.migrate_format_1, learner.migrate_format_2],
    "TensorCSCInpainter": [inpainter.migrate_format_1, inpainter.migrate_format_2],
    "OneBitTensorCompleter": [completer.migrate_format_1, completer.migrate_format_2],
}


class VersionedEstimator(BaseEstimator):
    """An estimator whose pickles can be loaded by every later release."""

    def __getstate__(self) -> dict[str, Any]:
        # CUDA arrays could not be loaded on a machine without a GPU.
        state = {
            name: to_numpy(value) if get_cuda_index(value) is not None else value
            for name, value in super().__getstate__().items()
        }
        return state | {"_format": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        stored_version = state.pop("_format", 1)
        if stored_version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was stored in format {stored_version} by a newer "
                f"sktcsc; this one reads formats up to {FORMAT_VERSION}. Upgrade sktcsc."
            )
        # A user's subclass may have the name of its base class, so search from the base.
        estimator_class = next(
            base for base in reversed(type(self).__mro__) if base.__name__ in _MIGRATIONS
        )
        for migrate_state in _MIGRATIONS[estimator_class.__name__][stored_version - 1 :]:
            migrate_state(state)
        parameters = signature(estimator_class).parameters
        defaults = {name: parameter.default for name, parameter in parameters.items()}
        super().__setstate__(defaults | state)
