"""ADMM for the codes of one stack (Eq. 2 to 6 of the paper's supplement), with no dense variable.

With codes z, scaled dual u and relaxation g, the textbook iteration is

    x = argmin 1/2 ||s - D x||^2 + rho/2 ||x - z + u||^2
    v = g x + (1 - g) z + u
    z = prox(v)
    u = v - z

By the Woodbury identity, ``x - z + u`` lies in the range of D^T. So ``v = offset + D^T dual``,
where `offset` is as sparse as z and `dual` has the shape of s, and the same iterates follow from

    dual += g (rho + D D^T)^-1 (s - D (2 z - offset) - rho dual)
    offset += g (z - offset)
    z = prox(offset + D^T dual)

``rho * dual`` converges to the residual. ``D^T dual`` is evaluated only on a working set, which a
scan extends by the entries where it exceeds the threshold.

Under a mask, D gains an identity block whose codes are free at missing entries and zero elsewhere.
Those codes are stored, negated, in the missing entries of s.

References
----------
A. Bibi and B. Ghanem, "High order tensor formulation for convolutional sparse coding", ICCV 2017.
S. Boyd, N. Parikh, E. Chu, B. Peleato and J. Eckstein, "Distributed optimization and statistical
learning via the alternating direction method of multipliers", Found. Trends Mach. Learn. 3, 2011.
B. Wohlberg, "Boundary handling for convolutional sparse representations", ICIP 2016.
"""

from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace

from sktcsc._csc.admm.canvas import Canvas
from sktcsc._csc.admm.fourier import FrequencySystem
from sktcsc._csc.admm.thresholding import Thresholding
from sktcsc._csc.backends.protocol import Optimality
from sktcsc._csc.codes import Array, Codes
from sktcsc._utils.devices import to_numpy
from sktcsc._utils.stacks import broadcast_per_item

_RELAXATION = 1.8  # The top of the range that Boyd et al. (2011, section 3.4.3) advise.
# A zero code's offset decays geometrically. Scans drop it below this fraction of alpha / rho.
_OFFSET_TOLERANCE = 0.02


class Steps(NamedTuple):
    """The steps of `CodeSplitting.update_dual`, before relaxation."""

    offset: Array
    dual: Array
    right_side: Array  # Of the system whose solution is `dual`.


class WarmStart(NamedTuple):
    """The part of a `CodeSplitting` that remains useful when the atoms change."""

    codes: Codes  # The working set.
    dual: Array
    admitted_maps: np.ndarray


