"""The patch-group stage: non-local low-rank regularization.

A group is a matrix with one patch per row, and its penalty is the sum of the logarithms of its
singular values. Iteratively reweighted least squares minimizes the sum over all groups, so a small
matrix inversion replaces each singular value decomposition. The threshold below which a singular
value is treated as zero decreases from round to round.

References
----------
S. Gu, Q. Xie, D. Meng, W. Zuo, X. Feng and L. Zhang, "Weighted nuclear norm minimization and its
applications to low level vision", International Journal of Computer Vision 121, 2017.
J. Zhang, D. Zhao and W. Gao, "Group-based sparse representation for image restoration", IEEE
Transactions on Image Processing 23(8), 2014.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from sktcsc._inpainting.masked_stack import MaskedStack
from sktcsc._inpainting.missing_pattern import MAX_WIDTH, MissingPattern
from sktcsc._inpainting.stages.base import Stage, StageContext
from sktcsc._inpainting.stages.cosine import MANY_CHANNELS
from sktcsc._inpainting.stages.grouping import (
    PatchGrouping,
    SearchGeometry,
    Shape,
    convert_to_planes,
    count_guide_planes,
    mix_channels,
    view_by_sample,
)
from sktcsc._inpainting.tiles import Box, find_tiles, has_small_samples, map_tiles
from sktcsc._statistics.principal_axes import compute_principal_axes
from sktcsc._utils.conjugate_gradient import solve_conjugate_gradient
from sktcsc._utils.stacks import broadcast_per_item, is_series
from sktcsc._utils.vectors import LANES

# Tuned on natural images, textures, videos and sensor series.
_GROUP_SIZE = 32
_MIN_STRIDE = 7  # Between reference patches.
_ROUNDS_PER_MATCH = 3
_THRESHOLD_RANGE = (0.5, 0.05)  # In standard deviations of the sample.
_MIN_TEXTURE_ROUGHNESS = 0.17  # The standard deviation of second differences, in the same unit.
# The penalty on a fully missing candidate, in squared thresholds. Without it, the patches inside a
# hole match only each other.
_MISSING_PENALTY = 4
# The ridge and the exponent that flatten the channel variances. Unflattened, fills lose saturation.
_IMAGE_CHANNEL_SHRINKAGE = (0.3, 0.8)
_SERIES_CHANNEL_SHRINKAGE = (0.01, 0.65)
_EXPLAINED_VARIANCE = 0.95  # Of adjacent pixels' differences, by the channel axes that are filled.


class PatchGroupStage(Stage):
    """The option is the patch shape."""

    name = "patch_groups"
    default_weight = 0.7
    refines_estimate = True

    @classmethod
    def list_options(cls, context: StageContext) -> list[Shape]:
        *axes, n_channels = context.sample_shape
        # On a spectral cube, groups take most of the time for 0.2 dB beyond the channel stage.
        if context.pattern.is_per_channel and len(axes) > 1 and n_channels > MANY_CHANNELS:
            return []
        return _list_patch_shapes(context.pattern)

    @property
    def halo(self) -> list[int]:
        return _choose_geometry(self.option).halo

    def fill(self, stack: MaskedStack, estimate: np.ndarray, n_jobs: int | None) -> np.ndarray:
        pattern = self.context.pattern
        thresholds = _schedule_thresholds(pattern, self.option, estimate.shape[-1])
        # Between scattered pixels, `estimate` is accurate enough on the low-variance channel axes.
        reduces_channels = pattern.is_scattered and not (
            pattern.is_per_channel or has_small_samples(estimate.shape)
        )
        refine = partial(
            _fill_stack,
            patch_shape=self.option,
            thresholds=thresholds,
            is_scattered=pattern.is_scattered,
            is_per_channel=pattern.is_per_channel,
        )

        def fill_tile(box: Box) -> np.ndarray:
            tile = estimate[:, *box]
            missing_mask = stack.missing_mask[:, *box]
            if not reduces_channels:
                return refine(tile, missing_mask)
            axes = _select_channel_axes(tile)
            components = tile @ axes
            filled = refine(components, missing_mask[..., :1].repeat(axes.shape[-1], -1))
            return tile + (filled - components) @ axes.T

        return map_tiles(fill_tile, find_tiles(stack.missing_mask, self.halo), estimate, n_jobs)


def refine_mosaic(images: np.ndarray, missing_mask: np.ndarray) -> np.ndarray:
    """Run a single round on standardized images, whose demosaicing is already accurate."""
    _, final = _THRESHOLD_RANGE
    return _fill_stack(
        images,
        missing_mask,
        patch_shape=(LANES // 2, LANES),
        thresholds=[1.5 * final],
        is_scattered=False,
        is_per_channel=True,
    )


def _list_patch_shapes(pattern: MissingPattern) -> list[Shape]:
    """Return the candidate patch shapes. A patch must be about as wide as a missing region."""
    n_axes = len(pattern.widths)
    width = min(pattern.widths[-2:])
    if n_axes == 1:
        return [(2 * LANES,), (min(_round_to_lanes(max(4 * width, 48)), MAX_WIDTH),)]
    side = _round_to_lanes(0.7 * width)
    max_side = 40
    if n_axes == 2:
        is_dense = pattern.is_scattered and pattern.fraction < 0.65
        return [(6, LANES) if is_dense else (min(side, max_side),) * 2]
    # Single-frame patches track motion, but only multi-frame patches span a missing frame.
    single_frame_shape = (*[1] * (n_axes - 2), side, side)
    multi_frame_shape = (*[1] * (n_axes - 3), LANES // 2, LANES // 2, LANES)
    return [multi_frame_shape] if side > max_side else [single_frame_shape, multi_frame_shape]


def _choose_geometry(patch_shape: Shape) -> SearchGeometry:
    """Return the reference stride and the search window for patches of `patch_shape`."""
    side = patch_shape[-1]
    stride = max(_MIN_STRIDE, side // 2)
    strides = [min(stride, width) for width in patch_shape]
    if len(patch_shape) == 1:
        window_shape = [4096]
    elif len(patch_shape) == 2:
        window_shape = [4 * side] * 2
    elif patch_shape[-3] > 1:
        window_shape = [2 * width if width > 1 else 1 for width in patch_shape]
    else:  # A group follows a patch through many frames, so few frames need references.
        strides[-3] = _MIN_STRIDE
        # Under a wide hole that does not move, only a displaced patch is observed.
        span = (9, 2 * side, 2 * side) if side > LANES else (50, side // 2, side // 2)
        window_shape = [*patch_shape[:-3], *span]
    return SearchGeometry(patch_shape, tuple(strides), tuple(window_shape))


def _select_channel_axes(tile: np.ndarray) -> np.ndarray:
    """Return, as columns, the fewest principal axes that reach `_EXPLAINED_VARIANCE`."""
    [sums_of_squares], [axes] = compute_principal_axes(tile)
    cumulative = sums_of_squares.cumsum()
    return axes[:, : 1 + np.argmax(cumulative >= _EXPLAINED_VARIANCE * cumulative[-1])]


def _round_to_lanes(width: float) -> int:
    return math.ceil(width / LANES) * LANES


def _schedule_thresholds(
    pattern: MissingPattern, patch_shape: Shape, n_channels: int
) -> list[float]:
    """Return the threshold of each round, in standard deviations of the sample."""
    initial, final = _THRESHOLD_RANGE
    if len(patch_shape) > 1 and patch_shape[-1] > LANES and not pattern.is_per_channel:
        initial /= 2  # A higher threshold would erase what kriging found in a wide hole.
    # Scattered gaps converge more slowly if few entries are observed, or in a grayscale image.
    is_grayscale = pattern.is_scattered and n_channels == 1 and len(patch_shape) > 1
    n_matches = max(4, int(8 * pattern.fraction)) + 2 * is_grayscale
    return np.geomspace(initial, final, n_matches * _ROUNDS_PER_MATCH).tolist()


def _compute_threshold_scale(stack: np.ndarray) -> np.ndarray:
    """Return a factor below 1 for each smooth sample, whose fill the thresholds would erase."""
    roughness = np.diff(stack, 2, axis=-2).reshape(len(stack), -1).std(axis=1)
    scale = np.clip(roughness / _MIN_TEXTURE_ROUGHNESS, 1e-3, 1)
    return broadcast_per_item(scale, stack)


def _fill_stack(
    start: np.ndarray,
    missing_mask: np.ndarray,
    patch_shape: Shape,
    thresholds: list[float],
    is_scattered: bool,
    is_per_channel: bool,
) -> np.ndarray:
    """Run one round per threshold on the missing entries of `start`.

    `start` is standardized, and has shape (n_samples, *axes, n_channels).
    """
    grouping = PatchGrouping(start.shape[:-1], _choose_geometry(patch_shape), _GROUP_SIZE)
    if not grouping.group_size:
        return start
    scale = 1 if is_scattered else _compute_threshold_scale(start)
    missing_penalty = 0 if is_scattered else _MISSING_PENALTY
    n_steps = 3 if is_scattered and not is_per_channel else 4
    planes = convert_to_planes(start / scale)
    mask = convert_to_planes(missing_mask)
    pixel_mask = mask.mean(axis=0)
    missing_fraction = grouping.average_patches(pixel_mask)
    _, axes = compute_principal_axes(start, differentiate=False)
    guide_axes = axes.mT[:, : count_guide_planes(planes)]
    for round_index, threshold in enumerate(thresholds):
        if round_index % _ROUNDS_PER_MATCH == 0:
            grouping.match_patches(
                mix_channels(guide_axes, planes),
                grid_index=round_index // _ROUNDS_PER_MATCH,
                reference_mask=missing_fraction > np.finfo(np.float32).eps,
                pixel_weights=1 - pixel_mask,
                penalty=missing_penalty * threshold**2 * len(planes) * missing_fraction,
            )
            # The channel covariance needs the gradient at observed entries too.
            grouping.restrict_output(np.ones_like(mask) if is_per_channel else mask)
        grouping.fit_weights(planes, threshold)
        planes = _minimize_penalty(grouping, planes, mask, is_per_channel, n_steps)
    return scale * np.moveaxis(planes, 0, -1)


def _minimize_penalty(
    grouping: PatchGrouping,
    planes: np.ndarray,
    mask: np.ndarray,
    is_per_channel: bool,
    n_steps: int,
) -> np.ndarray:
    """Reduce the groups' quadratic penalty over the entries of `planes` where `mask` is 1.

    Both arrays have shape (n_channels, n_samples, *axes). If the mask differs between channels,
    they are weighted by a power of the inverse covariance of their low-rank residuals. Otherwise
    the minimum does not depend on such weights.
    """
    gradient = grouping.apply_weights(planes)
    apply_precision: Callable[[np.ndarray], np.ndarray] = np.ascontiguousarray
    apply_covariance = apply_precision
    if is_per_channel:
        covariance = view_by_sample(planes) @ view_by_sample(gradient).mT
        variances, axes = np.linalg.eigh(covariance)
        variances = abs(variances[:, None]) + np.finfo(np.float32).tiny
        variances /= variances.mean(axis=-1, keepdims=True)
        ridge, exponent = (
            _SERIES_CHANNEL_SHRINKAGE if is_series(planes) else _IMAGE_CHANNEL_SHRINKAGE
        )
        variances = (variances + ridge) ** exponent
        apply_precision = partial(mix_channels, axes / variances @ axes.mT)
        apply_covariance = partial(mix_channels, axes * variances @ axes.mT)
    # The lower bound keeps a pixel that few patches constrain from taking a large step.
    inverse_diagonal = mask / np.maximum(grouping.compute_coverage(weighted=True), 1)

    # The solver expects the sample axis first.
    def apply_hessian(direction: np.ndarray) -> np.ndarray:
        product = apply_precision(grouping.apply_weights(direction.swapaxes(0, 1), is_masked=True))
        return (mask * product).swapaxes(0, 1)

    def precondition(residual: np.ndarray) -> np.ndarray:
        product = apply_covariance(residual.swapaxes(0, 1))
        return (inverse_diagonal * product).swapaxes(0, 1)

    target = (mask * apply_precision(gradient)).swapaxes(0, 1)
    step = solve_conjugate_gradient(apply_hessian, precondition, target, 0, n_steps)
    return planes - step.swapaxes(0, 1)
