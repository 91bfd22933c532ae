"""The objective history of a fit."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from sklearn.utils.validation import check_is_fitted

from sktcsc._utils.devices import to_numpy
from sktcsc.plotting._labels import add_legend


def plot_convergence(model: Any, *, label: str | None = None, ax: Axes | None = None) -> Line2D:
    """Draw the objective after each iteration of a fit.

    Parameters
    ----------
    model : fitted estimator
        Any estimator of this package.
    label : str, default=None
        The curve's name in a legend.
    ax : matplotlib Axes, default=None
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    Line2D
        The curve.

    Examples
    --------
    >>> from sktcsc import TensorCSCDictionaryLearning
    >>> from sktcsc.datasets import make_convolutional_data
    >>> from sktcsc.plotting import plot_convergence
    >>> X, _ = make_convolutional_data(2, random_state=0)
    >>> plot_convergence(TensorCSCDictionaryLearning(4, max_iter=3).fit(X)).get_xdata()
    array([1, 2, 3])
    """
    check_is_fitted(model, "objective_history_")
    history = to_numpy(model.objective_history_)
    ax = ax or plt.subplots()[1]
    (curve,) = ax.plot(np.arange(1, len(history) + 1), history, marker=".", label=label)
    ax.set(xlabel="iteration", ylabel="objective")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if label is not None:
        # Matplotlib names unlabelled lines "_child0", "_child1" and so on.
        lines = [line for line in ax.lines if not str(line.get_label()).startswith("_child")]
        add_legend(ax, lines, [line.get_label() for line in lines])
    return curve
