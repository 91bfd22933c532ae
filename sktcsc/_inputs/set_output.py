"""scikit-learn's `set_output` API, for a transformer that returns its input's container.

scikit-learn's own wrapper passes every result through an array. That turns dates into numbers,
fails on a list of samples, and skips all but the first item of a tuple.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, Self

import narwhals.stable.v2 as nw
from sklearn import get_config

from sktcsc._inputs.arrays import is_xarray_object
from sktcsc._utils.checks import check_choice

_LIBRARIES = ("pandas", "polars")


class SetOutputMixin:
    """Derive from this with ``auto_wrap_output_keys=None``, and use `convert_table_output`."""

    def set_output(self, *, transform: str | None = None) -> Self:
        """Set the container of tabular results. Lists, Series and images are not converted.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, default=None
            The library whose DataFrame `transform` and `fit_transform` return. None leaves the
            configuration unchanged.

        Returns
        -------
        self : object
            The estimator.
        """
        check_choice("transform", transform, ["default", *_LIBRARIES, None])
        if transform is not None:
            self._sklearn_output_config = {"transform": transform}  # The name that `clone` copies.
        return self


def get_output_library(estimator: Any) -> Any:
    """Return the estimator's `set_output` choice, or else the global one."""
    configuration = getattr(estimator, "_sklearn_output_config", {})
    return configuration.get("transform", get_config()["transform_output"])


def convert_table_output(transform: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a `transform` method to convert its result, or each one of a tuple of results."""

    @wraps(transform)
    def transform_and_convert(self: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
        result = transform(self, X, *args, **kwargs)
        if isinstance(result, tuple):
            return tuple(_convert_table(self, item, X) for item in result)
        return _convert_table(self, result, X)

    return transform_and_convert


def _convert_table(estimator: Any, result: Any, X: Any) -> Any:
    library = get_output_library(estimator)
    is_table = hasattr(estimator, "n_features_in_") and len(getattr(result, "shape", ())) == 2
    if library not in _LIBRARIES or not is_table:
        return result
    table = result.to_pandas() if is_xarray_object(result) else result
    frame = nw.from_native(table, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        converted = frame.to_pandas() if library == "pandas" else frame.to_polars()
    else:
        converted = nw.from_numpy(table, backend=library).to_native()
        original = nw.from_native(X, eager_only=True, pass_through=True)
        index = nw.maybe_get_index(original) if isinstance(original, nw.DataFrame) else None
        if library == "pandas" and index is not None:
            converted.index = index
    converted.columns = list(estimator.get_feature_names_out())
    return converted
