"""L-BFGS with a diagonal preconditioner. SciPy's has none, and works in double precision only."""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from sktcsc._one_bit.chunked_operations import apply_ufunc_in_chunks, compute_dot, map_chunks
from sktcsc._utils.jit import jit_kernel

_MEMORY = 5
_MAX_HALVINGS = 12


def iterate_lbfgs(
    evaluate: Callable[[np.ndarray], tuple[float, Callable[[], np.ndarray]]],
    point: np.ndarray,
    value: float,
    gradient: np.ndarray,
    diagonal: np.ndarray,
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield points and their decreasing values, until the line search fails.

    `evaluate` returns the value at a point, and a function that computes the gradient there.
    `diagonal` is the diagonal of the Hessian.
    """
    history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_MEMORY)
    while True:
        step, slope = _compute_direction(gradient, history, diagonal)
        for _ in range(_MAX_HALVINGS):
            new_point = apply_ufunc_in_chunks(np.add, point, step)
            new_value, compute_gradient = evaluate(new_point)
            if new_value < value + 1e-4 * min(slope, 0):
                break
            step = step / 2
            slope = slope / 2
        else:
            return
        point = new_point
        value = new_value
        yield point, value
        previous = gradient
        gradient = compute_gradient()
        change = apply_ufunc_in_chunks(np.subtract, gradient, previous)
        if (curvature := compute_dot(step, change)) > 0:
            history.append((step, change, curvature))


def _compute_direction(
    gradient: np.ndarray, history: deque[tuple[np.ndarray, np.ndarray, float]], diagonal: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the step from the two-loop recursion, and the directional derivative along it."""
    if not history:  # Halved, because both factors correct the same residual.
        return (result := gradient / diagonal / -2), compute_dot(result, gradient)

    def add(factor: float, vector: np.ndarray, following: np.ndarray) -> float:
        return sum(map_chunks(_add_and_dot, (result, vector, following), result.dtype.type(factor)))

    steps, changes, curvatures = zip(*history)
    result = apply_ufunc_in_chunks(np.negative, gradient)
    weights = [0.0] * len(history)
    product = compute_dot(result, steps[-1])
    for n in reversed(range(len(history))):
        weights[n] = product / curvatures[n]
        product = add(-weights[n], changes[n], steps[max(n - 1, 0)])
    scale = curvatures[-1] / compute_dot(
        changes[-1], apply_ufunc_in_chunks(np.divide, changes[-1], diagonal)
    )
    map_chunks(_precondition, (result, diagonal), result.dtype.type(scale))
    product = compute_dot(result, changes[0])
    for n, following in enumerate([*changes[1:], gradient]):
        product = add(weights[n] - product / curvatures[n], steps[n], following)
    return result, product


@jit_kernel
def _add_and_dot(result: np.ndarray, vector: np.ndarray, other: np.ndarray, factor: float) -> float:
    """Add `factor` times `vector` to `result`, and return its dot product with `other`."""
    product = 0.0
    for n in range(len(result)):
        result[n] += factor * vector[n]
        product += result[n] * other[n]
    return product


@jit_kernel
def _precondition(result: np.ndarray, diagonal: np.ndarray, scale: float) -> None:
    for n in range(len(result)):
        result[n] *= scale / diagonal[n]
