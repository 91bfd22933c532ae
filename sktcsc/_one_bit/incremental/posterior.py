"""A Bayesian update of the parameters that new observations involve.

The earlier observations are summarized by each label's Fisher information. With a population prior
that is estimated from the fitted parameters, this gives an independent Gaussian for each parameter,
centered on its current value. The update is the mode of that prior times the new likelihood.

As in an extended Kalman filter, low-rank terms are linearized at their current factors. The joint
mode of two factors would overfit a small batch.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from sktcsc._one_bit.entries import Axes, Rows, find_cells, find_unique
from sktcsc._one_bit.factored.lbfgs import iterate_lbfgs
from sktcsc._one_bit.factored.products import Cells, contract_cells, evaluate_product
from sktcsc._one_bit.fitted_model import FittedModel
from sktcsc._one_bit.terms.effects import Effect, evaluate_basis
from sktcsc._one_bit.terms.low_rank import FactoredTensor
from sktcsc._one_bit.terms.symmetry import mirror_weights


class _ParameterRows(NamedTuple):
    """The rows of one parameter array that the new observations involve."""

    array: np.ndarray  # (n_labels, width): updated in place at the end
    rows: np.ndarray
    row_index: np.ndarray  # (n_observations,): into `rows`
    values: np.ndarray  # (len(rows), width): before the update
    precision: np.ndarray  # (len(rows), width): of the prior


class _EffectJacobian(NamedTuple):
    """The derivative of the logits with respect to the coefficients of an effect."""

    block: _ParameterRows
    multipliers: np.ndarray

    def apply(self, change: np.ndarray) -> np.ndarray:
        return change[self.block.row_index, 0] * self.multipliers

    def apply_adjoint(self, weights: np.ndarray, power: int) -> np.ndarray:
        return np.bincount(self.block.row_index, weights * self.multipliers**power)


class _FactorJacobian(NamedTuple):
    """The derivative of the logits with respect to one factor of a term, given the other two."""

    block: _ParameterRows
    second: _ParameterRows
    third: _ParameterRows

    @property
    def cells(self) -> Cells:
        return self.block.row_index, self.second.row_index, self.third.row_index

    def apply(self, change: np.ndarray) -> np.ndarray:
        return evaluate_product(change, self.second.values, self.third.values, self.cells)

    def apply_adjoint(self, weights: np.ndarray, power: int) -> np.ndarray:
        others = self.second.values**power, self.third.values**power
        return contract_cells(weights, *others, self.cells, len(self.block.rows))


def update_parameters(
    model: FittedModel,
    information: list[np.ndarray],
    rows: Rows,
    weights: np.ndarray,
    tol: float,
    max_iter: int,
) -> tuple[FittedModel, list[np.ndarray]]:
    """Update the arrays of an expanded `model` in place, and return it with the new `information`.

    `information` has an array per axis, and `weights` has shape (2, n_rows), as in `Entries`.
    """
    # Each orientation is a separate observation, as in the fit.
    rows = model.orient_rows(rows)
    weights = mirror_weights(weights, model.symmetry).astype(np.float32)
    start_logits = (model.sum_oriented_terms(rows) / model.noise_scale).astype(np.float32)
    intercept = np.array([model.intercept])
    if not (jacobians := _build_jacobians(model, intercept, information, rows)):
        return model, information  # The model is zero, and has no intercept.
    blocks = [jacobian.block for jacobian in jacobians]
    precision = np.concatenate([block.precision.ravel() for block in blocks], dtype=np.float32)
    boundaries = np.cumsum([block.values.size for block in blocks])[:-1]
    link = model.link_function

    def split_change(change: np.ndarray) -> list[np.ndarray]:
        chunks = np.split(change, boundaries)
        return [chunk.reshape(block.values.shape) for chunk, block in zip(chunks, blocks)]

    def compute_logits(change: np.ndarray) -> np.ndarray:
        chunks = zip(jacobians, split_change(change))
        return sum((jacobian.apply(chunk) for jacobian, chunk in chunks), start_logits)

    def apply_adjoint(per_row: np.ndarray, power: int = 1) -> np.ndarray:
        sums = [jacobian.apply_adjoint(per_row, power).ravel() for jacobian in jacobians]
        return np.concatenate(sums, dtype=np.float32)

    def evaluate(change: np.ndarray) -> tuple[float, Callable[[], np.ndarray]]:
        logits = compute_logits(change)

        def compute_gradient() -> np.ndarray:
            return apply_adjoint(link.compute_derivatives(logits, weights)[0]) + precision * change

        value = link.compute_loss(logits, weights) + float(precision @ change**2) / 2
        return value, compute_gradient

    gradient, curvature = link.compute_derivatives(start_logits, weights)
    diagonal = apply_adjoint(curvature, power=2) + precision
    change = np.zeros_like(precision)
    value = link.compute_loss(start_logits, weights)
    steps = iterate_lbfgs(evaluate, change, value, apply_adjoint(gradient), diagonal)
    for new_change, new_value in islice(steps, max_iter):
        change = new_change
        if value - new_value <= tol * value:
            break
        value = new_value

    for block, chunk in zip(blocks, split_change(change)):
        block.array[block.rows] += chunk
    _, curvature = link.compute_derivatives(compute_logits(change), weights)
    information = [
        old + np.bincount(labels, curvature, len(old))
        for old, labels in zip(information, rows.indices)
    ]
    return replace(model, intercept=float(intercept[0])), information


def _build_jacobians(
    model: FittedModel, intercept: np.ndarray, information: list[np.ndarray], rows: Rows
) -> list[_EffectJacobian | _FactorJacobian]:
    total = float(information[0].sum())
    information = model.append_mirrored_axes(information, np.full(2, total / 2))

    def estimate_information(axes: Axes, cells: np.ndarray) -> np.ndarray:
        """Distribute the total over the (len(axes), n) `cells` as if the axes were independent."""
        fractions = [information[axis][labels] / total for axis, labels in zip(axes, cells)]
        product = np.prod(fractions, axis=0) if axes else np.ones(1)
        return total * product / product.sum()

    jacobians: list[_EffectJacobian | _FactorJacobian] = []
    effects = [
        Effect((), (), np.zeros((1, 0), int), intercept),
        *(Effect((a,), (), np.arange(len(b))[:, None], b) for a, b in enumerate(model.offsets)),
        *model.effects,
    ]
    for axes, basis, cells, coefficients in effects:
        if coefficients.any():
            index = find_cells(cells.T, rows.indices[[*axes]])
            cell_information = estimate_information(axes, cells.T)[:, None] / model.noise_scale**2
            multipliers = evaluate_basis(basis, rows.quantiles) / np.float32(model.noise_scale)
            block = _select_rows(coefficients[:, None], index, cell_information)
            jacobians.append(_EffectJacobian(block, multipliers))

    for layout, tensor in model.terms:
        if isinstance(tensor, FactoredTensor) and not tensor.is_zero:
            mean_squares = np.array([np.mean(factor**2, axis=0) for factor in tensor])
            label_information = [
                *(information[axis] for axis in layout.axes[:2]),
                estimate_information(layout.axes[2:], layout.list_tube_labels()),
            ]
            blocks = []
            for number, index in enumerate(layout.locate_cells(rows.indices)):
                design_squares = np.delete(mean_squares, number, axis=0).prod(axis=0)
                factor_information = np.outer(label_information[number], design_squares)
                blocks.append(_select_rows(tensor[number], index, factor_information))
            for number in range(2 + (len(tensor.profiles) > 1)):
                jacobians.append(_FactorJacobian(*blocks[number:], *blocks[:number]))
    return jacobians


def _select_rows(array: np.ndarray, index: np.ndarray, information: np.ndarray) -> _ParameterRows:
    """Select the rows of `array` at `index`, given the `information` on each of its elements.

    Under a prior of variance v, estimates with information h have the variance v^2 h / (1 + v h).
    Solving this for v undoes the shrinkage of the fitted values.
    """
    is_fitted = information.any(axis=1)
    information = information + 1e-12
    mean_square = np.mean(array[is_fitted].astype(np.float64) ** 2, axis=0) + 1e-12
    mean_information = information[is_fitted].mean(axis=0)
    variance = (mean_square + np.sqrt(mean_square**2 + 4 * mean_square / mean_information)) / 2
    rows, index = find_unique(index)
    return _ParameterRows(array, rows, index, array[rows], 1 / variance + information[rows])