class CodeSplitting:
    """The state of the iteration. Each sample has its own rho.

    One iteration is `update_dual`, optionally `scan_offsets`, and `update_codes`.

    Attributes
    ----------
    values : array of shape (n_entries,)
        The codes z on the working set of `workspace`.
    dual : array shaped like the stack on the canvas
    """

    def __init__(
        self,
        canvas: Canvas,
        atoms: np.ndarray,
        system: FrequencySystem,
        rho: np.ndarray,
        n_jobs: int | None,
    ) -> None:
        self.canvas = canvas
        self.rho = rho
        self.xp = xp = canvas.problem.backend.xp
        self.workspace = canvas.problem.create_workspace(atoms, n_jobs=n_jobs)
        self.workspace.admitted_maps[...] = not canvas.problem.has_tube_norm
        self.values = self._index_working_set()
        self.offset = xp.zeros_like(self.values)
        self.dual = xp.zeros_like(canvas.problem.target)
        self._system = system
        # The squared scale of the identity block. Above rho, it would slow `dual` down.
        self._mask_weight = np.minimum(rho, 1) * canvas.is_masked
        self._missing_weights = None
        if canvas.observed_mask is not None:
            missing_mask = xp.astype(~canvas.observed_mask, self.dual.dtype)
            self._missing_weights = self._scale_samples(missing_mask, self._mask_weight)

    def update_dual(self) -> Steps:
        """Take the least-squares step."""
        target = self.canvas.problem.target
        offset_step = self.values - self.offset
        right_side = target - self.synthesize_stack(self.values + offset_step)
        right_side -= self._scale_samples(self.dual, self.rho)
        if self._missing_weights is not None:
            right_side -= self._missing_weights * self.dual
        dual_step = self._system.solve(right_side, self.rho + self._mask_weight)
        if self._missing_weights is not None:
            fill_step = self.dual + dual_step
            fill_step *= self._missing_weights
            fill_step *= _RELAXATION
            target -= fill_step
        self.dual += _RELAXATION * dual_step
        self.offset += _RELAXATION * offset_step
        return Steps(offset_step, dual_step, right_side)

    def update_codes(self) -> None:
        self.values = self._thresholding.apply(self.offset + self._correlate_dual())

    def scan_offsets(
        self, dual_point: Array, per_position: int, is_active: np.ndarray | None = None
    ) -> Optimality:
        """Select a new working set, by the correlations of `dual_point`, and keep `offset`."""
        tolerance = _OFFSET_TOLERANCE * self.workspace.problem.alpha / self.rho
        is_large = self.xp.abs(self.offset) > self._thresholding.repeat_per_entry(tolerance)
        self._store_values(self.offset * (is_large | (self.values != 0)))
        optimality = self._scan(dual_point, per_position, is_active)
        self.offset = self._index_working_set()
        return optimality

    def set_rho(self, rho: np.ndarray) -> None:
        """Change rho, and keep the codes and the unscaled dual ``rho * u``."""
        if (rho == self.rho).all():
            return
        ratio = self.rho / rho
        self.dual = self._scale_samples(self.dual, ratio)
        self.offset -= self.values
        self.offset *= self._thresholding.repeat_per_entry(ratio)
        self.offset += self.values
        self.rho = rho
        self._thresholding.set_rho(rho)

    def get_warm_start(self) -> WarmStart:
        return WarmStart(self.get_codes(), self.dual, self.workspace.admitted_maps)

    def load_warm_start(self, warm_start: WarmStart, scan: bool) -> None:
        """Continue from an iteration with other atoms, on a new working set if `scan`."""
        self.dual = warm_start.dual
        self.workspace.admitted_maps[...] = warm_start.admitted_maps
        self.workspace.set_codes(warm_start.codes)
        if scan:
            self._scan(self.compute_dual_point(), per_position=1)
        self.values = self._index_working_set()
        # New atoms can raise correlations far above the threshold. This offset makes u a
        # subgradient of the penalty again, so that the excess does not go straight into the codes.
        thresholded = self._thresholding.apply(self.values + self._correlate_dual())
        self.offset = 2 * self.values - thresholded

    def get_codes(self) -> Codes:
        return self.workspace.get_codes()._replace(value=self.values)

    def compute_dual_point(self) -> Array:
        """Return the estimate of the optimal residual: ``s - D x``, up to relaxation."""
        return self.canvas.apply_mask(self._scale_samples(self.dual, self.rho))

    def evaluate_codes(self) -> tuple[Array, np.ndarray]:
        """Return the residual and each sample's objective at z, and store z in the workspace."""
        model = self.synthesize_stack(self.values)
        residual = self.canvas.apply_mask(self.canvas.problem.target - model)
        self._store_values(self.values)
        self.store_residual(residual)
        terms = self.workspace.compute_objective_terms()
        penalty = self.canvas.problem.compute_penalty(terms.l1_norm, terms.squared_map_norms)
        return residual, terms.data_loss + penalty

    def synthesize_stack(self, values: Array) -> Array:
        return self.canvas.layout.get_interior(self.workspace.synthesize_samples(values))

    def store_residual(self, stack: Array) -> None:
        """Make `stack` the array that the workspace's kernels correlate with."""
        self.canvas.layout.get_interior(self.workspace.residual)[...] = stack

    def _store_values(self, values: Array) -> None:
        self.workspace.set_codes(self.workspace.get_codes()._replace(value=values))

    def _correlate_dual(self) -> Array:
        self.store_residual(self.dual)
        return self.workspace.correlate_residual()

    def _scan(
        self, dual_point: Array, per_position: int, is_active: np.ndarray | None = None
    ) -> Optimality:
        workspace = self.workspace
        problem = workspace.problem
        if problem.has_tube_norm or not problem.has_penalty:  # The solution has dense maps.
            per_position = workspace.admitted_maps.shape[1]
        self.store_residual(dual_point)
        optimality = workspace.scan_residual(per_position, is_active)
        if problem.has_tube_norm:
            is_used = workspace.compute_objective_terms().squared_map_norms > 0
            is_violated = optimality.excess > problem.tube_alpha[:, None] ** 2
            workspace.admitted_maps[...] = is_used | is_violated
        return optimality

    def _index_working_set(self) -> Array:
        """Prepare the thresholds of a new working set, and return a copy of its values."""
        self._thresholding = Thresholding(self.workspace)
        self._thresholding.set_rho(self.rho)
        return self.xp.asarray(self.workspace.get_codes().value, copy=True)

    def _scale_samples(self, stack: Array, factors: np.ndarray) -> Array:
        factors = broadcast_per_item(factors, stack)
        return stack * self.xp.asarray(factors, dtype=stack.dtype, device=stack.device)


def compute_sample_products(first: Array, second: Array) -> np.ndarray:
    """Return the inner product of each pair of samples, in float64 on the host."""
    xp = array_namespace(first)
    products = xp.reshape(first * second, (first.shape[0], -1))
    return to_numpy(xp.sum(products, axis=1, dtype=xp.float64))
