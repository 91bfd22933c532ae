"""Conversion of a whole tensor to entries: an array, a sparse matrix, a wide table, a DataArray."""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array, check_random_state

from sktcsc._one_bit.inputs.columns import Column, read_column, read_series
from sktcsc._one_bit.inputs.targets import format_preview


class TensorEntries(NamedTuple):
    """The observed cells of a tensor, in C order."""

    indices: np.ndarray  # (n_observed, n_axes)
    values: np.ndarray  # (n_observed,)
    shape: tuple[int, ...]


def tensor_to_entries(Y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """List the observed cells of a dense yes/no tensor, in a fixed shuffled order.

    The order lets plain ``cv=5`` hold out scattered entries, and not whole slices.

    Parameters
    ----------
    Y : array-like of shape (n1, n2, ...)
        Two values, with NaN or a mask where nothing was observed.

    Returns
    -------
    X : ndarray of shape (n_observed, Y.ndim)
        The indices of each observed cell. Pass ``shape=Y.shape`` to the estimator if some slices
        are empty.
    y : ndarray of shape (n_observed,)
        Its value.

    Examples
    --------
    >>> import numpy as np
    >>> from sktcsc import tensor_to_entries
    >>> Y = np.array([[1, np.nan], [0, 1]])
    >>> X, y = tensor_to_entries(Y)
    >>> X.shape, bool(np.all(Y[tuple(X.T)] == y))
    ((3, 2), True)
    """
    X, y, _ = read_dense_tensor(Y)
    order = check_random_state(0).permutation(len(y))  # This generator's stream is frozen.
    return X[order], y[order]


def read_dense_tensor(tensor: Any, min_class_count: int = 2) -> TensorEntries:
    """List the cells that are neither missing nor masked, and check that they hold two values."""
    table = nw.from_native(tensor, pass_through=True)
    if isinstance(table, nw.DataFrame):
        _check_identifier_columns(table)
        tensor = table.to_numpy()
    array = np.ma.asarray(tensor)
    if array.ndim < 2 or array.dtype.kind not in "biufOU":
        raise ValueError(
            "A dense tensor needs two or more axes, and two values with NaN for unobserved cells; "
            f"got shape {array.shape} and dtype {array.dtype}."
        )
    observed_mask = ~np.ma.getmaskarray(array)
    if array.dtype.kind in "OU":
        column = read_column("values", array.data[observed_mask])
        is_present = column.codes < len(column.labels)
        values = column.labels[column.codes[is_present]]
        observed_mask[observed_mask.copy()] = is_present
    else:
        observed_mask &= ~np.isnan(array.data)
        values = array.data[observed_mask]
    classes = np.unique(values)
    has_infinity = classes.dtype.kind == "f" and np.isinf(classes).any()
    if has_infinity or not min_class_count <= len(classes) <= 2:
        raise ValueError(
            "A dense tensor must hold exactly two finite values, positives and negatives; this "
            f"one holds {len(classes)}: {format_preview(classes)}. {_suggest_remedy(classes)}"
        )
    return TensorEntries(np.argwhere(observed_mask), values, array.shape)


def read_sparse_tensor(matrix: Any) -> TensorEntries:
    """List the non-zero cells of a SciPy sparse array."""
    cells = matrix.tocoo()
    values = check_array(cells.data, ensure_2d=False, ensure_min_samples=0, input_name="X")
    if values.min(initial=0) < 0 or not values.any():
        raise ValueError(
            "With unobserved='no', the non-zero cells of a sparse X are the facts, so X needs "
            "positive values and no negative ones. Threshold it, as in `X > 0`."
        )
    is_fact = values > 0
    return TensorEntries(np.column_stack(cells.coords)[is_fact], values[is_fact], cells.shape)


def is_indicator_tensor(X: Any, n_axes: int | None) -> bool:
    """Return whether `X` is a tensor of zeros and ones, as opposed to rows of labels.

    `n_axes` is that of the fitted model, if any. Raises if `X` may be a matrix of counts.
    """
    table = nw.from_native(X, pass_through=True)
    if isinstance(table, nw.DataFrame):
        if not all(dtype.is_numeric() or dtype == nw.Boolean for dtype in table.schema.values()):
            return False
        X = table.to_numpy()
    array = np.asarray(X)
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        return array.ndim > 2
    if array.shape[1] == n_axes:
        return False
    is_empty = (array == 0) | np.isnan(array)
    if np.all(is_empty | (array == 1)):
        return True
    if array.shape[1] > 3 and is_empty.mean() > 0.5:
        raise ValueError(
            f"X of shape {array.shape} is mostly 0 or NaN, so it may be a matrix of counts or rows "
            "of facts. For counts, pass `X > 0`, with the counts as sample_weight. For rows, pass "
            "a y that is all true."
        )
    return False


def read_coordinates(tensor: Any, indices: np.ndarray) -> list[Column] | None:
    """Return a column of coordinate labels per axis at `indices`, or None for a plain array."""
    table = nw.from_native(tensor, pass_through=True)
    if hasattr(tensor, "dims"):  # An xarray.DataArray.
        names = list(tensor.dims)
        axes = [read_series(_wrap_index(tensor.get_index(name))) for name in names]
    elif not isinstance(table, nw.DataFrame):
        return None
    elif (row_index := nw.maybe_get_index(table)) is not None:
        names = [row_index.name, tensor.columns.name]
        axes = [read_series(_wrap_index(index)) for index in (row_index, tensor.columns)]
    else:
        names = [None, None]
        axes = [read_column(0, np.arange(len(table))), read_column(1, np.array(table.columns))]

    columns = []
    for number, (name, axis, codes) in enumerate(zip(names, axes, indices.T)):
        name = number if name is None else name
        if len(axis.labels) < len(axis.codes):
            raise ValueError(
                f"The labels along axis {name!r} of X have duplicates or missing values. Make "
                "them unique, or pass one row per observed cell together with y."
            )
        columns.append(Column(name, axis.labels[axis.codes], codes, axis.has_zone, True))
    return columns


def _check_identifier_columns(table: nw.DataFrame[Any]) -> None:
    """Raise if a wide table of two values has a column that names its rows."""
    counts = {column.name: len(read_series(column).labels) for column in table.iter_columns()}
    names = [name for name, count in counts.items() if count > 2]
    if len(names) == 1 < len(counts) and counts[names[0]] == len(table):
        raise ValueError(
            f"Column {names[0]!r} has a different value in each row. If it names the rows, make it "
            f"the index, as in `X.set_index({names[0]!r})`, or drop it."
        )


def _wrap_index(index: Any) -> Any:
    return nw.from_native(index.to_flat_index().to_series(), series_only=True)


def _suggest_remedy(classes: np.ndarray) -> str:
    values = set(classes.tolist())
    if len(values) < 2:
        return "If the cells list only known facts, use unobserved='no'."
    threshold = "threshold ratings, as in `np.where(np.isnan(Y), np.nan, Y >= 4)`."
    if values == {-1, 0, 1}:
        markers = {0}
    elif {0, 1} < values or {-1, 1} < values:
        markers = values - {1, 0 if 0 in values else -1}
    else:
        markers = {classes.tolist()[-1]} if len(values) == 3 else set()
    if len(markers) != 1:
        return f"Mark unobserved cells with NaN, and {threshold}"
    return (
        f"Mark unobserved cells with NaN, as in `np.where(Y == {markers.pop()!r}, np.nan, Y)`, or "
        f"{threshold}"
    )
