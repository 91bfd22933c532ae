import numpy as np
import pytest
from dense import build_dense_matrix
from hypothesis import given, settings
from hypothesis import strategies as st
from one_bit.circulant import build_block_circulant
from scipy.stats import ortho_group

from sktcsc.tensor import (
    high_order_convolution,
    t_product,
    t_svd,
    t_transpose,
    tensor_nuclear_norm,
    tubal_rank,
)

deterministic_settings = settings(max_examples=40, derandomize=True, deadline=None, database=None)
shapes = st.lists(st.integers(1, 5), min_size=2, max_size=4).map(tuple)


@deterministic_settings
@given(shapes)
def test_algebra_matches_block_circulant_matrices(shape):
    rng = np.random.default_rng(0)
    A = rng.normal(size=shape)
    B = rng.normal(size=(shape[1], 3, *shape[2:]))
    matrix = build_block_circulant(A)
    np.testing.assert_allclose(
        build_block_circulant(t_product(A, B)), matrix @ build_block_circulant(B), atol=1e-10
    )
    np.testing.assert_allclose(build_block_circulant(t_transpose(A)), matrix.T, atol=1e-10)
    root_length = np.sqrt(np.prod(shape[2:]))
    assert tensor_nuclear_norm(A) == pytest.approx(np.linalg.norm(matrix, "nuc") / root_length)


@deterministic_settings
@given(shapes, st.sampled_from(["dft", "dct", "matrix"]), st.integers(1, 3))
def test_t_svd_is_orthogonal_and_exact_at_any_rank(shape, transform, rank):
    n1, n2, *tube_shape = shape
    if transform == "matrix":
        length = int(np.prod(tube_shape))
        transform = ortho_group.rvs(length, random_state=0) if length > 1 else np.eye(1)
    rng = np.random.default_rng(1)
    options = {"transform": transform}
    A = t_product(
        rng.normal(size=(n1, rank, *tube_shape)),
        rng.normal(size=(rank, n2, *tube_shape)),
        **options,
    )
    U, S, V = t_svd(A, **options)

    assert tubal_rank(A, **options) == tubal_rank(S, **options) == min(rank, n1, n2)
    product = t_product(t_product(U, S, **options), t_transpose(V, **options), **options)
    np.testing.assert_allclose(product, A, atol=1e-10)
    B = rng.normal(size=S.shape)
    for factor in (U, V):
        identity = t_product(t_transpose(factor, **options), factor, **options)
        np.testing.assert_allclose(t_product(identity, B, **options), B, atol=1e-10)
    assert not S[~np.eye(len(S), dtype=bool)].any()


def test_float32_stays_float32():
    A = np.ones((3, 3, 4), np.float32)
    assert {result.dtype for result in (t_product(A, A), *t_svd(A))} == {A.dtype}
    assert (tubal_rank(A), tubal_rank(0 * A)) == (1, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: t_product(np.ones((2, 3, 4)), np.ones((3, 2, 5))), "needs shapes"),
        (lambda: t_svd(np.ones(3)), "two or more"),
        (lambda: t_svd(np.ones((2, 2)) * 1j), "real numbers"),
        (lambda: tubal_rank([[1, np.nan]]), "NaN"),
        (lambda: tubal_rank(np.ones((2, 2, 2)), transform="fft"), "transform must be"),
        (lambda: tubal_rank(np.ones((2, 2, 2)), transform=np.ones((2, 2))), "orthogonal"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@deterministic_settings
@given(shapes, st.sampled_from(["circular", "open"]))
def test_high_order_convolution_matches_its_dense_matrix(shape, boundary):
    rng = np.random.default_rng(0)
    atoms = rng.normal(size=(2, *shape))
    size = tuple(width + 1 for width in shape[:-1])
    grid = np.add(size, np.subtract(shape[:-1], 1) * (boundary == "open"))
    codes = rng.normal(size=(2, *grid))
    result = high_order_convolution(atoms, codes, boundary=boundary)
    assert result.shape == (*size, shape[-1])
    np.testing.assert_allclose(
        result.ravel(), build_dense_matrix(atoms, size, boundary) @ codes.ravel()
    )
