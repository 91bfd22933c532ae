"""Copying arrays to a device."""

import numpy as np
import torch

from sktcsc._csc.codes import Array


def to_tensor(array: Array, device: torch.device) -> torch.Tensor:
    """Return a NumPy array, or any array that supports DLPack, as a tensor on `device`."""
    if isinstance(array, np.ndarray):
        # PyTorch accepts neither negative strides nor read-only memory.
        tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
        return tensor.to(device, non_blocking=True)
    tensor = array.detach() if isinstance(array, torch.Tensor) else torch.from_dlpack(array)
    return tensor.to(device)
