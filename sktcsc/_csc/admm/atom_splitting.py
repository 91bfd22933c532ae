"""ADMM for the atoms (Eq. 7 to 10 of the paper's supplement), with no dense variable.

With constrained atoms t, multiplier m, and Z the convolution with the codes, the iteration is

    d = argmin 1/2 ||s - Z d||^2 + <m, d - t> + rho/2 ||d - t||^2
    t = project(d + m / rho)
    m += rho (d - t)

In the paper, d is as large as a sample, and the matrices of its per-frequency systems are the
spectra of all code maps. Here d has the atoms' support, and the first line is solved by steepest
descent from the previous d. A step is one sparse synthesis and one accumulation.
"""

from collections.abc import Callable

import numpy as np

from sktcsc._csc.atoms import AtomConstraint
from sktcsc._utils.stacks import broadcast_per_item


class AtomSplitting:
    """The state of the iteration for fixed codes.

    Parameters
    ----------
    atoms, multiplier : ndarray of shape (n_atoms, *atom_shape, n_channels)
        The initial d and t, and the initial m.
    gradient : ndarray shaped like `atoms`
        The gradient of the loss at `atoms`.
    curvature : ndarray of shape (n_atoms,)
        The positive diagonal of the loss's Hessian, which preconditions the steps.
    multiply_hessian : callable
        Returns the product of that Hessian with an array shaped like `atoms`.
    """

    def __init__(
        self,
        atoms: np.ndarray,
        multiplier: np.ndarray,
        gradient: np.ndarray,
        curvature: np.ndarray,
        multiply_hessian: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        self.atoms = atoms
        self.multiplier = multiplier
        self._free_atoms = atoms
        self._gradient = gradient
        self._curvature = broadcast_per_item(curvature, atoms)
        self._multiply_hessian = multiply_hessian

    def descend_lagrangian(self, rho: np.ndarray) -> None:
        """Take one step on d, with an exact line search. `rho` has one value per atom."""
        rho = broadcast_per_item(rho, self.atoms)
        gradient = self._gradient + self.multiplier + rho * (self._free_atoms - self.atoms)
        direction = -gradient / (self._curvature + rho)
        product = self._multiply_hessian(direction)
        curvature = np.vdot(direction, product + rho * direction)
        step_size = -np.vdot(gradient, direction) / curvature if curvature > 0 else 0.0
        self._free_atoms = self._free_atoms + step_size * direction
        self._gradient = self._gradient + step_size * product

    def project_atoms(self, rho: np.ndarray, constraint: AtomConstraint) -> None:
        """Update t and m."""
        rho = broadcast_per_item(rho, self.atoms)
        self.atoms = constraint.project(self._free_atoms + self.multiplier / rho)
        self.multiplier = self.multiplier + rho * (self._free_atoms - self.atoms)
