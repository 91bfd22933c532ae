"""Plots of fitted models. They need Matplotlib, which the extra ``plot`` installs.

Each function takes `ax`, returns the artists that it drew, and never calls ``show``.
"""

from sktcsc.plotting._activations import plot_activations
from sktcsc.plotting._anomalies import plot_anomalies
from sktcsc.plotting._atoms import plot_atoms
from sktcsc.plotting._completion import plot_completion, plot_singular_values
from sktcsc.plotting._convergence import plot_convergence
from sktcsc.plotting._inpainting import plot_inpainting

__all__ = [
    "plot_activations",
    "plot_anomalies",
    "plot_atoms",
    "plot_completion",
    "plot_convergence",
    "plot_inpainting",
    "plot_singular_values",
]
