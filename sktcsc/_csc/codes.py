"""Sparse codes as lists of entries."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace

type Array = Any  # An array of a backend: NumPy's on the CPU, and PyTorch's on a GPU.


class Codes(NamedTuple):
    """Three equally long arrays. In a working set, some of the values are zero."""

    position: Array  # int32: the atom's first corner, as a pixel index of a `Layout`
    atom: Array  # int32
    value: Array

    @classmethod
    def allocate(cls, dtype: np.dtype, size: int = 0) -> "Codes":
        """Return uninitialized NumPy arrays for `size` entries."""
        return cls(np.empty(size, np.int32), np.empty(size, np.int32), np.empty(size, dtype))

    @classmethod
    def concatenate(cls, chunks: Sequence["Codes"]) -> "Codes":
        if len(chunks) == 1:
            return chunks[0]
        return cls(*map(array_namespace(chunks[0].value).concat, zip(*chunks)))

    def take(self, index: Array | slice) -> "Codes":
        return Codes(self.position[index], self.atom[index], self.value[index])

    def drop_zeros(self) -> "Codes":
        return self.take(array_namespace(self.value).nonzero(self.value != 0)[0])

    def sort_by_position(self) -> "Codes":
        return self.take(array_namespace(self.position).argsort(self.position, stable=True))
