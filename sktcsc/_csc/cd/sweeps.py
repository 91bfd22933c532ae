"""Sweeps of coordinate descent over a working set, accelerated by the method of multipliers.

Where atoms overlap heavily, the rate of convergence is proportional to alpha. With a *multiplier
decay* m, sweeps use alpha / (1 - m) and a residual to which multipliers have been added, and the
multipliers are periodically set to m times that sum. The fixed point is unchanged.

References
----------
J. Friedman, T. Hastie and R. Tibshirani, "Regularization paths for generalized linear models via
coordinate descent", J. Stat. Softw. 33, 2010.
W. Yin, S. Osher, D. Goldfarb and J. Darbon, "Bregman iterative algorithms for l1-minimization with
applications to compressed sensing", SIAM J. Imaging Sci. 1, 2008.
"""

import numpy as np

from sktcsc._csc.backends.protocol import Workspace

# The schedule that all backends follow, in sweeps; tuned on images and on planted atoms.
FULL_SWEEP_INTERVAL = 4  # The other sweeps skip the codes that are zero.
MULTIPLIER_INTERVAL = 2


def sweep_working_set(
    workspace: Workspace,
    sweep_count: int,
    relaxation: float = 1.0,
    alpha: np.ndarray | None = None,
    multiplier_decay: np.ndarray | None = None,
) -> None:
    """Call `Workspace.update_codes`; by default at the problem's alpha, with no multipliers."""
    problem = workspace.problem
    ridge = np.zeros(workspace.admitted_maps.shape)
    if problem.has_tube_norm:
        # Majorize the tube norm by a quadratic that is tangent at the current map. At an all-zero
        # map its curvature is infinite, so only `tube_norm.rescale_maps` can activate the map.
        map_norms = np.sqrt(workspace.compute_objective_terms().squared_map_norms)
        with np.errstate(divide="ignore"):
            ridge = problem.tube_alpha[:, None] / map_norms
    if alpha is None:
        alpha = problem.alpha
    if multiplier_decay is None:
        multiplier_decay = np.zeros(len(alpha))
    workspace.update_codes(sweep_count, alpha, ridge, multiplier_decay, relaxation)
