"""Atoms with one convolution axis, as curves or as heat maps.

`indices` holds each atom's index in `components_`, and `names` holds the channel names.
"""

import math
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from sktcsc.plotting._labels import PLAIN_TEXT, subsample_indices
from sktcsc.plotting._signals import (
    MAX_TICK_LABELS,
    add_channel_legend,
    get_atom_colors,
    get_time_label,
)

_MAX_ROWS = 12
_COLUMN_PADDING = 0.2  # As a fraction of the atom length.
_PEAK_HEIGHT = 0.45  # As a fraction of the distance between rows.


def draw_curves(
    ax: Axes,
    curves: np.ndarray,
    weights: np.ndarray | None,
    indices: np.ndarray,
    names: list[Any],
    sampling_rate: float | None,
) -> list[Line2D]:
    """Draw each atom in its own row.

    Parameters
    ----------
    curves : ndarray of shape (n_atoms, length, n_curves)
        One curve per channel or, with `weights`, per waveform. Values are in [-1, 1].
    weights : ndarray of shape (n_atoms, n_curves, n_channels) or None
        The channel weights of low-rank atoms, drawn as bars beside the waveforms.
    """
    n_atoms, length, n_curves = curves.shape
    n_columns = math.ceil(n_atoms / _MAX_ROWS)
    columns, rows = np.divmod(np.arange(n_atoms), math.ceil(n_atoms / n_columns))
    panel_width = length * (1 + _COLUMN_PADDING)
    left_edges = np.arange(n_columns) * panel_width * (1 if weights is None else 2)
    has_channel_curves = weights is None and n_curves > 1
    lines = []
    for atom, (left, color) in enumerate(zip(left_edges[columns], get_atom_colors(indices))):
        baseline = -rows[atom]
        ax.hlines(baseline, left, left + length - 1, color="0.85", linewidth=0.8)
        _annotate_atom_index(ax, indices[atom], (left, baseline), (-4, 0), ha="right", va="center")
        for rank, curve in enumerate(curves[atom].T):
            style: dict[str, Any] = {"color": color, "alpha": 1 / (1 + rank)}
            if has_channel_curves:
                style = {"color": f"C{rank}"}
            lines += ax.plot(
                left + np.arange(length), _PEAK_HEIGHT * curve + baseline, linewidth=1.2, **style
            )
            if weights is not None:
                channel_width = length / len(names)
                offsets = np.arange(len(names)) + 0.1 + 0.8 * rank / n_curves
                x = left + panel_width + channel_width * offsets
                heights = _PEAK_HEIGHT * weights[atom, rank] / abs(weights[atom]).max()
                ax.bar(x, heights, 0.8 * channel_width / n_curves, baseline, align="edge", **style)
    _set_time_ticks(ax, left_edges, length, sampling_rate)
    ax.set(yticks=[], ylabel="atom", xlim=(-_COLUMN_PADDING * length, None))
    if weights is not None:
        _set_weight_ticks(ax, left_edges + panel_width, length, names)
    if has_channel_curves:
        add_channel_legend(ax, lines[:n_curves], names)
        ax.set_ylim(top=0.5 + 0.15 * (rows.max() + 1))  # A margin for the legend.
    return lines


def draw_heat_maps(
    ax: Axes, atoms: np.ndarray, indices: np.ndarray, names: list[Any], sampling_rate: float | None
) -> AxesImage:
    """Draw (n_atoms, length, n_channels) `atoms` in [-1, 1]: red above zero and blue below."""
    n_atoms, length, n_channels = atoms.shape
    n_columns = min(n_atoms, math.ceil(math.sqrt(2 * n_atoms)))
    n_rows = math.ceil(n_atoms / n_columns)
    rows, columns = np.divmod(np.arange(n_atoms), n_columns)
    cell_height = n_channels + math.ceil(n_channels / 5)
    cell_width = length + math.ceil(length / 8)
    colormap = plt.get_cmap("RdBu_r")
    mosaic = np.zeros((n_rows * cell_height, n_columns * cell_width, 4))
    for atom, index, top, left in zip(atoms, indices, rows * cell_height, columns * cell_width):
        mosaic[top : top + n_channels, left : left + length] = colormap(0.5 + atom.T / 2)
        top_center = (left + (length - 1) / 2, top - 0.5)
        _annotate_atom_index(ax, index, top_center, (0, 1), ha="center", va="bottom")
    image = ax.imshow(mosaic, aspect="auto", interpolation="nearest")
    channels = subsample_indices(n_channels, MAX_TICK_LABELS // n_rows)
    ticks = np.add.outer(np.arange(n_rows) * cell_height, channels).ravel()
    labels = [str(names[channel]) for channel in channels] * n_rows
    ax.set_yticks(ticks, labels, size="x-small", **PLAIN_TEXT)
    ax.set(ylabel="channel", ylim=(len(mosaic) - cell_height + n_channels - 0.5, -0.5))
    _set_time_ticks(ax, np.arange(n_columns) * cell_width, length, sampling_rate)
    return image


def _annotate_atom_index(
    ax: Axes, index: int, position: Any, offset: Any, **alignment: Any
) -> None:
    """Write `index` in the atom's colour, at `offset` points from `position`."""
    style = {"color": get_atom_colors(np.array(index)), "weight": "bold", **alignment}
    ax.annotate(str(index), position, offset, textcoords="offset points", **style)


def _set_time_ticks(
    ax: Axes, left_edges: np.ndarray, length: int, sampling_rate: float | None
) -> None:
    """Set ticks that restart from zero under each column of atoms."""
    duration = (length - 1) / (sampling_rate or 1)
    n_bins = max(2, 5 // len(left_edges))
    locator = MaxNLocator(n_bins, steps=[1, 2, 5, 10], integer=not sampling_rate)
    times = np.array([time for time in locator.tick_values(0, duration) if 0 <= time <= duration])
    labels = [f"{time:g}" for time in times] * len(left_edges)
    ax.set_xticks(np.add.outer(left_edges, times * (sampling_rate or 1)).ravel(), labels)
    ax.set_xlabel(get_time_label(sampling_rate))
    ax.spines[["left", "top", "right"]].set_visible(False)


def _set_weight_ticks(ax: Axes, left_edges: np.ndarray, width: int, names: list[Any]) -> None:
    """Write channel names, as minor ticks, under each column of bars."""
    channels = subsample_indices(len(names), MAX_TICK_LABELS // len(left_edges))
    ticks = np.add.outer(left_edges, width * (channels + 0.5) / len(names)).ravel()
    labels = [str(names[channel]) for channel in channels] * len(left_edges)
    style = {"rotation": 90, "size": "x-small"} if len("  ".join(labels)) > 40 else {}
    ax.set_xticks(ticks, labels, minor=True, **style, **PLAIN_TEXT)
    ax.set_xlabel(f"waveform over {ax.get_xlabel()}, and weight of each channel")
