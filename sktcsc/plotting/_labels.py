"""Tick labels and legends."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

# Text properties for user-specified labels, which may contain $ or _.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def add_legend(ax: Axes, lines: Sequence[Line2D], labels: Sequence[Any], **options: Any) -> None:
    """Add a legend with `labels` as plain text. `options` are passed to `Axes.legend`."""
    # Placeholders, because Matplotlib omits labels that start with an underscore.
    legend = ax.legend(lines, ["-"] * len(lines), **options)
    for text, label in zip(legend.get_texts(), labels):
        text.set(text=str(label), **PLAIN_TEXT)


def subsample_indices(count: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` indices of ``range(count)``, at a constant stride."""
    return np.arange(0, count, math.ceil(count / max(max_count, 1)) or 1)
