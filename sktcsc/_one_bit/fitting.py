"""The fit to observations of both classes: model selection, and then a fit to all entries."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from sktcsc._one_bit.attributes import build_fitted_attributes
from sktcsc._one_bit.inputs.observations import Observations
from sktcsc._one_bit.objective import Iterate, Objective
from sktcsc._one_bit.parameters import build_model_spec, build_solver_settings
from sktcsc._one_bit.progress import IterationLog
from sktcsc._one_bit.selection.configuration import select_configuration
from sktcsc._one_bit.selection.folds import reduce_observations
from sktcsc._one_bit.solvers import solve_objective
from sktcsc._utils.checks import is_auto


def fit_observations(
    observations: Observations, parameters: Mapping[str, Any], log: IterationLog
) -> None:
    """Fit the model, and pass each iteration's attributes to `log`."""
    dtype = np.float32 if parameters["tol"] >= 1e-5 else float
    entries, repeats, observation_weight = reduce_observations(observations, dtype)
    spec = build_model_spec(parameters, observations, entries, observation_weight)
    settings = build_solver_settings(parameters, observation_weight)
    noise_scale = parameters["noise_scale"]

    def convert_units(objective: Objective, iterate: Iterate) -> tuple[float, float]:
        return (
            objective.alpha * observation_weight / noise_scale,
            iterate.value * observation_weight,
        )

    def report_progress(objective: Objective, iterate: Iterate) -> bool:
        log.report_progress(*convert_units(objective, iterate))
        return False

    def build_attributes(iterate: Iterate) -> dict[str, Any]:
        attributes = build_fitted_attributes(
            configuration, iterate, observations.schema, noise_scale, observation_weight
        )
        # Given values are stored exactly, even if a zero tensor has no basis to learn.
        for name in ("alpha", "tube_transform"):
            if not is_auto(parameters[name]):
                attributes[f"{name}_"] = parameters[name]
        return attributes

    def record_iterate(objective: Objective, iterate: Iterate) -> bool:
        alpha, value = convert_units(objective, iterate)
        builder = partial(build_attributes, iterate)
        return log.record_iteration(alpha, value, iterate.converged, builder)

    configuration = select_configuration(entries, repeats, spec, settings, report_progress)
    log.begin_final_fit()
    solve_objective(
        configuration.objective, configuration.settings, configuration.warm_start, record_iterate
    )
