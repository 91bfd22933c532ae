"""The `Encoding` record, and its conversion from and to stacks. Pickles name this module."""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from array_api_compat import array_namespace
from scipy.sparse import coo_array

from sktcsc._csc.codes import Codes
from sktcsc._csc.layout import Layout
from sktcsc._csc.model import EncodedStack
from sktcsc._inputs.arrays import to_float_array
from sktcsc._inputs.axes import Shape
from sktcsc._utils.devices import to_numpy


class _EncodingFields(NamedTuple):
    coefficients: coo_array
    """The code maps, of shape `(n_components, *grid)`."""
    background: np.ndarray | None
    """The background's spline coefficients, channels last; None without a background."""
    objective: float
    """The value of the coding objective."""
    duality_gap: float
    """An upper bound on how far `objective` lies above the optimum."""


class Encoding(_EncodingFields):
    """One sample's codes, as `TensorCSCDictionaryLearning.encode` returns them."""

    # The sample's shape. The code maps alone would also fit other atoms or boundaries.
    _size: Shape | None = None

    def _replace(self, /, **fields: Any) -> Self:  # type: ignore[override]
        changed = super()._replace(**fields)
        changed._size = self._size
        return changed


_get_empty_maps = lru_cache(coo_array)


def to_encodings(encoded: EncodedStack, n_atoms: int, dtype: np.dtype) -> Iterator[Encoding]:
    layout, backgrounds, (codes, objectives, duality_gaps, _) = encoded
    xp = array_namespace(codes.value)
    sample, grid_coords = layout.unravel_positions(codes.position)
    sample, *coords = (to_numpy(xp.astype(c, xp.int32)) for c in (sample, codes.atom, *grid_coords))
    values = to_numpy(xp.astype(codes.value, getattr(xp, dtype.name)))
    backgrounds = None if backgrounds is None else to_numpy(backgrounds)
    empty_maps = _get_empty_maps((n_atoms, *layout.grid_shape))
    bounds = sample.searchsorted(np.arange(layout.n_samples + 1, dtype=np.int32))
    for index, (start, stop) in enumerate(pairwise(bounds)):
        maps = copy(empty_maps)  # The constructor's checks take longer than coding a small sample.
        maps.data = values[start:stop].copy()
        maps.coords = tuple([coord[start:stop].copy() for coord in coords])
        maps.has_canonical_format = False
        background = None if backgrounds is None else backgrounds[index].astype(dtype)
        encoding = Encoding(maps, background, float(objectives[index]), float(duality_gaps[index]))
        encoding._size = layout.shape
        yield encoding


def get_encoding_signature(encoding: Encoding) -> tuple[Shape, np.dtype, bool]:
    """Encodings with equal signatures can be decoded as one stack."""
    if not isinstance(encoding, Encoding):
        raise TypeError(f"decode takes a list of encodings; got a {type(encoding).__name__} in it.")
    return encoding.coefficients.shape, encoding.coefficients.dtype, encoding.background is None


def from_encodings(
    encodings: list[Encoding], layout: Layout, background_shape: Shape | None
) -> tuple[Codes, np.ndarray | None]:
    """Return the codes and the stacked backgrounds of encodings with one signature."""
    if other_sizes := {encoding._size for encoding in encodings} - {None, layout.shape}:
        raise ValueError(
            f"These codes are of a sample of size {other_sizes.pop()}, but with the present atoms "
            f"and boundary they describe one of {layout.shape}. Encode the sample again."
        )
    arrays = [encoding.coefficients for encoding in encodings]
    arrays = [maps if isinstance(maps, coo_array) else coo_array(maps) for maps in arrays]
    sample = np.arange(len(arrays)).repeat([len(maps.data) for maps in arrays])
    coords = [np.concatenate(axis) for axis in zip(*(maps.coords for maps in arrays))]
    values = np.concatenate([maps.data for maps in arrays])
    codes = validate_codes(layout, sample, coords, values, arrays[0].shape)
    backgrounds = [item.background for item in encodings if item.background is not None]
    if other_shapes := set(map(np.shape, backgrounds)) - {background_shape}:
        raise ValueError(f"A background of shape {other_shapes.pop()} is not this model's.")
    return codes, np.stack(backgrounds) if backgrounds else None


def validate_codes(
    layout: Layout, sample: Any, coords: Sequence[np.ndarray], values: np.ndarray, maps_shape: Shape
) -> Codes:
    """Like `Layout.build_codes`, but for a user's entries, since the kernels check no index."""
    if not all(((coord >= 0) & (coord < size)).all() for coord, size in zip(coords, maps_shape)):
        raise ValueError(f"Some codes lie outside their maps, of shape {maps_shape}.")
    values = to_float_array(values, "The codes")
    if not np.isfinite(values).all():
        raise ValueError("The codes must be finite.")
    return layout.build_codes(sample, coords, values)
