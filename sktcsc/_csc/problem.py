"""The coding problem for a stack of equally shaped samples."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sktcsc._csc.backends.protocol import Backend, Workspace
from sktcsc._csc.codes import Array, Codes
from sktcsc._csc.layout import Layout, get_layout
from sktcsc._utils.devices import get_numpy_dtype


@dataclass(frozen=True)
class Problem:
    """Minimize ``1/2 ||observed_mask * (target - atoms * z)||^2 + penalty(z)`` for each sample."""

    target: Array  # (n_samples, *shape, n_channels), zero where missing
    observed_mask: Array | None  # Shaped like `target`; None if every entry is observed.
    alpha: np.ndarray  # (n_samples,): the weight of the L1 norm
    tube_alpha: np.ndarray  # (n_samples,): the weight of the sum of the maps' L2 norms
    positive: bool
    circular: bool
    backend: Backend

    @cached_property
    def has_tube_norm(self) -> bool:
        return bool(self.tube_alpha.any())

    @cached_property
    def has_penalty(self) -> bool:
        return self.has_tube_norm or bool(self.alpha.any())

    @cached_property
    def observed_count(self) -> int:
        if self.observed_mask is None:
            return math.prod(self.target.shape)
        return int(self.backend.xp.count_nonzero(self.observed_mask))

    @property
    def dtype(self) -> np.dtype:
        """The working precision, as a NumPy dtype."""
        return get_numpy_dtype(self.target)

    def get_layout(self, atoms: np.ndarray) -> Layout:
        return get_layout(tuple(self.target.shape), atoms.shape[1:-1], self.circular)

    def create_workspace(
        self, atoms: np.ndarray, codes: Codes | None = None, n_jobs: int | None = 1
    ) -> Workspace:
        return self.backend.create_workspace(self, atoms, codes, n_jobs)

    def compute_penalty(self, l1_norm: np.ndarray, squared_map_norms: np.ndarray) -> np.ndarray:
        """Return each sample's penalty; the arguments are as in `ObjectiveTerms`."""
        return self.alpha * l1_norm + self.tube_alpha * np.sqrt(squared_map_norms).sum(axis=1)
