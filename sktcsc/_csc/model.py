"""A model's settings, and the conversion of a stack of samples to its codes and back."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace
from scipy.optimize import brentq

from sktcsc._csc.atoms import AtomConstraint
from sktcsc._csc.backends.cpu.backend import CpuBackend
from sktcsc._csc.backends.dispatch import convert_like, get_backend
from sktcsc._csc.backends.protocol import Backend, Optimality
from sktcsc._csc.background import fit_background, render_background
from sktcsc._csc.codes import Array, Codes
from sktcsc._csc.layout import Layout
from sktcsc._csc.patches import compute_patch_energies
from sktcsc._csc.problem import Problem
from sktcsc._csc.solvers import Solver
from sktcsc._csc.stopping import Solution, StoppingRule
from sktcsc._utils.devices import get_numpy_dtype, to_numpy
from sktcsc._utils.stacks import compute_squared_norms

_MIN_FLOAT32_TOLERANCE = 1e-4  # Rounding in float32 can keep the duality gap above a smaller one.
_MAX_PENALTY_WEIGHT = 1e30  # Finite in float32, and large enough to make every code zero.


@dataclass(frozen=True)
class Model:
    """Everything that coding and learning need besides the samples and the atoms."""

    alpha: float
    tube_alpha: float
    positive: bool
    circular: bool
    knot_spacing: tuple[float, ...] | None  # Of the background; None for no background.
    stopping: StoppingRule
    solver: Solver
    backend: Backend = field(default_factory=CpuBackend)
    constraint: AtomConstraint = field(default_factory=AtomConstraint)
    is_alpha_relative: bool = False  # Whether alpha is multiplied by each sample's scale.

    @property
    def dtype(self) -> type[np.floating]:
        """The working precision, which depends on the tolerance and not on the input."""
        tol = self.stopping.tol
        return np.float32 if tol is None or tol >= _MIN_FLOAT32_TOLERANCE else np.float64


class DetrendedStack(NamedTuple):
    """A stack minus its background, with each sample normalized."""

    background: Array | None  # Spline coefficients: (n_samples, *knots, n_channels).
    values: Array  # (n_samples, *shape, n_channels), divided by `scale_factor`; zero where missing
    observed_mask: Array | None  # Shaped like `values`; None if every entry is observed.
    scale: np.ndarray  # (n_samples,): the root mean square of the detrended sample

    @property
    def scale_factor(self) -> np.ndarray:
        return np.where(self.scale > 0, self.scale, 1)

    def rescale_values(self, common_scale: float) -> Array:
        """Return the detrended samples divided by `common_scale`."""
        return self.values * convert_like(self.scale / common_scale, self.values)


class CodingReport(NamedTuple):
    """A summary of the coding of one or more stacks."""

    objective: float = 0.0
    n_nonzero: int = 0
    n_codes: int = 0
    unconverged_error: float = 0.0

    def merge(self, other: "CodingReport") -> "CodingReport":
        return CodingReport(
            self.objective + other.objective,
            self.n_nonzero + other.n_nonzero,
            self.n_codes + other.n_codes,
            max(self.unconverged_error, other.unconverged_error),
        )


class EncodedStack(NamedTuple):
    """The codes and the background of a stack, in the units of the data."""

    layout: Layout
    background: Array | None
    solution: Solution


def subtract_background(model: Model, stack: Array) -> DetrendedStack:
    """Detrend and normalize a stack in which NaN means missing."""
    stack = model.backend.to_device(stack)
    xp = array_namespace(stack)
    observed_mask = ~xp.isnan(stack)
    observed_counts = to_numpy(xp.count_nonzero(observed_mask.reshape(len(stack), -1), axis=1))
    mask = None if observed_counts.min() == math.prod(stack.shape[1:]) else observed_mask
    background = None
    values = stack
    if model.knot_spacing is not None:
        background, values = fit_background(stack, mask, model.knot_spacing)
    if mask is not None:
        values = xp.where(mask, values, 0)
    scale = np.sqrt(to_numpy(compute_squared_norms(values)) / observed_counts)
    detrended = DetrendedStack(background, values, mask, scale)
    values = values / convert_like(detrended.scale_factor, values)
    working_dtype = getattr(xp, model.dtype.__name__)
    return detrended._replace(values=xp.astype(values, working_dtype, copy=False))


def build_problem(
    model: Model, stack: DetrendedStack, common_scale: float | None = None
) -> Problem:
    """Return the coding problem, with samples divided by `common_scale` or else by their own."""
    target = stack.values
    scale = stack.scale_factor
    if common_scale is not None:
        target = stack.rescale_values(common_scale)
        scale = np.full_like(scale, common_scale)
    alpha = model.alpha * (stack.scale_factor if model.is_alpha_relative else 1) / scale
    # Rounding to the working precision makes the iterates independent of the data's units.
    alpha, tube_alpha = (
        np.minimum(weight, _MAX_PENALTY_WEIGHT).astype(model.dtype).astype(float)
        for weight in (alpha, model.tube_alpha / scale)
    )
    return Problem(
        target,
        stack.observed_mask,
        alpha,
        tube_alpha,
        model.positive,
        model.circular,
        model.backend,
    )


def encode_stack(
    model: Model, atoms: np.ndarray, stack: Array, n_jobs: int | None
) -> tuple[EncodedStack, CodingReport]:
    detrended = subtract_background(model, stack)
    problem = build_problem(model, detrended)
    layout = problem.get_layout(atoms)
    solution = model.solver.solve_codes(problem, atoms, model.stopping, n_jobs)
    scale = detrended.scale_factor
    codes = solution.codes
    values = codes.value * problem.backend.to_device(scale)[codes.position // layout.sample_pixels]
    solution = solution._replace(
        codes=codes._replace(value=values),
        objective=solution.objective * scale**2,
        duality_gap=solution.duality_gap * scale**2,
    )
    report = CodingReport(
        objective=solution.objective.sum(),
        n_nonzero=len(values),
        n_codes=len(stack) * len(atoms) * math.prod(layout.grid_shape),
        unconverged_error=solution.unconverged_error.max(),
    )
    return EncodedStack(layout, detrended.background, solution), report


def decode_stack(
    layout: Layout,
    atoms: np.ndarray,
    codes: Codes,
    background: Array | None,
    knot_spacing: tuple[float, ...] | None,
) -> np.ndarray:
    """Return the stack that `codes` and `background` describe, in the dtype of `atoms`."""
    synthesis = get_backend(codes.value).synthesize_stack(layout, atoms, codes)
    if background is None or knot_spacing is None:
        return to_numpy(synthesis).copy()
    background = array_namespace(background).astype(background, synthesis.dtype, copy=False)
    stack = render_background(background, layout.shape, knot_spacing)
    stack += synthesis
    return to_numpy(stack)


def reconstruct_stack(
    model: Model, atoms: np.ndarray, stack: Array, n_jobs: int | None
) -> tuple[np.ndarray, CodingReport]:
    """Return the model's estimate of every entry of a stack, including the missing ones."""
    (layout, background, solution), report = encode_stack(model, atoms, stack, n_jobs)
    atoms = atoms.astype(get_numpy_dtype(stack))
    return decode_stack(layout, atoms, solution.codes, background, model.knot_spacing), report


