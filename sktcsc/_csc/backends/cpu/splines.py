"""The kernel for the background's B-splines."""

import numpy as np

from sktcsc._utils.jit import jit_kernel


@jit_kernel
def apply_spline_basis(
    pixels: np.ndarray, knots: np.ndarray, knot_spacing: float, adjoint: bool
) -> None:
    """See `Backend.apply_spline_basis`. As a sparse matrix, the basis would exceed the sample."""
    pixel_count = pixels.shape[1]
    knot_count = knots.shape[1]
    real = pixels.dtype.type
    for row in range(len(pixels)):
        for i in range(pixel_count):
            coordinate = (i - (pixel_count - 1) / 2) / knot_spacing + knot_count / 2 - 1
            j = min(int(coordinate), knot_count - 3)
            left_weight = real((1 + j - coordinate) ** 2 / 2)
            right_weight = real((coordinate - j) ** 2 / 2)
            middle_weight = real(1) - left_weight - right_weight
            pixel = pixels[row, i]
            left = knots[row, j]
            middle = knots[row, j + 1]
            right = knots[row, j + 2]
            if adjoint:
                for k in range(len(pixel)):
                    left[k] += left_weight * pixel[k]
                    middle[k] += middle_weight * pixel[k]
                    right[k] += right_weight * pixel[k]
            else:
                for k in range(len(pixel)):
                    pixel[k] = (
                        left_weight * left[k] + middle_weight * middle[k] + right_weight * right[k]
                    )
