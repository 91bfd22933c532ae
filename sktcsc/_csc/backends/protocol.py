"""The operations that the solvers require of a device.

Arrays typed `Array` (samples, residuals, lists of codes) belong to the backend, and solvers use
them through its Array API namespace `xp`. Arrays typed `np.ndarray` (atoms, per-sample and per-map
statistics) are small and stay on the host. A *flat* array is laid out as `Layout` describes.
"""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from sktcsc._csc.codes import Array, Codes
from sktcsc._csc.layout import Layout

if TYPE_CHECKING:
    from sktcsc._csc.problem import Problem


class ObjectiveTerms(NamedTuple):
    """The sums from which each sample's objective is computed, in float64."""

    data_loss: np.ndarray  # (n_samples,): half the squared norm of the residual
    l1_norm: np.ndarray  # (n_samples,): of the codes
    squared_map_norms: np.ndarray  # (n_samples, n_atoms)


class Optimality(NamedTuple):
    """The statistics of the atoms' correlations with the residual that give the duality gap.

    Under `positive`, only positive correlations count towards `max_correlation` and `excess`.
    The gap of a plain lasso does not use `excess`, so a backend may leave it at zero.
    """

    max_correlation: np.ndarray  # (n_samples,): the largest magnitude; inexact if below alpha
    excess: np.ndarray  # (n_samples, n_atoms): squared norms after soft-thresholding by alpha
    code_correlation: np.ndarray  # (n_samples,): the inner product of codes and correlations


class Workspace(Protocol):
    """The residual and the working set of one stack, under fixed atoms.

    A solver may overwrite the observed entries of `residual` in place. All operations read its
    present contents, whether or not those are the residual of the working set.
    """

    problem: Problem
    layout: Layout
    residual: Array  # Flat; zero in the margins and at missing entries.
    admitted_maps: np.ndarray  # (n_samples, n_atoms): the maps to which a scan may add entries

    @property
    def weights(self) -> Array:
        """Flat; one at observed entries, and zero elsewhere."""

    def get_codes(self) -> Codes:
        """Return the working set, in the backend's order. It may share the workspace's memory."""

    def set_codes(self, codes: Codes) -> None:
        """Replace the working set by a copy of `codes`, in the backend's order.

        The residual is not updated.
        """

    def get_correlations(self) -> Array:
        """Return the correlation of each entry at the last scan. Requires a tube norm."""

    def scan_residual(self, per_position: int, is_active: np.ndarray | None = None) -> Optimality:
        """Correlate the residual with all atoms, and select a new working set.

        Parameters
        ----------
        per_position : int
            The working set keeps its non-zero codes. Each position gains up to this many zeros:
            those whose correlations exceed alpha most.
        is_active : bool ndarray of shape (n_samples,), default=None
            The other samples lose their codes, and their statistics are undefined from then on.
        """

    def update_codes(
        self,
        sweep_count: int,
        alpha: np.ndarray,
        ridge: np.ndarray,
        multiplier_decay: np.ndarray,
        relaxation: float,
    ) -> None:
        """Run sweeps of coordinate descent on the working set, and update the residual.

        Parameters
        ----------
        sweep_count : int
            The number of sweeps. Some may skip codes that are zero or have stopped changing.
        alpha : ndarray of shape (n_samples,)
            The weight of the L1 norm.
        ridge : ndarray of shape (n_samples, n_atoms)
            The weight of half the squared norm of each map. Infinity keeps a map at zero.
        multiplier_decay : ndarray of shape (n_samples,)
            In [0, 1); see `cd.sweeps`. At zero, the objective never increases.
        relaxation : float
            The factor on each step, in (0, 2).
        """

    def synthesize_samples(self, values: Array) -> Array:
        """Return, flat and times `weights`, the sum of the working set's atoms times `values`."""

    def correlate_residual(self) -> Array:
        """Return the inner product of `residual` with the atom of each entry of the working set.

        It is the adjoint of `synthesize_samples`: it covers zero codes too, and changes no state.
        """

    def accumulate_gradient(self, code_limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient of the data loss with respect to the atoms, summed over samples.

        Parameters
        ----------
        code_limits : ndarray of shape (n_atoms,)
            Each atom's codes are clipped to this magnitude.

        Returns
        -------
        gradient : float64 ndarray of shape (n_atoms, *atom_shape, n_channels)
        curvature : float64 ndarray of shape (n_atoms,)
            The sum of each atom's codes times its clipped codes.
        """

    def compute_objective_terms(self) -> ObjectiveTerms:
        """Return the terms of the objective of the residual and the working set."""

    def sum_by_map(self, values: Array) -> np.ndarray:
        """Sum one value per entry of the working set into shape (n_samples, n_atoms)."""


class Backend(Protocol):
    """An array library, a device, and the kernels for them."""

    @property
    def xp(self) -> ModuleType:
        """The Array API namespace."""

    def to_device(self, array: Array) -> Array:
        """Return `array` as an array of this backend. It may share the argument's memory."""

    def fit_to_memory(self, pixel_count: float, pixel_bytes: int) -> Backend:
        """Return a backend for the same device that can hold `pixel_count` pixels at once."""

    def limit_jobs(self, n_jobs: int | None) -> int | None:
        """Return how many stacks to process at once, given the user's `n_jobs`."""

    def create_workspace(
        self,
        problem: Problem,
        atoms: np.ndarray,
        codes: Codes | None = None,
        n_jobs: int | None = 1,
    ) -> Workspace:
        """Return a workspace with a copy of `codes`, in the backend's order, and their residual."""

    def sort_codes(self, layout: Layout, codes: Codes) -> Codes:
        """Return `codes` in the backend's order, in which each sample's entries are adjacent."""

    def synthesize_stack(self, layout: Layout, atoms: np.ndarray, codes: Codes) -> Array:
        """Return the stack that `codes`, in any order, describe, in the dtype of `atoms`."""

    def choose_leading_axis(self, layout: Layout) -> int:
        """Return the axis of the stack to swap with axis 1 for speed; 1 for no swap."""

    def get_stack_pixels(self, training_pixels: float = 0) -> float:
        """Return the pixels per stack: in learning from `training_pixels`, or else in coding."""

    def apply_spline_basis(
        self, source: Array, target_count: int, knot_spacing: float, adjoint: bool
    ) -> Array:
        """Evaluate quadratic B-splines along the middle axis of a 3-D array, or the `adjoint`.

        That axis is mapped from knots to `target_count` pixels, or from pixels to that many
        knots. Knots are `knot_spacing` pixels apart, and share their midpoint with the pixels.
        """

    def compute_patch_energies(self, stack: Array, atom_shape: tuple[int, ...]) -> Array:
        """Return the sum of squares of the patch that starts at each pixel, padded with zeros."""

    def find_largest(self, rows: Array, count: int) -> Array:
        """Return the indices of the `count` largest entries along the last axis, in any order."""
