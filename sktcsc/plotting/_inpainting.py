"""A sample before and after inpainting."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from scipy.ndimage import binary_dilation
from scipy.stats import norm

from sktcsc._inputs.adapters import Adapter, ReadOptions, create_adapter
from sktcsc._inputs.axes import read_axes
from sktcsc._utils.checks import check_number
from sktcsc.plotting import _signals
from sktcsc.plotting._images import compute_color_limits, convert_to_rgb, get_frame_index
from sktcsc.plotting._labels import PLAIN_TEXT


def plot_inpainting(
    damaged: Any,
    filled: Any,
    truth: Any = None,
    *,
    channel_axis: int | str | None = "auto",
    std: Any = None,
    max_channels: int = 12,
    frame: int | None = None,
    ax: Axes | Sequence[Axes] | None = None,
) -> list[Any]:
    """Draw a sample with its filled entries.

    A series gets one panel per channel, in which the fills are marked. An image gets panels before
    and after inpainting, and for any `truth` and `std`. Three channels are shown as colors, and any
    other number by their mean.

    Parameters
    ----------
    damaged, filled : array-like or table
        One signal, image or video, without the sample axis, before and after inpainting.
    truth : array-like, default=None
        The same sample with no missing entries.
    channel_axis : "auto", None or int, default="auto"
        As for the estimators.
    std : array-like or table, default=None
        The deviations from ``transform(X, return_std=True)``. A series gets 90 % bands.
    max_channels : int, default=12
        The most panels for a series. Channels with more missing entries take precedence.
    frame : int, default=None
        The frame of a video to show. By default, the middle one.
    ax : matplotlib Axes or sequence of them, default=None
        One for each panel. By default, in a new figure.

    Returns
    -------
    list
        Per panel, an AxesImage; for a series, the Line2D of the observations, the fills and any
        `truth`.

    Examples
    --------
    >>> import numpy as np
    >>> from sktcsc.plotting import plot_inpainting
    >>> truth = np.ones((8, 8))
    >>> panels = plot_inpainting(np.where(np.eye(8), np.nan, truth), truth, truth)
    >>> [panel.axes.get_title() for panel in panels]
    ['damaged', 'filled', 'error']
    """
    check_number("max_channels", max_channels, integer=True, positive=True)
    options = ReadOptions(channel_axis=channel_axis)
    arguments = {"damaged": damaged, "filled": filled, "truth": truth, "std": std}
    adapters = {
        name: create_adapter(sample, options=options)
        for name, sample in arguments.items()
        if sample is not None
    }
    samples = {name: adapter.read_regular_values() for name, adapter in adapters.items()}
    shapes = {name: sample.shape for name, sample in samples.items()}
    if len(set(shapes.values())) > 1:
        raise ValueError(f"The samples must have one shape; got {shapes}.")
    names = {key: tuple(item.channel_names) for key, item in adapters.items() if item.channel_names}
    if len(set(names.values())) > len(set(map(frozenset, names.values()))):
        raise ValueError(f"The samples must have their columns in one order; got {names}.")
    channel_axis = adapters["damaged"].resolve_channel_axis(channel_axis)
    channel_axis = read_axes(shapes["damaged"], None, channel_axis).channel_axis
    for name, sample in samples.items():
        sample = _move_channels_last(sample, channel_axis)
        samples[name] = sample[get_frame_index(sample, frame)]
    if samples["damaged"].ndim > 2:
        return _draw_image_panels(ax, samples)
    return _draw_series_panels(ax, samples, adapters["damaged"], max_channels)


def _draw_image_panels(ax: Any, images: dict[str, np.ndarray]) -> list[AxesImage]:
    """Draw `images` of shape (height, width, n_channels), keyed by the public parameters."""
    shape = (1, len(images))
    axes = _get_axes(ax, shape, figsize=(3.4 * len(images), 3.4), layout="compressed")
    limits = compute_color_limits(images["filled"])
    artists = []
    for panel_ax, (name, image) in zip(axes, images.items()):
        panel_ax.set_title({"truth": "error", "std": "standard deviation"}.get(name, name))
        panel_ax.set_axis_off()
        if name in ("damaged", "filled"):
            artists.append(panel_ax.imshow(convert_to_rgb(image, *limits)))
            continue
        squares = np.square(images["filled"] - image if name == "truth" else image)
        artists.append(panel_ax.imshow(np.sqrt(squares.mean(axis=-1)), cmap="magma", vmin=0))
        panel_ax.figure.colorbar(artists[-1], ax=panel_ax, label="root mean square over channels")
    return artists


def _draw_series_panels(
    ax: Any, series: dict[str, np.ndarray], adapter: Adapter, max_channels: int
) -> list[list[Line2D]]:
    """Draw `series` of shape (n_steps, n_channels), keyed by the public parameters."""
    missing_mask = np.isnan(series["damaged"])
    channels = np.sort(np.argsort(-missing_mask.sum(axis=0), kind="stable")[:max_channels])
    names = adapter.channel_names or range(missing_mask.shape[1])
    figsize = (10, 1 + 1.6 * len(channels))
    axes = _get_axes(ax, (len(channels), 1), sharex=True, figsize=figsize, layout="constrained")
    panels = []
    for panel_ax, channel in zip(axes, channels):
        times = _signals.set_time_axis(panel_ax, len(missing_mask), adapter.time_axis, None)
        curves = {name: values[:, channel] for name, values in series.items()}
        is_missing = missing_mask[:, channel]
        # Each fill is drawn up to the observations on either side, so that one entry is visible.
        is_drawn = binary_dilation(is_missing)
        fill = np.where(is_drawn, curves["filled"], np.nan)
        lines = panel_ax.plot(times, curves["damaged"], color="C0", linewidth=1, label="observed")
        style: dict[str, Any] = {"color": "C3", "linewidth": 1, "marker": ".", "markersize": 3}
        lines += panel_ax.plot(times, fill, markevery=is_missing, label="filled", **style)
        if "truth" in curves:
            truth = np.where(is_drawn, curves["truth"], np.nan)
            lines += panel_ax.plot(times, truth, color="0.4", linewidth=1, zorder=1, label="truth")
        if "std" in curves:
            margin = norm.ppf(0.95) * curves["std"]
            style = {"color": "C3", "alpha": 0.2, "linewidth": 0}
            panel_ax.fill_between(times, fill - margin, fill + margin, label="90 % band", **style)
        panel_ax.set_ylabel(str(names[channel]), **PLAIN_TEXT)
        if ax is None:
            panel_ax.label_outer()
        panels.append(lines)
    axes[0].legend(ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)
    return panels


def _get_axes(ax: Any, shape: tuple[int, int], **figure_options: Any) -> list[Axes]:
    """Return the user's Axes as a list, or those of a new figure with a grid of `shape`."""
    axes = list(np.ravel(plt.subplots(*shape, **figure_options)[1] if ax is None else ax))
    if len(axes) != max(shape):
        raise ValueError(f"ax must be a sequence of {max(shape)} Axes, one for each panel.")
    return axes


def _move_channels_last(sample: np.ndarray, channel_axis: int | None) -> np.ndarray:
    return sample[..., None] if channel_axis is None else np.moveaxis(sample, channel_axis, -1)
