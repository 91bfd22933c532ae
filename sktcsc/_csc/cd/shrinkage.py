"""Keeping the noise of the training samples out of the atoms.

An atom is a weighted mean of the patches under its codes, so the noise variance of its entries is
that of the residual divided by the codes' sum of squares. Steps aim at a Wiener-filtered atom, in
which regions and channel mixtures that are no stronger than that noise are attenuated.

References
----------
M. K. Mihcak, I. Kozintsev, K. Ramchandran and P. Moulin, "Low-complexity image denoising based on
statistical modeling of wavelet coefficients", IEEE Signal Processing Letters 6(12), 1999.
"""

import numpy as np
from scipy.ndimage import uniform_filter

from sktcsc._csc.atoms import unfold_atoms
from sktcsc._utils.stacks import broadcast_per_item


class WienerFilter:
    """The filter for atoms near `estimates`, whose entries have one noise variance per atom."""

    def __init__(self, estimates: np.ndarray, noise_variances: np.ndarray) -> None:
        matrices = unfold_atoms(estimates)
        self.channel_basis = np.linalg.svd(matrices, full_matrices=False)[2]
        coefficients = (matrices @ self.channel_basis.mT).reshape(*estimates.shape[:-1], -1)
        local_power = uniform_filter(coefficients**2, 3, axes=range(1, coefficients.ndim - 1))
        signal_power = unfold_atoms(abs(local_power))
        noise_power = broadcast_per_item(noise_variances, signal_power)
        self.noise_fraction = noise_power / (signal_power + noise_power + 1e-300)

    def filter_step(self, atoms: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Return the step from `atoms` to the filtered ``atoms + step``."""
        change = -self.noise_fraction * (unfold_atoms(atoms + step) @ self.channel_basis.mT)
        return step + (change @ self.channel_basis).reshape(step.shape)
