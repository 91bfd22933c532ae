"""Coding any number of samples, a stack at a time, with progress output and warnings."""

import warnings
from collections.abc import Callable, Generator, Iterable
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sktcsc._csc.backends.cpu.backend import CpuBackend
from sktcsc._csc.model import (
    CodingReport,
    DetrendedStack,
    Model,
    compute_alpha_max,
    encode_stack,
    subtract_background,
)
from sktcsc._inputs.samples import Samples
from sktcsc._utils.parallel import allocate_jobs, parallel_map, parallel_scope
from sktcsc._utils.progress import make_progress_bar


def map_stacks[T](
    function: Callable[..., tuple[T, CodingReport]],
    model: Model,
    atoms: np.ndarray,
    samples: Samples,
    n_jobs: int | None,
    verbose: int,
    expects_codes: bool = True,
) -> Generator[T]:
    """Yield the result of ``function(model, atoms, stack, n_jobs)`` for each stack, in order.

    Warns if coding did not converge or, if `expects_codes`, if every code is zero.
    """
    samples.check_values()
    # Other functions do part of their work in NumPy, and move only the coding to the backend.
    is_coding_only = function is encode_stack
    backend = model.backend if is_coding_only else CpuBackend()
    load_stack = samples.load_native_stack if is_coding_only else samples.load_stack
    groups = samples.group_indices(range(len(samples)), backend.get_stack_pixels())
    outer_jobs, inner_jobs = allocate_jobs(len(groups), backend.limit_jobs(n_jobs))
    task = partial(function, model, atoms, n_jobs=inner_jobs)
    total = CodingReport()
    with parallel_scope(n_jobs), make_progress_bar(verbose, "Coding", len(samples)) as bar:
        results = parallel_map(task, map(load_stack, groups), outer_jobs)
        for (result, report), group in zip(results, groups):
            total = total.merge(report)
            density = total.n_nonzero / max(1, total.n_codes)
            bar.set_postfix_str(format_status(total.objective, density), refresh=False)
            bar.update(len(group))
            yield result
    if total.unconverged_error:
        warnings.warn(
            "Coding reached code_max_iter with a relative duality gap of "
            f"{total.unconverged_error:.3g}. Raise code_max_iter, code_tol or alpha.",
            ConvergenceWarning,
            stacklevel=2,
        )
    if expects_codes and total.objective and not total.n_nonzero:
        stacks = (subtract_background(model, samples.load_stack(group)) for group in groups)
        warn_of_zero_codes(model, atoms, stacks)


def warn_of_zero_codes(model: Model, atoms: np.ndarray, stacks: Iterable[DetrendedStack]) -> None:
    """Warn with the largest useful alpha, if the penalty is the reason that all codes are zero."""
    if model.is_alpha_relative and not model.tube_alpha:
        return
    max_alphas = [
        compute_alpha_max(model, atoms, atoms.shape[1:-1], stack)
        for stack in stacks
        if stack.scale.any()
    ]
    if max_alphas and (model.tube_alpha or max(max_alphas) <= 1.001 * model.alpha):
        remedy = f"the largest useful alpha for these samples is {max(max_alphas):.6g}"
        if model.tube_alpha:
            remedy += f" with tube_alpha={model.tube_alpha:.6g}"
        warnings.warn(f"Every code is zero at alpha={model.alpha:.6g}; {remedy}.", stacklevel=2)


def format_status(objective: float, density: float) -> str:
    return f"objective={objective:.6g}, sparsity={1 - density:.2%}"
