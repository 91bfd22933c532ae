"""PyTorch and CuPy arrays under Array API dispatch, which are read without leaving their device."""

from typing import Any

from array_api_compat import array_namespace, is_cupy_array, is_torch_array

from sktcsc._inputs.adapters.base import Adapter
from sktcsc._utils.devices import get_array_device


def is_device_tensor(container: Any) -> bool:
    """Return whether `TensorAdapter` reads `container`. Complex arrays are rejected on the host."""
    if not (
        (is_torch_array(container) or is_cupy_array(container)) and get_array_device(container)
    ):
        return False
    return not array_namespace(container).isdtype(container.dtype, "complex floating")


class TensorAdapter(Adapter):
    def read_values(self, index: slice | None = None) -> Any:
        values = self.container if index is None else self.container[index]
        if is_torch_array(values):
            values = values.detach()
        xp = array_namespace(values)
        return values if values.dtype == xp.float32 else xp.astype(values, xp.float64, copy=False)
