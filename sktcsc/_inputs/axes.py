"""Inference of the convolution axes and the channel axis of a sample."""

import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace

from sktcsc._inputs.row_dependence import has_independent_rows, resembles_noisy_image
from sktcsc._utils.checks import is_auto
from sktcsc._utils.devices import to_numpy

Shape = tuple[int, ...]

MAX_COLOURS = 4
DEFAULT_ATOM_WIDTHS = {1: 16, 2: 8, 3: 5}  # By the number of convolution axes.
ONE_IMAGE_HINT = "If X is a single image, video or signal, add the sample axis: pass [image]."

_MIN_IMAGE_SIDE = 32
_MAX_ASPECT_RATIO = 8  # An axis this many times shorter than the other may be a channel axis.
_MAX_CONVOLUTION_AXES = 12
_MAX_TESTED_LENGTH = 512  # Of the rows and the columns that `has_independent_rows` receives.


class Axes(NamedTuple):
    """The number of convolution axes of one sample, and the index of its channel axis."""

    n_convolved: int
    channel_axis: int | None

    def move_channels_last(self, stack: np.ndarray) -> np.ndarray:
        if self.channel_axis is None:
            return stack[..., None]
        return array_namespace(stack).moveaxis(stack, 1 + self.channel_axis, -1)

    def restore_layout(self, stack: np.ndarray) -> np.ndarray:
        if self.channel_axis is None:
            return stack[..., 0]
        return np.moveaxis(stack, -1, 1 + self.channel_axis)

    def split_shape(self, shape: Shape) -> tuple[Shape, int]:
        """Return the lengths of the convolution axes, and the number of channels."""
        axis = self.channel_axis
        return (shape, 1) if axis is None else (shape[:axis] + shape[axis + 1 :], shape[axis])


def parse_shape(name: str, value: Any) -> Shape:
    """Convert the parameter `name` to a tuple of positive integers."""
    sizes = tuple(value) if isinstance(value, tuple | list | np.ndarray) else ()
    if not sizes or not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
        raise ValueError(f"{name} must be a tuple of positive integers; got {value!r}.")
    return tuple(map(int, sizes))


def read_axes(shape: Shape, n_convolved: int | None, channel_axis: Any) -> Axes:
    """Return the axes that the parameters specify for a sample of `shape`.

    `n_convolved` is the atoms' number of convolution axes, if known. With `channel_axis="auto"`,
    a sample with one more axis than that has its channels last.
    """
    n_axes = len(shape)
    if channel_axis is None:
        axes = Axes(n_axes, None)
    elif isinstance(channel_axis, Integral) and not isinstance(channel_axis, bool):
        if n_axes < 2 or not -n_axes <= int(channel_axis) < n_axes:
            raise ValueError(
                f"channel_axis={channel_axis} counts the axes of one sample and must leave one to "
                f"convolve, but the samples have shape {shape}. {ONE_IMAGE_HINT}"
            )
        axes = Axes(n_axes - 1, int(channel_axis) % n_axes)
    elif not is_auto(channel_axis):
        raise ValueError(
            "channel_axis must be 'auto', None, an integer, or the name of a dimension of an "
            f"xarray sample; got {channel_axis!r}."
        )
    elif n_convolved is None:
        axes = _infer_axes(shape, None)
    else:
        axes = Axes(n_axes - 1, n_axes - 1) if n_axes > n_convolved else Axes(n_axes, None)
    if n_convolved not in (None, axes.n_convolved):
        remedy = f"{ONE_IMAGE_HINT} If its rows are flattened samples, give sample_shape."
        raise ValueError(
            f"The atoms have {n_convolved} convolution axes, but with {channel_axis=} samples of "
            f"shape {shape} have {axes.n_convolved}. "
            + (remedy if n_axes <= (n_convolved or 0) else "Change atom_shape or channel_axis.")
        )
    if axes.n_convolved > _MAX_CONVOLUTION_AXES:
        raise ValueError(
            f"At most {_MAX_CONVOLUTION_AXES} axes can be convolved; got samples of {shape=}."
        )
    return axes


