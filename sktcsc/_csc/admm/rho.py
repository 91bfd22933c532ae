"""The rules that set ADMM's penalty parameter rho."""

import math
from dataclasses import dataclass

import numpy as np

from sktcsc._csc.problem import Problem


@dataclass(frozen=True)
class RhoRule:
    """The `rho` and `rho_schedule` of one subproblem. None stands for "auto" and no schedule."""

    initial: float | None = None
    schedule: tuple[float, float] | None = None  # (gamma, rho_max)

    @property
    def is_adaptive(self) -> bool:
        return self.initial is None and self.schedule is None

    def apply_schedule(self, rho: np.ndarray) -> np.ndarray:
        """Return the value that follows `rho`."""
        if self.schedule is None:
            return rho
        gamma, rho_max = self.schedule
        return np.minimum((1 + gamma) * rho, rho_max)


def estimate_rho(problem: Problem, atoms: np.ndarray) -> np.ndarray:
    """Return about the fastest constant rho of each sample, by a power law fitted to images."""
    map_size = math.prod(problem.get_layout(atoms).grid_shape)
    weight_per_code = problem.alpha + problem.tube_alpha / math.sqrt(map_size)
    return 2.5 * np.maximum(weight_per_code, 1e-4) ** 0.7
