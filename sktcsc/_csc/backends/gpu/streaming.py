"""Stacks that exceed the GPU's memory: they stay on the host, and visit the GPU slab by slab.

A slab is a range of rows of one sample's code maps. All slabs update one residual, so the result is
the optimum of the whole sample, as with the CPU's tiles.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from sktcsc._csc.backends.cpu.backend import CpuBackend
from sktcsc._csc.backends.gpu.workspace import GpuWorkspace, sort_by_key
from sktcsc._csc.backends.protocol import Backend, ObjectiveTerms, Optimality, Workspace
from sktcsc._csc.codes import Codes
from sktcsc._csc.layout import Layout
from sktcsc._csc.problem import Problem
from sktcsc._utils.devices import to_numpy
from sktcsc._utils.stacks import compute_squared_norms


class Slab(NamedTuple):
    samples: slice
    span: tuple[int, int]  # Its first position in the stack, and the one after its last.
    rows: np.ndarray  # The rows of the padded sample that its atoms cover.
    layout: Layout  # Of those rows, as a stack of their own.
    row_count: int | None  # As in `get_tiling`.
    position_offset: int  # From the stack's positions to those of `layout`.


def split_into_slabs(layout: Layout, max_pixels: float) -> list[Slab]:
    margin = layout.margin[0]
    stride = int(layout.strides[0])
    pixel_count = layout.n_samples * layout.sample_pixels
    # In a shorter circular sample, a slab would cover a row twice.
    if pixel_count <= max_pixels or layout.shape[0] <= 2 * margin + 1:
        rows = np.arange(layout.shape[0]) + margin
        return [Slab(slice(0, layout.n_samples), (0, pixel_count), rows, layout, None, 0)]
    grid_rows = layout.grid_shape[0]
    slab_count = int(np.clip(np.ceil(layout.sample_pixels / max_pixels), 2, grid_rows))
    bounds = layout.grid_origin[0] + np.arange(slab_count + 1) * grid_rows // slab_count
    slabs = []
    for sample, (start, stop) in product(range(layout.n_samples), pairwise(bounds.tolist())):
        rows = np.arange(start, stop + margin)
        if layout.circular:
            rows = (rows - margin) % layout.shape[0] + margin
        first = sample * layout.sample_pixels + start * stride
        slabs.append(
            Slab(
                samples=slice(sample, sample + 1),
                span=(first, first + (stop - start) * stride),
                rows=rows,
                layout=replace(layout, n_samples=1, shape=(len(rows), *layout.shape[1:])),
                row_count=stop - start,
                position_offset=margin * stride - first,
            )
        )
    return slabs


def _split_codes(slabs: list[Slab], codes: Codes) -> list[Codes]:
    """Return views of each slab's `codes`, which must be grouped by slab."""
    slab_indices = np.searchsorted([slab.span[1] for slab in slabs], codes.position, "right")
    bounds = np.searchsorted(slab_indices, np.arange(len(slabs) + 1))
    return [codes.take(slice(*pair)) for pair in pairwise(bounds)]


def _upload_codes(gpu: Backend, slab: Slab, codes: Codes) -> Codes:
    position, atom, value = map(gpu.to_device, codes)
    return Codes(position + slab.position_offset, atom, value)


def _download_codes(slab: Slab, codes: Codes) -> Codes:
    return Codes(*map(to_numpy, codes._replace(position=codes.position - slab.position_offset)))


@dataclass(frozen=True)
class StreamingBackend(CpuBackend):
    """See `Backend`. Arrays are NumPy's, and codes are ordered by slab and then as on the GPU."""

    gpu: Backend
    max_pixels: float

    def limit_jobs(self, n_jobs: int | None) -> int | None:
        return 1

    def create_workspace(
        self,
        problem: Problem,
        atoms: np.ndarray,
        codes: Codes | None = None,
        n_jobs: int | None = 1,
    ) -> Workspace:
        return StreamingWorkspace(problem, atoms, codes, self.gpu, self.max_pixels)

    def sort_codes(self, layout: Layout, codes: Codes) -> Codes:
        slabs = split_into_slabs(layout, self.max_pixels)
        chunks = []
        for slab, slab_codes in zip(slabs, _split_codes(slabs, codes.sort_by_position())):
            slab_codes = _upload_codes(self.gpu, slab, slab_codes)
            slab_codes = sort_by_key(slab.layout, slab_codes, slab.row_count)
            chunks.append(_download_codes(slab, slab_codes))
        return Codes.concatenate(chunks)

    def choose_leading_axis(self, layout: Layout) -> int:
        return 1 + int(np.argmax(layout.shape))

    def get_stack_pixels(self, training_pixels: float = 0) -> float:
        return self.gpu.get_stack_pixels() / 4  # So that it is one slab, margins included.


