"""Application of a separate mask to samples."""

from typing import Any

import numpy as np

from sktcsc._inputs.adapters import Adapter, ReadOptions, create_adapter
from sktcsc._inputs.arrays import is_list_of_samples, is_pil_image
from sktcsc._inputs.axes import MAX_COLOURS, Shape

_STORED_LAYOUT = ReadOptions(channel_axis=None)  # A DataArray's dimensions are not stacked.


def mask_missing(X: Any, missing: Any) -> Any:
    """Mark entries as missing, by setting them to NaN in a float copy.

    Parameters
    ----------
    X : array-like, table or image, or list of them
        One sample or several, of any numeric dtype.
    missing : array-like, table or image, or list of them
        True, or any non-zero number, where an entry is missing. It has the shape of `X`, or
        lacks the channel axis, the sample axis or both. A list of samples takes one mask for
        all, or one per sample. If a mask broadcasts in several ways, give it axes of length 1.
        A labelled mask is aligned by its labels. A Pillow image masks whole pixels: those that
        are not transparent or, if all are opaque, those that are not black.

    Returns
    -------
    masked : ndarray, table, DataArray or Dataset, or list of them
        Like `X`, with its labels. float32 stays float32, and other dtypes become float64. In polars
        and Arrow tables, missing entries are null.

    Examples
    --------
    >>> import numpy as np
    >>> from sktcsc import mask_missing
    >>> image = np.full((2, 4, 3), 9, dtype=np.uint8)
    >>> mask_missing(image, np.eye(2, 4))[..., 0]
    array([[nan,  9.,  9.,  9.],
           [ 9., nan,  9.,  9.]])
    """
    if is_list_of_samples(X):
        masks = missing if _has_mask_per_sample(missing, X) else [missing] * len(X)
        if len(masks) != len(X):
            raise ValueError(f"There are {len(X)} samples but {len(masks)} masks.")
        return [mask_missing(sample, mask) for sample, mask in zip(X, masks)]
    adapter = create_adapter(X, "X", _STORED_LAYOUT)
    values = adapter.read_values()
    mask = _broadcast_mask(_read_mask(missing, adapter), values.shape)
    return adapter.wrap_values(np.where(mask, np.nan, values))


def _read_mask(missing: Any, target: Adapter) -> np.ndarray:
    if isinstance(missing, list | tuple) and any(map(is_pil_image, missing)):
        return np.stack([_read_mask(image, target) for image in missing])
    return target.align_mask(create_adapter(missing, "The mask", _STORED_LAYOUT))


def _broadcast_mask(mask: np.ndarray, shape: Shape) -> np.ndarray:
    candidates = _find_broadcast_shapes(mask.shape, shape)
    if not candidates:
        raise ValueError(
            f"A mask of shape {mask.shape} does not fit X of shape {shape}. It must have the "
            "shape of X, or lack only the channel axis, the sample axis or both. Give it length 1 "
            "along any other axis that it spans, as in mask[:, None, None] for frames."
        )
    spans_colours = candidates[0][-1] == 1 and shape[-1] <= MAX_COLOURS
    if len(set(candidates)) > 1 and not spans_colours:
        raise ValueError(
            f"A mask of shape {mask.shape} fits X of shape {shape} in several ways. "
            f"Reshape it to one of {sorted(set(candidates))}."
        )
    return mask.reshape(candidates[0])


def _has_mask_per_sample(missing: Any, samples: Any) -> bool:
    if is_list_of_samples(missing):
        return True
    if is_pil_image(missing) or create_adapter(missing).is_sample:
        return False
    shape = np.shape(missing)
    return shape[:1] == (len(samples),) and not _find_broadcast_shapes(shape, np.shape(samples[0]))


def _find_broadcast_shapes(mask_shape: Shape, shape: Shape) -> list[Shape]:
    """Return the reshapes of a mask that broadcast over the sample and channel axes of `shape`."""
    if len(mask_shape) == len(shape):
        is_compatible = all(length in (1, size) for length, size in zip(mask_shape, shape))
        return [mask_shape] if is_compatible else []
    has_channel_axis = len(mask_shape) == len(shape) - 1 and mask_shape[-1:] == (1,)
    if has_channel_axis and _find_broadcast_shapes(mask_shape, shape[1:]):
        return [(1, *mask_shape)]
    last_axis = len(shape) - 1
    candidates = []
    for omitted_axes in [(last_axis,), (0,), (0, last_axis), (1,), (0, 1)]:
        remaining = tuple(size for axis, size in enumerate(shape) if axis not in omitted_axes)
        if mask_shape and remaining == mask_shape:
            candidates.append(
                tuple(1 if axis in omitted_axes else size for axis, size in enumerate(shape))
            )
    return candidates
