"""Access to any accepted X as stacks of float samples, with NaN for missing entries."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
from array_api_compat import array_namespace
from scipy.sparse import issparse

from sktcsc._inputs.adapters import Adapter, ReadOptions, create_adapter
from sktcsc._inputs.adapters.tensors import is_device_tensor
from sktcsc._inputs.arrays import is_list_of_samples, is_pil_image, is_xarray_object, to_float_array
from sktcsc._inputs.axes import (
    ONE_IMAGE_HINT,
    Axes,
    Shape,
    check_not_one_image,
    choose_axes,
    parse_shape,
    read_axes,
)
from sktcsc._inputs.time_axis import TimeAxis
from sktcsc._inputs.values import check_values
from sktcsc._utils.checks import check_memory, is_auto
from sktcsc._utils.devices import get_array_device, get_cuda_index, get_numpy_dtype, to_numpy

STACK_PIXELS = 2**14  # Smaller samples are solved together, to amortize interpreter overhead.
_VALIDATION_STACK_PIXELS = 2**18
_BYTES_PER_ENTRY = 32  # The sample, its detrended copy, weights, residual and temporaries.


class Samples:
    """The samples in an array, a table, a list, or any sequence that loads one when indexed.

    Samples are converted on demand, so `X` may be larger than memory.

    Parameters
    ----------
    X : array-like of shape (n_samples, *axes), table, or sequence of samples
        The user's input.
    sample_shape : tuple of int, default=None
        The shape to which flattened samples are restored.
    missing_values : float, default=np.nan
        A value that marks missing entries, in addition to NaN.
    channel_axis : int, str or None, default="auto"
        The estimators' parameter.
    has_target : bool, default=False
        Whether `X` comes with `y`, so that it cannot be one image.
    fitted_channel_names : list, default=None
        The channels that `fit` saw. A table is then one sample, with or without time labels.
    has_sample_rows : bool, default=False
        Whether a table is known to have one sample per row, so that time labels are ignored.

    Attributes
    ----------
    axes : Axes
        The roles of a sample's axes. They depend on the atoms, so the caller sets them.
    shapes : list of tuple of int
        Each sample's shape, including absent rows, with the axes in their original order.
    dtype : dtype
        float32 or float64.
    device : ArrayDevice or None
        The device of `X`; None for NumPy.
    cuda_index : int or None
        The index of that device, if it is a GPU.
    is_array : bool
        Whether `X` is one container whose first axis indexes the samples.
    is_table : bool
        Whether it is also 2-D.
    is_one_series : bool
        Whether `X` itself is the only sample.
    allow_empty_rows : bool
        Whether `check_values` accepts a table row without an observed entry. The caller sets it.
    """

    axes: Axes
    allow_empty_rows = False

    def __init__(
        self,
        X: Any,
        sample_shape: Any = None,
        missing_values: float = np.nan,
        channel_axis: Any = "auto",
        *,
        has_target: bool = False,
        fitted_channel_names: list[Any] | None = None,
        has_sample_rows: bool = False,
    ) -> None:
        arrays = X if isinstance(X, list | tuple) and X else [X]
        first_array = arrays[0]
        self.device = get_array_device(first_array)
        self.cuda_index = get_cuda_index(first_array) if self.device else None
        self._missing_values = missing_values
        self._sample_shape = (
            None if sample_shape is None else parse_shape("sample_shape", sample_shape)
        )
        self._has_target = has_target
        # Samples from several libraries or devices can be stacked only on the host.
        keeps_device = self.device is not None and all(
            get_array_device(array) == self.device for array in arrays
        )
        self._options = ReadOptions(True, channel_axis, fitted_channel_names, keeps_device)
        X = _to_indexable(X)
        is_sample = False if self._sample_shape or has_sample_rows else None
        self._adapter = create_adapter(X, "X", self._options._replace(is_sample=is_sample))
        # Adapters are kept for lists: creating one can take as long as coding a small sample.
        self._sample_adapters: list[Adapter] = []
        if self._adapter.is_sample:
            self._sample_adapters = self._adapter.split_instances()
        elif isinstance(X, list | tuple):
            self._sample_adapters = [self._create_sample_adapter(index) for index in range(len(X))]
        self.is_one_series = self._adapter.is_sample and len(self._sample_adapters) == 1
        self.is_array = hasattr(X, "shape") and not self._adapter.is_sample
        self.is_table = self.is_array and len(self._adapter.shape) == 2
        if self.is_array:
            self._inspect_array()
        else:
            self._inspect_sequence(len(self._sample_adapters) or len(X))

    def __len__(self) -> int:
        return len(self.shapes)

    @property
    def channel_names(self) -> list[Any] | None:
        """The channel labels of the first sample."""
        return self._channel_names[0]

    @property
    def n_entries(self) -> int:
        if self.is_array:
            return len(self) * math.prod(self.shapes[0])
        return sum(map(math.prod, self.shapes))

    @property
    def has_columns(self) -> bool:
        """Whether `X` is 2-D, and its columns are features in scikit-learn's sense."""
        is_2d = len(getattr(self._adapter.container, "shape", ())) == 2
        return self.is_table or (is_2d and self._adapter.channel_axis == -1)

    @property
    def has_named_channels(self) -> bool:
        """Whether `channel_names` label the channel axis of `axes`."""
        channel_axis = self.axes.channel_axis
        if channel_axis is None or not self.channel_names:
            return False
        return channel_axis - len(self.shapes[0]) == self._get_adapter(0).channel_axis

    def read_axes(self, n_convolved: int) -> Axes:
        """Return the roles of the axes for atoms with `n_convolved` convolution axes."""
        return read_axes(self.shapes[0], n_convolved, self._resolve_channel_axis(n_convolved))

    def choose_axes(self, n_convolved: int | None) -> Axes:
        """Infer the roles of the axes from the first sample, and raise if they are ambiguous."""
        channel_axis = self._resolve_channel_axis(n_convolved)
        axes = choose_axes(self.shapes[0], n_convolved, channel_axis)
        is_batch = self._has_target or self._sample_shape or self._adapter.has_names
        if self.is_array and n_convolved is None and not is_batch:
            check_not_one_image(self._adapter.shape, channel_axis, self._read_samples)
        return axes

    def check_values(self) -> None:
        """Read every sample once, and raise on invalid values or inconsistent channel names."""
        for index, names in enumerate(self._channel_names if self.has_named_channels else ()):
            if names not in (None, self.channel_names):
                raise ValueError(
                    f"Sample {index} has the columns {names}, but sample 0 has "
                    f"{self.channel_names}. All need the same names, in the same order."
                )
        _ = self._constant_flags

    def find_constant_samples(self, allow_offset: bool) -> np.ndarray:
        """Flag the samples that are all zero or, with `allow_offset`, constant in each channel."""
        is_constant, is_zero = self._constant_flags
        return is_constant if allow_offset else is_zero

    def group_indices(
        self, indices: Iterable[int], max_pixels: float = STACK_PIXELS
    ) -> list[list[int]]:
        """Split `indices` into runs of equal shape, each one sample or at most `max_pixels`."""
        groups = []
        for shape, members in groupby(indices, self.shapes.__getitem__):
            run = list(members)
            pixel_count = math.prod(self.axes.split_shape(shape)[0])
            size = max(1, int(min(len(run), max_pixels / pixel_count)))
            groups += [run[start : start + size] for start in range(0, len(run), size)]
        return groups

    def load_stack(self, group: Sequence[int]) -> np.ndarray:
        """Load the samples at the ascending indices `group`, which must have one shape.

        The result has shape (n_samples, *axes, n_channels), and may share the memory of `X`.
        """
        return to_numpy(self.load_native_stack(group))

    def load_native_stack(self, group: Sequence[int]) -> Any:
        """Like `load_stack`, but PyTorch and CuPy arrays stay in their library and device."""
        stack = self.axes.move_channels_last(self._read_samples(group))
        xp = array_namespace(stack)
        contiguous = xp.astype(stack, getattr(xp, self.dtype.name), copy=False).ravel()
        return contiguous.reshape(stack.shape)

    def get_time_axis(self, index: int) -> TimeAxis | None:
        """Return the time labels of a sample's first convolution axis, if it has any."""
        time_axis = self._get_adapter(index).time_axis
        first_axis = int(self.axes.channel_axis == 0) - len(self.shapes[index])
        return time_axis if time_axis and time_axis.axis == first_axis else None

    def get_dtype_range(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the limits of a sample's original dtypes, which are infinite for floats.

        Both broadcast to the sample's shape in a stack, (*axes, n_channels).
        """
        lower, upper = self._get_adapter(index).get_dtype_range()
        shape = self.shapes[index]
        if lower.size > 1 and self._sample_shape:
            lower, upper = (limit.reshape(shape) for limit in (lower, upper))
        lower, upper = (
            self.axes.move_channels_last(np.array(limit, ndmin=1 + len(shape)))[0]
            for limit in (lower, upper)
        )
        return lower, upper

    def assemble(self, stacks: Iterable[np.ndarray]) -> Any:
        """Return results for all samples in the containers, layout and labels of `X`.

        `stacks` are consecutive, and shaped like those of `load_stack`. They may hold any
        quantity, such as standard deviations.
        """
        stacks = map(self.axes.restore_layout, stacks)
        if not self.is_array:
            results = (result for stack in stacks for result in stack)
            wrapped = [self._wrap_result(index, result) for index, result in enumerate(results)]
            return self._adapter.join_instances(wrapped) if self._adapter.is_sample else wrapped
        batch = np.empty((len(self), *self.shapes[0]), self.dtype)
        start = 0
        for stack in stacks:
            batch[start : start + len(stack)] = stack
            start += len(stack)
        if self._sample_shape:
            batch = batch.reshape(self._adapter.shape)
        return self._adapter.wrap_regular_values(self.convert_output(batch))

    def index_by_instance(self, rows: Any) -> Any:
        """Return one row per sample as a DataFrame with a panel's instance labels, if X is one."""
        return rows if issparse(rows) else self._adapter.index_by_instance(rows)

    def append_missing_indicators(
        self, result: Any, indices: Any, names: list[str], is_std: bool = False
    ) -> Any:
        """Append 0/1 columns `names` to `result`, for where the columns `indices` were missing.

        If `result` holds standard deviations, the columns are zero, since indicators are exact.
        """
        if not self.has_columns:
            raise ValueError("add_indicator=True requires a 2-D array or a DataFrame as X.")
        values = to_numpy(self._adapter.read_values())[:, indices]
        indicators = (np.isnan(self._mask_markers(values)) & (not is_std)).astype(self.dtype)
        host_result = to_numpy(result) if self.device else result
        return self.move_to_device(self._adapter.append_columns(host_result, names, indicators))

    def convert_output(self, result: np.ndarray) -> Any:
        """Convert `result` to the precision and the device of `X`."""
        return self.move_to_device(np.ascontiguousarray(result, self.dtype))

    def move_to_device(self, array: np.ndarray) -> Any:
        """Copy `array` to the device of `X`."""
        return self.device.from_numpy(array) if self.device else array

    @cached_property
    def _constant_flags(self) -> np.ndarray:
        max_pixels = _VALIDATION_STACK_PIXELS if self.is_array else STACK_PIXELS
        groups = self.group_indices(range(len(self)), max_pixels)
        has_columns = self.is_table and not self._sample_shape
        allow_empty = self.is_table and self.allow_empty_rows
        return np.hstack(
            [
                check_values(self.load_native_stack(group), group, has_columns, allow_empty)
                for group in groups
            ]
        )

    def _inspect_array(self) -> None:
        """Set the shapes, dtype and channel names from the first sample of a batch."""
        shape = self._adapter.shape
        if len(shape) < 2 and shape != (0,):
            raise ValueError(
                f"Expected a 2D array or higher, with the samples first; got shape {shape}. "
                "Reshape your data: for a single signal, pass [signal]."
            )
        if 0 in shape[1:]:
            raise ValueError(f"X has 0 feature(s) ({shape=}) while a minimum of 1 is required.")
        _check_sample_count(shape[0])
        _check_sample_size(shape[1:])
        first = self._read_samples([0])
        self.shapes: list[Shape] = [tuple(first.shape[1:])] * shape[0]
        self.dtype = get_numpy_dtype(first)
        self._channel_names = [self._adapter.channel_names]

    def _inspect_sequence(self, sample_count: int) -> None:
        """Set the shapes, dtype and channel names from every sample of a sequence."""
        _check_sample_count(sample_count)
        self.shapes = []
        self._channel_names = []
        dtypes = set()
        channel_axes = set()
        for adapter in map(self._get_adapter, range(sample_count)):
            shape, dtype = _inspect_sample(adapter)
            channel_axes.add(adapter.channel_axis)
            self.shapes.append(self._unflatten_shape(shape))
            self._channel_names.append(adapter.channel_names)
            dtypes.add(dtype)
        if len(channel_axes - {"auto", None}) > 1:
            raise ValueError("The samples differ in the order of their dimensions. Transpose them.")
        self.dtype = np.result_type(*dtypes)

    def _create_sample_adapter(self, index: int) -> Adapter:
        return create_adapter(self._adapter.container[index], f"Sample {index}", self._options)

    def _get_adapter(self, index: int) -> Adapter:
        """Return the adapter of the sample at `index`, or of the batch that contains it."""
        if self._sample_adapters:
            return self._sample_adapters[index]
        return self._adapter if self.is_array else self._create_sample_adapter(index)

    def _read_samples(self, indices: Sequence[int]) -> np.ndarray:
        read_batch = self._adapter.read_regular_values
        if not self.is_array:
            samples = [self._get_adapter(index).read_regular_values() for index in indices]
            values = (
                samples[0][None] if len(samples) == 1 else array_namespace(*samples).stack(samples)
            )
        elif indices[-1] - indices[0] == len(indices) - 1:
            values = read_batch(slice(indices[0], indices[-1] + 1))
        else:
            rows = [read_batch(slice(index, index + 1)) for index in indices]
            values = array_namespace(rows[0]).concat(rows)
        values = self._mask_markers(values)
        return values.reshape(len(values), *self._unflatten_shape(tuple(values.shape[1:])))

    def _mask_markers(self, values: np.ndarray) -> np.ndarray:
        if math.isnan(self._missing_values):
            return values
        # Columns that were float32 before their promotion hold the rounded marker.
        with np.errstate(over="ignore"):
            markers = [self._missing_values, float(np.float32(self._missing_values))]
            is_marker = (values == markers[0]) | (values == markers[1])
        return array_namespace(values).where(is_marker, np.nan, values)

    def _resolve_channel_axis(self, n_convolved: int | None) -> Any:
        parameter = self._options.channel_axis
        if is_auto(parameter) and n_convolved == len(self.shapes[0]):
            return parameter  # Atoms with a length for every axis slide along all of them.
        return self._get_adapter(0).resolve_channel_axis(parameter)

    def _unflatten_shape(self, shape: Shape) -> Shape:
        expected = self._sample_shape or shape
        if shape not in (expected, (math.prod(expected),)):
            raise ValueError(
                f"sample_shape={expected} unflattens rows of {math.prod(expected)} values, but "
                f"the samples have shape {shape}."
            )
        return expected

    def _wrap_result(self, index: int, result: np.ndarray) -> Any:
        adapter = self._get_adapter(index)
        if self._sample_shape and len(adapter.shape) == 1:
            result = result.ravel()
        return adapter.wrap_regular_values(self.convert_output(result))


def _to_indexable(X: Any) -> Any:
    """Return `X` as a container with a shape, or as a sequence of samples."""
    if issparse(X):
        raise TypeError("Sparse input is not supported; use X.toarray(), with NaN for missing.")
    if is_xarray_object(X):
        return X
    if is_pil_image(X):
        raise ValueError(f"X is one image, and not a list of samples. {ONE_IMAGE_HINT}")
    if len(getattr(X, "shape", ())) == 1 and len(X) and np.ndim(next(iter(X))):
        return list(X)  # A Series or an object array whose items are samples.
    if isinstance(X, list | tuple):
        is_sequence = is_list_of_samples(X) or len(set(map(_get_nested_shape, X))) > 1
        return X if is_sequence else to_float_array(X)
    is_indexable = hasattr(X, "__getitem__") and (hasattr(X, "__len__") or hasattr(X, "__array__"))
    is_host_copy_needed = get_array_device(X) and not is_device_tensor(X)
    if isinstance(X, str | bytes | Mapping) or not is_indexable or is_host_copy_needed:
        return to_float_array(X)
    return X


def _get_nested_shape(item: Any) -> Shape:
    try:
        return np.shape(item)
    except ValueError:
        raise ValueError(
            f"X holds a {type(item).__name__} whose items differ in shape. If X lists pairs, such "
            "as (key, group) or (image, label), pass only the samples."
        ) from None


def _inspect_sample(adapter: Adapter) -> tuple[Shape, np.dtype]:
    """Return the shape and dtype of a sample's regular values, without copying an ndarray."""
    _check_sample_size(adapter.shape)
    is_ndarray = (
        isinstance(adapter.container, np.ndarray) and adapter.shape and not adapter.is_sample
    )
    values = adapter.read_regular_values(slice(0) if is_ndarray else None)
    shape = adapter.shape if is_ndarray else tuple(values.shape)
    if not shape:
        raise ValueError(f"{adapter.name} is a single number, not an array. {ONE_IMAGE_HINT}")
    if 0 in shape:
        raise ValueError(f"{adapter.name} of shape {shape} is empty.")
    return shape, get_numpy_dtype(values)


def _check_sample_count(sample_count: int) -> None:
    if sample_count == 0:
        raise ValueError("X holds 0 samples, while a minimum of 1 is required.")


def _check_sample_size(shape: Shape) -> None:
    check_memory(_BYTES_PER_ENTRY * math.prod(shape), "One sample", "Split it.")