def compute_alpha_max(
    model: Model, atoms: np.ndarray | None, atom_shape: tuple[int, ...], stack: DetrendedStack
) -> float:
    """Return the smallest alpha at which all codes are zero; for any unit atoms if None."""
    if atoms is None:
        padding = [(0, 0), *((0, (width - 1) * model.circular) for width in atom_shape), (0, 0)]
        values = np.pad(to_numpy(stack.values), padding, mode="wrap")
        energies = compute_patch_energies(values, atom_shape)
        max_norms = np.sqrt(energies.reshape(len(energies), -1).max(axis=1))
        return float((max_norms * stack.scale_factor).max())

    def scan_at(alpha: float) -> Optimality:
        problem = build_problem(replace(model, alpha=alpha, is_alpha_relative=False), stack)
        return problem.create_workspace(atoms).scan_residual(per_position=0)

    def compute_violation(alpha: float) -> float:
        excess_norms = np.sqrt(scan_at(alpha).excess.max(axis=1))
        return (excess_norms * stack.scale_factor).max() - model.tube_alpha

    max_correlation = float((scan_at(0).max_correlation * stack.scale_factor).max())
    if model.tube_alpha == 0 or max_correlation == 0:
        return max_correlation
    if compute_violation(0) <= 0:
        return 0.0
    return brentq(compute_violation, 0, 2 * max_correlation, xtol=1e-9 * max_correlation)
