"""Selection of the adapter for a container."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sktcsc._inputs.adapters.base import Adapter, ReadOptions
from sktcsc._inputs.adapters.dataframes import DataFrameAdapter
from sktcsc._inputs.adapters.pillow import PillowAdapter
from sktcsc._inputs.adapters.tensors import TensorAdapter, is_device_tensor
from sktcsc._inputs.adapters.xarray import create_xarray_adapter
from sktcsc._inputs.arrays import is_pil_image, is_xarray_object


def create_adapter(container: Any, name: str = "X", options: ReadOptions | None = None) -> Adapter:
    """Return the adapter for the library of `container`, which by default is one sample."""
    options = options or ReadOptions()
    if isinstance(container, np.ndarray):  # The common case, which narwhals is slow to rule out.
        return Adapter(container, name)
    if options.keeps_device and is_device_tensor(container):
        return TensorAdapter(container, name)
    if is_pil_image(container):
        return PillowAdapter(container, name)
    if is_xarray_object(container):
        return create_xarray_adapter(container, name, options)
    if hasattr(type(container), "get_group"):
        raise TypeError(
            f"{name} is a {type(container).__name__}, not a table. Aggregate it or, for one sample "
            "per group, pass [group[columns] for _, group in grouped]."
        )
    pyarrow = nw.dependencies.get_pyarrow()
    if pyarrow and isinstance(container, pyarrow.RecordBatch):  # narwhals reads only a Table.
        container = pyarrow.Table.from_batches([container])
    table = nw.from_native(container, allow_series=True, pass_through=True)
    if isinstance(table, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy table. Load it first, with collect() or compute().")
    if isinstance(table, nw.DataFrame | nw.Series):
        return DataFrameAdapter(table, name, options)
    return Adapter(container, name)
