"""The proximal operator of the codes' penalty, on a working set."""

import numpy as np

from sktcsc._csc.backends.protocol import Workspace
from sktcsc._csc.codes import Array


class Thresholding:
    """The proximal operator of ``penalty / rho`` on the present working set of `workspace`."""

    def __init__(self, workspace: Workspace) -> None:
        self._problem = workspace.problem
        self._xp = workspace.problem.backend.xp
        self._codes = workspace.get_codes()
        self._workspace = workspace
        self._sample_index = self._codes.position // workspace.layout.sample_pixels

    def set_rho(self, rho: np.ndarray) -> None:
        self._threshold = self.repeat_per_entry(self._problem.alpha / rho)
        self._tube_threshold = (self._problem.tube_alpha / rho)[:, None]

    def apply(self, values: Array) -> Array:
        """Soft-threshold each of `values`, and then the norm of each map."""
        xp = self._xp
        clipped = xp.minimum(values, self._threshold)
        if not self._problem.positive:
            clipped = xp.maximum(clipped, -self._threshold)
        values = values - clipped
        if self._problem.has_tube_norm:
            norms = np.sqrt(self._workspace.sum_by_map(values**2))
            factors = 1 - self._tube_threshold / np.maximum(norms, self._tube_threshold)
            factors = self._problem.backend.to_device(factors.astype(self._problem.dtype))
            values *= factors[self._sample_index, self._codes.atom]
        return values

    def repeat_per_entry(self, per_sample: np.ndarray) -> Array:
        """Return each entry's value of `per_sample`, or one value that broadcasts to all."""
        like = self._codes.value
        values = self._xp.asarray(per_sample, dtype=like.dtype, device=like.device)
        return values[0] if (per_sample == per_sample[0]).all() else values[self._sample_index]
