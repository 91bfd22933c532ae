"""Validation of the completer's parameters, and their conversion for the search and solvers."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from sktcsc._one_bit.entries import Axes, Entries, check_shape, check_shape_memory
from sktcsc._one_bit.inputs.observations import Observations
from sktcsc._one_bit.inputs.schema import Schema
from sktcsc._one_bit.links import LINKS
from sktcsc._one_bit.objective import SolverSettings
from sktcsc._one_bit.selection.design import ModelSpec
from sktcsc._one_bit.selection.screening import find_recurring_axes
from sktcsc._one_bit.solvers import SOLVERS
from sktcsc._one_bit.terms.symmetry import MIN_SHARED_LABELS, SharedLabels, find_shared_labels
from sktcsc._utils.checks import (
    check_choice,
    check_flag,
    check_iteration_parameters,
    check_number,
    is_auto,
)

MIN_OVERLAP = 0.6  # The fraction of common labels above which "auto" tries a symmetry.
FULL_OVERLAP = 0.999999  # Required with a `shape`, whose axes cannot gain labels.
# The parameters that unobserved="no" restricts, and their allowed values.
_POSITIVE_ONLY_CHOICES: dict[str, list[Any]] = {
    "max_abs": [None],
    "fit_intercept": [True],
    "pairs": ["auto", None],
    "calibrate": ["auto", True],
    "tube_transform": ["auto", "learned"],
    "solver": ["auto", "factored"],
    "rho": ["auto"],
}


def check_parameters(parameters: Mapping[str, Any]) -> None:
    """Validate the parameters that do not name columns."""
    check_iteration_parameters(
        *map(parameters.get, ["max_iter", "tol", "verbose", "n_jobs", "callback"])
    )
    check_number("max_iter", parameters["max_iter"], integer=True, positive=True)
    check_number("alpha", parameters["alpha"], positive=True, also=["auto"])
    check_number("rho", parameters["rho"], positive=True, also=["auto"])
    check_number("max_abs", parameters["max_abs"], positive=True, also=[None])
    check_number("noise_scale", parameters["noise_scale"], positive=True)
    check_flag("fit_intercept", parameters["fit_intercept"])
    if not is_auto(parameters["calibrate"]):
        check_flag("calibrate", parameters["calibrate"])
        if parameters["calibrate"] and parameters["max_abs"] is not None:
            raise ValueError("calibrate=True would scale the tensor past max_abs. Leave one out.")
    check_choice("link", parameters["link"], LINKS)
    check_choice("tube_transform", parameters["tube_transform"], ["auto", "dft", "dct", "learned"])
    check_choice("symmetry", parameters["symmetry"], ["auto", None, "directed", "undirected"])
    check_choice("solver", parameters["solver"], ["auto", *SOLVERS])
    if parameters["solver"] == "factored" and _needs_admm(parameters):
        raise ValueError("rho and max_abs need ADMM. Leave them out, or use solver='admm'.")
    check_choice("unobserved", parameters["unobserved"], ["unknown", "no"])
    if parameters["unobserved"] == "no":
        for name, choices in _POSITIVE_ONLY_CHOICES.items():
            if isinstance(parameters[name], np.ndarray) or parameters[name] not in choices:
                raise ValueError(
                    f"With unobserved='no', {name} must be one of {choices}; got "
                    f"{parameters[name]!r}."
                )
    if (shape := parameters["shape"]) is not None:
        alternative = "Leave `shape` out, and memory follows the labels that occur."
        check_shape_memory(check_shape(shape), alternative)


def parse_pair(columns: Any, schema: Schema, parameter: str) -> set[int]:
    """Return the two axes that `columns` names."""
    axes = set()
    if isinstance(columns, tuple | list | np.ndarray) and len(columns) == 2:
        axes = {schema.get_label_axis(column, parameter) for column in columns}
    if len(axes) != 2:
        raise ValueError(f"{parameter} takes pairs of two different columns; got {columns!r}.")
    return axes


def find_symmetric_axes(observations: Observations, axes: Sequence[int]) -> SharedLabels:
    """Return the two of `axes` to which a user-specified symmetry applies."""
    min_overlap = FULL_OVERLAP if observations.keeps_empty_slices else 0
    if not (shared := find_shared_labels(observations.schema.categories, list(axes), min_overlap)):
        raise ValueError("symmetry needs two columns that hold the same labels; X has none.")
    return shared


def build_model_spec(
    parameters: Mapping[str, Any],
    observations: Observations,
    entries: Entries,
    observation_weight: float,
) -> ModelSpec:
    """Resolve column names and units. `observation_weight` is the weight of one observation."""
    schema = observations.schema
    categories = schema.categories
    has_shape = observations.keeps_empty_slices
    categorical_axes = entries.sort_axes(np.flatnonzero(schema.is_categorical).tolist())
    is_default = is_auto(parameters["alpha"]) and is_auto(parameters["tube_transform"])
    if len(categorical_axes) < 2 and not (is_default and parameters["max_abs"] is None):
        raise ValueError(
            "alpha, tube_transform and max_abs apply to the low-rank terms, which need two columns "
            f"of labels; X has {len(categorical_axes)}. List such columns in categorical_features."
        )
    noise_scale = float(parameters["noise_scale"])
    max_abs = parameters["max_abs"]
    fits_once = not (is_auto(parameters["alpha"]) or is_auto(parameters["tube_transform"]))
    is_plain = fits_once or not parameters["fit_intercept"] or max_abs is not None
    matrix_axes: Axes | None = None
    if fits_once or (is_plain and has_shape):
        matrix_axes = entries.sort_axes(
            np.argsort(~schema.is_categorical, kind="stable")[:2].tolist()
        )
    if not is_auto(parameters["matrix_axes"]):
        matrix_axes = entries.sort_axes(
            parse_pair(parameters["matrix_axes"], schema, "matrix_axes")
        )
    pairs: list[Axes] | None = [] if is_plain else None
    if not is_auto(listed := parameters["pairs"]):
        if max_abs is not None and listed:
            raise ValueError("max_abs bounds the tensor alone, so it cannot be used with pairs.")
        listed = listed if isinstance(listed, list | tuple) else [listed] * (listed is not None)
        named = {entries.sort_axes(parse_pair(pair, schema, "pairs")) for pair in listed}
        pairs = [pair for pair in combinations(entries.order, 2) if pair in named]

    symmetries: tuple[str | None, ...] = (parameters["symmetry"],)
    shared = None
    if is_auto(parameters["symmetry"]):
        min_overlap = FULL_OVERLAP if has_shape else MIN_OVERLAP
        longest_axes = matrix_axes or find_recurring_axes(entries)[:4]
        axes = [axis for axis in longest_axes if len(categories[axis]) >= MIN_SHARED_LABELS]
        shared = None if is_plain else find_shared_labels(categories, axes, min_overlap)
        symmetries = (None, "undirected", "directed") if shared else (None,)
    elif parameters["symmetry"]:
        is_free = is_auto(parameters["matrix_axes"])
        shared = find_symmetric_axes(
            observations, categorical_axes if is_free else matrix_axes or ()
        )

    alpha = None
    if not is_auto(parameters["alpha"]):
        alpha = float(parameters["alpha"]) * noise_scale / observation_weight
    calibrate = parameters["calibrate"]
    return ModelSpec(
        link=LINKS[parameters["link"]],
        alpha=alpha,
        transform=None if is_auto(parameters["tube_transform"]) else parameters["tube_transform"],
        matrix_axes=matrix_axes,
        pairs=pairs,
        symmetries=symmetries,
        shared=shared,
        is_calibrated=not is_plain if is_auto(calibrate) else bool(calibrate),
        has_offsets=parameters["fit_intercept"],
        max_abs=None if max_abs is None else float(max_abs) / noise_scale,
        is_plain=is_plain,
        keeps_empty_slices=has_shape,
        categorical_axes=categorical_axes,
    )


def build_solver_settings(
    parameters: Mapping[str, Any], observation_weight: float
) -> SolverSettings:
    rho = (
        None
        if is_auto(parameters["rho"])
        else float(parameters["rho"] * parameters["noise_scale"] ** 2 / observation_weight)
    )
    return SolverSettings(
        solver="admm" if _needs_admm(parameters) else parameters["solver"],
        tol=float(parameters["tol"]),
        max_iter=int(parameters["max_iter"]),
        seed=int(check_random_state(parameters["random_state"]).randint(2**31 - 1)),
        rho=rho,
    )


def _needs_admm(parameters: Mapping[str, Any]) -> bool:
    return not is_auto(parameters["rho"]) or parameters["max_abs"] is not None
