"""The fit to facts: held-out facts choose alpha, the gains and the calibration of all terms."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from sktcsc._one_bit.attributes import build_search_results
from sktcsc._one_bit.fitted_model import FittedModel
from sktcsc._one_bit.inputs.observations import Observations
from sktcsc._one_bit.links import LINKS, Link
from sktcsc._one_bit.objective import SolverSettings
from sktcsc._one_bit.parameters import build_solver_settings
from sktcsc._one_bit.positive_only import calibration, ranking
from sktcsc._one_bit.positive_only.facts import Facts, build_facts
from sktcsc._one_bit.progress import IterationLog
from sktcsc._one_bit.selection.folds import TARGET_HOLDOUT_COUNT
from sktcsc._one_bit.selection.search import CandidateRecord
from sktcsc._one_bit.terms.low_rank import FactoredTensor
from sktcsc._one_bit.terms.self_regression import SelfRegression
from sktcsc._utils.checks import is_auto

_MAX_FOLDS = 5
_RELATIVE_ALPHAS = 0.26 * 0.5 ** np.arange(5)  # Of `LeastSquaresProblem.noise_norm`.
_UPDATE_EPOCHS = 3  # In `partial_fit`. After one, new users ranked 2 % worse than in a refit.


class _Selection(NamedTuple):
    """The result of the search at one alpha."""

    alpha: float
    gains: np.ndarray
    loss: float
    tensors: list[FactoredTensor]  # One per fold.


def fit_facts(observations: Observations, parameters: Mapping[str, Any], log: IterationLog) -> None:
    """Fit the model, and pass each iteration's attributes to `log`."""
    facts, categories = build_facts(observations, parameters)
    settings = build_solver_settings(parameters, 1.0)
    link = LINKS[parameters["link"]]
    rng = np.random.default_rng(settings.seed)
    masks = _sample_holdout_masks(len(facts), rng)
    folds = [facts.select(~mask) for mask in masks]
    holdouts = [facts.indices[:, mask] for mask in masks]
    queries = [ranking.sample_queries(facts, holdout, rng) for holdout in holdouts]
    alpha = None if is_auto(parameters["alpha"]) else float(parameters["alpha"])
    best, records = _search_alpha(folds, queries, alpha, settings, log)

    sample = calibration.sample_unlisted_cells(facts, rng)
    curve, expected_count = _calibrate_scores(best, folds, holdouts, sample, link)
    del folds, queries  # Their memory is needed for the final fit.
    gains = ranking.Gains.from_vector(best.gains, facts)
    tensor = best.tensors[0]
    noise_scale = float(parameters["noise_scale"])

    def build_attributes() -> dict[str, Any]:
        scores = best.gains @ ranking.compute_features(facts, tensor, sample.indices)
        shift = calibration.find_score_shift(curve, scores, sample.weights, link, expected_count)
        regressions = [
            regression._replace(gains=regression_gains)
            for regression, regression_gains in zip(facts.regressions, gains.regressions)
        ]
        state = {
            "order": facts.order,
            "alpha": best.alpha,
            "offset_gains": noise_scale * gains.offsets,
            "tensor_gain": gains.tensor or 1e-6,  # `update_facts` divides by it.
        }
        return {
            **_describe_structure(facts),
            **_describe_terms(facts, tensor.copy(), regressions, state),
            "categories_": categories,
            "alpha_": best.alpha,
            "search_results_": build_search_results(records, 1.0),
            "intercept_": noise_scale * shift,
            "singular_values_": noise_scale * abs(gains.tensor) * tensor.compute_spectrum()[None],
            "calibration_gains_": np.array([gains.tensor]),
            "calibration_curve_": noise_scale * curve,
        }

    log.begin_final_fit()
    for value, has_converged in islice(
        facts.problem.iterate(tensor, best.alpha, settings.tol), settings.max_iter
    ):
        if log.record_iteration(best.alpha, value, has_converged, build_attributes):
            break


def update_facts(
    model: FittedModel,
    state: dict[str, Any],
    tensor_maps: list[np.ndarray],
    old_indices: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
) -> dict[str, Any]:
    """Return the attributes that change when facts are added. The gains and alpha stay.

    Parameters
    ----------
    model : FittedModel
        Already expanded to the new labels.
    state : dict
        The estimator's `_update_state`.
    tensor_maps : list of three ndarrays
        The new index of each old one, on each axis of the tensor.
    old_indices, indices : ndarray of shape (n_axes, n_facts)
        The old and the new facts.
    weights : ndarray of shape (n_new_facts,)
    """
    order = state["order"]
    n_labels = tuple(map(len, model.offsets))
    layout = model.tensor_layout
    tensor = FactoredTensor(*model.low_rank)
    tensor.profiles[:] /= state["tensor_gain"]
    facts = Facts(old_indices, state["weights"], n_labels, order, model.symmetry, layout)
    facts = facts.merge_rows(np.hstack([old_indices, indices]), np.r_[state["weights"], weights])
    if facts.is_transposed:
        tensor = tensor.transpose()
        facts = replace(facts, layout=layout._replace(axes=order))

    # The axis with the most new labels comes first, so that the others see their fitted rows.
    cells = facts.locate_cells(indices)
    n_new_labels = [size - len(index_map) for size, index_map in zip(facts.shape, tensor_maps)]
    axes = sorted(range(3), key=lambda axis: -n_new_labels[axis])
    for axis in axes * _UPDATE_EPOCHS:
        if facts.shape[axis] > 1:
            rows = np.unique(cells[axis]).astype(np.intp)
            facts.problem.solve_axis(tensor, state["alpha"], axis, rows)
    regressions = [
        SelfRegression(**regression).update(facts.problem.cells, facts.shape, tensor_maps)
        for regression in model.self_regressions
    ]
    return _describe_terms(facts, tensor, regressions, state)


