"""Initialization and updates of the learned tube transform."""

from dataclasses import replace
from functools import partial

import numpy as np

from sktcsc._one_bit.chunked_operations import scatter_add
from sktcsc._one_bit.factored.factors import Factors
from sktcsc._one_bit.factored.products import contract_cells
from sktcsc._one_bit.factored.spectrum import find_steepest_components
from sktcsc._one_bit.links import ArrayPair
from sktcsc._one_bit.objective import Iterate
from sktcsc._one_bit.terms.term import Term
from sktcsc._utils.jit import jit_kernel

_N_PROFILES = 8  # Three did 1 to 2 % worse on depaul, nations and a planted CP tensor.


def compute_tube_scores(tensor: Term, matrix: Term, derivatives: ArrayPair, seed: int) -> ArrayPair:
    """Project each slice of the gradient of `tensor` on the leading components of `matrix`.

    Returns
    -------
    scores : ndarray of shape (tube length, n_components)
        Standard normal if the gradient is noise.
    scales : ndarray of the same shape
        The standard deviations by which the projections were divided.
    """
    rows, columns, tubes = tensor.cells
    length = tensor.shape[2]
    first, second = derivatives
    rng = np.random.default_rng(seed)
    components, values = find_steepest_components(
        matrix.compute_gradient(first), Factors.make_zero(matrix), 0, rng
    )
    left, right, _ = components.select(np.sort(np.argsort(values)[-_N_PROFILES:])).tensor
    cells = tubes, rows, columns
    scores = contract_cells(tensor.compute_gradient(first), left, right, cells, length)
    scales = np.sqrt(
        contract_cells(tensor.compute_curvature(second), left**2, right**2, cells, length) + 1e-12
    )
    return scores / scales, scales


def compute_variation(scores: np.ndarray, scales: np.ndarray) -> float:
    """Return the variation of `scores` along the tube: about 1 for a constant plus noise."""
    constant = scales / np.linalg.norm(scales, axis=0)
    varying = scores - constant * (constant * scores).sum(axis=0)
    return float(np.linalg.svdvals(varying).max(initial=0) / np.sqrt(scores.shape).sum())


def initialize_tube_basis(tensor: Term, scores: np.ndarray) -> Term:
    """Return `tensor` with an initial basis that does not depend on the order along the tube.

    The basis starts with the significant singular vectors of `scores`, and the DCT completes it.
    """
    profiles, singular_values, _ = np.linalg.svd(scores, full_matrices=False)
    # Above the spectral norm of noise.
    significant = profiles[:, singular_values > np.sqrt(scores.shape).sum()]
    cosines = tensor.transform.get_profiles(np.arange(tensor.shape[2]))
    basis = np.linalg.qr(np.hstack([significant, cosines]))[0]
    return replace(tensor, transform=replace(tensor.transform, name="learned", basis=basis))


def update_tube_basis(tensor: Term, iterate: Iterate, derivatives: ArrayPair | None) -> Term | None:
    """Return `tensor` with the principal axes of its tubes in `iterate`, or None if it is zero.

    These axes lie in the span of the active slices. If the `derivatives` of the loss are given, the
    leading axes first take a Newton step, so that they can leave that span.
    """
    state = iterate.states.get(tensor.axes)
    rows, columns, tubes = tensor.cells
    if (
        state is None
        or state.term.transform.is_complex
        or not (gram := state.tensor.compute_tube_gram()).any()
    ):
        return None
    # A small multiple of the previous basis keeps its order in the null space of `gram`.
    previous = state.term.transform.get_profiles(slices := np.arange(len(gram)))
    gram = gram + 1e-4 * np.trace(gram) * (previous / (1 + slices)) @ previous.T
    eigenvalues, profiles = np.linalg.eigh(gram)
    if derivatives:
        first = tensor.compute_gradient(derivatives[0])
        second = tensor.compute_curvature(derivatives[1])
        zeros = partial(np.zeros, (2, len(gram)))
        matrix_cells = (rows, columns, np.zeros_like(tubes))
        for index in range(len(gram))[-_N_PROFILES:]:
            values = state.tensor.combine_slices(profiles[:, index]).evaluate(matrix_cells)
            sums = scatter_add(
                _add_scale_derivatives, zeros, len(gram), False, (tubes, values, first, second)
            )
            # The prior's squared step length is 2, the distance between orthogonal profiles.
            profiles[:, index] -= sums[0] / (sums[1] + len(gram) / 2)
        profiles /= np.linalg.norm(profiles, axis=0)
        profiles = np.linalg.eigh(profiles * eigenvalues @ profiles.T)[1]
    basis = profiles[:, ::-1].copy()
    return replace(tensor, transform=replace(tensor.transform, name="learned", basis=basis))


@jit_kernel
def _add_scale_derivatives(
    sums: np.ndarray, tubes: np.ndarray, values: np.ndarray, first: np.ndarray, second: np.ndarray
) -> None:
    """Accumulate, per tube index, the loss's derivatives for a scale on `values`."""
    for n in range(len(tubes)):
        sums[0, tubes[n]] += first[n] * values[n]
        sums[1, tubes[n]] += second[n] * values[n] ** 2
