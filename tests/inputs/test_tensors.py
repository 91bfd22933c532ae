"""PyTorch tensors under Array API dispatch, which must be handled as if they were on a GPU."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context

from sktcsc import mask_missing
from sktcsc._inputs.samples import Samples

torch = pytest.importorskip("torch")

TABLE = np.random.default_rng(0).normal(size=(40, 36))


class RejectImplicitConversion(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        assert function.__name__ != "__array__", "NumPy cannot convert a CUDA tensor."
        return function(*args, **(kwargs or {}))


@pytest.fixture(autouse=True)
def enable_dispatch():
    with config_context(array_api_dispatch=True), RejectImplicitConversion():
        yield


def read_samples(X):
    samples = Samples(X)
    samples.axes = samples.choose_axes(None)
    return samples


def test_large_table_stays_on_its_device():
    stack = read_samples(torch.asarray(TABLE)).load_native_stack([0, 1])
    assert torch.equal(stack[..., 0], torch.asarray(TABLE[:2]))


@pytest.mark.parametrize("order", [1, -1])
def test_list_may_mix_tensors_and_ndarrays(order):
    samples = read_samples([torch.asarray(TABLE), TABLE][::order])
    assert_array_equal(samples.load_stack([0, 1])[..., 0], [TABLE, TABLE])


def test_mask_missing_accepts_tensors():
    tensor = torch.asarray(TABLE)
    assert_array_equal(mask_missing(tensor, tensor > 1), np.where(TABLE > 1, np.nan, TABLE))


def test_missing_indicators_are_appended_to_a_tensor():
    samples = Samples(torch.asarray([[1.0, np.nan], [2.0, 3.0]]))
    result = samples.append_missing_indicators(torch.full((2, 2), 5.0), np.array([1]), ["name"])
    assert torch.equal(result, torch.asarray([[5.0, 5.0, 1.0], [5.0, 5.0, 0.0]]))


def test_integer_tensor_has_the_range_of_its_dtype():
    samples = read_samples(torch.zeros((1, 8, 8), dtype=torch.uint8))
    assert_array_equal(np.ravel(samples.get_dtype_range(0)), [0, 255])
