"""Tensor algebra under the t-product.

A tensor has shape (n1, n2, *tube_shape): its first two axes form matrix slices, and any others its
tubes. Every function works slice by slice after a transform along the tubes. `transform` is
"dft", "dct", or an orthogonal matrix such as `OneBitTensorCompleter.tube_basis_`.

References
----------
M. Kilmer and C. Martin, "Factorization strategies for third-order tensors", Linear Algebra and its
Applications 435(3), 2011.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array

from sktcsc._csc.layout import infer_layout
from sktcsc._csc.model import decode_stack
from sktcsc._features import validate_codes
from sktcsc._inputs.arrays import to_float_array
from sktcsc._one_bit.terms.tubes import TubeTransform
from sktcsc._utils.checks import check_choice, check_number

__all__ = [
    "high_order_convolution",
    "t_product",
    "t_svd",
    "t_transpose",
    "tensor_nuclear_norm",
    "tubal_rank",
]


def high_order_convolution(
    atoms: ArrayLike, codes: Any, *, boundary: str = "circular"
) -> np.ndarray:
    """The sum of each atom convolved with its code map, which all channels share.

    A code at position p adds ``codes[k, p] * atoms[k, t]`` to the result at ``p + t``. With
    circular boundaries this is a t-product whose tubes are the convolution axes.

    Parameters
    ----------
    atoms : array-like of shape `(n_components, *atom_shape, n_channels)`
        As in `components_`.
    codes : {array-like, sparse array} of shape `(n_components, *grid)`
        One sample's code maps, as in the `coefficients` of an encoding.
    boundary : {"circular", "open"}, default="circular"
        Under "open", the grid starts ``atom_shape - 1`` before the sample, and nothing wraps.

    Returns
    -------
    ndarray of shape `(*shape, n_channels)`
        The shape is the grid, or ``grid - atom_shape + 1`` under "open".

    Examples
    --------
    >>> from sktcsc.tensor import high_order_convolution
    >>> high_order_convolution([[[1], [2]]], [[0, 0, 0, 10]]).ravel()
    array([20.,  0.,  0., 10.])
    """
    check_choice("boundary", boundary, ["circular", "open"])
    atoms = to_float_array(atoms)
    maps = coo_array(codes)
    if not np.isfinite(atoms).all():
        raise ValueError("atoms must be finite.")
    layout = infer_layout(maps.shape, atoms.shape, boundary == "circular")
    sparse_codes = validate_codes(layout, 0, maps.coords, maps.data, maps.shape)
    atoms = atoms.astype(np.result_type(atoms, sparse_codes.value))
    return decode_stack(layout, atoms, sparse_codes, None, None)[0]


def t_product(A: ArrayLike, B: ArrayLike, *, transform: str | ArrayLike = "dft") -> np.ndarray:
    """Multiply two tensors as matrices whose entries are tubes.

    Under the DFT, tubes multiply by circular convolution. Under any transform, the transformed
    slices multiply as matrices, and the result is scaled by the square root of the tube length.

    Parameters
    ----------
    A : array-like of shape `(n1, n, *tube_shape)`
        The left factor.
    B : array-like of shape `(n, n2, *tube_shape)`
        The right factor.
    transform : {"dft", "dct"} or array-like of shape (tube length, tube length), default="dft"
        The transform along the tubes.

    Returns
    -------
    ndarray of shape `(n1, n2, *tube_shape)`
        The product.

    Examples
    --------
    >>> from sktcsc.tensor import t_product
    >>> t_product([[[1, 2, 3]]], [[[0, 1, 0]]]).round(6)
    array([[[3., 1., 2.]]])
    """
    A = _check_tensor(A)
    B = _check_tensor(B)
    if A.shape[1] != B.shape[0] or A.shape[2:] != B.shape[2:]:
        raise ValueError(
            "A t-product needs shapes (n1, n, *tube_shape) and (n, n2, *tube_shape); "
            f"got {A.shape} and {B.shape}."
        )
    tubes = _make_tube_transform(transform, A)
    slices = tubes.forward(_move_tubes_first(A)) @ tubes.forward(_move_tubes_first(B))
    return _invert_slices(slices, tubes, A) * _compute_sqrt_tube_length(A)


def t_transpose(A: ArrayLike, *, transform: str | ArrayLike = "dft") -> np.ndarray:
    """Take the conjugate transpose of each transformed slice.

    Parameters
    ----------
    A : array-like of shape `(n1, n2, *tube_shape)`
        The tensor.
    transform : {"dft", "dct"} or array-like of shape (tube length, tube length), default="dft"
        The transform along the tubes. The DFT also reverses each tube about its first entry.

    Returns
    -------
    ndarray of shape `(n2, n1, *tube_shape)`
        The transpose.

    Examples
    --------
    >>> from sktcsc.tensor import t_transpose
    >>> t_transpose([[[1, 2, 3]]]).round(6)
    array([[[1., 3., 2.]]])
    """
    A = _check_tensor(A)
    tubes = _make_tube_transform(transform, A)
    return _invert_slices(tubes.forward(_move_tubes_first(A)).conj().mT, tubes, A)


def t_svd(
    A: ArrayLike, *, transform: str | ArrayLike = "dft"
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Factor a tensor as the t-product of U, S and the transpose of V.

    Parameters
    ----------
    A : array-like of shape `(n1, n2, *tube_shape)`
        The tensor.
    transform : {"dft", "dct"} or array-like of shape (tube length, tube length), default="dft"
        The transform along the tubes.

    Returns
    -------
    U : ndarray of shape `(n1, n, *tube_shape)`
        With orthonormal columns under the t-product, where n = min(n1, n2).
    S : ndarray of shape `(n, n, *tube_shape)`
        With diagonal slices, whose tubes are in decreasing order of norm.
    V : ndarray of shape `(n2, n, *tube_shape)`
        With orthonormal columns.

    Examples
    --------
    >>> import numpy as np
    >>> from sktcsc.tensor import t_product, t_svd, t_transpose
    >>> A = np.random.default_rng(0).normal(size=(4, 3, 5))
    >>> U, S, V = t_svd(A)
    >>> np.allclose(t_product(t_product(U, S), t_transpose(V)), A)
    True
    """
    A = _check_tensor(A)
    tubes = _make_tube_transform(transform, A)
    u, values, vh = tubes.compute_svd(_move_tubes_first(A))
    diagonal = values[:, :, None] * np.eye(values.shape[1], dtype=A.dtype)
    return (
        _invert_slices(u, tubes, A) / _compute_sqrt_tube_length(A),
        _invert_slices(diagonal, tubes, A),
        _invert_slices(vh.conj().mT, tubes, A) / _compute_sqrt_tube_length(A),
    )


