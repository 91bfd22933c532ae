"""Panels: pandas tables whose MultiIndex labels each row by instance and time."""

from typing import Any

import numpy as np

from sktcsc._inputs.adapters.base import Adapter
from sktcsc._inputs.time_axis import TimeAxis


class InstanceAdapter(Adapter):
    """The rows of one instance, as a time series."""

    is_sample = True

    def __init__(self, panel: Adapter, rows: np.ndarray, name: str) -> None:
        assert panel.time_axis is not None
        super().__init__(panel.read_values()[rows], name)
        self.channel_axis = panel.channel_axis
        self.channel_names = panel.channel_names
        self.time_axis = TimeAxis(panel.time_axis.labels[rows], panel.time_axis.axis)
        self._panel = panel

    def get_dtype_range(self) -> tuple[np.ndarray, np.ndarray]:
        return self._panel.get_dtype_range()


def group_instance_rows(instance_index: Any) -> list[np.ndarray]:
    """Return the row indices of each distinct label of a pandas index, by first appearance.

    The list is empty if there is one label, or if the labels identify rows instead of series.
    """
    codes, labels = instance_index.factorize(use_na_sentinel=False)
    if not 1 < len(labels) <= len(codes) / 2:
        return []
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
