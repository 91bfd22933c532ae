"""Results do not depend on how samples are stored, and invalid samples raise."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from skimage import data

from sktcsc import TensorCSCDictionaryLearning, TensorCSCInpainter, mask_missing

IMAGES = data.astronaut()[100:160, 200:222].reshape(3, 20, 22, 3)
MISSING = np.random.default_rng(0).random((20, 22)) < 0.3
parametrize_estimators = pytest.mark.parametrize(
    "estimator_class", [TensorCSCDictionaryLearning, TensorCSCInpainter]
)


def fit_and_reconstruct(estimator_class, X, **parameters):
    """Return the atoms, and the imputed or reconstructed samples."""
    model = estimator_class(6, max_iter=3, random_state=0, **parameters)
    result = model.fit_transform(X)
    if estimator_class is TensorCSCDictionaryLearning:
        result = model.inverse_transform(result)
    return model.components_, np.asarray(result)


def assert_results_equal(actual_arrays, expected_arrays, atol=0.0):
    for actual, expected in zip(actual_arrays, expected_arrays, strict=True):
        assert_allclose(actual, expected, rtol=0, atol=atol)


@parametrize_estimators
@pytest.mark.parametrize("factor", [1 / 255, 1e-6, 1e30])
def test_units_do_not_matter(estimator_class, factor):
    X = mask_missing(IMAGES, MISSING) if estimator_class is TensorCSCInpainter else IMAGES
    atoms, result = fit_and_reconstruct(estimator_class, X * factor)
    assert_results_equal(
        (atoms, result / factor), fit_and_reconstruct(estimator_class, X), atol=1e-3
    )


@parametrize_estimators
@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda X: np.repeat(X, 2, axis=2)[:, :, ::2],
        lambda X: X.astype(">f8"),
        lambda X: X.astype(np.float16),
        lambda X: X.astype(object),
        list,
        np.ndarray.tolist,
        lambda X: pd.Series(list(X), index=[5, 3, 1]),
    ],
)
def test_storage_does_not_matter(estimator_class, convert):
    X = mask_missing(IMAGES, MISSING)
    assert_results_equal(
        fit_and_reconstruct(estimator_class, convert(X)), fit_and_reconstruct(estimator_class, X)
    )


@parametrize_estimators
def test_read_only_memmap_and_bool(estimator_class, tmp_path):
    np.save(tmp_path / "X.npy", IMAGES > 128)
    assert_results_equal(
        fit_and_reconstruct(estimator_class, np.load(tmp_path / "X.npy", mmap_mode="r")),
        fit_and_reconstruct(estimator_class, 1.0 * (IMAGES > 128)),
    )


@parametrize_estimators
def test_channels_first_and_flattened_layouts(estimator_class):
    X = mask_missing(IMAGES, MISSING)
    atoms, result = fit_and_reconstruct(estimator_class, X)
    assert_results_equal(
        fit_and_reconstruct(estimator_class, X.transpose(0, 3, 1, 2), channel_axis=0),
        (atoms, result.transpose(0, 3, 1, 2)),
    )
    table = X.reshape(3, -1)
    for container in (table, pd.DataFrame(table), pd.DataFrame(table).astype("Float64")):
        assert_results_equal(
            fit_and_reconstruct(estimator_class, container, sample_shape=(20, 22, 3)),
            (atoms, result.reshape(3, -1)),
        )


@parametrize_estimators
@pytest.mark.parametrize("masked_value", [0, 100, np.nan, np.inf])
def test_masked_values_are_ignored(estimator_class, masked_value):
    X = mask_missing(IMAGES, MISSING)
    masked = np.ma.array(np.nan_to_num(X, nan=masked_value), mask=np.isnan(X))
    assert_results_equal(
        fit_and_reconstruct(estimator_class, masked), fit_and_reconstruct(estimator_class, X)
    )
    assert_results_equal(
        fit_and_reconstruct(estimator_class, list(masked)), fit_and_reconstruct(estimator_class, X)
    )


@parametrize_estimators
@pytest.mark.parametrize("solver", ["cd", "admm"])
def test_float32_is_preserved_and_input_is_unmodified(estimator_class, solver):
    X = mask_missing(IMAGES.astype(np.float32), MISSING)
    before = X.copy()
    assert {array.dtype for array in fit_and_reconstruct(estimator_class, X, solver=solver)} == {
        np.dtype(np.float32)
    }
    assert_array_equal(X, before)


@pytest.mark.filterwarnings("error")
@parametrize_estimators
@pytest.mark.parametrize("solver", ["cd", "admm"])
@pytest.mark.parametrize("constant", [0.0, 0.1])
def test_constant_samples(estimator_class, solver, constant):
    atoms, result = fit_and_reconstruct(
        estimator_class, mask_missing(np.full(IMAGES.shape, constant), MISSING), solver=solver
    )
    assert np.isfinite(atoms).all()
    assert_allclose(result, constant, rtol=1e-14)


@parametrize_estimators
@pytest.mark.parametrize(
    ("X", "parameters", "message"),
    [
        (IMAGES[0], {}, r"\[image\]"),
        (IMAGES[0], {"atom_shape": (8, 8)}, r"\[image\]"),
        (np.ones((40, 50)), {}, r"\[image\].*sample_shape.*atom_shape"),
        (np.ones((40, 50)), {"atom_shape": (8, 8)}, r"\[image\]"),
        (np.ones((2, 9, 9, 9)), {}, "ambiguous.*channel_axis"),
        (IMAGES, {"dict_init": np.ones((2, 4, 4, 1))}, "3 channel.*have 1"),
        (IMAGES, {"atom_shape": (21, 4)}, "larger than sample 0"),
        ([IMAGES[0], IMAGES[1, ..., 0]], {}, "same axes"),
        (np.where(IMAGES > 250, np.inf, IMAGES), {}, "infinity"),
        (IMAGES * 1j, {}, "Complex"),
        (IMAGES.astype(str), {}, "text"),
        ("photo.png", {}, "must be an array"),
        (csr_array(np.eye(3)), {}, "Sparse"),
        ([], {}, "0 samples"),
        (IMAGES[:0], {}, "0 samples"),
        (IMAGES * np.array([1, 1, np.nan])[:, None, None, None], {}, "Sample 2 has no observed"),
        (IMAGES.reshape(3, -1), {"sample_shape": (20, 20, 3)}, "sample_shape"),
        (np.broadcast_to(0.0, (10**6, 500, 500)), {}, "GB.*batch_size"),
        (np.broadcast_to(0.0, (1, 10**6, 10**6)), {}, "GB"),
        ([np.broadcast_to(0, (10**6, 10**6))], {}, "GB"),
        ([np.broadcast_to(0, (5000, 5000))] * 10**4, {}, "GB.*batch_size"),
        (IMAGES, {"missing_values": "?"}, "missing_values"),
        (IMAGES, {"alpha": -1}, "alpha"),
        (IMAGES, {"tube_alpha": np.nan}, "tube_alpha"),
        (IMAGES, {"boundary": "cirular"}, "boundary"),
        (IMAGES, {"positive": "no"}, "positive"),
        (IMAGES, {"rho": 1.0, "solver": "cd"}, "rho"),
        (IMAGES, {"rho": {"code": 1.0}}, "'codes' and 'atoms'"),
        (IMAGES, {"dict_init": np.ones((2, 4, 4, 3)), "n_components": 3}, "n_components"),
    ],
)
def test_invalid_input_raises_and_keeps_the_fitted_state(estimator_class, X, parameters, message):
    model = (
        estimator_class(max_iter=0, random_state=0).fit(IMAGES).set_params(max_iter=1, **parameters)
    )
    before = dict(vars(model))
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(X)
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[name] is value for name, value in before.items())


@parametrize_estimators
def test_fitted_estimator_rejects_incompatible_samples(estimator_class):
    grey = estimator_class(max_iter=0).fit(IMAGES[..., 0])
    with pytest.raises(ValueError, match=r"3 channel.*have 1"):
        grey.score(IMAGES)
    with pytest.raises(ValueError, match=r"\[image\]"):
        grey.score(IMAGES[0])


def test_dense_output_larger_than_memory_raises():
    model = TensorCSCDictionaryLearning(max_iter=0, sparse_output=False).fit(IMAGES)
    with pytest.raises(ValueError, match=r"GB.*sparse_output"):
        model.transform(np.broadcast_to(IMAGES[0], (10**7, 20, 22, 3)))


@pytest.mark.parametrize("mask", [MISSING, 255 * MISSING.astype(np.uint8), MISSING[..., None]])
def test_mask_missing_broadcasts_over_channels(mask):
    expected = np.where(MISSING[..., None], np.nan, IMAGES)
    assert_array_equal(mask_missing(IMAGES[0], mask), expected[0])
    assert_array_equal(mask_missing(IMAGES, mask), expected)
    assert_array_equal(mask_missing(list(IMAGES), mask), expected)
    assert_array_equal(mask_missing(list(IMAGES), [mask] * 3), expected)


def test_mask_missing_rejects_incompatible_shapes():
    with pytest.raises(ValueError, match="does not fit"):
        mask_missing(IMAGES[0], MISSING.T)
    with pytest.raises(ValueError, match="several ways"):
        mask_missing(np.ones((8, 8, 8)), np.eye(8))
