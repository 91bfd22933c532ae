"""The residual and the working set of one stack, in PyTorch tensors."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from triton import cdiv, next_power_of_2

from sktcsc._csc.backends.gpu import correlations, updates
from sktcsc._csc.backends.gpu.tiling import Tiling, get_tiling
from sktcsc._csc.backends.gpu.transfer import to_tensor
from sktcsc._csc.backends.protocol import ObjectiveTerms, Optimality
from sktcsc._csc.cd.sweeps import FULL_SWEEP_INTERVAL, MULTIPLIER_INTERVAL
from sktcsc._csc.codes import Codes
from sktcsc._csc.layout import Layout
from sktcsc._csc.problem import Problem
from sktcsc._utils.devices import to_numpy
from sktcsc._utils.stacks import compute_squared_norms

# Block sizes. They compile without register spills, but have not been tuned on a GPU.
_SCAN_BLOCKS = {"SLOT_BLOCK": 64, "TAP_BLOCK": 32}
_SCAN_OPTIONS = {"num_warps": 4}
_MAX_ATOM_BLOCK = 64
_CODE_BLOCK = 32
_TAP_BLOCK = 64
_ELEMENT_BLOCK = 1024
_TAPS_PER_WARP = 256
_CHUNK_TILES = 16
_MAX_GRADIENT_CHUNKS = 512


def launch_kernel(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    """Launch `kernel` on the device of its first argument, which need not be the current one."""
    with torch.cuda.device_of(arguments[0]):
        kernel[grid](*arguments, **constants, enable_fp_fusion=True)


def compute_keys(tiling: Tiling, codes: Codes, atom_count: int) -> torch.Tensor:
    """Return each code's flat index into an array of shape (n_samples, n_slots, `atom_count`)."""
    sample_pixels = len(tiling.pixel_slots)
    slots = tiling.pixel_slots[codes.position % sample_pixels]
    slots = slots.add_(codes.position // sample_pixels, alpha=len(tiling.slot_pixels))
    return codes.atom.add(slots.long(), alpha=atom_count)


def sort_by_key(layout: Layout, codes: Codes, row_count: int | None = None) -> Codes:
    tiling = get_tiling(layout, codes.value.device, row_count)
    return codes.take(compute_keys(tiling, codes, atom_count=2**31).argsort())


class GpuWorkspace:
    """See `Workspace`. Codes are ordered by `compute_keys`; `row_count` is that of the tiling."""

    def __init__(
        self,
        problem: Problem,
        atoms: np.ndarray,
        codes: Codes | None,
        row_count: int | None = None,
    ) -> None:
        self.problem = problem
        self.layout = layout = problem.get_layout(atoms)
        self.device = problem.target.device
        self.tiling = get_tiling(layout, self.device, row_count)
        self.admitted_maps = np.ones((layout.n_samples, len(atoms)), problem.dtype)
        self.residual = layout.pad_stack(problem.target)
        self._atom_count = len(atoms)
        self._atoms = self._upload_array(atoms)
        self._squared_atom_norms = compute_squared_norms(atoms)
        self._sizes = {"CHANNEL_COUNT": layout.n_channels, "TAP_COUNT": atoms[0].size}
        self._atom_block = min(max(16, next_power_of_2(len(atoms))), _MAX_ATOM_BLOCK)
        # Three TF32 products give float32 accuracy, which the duality gap needs.
        self._precision = "tf32x3" if problem.dtype == np.float32 else "ieee"
        self._correlations = self.residual[:0]
        if codes is None:
            no_indices = self.tiling.slot_pixels[:0]
            codes = Codes(no_indices, no_indices, self.residual[:0])
        self.set_codes(codes)
        self._add_atoms(self.residual, -codes.value)

    @cached_property
    def weights(self) -> torch.Tensor:
        mask = self.problem.observed_mask
        weights = torch.zeros_like(self.residual)
        self.layout.get_interior(weights)[...] = 1 if mask is None else mask
        return weights

    def get_codes(self) -> Codes:
        return self._codes

    def set_codes(self, codes: Codes) -> None:
        keys = compute_keys(self.tiling, codes, self._atom_count)
        self._store_codes(codes._replace(value=codes.value.clone()), keys)

    def get_correlations(self) -> torch.Tensor:
        return self._correlations

    def scan_residual(self, per_position: int, is_active: np.ndarray | None = None) -> Optimality:
        problem = self.problem
        n_samples, atom_count = self.admitted_maps.shape
        slot_count = len(self.tiling.slot_pixels)
        is_per_map = problem.has_tube_norm or not problem.has_penalty
        alpha = problem.alpha if is_active is None else np.where(is_active, problem.alpha, np.inf)
        flat = self._make_periodic(self.residual)
        is_selected = flat.new_zeros(n_samples * slot_count * atom_count, dtype=torch.int8)
        is_selected[self._keys] = (self._codes.value != 0).view(torch.int8)
        grid = (
            n_samples * cdiv(slot_count, _SCAN_BLOCKS["SLOT_BLOCK"]),
            cdiv(atom_count, self._atom_block),
        )
        maxima = flat.new_zeros(grid)
        excess = flat.new_zeros((grid[0], atom_count)) if is_per_map else maxima
        admitted_maps = self._upload_array(self.admitted_maps) if is_per_map else maxima
        launch_kernel(
            correlations.scan_slots, grid, flat, self._atoms, self.tiling.tap_offsets,
            self.tiling.slot_pixels, self._upload_array(alpha), admitted_maps, is_selected, maxima,
            excess, slot_count, self.layout.sample_pixels, atom_count, per_position,
            **self._sizes, **_SCAN_BLOCKS, **_SCAN_OPTIONS, ATOM_BLOCK=self._atom_block,
            POSITIVE=problem.positive, IS_PER_MAP=is_per_map, PRECISION=self._precision,
        )  # fmt: skip
        self._replace_working_set(is_selected.view(torch.bool).nonzero()[:, 0])
        self._correlations = self._correlate_periodic(flat)
        code_correlation = self.sum_by_map(self._correlations * self._codes.value).sum(axis=1)
        map_excess = np.zeros((n_samples, atom_count))
        if is_per_map:
            excess = excess.view(n_samples, -1, atom_count)
            map_excess = to_numpy(excess.sum(dim=1, dtype=torch.float64))
        max_correlation = to_numpy(maxima.view(n_samples, -1).amax(dim=1)).astype(float)
        return Optimality(max_correlation, map_excess, code_correlation)

    def update_codes(
        self,
        sweep_count: int,
        alpha: np.ndarray,
        ridge: np.ndarray,
        multiplier_decay: np.ndarray,
        relaxation: float,
    ) -> None:
        raised_alpha = (alpha / (1 - multiplier_decay))[:, None]
        columns = np.broadcast_arrays(raised_alpha, ridge, self._squared_atom_norms)
        step_table = self._upload_array(np.stack(columns, axis=-1))
        set_multipliers = self._create_multipliers() if multiplier_decay.any() else None
        if set_multipliers:  # Start from their fixed point under constant codes.
            set_multipliers(self._upload_array(multiplier_decay / (1 - multiplier_decay)))
            decay = self._upload_array(multiplier_decay)
        for completed in range(0, sweep_count, MULTIPLIER_INTERVAL):
            count = min(MULTIPLIER_INTERVAL, sweep_count - completed)
            is_full = completed % FULL_SWEEP_INTERVAL == 0
            self._update_tiles(
                self.residual, self._codes.value, step_table, count, is_full, relaxation
            )
            if set_multipliers:
                is_last = completed + count == sweep_count
                set_multipliers(torch.zeros_like(decay) if is_last else decay)

    def synthesize_samples(self, values: torch.Tensor) -> torch.Tensor:
        flat = torch.zeros_like(self.residual)
        self._add_atoms(flat, values)
        return flat

    def correlate_residual(self) -> torch.Tensor:
        return self._correlate_periodic(self._make_periodic(self.residual))

    def accumulate_gradient(self, code_limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        codes = self._codes
        limits = self._upload_array(code_limits)[codes.atom]
        clipped = codes.value.clamp(-limits, limits)
        tap_count = self._sizes["TAP_COUNT"]
        block_count = max(1, cdiv(len(clipped), _CODE_BLOCK))
        chunk_blocks = cdiv(block_count, _MAX_GRADIENT_CHUNKS)
        grid = (
            cdiv(block_count, chunk_blocks),
            cdiv(tap_count, _TAP_BLOCK),
            cdiv(self._atom_count, self._atom_block),
        )
        partial_sums = clipped.new_empty((grid[0], *self._atoms.shape))
        launch_kernel(
            correlations.accumulate_patches, grid, self._make_periodic(self.residual),
            self.tiling.tap_offsets, codes.position, codes.atom, clipped, partial_sums,
            len(clipped), chunk_blocks * _CODE_BLOCK, self._atom_count, **self._sizes,
            CODE_BLOCK=_CODE_BLOCK, ATOM_BLOCK=self._atom_block, TAP_BLOCK=_TAP_BLOCK,
            PRECISION=self._precision,
        )  # fmt: skip
        sums = partial_sums.sum(dim=0)
        curvature = self.sum_by_map(clipped * codes.value).sum(axis=0)
        return -to_numpy(sums).astype(float), curvature

    def compute_objective_terms(self) -> ObjectiveTerms:
        squared_norms = compute_squared_norms(self.layout.unflatten(self.residual))
        moments = to_numpy(self._sum_moments_by_map(self._codes.value.abs()))
        return ObjectiveTerms(to_numpy(squared_norms) / 2, moments[:, 0].sum(axis=1), moments[:, 1])

    def sum_by_map(self, values: torch.Tensor) -> np.ndarray:
        return to_numpy(self._sum_moments_by_map(values))[:, 0]

    def _upload_array(self, array: np.ndarray) -> torch.Tensor:
        return to_tensor(array.astype(self.problem.dtype), self.device)

    @cached_property
    def _tile_first_keys(self) -> torch.Tensor:
        """The smallest key of each tile of each sample, and of one more sample."""
        slot_count = len(self.tiling.slot_pixels)
        end = (self.layout.n_samples + 1) * slot_count
        sample_slots = torch.arange(0, end, slot_count, device=self.device)
        return (sample_slots[:, None] + self.tiling.tile_first_slots).flatten() * self._atom_count

    def _store_codes(self, codes: Codes, keys: torch.Tensor) -> None:
        self._codes = codes
        self._keys = keys
        self._code_starts = torch.searchsorted(keys, self._tile_first_keys, out_int32=True)

    def _replace_working_set(self, keys: torch.Tensor) -> None:
        """Make the sorted `keys` the working set. Entries that were in it keep their values."""
        slot_count = len(self.tiling.slot_pixels)
        slots = (keys // self._atom_count).int()
        positions = self.tiling.slot_pixels[slots % slot_count]
        positions.add_(slots // slot_count, alpha=self.layout.sample_pixels)
        if len(self._keys):
            index = torch.searchsorted(self._keys, keys).clamp_(max=len(self._keys) - 1)
            values = torch.where(self._keys[index] == keys, self._codes.value[index], 0)
        else:
            values = self.residual.new_zeros(len(keys))
        self._store_codes(Codes(positions, (keys % self._atom_count).int(), values), keys)

    def _make_periodic(self, flat: torch.Tensor) -> torch.Tensor:
        """Return `flat` or, if circular, a copy whose margins repeat the sample."""
        layout = self.layout
        if not layout.circular:
            return flat
        pixels = layout.unflatten(flat).view(layout.n_samples, -1, layout.n_channels)
        return pixels[:, self.tiling.source_pixels]

    def _correlate_periodic(self, flat: torch.Tensor) -> torch.Tensor:
        codes = self._codes
        result = torch.empty_like(codes.value)
        if len(result):
            launch_kernel(
                correlations.correlate_codes, (cdiv(len(result), _CODE_BLOCK),), flat, self._atoms,
                self.tiling.tap_offsets, codes.position, codes.atom, result, len(result),
                **self._sizes, CODE_BLOCK=_CODE_BLOCK, TAP_BLOCK=_TAP_BLOCK,
            )  # fmt: skip
        return result

    def _add_atoms(self, flat: torch.Tensor, values: torch.Tensor) -> None:
        self._update_tiles(flat, values.contiguous(), step_table=None)

    def _update_tiles(
        self,
        flat: torch.Tensor,
        values: torch.Tensor,
        step_table: torch.Tensor | None,
        sweep_count: int = 1,
        starts_with_zeros: bool = False,
        relaxation: float = 1.0,
    ) -> None:
        """Launch `updates.update_tiles` for each colour; as a synthesis if no `step_table`."""
        if not len(values):
            return
        tiling = self.tiling
        codes = self._codes
        has_mask = self.problem.observed_mask is not None
        is_synthesis = step_table is None
        tap_block = max(32, next_power_of_2(self._sizes["TAP_COUNT"]))
        for first_tile, end_tile in tiling.colour_ranges:
            colour_size = end_tile - first_tile
            launch_kernel(
                updates.update_tiles, (self.layout.n_samples * colour_size,), flat,
                self.weights if has_mask else flat, self._atoms, tiling.tap_offsets,
                tiling.source_pixels, tiling.is_boundary_tile, self._code_starts, codes.position,
                codes.atom, values, flat if is_synthesis else step_table, first_tile, colour_size,
                len(tiling.tile_first_slots), self.layout.sample_pixels, self._atom_count,
                sweep_count, int(starts_with_zeros), float(relaxation), **self._sizes,
                TAP_BLOCK=tap_block, HAS_MASK=has_mask, IS_SYNTHESIS=is_synthesis,
                POSITIVE=self.problem.positive and not is_synthesis,
                num_warps=min(cdiv(tap_block, _TAPS_PER_WARP), 32),
            )  # fmt: skip

    def _create_multipliers(self) -> Callable[[torch.Tensor], None]:
        """Return a function that sets new, zero multipliers to per-sample factors times the sum."""
        multipliers = torch.zeros_like(self.residual)
        sample_size = self.layout.sample_pixels * self.layout.n_channels
        grid = (self.layout.n_samples * cdiv(sample_size, _ELEMENT_BLOCK),)
        return lambda factors: launch_kernel(
            updates.set_multipliers, grid, self.residual, multipliers, factors, sample_size,
            BLOCK=_ELEMENT_BLOCK,
        )  # fmt: skip

    def _sum_moments_by_map(self, values: torch.Tensor) -> torch.Tensor:
        """Return the sums of `values` and of their squares, in shape (n_samples, 2, n_atoms)."""
        n_samples, atom_count = self.admitted_maps.shape
        tile_count = len(self.tiling.tile_first_slots)
        chunk_count = cdiv(tile_count, _CHUNK_TILES)
        partial_sums = values.new_empty(
            (n_samples, chunk_count, 2, atom_count), dtype=torch.float64
        )
        launch_kernel(
            correlations.sum_by_map, (n_samples * chunk_count, cdiv(atom_count, self._atom_block)),
            self._code_starts, self._codes.atom, values, partial_sums, tile_count, atom_count,
            CHUNK_TILES=_CHUNK_TILES, CODE_BLOCK=_CODE_BLOCK, ATOM_BLOCK=self._atom_block,
        )  # fmt: skip
        return partial_sums.sum(dim=1)
