"""The factored solver's optimality test: the leading singular triplets of a sparse gradient.

X is optimal when, outside the span of its own factors, no transformed slice of the gradient has
a singular value above alpha. Block Lanczos runs on many slices in each pass over the entries.
"""

from dataclasses import replace
from functools import partial, reduce

import numpy as np

from sktcsc._one_bit.chunked_operations import map_in_threads
from sktcsc._one_bit.factored.factors import Factors
from sktcsc._one_bit.terms.term import Term
from sktcsc._utils.vectors import LANES, WIDE_LANES

_DEPTH = 8  # At 5, fits to MovieLens and to planted tensors stopped short of `tol`.
_SLICES_PER_PASS = 64  # Bounds the memory.


def find_steepest_components(
    gradient: np.ndarray, current: Factors, threshold: float, rng: np.random.Generator
) -> tuple[Factors, np.ndarray]:
    """Unit components outside the balanced `current`, along which the loss falls fastest.

    Returns those whose singular value is above `threshold`, and those values.
    """
    n_slices = len(current.term.transform.multiplicity)
    groups = np.array_split(np.arange(n_slices), -(-n_slices // _SLICES_PER_PASS))
    width = max(WIDE_LANES, len(current.slices) // 4, n_slices) // n_slices
    search = partial(_search_slices, gradient, current, threshold, width)
    components, values = zip(*map_in_threads(search, list(zip(groups, rng.spawn(len(groups))))))
    return reduce(Factors.concatenate, components), np.concatenate(values)


def estimate_spectral_norm(term: Term, gradient: np.ndarray, seed: int) -> float:
    """The largest singular value in the first slices of a gradient, from below.

    At Z = 0, this is the largest useful alpha.
    """
    slices = np.arange(len(term.transform.multiplicity))[:_SLICES_PER_PASS]
    task = slices, np.random.default_rng(seed)
    _, values = _search_slices(gradient, Factors.make_zero(term), 0, -(-LANES // len(slices)), task)
    return float(values.max(initial=0))


class _SliceOperator:
    """Transformed slices of the gradient, acting on (n_slices, length, width) stacks of vectors."""

    def __init__(
        self,
        gradient: np.ndarray,
        current: Factors,
        slices: np.ndarray,
        width: int,
    ) -> None:
        self.gradient = gradient
        self.width = width
        normalized = current.scale(1 / current.magnitudes)
        self.known = {
            index: normalized.select(normalized.slices == slices[index])
            for index in np.flatnonzero(np.isin(slices, normalized.slices))
        }
        profiles = (
            current.term.transform.get_profiles(slices)
            / current.term.transform.multiplicity[slices]
        )
        profiles = np.repeat(profiles, width, axis=1).astype(current.left.dtype)
        self.probe = replace(current, profiles=profiles)

    def apply(self, rights: np.ndarray) -> np.ndarray:
        probe = replace(self.probe, right=_stack_to_columns(rights))
        return self._stack_columns(probe.apply_left_adjoint(self.gradient))

    def apply_adjoint(self, lefts: np.ndarray) -> np.ndarray:
        probe = replace(self.probe, left=_stack_to_columns(lefts))
        return self.deflate(
            self._stack_columns(probe.apply_right_adjoint(self.gradient)).copy(), "right"
        )

    def deflate(self, vectors: np.ndarray, side: str) -> np.ndarray:
        for index, known in self.known.items():
            vectors[index] = _project_out(getattr(known, side), vectors[index])
        return vectors

    def _stack_columns(self, columns: np.ndarray) -> np.ndarray:
        return columns.reshape(len(columns), -1, self.width).swapaxes(0, 1)


def _search_slices(
    gradient: np.ndarray,
    current: Factors,
    threshold: float,
    width: int,
    task: tuple[np.ndarray, np.random.Generator],
) -> tuple[Factors, np.ndarray]:
    slices, rng = task
    n1, n2, _ = current.term.shape
    width = min(width, n2)
    operator = _SliceOperator(gradient, current, slices, width)
    block = rng.standard_normal((len(slices), n2, width), np.float32).astype(current.left.dtype)
    basis = block[:, :, :0]
    images: list[np.ndarray] = []
    for _ in range(min(_DEPTH, min(n1, n2) // width + 2)):
        if images:
            block = operator.apply_adjoint(images[-1])
        block = np.linalg.qr(_project_out(basis, _project_out(basis, block)))[0]
        block = operator.deflate(block, "right")
        basis = np.concatenate([basis, block], axis=2)
        images.append(operator.apply(block))
    # Near a stationary point, the images are nearly orthogonal to the span: project once.
    image = np.concatenate([array.mT for array in images], axis=1).mT
    image = operator.deflate(image, "left").conj()

    # Once a small slice is exhausted, its basis is no longer orthonormal.
    lengths, axes = np.linalg.eigh(basis.conj().mT @ basis)
    whitening = axes * ((lengths > 1e-2) / np.sqrt(lengths.clip(1e-2)))[:, None]
    squares, axes = np.linalg.eigh(whitening.conj().mT @ (image.conj().mT @ image) @ whitening)
    values = np.sqrt(squares.clip(0))
    mixing = whitening @ axes
    is_above_threshold = values > threshold
    left = -(mixing.mT @ image.mT)[is_above_threshold].conj().T / values[is_above_threshold]
    right = (mixing.mT @ basis.mT)[is_above_threshold].T
    components = Factors.from_slices(
        current.term, left, right, slices[np.nonzero(is_above_threshold)[0]]
    )
    return components, values[is_above_threshold]


def _project_out(basis: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # OpenBLAS can set this flag on a finite product.
        return vectors - basis @ (basis.mT @ vectors.conj()).conj()


def _stack_to_columns(stack: np.ndarray) -> np.ndarray:
    return stack.swapaxes(0, 1).reshape(stack.shape[1], -1)
