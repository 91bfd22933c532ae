"""The backend for NumPy arrays."""

import math
from dataclasses import dataclass
from types import ModuleType

import numpy as np
from scipy.ndimage import uniform_filter

from sktcsc._csc.backends.cpu import kernels, splines
from sktcsc._csc.backends.cpu.packing import build_stencil, compute_chunk_offsets, pack_atoms
from sktcsc._csc.backends.cpu.tiling import build_tiles
from sktcsc._csc.backends.cpu.workspace import CpuWorkspace
from sktcsc._csc.backends.protocol import Backend, Workspace
from sktcsc._csc.codes import Array, Codes
from sktcsc._csc.layout import Layout
from sktcsc._csc.orientation import transpose_layout
from sktcsc._csc.problem import Problem
from sktcsc._inputs.samples import STACK_PIXELS
from sktcsc._utils.devices import to_numpy

# Learning uses enough stacks for many workers, each small enough for a processor's cache.
_MIN_TRAINING_STACKS = 16
_MAX_STACK_PIXELS = 2**16


@dataclass(frozen=True)
class CpuBackend:
    """See `Backend`. Codes are ordered by position."""

    @property
    def xp(self) -> ModuleType:
        return np

    def to_device(self, array: Array) -> np.ndarray:
        return to_numpy(array)

    def fit_to_memory(self, pixel_count: float, pixel_bytes: int) -> Backend:
        return self

    def limit_jobs(self, n_jobs: int | None) -> int | None:
        return n_jobs

    def create_workspace(
        self,
        problem: Problem,
        atoms: np.ndarray,
        codes: Codes | None = None,
        n_jobs: int | None = 1,
    ) -> Workspace:
        return CpuWorkspace(problem, atoms, codes, n_jobs)

    def sort_codes(self, layout: Layout, codes: Codes) -> Codes:
        return codes.sort_by_position()

    def synthesize_stack(self, layout: Layout, atoms: np.ndarray, codes: Codes) -> np.ndarray:
        flat = np.zeros(layout.size, atoms.dtype)
        weights = np.zeros(layout.size, atoms.dtype)
        layout.get_interior(weights)[...] = 1
        codes = codes._replace(value=codes.value.astype(atoms.dtype, copy=False))
        kernels.add_atoms(flat, weights, build_stencil(layout), pack_atoms(layout, atoms), codes)
        return layout.get_interior(flat)

    def choose_leading_axis(self, layout: Layout) -> int:
        """Tiles divide axis 1, so use the longest axis if it doubles their number at no cost."""
        axis = 1 + int(np.argmax(layout.shape))
        transposed = transpose_layout(layout, axis)
        if len(build_tiles(transposed)) < 2 * len(build_tiles(layout)):
            return 1
        is_slower = len(compute_chunk_offsets(transposed)) > len(compute_chunk_offsets(layout))
        return 1 if is_slower else axis

    def get_stack_pixels(self, training_pixels: float = 0) -> float:
        return min(max(training_pixels / _MIN_TRAINING_STACKS, STACK_PIXELS), _MAX_STACK_PIXELS)

    def apply_spline_basis(
        self, source: np.ndarray, target_count: int, knot_spacing: float, adjoint: bool
    ) -> np.ndarray:
        source = np.require(source, requirements=["C", "W"])  # The kernel's types require it.
        target = np.zeros((len(source), target_count, source.shape[2]), source.dtype)
        pixels, knots = (source, target) if adjoint else (target, source)
        splines.apply_spline_basis(pixels, knots, knot_spacing, adjoint)
        return target

    def compute_patch_energies(self, stack: np.ndarray, atom_shape: tuple[int, ...]) -> np.ndarray:
        window = (1, *atom_shape)
        origin = [-(width // 2) for width in window]
        squares = np.einsum("...c,...c->...", stack, stack)
        uniform_filter(squares, window, squares, mode="constant", origin=origin)
        return np.abs(squares, out=squares) * math.prod(window)

    def find_largest(self, rows: np.ndarray, count: int) -> np.ndarray:
        return np.argpartition(rows, -count)[..., -count:]
