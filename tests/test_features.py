"""Codes that do not match the model are rejected before they reach a kernel."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import coo_array

from sktcsc import Encoding, TensorCSCDictionaryLearning
from sktcsc._utils import feature_names

X = np.random.default_rng(0).random((2, 20, 20))


@pytest.fixture
def model():
    return TensorCSCDictionaryLearning(4, atom_shape=(4, 4), background=None, max_iter=1).fit(X)


@pytest.mark.parametrize(("axis", "index"), [(0, 4), (0, -1), (1, 23), (2, 25)])
def test_decode_rejects_out_of_range_coordinates(model, axis, index):
    encodings = model.encode(X)
    encodings[1].coefficients.coords[axis][0] = index
    with pytest.raises(ValueError, match="outside"):
        model.decode(encodings)


@pytest.mark.parametrize(
    "new_parameters", [{"boundary": "circular"}, {"atom_shape": (5, 5)}, {"n_components": 3}]
)
def test_decode_rejects_codes_of_another_model(model, new_parameters):
    encodings = pickle.loads(pickle.dumps(model.encode(X)))
    rows = model.transform(X)
    model.set_params(**new_parameters).fit(X)
    with pytest.raises(ValueError, match=r"Encode the sample again|do not fit"):
        model.decode([encoding._replace(objective=0) for encoding in encodings])
    with pytest.raises(ValueError, match="columns"):
        model.inverse_transform(rows)


def test_inverse_transform_rejects_replaced_atoms(model):
    rows = model.transform(X)
    model.components_ = model.components_[:2]
    with pytest.raises(ValueError, match="dict_init"):
        model.inverse_transform(rows)


def test_decode_rejects_positions_beyond_32_bits(model):
    maps = coo_array(([1.0], ([0], [46_500], [46_500])), (4, 46_501, 46_501), dtype=np.float32)
    with pytest.raises(ValueError, match=r"2\*\*31|GB"):
        model.decode([Encoding(maps, None, 0, 0)])


def test_long_feature_name_arrays_are_built_lazily(model, monkeypatch):
    expected = model.get_feature_names_out()
    monkeypatch.setattr(feature_names, "_MAX_EAGER_NAMES", 0)
    names = model.get_feature_names_out()
    assert (len(names), list(names[3:5])) == (len(expected), ["atom0_0_3", "atom0_0_4"])
    assert "_array" not in vars(names)
    assert_array_equal(names[[7, -1]], expected[[7, -1]])
    for library in ("pandas", "polars"):
        assert list(model.set_output(transform=library).transform(X).columns) == names.tolist()
