"""xarray's DataArray and Dataset. The names and labels of the dimensions determine their roles."""

import math
import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from sktcsc._inputs.adapters.base import Adapter, ReadOptions, get_dtype_limits
from sktcsc._inputs.arrays import to_float_array
from sktcsc._inputs.axes import MAX_COLOURS
from sktcsc._inputs.time_axis import TimeAxis
from sktcsc._inputs.time_labels import find_time_level
from sktcsc._utils.checks import is_auto

_SPATIAL_NAME = re.compile("[xyz]|lat(itude)?|lon(gitude)?", re.IGNORECASE)
_CHANNEL_NAME = re.compile("(band|channel|sensor|station|variable)s?", re.IGNORECASE)

# Attributes of the CF conventions.
_MISSING_VALUE_KEYS = ("_FillValue", "missing_value")
_PACKING_KEYS = ("scale_factor", "add_offset", "_Unsigned")
_VALID_RANGE_KEYS = ("valid_min", "valid_max", "valid_range")


def create_xarray_adapter(container: Any, name: str, options: ReadOptions) -> Adapter:
    """Return the adapter for a Dataset or a DataArray."""
    if hasattr(container, "data_vars"):
        return DatasetAdapter(container, name, options)
    adapter = DataArrayAdapter(container, name, options)
    if adapter.is_sample and is_auto(options.channel_axis) and len(adapter.channel_dims) > 1:
        return StackedDataArrayAdapter(container, name, options)
    return adapter


class DataArrayAdapter(Adapter):
    """A DataArray, with its dimensions in their stored order.

    It is one sample if its first dimension is time, space or channels, and otherwise a batch.
    """

    def __init__(self, container: Any, name: str, options: ReadOptions) -> None:
        super().__init__(container, name)
        dims = list(container.dims)
        if options.is_sample is None:
            self.is_sample = bool(dims) and _is_sample_dimension(container, options)
        else:
            self.is_sample = options.is_sample
        sample_dims = dims if self.is_sample else dims[1:]
        time_dim, self.time_axis = _find_time_axis(container, sample_dims)
        self.channel_dims = _find_channel_dims(container, sample_dims, time_dim, options)
        if len(self.channel_dims) == 1:
            [channel_dim] = self.channel_dims
            self.channel_axis = dims.index(channel_dim) - len(dims)
            if channel_dim in container.indexes or len(dims) == 2:
                self.channel_names = container.get_index(channel_dim).to_list()
        elif not self.channel_dims and _lacks_channels(container, sample_dims, time_dim):
            self.channel_axis = None

    def read_values(self, index: slice | None = None) -> np.ndarray:
        return _read_variable(self.container if index is None else self.container[index], self.name)

    def wrap_values(self, values: Any) -> Any:
        return _replace_values(self.container, values)

    def align_mask(self, mask: Adapter) -> np.ndarray:
        if not isinstance(mask, DataArrayAdapter):
            return mask.read_mask()
        return _align_mask(mask.container, self.container)


