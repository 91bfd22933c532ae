"""Older states of `OneBitTensorCompleter`."""

from decimal import Decimal
from typing import Any

import numpy as np


def migrate_format_1(state: dict[str, Any]) -> None:
    """Update a fitted or unfitted state in place.

    Its model is a tensor over all columns in their order, with offsets and nothing else.
    """
    if "low_rank_" not in state:
        return
    sizes = list(map(len, state["categories_"]))
    results = state["search_results_"]
    axes = tuple(range(len(sizes)))
    n_trials = len(results["alpha"])
    state.update(
        matrix_axes_=axes[:2],
        tube_axes_=axes[2:],
        pair_terms_={},
        joint_offsets_={},
        joint_offset_scales_={},
        symmetry_=None,
        symmetric_axes_=None,
        label_scales_=[(np.ones(sizes[0]), np.ones(sizes[1]))],
        calibration_gains_=np.ones(1),
        search_results_={
            "terms": np.fromiter([(axes,)] * n_trials, object),
            "symmetry": np.full(n_trials, None),
            **results,
        },
        _zones=[None] * len(sizes),  # Not known, so not checked.
    )


def migrate_format_2(state: dict[str, Any]) -> None:
    """Update a fitted or unfitted state in place.

    Its model reads every column as labels, and averages the terms for an unknown label.
    """
    if "low_rank_" not in state:
        return
    sizes = list(map(len, state["categories_"]))
    if any(isinstance(labels[0], float | np.floating | Decimal) for labels in state["categories_"]):
        state["categorical_features"] = list(range(len(sizes)))  # A refit keeps this reading.
    # The observations were not stored, so `partial_fit` assumes about 50 of the rarest labels.
    information = [np.full(size, 10.0 * max(sizes) / size) for size in sizes]
    state.update(
        is_categorical_=np.ones(len(sizes), bool),
        measurement_knots_={},
        smooth_effects_={},
        calibration_curve_=None,
        _self_regressions=[],
        _averages_probabilities=False,
        _observed_cells=np.zeros((len(sizes), 0), np.int32),
        _update_state={"information": information, "observation_weight": 1.0},
    )
