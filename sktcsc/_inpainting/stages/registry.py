"""The stages, in the order in which they run."""

from sktcsc._inpainting.stages.autoregressive import AutoregressiveStage
from sktcsc._inpainting.stages.base import Stage
from sktcsc._inpainting.stages.channels import ChannelStage
from sktcsc._inpainting.stages.columns import ColumnStage
from sktcsc._inpainting.stages.cosine import CosineStage
from sktcsc._inpainting.stages.frames import FrameStage
from sktcsc._inpainting.stages.kriging import KrigingStage
from sktcsc._inpainting.stages.mosaic import MosaicStage
from sktcsc._inpainting.stages.patch_groups import PatchGroupStage
from sktcsc._inpainting.stages.sparse import SparseStage

STAGE_CLASSES: tuple[type[Stage], ...] = (
    MosaicStage,
    ColumnStage,
    ChannelStage,
    CosineStage,
    KrigingStage,
    FrameStage,
    PatchGroupStage,
    AutoregressiveStage,
    SparseStage,
)

# Applies to every sample and needs no fitted model.
FALLBACK_STAGE = CosineStage