class DatasetAdapter(Adapter):
    """A Dataset, as one sample of shape (*convolution_dims, n_channels), with time first.

    The largest variable determines the convolution dimensions. Each numeric variable that has
    them all contributes one channel per element of its other dimensions. The other variables are
    passed through.
    """

    is_sample = True
    channel_axis = -1

    def __init__(self, container: Any, name: str, options: ReadOptions) -> None:
        super().__init__(container, name)
        numeric = {
            key: variable
            for key, variable in container.data_vars.items()
            if variable.ndim and variable.dtype.kind in "biuf"
        }
        if not numeric:
            raise ValueError(f"{name} is a Dataset without a numeric data variable.")
        time_dim, _ = _find_time_axis(container, list(container.dims))
        largest = max(numeric.values(), key=lambda array: (time_dim in array.dims, array.size))
        self.channel_dims = _find_channel_dims(largest, largest.dims, time_dim, options)
        self._dims = [dim for dim in largest.dims if dim not in self.channel_dims]
        self._dims.sort(key=lambda dim: dim != time_dim)
        _, self.time_axis = _find_time_axis(container, self._dims, trailing_axis_count=1)
        self._variables = {}
        for key, variable in numeric.items():
            if set(self._dims) <= set(variable.dims):
                self._variables[key] = variable.transpose(*self._dims, ...)
            elif np.isnan(_read_variable(variable, name)).any():
                raise ValueError(
                    f"Variable {key!r} has missing values, but its dimensions {variable.dims} do "
                    f"not include {tuple(self._dims)}. Select variables that share their "
                    "dimensions, as with dataset[names], and pass each such group separately."
                )
        self._channel_counts = [
            math.prod(variable.shape[len(self._dims) :]) for variable in self._variables.values()
        ]
        self.channel_names = [
            label for key in self._variables for label in self._list_channel_names(key)
        ]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*(self.container.sizes[dim] for dim in self._dims), sum(self._channel_counts))

    def read_values(self, index: slice | None = None) -> np.ndarray:
        variables = self._variables.values()
        return self._stack_channels([_read_variable(array, self.name) for array in variables])

    def wrap_values(self, values: Any) -> Any:
        """Unchanged variables keep their dtype and encoding."""
        blocks = np.split(values, np.cumsum(self._channel_counts)[:-1], axis=-1)
        dataset = self.container.copy(deep=True)
        for (key, variable), block in zip(self._variables.items(), blocks):
            original = _read_variable(variable, self.name)
            block = block.reshape(variable.shape).astype(original.dtype)
            if not np.array_equal(block, original, equal_nan=True):
                dataset[key] = _replace_values(variable, block).transpose(*dataset[key].dims)
        return dataset

    def get_dtype_range(self) -> tuple[np.ndarray, np.ndarray]:
        limits = [get_dtype_limits(variable.dtype) for variable in self._variables.values()]
        lower, upper = np.repeat(limits, self._channel_counts, axis=0).T
        return lower, upper

    def align_mask(self, mask: Adapter) -> np.ndarray:
        if isinstance(mask, DataArrayAdapter):
            masks = dict.fromkeys(self._variables, mask.container)
        elif isinstance(mask, DatasetAdapter) and set(self._variables) <= set(mask.container):
            masks = mask.container
        else:
            raise ValueError(
                "The mask of a Dataset must be a DataArray, or a Dataset with the variables "
                f"{list(self._variables)}."
            )
        return self._stack_channels(
            [_align_mask(masks[key], variable) for key, variable in self._variables.items()]
        )

    def _stack_channels(self, arrays: list[np.ndarray]) -> np.ndarray:
        shapes = ((*self.shape[:-1], count) for count in self._channel_counts)
        return np.concatenate([array.reshape(shape) for array, shape in zip(arrays, shapes)], -1)

    def _list_channel_names(self, key: Hashable) -> list[Any]:
        variable = self._variables[key]
        names = [key]
        for dim in variable.dims[len(self._dims) :]:
            names = [f"{name}[{label}]" for name in names for label in variable.get_index(dim)]
        return names


class StackedDataArrayAdapter(DatasetAdapter):
    """A DataArray with several channel dimensions, such as ("time", "station", "variable")."""

    def __init__(self, container: Any, name: str, options: ReadOptions) -> None:
        super().__init__(container.to_dataset(name="values"), name, options)
        self._array_name = container.name

    def wrap_values(self, values: Any) -> Any:
        array = super().wrap_values(values)["values"]
        array.name = self._array_name
        return array


def _is_sample_dimension(array: Any, options: ReadOptions) -> bool:
    """Return whether the first dimension belongs to one sample, instead of indexing samples."""
    first = array.dims[0]
    if first == _find_time_axis(array, array.dims)[0] or _SPATIAL_NAME.fullmatch(str(first)):
        return True
    if is_auto(options.channel_axis):
        return bool(_CHANNEL_NAME.fullmatch(str(first)))
    return first == options.channel_axis


