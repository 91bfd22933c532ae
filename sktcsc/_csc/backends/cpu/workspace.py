"""The residual and the working set of one stack, in NumPy arrays."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from operator import add

import numpy as np

from sktcsc._csc.backends.cpu import kernels
from sktcsc._csc.backends.cpu.correlation import Correlator, make_correlator
from sktcsc._csc.backends.cpu.packing import CLIPPED, build_stencil, pack_atoms, unpack_atoms
from sktcsc._csc.backends.cpu.screening import screen_positions
from sktcsc._csc.backends.cpu.selection import SelectionRule, select_working_set
from sktcsc._csc.backends.cpu.sweeps import run_sweeps, set_multipliers
from sktcsc._csc.backends.cpu.tiling import build_tiles, slice_codes
from sktcsc._csc.backends.protocol import ObjectiveTerms, Optimality
from sktcsc._csc.cd.sweeps import FULL_SWEEP_INTERVAL
from sktcsc._csc.codes import Codes
from sktcsc._csc.problem import Problem
from sktcsc._utils.parallel import parallel_map
from sktcsc._utils.stacks import compute_squared_norms


class CpuWorkspace:
    """See `Workspace`.

    Threads update the even tiles and then the odd ones, so the arithmetic does not depend on the
    number of threads.
    """

    def __init__(
        self, problem: Problem, atoms: np.ndarray, codes: Codes | None, n_jobs: int | None
    ) -> None:
        self.problem = problem
        self.layout = layout = problem.get_layout(atoms)
        self.n_jobs = n_jobs
        self.tiles = build_tiles(layout)
        self.atoms = atoms.astype(problem.dtype, copy=False)
        self.packed_atoms = pack_atoms(layout, self.atoms)
        self.stencil = build_stencil(layout)
        if problem.observed_mask is not None:
            self.stencil = self.stencil._replace(flags=self.stencil.flags | CLIPPED)
        self.admitted_maps = np.ones((layout.n_samples, len(atoms)), problem.dtype)
        self.residual = np.empty(layout.size, problem.dtype)
        self.weights = np.empty(layout.size, problem.dtype)
        self._tile_correlations: Sequence[np.ndarray] = ()
        self._map_tiles(self._initialize_tile)
        self.set_codes(Codes.allocate(problem.dtype) if codes is None else codes)
        if codes is not None:
            self._add_atoms(self.residual, -self.packed_atoms, self.tile_codes)

    def get_codes(self) -> Codes:
        return Codes.concatenate(self.tile_codes)

    def set_codes(self, codes: Codes) -> None:
        views = (slice_codes(codes, *tile.span) for tile in self.tiles)
        # Only values are updated in place.
        self.tile_codes = [view._replace(value=view.value.copy()) for view in views]

    def get_correlations(self) -> np.ndarray:
        return np.concatenate(self._tile_correlations)

    def scan_residual(self, per_position: int, is_active: np.ndarray | None = None) -> Optimality:
        problem = self.problem
        layout = self.layout
        flat = self._copy_periodic(self.residual)
        # Cached properties are evaluated here, before threads read them.
        correlator = self._correlator
        scanned_residual = self._scanned_residual
        upper_bounds = self._upper_bounds
        alpha = problem.alpha if is_active is None else np.where(is_active, problem.alpha, np.inf)
        rule = SelectionRule(
            layout.sample_pixels,
            problem.alpha,
            problem.positive,
            min(per_position, len(self.atoms)),
            self.admitted_maps,
            is_per_map=problem.has_tube_norm or not problem.has_penalty,
        )

        def scan_tile(index: int) -> tuple[np.ndarray, Optimality]:
            codes = self.tile_codes[index]
            positions = screen_positions(
                flat, scanned_residual, self.stencil, layout.strides, np.array(layout.atom_shape),
                self._max_atom_norm, alpha, self.tiles[index].span, codes, upper_bounds,
            )  # fmt: skip
            self.tile_codes[index], correlations, optimality = select_working_set(
                correlator, flat, positions, codes, rule, upper_bounds
            )
            return correlations if problem.has_tube_norm else np.empty(0), optimality

        self._tile_correlations, partial_results = zip(*self._map_tiles(scan_tile))
        self._scanned_residual = flat
        maxima, *summands = zip(*partial_results)
        return Optimality(reduce(np.maximum, maxima), *(reduce(add, terms) for terms in summands))

    def update_codes(
        self,
        sweep_count: int,
        alpha: np.ndarray,
        ridge: np.ndarray,
        multiplier_decay: np.ndarray,
        relaxation: float,
    ) -> None:
        squared_atoms = self.packed_atoms**2
        accelerated_samples = np.flatnonzero(multiplier_decay)
        multipliers = np.zeros(len(self.residual) * multiplier_decay.any(), self.residual.dtype)

        def sweep_tile(count: int, index: int) -> None:
            run_sweeps(
                self.residual, multipliers, self.weights, self.stencil, self.packed_atoms,
                squared_atoms, self.tiles[index].span, self.tile_codes[index], alpha, ridge,
                multiplier_decay, self.problem.positive, relaxation, count,
            )  # fmt: skip

        def set_tile_multipliers(factors: np.ndarray, index: int) -> None:
            span = self.tiles[index].span
            set_multipliers(
                self.residual, multipliers, self.stencil, span, accelerated_samples, factors
            )

        if len(accelerated_samples):  # Start from their fixed point under constant codes.
            factors = multiplier_decay / (1 - multiplier_decay)
            self._map_tiles(partial(set_tile_multipliers, factors))
        # Adjacent tiles alternate. In longer visits, the multipliers at their borders overshoot.
        sweeps_per_visit = FULL_SWEEP_INTERVAL if len(self.tiles) > 1 else sweep_count
        for completed in range(0, sweep_count, sweeps_per_visit):
            self._map_by_parity(partial(sweep_tile, min(sweeps_per_visit, sweep_count - completed)))
        if len(accelerated_samples):
            self._map_tiles(partial(set_tile_multipliers, np.zeros_like(multiplier_decay)))

    def synthesize_samples(self, values: np.ndarray) -> np.ndarray:
        flat = np.zeros_like(self.residual)
        ends = np.cumsum([len(codes.value) for codes in self.tile_codes])
        tile_codes = [
            codes._replace(value=tile_values)
            for codes, tile_values in zip(self.tile_codes, np.split(values, ends[:-1]))
        ]
        self._add_atoms(flat, self.packed_atoms, tile_codes)
        return flat

    def correlate_residual(self) -> np.ndarray:
        correlate = partial(kernels.correlate_atoms, self.residual, self.stencil, self.packed_atoms)
        return np.concatenate(self._map_tiles(lambda i: correlate(self.tile_codes[i])))

    def accumulate_gradient(self, code_limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        def accumulate_tile(index: int) -> tuple[np.ndarray, np.ndarray]:
            sums = np.zeros_like(self.packed_atoms)
            curvature = kernels.accumulate_patches(
                self.residual, self.stencil, self.tile_codes[index], code_limits, sums
            )
            return sums.astype(float), curvature

        sums, curvature = self._sum_over_tiles(accumulate_tile)
        return unpack_atoms(self.layout, -sums), curvature

    def compute_objective_terms(self) -> ObjectiveTerms:
        def compute_tile_terms(index: int) -> ObjectiveTerms:
            shape = self.admitted_maps.shape
            terms = ObjectiveTerms(np.zeros(shape[0]), np.zeros(shape[0]), np.zeros(shape))
            kernels.accumulate_objective_terms(
                self.residual, self.stencil, self.tiles[index].span, self.tile_codes[index], terms
            )
            return terms

        return ObjectiveTerms(*self._sum_over_tiles(compute_tile_terms))

    def sum_by_map(self, values: np.ndarray) -> np.ndarray:
        codes = self.get_codes()
        shape = self.admitted_maps.shape
        sample = codes.position // self.layout.sample_pixels
        map_index = np.ravel_multi_index((sample, codes.atom), shape)
        return np.bincount(map_index, values, self.admitted_maps.size).reshape(shape)

    @cached_property
    def _scanned_residual(self) -> np.ndarray:
        """The residual at the last scan."""
        return np.zeros(self.layout.size, self.residual.dtype)

    @cached_property
    def _upper_bounds(self) -> np.ndarray:
        """For each position, a bound on the correlations with `_scanned_residual`."""
        return np.zeros(self.layout.n_samples * self.layout.sample_pixels, self.residual.dtype)

    @cached_property
    def _correlator(self) -> Correlator:
        return make_correlator(self.layout, self.atoms)

    @cached_property
    def _max_atom_norm(self) -> float:
        return float(np.sqrt(compute_squared_norms(self.atoms).max()))

    def _initialize_tile(self, index: int) -> None:
        _, entries, rows = self.tiles[index]
        mask = self.problem.observed_mask
        self.residual[entries] = self.weights[entries] = 0
        self.layout.get_interior(self.residual)[:, rows] = self.problem.target[:, rows]
        self.layout.get_interior(self.weights)[:, rows] = 1 if mask is None else mask[:, rows]

    def _add_atoms(self, flat: np.ndarray, packed: np.ndarray, tile_codes: Sequence[Codes]) -> None:
        self._map_by_parity(
            lambda i: kernels.add_atoms(flat, self.weights, self.stencil, packed, tile_codes[i])
        )

    def _copy_periodic(self, flat: np.ndarray) -> np.ndarray:
        """Return a copy in which, if circular, each sample's start is repeated after its end."""
        copy = np.empty_like(flat)
        self._map_tiles(
            lambda i: np.copyto(copy[self.tiles[i].entries], flat[self.tiles[i].entries])
        )
        if self.layout.circular:
            for axis, (size, margin) in enumerate(zip(self.layout.shape, self.layout.margin), 1):
                view = self.layout.unflatten(copy).swapaxes(0, axis)
                view[size + margin :] = view[margin : 2 * margin]
        return copy

    def _map_tiles[T](self, function: Callable[[int], T], subset: slice = slice(None)) -> list[T]:
        """Return ``function(index)`` for the tiles in `subset`, evaluated in parallel."""
        indices = range(len(self.tiles))[subset]
        return list(parallel_map(function, indices, self.n_jobs, shared_memory=True))

    def _map_by_parity(self, function: Callable[[int], None]) -> None:
        self._map_tiles(function, slice(0, None, 2))
        self._map_tiles(function, slice(1, None, 2))

    def _sum_over_tiles(self, function: Callable[[int], Sequence[np.ndarray]]) -> list[np.ndarray]:
        return [reduce(add, terms) for terms in zip(*self._map_tiles(function))]
