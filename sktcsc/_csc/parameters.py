"""The parameters that the two convolutional estimators share, and their checks."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any

import numpy as np

from sktcsc._csc.admm.rho import RhoRule
from sktcsc._csc.backends.dispatch import check_device
from sktcsc._csc.solvers import Admm, CoordinateDescent, Solver
from sktcsc._csc.stopping import StoppingRule
from sktcsc._pickles import VersionedEstimator
from sktcsc._utils.checks import (
    check_choice,
    check_flag,
    check_iteration_parameters,
    check_number,
    is_auto,
)

_SUBPROBLEMS = ("codes", "atoms")
_RHO_RANGE = (1e-15, 1e15)  # Products with rho and with its reciprocal stay finite in float32.


@dataclass(repr=False, eq=False)
class CSCParameters(VersionedEstimator):
    """The fields are the parameters; `docstrings.py` documents them."""

    n_components: int | str | None = "auto"
    _: KW_ONLY
    atom_shape: tuple[int, ...] | int | str = "auto"
    dict_init: Any = None
    alpha: float | str = "auto"
    tube_alpha: float = 0.0
    positive: bool = False
    boundary: str = "open"
    background: float | str | None = "auto"
    channel_axis: int | str | None = "auto"
    sample_shape: tuple[int, ...] | None = None
    missing_values: Any = math.nan
    solver: str = "auto"
    rho: float | str | dict[str, Any] = "auto"
    rho_schedule: tuple[float, float] | dict[str, Any] | None = None
    code_tol: float | str = "auto"
    code_max_iter: int | str = "auto"
    batch_size: int | None = None
    max_iter: int = 100
    tol: float = 5e-4
    device: str = "auto"
    n_jobs: int | None = None
    random_state: Any = 0
    verbose: int = 0
    callback: Callable[[Any], Any] | None = None

    def __dask_tokenize__(self) -> Any:
        """Dask would hash a dataclass by its fields alone, and ignore the fitted state."""
        from dask.base import normalize_token

        return normalize_token([type(self), vars(self)])

    def _check_parameters(self) -> None:
        check_iteration_parameters(
            self.max_iter, self.tol, self.verbose, self.n_jobs, self.callback
        )
        check_number(
            "n_components", self.n_components, integer=True, positive=True, also=["auto", None]
        )
        check_number("alpha", self.alpha, also=["auto"])
        check_number("tube_alpha", self.tube_alpha)
        check_flag("positive", self.positive)
        check_choice("boundary", self.boundary, ["open", "circular"])
        check_number("background", self.background, positive=True, also=["auto", None])
        if not isinstance(self.background, str | None) and self.background < 1:
            raise ValueError(f"background is a length in pixels, 1 or more; got {self.background}.")
        check_number("batch_size", self.batch_size, integer=True, positive=True, also=[None])
        if isinstance(self.atom_shape, str | Integral):
            check_number("atom_shape", self.atom_shape, integer=True, positive=True, also=["auto"])
        check_number("code_tol", self.code_tol, also=["auto"])
        check_number(
            "code_max_iter", self.code_max_iter, integer=True, positive=True, also=["auto"]
        )
        check_device(self.device)
        self._build_solver()
        if np.ndim(self.missing_values) or isinstance(self.missing_values, str):
            raise ValueError(f"missing_values must be one number; got {self.missing_values!r}.")

    def _build_stopping_rule(self) -> StoppingRule:
        return StoppingRule(
            None if is_auto(self.code_tol) else float(self.code_tol),
            None if is_auto(self.code_max_iter) else int(self.code_max_iter),
        )

    def _build_solver(self) -> Solver:
        check_choice("solver", self.solver, ["auto", "cd", "admm"])
        rules = _parse_rho_rules(self.rho, self.rho_schedule)
        has_rho = not all(rule.is_adaptive for rule in rules)
        if self.solver == "cd" and has_rho:
            raise ValueError("rho and rho_schedule belong to ADMM; drop them or solver='cd'.")
        if self.solver == "admm" or has_rho:
            return Admm(*rules)
        return CoordinateDescent()


def _parse_rho_rules(rho: Any, rho_schedule: Any) -> tuple[RhoRule, RhoRule]:
    """Return the rule for the codes and the rule for the atoms."""
    rules = []
    starts = _split_by_subproblem("rho", rho, "auto")
    for start, schedule in zip(starts, _split_by_subproblem("rho_schedule", rho_schedule, None)):
        check_number("rho", start, positive=True, also=["auto"])
        if schedule is not None:
            if not isinstance(schedule, tuple | list) or len(schedule) != 2:
                raise ValueError(f"rho_schedule must be (gamma, rho_max); got {schedule!r}.")
            check_number("rho_schedule's gamma", schedule[0])
            check_number("rho_schedule's rho_max", schedule[1], positive=True)
            if not is_auto(start) and start > schedule[1]:
                raise ValueError(f"rho={start} exceeds rho_schedule's rho_max={schedule[1]}.")
        for value in (start, schedule[1] if schedule else start):
            if not is_auto(value) and not _RHO_RANGE[0] <= value <= _RHO_RANGE[1]:
                raise ValueError(
                    f"rho and rho_schedule's rho_max must be from {_RHO_RANGE[0]:g} to "
                    f"{_RHO_RANGE[1]:g}; got {value:g}."
                )
        rules.append(RhoRule(None if is_auto(start) else start, schedule and tuple(schedule)))
    return rules[0], rules[1]


def _split_by_subproblem(name: str, value: Any, default: Any) -> list[Any]:
    if not isinstance(value, dict):
        return [value] * len(_SUBPROBLEMS)
    if not set(value) <= set(_SUBPROBLEMS):
        raise ValueError(f"The keys of {name} must be 'codes' and 'atoms'; got {list(value)}.")
    return [value.get(key, default) for key in _SUBPROBLEMS]
