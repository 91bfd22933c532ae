"""Resolving the number and the shape of the atoms from the parameters and the samples."""

import math
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from sktcsc._csc.layout import get_layout
from sktcsc._inputs.arrays import to_float_array
from sktcsc._inputs.axes import (
    MAX_COLOURS,
    ONE_IMAGE_HINT,
    Axes,
    Shape,
    choose_atom_shape,
    parse_shape,
)
from sktcsc._inputs.samples import Samples
from sktcsc._utils.checks import is_auto


class Structure(NamedTuple):
    n_atoms: int
    atom_shape: Shape
    n_channels: int


def choose_structure(
    samples: Samples, n_components: Any, atom_shape: Any, dict_init: Any, channel_axis: Any
) -> Structure:
    first_shape = samples.shapes[0]
    atoms, shape = _parse_dict_init(dict_init, atom_shape, channel_axis, len(first_shape))
    if (
        atoms is not None and len(first_shape) == atoms.ndim - 1
    ):  # Their channel axis fixes the others.
        axes = samples.read_axes(atoms.ndim - 2)
    else:
        axes = samples.choose_axes(len(shape) if shape else None)
    if shape is None:
        sizes = [
            axes.split_shape(sample_shape)[0] for sample_shape in _get_distinct_shapes(samples)
        ]
        width = None if is_auto(atom_shape) else int(atom_shape)
        shape = choose_atom_shape(width, tuple(map(min, zip(*sizes))))
    if atoms is not None:
        if n_components not in ("auto", None, len(atoms)):
            raise ValueError(f"{n_components=}, but dict_init has {len(atoms)} atoms.")
        return Structure(len(atoms), shape, atoms.shape[-1])
    n_channels = axes.split_shape(first_shape)[1]
    if n_components in ("auto", None):
        n_components = min(64, math.ceil(math.prod(shape) * n_channels / 2))
    return Structure(int(n_components), shape, n_channels)


def match_structure(samples: Samples, atom_shape: Shape, n_channels: int, must_fit: bool) -> Axes:
    """Return the interpretation of the axes under which these atoms fit every sample."""
    shapes = _get_distinct_shapes(samples)
    axes = samples.read_axes(len(atom_shape))
    hint = f" {ONE_IMAGE_HINT}" if samples.is_array else ""
    # Small samples may be the rows of one colour image.
    must_fit |= (
        samples.is_array and samples.shapes[0][-1] <= MAX_COLOURS and axes.channel_axis is None
    )
    for shape, index in shapes.items():
        sizes, sample_channels = axes.split_shape(shape)
        if sample_channels != n_channels:
            raise ValueError(
                f"Sample {index} of shape {shape} has {sample_channels} channel(s), but the atoms "
                f"have {n_channels}. Convert the samples, or check channel_axis. If dict_init "
                f"holds grey atoms, give them a channel axis: dict_init[..., None].{hint}"
            )
        if must_fit and any(width > size for width, size in zip(atom_shape, sizes)):
            raise ValueError(
                f"atom_shape={atom_shape} is larger than sample {index}, of size {sizes}. "
                f"Use smaller atoms.{hint}"
            )
        get_layout(
            (1, *sizes, n_channels), atom_shape, False
        )  # Raises if positions would overflow.
    return axes


def _get_distinct_shapes(samples: Samples) -> dict[Shape, int]:
    """Return each shape, with the index of the first sample that has it."""
    shapes: dict[Shape, int] = {}
    for index, shape in enumerate(samples.shapes[: 1 if samples.is_array else None]):
        shapes.setdefault(shape, index)
        if len(shape) != len(samples.shapes[0]):
            raise ValueError(
                f"Sample {index} has shape {shape} but sample 0 has {samples.shapes[0]}. All "
                "samples need the same axes and channels."
            )
    return shapes


def _parse_dict_init(
    dict_init: Any, atom_shape: Any, channel_axis: Any, n_sample_axes: int
) -> tuple[np.ndarray | None, Shape | None]:
    """Return `dict_init` with a channel axis, and the shape that it or `atom_shape` specifies."""
    shape = atom_shape
    width = shape if isinstance(shape, Integral) else None
    shape = None if width or is_auto(shape) else parse_shape("atom_shape", shape)
    if dict_init is None:
        return None, shape
    atoms = to_float_array(dict_init, "dict_init")
    lacks_channels = channel_axis is None and atoms.ndim == 1 + n_sample_axes
    if atoms.ndim == 2 or atoms.shape[1:] == shape or lacks_channels:
        atoms = atoms[..., None]
    if atoms.ndim < 3 or not atoms.size or not np.isfinite(atoms).all():
        raise ValueError(
            "dict_init must be a finite array of shape (n_components, *atom_shape, n_channels)."
        )
    init_shape = atoms.shape[1:-1]
    if shape not in (None, init_shape) or (width and set(init_shape) != {width}):
        raise ValueError(f"atom_shape={atom_shape}, but dict_init has atoms of {init_shape}.")
    return atoms, init_shape
