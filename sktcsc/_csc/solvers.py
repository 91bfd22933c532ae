"""The convolutional solvers, behind one interface."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from sktcsc._csc.admm import coding as admm_coding
from sktcsc._csc.admm import learning as admm_learning
from sktcsc._csc.admm.rho import RhoRule
from sktcsc._csc.atoms import AtomConstraint, Progress, ProximalTerm
from sktcsc._csc.cd import coding as cd_coding
from sktcsc._csc.cd import learning as cd_learning
from sktcsc._csc.problem import Problem
from sktcsc._csc.stopping import Solution, StoppingRule


class Solver(Protocol):
    @property
    def name(self) -> str: ...

    def solve_codes(
        self, problem: Problem, atoms: np.ndarray, stopping: StoppingRule, n_jobs: int | None
    ) -> Solution:
        """Code each sample of a stack independently."""

    def learn_atoms(
        self,
        problems: Sequence[Problem],
        atoms: np.ndarray,
        constraint: AtomConstraint,
        seed: int,
        n_jobs: int | None,
        proximal: ProximalTerm | None,
        reinitialization_interval: int | None,
    ) -> Iterator[Progress]:
        """Improve the atoms for as long as the caller iterates.

        Parameters
        ----------
        problems : sequence of Problem
            One per stack, all at the same scale.
        atoms : ndarray of shape (n_atoms, *atom_shape, n_channels)
            The initial atoms, which satisfy `constraint`.
        proximal : ProximalTerm or None
            In online learning, the term that stands for earlier batches.
        reinitialization_interval : int or None
            The iterations between calls of `reinitialize_atoms`; None for no calls.
        """

    def estimate_pixel_bytes(self, n_channels: int, n_atoms: int) -> int:
        """Return the working memory that one pixel of a stack needs."""


class CoordinateDescent:
    name = "cd"
    solve_codes = staticmethod(cd_coding.solve_codes)
    learn_atoms = staticmethod(cd_learning.learn_atoms)

    @staticmethod
    def estimate_pixel_bytes(n_channels: int, n_atoms: int) -> int:
        # Two dozen sample-shaped arrays, the flags of a scan, and a few codes.
        return 100 * n_channels + n_atoms + 200


class Admm(NamedTuple):
    code_rule: RhoRule
    atom_rule: RhoRule
    name: str = "admm"

    def solve_codes(
        self, problem: Problem, atoms: np.ndarray, stopping: StoppingRule, n_jobs: int | None
    ) -> Solution:
        return admm_coding.solve_codes(problem, atoms, stopping, self.code_rule, n_jobs)

    def learn_atoms(
        self,
        problems: Sequence[Problem],
        atoms: np.ndarray,
        constraint: AtomConstraint,
        seed: int,
        n_jobs: int | None,
        proximal: ProximalTerm | None,
        reinitialization_interval: int | None,
    ) -> Iterator[Progress]:
        return admm_learning.learn_atoms(
            problems, atoms, constraint, seed, n_jobs, proximal, reinitialization_interval,
            self.code_rule, self.atom_rule,
        )  # fmt: skip

    def estimate_pixel_bytes(self, n_channels: int, n_atoms: int) -> int:
        system_bytes = 16 * n_channels * min(n_channels, n_atoms)  # The matrices per frequency.
        return CoordinateDescent.estimate_pixel_bytes(n_channels, n_atoms) + system_bytes
