"""Validation of the targets: two classes with sample weights, or a dense tensor."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import check_array, column_or_1d

from sktcsc._one_bit.inputs.mismatches import canonicalize_label


def read_targets(y: Any, n_rows: int) -> np.ndarray:
    if np.ma.is_masked(y):
        raise ValueError("y has masked values. Drop the rows that were not observed.")
    if isinstance(y, list | tuple) and str in map(type, y):
        y = np.array(y, object)  # Or a NaN among them would become the class "nan".
    y = column_or_1d(y, warn=True)
    if len(y) != n_rows:
        raise ValueError(f"X has {n_rows} rows and y has {len(y)}. Give one class for each row.")
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        raise ValueError("Input y contains NaN or infinity. Drop the rows that were not observed.")
    if y.dtype == object:
        types = {type(value) for value in set(y.tolist())}
        if len(types) > 1 and not types <= {int, float}:
            raise ValueError(
                f"y mixes values of types {sorted(t.__name__ for t in types)}. Drop the rows "
                "where it is missing, and give the two classes one type."
            )
        if not issubclass(types.pop(), str):
            return read_targets(np.array(y.tolist()).ravel(), n_rows)
    return y


def read_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(n_rows)
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(
        sample_weight, dtype=np.float64, ensure_2d=False, input_name="sample_weight"
    )
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}; it must be ({n_rows},).")
    if weights.min() < 0 or weights.max() == 0:
        raise ValueError(
            "sample_weight counts observations: no weight may be negative, and not all zero."
        )
    if not 1e-12 <= weights.max() <= 1e12:
        raise ValueError(
            f"sample_weight counts observations, but its largest value is {weights.max():g}. "
            "Rescale it to a mean near 1."
        )
    return weights


def find_binary_classes(y: np.ndarray) -> np.ndarray:
    """Return the negative and the positive class."""
    classes = np.array(sorted(set(y.tolist())), object) if y.dtype == object else np.unique(y)
    if len(classes) == 1:
        raise ValueError(
            f"y holds only one class, {classes.tolist()[0]!r}, and the model needs both. A list of "
            "known facts needs unobserved='no', which counts every unlisted cell as a negative, "
            "and y either all true or omitted."
        )
    if len(classes) > 2:
        is_continuous = classes.dtype.kind == "f" and (classes % 1 != 0).any()
        remedy = "Threshold it, as in `y = ratings >= 4`"
        if len(classes) == 3 and {0, 1} < set(classes.tolist()):
            [marker] = set(classes.tolist()) - {0, 1}
            remedy = f"If {marker!r} marks a missing answer, keep the rows where `y != {marker!r}`"
        elif isinstance(classes[0], str):
            remedy = "Map them to two, as in `y = answers.isin(['yes', 'Yes'])`"
        raise ValueError(
            f"Only binary classification is supported. y is "
            f"{'continuous' if is_continuous else 'multiclass'}, with {len(classes)} values: "
            f"{format_preview(classes)}. {remedy}. Rows that were not observed must be dropped."
        )
    if isinstance(classes[0], str) and canonicalize_label(classes[0]) == canonicalize_label(
        classes[1]
    ):
        raise ValueError(
            f"y holds one class in two spellings, {format_preview(classes)}, and the model needs "
            "both positives and negatives. If they do differ, pass `y == positive_class`."
        )
    return classes


def find_fact_classes(y: np.ndarray) -> np.ndarray:
    """Return the negative and the positive class under `unobserved="no"`."""
    values = np.unique(y)
    is_numeric = y.dtype.kind in "biuf"
    if is_numeric and values.tolist() == [1]:
        return np.array([0, 1], y.dtype)
    if len(values) != 2 or (is_numeric and values[0] > 0):
        raise ValueError(
            "With unobserved='no', y must mark the facts as true or 1, or be omitted; it holds "
            f"{format_preview(values)}. Pass counts as sample_weight."
        )
    return find_binary_classes(y)


def read_positive_mask(y: np.ndarray | None, classes: np.ndarray, n_rows: int) -> np.ndarray:
    """Return whether each row has the class `classes[1]`, as all do if `y` is None."""
    if y is None:
        return np.ones(n_rows, bool)
    is_yes = y == classes[1]
    if not (is_yes | (y == classes[0])).all():
        raise ValueError(f"y holds classes other than those seen in fit, {classes}.")
    return is_yes


def format_preview(values: np.ndarray) -> str:
    return ", ".join(map(repr, values[:6].tolist())) + (", ..." if len(values) > 6 else "")
