"""The inpainter's `set_output` converts tables with their dates, and nothing else."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn import clone, config_context
from sklearn.utils import estimator_checks

from sktcsc import TensorCSCInpainter

DAYS = pd.date_range("2000", periods=30, name="time")
TABLE = pd.DataFrame(np.sin(np.arange(30)[:, None] / [3, 4]), DAYS, ["a", "b"])


def make_inpainter():
    return TensorCSCInpainter(2, max_iter=0, refine=False)


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_date_column_is_kept(convert, library):
    model = clone(make_inpainter().set_output(transform=library.__name__))
    result = model.fit_transform(convert(TABLE.reset_index()))
    assert type(result) is library.DataFrame
    assert list(result.columns) == ["time", "a", "b"]
    assert result["time"].to_list() == DAYS.to_list()
    assert_array_equal(result["b"], TABLE["b"])


def test_lists_and_images_are_not_converted():
    with config_context(transform_output="polars"):
        results = make_inpainter().fit(TABLE).transform([TABLE, TABLE])
        assert make_inpainter().fit_transform(np.ones((2, 8, 8))).shape == (2, 8, 8)
    assert [result.equals(TABLE) for result in results] == [True, True]


def test_unknown_library_raises():
    with pytest.raises(ValueError, match="transform must be one of"):
        make_inpainter().set_output(transform="arrow")


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_global_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
    ],
)
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
def test_scikit_learn_checks(check):
    check("TensorCSCInpainter", make_inpainter())
