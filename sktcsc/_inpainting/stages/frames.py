"""The frame stage: low-rank completion of the matrix with one frame per column.

It suits fields whose frames are combinations of a few spatial modes, under moving gaps such as
clouds.

References
----------
J. M. Beckers and M. Rixen, "EOF calculations and data filling from incomplete oceanographic
datasets", Journal of Atmospheric and Oceanic Technology 20(12), 2003.
"""

from collections.abc import Sequence

import numpy as np

from sktcsc._inpainting.masked_stack import MaskedStack
from sktcsc._inpainting.stages.base import Stage, StageContext
from sktcsc._inpainting.stages.channels import N_ITERATIONS, complete_low_rank

_MAX_FRAMES = 256  # Longer sequences are filled in equal runs, so that time is linear in them.


class FrameStage(Stage):
    name = "frames"
    default_weight = 0.5
    refines_estimate = True

    @classmethod
    def list_options(cls, context: StageContext) -> list[None]:
        *axes, n_channels = context.sample_shape
        is_field = len(axes) > 2 and n_channels == 1
        return [None] if is_field and not context.pattern.is_scattered else []

    @property
    def halo(self) -> Sequence[int]:
        return [_MAX_FRAMES, *[0] * (len(self.context.sample_shape) - 2)]

    def fill(self, stack: MaskedStack, estimate: np.ndarray, n_jobs: int | None) -> np.ndarray:
        n_runs = -(-estimate.shape[1] // _MAX_FRAMES)
        runs = (np.array_split(array, n_runs, axis=1) for array in (estimate, stack.missing_mask))
        return np.concatenate(list(map(_complete_frames, *runs)), axis=1)


def _complete_frames(estimate: np.ndarray, missing_mask: np.ndarray) -> np.ndarray:
    """Treat the frames of a stack of shape (n_samples, n_frames, *axes, 1) as channels."""
    cube, cube_mask = (
        np.moveaxis(array[..., 0], 1, -1).copy() for array in (estimate, missing_mask)
    )
    return np.moveaxis(complete_low_rank(cube, cube_mask, 0, N_ITERATIONS), -1, 1)[..., None]
