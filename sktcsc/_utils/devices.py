"""Transfer of arrays between NumPy and the devices of other Array API libraries."""

from typing import Any, NamedTuple

import numpy as np
from array_api_compat import (
    array_namespace,
    device,
    is_array_api_obj,
    is_cupy_array,
    is_numpy_array,
    is_torch_array,
)
from sklearn import get_config


class ArrayDevice(NamedTuple):
    """An array library and one of its devices."""

    xp: Any
    device: Any

    def from_numpy(self, host: Any) -> Any:
        """Move a NumPy array or a CUDA tensor here, as float32 if the device has no float64."""
        if is_torch_array(host):
            import torch

            with torch.cuda.device_of(host):  # DLPack exports only from the current GPU.
                return self.xp.asarray(self.xp.from_dlpack(host), device=self.device)
        supported = self.xp.__array_namespace_info__().dtypes(device=self.device)
        host = host if "float64" in supported else host.astype(np.float32)
        return self.xp.asarray(host, device=self.device)


def get_array_device(array: Any) -> ArrayDevice | None:
    """Return the device of `array`, or None for NumPy or if `array_api_dispatch` is off."""
    if get_config()["array_api_dispatch"] and is_array_api_obj(array) and not is_numpy_array(array):
        return ArrayDevice(array_namespace(array), device(array))
    return None


def get_cuda_index(array: Any) -> int | None:
    """Return the index of the GPU that holds a PyTorch or CuPy array; None for anything else."""
    if is_torch_array(array):
        return array.device.index if array.is_cuda else None
    return array.device.id if is_cupy_array(array) else None


def get_numpy_dtype(array: Any) -> np.dtype:
    """Return the NumPy dtype for a floating-point array of NumPy, PyTorch or CuPy."""
    return np.dtype(f"f{array.itemsize}")


def to_numpy(array: Any) -> np.ndarray:
    """Convert `array` to NumPy. Older PyTorch and CuPy cannot copy from a GPU by DLPack."""
    if is_torch_array(array):
        return array.numpy(force=True)
    if is_cupy_array(array):
        return array.get()
    return array if isinstance(array, np.ndarray) else np.from_dlpack(array, device="cpu")
