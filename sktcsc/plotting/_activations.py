"""A sample with its events."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection

from sktcsc._csc.atoms import find_peak_positions
from sktcsc._dictionary_learning import TensorCSCDictionaryLearning
from sktcsc._utils.checks import check_number
from sktcsc.plotting import _signals
from sktcsc.plotting._images import compute_color_limits, convert_to_rgb, get_frame_index

_MAX_MARKER_AREA = 60


def plot_activations(
    model: TensorCSCDictionaryLearning,
    sample: Any,
    *,
    max_codes: int = 2000,
    frame: int | None = None,
    channel_names: Sequence[Any] | None = None,
    sampling_rate: float | None = None,
    ax: Axes | None = None,
) -> PathCollection:
    """Draw a sample, and mark the events that `find_events` finds in it.

    A marker's area is proportional to the event's amplitude, and its colour identifies the atom,
    as in `plot_atoms`. Below a signal, markers are at the events' times, in one row per atom. On
    an image, they are at the centre of the atom.

    Parameters
    ----------
    model : TensorCSCDictionaryLearning
        A fitted estimator.
    sample : array-like or table
        One signal, image or video, without the sample axis. A table's times label the time axis.
    max_codes : int, default=2000
        The maximum number of markers. The events with the largest amplitudes are kept.
    frame : int, default=None
        The frame of a video to show. By default, the middle one.
    channel_names : sequence, default=None
        For signals. By default, the model's `channel_names_`, or else numbers.
    sampling_rate : float, default=None
        Steps per second, for a time axis in seconds.
    ax : matplotlib Axes, default=None
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    PathCollection
        The markers.

    Examples
    --------
    >>> import numpy as np
    >>> from sktcsc import TensorCSCDictionaryLearning
    >>> from sktcsc.plotting import plot_activations
    >>> signal = np.array([0, 0, 0, 1, 2, 1, 0, 0])
    >>> model = TensorCSCDictionaryLearning(
    ...     dict_init=[[1, 2, 1]], alpha=1, background=None, max_iter=0
    ... ).fit([signal])
    >>> float(plot_activations(model, signal, max_codes=1).get_offsets()[0, 0])
    4.0
    """
    check_number("max_codes", max_codes, integer=True, positive=True)
    check_number("sampling_rate", sampling_rate, positive=True, also=[None])
    if not isinstance(model, TensorCSCDictionaryLearning):
        raise TypeError(f"model must be a TensorCSCDictionaryLearning; got {type(model).__name__}.")
    samples = model._read_samples([sample])
    [values] = samples.load_stack([0])
    _, _, atom_indices, coordinates, amplitudes = model._find_events(samples)
    names = _signals.resolve_channel_names(channel_names, model, values.shape[-1])
    frame_index = get_frame_index(values, frame)
    is_signal = values.ndim == 2
    if not is_signal:
        # Events are located at the atom's peak; move them to its centre.
        corners = coordinates - find_peak_positions(model._get_atoms())[atom_indices]
        coordinates = corners + np.subtract(model.atom_shape_, 1) / 2
        if model.boundary == "circular":
            coordinates %= values.shape[:-1]

    is_in_frame = (np.floor(coordinates[:, : len(frame_index)]) == frame_index).all(axis=1)
    selected = np.flatnonzero(is_in_frame)
    selected = selected[np.argsort(-abs(amplitudes[selected]))[:max_codes]]
    magnitudes = abs(amplitudes[selected])
    atom_indices = atom_indices[selected]
    coordinates = coordinates[selected]
    values = values[frame_index]

    ax = ax or _signals.create_axes(is_signal)
    if is_signal:
        times = _signals.set_time_axis(ax, len(values), samples.get_time_axis(0), sampling_rate)
        row_positions = _signals.draw_recording(ax, times, values, names, model.n_components_)
        x = times[coordinates[:, 0]]
        y = row_positions[atom_indices]
    else:
        grey_image = values.mean(axis=-1, keepdims=True)
        ax.imshow(convert_to_rgb(grey_image, *compute_color_limits(values)))
        ax.set(xticks=[], yticks=[], autoscale_on=False)
        x = coordinates[:, -1]
        y = coordinates[:, -2]
    areas = _MAX_MARKER_AREA * magnitudes / (magnitudes.max(initial=0) or 1)
    return ax.scatter(x, y, areas, _signals.get_atom_colors(atom_indices), linewidths=0)