class StreamingWorkspace:
    """See `Workspace`."""

    def __init__(
        self,
        problem: Problem,
        atoms: np.ndarray,
        codes: Codes | None,
        gpu: Backend,
        max_pixels: float,
    ) -> None:
        self.problem = problem
        self.layout = layout = problem.get_layout(atoms)
        self.admitted_maps = np.ones((layout.n_samples, len(atoms)), problem.dtype)
        self.residual = layout.pad_stack(problem.target)
        self.weights = np.zeros_like(self.residual)
        mask = problem.observed_mask
        layout.get_interior(self.weights)[...] = 1 if mask is None else mask
        self._atoms = atoms
        self._gpu = gpu
        self._slabs = split_into_slabs(layout, max_pixels)
        self.set_codes(Codes.allocate(problem.dtype) if codes is None else codes)
        if codes is not None:
            self.residual -= self.synthesize_samples(codes.value)

    def get_codes(self) -> Codes:
        return Codes.concatenate(self._slab_codes)

    def set_codes(self, codes: Codes) -> None:
        self._slab_codes = _split_codes(self._slabs, codes._replace(value=codes.value.copy()))

    def get_correlations(self) -> np.ndarray:
        return self.correlate_residual()

    def correlate_residual(self) -> np.ndarray:
        return np.concatenate(
            [to_numpy(gpu.correlate_residual()) for _, gpu in self._visit_slabs()]
        )

    def scan_residual(self, per_position: int, is_active: np.ndarray | None = None) -> Optimality:
        shape = self.admitted_maps.shape
        total = Optimality(np.zeros(shape[0]), np.zeros(shape), np.zeros(shape[0]))
        for index, (slab, workspace) in enumerate(self._visit_slabs()):
            slab_is_active = None if is_active is None else is_active[slab.samples]
            optimality = workspace.scan_residual(per_position, slab_is_active)
            self._slab_codes[index] = _download_codes(slab, workspace.get_codes())
            for combine, field, term in zip((np.maximum, np.add, np.add), total, optimality):
                combine(field[slab.samples], term, out=field[slab.samples])
        return total

    def update_codes(
        self,
        sweep_count: int,
        alpha: np.ndarray,
        ridge: np.ndarray,
        multiplier_decay: np.ndarray,
        relaxation: float,
    ) -> None:
        for index, (slab, workspace) in enumerate(self._visit_slabs()):
            samples = slab.samples
            workspace.update_codes(
                sweep_count, alpha[samples], ridge[samples], multiplier_decay[samples], relaxation
            )
            self._slab_codes[index].value[...] = to_numpy(workspace.get_codes().value)
            residual = to_numpy(slab.layout.get_interior(workspace.residual))
            self.layout.unflatten(self.residual)[self._get_index(slab)] = residual

    def synthesize_samples(self, values: np.ndarray) -> np.ndarray:
        flat = np.zeros_like(self.residual)
        ends = np.cumsum([len(codes.value) for codes in self._slab_codes])
        for (slab, workspace), slab_values in zip(self._visit_slabs(), np.split(values, ends[:-1])):
            synthesis = workspace.synthesize_samples(self._gpu.to_device(slab_values))
            interior = to_numpy(slab.layout.get_interior(synthesis))
            self.layout.unflatten(flat)[self._get_index(slab)] += interior
        return flat

    def accumulate_gradient(self, code_limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gradients, curvatures = zip(
            *(workspace.accumulate_gradient(code_limits) for _, workspace in self._visit_slabs())
        )
        return np.sum(gradients, axis=0), np.sum(curvatures, axis=0)

    def compute_objective_terms(self) -> ObjectiveTerms:
        values = self.get_codes().value.astype(float)
        data_loss = compute_squared_norms(self.layout.unflatten(self.residual)) / 2
        l1_norm = self.sum_by_map(abs(values)).sum(axis=1)
        return ObjectiveTerms(data_loss, l1_norm, self.sum_by_map(values**2))

    def sum_by_map(self, values: np.ndarray) -> np.ndarray:
        codes = self.get_codes()
        sums = np.zeros(self.admitted_maps.shape)
        np.add.at(sums, (codes.position // self.layout.sample_pixels, codes.atom), values)
        return sums

    def _get_index(self, slab: Slab) -> tuple[Any, ...]:
        """Return the index of the entries under `slab` in the unflattened arrays."""
        layout = self.layout
        columns = map(slice, layout.margin[1:], np.add(layout.margin, layout.shape)[1:])
        return slab.samples, slab.rows, *columns

    def _visit_slabs(self) -> Iterator[tuple[Slab, GpuWorkspace]]:
        """Yield each slab with a workspace on the GPU, filled from the current host arrays."""
        for slab, codes in zip(self._slabs, self._slab_codes):
            index = self._get_index(slab)
            problem = replace(
                self.problem,
                target=self._gpu.to_device(self.layout.unflatten(self.residual)[index]),
                observed_mask=self._gpu.to_device(self.layout.unflatten(self.weights)[index] != 0),
                alpha=self.problem.alpha[slab.samples],
                tube_alpha=self.problem.tube_alpha[slab.samples],
                backend=self._gpu,
            )
            workspace = GpuWorkspace(problem, self._atoms, None, slab.row_count)
            workspace.set_codes(_upload_codes(self._gpu, slab, codes))
            workspace.admitted_maps = self.admitted_maps[slab.samples]
            yield slab, workspace
