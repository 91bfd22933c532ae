"""The sparse stage: convolutional sparse coding with the learned atoms, under the mask (Eq. 11).

References
----------
A. Bibi and B. Ghanem, "High order tensor formulation for convolutional sparse coding", ICCV, 2017.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from sktcsc._csc.model import CodingReport, Model, reconstruct_stack
from sktcsc._inpainting.masked_stack import MaskedStack
from sktcsc._inpainting.stages.base import MIN_WEIGHT, Stage, StageContext
from sktcsc._utils.stacks import broadcast_per_item, compute_squared_norms


@dataclass(frozen=True)
class SparseCoder:
    """The model of the sparse stage. It collects a report of each coding problem that it solves."""

    model: Model
    atoms: np.ndarray
    channel_scale: np.ndarray  # Channels are coded in these units, so that none dominates.
    has_user_atoms: bool = False
    is_required: bool = False  # Whether the user set a parameter that only this stage reads.
    reports: list[CodingReport] = field(default_factory=list)

    def reconstruct_stack(self, stack: np.ndarray, n_jobs: int | None) -> np.ndarray:
        """Return the model's value for every entry of a stack in which NaN is missing."""
        atoms = rescale_atoms(self.atoms, 1 / self.channel_scale)
        estimate, report = reconstruct_stack(self.model, atoms, stack / self.channel_scale, n_jobs)
        self.reports.append(report)
        return estimate * self.channel_scale

    def merge_reports(self) -> CodingReport:
        return reduce(CodingReport.merge, self.reports, CodingReport())


class SparseStage(Stage):
    """The sparse solution."""

    name = "sparse"
    is_trained = True

    @classmethod
    def list_options(cls, context: StageContext) -> list[None]:
        coder = context.models[cls.name]
        # No atom reaches the middle of a wider missing region, so validation would only take time.
        is_wide = np.all(context.pattern.widths > 2 * np.array(coder.atoms.shape[1:-1]))
        return [] if is_wide and not (coder.is_required or coder.has_user_atoms) else [None]

    @property
    def coder(self) -> SparseCoder:
        return self.context.models[self.name]

    @property
    def halo(self) -> Sequence[int]:
        return self.coder.atoms.shape[1:-1]

    @property
    def min_gain(self) -> float:
        # Atoms from `dict_init` may have been fitted to the held-out entries.
        return 0.4 if self.coder.has_user_atoms else super().min_gain

    @property
    def min_weight(self) -> float:
        return MIN_WEIGHT * self.coder.is_required

    def fill(self, stack: MaskedStack, estimate: np.ndarray, n_jobs: int | None) -> np.ndarray:
        values = np.where(stack.missing_mask, np.nan, stack.values)
        return stack.standardize(self.coder.reconstruct_stack(values, n_jobs))


def rescale_atoms(atoms: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Return atoms of the same norms, for samples whose channels are multiplied by `factors`."""
    scaled = atoms * factors
    squared_norms = compute_squared_norms(scaled)
    ratios = np.ones(len(atoms))
    np.divide(compute_squared_norms(atoms), squared_norms, out=ratios, where=squared_norms > 0)
    return (scaled * broadcast_per_item(np.sqrt(ratios), scaled)).astype(atoms.dtype)
