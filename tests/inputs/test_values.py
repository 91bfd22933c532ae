"""The thresholds for undeclared missing-value markers, tested from both sides."""

import numpy as np
import pytest

from sktcsc._inputs.values import check_values


def make_stack(leading_values):
    stack = np.random.default_rng(0).random((1, 200, 1))
    stack[0, : len(leading_values), 0] = leading_values
    return stack


@pytest.mark.parametrize("values", [[-9999] * 2, [1e20], [1e20, 2e20, -1e20]])
def test_undeclared_markers_raise(values):
    with pytest.raises(ValueError, match="missing_values"):
        check_values(make_stack(values), [0], is_table=False)


@pytest.mark.parametrize("values", [[-9999], [-998] * 4, [1e20, 2e20, 3e20, 4e20]])
def test_single_outlier_and_distinct_large_values_are_accepted(values):
    assert not check_values(make_stack(values), [0], is_table=False).any()


def test_frequent_negative_state_of_a_series_is_accepted_with_a_warning():
    with pytest.raises(ValueError, match="missing_values=-1500"):
        check_values(make_stack([-1500] * 10), [0], is_table=False)
    stack = make_stack([-1500] * 40)
    with pytest.warns(UserWarning, match="real state.*missing_values=-1500"):
        assert not check_values(stack, [0], is_table=False).any()
    with pytest.raises(ValueError, match="missing_values=-1500"):
        check_values(stack.reshape(1, 10, 20, 1), [0], is_table=False)


def test_table_columns_are_checked_separately():
    table = np.random.default_rng(0).random((50, 2, 1)) * [[1e5], [1]]
    table[:5, 1] = -999
    with pytest.raises(ValueError, match="Column 1 holds -999"):
        check_values(table, list(range(50)), is_table=True)