def choose_axes(shape: Shape, n_convolved: int | None, channel_axis: Any) -> Axes:
    """Like `read_axes`, but raise if the shape is ambiguous, since no fit has resolved it yet."""
    axes = read_axes(shape, n_convolved, channel_axis)
    return _infer_axes(shape, n_convolved) if is_auto(channel_axis) else axes


def check_not_one_image(shape: Shape, channel_axis: Any, load_rows: Callable[[range], Any]) -> None:
    """Raise if an unlabelled array of `shape`, read as a batch of signals, may be one image.

    Only warn if its rows are independent, since scikit-learn's convention then applies.
    """
    if len(shape) == 2 and is_auto(channel_axis) and min(shape) >= _MIN_IMAGE_SIDE:
        rows = load_rows(range(shape[0])[_get_central_slice(shape[0])])
        values = to_numpy(rows[:, _get_central_slice(shape[1])])
        if not has_independent_rows(values):
            raise ValueError(
                f"X of shape {shape} is ambiguous: its adjacent rows are similar. For one grey "
                "image, pass [image]. For one recording with a channel per column, pass [X] with "
                "channel_axis=-1. For rows that are flattened images, give "
                "sample_shape=(height, width). For rows that are signals or records, give "
                "channel_axis=None or, to an estimator, atom_shape=(length,)."
            )
        if _is_image_shape(shape, _MIN_IMAGE_SIDE) and resembles_noisy_image(values):
            warnings.warn(
                f"X of shape {shape} is read as (n_samples, n_features), but it may be one noisy "
                "grey image. If so, pass [image]. Otherwise give channel_axis=None.",
                stacklevel=2,
            )
    if len(shape) == 3 and isinstance(channel_axis, Integral):
        sizes, n_channels = Axes(2, int(channel_axis) % 3).split_shape(shape)
        if n_channels in (3, 4) and _is_image_shape(sizes, _MIN_IMAGE_SIDE):
            raise ValueError(
                f"X of shape {shape} is ambiguous with {channel_axis=}. For one colour image, pass "
                f"[image]. For {shape[0]} signals, pass list(X) or give atom_shape=(length,)."
            )


def choose_atom_shape(width: int | None, min_lengths: Shape) -> Shape:
    """Use `width` on every axis or, if it is None, a default limited to `min_lengths`."""
    if width is not None:
        return (width,) * len(min_lengths)
    return tuple(min(size, DEFAULT_ATOM_WIDTHS.get(len(min_lengths), 3)) for size in min_lengths)


def _infer_axes(shape: Shape, n_convolved: int | None) -> Axes:
    """Infer from `shape` whether the channels are last or absent, and raise if it is ambiguous."""
    n_axes = len(shape)
    *leading, last = shape
    has_colours = n_axes > 2 and last <= MAX_COLOURS
    if n_convolved is None:
        lacks_channels = n_axes == 1 or (n_axes == 2 and _is_image_shape(shape, MAX_COLOURS + 1))
        has_channels = has_colours and n_axes <= 4
    else:
        lacks_channels = n_convolved == n_axes and not has_colours
        is_cube = n_axes > 2 and len(set(leading)) == 1 and last != leading[0]
        is_last_distinct = last <= MAX_COLOURS or last < min(leading, default=0) or is_cube
        has_channels = n_convolved < n_axes and is_last_distinct
    if lacks_channels or has_channels:
        return Axes(n_axes, None) if lacks_channels else Axes(n_axes - 1, n_axes - 1)
    raise ValueError(
        f"Samples of shape {shape} are ambiguous. They may have {last} channels last (give "
        f"channel_axis=-1), {shape[0]} channels first (channel_axis=0), or {n_axes} convolution "
        "axes and no channels (channel_axis=None). atom_shape has no entry for the channels, and "
        f"dict_init has one axis for them, its last. {ONE_IMAGE_HINT}"
    )


def _get_central_slice(length: int) -> slice:
    start = max(0, (length - _MAX_TESTED_LENGTH) // 2)
    return slice(start, start + _MAX_TESTED_LENGTH)


def _is_image_shape(sizes: Shape, min_side: int) -> bool:
    return min(sizes) >= min_side and max(sizes) < _MAX_ASPECT_RATIO * min(sizes)
