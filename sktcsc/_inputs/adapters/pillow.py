"""Pillow images."""

import numpy as np

from sktcsc._inputs.adapters.base import Adapter, get_dtype_limits


class PillowAdapter(Adapter):
    """An image. As a mask, it covers whole pixels."""

    def get_dtype_range(self) -> tuple[np.ndarray, np.ndarray]:
        return get_dtype_limits(np.asarray(self.container.crop((0, 0, 1, 1))).dtype)

    def read_mask(self) -> np.ndarray:
        """Select the non-transparent pixels or, if no pixel is transparent, the non-black ones."""
        image = self.container
        # Conversion to RGBA would round the small values of a 16-bit or float image to zero.
        has_high_bit_depth = image.mode.startswith(("I", "F"))
        colours = np.atleast_3d(image if has_high_bit_depth else image.convert("RGBA"))
        is_overlay = not has_high_bit_depth and colours[..., 3].min() == 0
        mask = colours[..., 3] > 0 if is_overlay else (colours[..., :3] != 0).sum(axis=-1) > 0
        if mask.all():
            raise ValueError(
                "The mask image covers every pixel, since none is black or transparent. Draw the "
                "missing regions on black, or pass an array such as "
                "np.asarray(image.convert('L')) < 255."
            )
        return mask
