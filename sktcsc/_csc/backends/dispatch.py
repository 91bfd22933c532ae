"""Selecting a backend, from the `device` parameter or from an array."""

import re
import warnings
from typing import Any

import numpy as np

from sktcsc._csc.backends.cpu.backend import CpuBackend
from sktcsc._csc.backends.protocol import Backend
from sktcsc._csc.codes import Array
from sktcsc._utils.devices import get_numpy_dtype


def check_device(device: Any) -> None:
    if not (isinstance(device, str) and re.fullmatch(r"auto|cpu|cuda(:\d+)?", device)):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:<index>'; got {device!r}.")


def load_backend(device: str, is_required: bool) -> Backend:
    """Return the backend for "cpu" or a CUDA `device`.

    If that device cannot be used, raise if `is_required`, or else warn and return the CPU's.
    """
    if device == "cpu":
        return CpuBackend()
    try:
        from sktcsc._csc.backends.gpu.backend import create_gpu_backend
    except ImportError as error:
        message = f"{device=} needs PyTorch and Triton ({error}). Install the extra sktcsc[gpu]"
    else:
        if backend := create_gpu_backend(device):
            return backend
        message = f"{device=}, but PyTorch finds no such GPU. Check the NVIDIA driver"
    if is_required:
        raise ValueError(f"{message}, or set device='cpu'.")
    warnings.warn(f"{message}, or set device='cpu'. Running on the CPU.", stacklevel=2)
    return CpuBackend()


def get_backend(array: Array) -> Backend:
    """Return the backend that owns `array`."""
    if isinstance(array, np.ndarray):
        return CpuBackend()
    from sktcsc._csc.backends.gpu.backend import GpuBackend

    return GpuBackend(array.device)


def convert_like(numbers: np.ndarray, stack: Array) -> Array:
    """Return one number per sample in the backend and dtype of `stack`, broadcastable to it."""
    numbers = numbers.astype(get_numpy_dtype(stack)).reshape(-1, *[1] * (stack.ndim - 1))
    return get_backend(stack).to_device(numbers)
