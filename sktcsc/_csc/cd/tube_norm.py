"""The step that activates and deactivates whole code maps under the tube norm."""

import numpy as np

from sktcsc._csc.backends.protocol import Optimality, Workspace
from sktcsc._utils.devices import to_numpy
from sktcsc._utils.stacks import compute_inner_products, compute_squared_norms


def rescale_maps(workspace: Workspace, optimality: Optimality) -> None:
    """Scale each map in turn by the non-negative factor that minimizes the objective.

    An all-zero map is scaled along its soft-thresholded correlations. `optimality` must come
    from a scan of the current residual.
    """
    problem = workspace.problem
    layout = workspace.layout
    xp = problem.backend.xp
    to_device = problem.backend.to_device
    is_nonzero = workspace.compute_objective_terms().squared_map_norms > 0
    is_entering = ~is_nonzero & (optimality.excess > problem.tube_alpha[:, None] ** 2)
    workspace.admitted_maps[...] = is_nonzero | is_entering

    codes = workspace.get_codes()
    sample = codes.position // layout.sample_pixels
    correlations = workspace.get_correlations()
    alpha = to_device(problem.alpha)[sample]
    thresholded = correlations - xp.minimum(xp.maximum(correlations, -alpha), alpha)
    direction = xp.where(to_device(is_entering)[sample, codes.atom], thresholded, codes.value)
    direction = xp.asarray(direction, dtype=codes.value.dtype)
    l1_norms = workspace.sum_by_map(abs(direction))
    squared_norms = workspace.sum_by_map(xp.asarray(direction, dtype=xp.float64) ** 2)

    factors = is_nonzero.astype(float)
    residual = layout.unflatten(workspace.residual).reshape(layout.n_samples, -1)
    for atom in np.flatnonzero(workspace.admitted_maps.any(axis=0)).tolist():
        flat = workspace.synthesize_samples(direction * (codes.atom == atom))
        synthesis = layout.unflatten(flat).reshape(layout.n_samples, -1)
        slope = to_numpy(compute_inner_products(synthesis, residual)).astype(float)
        slope -= problem.compute_penalty(l1_norms[:, atom], squared_norms[:, [atom]])
        curvature = to_numpy(compute_squared_norms(synthesis))
        step = np.divide(slope, curvature, out=-factors[:, atom], where=curvature > 0)
        step = np.maximum(step, -factors[:, atom])
        residual -= to_device(step[:, None].astype(problem.dtype)) * synthesis
        factors[:, atom] += step
    values = direction * to_device(factors)[sample, codes.atom]
    workspace.set_codes(codes._replace(value=xp.asarray(values, dtype=direction.dtype)))
