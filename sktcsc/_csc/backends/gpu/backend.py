"""The backend for PyTorch tensors."""

import math
from dataclasses import dataclass, replace
from types import ModuleType

import array_api_compat.torch
import numpy as np
import torch
from triton import cdiv, knobs

from sktcsc._csc.backends.gpu import splines
from sktcsc._csc.backends.gpu.streaming import StreamingBackend
from sktcsc._csc.backends.gpu.transfer import to_tensor
from sktcsc._csc.backends.gpu.workspace import GpuWorkspace, launch_kernel, sort_by_key
from sktcsc._csc.backends.protocol import Backend, Workspace
from sktcsc._csc.codes import Array, Codes
from sktcsc._csc.layout import Layout
from sktcsc._csc.problem import Problem
from sktcsc._utils.checks import get_memory_limit

_STACK_PIXELS = 2**22  # Enough tiles to occupy a large GPU.
_SPLINE_BLOCK = 256


def create_gpu_backend(name: str) -> "GpuBackend | None":
    """Return the backend for the CUDA device `name`, or None if there is no such device."""
    if knobs.runtime.interpret:  # TRITON_INTERPRET=1 runs the kernels on the host.
        return GpuBackend(torch.device("cpu"))
    device = torch.device(name)
    return GpuBackend(device) if (device.index or 0) < torch.cuda.device_count() else None


def get_device_memory(device: torch.device) -> float:
    """Return the total memory in bytes. The free memory would make results vary between runs."""
    if device.type == "cpu":
        return get_memory_limit()
    return torch.cuda.get_device_properties(device).total_memory


@dataclass(frozen=True)
class GpuBackend:
    """See `Backend`. Codes are ordered by `compute_keys`."""

    device: torch.device
    max_pixels: float = math.inf  # The most that fit in the device's memory at once.

    @property
    def xp(self) -> ModuleType:
        return array_api_compat.torch

    def to_device(self, array: Array) -> torch.Tensor:
        return to_tensor(array, self.device)

    def fit_to_memory(self, pixel_count: float, pixel_bytes: int) -> Backend:
        max_pixels = get_device_memory(self.device) / 2 / pixel_bytes
        backend = replace(self, max_pixels=max_pixels)
        return backend if pixel_count <= max_pixels else StreamingBackend(backend, max_pixels)

    def limit_jobs(self, n_jobs: int | None) -> int | None:
        return 1

    def create_workspace(
        self,
        problem: Problem,
        atoms: np.ndarray,
        codes: Codes | None = None,
        n_jobs: int | None = 1,
    ) -> Workspace:
        return GpuWorkspace(problem, atoms, codes)

    def sort_codes(self, layout: Layout, codes: Codes) -> Codes:
        return sort_by_key(layout, codes)

    def synthesize_stack(self, layout: Layout, atoms: np.ndarray, codes: Codes) -> torch.Tensor:
        shape = (layout.n_samples, *layout.shape, layout.n_channels)
        zeros = self.to_device(np.zeros(1, atoms.dtype)).expand(shape)
        no_penalty = np.zeros(layout.n_samples)
        problem = Problem(zeros, None, no_penalty, no_penalty, False, layout.circular, self)
        codes = self.sort_codes(layout, codes._replace(value=codes.value.to(zeros.dtype)))
        # The residual of a zero target is minus the synthesis.
        return layout.get_interior(GpuWorkspace(problem, -atoms, codes).residual)

    def choose_leading_axis(self, layout: Layout) -> int:
        return 1

    def get_stack_pixels(self, training_pixels: float = 0) -> float:
        return min(_STACK_PIXELS, self.max_pixels)

    def apply_spline_basis(
        self, source: torch.Tensor, target_count: int, knot_spacing: float, adjoint: bool
    ) -> torch.Tensor:
        row_count, source_count, row_length = source.shape
        target = source.new_empty((row_count, target_count, row_length))
        window = min(math.ceil(3 * knot_spacing), source_count) if adjoint else 3
        launch_kernel(
            splines.apply_spline_basis, (cdiv(target.numel(), _SPLINE_BLOCK),),
            source.contiguous(), target, self.to_device(np.array([knot_spacing])), target.numel(),
            source_count, target_count, row_length, window, ADJOINT=adjoint, BLOCK=_SPLINE_BLOCK,
        )  # fmt: skip
        return target

    def compute_patch_energies(
        self, stack: torch.Tensor, atom_shape: tuple[int, ...]
    ) -> torch.Tensor:
        padding = [end for width in reversed(atom_shape) for end in (0, width - 1)]
        sums = torch.nn.functional.pad(stack.square().sum(dim=-1), padding)
        for axis, width in enumerate(atom_shape, 1):
            sums = sums.unfold(axis, width, 1).sum(dim=-1)
        return sums

    def find_largest(self, rows: torch.Tensor, count: int) -> torch.Tensor:
        return rows.topk(count, dim=-1, sorted=False).indices
