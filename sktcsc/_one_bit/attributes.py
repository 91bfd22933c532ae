"""Conversion of a solver's iterate to the estimator's attributes, units and column order."""

import math
from typing import Any

import numpy as np

from sktcsc._one_bit.entries import Axes, Grouping
from sktcsc._one_bit.inputs.schema import Schema
from sktcsc._one_bit.objective import Iterate
from sktcsc._one_bit.selection.calibration import compute_mean_error
from sktcsc._one_bit.selection.configuration import FitConfiguration
from sktcsc._one_bit.selection.design import Design, Layout
from sktcsc._one_bit.selection.search import CandidateRecord


def build_fitted_attributes(
    configuration: FitConfiguration,
    iterate: Iterate,
    schema: Schema,
    noise_scale: float,
    observation_weight: float,
) -> dict[str, Any]:
    """Return the calibrated fitted attributes at `iterate`, by name.

    `observation_weight` is the sample weight that the solvers count as 1.
    """
    design = configuration.design
    calibration = configuration.calibration
    n_terms = len(iterate.states)
    shift = 0.0
    gains = np.ones(1 + len(design.prior.groupings) + n_terms)
    frequency_offsets = {}
    if calibration:
        # A calibration of the offsets-only model has no gain for the tensor.
        gains[: len(calibration.gains)] = calibration.gains
        mean_error = compute_mean_error(configuration.objective, iterate, calibration)
        shift = calibration.shift + configuration.fold_error - mean_error
        for frequencies, slopes in zip(design.frequencies, calibration.slopes.reshape(-1, 2)):
            frequency_offsets[frequencies.grouping] = frequencies.compute_offsets(slopes)
            shift -= float(slopes @ frequencies.compute_mean())
    [intercept_gain], offset_gains, term_gains = np.split(gains, [1, -n_terms])

    categories = schema.categories
    symmetric_axes = None
    if design.spec.shared and design.symmetry:
        symmetric_axes = _sort_matrix_axes(design.spec.shared.axes)
        categories = design.spec.shared.replace_categories(categories)
    entries = design.entries
    labels = entries.labels[: len(categories)]
    _, curvature = design.spec.link.compute_derivatives(iterate.logits, entries.weights)
    information = [np.bincount(row, curvature, size) for row, size in zip(labels, entries.n_labels)]
    solver = configuration.settings.solver
    tensor_state = next(iter(iterate.states.values()))
    alpha_unit = observation_weight / noise_scale
    return {
        **_describe_effects(
            design, iterate, offset_gains, frequency_offsets, noise_scale, observation_weight
        ),
        **_describe_terms(configuration.layout, iterate, term_gains, noise_scale),
        "categories_": categories,
        "solver_": solver,
        "alpha_": configuration.objective.alpha * alpha_unit,
        "rho_": tensor_state.rho * alpha_unit / noise_scale if solver == "admm" else None,
        "search_results_": build_search_results(configuration.records, alpha_unit),
        "intercept_": noise_scale * float(shift + intercept_gain * iterate.offsets[:1].sum()),
        "symmetry_": design.symmetry,
        "symmetric_axes_": symmetric_axes,
        "calibration_curve_": None,
        "_self_regressions": [],
        "_observed_cells": labels[:, : len(entries) // design.n_orientations],
        "_update_state": {"information": information, "observation_weight": observation_weight},
    }


def _describe_effects(
    design: Design,
    iterate: Iterate,
    gains: np.ndarray,
    frequency_offsets: dict[Grouping, np.ndarray],
    noise_scale: float,
    observation_weight: float,
) -> dict[str, Any]:
    """Return the attributes of the offsets and smooth effects, with their calibration."""
    offsets = [np.zeros(size) for size in design.entries.n_labels[: len(design.entries.order)]]
    joint_offsets = {}
    smooth_effects = {}
    scales = {}
    blocks = design.prior.get_blocks(iterate.offsets)
    for (grouping, values, *_), gain, variance in zip(blocks, gains, design.prior.variances):
        axes = tuple(sorted(grouping.axes))
        labels = grouping.labels[np.argsort(grouping.axes)]
        order = np.lexsort(labels[::-1]) if axes else [0]
        values = noise_scale * (gain * values + frequency_offsets.get(grouping, 0))
        if grouping.basis:
            smooth_effects[axes, grouping.basis] = labels.T[order], values[order]
            continue
        scales[axes] = noise_scale * math.sqrt(variance / observation_weight)
        if len(axes) == 1:
            offsets[axes[0]][labels[0]] = values
        else:
            joint_offsets[axes] = labels.T[order], values[order]
    return {
        "offsets_": offsets,
        "offset_scales_": np.array([scales.get((axis,), 0.0) for axis in range(len(offsets))]),
        "joint_offsets_": joint_offsets,
        "joint_offset_scales_": {axes: scales[axes] for axes in joint_offsets},
        "smooth_effects_": smooth_effects,
    }


def _describe_terms(
    layout: Layout, iterate: Iterate, gains: np.ndarray, noise_scale: float
) -> dict[str, Any]:
    """Return the attributes of the low-rank terms, with their gains."""
    states = list(iterate.states.values())
    terms = []
    label_scales = []
    for axes, state, gain in zip(layout.terms, states, gains):
        rows = state.term.row_scales
        columns = state.term.column_scales
        term = state.tensor.scale(rows * float(gain), columns)
        is_transposed = axes[0] > axes[1]
        terms.append((term.transpose() if is_transposed else term).stored)
        label_scales.append((columns, rows) if is_transposed else (rows, columns))
    tensor = states[0].term
    singular_values = tensor.transform.expand_spectrum(states[0].compute_singular_values())
    return {
        "pair_terms_": dict(zip(map(_sort_matrix_axes, layout.terms[1:]), terms[1:])),
        "low_rank_": terms[0],
        "singular_values_": noise_scale * singular_values,
        "label_scales_": label_scales,
        "matrix_axes_": _sort_matrix_axes(layout.terms[0][:2]),
        "tube_axes_": layout.terms[0][2:],
        "tube_shape_": tensor.transform.tube_shape,
        "tube_combinations_": tensor.combinations,
        "tube_transform_": tensor.transform.name,
        "tube_basis_": tensor.transform.basis,
        "calibration_gains_": gains,
    }


def build_search_results(
    records: list[CandidateRecord], alpha_unit: float
) -> dict[str, np.ndarray]:
    records = [
        record._replace(
            terms=tuple(map(_sort_matrix_axes, record.terms)), alpha=record.alpha * alpha_unit
        )
        for record in records
    ]
    dtypes: list[Any] = [object, object, "U7", float, float]
    return {
        name: np.fromiter((getattr(record, name) for record in records), dtype)
        for name, dtype in zip(CandidateRecord._fields, dtypes)
    }


def _sort_matrix_axes(axes: Axes) -> Axes:
    """Return a term's `axes` with the first two in column order."""
    return *sorted(axes[:2]), *axes[2:]
