"""Column names for feature matrices that may have millions of columns."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice, product
from typing import Any

import numpy as np

from sktcsc._utils.checks import check_memory

_MAX_EAGER_NAMES = 2**18


def make_column_names(shapes: dict[str, tuple[int, ...]]) -> Any:
    """Return names such as ``atom3_10_2``: for each prefix, the indices of its shape in C order."""
    names = _LazyColumnNames(shapes)
    return names if len(names) > _MAX_EAGER_NAMES else np.asarray(names)


class _LazyColumnNames(Sequence[str]):
    """An array-like that formats names on access, since a notebook shows only the first few."""

    def __init__(self, shapes: dict[str, tuple[int, ...]]) -> None:
        self._shapes = shapes

    def __len__(self) -> int:
        return sum(map(math.prod, self._shapes.values()))

    def __iter__(self) -> Iterator[str]:
        for prefix, shape in self._shapes.items():
            for index in product(*(map(str, range(size)) for size in shape)):
                yield prefix + "_".join(index)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice) and (span := range(len(self))[index]).step > 0:
            return np.fromiter(islice(self, span.start, span.stop, span.step), object)
        return self._array[index]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self._array, dtype, copy=copy)

    def __eq__(self, other: object) -> Any:
        return self._array == other

    def __ne__(self, other: object) -> Any:
        return self._array != other

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._array, name)

    @cached_property
    def _array(self) -> np.ndarray:
        check_memory(100 * len(self), "Naming every column", "Use pooling or encode.")
        return np.fromiter(self, object, len(self))
