"""Validation of parameters, and of the memory that a request needs."""

import math
import os
from collections.abc import Collection, Iterator
from functools import cache
from numbers import Integral, Real
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import psutil

_CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def check_choice(name: str, value: Any, choices: Collection[str | None]) -> None:
    """Raise unless `value` is one of `choices`."""
    if not _is_choice(value, choices):
        raise ValueError(f"{name} must be one of {list(choices)}; got {value!r}.")


def check_flag(name: str, value: Any) -> None:
    """Raise unless `value` is True or False."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False; got {value!r}.")


def check_number(
    name: str,
    value: Any,
    *,
    integer: bool = False,
    positive: bool = False,
    also: Collection[str | None] = (),
) -> None:
    """Raise unless `value` is a finite number >= 0 (> 0 if `positive`), or is in `also`."""
    if _is_choice(value, also):
        return
    is_number = isinstance(value, Integral if integer else Real) and not isinstance(value, bool)
    if not (is_number and math.isfinite(value) and (value > 0 if positive else value >= 0)):
        expected = f"{'an integer' if integer else 'a finite number'} {'>' if positive else '>='} 0"
        alternatives = "".join(f" or {choice!r}" for choice in also)
        raise ValueError(f"{name} must be {expected}{alternatives}; got {value!r}.")


def check_n_jobs(n_jobs: Any) -> None:
    """Raise unless `n_jobs` is None or a non-zero integer."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer; got {n_jobs!r}.")


def check_iteration_parameters(
    max_iter: Any, tol: Any, verbose: Any, n_jobs: Any, callback: Any
) -> None:
    """Check the parameters that all three estimators share."""
    check_number("max_iter", max_iter, integer=True)
    check_number("tol", tol)
    if not isinstance(verbose, bool):
        check_number("verbose", verbose, integer=True)
    check_n_jobs(n_jobs)
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be None or a function; got {callback!r}.")


@cache
def get_memory_limit() -> float:
    """Return the physical memory in bytes, or the lowest cgroup limit if that is lower."""
    texts = (
        path.read_text().strip() for path in _list_cgroup_limit_files() if os.path.isfile(path)
    )
    return min([psutil.virtual_memory().total, *(int(text) for text in texts if text.isdigit())])


def check_memory(n_bytes: float, operation: str, alternative: str) -> None:
    """Raise if `operation` needs more than the memory limit, and suggest the `alternative`."""
    if n_bytes > get_memory_limit():
        raise ValueError(
            f"{operation} needs {n_bytes / 1e9:,.1f} GB, and this machine has "
            f"{get_memory_limit() / 1e9:,.1f} GB of memory. {alternative}"
        )


def _list_cgroup_limit_files() -> Iterator[Path]:
    """Yield the limit files of this process's cgroups and their ancestors, in versions 1 and 2."""
    if not os.path.isfile(_CGROUP_MEMBERSHIP_FILE):
        return
    for line in _CGROUP_MEMBERSHIP_FILE.read_text().splitlines():
        _, controllers, name = line.split(":", maxsplit=2)
        cgroup = PurePosixPath(name.lstrip("/"))
        for ancestor in (cgroup, *cgroup.parents):
            if not controllers:
                yield _CGROUP_ROOT / ancestor / "memory.max"
            elif "memory" in controllers.split(","):
                yield _CGROUP_ROOT / "memory" / ancestor / "memory.limit_in_bytes"


def _is_choice(value: Any, choices: Collection[str | None]) -> bool:
    return (value is None or isinstance(value, str)) and value in choices
