"""Extension of a fitted model to new labels and new combinations of labels."""

from dataclasses import replace

import numpy as np

from sktcsc._one_bit.entries import Rows, group_rows
from sktcsc._one_bit.fitted_model import FittedModel
from sktcsc._one_bit.terms.effects import Effect
from sktcsc._one_bit.terms.layout import TermLayout
from sktcsc._one_bit.terms.low_rank import FactoredTensor
from sktcsc._one_bit.terms.tubes import TubeTransform


def expand_model(
    model: FittedModel,
    transform: TubeTransform,
    index_maps: list[np.ndarray],
    sizes: list[int],
    rows: Rows,
) -> tuple[FittedModel, np.ndarray]:
    """Return a copy of `model` with real factors, and with parameters for all of `rows`.

    Parameters
    ----------
    model : FittedModel
    transform : TubeTransform
        The transform under which a dense tensor has low rank.
    index_maps : list of ndarray
        For each axis, the increasing new index of each old label.
    sizes : list of int
        The new length of each axis.
    rows : Rows
        The new observations, in the new indices.

    Returns
    -------
    model : FittedModel
        A new row of a factor or an effect holds the mean of the old ones.
    tube_map : ndarray
        The new index of each old index along the tensor's tube.
    """
    indices = model.orient_rows(rows).indices
    offsets = [expand_rows(*arguments) for arguments in zip(model.offsets, index_maps, sizes)]
    index_maps = model.append_mirrored_axes(index_maps, np.arange(2))
    sizes = model.append_mirrored_axes(sizes, 2)

    def add_cells(axes: tuple[int, ...], cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the union of (n, len(axes)) `cells` with those of `rows`, and their index map."""
        old_cells = [index_maps[axis][labels] for axis, labels in zip(axes, cells.T)]
        labels = np.hstack([np.reshape(old_cells, cells.T.shape), indices[[*axes]]]).astype(
            np.int32
        )
        grouping = group_rows(labels, [sizes[axis] for axis in axes], tuple(range(len(axes))))
        return grouping.labels.T, grouping.index[: len(cells)]

    def expand_effect(effect: Effect) -> tuple[np.ndarray, np.ndarray]:
        cells, cell_map = add_cells(effect.axes, effect.cells)
        return cells, expand_rows(effect.coefficients, cell_map, len(cells))

    def expand_factors(layout: TermLayout, tensor: FactoredTensor) -> list[np.ndarray]:
        axes = layout.axes[:2]
        return [expand_rows(side, index_maps[a], sizes[a]) for side, a in zip(tensor, axes)]

    (layout, tensor), *pairs = model.terms
    tensor = tensor.to_real_factors(transform)
    tube_axes = layout.axes[2:]
    combinations = None
    if layout.combinations is None:
        tube_shape = tuple(sizes[axis] for axis in tube_axes) or (1,)
        grid = np.ix_(*(index_maps[axis] for axis in tube_axes)) or (np.zeros(1, int),)
        tube_map = np.ravel_multi_index(grid, tube_shape).ravel()
        profiles = tensor.profiles.reshape(*layout.tube_shape, tensor.profiles.shape[1])
        for number, axis in enumerate(tube_axes):
            expanded = expand_rows(profiles.swapaxes(0, number), index_maps[axis], sizes[axis])
            profiles = expanded.swapaxes(0, number)
        profiles = np.ascontiguousarray(profiles).reshape(np.prod(tube_shape), profiles.shape[-1])
    else:
        combinations, tube_map = add_cells(tube_axes, layout.combinations)
        tube_shape = (len(combinations),)
        profiles = expand_rows(tensor.profiles, tube_map, len(combinations))

    pair_terms = {}
    for pair_layout, pair in pairs:
        factors = pair.to_real_factors(TubeTransform("dct", (1,)))
        pair_terms[pair_layout.axes] = (*expand_factors(pair_layout, factors), factors.profiles)
    effects = {(effect.axes, effect.basis): expand_effect(effect) for effect in model.effects}
    expanded_model = replace(
        model,
        offsets=offsets,
        joint_offsets={axes: arrays for (axes, basis), arrays in effects.items() if not basis},
        smooth_effects={key: arrays for key, arrays in effects.items() if key[1]},
        pair_terms=pair_terms,
        low_rank=(*expand_factors(layout, tensor), profiles),
        tube_shape=tube_shape,
        tube_combinations=combinations,
    )
    return expanded_model, tube_map


def expand_rows(
    array: np.ndarray, index_map: np.ndarray, size: int, fill_value: float | None = None
) -> np.ndarray:
    """Return `size` rows with `array` at `index_map`, and elsewhere `fill_value` or its mean."""
    expanded = np.empty((size, *array.shape[1:]), array.dtype)
    expanded[:] = array.mean(axis=0) if fill_value is None else fill_value
    expanded[index_map] = array
    return expanded
