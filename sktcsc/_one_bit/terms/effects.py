"""Effects: a coefficient per combination of labels, times a polynomial of the measurements."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import eval_legendre

from sktcsc._one_bit.entries import Axes, Basis, Rows, find_cells


class Effect(NamedTuple):
    """A fitted effect. With an empty `basis`, its coefficients are offsets."""

    axes: Axes
    basis: Basis
    cells: np.ndarray  # (n_cells, len(axes)), sorted: the observed combinations of labels
    coefficients: np.ndarray  # (n_cells,)

    def evaluate(self, rows: Rows) -> np.ndarray:
        """Return the effect at each row, which is zero for an unobserved combination."""
        values = np.append(self.coefficients, 0)[
            find_cells(self.cells.T, rows.indices[[*self.axes]])
        ]
        return values * evaluate_basis(self.basis, rows.quantiles) if self.basis else values


def evaluate_basis(basis: Basis, quantiles: Mapping[int, np.ndarray]) -> np.ndarray:
    """Return the product of the orthonormal Legendre polynomials of the rows' `quantiles`.

    These are zero at a missing measurement, and degree 0 stands for its indicator.
    """
    product = np.ones(1, np.float32)
    for axis, degree in basis:
        is_missing = np.isnan(quantiles[axis])
        # In single precision, SciPy takes the degree for a float and is many times slower.
        polynomial = np.sqrt(2 * degree + 1) * eval_legendre(degree, quantiles[axis].astype(float))
        factor = np.where(is_missing, 0, polynomial) if degree else is_missing
        product = product * factor.astype(np.float32)
    return product
