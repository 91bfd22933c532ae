"""The adapter interface, and its implementation for arrays without labels."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import is_torch_array

from sktcsc._inputs.arrays import to_float_array
from sktcsc._inputs.time_axis import TimeAxis
from sktcsc._utils.checks import is_auto
from sktcsc._utils.devices import to_numpy


class ReadOptions(NamedTuple):
    """What the caller knows about a container, in addition to its labels.

    Attributes
    ----------
    is_sample : bool or None
        True for one sample, False for a batch, and None to infer that from the labels.
    channel_axis : int, str or None
        The estimators' parameter, which may name a dimension.
    channel_names : list or None
        The channels that `fit` saw.
    keeps_device : bool
        Whether `read_values` may return a PyTorch or CuPy array, under Array API dispatch.
    """

    is_sample: bool | None = True
    channel_axis: Any = "auto"
    channel_names: list[Any] | None = None
    keeps_device: bool = False


class Adapter:
    """Read a container as a float array with NaN for missing entries, and wrap results in it.

    This class handles everything that NumPy or DLPack converts. Subclasses add labels.

    Parameters
    ----------
    container : object
        One sample, or a batch whose first axis indexes the samples.
    name : str
        What error messages call the container.

    Attributes
    ----------
    is_sample : bool
        Whether the container is one labelled sample or a panel, as opposed to a batch.
    has_names : bool
        Whether it has column names, which an image would not have.
    channel_axis : int, None or "auto"
        The channel axis according to the labels; "auto" if they do not determine it. It is
        negative, so that it holds for a batch and for each of its samples.
    channel_dims : sequence
        The names of the dimensions that hold channels.
    channel_names : list or None
        The labels along `channel_axis`.
    time_axis : TimeAxis or None
        The time labels of one axis.
    """

    is_sample = False
    has_names = False
    channel_axis: int | str | None = "auto"
    channel_dims: Sequence[Hashable] = ()
    channel_names: list[Any] | None = None
    time_axis: TimeAxis | None = None

    def __init__(self, container: Any, name: str) -> None:
        self.container = container
        self.name = name

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `read_values()`, or () if it is unknown until the values are read."""
        return tuple(getattr(self.container, "shape", ()))

    def read_values(self, index: slice | None = None) -> np.ndarray:
        """Return the stored values, or those at `index` along the first axis."""
        return to_float_array(self.container if index is None else self.container[index], self.name)

    def wrap_values(self, values: Any) -> Any:
        """Return `values`, of the shape of `read_values()`, in a container with the same labels."""
        return values

    def read_regular_values(self, index: slice | None = None) -> np.ndarray:
        """Return `read_values(index)` on a regular time grid, with NaN for absent rows."""
        values = self.read_values(index)
        return self.time_axis.insert_absent_rows(values) if self.time_axis else values

    def wrap_regular_values(self, values: Any) -> Any:
        """Invert `read_regular_values` for a result of the same shape."""
        return self.wrap_values(self.time_axis.select_rows(values) if self.time_axis else values)

    def resolve_channel_axis(self, parameter: Any) -> Any:
        """Return the `channel_axis` parameter, with "auto" or a name resolved by the labels."""
        is_labelled = is_auto(parameter) or parameter in self.channel_dims
        return self.channel_axis if is_labelled else parameter

    def split_instances(self) -> list["Adapter"]:
        """Return one adapter per series of a panel, and otherwise only this adapter."""
        return [self]

    def join_instances(self, results: list[Any]) -> Any:
        """Invert `split_instances` for the instances' wrapped results."""
        return results[0]

    def index_by_instance(self, rows: Any) -> Any:
        """Label `rows`, one per instance, if this is a panel."""
        return rows

    def append_columns(self, result: Any, names: list[str], block: np.ndarray) -> Any:
        """Append `block`, of shape (n_rows, len(names)), to a 2-D result of `wrap_values`."""
        return np.hstack([result, block])

    def get_dtype_range(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the limits of the stored dtypes, broadcastable to one sample's values."""
        container = self.container
        if is_torch_array(container) and not container.is_floating_point():
            container = to_numpy(container.new_empty(0))
        return get_dtype_limits(getattr(container, "dtype", None))

    def read_mask(self) -> np.ndarray:
        """Interpret the container as a mask, in which True is missing."""
        return self.read_values() != 0

    def align_mask(self, mask: "Adapter") -> np.ndarray:
        """Return `mask` as a bool array, reordered to match any labels of this container."""
        return mask.read_mask()


def get_dtype_limits(dtype: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the minimum and maximum of a NumPy integer or bool dtype; otherwise -inf and inf."""
    limits = (-np.inf, np.inf)
    if isinstance(dtype, np.dtype) and dtype.kind in "biu":
        limits = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.array(limits[0], float), np.array(limits[1], float)
