"""A sample with its anomaly scores."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D

from sktcsc._dictionary_learning import TensorCSCDictionaryLearning
from sktcsc._utils.checks import check_number
from sktcsc.plotting import _signals
from sktcsc.plotting._images import compute_color_limits, convert_to_rgb, get_frame_index

_SCORE_COLOR = "C3"


def plot_anomalies(
    model: TensorCSCDictionaryLearning,
    sample: Any,
    *,
    threshold: float | None = None,
    frame: int | None = None,
    channel_names: Sequence[Any] | None = None,
    sampling_rate: float | None = None,
    ax: Axes | None = None,
) -> Line2D | AxesImage:
    """Draw a sample with the scores that `score_anomalies` gives it.

    The scores of a signal are a curve below it, on a second y axis. Those of an image are a red
    overlay.

    Parameters
    ----------
    model : TensorCSCDictionaryLearning
        A fitted estimator.
    sample : array-like or table
        One signal, image or video, without the sample axis. A table's times label the time axis.
    threshold : float, default=None
        If given, the steps of a signal that score above it are shaded, and the pixels of an image
        that do not are left uncovered.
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
    Line2D or AxesImage
        The scores.

    Examples
    --------
    >>> import numpy as np
    >>> from sktcsc import TensorCSCDictionaryLearning
    >>> from sktcsc.plotting import plot_anomalies
    >>> signal = np.random.default_rng(0).normal(size=1000)
    >>> model = TensorCSCDictionaryLearning(2, atom_shape=8).fit([signal])
    >>> signal[600:700] = 0
    >>> bool(600 < plot_anomalies(model, signal).get_ydata().argmax() < 700)
    True
    """
    check_number("threshold", threshold, also=[None])
    check_number("sampling_rate", sampling_rate, positive=True, also=[None])
    if not isinstance(model, TensorCSCDictionaryLearning):
        raise TypeError(f"model must be a TensorCSCDictionaryLearning; got {type(model).__name__}.")
    samples = model._read_samples([sample])
    [values] = samples.load_stack([0])
    [scores] = model._score_anomalies(samples)
    names = _signals.resolve_channel_names(channel_names, model, values.shape[-1])
    frame_index = get_frame_index(values, frame)
    max_score = max(scores.max(), threshold or 0) or 1

    ax = ax or _signals.create_axes(is_signal=values.ndim == 2)
    if values.ndim > 2:
        grey_image = values[frame_index].mean(axis=-1, keepdims=True)
        ax.imshow(convert_to_rgb(grey_image, *compute_color_limits(values)))
        ax.set(xticks=[], yticks=[])
        scores = scores[frame_index]
        opacity = 0.8 * scores / max_score * (scores > (threshold or 0))
        return ax.imshow(scores, cmap="Reds", vmin=0, vmax=max_score, alpha=opacity)

    times = _signals.set_time_axis(ax, len(values), samples.get_time_axis(0), sampling_rate)
    _signals.draw_recording(ax, times, values, names, n_atoms=0)
    # The signal takes the upper two thirds of the height, and the scores take the lower third.
    top = ax.get_ylim()[1]
    ax.set_ylim(-top / 2, top)
    score_axes = ax.twinx()
    score_axes.set_ylim(0, 3.3 * max_score)
    ticks = score_axes.get_yticks()
    score_axes.set_yticks(ticks[ticks <= 1.1 * max_score])
    score_axes.set_ylabel("anomaly score", color=_SCORE_COLOR, loc="bottom")
    if threshold is not None:
        score_axes.axhline(threshold, color=_SCORE_COLOR, linestyle="--", linewidth=0.8)
        score_axes.fill_between(
            times,
            0,
            3.3 * max_score,
            where=scores > threshold,
            color=_SCORE_COLOR,
            alpha=0.12,
            linewidth=0,
        )
    [line] = score_axes.plot(times, scores, color=_SCORE_COLOR, linewidth=1)
    return line
