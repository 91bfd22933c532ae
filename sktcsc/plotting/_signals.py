"""Signals on a time axis, and the colours and channel names that all their plots share."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from sktcsc._inputs.time_axis import TimeAxis
from sktcsc.plotting._labels import PLAIN_TEXT, add_legend, subsample_indices

MAX_TICK_LABELS = 32


def create_axes(is_signal: bool) -> Axes:
    """Create a figure with one set of axes. For signals it fits `MAX_TICK_LABELS` channel names."""
    return plt.subplots(figsize=(9, 5) if is_signal else None, layout="constrained")[1]


def get_atom_colors(atom_indices: np.ndarray) -> np.ndarray:
    """Return an RGBA colour for each atom, which depends on its index alone and is never grey."""
    # Steps of the golden ratio separate the hues. Every fifth is similar, so brightness varies too.
    colors = np.array(plt.get_cmap("hsv")(0.618034 * atom_indices % 1))
    colors[..., :3] *= np.array([0.8, 0.45, 0.65])[atom_indices // 5 % 3, None]
    return colors


def resolve_channel_names(
    channel_names: Sequence[Any] | None, model: Any, n_channels: int
) -> list[Any]:
    """Return `channel_names` if specified, else the model's names, else the channel indices."""
    if channel_names is None:
        default_names = [*range(n_channels)] if n_channels > 1 else ["signal"]
        return getattr(model, "channel_names_", None) or default_names
    if isinstance(channel_names, str) or len(channel_names) != n_channels:
        raise ValueError(
            f"channel_names must name each of {n_channels} channels; got {channel_names!r}."
        )
    return list(channel_names)


def add_channel_legend(ax: Axes, lines: list[Line2D], names: list[Any]) -> None:
    add_legend(ax, lines, names, loc="upper right", ncols=4, fontsize="small", title="channel")


def draw_recording(
    ax: Axes, times: np.ndarray, signal: np.ndarray, names: list[Any], n_atoms: int
) -> np.ndarray:
    """Draw the channels of a (n_steps, n_channels) `signal` above an empty row for each atom.

    Returns the y coordinate of each atom's row.
    """
    n_channels = signal.shape[1]
    signal = np.ma.masked_invalid(signal)
    # All channels share one scale, at which the median channel spans the distance between two.
    ranges = np.ma.filled(np.ma.ptp(signal, axis=0), 0)
    scale = max(np.median(ranges), ranges.max() / n_channels**0.5) or 1
    traces = np.arange(n_channels)[::-1] + (signal - signal.min(axis=0)) / scale
    baselines = np.ma.filled(traces.mean(axis=0), 0) / n_channels
    ax.plot(times, traces / n_channels, linewidth=0.6, color="0.3")
    row_positions = -min(0.1, 0.8 / max(n_atoms, 1)) * np.arange(1, n_atoms + 1)
    ax.hlines(row_positions, times[0], times[-1], color="0.9", linewidth=0.6, zorder=0)

    channels = subsample_indices(n_channels, MAX_TICK_LABELS // 2)
    atoms = subsample_indices(n_atoms, MAX_TICK_LABELS // 2)
    labels = [*(str(names[channel]) for channel in channels), *(f"atom {atom}" for atom in atoms)]
    ax.set_yticks([*baselines[channels], *row_positions[atoms]], labels, size="small", **PLAIN_TEXT)
    for label, color in zip(ax.get_yticklabels()[len(channels) :], get_atom_colors(atoms)):
        label.set_color(color)
    ax.margins(x=0.01)
    return row_positions


def set_time_axis(
    ax: Axes, n_steps: int, time_axis: TimeAxis | None, sampling_rate: float | None
) -> np.ndarray:
    """Label the x axis, and return the x coordinate of each step: its time, or else its index."""
    time_indices = np.arange(n_steps)
    if sampling_rate or time_axis is None:
        ax.set_xlabel(get_time_label(sampling_rate))
        return time_indices / (sampling_rate or 1)
    if time_axis.is_numeric:
        row_times = time_axis.times
        ax.set_xlabel(str(time_axis.labels.name), **PLAIN_TEXT)
    elif time_axis.times.dtype.kind == "m":
        row_times = time_axis.times / np.timedelta64(1, "s")
        ax.set_xlabel(get_time_label(1.0))
    else:
        row_times = dates.date2num(time_axis.times)
        time_zone = getattr(time_axis.labels.dtype, "time_zone", None)
        locator = dates.AutoDateLocator(time_zone)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, time_zone))
        ax.set_xlabel("time")
    order = np.argsort(time_axis.row_indices)
    return np.interp(time_indices, time_axis.row_indices[order], row_times[order])


def get_time_label(sampling_rate: float | None) -> str:
    return "time (s)" if sampling_rate else "time (steps)"
