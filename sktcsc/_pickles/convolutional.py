"""The migrations of the state that the two convolutional estimators share."""

from typing import Any


def migrate_format_2(state: dict[str, Any]) -> None:
    """Update a fitted or unfitted state in place."""
    if "components_" in state:
        state["_max_inlier_scale"] = state.pop("_largest_scale", 0.0)
        state["device_"] = "cpu"
