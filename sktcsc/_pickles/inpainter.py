"""Older states of `TensorCSCInpainter`."""

from typing import Any

import numpy as np

from sktcsc._pickles import convolutional


def migrate_format_1(state: dict[str, Any]) -> None:
    """Update a fitted or unfitted state in place."""
    if "components_" not in state:
        return
    state["channel_names_"] = None
    n_channels = state["n_channels_"]
    sparse_weight = state.pop("sparse_share_", 0.0)
    weights = {"sparse": 1.0}
    if state["refine"]:
        weights = {"cosine": float(sparse_weight < 1), "sparse": sparse_weight}
    state["stage_weights_"] = {name: weight for name, weight in weights.items() if weight}
    state["patch_shape_"] = None
    state["noise_level_"] = np.full(n_channels, np.nan)
    # The sentinel pattern, so that each sample that is large enough selects its own stages.
    state["_damage"] = (-1.0, False, (1.0,) * len(state["atom_shape_"]))
    state["_channel_scale"] = np.ones(n_channels)
    state["_channels"] = state["_columns"] = None


def migrate_format_2(state: dict[str, Any]) -> None:
    """Update a fitted or unfitted state in place."""
    convolutional.migrate_format_2(state)
    if "components_" not in state:
        return
    state["_seed"] = 0
    state["_missing_pattern"] = state.pop("_damage")
    state["_channel_model"] = state.pop("_channels")
    patch_shape = state.pop("patch_shape_")
    state["_stage_options"] = {"patch_groups": patch_shape} if patch_shape else {}
    for name in "_error_model", "_column_moments", "_table_model", "indicator_features_":
        state[name] = None
    state["_row_buffer"] = None
    state["_stage_models"] = {}
    if column_model := state.pop("_columns"):
        _migrate_column_model(state, column_model)


def _migrate_column_model(state: dict[str, Any], column_model: tuple[np.ndarray, ...]) -> None:
    """Keep the model for the column stage and, if `fit` saw a plain table, as the table model."""
    state["_stage_models"]["columns"] = column_model
    if "n_features_in_" not in state or state["channel_names_"]:
        return
    state["_column_moments"] = np.array(column_model[:2])
    n_columns = len(column_model[0])
    is_plain = n_columns < 16 or list(state["stage_weights_"]) == ["columns"]
    if is_plain and state["sample_shape"] is None and not state["denoise"]:
        unbounded = np.repeat([[-np.inf], [np.inf]], n_columns, axis=1)
        error_model = (np.array([0.5, 0.5, 0.5]), np.zeros(n_columns))
        state["_table_model"] = (column_model, None, unbounded, unbounded, error_model)
        state["stage_weights_"] = {"columns": 1.0}
