"""The coding problem as an explicit matrix, written from its definition."""

import cvxpy as cp
import numpy as np

from sktcsc import TensorCSCDictionaryLearning


def build_dense_matrix(atoms, shape, boundary):
    """Return the synthesis matrix: a row per sample entry and a column per code, in C order."""
    n_atoms, *atom_shape, n_channels = atoms.shape
    margin = (np.array(atom_shape) - 1) * (boundary == "open")
    grid = tuple(shape + margin)
    matrix = np.zeros((*shape, n_channels, n_atoms, *grid))
    for position in np.ndindex(grid):
        for offset in np.ndindex(*atom_shape):
            pixel = np.add(position, offset) - margin
            if boundary == "circular":
                pixel %= shape
            if np.all((pixel >= 0) & (pixel < shape)):
                matrix[*pixel, :, :, *position] += atoms[:, *offset].T
    return matrix.reshape(np.prod(shape) * n_channels, -1)


class DenseProblem:
    """The coding objective of one sample, in CVXPY. NaN entries are excluded from the loss."""

    def __init__(self, atoms, sample, alpha, tube_alpha=0.0, positive=False, boundary="open"):
        observed_mask = ~np.isnan(sample.ravel())
        self.matrix = build_dense_matrix(atoms, sample.shape[:-1], boundary)
        self.z = cp.Variable(self.matrix.shape[1], nonneg=positive)
        maps = cp.reshape(self.z, (len(atoms), -1), order="C")
        residual = self.matrix[observed_mask] @ self.z - sample.ravel()[observed_mask]
        penalty = alpha * cp.norm1(self.z) + tube_alpha * cp.sum(cp.norm(maps, axis=1))
        self.loss = cp.sum_squares(residual) / 2 + penalty

    def compute_optimum(self):
        tolerances = {"tol_gap_abs": 1e-9, "tol_gap_rel": 1e-9}
        return cp.Problem(cp.Minimize(self.loss)).solve(cp.CLARABEL, **tolerances)

    def compute_objective(self, encoding):
        self.z.value = encoding.coefficients.toarray().ravel().astype(float)
        return self.loss.value


def make_random_problem(seed, shape, atom_shape, n_channels=2, n_atoms=3, missing=0.0):
    """Return unit-norm Gaussian atoms, and a Gaussian sample with a `missing` fraction of NaN."""
    rng = np.random.default_rng(seed)
    atoms = rng.normal(size=(n_atoms, *atom_shape, n_channels))
    atoms /= np.sqrt((atoms**2).sum(axis=tuple(range(1, atoms.ndim)), keepdims=True))
    sample = rng.normal(size=(*shape, n_channels))
    sample.ravel()[1:][rng.random(sample.size - 1) < missing] = np.nan
    return atoms, sample


def make_coder(atoms, X, **parameters):
    """Return a fitted estimator that codes with `atoms`, by default with no background."""
    parameters = {"background": None, **parameters}
    return TensorCSCDictionaryLearning(dict_init=atoms, max_iter=0, **parameters).fit(X)
