"""The tensor term X[i, j, k] = sum_c A[i, c] B[j, c] W[k, c], fitted to facts by least squares.

Alternating least squares minimizes

    sum over unlisted cells of X^2 + sum over facts of (1 + confidence) (1 - X)^2
    + alpha (sum_i s_i |A_i|^2 + sum_j s_j |B_j|^2),

where s grows with a label's frequency and each column of W has a mean square of 1. For a matrix,
the penalty is twice a weighted nuclear norm. Gram matrices give the sum over the unlisted cells, so
the cost is proportional to the facts.

References
----------
Y. Hu, Y. Koren and C. Volinsky, "Collaborative filtering for implicit feedback datasets", ICDM
2008.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from sktcsc._one_bit.chunked_operations import count_threads, map_in_threads
from sktcsc._one_bit.terms.low_rank import FactoredTensor
from sktcsc._utils.checks import check_memory
from sktcsc._utils.jit import jit_kernel

_MAX_RANK = 64
_MAX_CONFIDENCE = 200
_CG_STEPS = 3


class LeastSquaresProblem:
    """The objective for the distinct (3, n_facts) `cells` of a tensor of the given `shape`.

    `weights` holds how often each fact was listed, which raises its confidence logarithmically.
    """

    def __init__(self, cells: np.ndarray, weights: np.ndarray, shape: tuple[int, ...]) -> None:
        self.cells = cells
        self.shape = shape
        # Up to the limit, the facts weigh as much as the unlisted cells.
        self.mean_confidence = min(math.prod(shape) / cells.shape[1], _MAX_CONFIDENCE)
        confidences = 1 + np.log(weights / weights.min())
        self.confidences = (confidences * (self.mean_confidence / confidences.mean())).astype("f")
        self.counts = [np.bincount(row, minlength=size) for row, size in zip(cells, shape)]
        self.penalty_scales = [(1 + counts / counts.mean()) / 2 for counts in self.counts[:2]]
        self._sorted_facts: dict[int, list[np.ndarray]] = {}

    @property
    def noise_norm(self) -> float:
        """The spectral norm of the gradient at zero, if the facts were uniformly random."""
        return self.mean_confidence * sum(math.sqrt(counts.mean()) for counts in self.counts[:2])

    def initialize_factors(self, seed: int) -> FactoredTensor:
        rank = min(_MAX_RANK, math.prod(sorted(self.shape)[:2]))
        alternative = "Use fewer labels, or leave out a sparse `shape`."
        check_memory(16.0 * rank * sum(self.shape), f"A tensor of shape {self.shape}", alternative)
        rng = np.random.default_rng(seed)
        left, right = (0.1 * rng.standard_normal((n, rank), np.float32) for n in self.shape[:2])
        return FactoredTensor(left, right, np.ones((self.shape[2], rank), np.float32))

    def iterate(
        self, tensor: FactoredTensor, alpha: float, tol: float
    ) -> Iterator[tuple[float, bool]]:
        """Update `tensor` in place. Yield the objective after each epoch, and whether it converged.

        Convergence means a relative decrease below the root of `tol`.
        """
        value = self.compute_value(tensor, alpha)
        while True:
            for axis in range(2 + (self.shape[2] > 1)):
                self.solve_axis(tensor, alpha, axis)
            previous = value
            value = self.compute_value(tensor, alpha)
            has_converged = previous - value <= math.sqrt(tol) * value
            yield value, has_converged
            if has_converged:
                return

    def compute_value(self, tensor: FactoredTensor, alpha: float) -> float:
        values = tensor.evaluate(tuple(self.cells))
        at_facts = (1 + self.confidences) * (1 - values) ** 2 - values**2
        all_squares = np.prod([factor.T @ factor for factor in tensor], axis=0).sum(dtype=float)
        penalty = alpha * self._compute_component_norms(tensor).sum()
        return float(all_squares + at_facts.sum(dtype=float) + penalty)

    def solve_axis(
        self,
        tensor: FactoredTensor,
        alpha: float,
        axis: int,
        rows: np.ndarray | None = None,
    ) -> None:
        """Improve the `rows` of one factor, by default all, by conjugate gradients in place."""
        first, second = (factor for other, factor in enumerate(tensor) if other != axis)
        gram = (first.T @ first) * (second.T @ second)
        if axis < 2:
            ridges = (alpha * self.penalty_scales[axis]).astype(np.float32)
        else:
            # This majorizes the penalty on A and B once they absorb the scale of W.
            ridge = alpha * self._compute_component_norms(tensor) / (2 * self.shape[2])
            gram += np.diag(ridge.astype(np.float32))
            ridges = np.zeros(self.shape[2], np.float32)
        facts = self._sort_facts(axis)
        normalizes_tube = axis == 2 and rows is None
        rows = np.arange(self.shape[axis]) if rows is None else rows
        n_batches = count_threads(self.cells.shape[1] * len(gram))

        def solve_batch(start: int) -> None:
            batch = np.ascontiguousarray(rows[start::n_batches])
            _solve_rows(tensor[axis], batch, *facts, first, second, gram, ridges)

        map_in_threads(solve_batch, range(n_batches))
        if normalizes_tube:
            scales = np.sqrt(np.mean(tensor.profiles**2, axis=0)).clip(1e-6)
            tensor.profiles[:] /= scales
            tensor.left[:] *= np.sqrt(scales)
            tensor.right[:] *= np.sqrt(scales)

    def _compute_component_norms(self, tensor: FactoredTensor) -> np.ndarray:
        norms = [
            np.einsum("i,ic,ic->c", scales.astype(np.float32), factor, factor)
            for scales, factor in zip(self.penalty_scales, tensor)
        ]
        return np.sum(norms, axis=0, dtype=float)

    def _sort_facts(self, axis: int) -> list[np.ndarray]:
        """Return the facts in CSR form by `axis`: pointers, the other indices, the confidences."""
        if axis not in self._sorted_facts:
            indptr = np.r_[0, self.counts[axis].cumsum()]
            order = _sort_by_counting(self.cells[axis], indptr)
            others = [row[order] for other, row in enumerate(self.cells) if other != axis]
            self._sorted_facts[axis] = [indptr, *others, self.confidences[order]]
        return self._sorted_facts[axis]


@jit_kernel
def _sort_by_counting(keys: np.ndarray, indptr: np.ndarray) -> np.ndarray:
    order = np.empty(len(keys), np.int32)
    next_slots = indptr.copy()
    for n in range(len(keys)):
        order[next_slots[keys[n]]] = n
        next_slots[keys[n]] += 1
    return order


@jit_kernel
def _multiply_normal_matrix(
    out: Any, vector: Any, design: Any, confidences: Any, gram: Any, ridge: float
) -> None:
    """Set `out` to (gram + ridge I + design^T diag(confidences) design) times `vector`."""
    rank = len(vector)
    for c in range(rank):
        total = ridge * vector[c]
        for d in range(rank):
            total += gram[c, d] * vector[d]
        out[c] = total
    for n in range(len(confidences)):
        total = np.float32(0)
        for c in range(rank):
            total += design[n, c] * vector[c]
        total *= confidences[n]
        for c in range(rank):
            out[c] += total * design[n, c]


@jit_kernel
def _solve_rows(
    factor: Any,
    rows: Any,
    indptr: Any,
    first_indices: Any,
    second_indices: Any,
    confidences: Any,
    first: Any,
    second: Any,
    gram: Any,
    ridges: Any,
) -> None:
    """Take `_CG_STEPS` Jacobi-preconditioned conjugate gradient steps on each of `rows`."""
    rank = factor.shape[1]
    design = np.empty((np.diff(indptr).max(), rank), np.float32)
    residual = np.empty(rank, np.float32)
    diagonal = np.empty(rank, np.float32)
    direction = np.empty(rank, np.float32)
    image = np.empty(rank, np.float32)
    for row in rows:
        start = indptr[row]
        row_confidences = confidences[start : indptr[row + 1]]
        solution = factor[row]
        if len(row_confidences) == 0:
            solution[:] = 0
            continue
        for c in range(rank):
            residual[c] = 0
            direction[c] = 0
            diagonal[c] = gram[c, c] + ridges[row] + np.float32(1e-12)
        for n, confidence in enumerate(row_confidences):
            first_row = first[first_indices[start + n]]
            second_row = second[second_indices[start + n]]
            for c in range(rank):
                design[n, c] = first_row[c] * second_row[c]
            for c in range(rank):
                residual[c] += (np.float32(1) + confidence) * design[n, c]
                diagonal[c] += confidence * design[n, c] * design[n, c]

        _multiply_normal_matrix(image, solution, design, row_confidences, gram, ridges[row])
        step = np.float32(1)
        previous_norm = np.float32(1)
        for _ in range(_CG_STEPS):
            norm = np.float32(0)
            for c in range(rank):
                residual[c] -= step * image[c]
                norm += residual[c] * residual[c] / diagonal[c]
            if norm < 1e-12:
                break
            for c in range(rank):
                direction[c] = residual[c] / diagonal[c] + norm / previous_norm * direction[c]
            _multiply_normal_matrix(image, direction, design, row_confidences, gram, ridges[row])
            curvature = np.float32(1e-30)
            for c in range(rank):
                curvature += direction[c] * image[c]
            step = norm / curvature
            previous_norm = norm
            for c in range(rank):
                solution[c] += step * direction[c]