def _sample_holdout_masks(n_facts: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Return disjoint masks that each hold out a tenth of the facts, or fewer if they are many."""
    count = int(np.clip(n_facts // 10, 1, TARGET_HOLDOUT_COUNT))
    n_folds = min(math.ceil(TARGET_HOLDOUT_COUNT / count), _MAX_FOLDS, n_facts)
    masks = np.zeros((n_folds, n_facts), bool)
    masks[np.arange(n_folds)[:, None], rng.choice(n_facts, (n_folds, count), replace=False)] = True
    return list(masks)


def _search_alpha(
    folds: list[Facts],
    queries: list[ranking.Queries],
    fixed_alpha: float | None,
    settings: SolverSettings,
    log: IterationLog,
) -> tuple[_Selection, list[CandidateRecord]]:
    """Halve alpha, with warm starts, until the held-out ranking loss stops decreasing."""
    tensors = [fold.problem.initialize_factors(settings.seed) for fold in folds]
    indices = [fold_queries.indices for fold_queries in queries]
    features = np.hstack(list(map(ranking.compute_features, folds, tensors, indices)))
    log_weights = np.vstack([fold_queries.log_weights for fold_queries in queries])
    lower_bounds = ranking.get_lower_bounds(folds[0])
    alphas = [fixed_alpha] if fixed_alpha else folds[0].problem.noise_norm * _RELATIVE_ALPHAS
    best = _Selection(0.0, np.zeros(len(features)), math.inf, tensors)
    records = []
    for alpha in map(float, alphas):
        tensors = [tensor.copy() for tensor in best.tensors]
        for fold, tensor in zip(folds, tensors):
            for value, _ in islice(
                fold.problem.iterate(tensor, alpha, settings.tol), settings.max_iter
            ):
                log.report_progress(alpha, value)
        features[-1] = np.concatenate(list(map(ranking.evaluate_tensor, folds, tensors, indices)))
        gains, loss = ranking.fit_gains(features, log_weights, lower_bounds, best.gains)
        records.append(
            CandidateRecord((folds[0].order,), folds[0].symmetry, "learned", alpha, loss)
        )
        if loss > best.loss - 1e-3:
            break
        best = _Selection(alpha, gains, loss, tensors)
    return best, records


def _calibrate_scores(
    selection: _Selection,
    folds: list[Facts],
    holdouts: list[np.ndarray],
    sample: calibration.UnlistedSample,
    link: Link,
) -> tuple[np.ndarray, float]:
    """Return the calibration curve, and the sum of its probabilities over the unlisted cells."""

    def compute_scores(indices_by_fold: list[np.ndarray]) -> np.ndarray:
        features = map(ranking.compute_features, folds, selection.tensors, indices_by_fold)
        return selection.gains @ np.hstack(list(features))

    fact_scores = compute_scores(holdouts)
    scores = compute_scores(np.array_split(sample.indices, len(folds), axis=1))
    holdout_fraction = len(fact_scores) / (len(folds[0]) + holdouts[0].shape[1])
    curve = calibration.fit_curve(fact_scores, scores, holdout_fraction * sample.weights, link)
    return curve, calibration.compute_expected_count(curve, scores, sample.weights, link)


def _describe_structure(facts: Facts) -> dict[str, Any]:
    """Return the attributes that do not depend on the fitted values."""
    matrix_axes = tuple(sorted(facts.order[:2]))
    scales = [scales**-0.5 for scales in facts.problem.penalty_scales]
    return {
        "solver_": "factored",
        "rho_": None,
        "offset_scales_": np.zeros(len(facts.order)),
        "joint_offsets_": {},
        "joint_offset_scales_": {},
        "smooth_effects_": {},
        "pair_terms_": {},
        "label_scales_": [tuple(scales[::-1] if facts.is_transposed else scales)],
        "matrix_axes_": matrix_axes,
        "tube_axes_": facts.order[2:],
        "tube_transform_": "learned",
        "tube_basis_": None,
        "symmetry_": facts.symmetry,
        "symmetric_axes_": matrix_axes if facts.symmetry else None,
    }


def _describe_terms(
    facts: Facts, tensor: FactoredTensor, regressions: list[SelfRegression], state: dict[str, Any]
) -> dict[str, Any]:
    """Return the attributes that hold the terms, with the gains of `state` applied."""
    tensor = tensor._replace(profiles=tensor.profiles * state["tensor_gain"])
    offsets = [gain * values for gain, values in zip(state["offset_gains"], facts.log_counts)]
    return {
        "offsets_": offsets,
        "low_rank_": (tensor.transpose() if facts.is_transposed else tensor).stored,
        "tube_shape_": facts.layout.tube_shape,
        "tube_combinations_": facts.layout.combinations,
        "_self_regressions": [regression._asdict() for regression in regressions],
        "_observed_cells": facts.indices,
        "_update_state": state | {"weights": facts.weights},
    }
