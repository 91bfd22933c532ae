"""The new fitted attributes after one call of `partial_fit`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sktcsc._one_bit.entries import group_rows
from sktcsc._one_bit.fitted_model import FittedModel
from sktcsc._one_bit.incremental.expansion import expand_model, expand_rows
from sktcsc._one_bit.incremental.posterior import update_parameters
from sktcsc._one_bit.inputs.observations import Table
from sktcsc._one_bit.inputs.schema import Schema
from sktcsc._one_bit.inputs.targets import read_positive_mask
from sktcsc._one_bit.positive_only.fitting import update_facts
from sktcsc._one_bit.terms.tubes import TubeTransform

_UPDATED_FIELDS = (
    "intercept",
    "offsets",
    "joint_offsets",
    "smooth_effects",
    "pair_terms",
    "low_rank",
    "tube_shape",
    "tube_combinations",
)


def update_attributes(
    attributes: Mapping[str, Any], schema: Schema, table: Table
) -> dict[str, Any]:
    """Return the `attributes` of the estimator that the rows of `table` change."""
    model = FittedModel.from_attributes(attributes)
    kept_mask = table.weights > 0
    is_yes = read_positive_mask(table.y, attributes["classes_"], len(kept_mask))[kept_mask]
    weights = table.weights[kept_mask]
    columns = [column.select_rows(kept_mask) for column in table.columns]
    schema, index_maps = schema.add_labels(columns, model.symmetric_axes or ())
    if schema.shape and attributes["shape"] is None:  # The shape was that of the first tensor.
        schema = schema.grow_shape(columns, table.shape, model.symmetric_axes or ())
    rows = schema.encode_rows(columns)

    sizes = list(map(len, schema.categories))
    basis = attributes["tube_basis_"]
    transform = TubeTransform(attributes["tube_transform_"], model.tube_shape, basis)
    model, tube_map = expand_model(model, transform, index_maps, sizes, rows)
    old_cells = np.array(
        [m[row] for m, row in zip(index_maps, attributes["_observed_cells"])], np.int32
    )
    state = attributes["_update_state"]
    if model.calibration_curve is not None:
        tensor_maps = [*(index_maps[axis] for axis in state["order"][:2]), tube_map]
        new_facts = rows.indices[:, is_yes], weights[is_yes]
        updated = update_facts(model, state, tensor_maps, old_cells, *new_facts)
    else:
        information = [
            expand_rows(*arguments, fill_value=0)
            for arguments in zip(state["information"], index_maps, sizes)
        ]
        class_weights = np.array([is_yes, ~is_yes]) * weights / state["observation_weight"]
        limits = attributes["tol"], attributes["max_iter"]
        model, information = update_parameters(model, information, rows, class_weights, *limits)
        updated = {f"{name}_": getattr(model, name) for name in _UPDATED_FIELDS}
        cells = np.hstack([old_cells, rows.indices])
        updated["_observed_cells"] = group_rows(cells, sizes, tuple(range(len(sizes)))).labels
        updated["_update_state"] = state | {"information": information}
    return updated | {"categories_": schema.categories, "_shape": schema.shape}