def tensor_nuclear_norm(A: ArrayLike, *, transform: str | ArrayLike = "dft") -> float:
    """Sum the singular values of all slices, after a unitary transform along the tubes.

    This is the penalty of `OneBitTensorCompleter`. With an unnormalised DFT, the norm would be
    larger by the square root of the tube length.

    Parameters
    ----------
    A : array-like of shape `(n1, n2, *tube_shape)`
        The tensor.
    transform : {"dft", "dct"} or array-like of shape (tube length, tube length), default="dft"
        The transform along the tubes.

    Returns
    -------
    float
        The norm.

    Examples
    --------
    >>> import numpy as np
    >>> from sktcsc.tensor import tensor_nuclear_norm
    >>> round(tensor_nuclear_norm(np.ones((3, 3, 4))), 6)
    6.0
    """
    A = _check_tensor(A)
    tubes = _make_tube_transform(transform, A)
    return tubes.compute_nuclear_norm(tubes.compute_singular_values(_move_tubes_first(A)))


def tubal_rank(
    A: ArrayLike, *, transform: str | ArrayLike = "dft", rtol: float | None = None
) -> int:
    """Find the highest rank among the transformed slices.

    Parameters
    ----------
    A : array-like of shape `(n1, n2, *tube_shape)`
        The tensor.
    transform : {"dft", "dct"} or array-like of shape (tube length, tube length), default="dft"
        The transform along the tubes.
    rtol : float, default=None
        Singular values up to `rtol` times the largest one of any slice count as zero. By default,
        a tolerance for rounding error.

    Returns
    -------
    int
        The rank.

    Examples
    --------
    >>> import numpy as np
    >>> from sktcsc.tensor import t_product, tubal_rank
    >>> rng = np.random.default_rng(0)
    >>> tubal_rank(t_product(rng.normal(size=(6, 2, 5)), rng.normal(size=(2, 7, 5))))
    2
    """
    check_number("rtol", rtol, also=[None])
    A = _check_tensor(A)
    values = _make_tube_transform(transform, A).compute_singular_values(_move_tubes_first(A))
    if rtol is None:
        rtol = 4 * max(*A.shape[:2], np.log2(A.size)) * float(np.finfo(A.dtype).eps)
    return int((values > rtol * values.max()).sum(axis=1).max())


def _check_tensor(A: ArrayLike) -> np.ndarray:
    tensor = np.asarray(A)
    if tensor.ndim < 2 or tensor.size == 0 or tensor.dtype.kind not in "biuf":
        raise ValueError(
            "A tensor needs two or more non-empty axes of real numbers; "
            f"got shape {tensor.shape} and dtype {tensor.dtype}."
        )
    if np.ma.is_masked(A) or not np.isfinite(tensor).all():
        raise ValueError("The tensor contains NaN, infinite or masked values. Impute them first.")
    return tensor if tensor.dtype == np.float32 else tensor.astype(np.float64, copy=False)


def _make_tube_transform(transform: str | ArrayLike, tensor: np.ndarray) -> TubeTransform:
    tube_shape = tensor.shape[2:] or (1,)
    if transform is None or isinstance(transform, str):
        check_choice("transform", transform, ["dft", "dct"])
        return TubeTransform(transform, tube_shape)
    basis = _check_tensor(transform)
    length = math.prod(tube_shape)
    is_square = basis.shape == (length, length)
    if not (is_square and np.allclose(basis.T @ basis, np.eye(length), atol=1e-5)):
        raise ValueError(f"A transform matrix must be orthogonal, of shape {(length, length)}.")
    return TubeTransform("learned", tube_shape, basis)


def _move_tubes_first(tensor: np.ndarray) -> np.ndarray:
    """Rearrange ``(n1, n2, *tube_shape)`` to ``(tube_length, n1, n2)``."""
    return np.moveaxis(tensor.reshape(*tensor.shape[:2], -1), -1, 0)


def _invert_slices(slices: np.ndarray, tubes: TubeTransform, like: np.ndarray) -> np.ndarray:
    """Convert transformed slices back to a tensor with the tube shape of `like`."""
    return np.moveaxis(tubes.inverse(slices), 0, -1).reshape(slices.shape[1:] + like.shape[2:])


def _compute_sqrt_tube_length(tensor: np.ndarray) -> float:
    return math.sqrt(math.prod(tensor.shape[2:]))