def _find_time_axis(
    container: Any, dims: Sequence[Hashable], trailing_axis_count: int = 0
) -> tuple[Hashable | None, TimeAxis | None]:
    """Return the time dimension among `dims`, which `trailing_axis_count` more axes follow."""
    indexes = {dim: container.get_index(dim) for dim in dims}
    if "time" in container.coords and container["time"].ndim == 1:  # It need not be an index.
        [dim] = container["time"].dims
        if dim in dims:
            indexes[dim] = container["time"].to_index().rename("time")
    time_level = find_time_level(list(indexes.values()))
    if time_level is None:
        return None, None
    position, labels = time_level
    return dims[position], TimeAxis(labels, position - len(dims) - trailing_axis_count)


def _find_channel_dims(
    array: Any, dims: Sequence[Hashable], time_dim: Hashable | None, options: ReadOptions
) -> list[Hashable]:
    """Return the dimensions among those of a sample, `dims`, along which atoms must not slide."""
    if options.channel_axis in dims:
        return [options.channel_axis]
    other_dims = [dim for dim in dims if dim != time_dim]
    if time_dim in dims and len(other_dims) == 1:
        return other_dims
    non_spatial_dims = [dim for dim in other_dims if not _SPATIAL_NAME.fullmatch(str(dim))]
    if len(other_dims) - len(non_spatial_dims) >= 2:
        return non_spatial_dims
    channel_dims = [
        dim
        for dim in other_dims
        if _CHANNEL_NAME.fullmatch(str(dim)) or array.get_index(dim).dtype.kind == "O"
    ]
    return channel_dims if len(channel_dims) < len(dims) else []


def _lacks_channels(array: Any, dims: Sequence[Hashable], time_dim: Hashable | None) -> bool:
    """Return whether the labels rule out that the last dimension holds channels."""
    if all(dim == time_dim or _SPATIAL_NAME.fullmatch(str(dim)) for dim in dims):
        return True
    return time_dim is not None and (dims[-1] == time_dim or array.sizes[dims[-1]] > MAX_COLOURS)


def _read_variable(variable: Any, name: str) -> np.ndarray:
    """Read a DataArray, and apply the markers that `mask_and_scale=False` leaves in `attrs`."""
    values = to_float_array(variable, name)
    for key in _MISSING_VALUE_KEYS:
        if key in variable.attrs:
            markers = np.asarray(variable.attrs[key], values.dtype)
            values = np.where(np.isin(values, markers), np.nan, values)
    return values


def _replace_values(variable: Any, values: np.ndarray) -> Any:
    """Copy a DataArray with new float values, without the metadata of the stored values.

    `to_netcdf` would otherwise cast to the source file's integer dtype, which overflows outside
    the observed range and cannot represent NaN.
    """
    result = variable.copy(data=values)
    is_packed = any(key in variable.encoding for key in _PACKING_KEYS)
    for key in ("dtype", *_PACKING_KEYS, *_MISSING_VALUE_KEYS):
        result.encoding.pop(key, None)
    # The valid range of a packed variable is in packed units.
    for key in _MISSING_VALUE_KEYS + (_VALID_RANGE_KEYS if is_packed else ()):
        result.attrs.pop(key, None)
    return result


def _align_mask(mask: Any, array: Any) -> np.ndarray:
    """Broadcast the DataArray `mask` to `array`, by dimension names and coordinates."""
    if not set(mask.dims) <= set(array.dims):
        raise ValueError(f"The mask has the dimensions {mask.dims}, and X has {array.dims}.")
    aligned = (mask != 0).astype(float).reindex_like(array)
    if aligned.isnull().any():
        raise ValueError(
            "The mask lacks some coordinates of X. Try mask.reindex_like(X, method='nearest')."
        )
    return aligned.broadcast_like(array).transpose(*array.dims).to_numpy() != 0
