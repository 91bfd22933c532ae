"""Older states of `TensorCSCDictionaryLearning`."""

from typing import Any

from sktcsc._pickles import convolutional


def migrate_format_1(state: dict[str, Any]) -> None:
    """Update a fitted or unfitted state in place."""
    if "components_" in state:
        state.update(waveforms_=None, channel_weights_=None, channel_names_=None)


def migrate_format_2(state: dict[str, Any]) -> None:
    """Update a fitted or unfitted state in place."""
    convolutional.migrate_format_2(state)
    if "components_" in state:
        state.update(_training_excerpts=[], _median_excerpt_shape=(), _has_recurring_atoms=True)
