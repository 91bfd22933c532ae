"""Embedding a stack in a periodic domain, on which the DFT diagonalizes the convolution."""

from dataclasses import replace

import numpy as np
from array_api_compat import array_namespace
from scipy.fft import next_fast_len

from sktcsc._csc.codes import Array, Codes
from sktcsc._csc.problem import Problem
from sktcsc._utils.devices import to_numpy


class Canvas:
    """A circular problem that is equivalent to `problem`.

    Under open boundaries, the samples are padded with missing entries, so that no atom wraps around
    from one edge to the other. A code has the same coordinates on both grids.

    Attributes
    ----------
    problem : Problem
        The circular problem, without its mask: kernels must also synthesize the missing entries.
        ADMM overwrites those entries of its target.
    observed_mask : bool array shaped like ``problem.target``, or None if no entry is missing
    is_masked : bool ndarray of shape (n_samples,)
        Which samples have missing entries on the canvas.
    """

    def __init__(self, problem: Problem, atoms: np.ndarray) -> None:
        xp = problem.backend.xp
        self._original_layout = problem.get_layout(atoms)
        target = problem.target
        mask = problem.observed_mask
        if not problem.circular:
            target = self._pad(target)
            mask = self._pad(xp.ones_like(problem.target, dtype=xp.bool) if mask is None else mask)
        elif mask is not None:
            target = xp.asarray(target, copy=True)
        self.problem = replace(problem, target=target, observed_mask=None, circular=True)
        self.layout = self.problem.get_layout(atoms)
        self.observed_mask = mask
        self.is_masked = np.zeros(len(target), bool)
        if mask is not None:
            self.is_masked = ~to_numpy(xp.all(xp.reshape(mask, (len(mask), -1)), axis=1))

    def apply_mask(self, stack: Array) -> Array:
        return stack if self.observed_mask is None else stack * self.observed_mask

    def embed_codes(self, codes: Codes) -> Codes:
        """Return codes of the original problem as codes on the canvas, in the backend's order."""
        sample, coords = self._original_layout.unravel_positions(codes.position)
        codes = self.layout.build_codes(sample, (codes.atom, *coords), codes.value)
        return self.problem.backend.sort_codes(self.layout, codes)

    def extract_codes(self, codes: Codes) -> Codes:
        """Return the non-zero `codes` as codes of the original problem, in the backend's order."""
        codes = codes.drop_zeros()
        layout = self._original_layout
        if layout.circular:
            return codes
        sample, coords = self.layout.unravel_positions(codes.position)
        for coord, size in zip(coords, layout.grid_shape):  # Other codes cover only padding.
            codes = codes._replace(value=codes.value * (coord < size))
        codes = layout.build_codes(sample, (codes.atom, *coords), codes.value).drop_zeros()
        return self.problem.backend.sort_codes(layout, codes)

    def _pad(self, stack: Array) -> Array:
        layout = self._original_layout
        shape = (next_fast_len(size, real=True) for size in layout.grid_shape)
        padded = array_namespace(stack).zeros(
            (layout.n_samples, *shape, layout.n_channels), dtype=stack.dtype, device=stack.device
        )
        padded[:, *map(slice, layout.margin, layout.grid_shape)] = stack
        return padded
