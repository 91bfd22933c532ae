"""Queries over many cells of a fitted model: a dense grid, and the best labels for each row."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from sktcsc._one_bit.entries import find_cells, group_rows
from sktcsc._one_bit.fitted_model import ROWS_PER_BATCH, FittedModel, iterate_batches
from sktcsc._one_bit.inputs.schema import EncodedColumn, Schema, stack_columns
from sktcsc._one_bit.terms.symmetry import stack_orientations
from sktcsc._utils.checks import check_memory


def complete_selection(model: FittedModel, schema: Schema, at: Any, as_frame: bool) -> Any:
    """Return the probabilities of the cells that `at` selects, as `complete` describes."""
    selection = schema.resolve_selection(at)
    all_axes = range(len(schema.categories))
    columns = [
        schema.encode_selection(axis, selection[axis])
        if axis in selection
        else schema.encode_axis(axis)
        for axis in all_axes
    ]
    fixed_axes = tuple(axis for axis, labels in selection.items() if np.ndim(labels) == 0)
    probabilities = _evaluate_grid(model, columns).squeeze(fixed_axes)
    if not as_frame:
        return probabilities
    import pandas as pd

    axes = [axis for axis in all_axes if axis not in fixed_axes] or list(all_axes)
    levels = [
        pd.Index(
            selection[axis] if np.ndim(selection[axis]) else [selection[axis]],
            name=schema.get_name(axis),
        )
        if axis in selection
        else _build_index(schema, axis)
        for axis in axes
    ]
    index = pd.MultiIndex.from_product(levels) if len(levels) > 1 else levels[0]
    return pd.DataFrame({"probability": probabilities.ravel()}, index)


def label_embeddings(coordinates: np.ndarray, schema: Schema, axis: int) -> Any:
    """Return `coordinates` as a DataFrame with the labels of `axis` as its index."""
    import pandas as pd

    return pd.DataFrame(coordinates, _build_index(schema, axis)).add_prefix("component_")


def _build_index(schema: Schema, axis: int) -> Any:
    import pandas as pd

    index = pd.Index(schema.categories[axis], name=schema.get_name(axis))
    return pd.DatetimeIndex(index, tz="UTC") if schema.zones[axis] else index


def _evaluate_grid(model: FittedModel, axes: Sequence[EncodedColumn]) -> np.ndarray:
    """Return the probability at every combination of the elements of `axes`."""
    shape = tuple(len(axis.indices) for axis in axes)
    alternative = "Ask for a slice with `at`, or call predict_proba on the cells that you need."
    check_memory(8 * math.prod(shape), f"The dense tensor of shape {shape}", alternative)
    probabilities = np.empty(math.prod(shape))
    for batch in iterate_batches(len(probabilities), ROWS_PER_BATCH):
        codes = np.unravel_index(np.arange(*batch.indices(len(probabilities))), shape)
        rows = stack_columns([axis.take(axis_codes) for axis, axis_codes in zip(axes, codes)])
        probabilities[batch] = model.compute_probabilities(rows)
    return probabilities.reshape(shape)


def find_best_labels(
    model: FittedModel,
    schema: Schema,
    observed_cells: np.ndarray,
    queries: Mapping[int, EncodedColumn],
    axis: int,
    k: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Rank the labels of `axis` for each query, apart from those observed with it.

    Parameters
    ----------
    model : FittedModel
    schema : Schema
    observed_cells : ndarray of shape (n_axes, n_observed)
    queries : dict
        A column of length n_queries for every other axis.
    axis, k : int

    Returns
    -------
    labels : ndarray of shape (n_queries, k)
        The best first, and None once no label is left.
    probabilities : ndarray of shape (n_queries, k)
        NaN once no label is left.
    """
    categories = schema.categories[axis]
    candidates = schema.encode_axis(axis)
    n_labels = len(categories)
    n_queries = len(next(iter(queries.values())).indices)
    check_memory(32.0 * n_queries * k, f"k={k:,} for {n_queries:,} rows", "Use a smaller k.")
    excluded = _find_excluded_labels(model, schema, observed_cells, queries, axis)
    best_indices = np.zeros((n_queries, k), np.intp)
    best_logits = np.full((n_queries, k), -np.inf)
    width = min(k, n_labels)
    for batch in iterate_batches(n_queries, ROWS_PER_BATCH // n_labels):
        query_codes = np.arange(*batch.indices(n_queries))
        columns = {key: query.take(query_codes.repeat(n_labels)) for key, query in queries.items()}
        columns[axis] = candidates.take(np.tile(candidates.indices, len(query_codes)))
        rows = stack_columns([columns[key] for key in sorted(columns)])
        logits = model.compute_logits(rows).reshape(-1, n_labels)
        logits[excluded[batch].nonzero()] = -np.inf
        if categories[-1] is None:
            logits[:, -1] = -np.inf
        top = np.sort(np.argpartition(-logits, width - 1, axis=1)[:, :width], axis=1)
        order = np.argsort(-np.take_along_axis(logits, top, axis=1), axis=1, kind="stable")
        best_indices[batch, :width] = np.take_along_axis(top, order, axis=1)
        best_logits[batch, :width] = np.take_along_axis(logits, best_indices[batch, :width], axis=1)

    labels = categories[best_indices]
    probabilities = model.link_function.probability(best_logits / model.noise_scale)
    if (is_padding := np.isneginf(best_logits)).any():
        labels = np.fromiter(categories, object)[best_indices]
        labels[is_padding] = None
        probabilities[is_padding] = np.nan
    return labels, probabilities


def _find_excluded_labels(
    model: FittedModel,
    schema: Schema,
    observed_cells: np.ndarray,
    queries: Mapping[int, EncodedColumn],
    axis: int,
) -> csr_array:
    """Return an (n_queries, n_labels) mask of the labels of `axis` observed with each query."""
    has_loops = model.symmetric_axes and np.equal(*observed_cells[[*model.symmetric_axes]]).any()
    if model.symmetry == "undirected":
        observed_cells = stack_orientations(observed_cells, model.symmetric_axes, model.symmetry)
    indices = np.array([query.indices for query in queries.values()])
    is_label_axis = schema.is_categorical[list(queries)]
    context_axes = np.array(list(queries))[is_label_axis]
    sizes = [len(schema.categories[context_axis]) + 1 for context_axis in context_axes]
    n_labels = len(schema.categories[axis])
    n_queries = indices.shape[1]
    if not sizes:  # Only measurements, which identify no context.
        return csr_array((n_queries, n_labels), dtype=bool)

    contexts = group_rows(indices[is_label_axis] + 1, sizes, tuple(range(len(sizes))))
    is_relevant = np.isin(observed_cells[context_axes[0]], contexts.labels[0] - 1)
    observed_cells = observed_cells[:, is_relevant]
    matches = find_cells(contexts.labels - 1, observed_cells[context_axes])
    coordinates = matches[matches >= 0], observed_cells[axis, matches >= 0]
    by_context = csr_array(
        (np.ones(len(coordinates[0]), bool), coordinates), (len(contexts), n_labels)
    )
    excluded = by_context[contexts.index]
    # A label is not paired with itself, unless some observed pairs are.
    if model.symmetric_axes and axis in model.symmetric_axes and not has_loops:
        query_labels = queries[sum(model.symmetric_axes) - axis].indices
        coordinates = np.arange(n_queries), query_labels.clip(0)
        excluded += csr_array((query_labels >= 0, coordinates), excluded.shape)
    return excluded
