"""The atoms of a dictionary, in one set of axes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sktcsc._inputs.axes import MAX_COLOURS
from sktcsc._utils.checks import check_number
from sktcsc._utils.devices import to_numpy
from sktcsc._utils.stacks import broadcast_per_item
from sktcsc.plotting import _signal_atoms, _signals

_MAX_SLICES = 8  # Frames or channels shown per atom.


def plot_atoms(
    atoms: Any,
    *,
    max_atoms: int | None = None,
    channel_names: Sequence[Any] | None = None,
    sampling_rate: float | None = None,
    ax: Axes | None = None,
) -> AxesImage | list[Line2D]:
    """Draw atoms, the most used first, each scaled to its own largest magnitude.

    Atoms of signals are numbered as in `components_`, on a time axis. With `atom_rank`, each is its
    waveforms beside their channel weights. Otherwise they are curves or, beyond four channels,
    heat maps of channel against time.

    In images, three channels are colours, with zero as mid-grey. Frames, and other numbers of
    channels, are shown as rows of up to eight evenly spaced slices. Any further axis is sliced at
    its middle.

    Parameters
    ----------
    atoms : fitted estimator, or array-like of shape `(n_components, *atom_shape, n_channels)`
        An array keeps its order.
    max_atoms : int, default=None
        The maximum number of atoms to draw.
    channel_names : sequence, default=None
        For signals. By default, the estimator's `channel_names_`, or else numbers.
    sampling_rate : float, default=None
        Steps per second, for a time axis in seconds.
    ax : matplotlib Axes, default=None
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    AxesImage, or list of Line2D
        The mosaic; for curves, one line per channel or waveform of each atom in turn.

    Examples
    --------
    >>> import numpy as np
    >>> from sktcsc.plotting import plot_atoms
    >>> plot_atoms(np.random.default_rng(0).normal(size=(4, 8, 8, 3))).get_array().shape
    (17, 17, 4)
    """
    check_number("max_atoms", max_atoms, integer=True, positive=True, also=[None])
    check_number("sampling_rate", sampling_rate, positive=True, also=[None])
    model = atoms if isinstance(atoms, BaseEstimator) else None
    if model is not None:
        check_is_fitted(model, "components_")
    atoms = np.asarray(atoms if model is None else to_numpy(model.components_), float)
    if atoms.ndim < 3 or not atoms.size:
        raise ValueError(
            f"atoms must have shape (n_components, *atom_shape, n_channels); got {atoms.shape}."
        )
    usage = np.zeros(len(atoms)) if model is None else to_numpy(model.usage_)
    indices = np.argsort(-usage, kind="stable")[:max_atoms]
    names = _signals.resolve_channel_names(channel_names, model, atoms.shape[-1])
    atoms = _normalize_peaks(atoms[indices])
    ax = ax or _signals.create_axes(is_signal=atoms.ndim == 3)
    if atoms.ndim > 3:
        return _draw_image_atoms(ax, atoms)
    if model is not None and getattr(model, "waveforms_", None) is not None and len(names) > 1:
        waveforms = _normalize_peaks(to_numpy(model.waveforms_)[indices].mT)
        weights = to_numpy(model.channel_weights_)[indices]
        return _signal_atoms.draw_curves(ax, waveforms, weights, indices, names, sampling_rate)
    if len(names) <= MAX_COLOURS:
        return _signal_atoms.draw_curves(ax, atoms, None, indices, names, sampling_rate)
    return _signal_atoms.draw_heat_maps(ax, atoms, indices, names, sampling_rate)


def _normalize_peaks(atoms: np.ndarray) -> np.ndarray:
    peaks = abs(atoms).reshape(len(atoms), -1).max(axis=1)
    return atoms / broadcast_per_item(np.where(peaks > 0, peaks, 1), atoms)


def _draw_image_atoms(ax: Axes, atoms: np.ndarray) -> AxesImage:
    ax.set_axis_off()
    images = np.array([_render_atom(atom) for atom in atoms])
    height, width = images.shape[1:3]
    n_columns = max(1, round(math.sqrt(len(atoms) * height / width)))
    has_several_slices = atoms.ndim > 4 or atoms.shape[-1] not in (1, 3)
    padding = math.ceil(min(height, width) / 16) + has_several_slices
    return ax.imshow(_build_mosaic(images, n_columns, padding), interpolation="nearest")


def _render_atom(atom: np.ndarray) -> np.ndarray:
    """Convert an atom with values in [-1, 1] to one RGBA image of its frames and channels."""
    while atom.ndim > 4:
        atom = atom[len(atom) // 2]
    frames = _subsample_slices(atom.reshape(-1, *atom.shape[-3:]))
    if atom.shape[-1] == 3:
        slices = frames
    else:
        channels = _subsample_slices(np.moveaxis(frames, -1, 0))
        slices = channels.reshape(-1, *atom.shape[-3:-1], 1)
    images = np.ones((*slices.shape[:-1], 4))
    images[..., :3] = (1 + slices) / 2
    return _build_mosaic(images, len(frames) if len(frames) > 1 else len(images), padding=1)


def _subsample_slices(slices: np.ndarray) -> np.ndarray:
    """Keep evenly spaced slices along the first axis, including the first and the last."""
    count = min(len(slices), _MAX_SLICES)
    return slices[np.linspace(0, len(slices) - 1, count).round().astype(int)]


def _build_mosaic(images: np.ndarray, n_columns: int, padding: int) -> np.ndarray:
    """Arrange (n_images, height, width, 4) `images` in a grid with transparent padding."""
    n_columns = min(n_columns, len(images))
    cells = np.pad(images, ((0, -len(images) % n_columns), (0, padding), (0, padding), (0, 0)))
    rows = cells.reshape(-1, n_columns, *cells.shape[1:]).swapaxes(1, 2)
    return rows.reshape(-1, n_columns * cells.shape[2], 4)[:-padding, :-padding]
