"""Selection of the solver, and the loop that runs it."""

import math
from collections.abc import Callable, Sequence
from itertools import islice

from sktcsc._one_bit.admm import solver as admm
from sktcsc._one_bit.factored import solver as factored
from sktcsc._one_bit.objective import Iterate, Objective, SolverSettings
from sktcsc._one_bit.terms.term import Term
from sktcsc._utils.checks import check_memory, get_memory_limit

SOLVERS = {"admm": admm, "factored": factored}  # Each has `estimate_memory` and `iterate`.
_ALTERNATIVES = {
    "admm": "Use solver='factored', without rho and max_abs: it never builds the tensor.",
    "factored": "Use fewer labels: bin a column of times, or leave out a sparse `shape`.",
}

Monitor = Callable[[Objective, Iterate], bool]


def choose_solver(solver: str, terms: Sequence[Term]) -> str:
    """Resolve "auto", and raise if the terms cannot fit in memory.

    The cost of ADMM is proportional to the cells, and that of the factored solver to the
    observations times the components.
    """
    n_cells = sum(math.prod(term.shape) for term in terms)
    if solver == "auto":
        # Measured: the break-even density, and the factored solver's fixed overhead.
        excess = (math.prod(t.shape) - len(t.grouping) * (6 + 3 * t.shape[2] ** 0.5) for t in terms)
        is_dense = sum(max(cells, 0) for cells in excess) <= 30_000 * len(terms)
        fits_in_memory = sum(map(admm.estimate_memory, terms)) < get_memory_limit() / 2
        solver = "admm" if is_dense and fits_in_memory else "factored"
    description = f"solver={solver!r} on a tensor of {n_cells:,} cells"
    check_memory(
        sum(map(SOLVERS[solver].estimate_memory, terms)), description, _ALTERNATIVES[solver]
    )
    return solver


def solve_objective(
    objective: Objective, settings: SolverSettings, warm_start: Iterate, monitor: Monitor
) -> Iterate:
    """Iterate from `warm_start` until convergence, `max_iter`, or `monitor` returns True."""
    iterate = warm_start
    iterates = SOLVERS[settings.solver].generate_iterates(objective, settings, warm_start)
    for iterate in islice(iterates, settings.max_iter):
        if monitor(objective, iterate):
            break
    return iterate
