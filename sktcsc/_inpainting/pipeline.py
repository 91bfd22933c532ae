"""Running a configuration of stages, each of which moves the estimate towards its own."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sktcsc._inpainting.channel_groups import group_channels
from sktcsc._inpainting.masked_stack import MaskedStack, Preprocessor
from sktcsc._inpainting.missing_pattern import MissingPattern
from sktcsc._inpainting.stages.base import MIN_HALO, Stage, StageContext
from sktcsc._inpainting.stages.registry import STAGE_CLASSES
from sktcsc._inpainting.tiles import Box, find_tiles, has_small_samples
from sktcsc._inpainting.uncertainty import ErrorModel, estimate_std
from sktcsc._utils.stacks import is_series

_MAX_REGION_ENTRIES = 2**23
_MIN_SERIES_HALO = 2**13  # Periods and autoregressions are estimated within it.

type Pipeline = list[tuple[Stage, float]]


class Configuration(NamedTuple):
    """The stages that were selected for one missing pattern."""

    pattern: MissingPattern
    weights: dict[str, float]  # By stage name, for the stages that run.
    options: dict[str, Any]  # By stage name; the first of `Stage.list_options` if absent.
    error_model: ErrorModel | None = None  # None if the stages were not validated.


class FillResult(NamedTuple):
    """Two arrays in the shape and the units of a stack."""

    values: np.ndarray
    std: np.ndarray | None  # Zero at observed entries; None unless requested.


def build_pipeline(configuration: Configuration, context: StageContext) -> Pipeline:
    """Return the configured or required stages that apply, in order, with their weights."""
    context = context._replace(pattern=configuration.pattern)
    pipeline = []
    for stage_class in STAGE_CLASSES:
        name = stage_class.name
        if options := stage_class.list_options(context):
            stage = stage_class(context, configuration.options.get(name, options[0]))
            if weight := max(configuration.weights.get(name, 0), stage.min_weight):
                pipeline.append((stage, weight))
    return pipeline


def run_pipeline(
    pipeline: Pipeline, stack: MaskedStack, n_jobs: int | None, start: np.ndarray | None = None
) -> np.ndarray:
    """Return the standardized estimate after the last stage. `start` is in the stack's units."""
    estimate = stack.initial_estimate if start is None else np.nan_to_num(stack.standardize(start))
    for stage, weight in pipeline:
        target = run_stage(stage, stack, estimate, n_jobs)
        estimate = stack.blend_estimates(estimate, target, weight)
    return estimate


def run_stage(
    stage: Stage, stack: MaskedStack, estimate: np.ndarray, n_jobs: int | None
) -> np.ndarray:
    """Call `stage.fill`; for a wide series, on one group of channels at a time."""
    if stage.is_trained or not is_series(estimate) or has_small_samples(estimate.shape):
        return stage.fill(stack, estimate, n_jobs)
    result = estimate.copy()
    for channels in group_channels(stack.initial_estimate[0], stage.context.seed):
        group = MaskedStack(*(array.take(channels, axis=-1) for array in stack))
        if group.missing_mask.any():
            result[..., channels] = stage.fill(group, estimate.take(channels, axis=-1), n_jobs)
    return result


def fill_regions(
    pipeline: Pipeline,
    stack: np.ndarray,
    target_mask: np.ndarray,
    preprocessor: Preprocessor,
    error_model: ErrorModel,
    result: FillResult,
    n_jobs: int | None,
) -> None:
    """Run the pipeline on regions around the missing entries in `target_mask`.

    Those entries of `result` are overwritten.
    """
    is_circular = preprocessor.model.circular
    start = None
    if is_circular and len(pipeline) > 1 and not pipeline[0][0].uses_neighbors:
        # This stage needs the original indices, so it runs before the samples are wrapped.
        unwrapped = preprocessor.build_masked_stack(stack)
        start = unwrapped.restore_units(run_pipeline(pipeline[:1], unwrapped, n_jobs))
        pipeline = pipeline[1:]
    is_circular &= all(stage.can_wrap for stage, _ in pipeline)
    halo = np.full(stack.ndim - 2, _MIN_SERIES_HALO if is_series(stack) else MIN_HALO)
    for stage, _ in pipeline:
        halo = np.maximum(halo, stage.halo)
    for core, outer, inner in _find_regions(target_mask, halo, is_circular):
        region = preprocessor.build_masked_stack(np.ascontiguousarray(stack[outer]))
        estimate = run_pipeline(pipeline, region, n_jobs, None if start is None else start[outer])
        core_mask = target_mask[core]
        np.copyto(result.values[core], region.restore_units(estimate)[inner], "unsafe", core_mask)
        if result.std is not None:
            region_mask = np.zeros(estimate.shape, bool)
            region_mask[inner] = core_mask
            result.std[core][core_mask] = estimate_std(error_model, region, estimate, region_mask)


def _find_regions(
    target_mask: np.ndarray, halo: np.ndarray, is_circular: bool
) -> Iterator[tuple[Box, tuple, Box]]:
    """Yield the index of each core, that of the region around it, and the core's in the region.

    If `is_circular`, a halo that crosses an edge wraps around, by up to half of the axis.
    """
    n_samples, *shape, n_channels = target_mask.shape
    everything = slice(None)
    margins = np.minimum(halo, np.array(shape) // 2)
    for tile in find_tiles(target_mask, halo.tolist(), _MAX_REGION_ENTRIES):
        if not is_circular:
            yield (everything, *tile.core), (everything, *tile.outer), (everything, *tile.inner)
            continue
        indices = [
            np.arange(span.start - margin, span.stop + margin) % size
            for span, margin, size in zip(tile.core, margins, shape)
        ]
        inner = [slice(margin, len(axis) - margin) for margin, axis in zip(margins, indices)]
        # Wrapping can make small samples large, and large ones are filled one by one.
        step = n_samples if has_small_samples((1, *map(len, indices), n_channels)) else 1
        for start in range(0, n_samples, step):
            samples = slice(start, start + step)
            yield (samples, *tile.core), (samples, *np.ix_(*indices)), (everything, *inner)
