"""The probabilities and singular values of a fitted `OneBitTensorCompleter`."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from sklearn.utils.validation import check_is_fitted

from sktcsc._one_bit import OneBitTensorCompleter
from sktcsc._utils.checks import check_number
from sktcsc.plotting._labels import PLAIN_TEXT, subsample_indices

_MAX_TICKS = 25


def plot_completion(
    model: OneBitTensorCompleter, *context: Any, max_labels: int = 500, ax: Axes | None = None
) -> AxesImage:
    """Draw the probability of the positive class over one slice: the first two columns.

    Only that slice is computed, so the tensor may be of any size.

    Parameters
    ----------
    model : OneBitTensorCompleter
        A fitted estimator.
    *context
        One label for each axis after the second. By default, the first label of each.
    max_labels : int, default=500
        The maximum number of labels per axis. A longer axis is subsampled at a constant stride.
    ax : matplotlib Axes, default=None
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    AxesImage
        The probabilities, with a row for each label of the first axis.

    Examples
    --------
    >>> from sktcsc import OneBitTensorCompleter
    >>> from sktcsc.datasets import make_one_bit_tensor
    >>> from sktcsc.plotting import plot_completion
    >>> X, y, _ = make_one_bit_tensor((20, 30, 4), 3000, random_state=0)
    >>> plot_completion(OneBitTensorCompleter().fit(X, y), 2).get_array().shape
    (20, 30)
    """
    check_is_fitted(model)
    check_number("max_labels", max_labels, integer=True, positive=True)
    categories = model.categories_
    names = list(getattr(model, "feature_names_in_", [f"axis {i}" for i in range(len(categories))]))
    if context and len(context) != len(names[2:]):
        raise ValueError(f"context must have one label for each of {names[2:]}; got {context}.")
    context = tuple(_look_up_label(model, axis, label) for axis, label in enumerate(context, 2))
    context = context or tuple(axis_labels[0] for axis_labels in categories[2:])
    rows = subsample_indices(len(categories[0]), max_labels)
    columns = subsample_indices(len(categories[1]), max_labels)
    selection = [categories[0][rows], categories[1][columns], *context]
    probabilities = model.complete(at=dict(enumerate(selection)))

    ax = ax or plt.subplots(layout="constrained")[1]
    image = ax.imshow(probabilities, cmap="coolwarm", vmin=0, vmax=1, aspect="auto")
    _label_axis(ax.yaxis, names[0], categories[0], rows)
    _label_axis(ax.xaxis, names[1], categories[1], columns)
    ax.tick_params("x", labelrotation=90)
    title = ", ".join(f"{name} = {_format_label(label)}" for name, label in zip(names[2:], context))
    ax.set_title(title, **PLAIN_TEXT)
    ax.figure.colorbar(image, ax=ax).set_label(f"probability of {model.classes_[1]}", **PLAIN_TEXT)
    return image


def plot_singular_values(model: OneBitTensorCompleter, *, ax: Axes | None = None) -> list[Line2D]:
    """Draw the non-zero singular values of each transformed slice of the tensor term.

    Parameters
    ----------
    model : OneBitTensorCompleter
        A fitted estimator.
    ax : matplotlib Axes, default=None
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    list of Line2D
        One curve per slice, coloured by its index.

    Examples
    --------
    >>> from sktcsc import OneBitTensorCompleter
    >>> from sktcsc.datasets import make_one_bit_tensor
    >>> from sktcsc.plotting import plot_singular_values
    >>> X, y, _ = make_one_bit_tensor((20, 30, 4), 3000, random_state=0)
    >>> len(plot_singular_values(OneBitTensorCompleter().fit(X, y)))
    4
    """
    check_is_fitted(model)
    spectra = model.singular_values_
    ax = ax or plt.subplots(layout="constrained")[1]
    color_scale = plt.cm.ScalarMappable(plt.Normalize(0, max(1, len(spectra) - 1)), "viridis")
    lines = []
    for spectrum, color in zip(spectra, color_scale.to_rgba(np.arange(len(spectra)))):
        values = spectrum[spectrum > 0]
        lines += ax.plot(np.arange(1, len(values) + 1), values, ".-", color=color)
    ax.set(xlabel="rank", ylabel="singular value", ylim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if len(spectra) > 1:
        label = f"slice under the {model.tube_transform_!r} transform"
        ax.figure.colorbar(color_scale, ax=ax, label=label, ticks=MaxNLocator(integer=True))
    return lines


def _look_up_label(model: OneBitTensorCompleter, axis: int, label: Any) -> Any:
    """Return `label` as it is stored in `categories_`, or unchanged if it is a measurement."""
    if axis in model.measurement_knots_:
        return label
    schema = model._get_schema()
    [index] = schema.encode_selection(axis, label).indices
    if index < 0:
        name = schema.names[axis] if schema.names else f"column {axis}"
        raise ValueError(f"{label!r} is no label of {name}.")
    return model.categories_[axis][index]


def _label_axis(axis: Any, name: str, axis_labels: np.ndarray, shown_indices: np.ndarray) -> None:
    ticks = subsample_indices(len(shown_indices), _MAX_TICKS)
    tick_labels = [_format_label(label) for label in axis_labels[shown_indices[ticks]]]
    axis.set_ticks(ticks, tick_labels, fontsize="small", **PLAIN_TEXT)
    if len(shown_indices) < len(axis_labels):
        name += f" ({len(shown_indices):,} of {len(axis_labels):,})"
    axis.set_label_text(name, **PLAIN_TEXT)


def _format_label(label: Any) -> str:
    return np.datetime_as_string(label, "auto") if isinstance(label, np.datetime64) else str(label)
