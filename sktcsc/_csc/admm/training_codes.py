"""The codes of all training stacks, and the quadratic loss that they define on the atoms."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from sktcsc._csc.admm.canvas import Canvas
from sktcsc._csc.admm.code_splitting import CodeSplitting
from sktcsc._csc.admm.fourier import FrequencySystem
from sktcsc._csc.admm.rho import RhoRule
from sktcsc._csc.codes import Codes
from sktcsc._csc.problem import Problem
from sktcsc._utils.parallel import allocate_jobs, parallel_map

# Before the codes converge, the residual of z overshoots and the dual point lags. The atoms'
# gradient is taken at a mean of the two, in which the dual point has this weight.
_DUAL_WEIGHT = 0.6


class Statistics(NamedTuple):
    """The sums over stacks that the atoms' subproblem needs."""

    objective: float
    gradient: np.ndarray  # Shaped like the atoms.
    usage: np.ndarray  # (n_atoms,): the sum of squared codes
    nonzero_count: int


class TrainingCodes:
    """A warm start for each problem. Each subproblem starts at `rho` and follows `rule`."""

    def __init__(
        self,
        problems: Sequence[Problem],
        atoms: np.ndarray,
        rule: RhoRule,
        rho: float,
        n_jobs: int | None,
    ) -> None:
        self._rule = rule
        self._rho = rho
        self._outer_jobs, self._inner_jobs = allocate_jobs(len(problems), n_jobs)
        self._canvases = [Canvas(problem, atoms) for problem in problems]
        self._warm_starts = []
        for index, system in enumerate(self._build_systems(atoms)):
            splitting = self._create_splitting(index, atoms, system)
            splitting.update_dual()  # The first scan needs a non-zero dual.
            self._warm_starts.append(splitting.get_warm_start())

    def get_codes(self) -> list[Codes]:
        """Return the non-zero codes of each problem."""
        pairs = zip(self._canvases, self._warm_starts)
        return [canvas.extract_codes(warm_start.codes) for canvas, warm_start in pairs]

    def set_codes(self, stack_codes: Sequence[Codes]) -> None:
        for index, (canvas, codes) in enumerate(zip(self._canvases, stack_codes)):
            warm_start = self._warm_starts[index]
            self._warm_starts[index] = warm_start._replace(codes=canvas.embed_codes(codes))

    def update_codes(self, atoms: np.ndarray, step_count: int, scan: bool) -> Statistics:
        """Take `step_count` steps for `atoms`, on a new working set if `scan`."""
        systems = self._build_systems(atoms)

        def update_stack(index: int) -> Statistics:
            splitting = self._create_splitting(index, atoms, systems[index])
            initial_rho = splitting.rho
            splitting.load_warm_start(self._warm_starts[index], scan)
            for _ in range(step_count):
                splitting.update_dual()
                splitting.update_codes()
                splitting.set_rho(self._rule.apply_schedule(splitting.rho))
            splitting.set_rho(initial_rho)
            self._warm_starts[index] = splitting.get_warm_start()
            return _compute_statistics(splitting, len(atoms))

        return Statistics(*(reduce(add, terms) for terms in zip(*self._map_stacks(update_stack))))

    def multiply_hessian(self, direction: np.ndarray) -> np.ndarray:
        """Return the Hessian of the data loss with respect to the atoms, times `direction`."""

        def multiply_stack(index: int) -> np.ndarray:
            canvas = self._canvases[index]
            codes = self._warm_starts[index].codes
            workspace = canvas.problem.create_workspace(-direction, n_jobs=self._inner_jobs)
            workspace.set_codes(codes)
            change = canvas.layout.get_interior(workspace.synthesize_samples(codes.value))
            canvas.layout.get_interior(workspace.residual)[...] = canvas.apply_mask(change)
            return workspace.accumulate_gradient(np.full(len(direction), np.inf))[0]

        return reduce(add, self._map_stacks(multiply_stack))

    def _create_splitting(
        self, index: int, atoms: np.ndarray, system: FrequencySystem
    ) -> CodeSplitting:
        canvas = self._canvases[index]
        rho = np.full(canvas.layout.n_samples, self._rho)
        return CodeSplitting(canvas, atoms, system, rho, self._inner_jobs)

    def _build_systems(self, atoms: np.ndarray) -> list[FrequencySystem]:
        """Return each stack's system. Stacks of equally shaped samples share one."""
        problems = {canvas.layout.shape: canvas.problem for canvas in self._canvases}
        systems = {
            shape: FrequencySystem(problem, atoms, self._inner_jobs)
            for shape, problem in problems.items()
        }
        return [systems[canvas.layout.shape] for canvas in self._canvases]

    def _map_stacks[T](self, function: Callable[[int], T]) -> list[T]:
        indices = range(len(self._canvases))
        return list(parallel_map(function, indices, self._outer_jobs, shared_memory=True))


def _compute_statistics(splitting: CodeSplitting, atom_count: int) -> Statistics:
    residual, objective = splitting.evaluate_codes()
    splitting.store_residual(residual + _DUAL_WEIGHT * (splitting.compute_dual_point() - residual))
    gradient, usage = splitting.workspace.accumulate_gradient(np.full(atom_count, np.inf))
    nonzero_count = int(splitting.xp.count_nonzero(splitting.values != 0))
    return Statistics(objective.sum(), gradient, usage, nonzero_count)
