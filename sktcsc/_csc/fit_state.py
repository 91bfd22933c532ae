"""The state from which learning resumes."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class FitState:
    """The result of the iterations so far. Estimators store it as their fitted attributes."""

    atoms: np.ndarray  # (n_atoms, *atom_shape, n_channels)
    usage: np.ndarray  # (n_atoms,): the sum of squared codes
    alpha: float
    objective_history: np.ndarray = field(default_factory=lambda: np.empty(0))
    batch_count: int = 0
    max_inlier_scale: float = 0.0  # See `TrainingSet`; zero if not yet known.

    @property
    def iteration_count(self) -> int:
        return len(self.objective_history)

    @property
    def has_seen_only_constants(self) -> bool:
        """Whether all batches were constant, so that `alpha` was not estimated from data."""
        return self.iteration_count > 0 and not self.objective_history.any()
