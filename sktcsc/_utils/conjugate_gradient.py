"""Conjugate gradients for a stack of independent systems."""

from collections.abc import Callable

import numpy as np
from array_api_compat import array_namespace, device

from sktcsc._utils.stacks import broadcast_per_item, compute_inner_products


def solve_conjugate_gradient(
    multiply: Callable[[np.ndarray], np.ndarray],
    precondition: Callable[[np.ndarray], np.ndarray],
    target: np.ndarray,
    tol: float,
    max_iter: int | np.ndarray,
) -> np.ndarray:
    """Solve ``multiply(x) = target``. Each system along the first axis stops independently.

    Parameters
    ----------
    multiply, precondition : callable
        Apply the symmetric positive semidefinite operator, and an approximation of its inverse,
        to an array shaped like `target`.
    target : ndarray of shape (n_systems, ...)
        The right-hand sides.
    tol : float
        The tolerance on the preconditioned norm of the residual, relative to that of `target`.
    max_iter : int or ndarray of shape (n_systems,)
        The iteration limit of each system.
    """

    def dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return broadcast_per_item(compute_inner_products(left, right), target)

    def divide_active(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
        return numerator / xp.where(is_active, denominator, np.inf)

    xp = array_namespace(target)
    solution = xp.zeros_like(target)
    residual = xp.asarray(target, copy=True)
    direction = precondition(residual)
    squared_norm = dot(residual, direction)
    threshold = tol**2 * squared_norm
    iteration_limit = xp.asarray(np.array(max_iter, ndmin=1), device=device(target))
    iteration_limit = broadcast_per_item(iteration_limit, target)
    for iteration in range(np.max(max_iter)):
        is_active = (squared_norm > threshold) & (iteration < iteration_limit)
        if not is_active.any():
            break
        product = multiply(direction)
        curvature = dot(direction, product)
        is_active &= curvature > 0  # It underflows once a system is solved to rounding error.
        step = divide_active(squared_norm, curvature)
        solution += step * direction
        residual -= step * product
        preconditioned = precondition(residual)
        previous_norm = squared_norm
        squared_norm = dot(residual, preconditioned)
        direction = preconditioned + divide_active(squared_norm, previous_norm) * direction
    return solution
