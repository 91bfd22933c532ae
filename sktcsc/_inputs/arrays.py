"""Conversion of one array-like to floats, with NaN for missing entries."""

import re
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from array_api_compat import is_array_api_obj, is_dask_array

from sktcsc._utils.devices import to_numpy

# Pillow's modes whose channels are not RGB intensities.
_NON_RGB_MODES = ("P", "PA", "CMYK", "YCbCr", "HSV")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_COMMA_NUMBER = re.compile(r"[-+]?[0-9][0-9.]*,[0-9][0-9,.]*([eE][-+]?[0-9]+)?")


def to_float_array(array: Any, name: str = "X") -> np.ndarray:
    """Convert `array` to native-endian floats, and copy it only if necessary.

    Parameters
    ----------
    array : array-like, Pillow image, or nested lists of them
        Masked entries, None and ``pd.NA`` become NaN.
    name : str, default="X"
        What error messages call `array`.

    Returns
    -------
    values : ndarray
        float32 for float32 input, and otherwise float64.
    """
    if isinstance(array, list | tuple) and array and _has_axes(array[0]):
        items = [to_float_array(item, name) for item in array]
        if len(shapes := {item.shape for item in items}) > 1:
            raise ValueError(f"{name} has items of different shapes: {sorted(shapes)[:3]}.")
        return np.stack(items)
    if is_pil_image(array) and array.mode in _NON_RGB_MODES:
        array = array.convert("RGBA" if array.has_transparency_data else "RGB")
    elif is_dask_array(array):
        array = array.compute()  # np.asanyarray would drop its mask.
    elif is_array_api_obj(array) and hasattr(array, "__dlpack__"):
        array = to_numpy(array)
    masked = np.asanyarray(None if isinstance(array, Mapping) else array)
    values = np.asarray(masked)
    if values.ndim == 0 and values.dtype.kind not in "biufc":
        raise TypeError(
            f"{name} must be an array; got {type(array).__name__}. Pass its values, as in "
            "Image.open(path), hdu.data, image.get_fdata(), dataset[name], query.collect() or "
            "list(generator)."
        )
    values = _cast_to_float(values, name)
    return np.where(np.ma.getmask(masked), np.nan, values) if np.ma.is_masked(masked) else values


def is_pil_image(item: Any) -> bool:
    return hasattr(item, "getbands")


def is_xarray_object(item: Any) -> bool:
    return hasattr(type(item), "coords") and hasattr(type(item), "get_index")


def describe_text(values: np.ndarray) -> str:
    """Return the end of an error message about text in `values`: an example and a remedy."""
    texts = [str(value).strip() for value in values.flat if isinstance(value, str)]
    for text in texts:
        if _COMMA_NUMBER.fullmatch(text):
            return (
                f"such as {text!r}, which has a decimal comma or a thousands separator. Read the "
                "file with decimal=',' or thousands=',' in pandas, or decimal_comma=True in polars."
            )
    is_number = [bool(_NUMBER.fullmatch(text)) for text in texts]
    if any(is_number) and not all(is_number):
        return (
            f"such as {texts[is_number.index(False)]!r} among numbers. If that marks missing "
            "entries, read the file with na_values in pandas, or null_values in polars. "
            "Otherwise convert it to a number."
        )
    example = values.item(0) if values.size and not texts else next(iter(texts), "")
    return f"such as {example!r}. Drop it, make it the index, or convert it to numbers or dates."


def is_list_of_samples(X: Any) -> bool:
    """Return whether `X` is a list of containers. Nested lists of numbers are one array."""
    builtin_types = list | tuple | int | float | np.number
    return isinstance(X, list | tuple) and not all(isinstance(item, builtin_types) for item in X)


def _cast_to_float(values: np.ndarray, name: str) -> np.ndarray:
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported; pass real and imaginary parts as channels.")
    if values.dtype.kind in "UT":
        raise ValueError(f"{name} holds text, {describe_text(values)}")
    if values.dtype.kind not in "biufO":
        raise ValueError(f"{name} must hold real numbers, not text or dates; got {values.dtype}.")
    if values.dtype == object:
        values = np.where(_find_null_objects(values).astype(bool), np.nan, values)
    is_float32 = values.dtype.kind == "f" and values.dtype.itemsize == 4
    try:
        return values.astype(np.float32 if is_float32 else np.float64, copy=False)
    except (TypeError, ValueError) as error:
        if any(isinstance(value, str) for value in values.flat):
            raise ValueError(f"{name} holds text, {describe_text(values)}") from None
        raise type(error)(f"{name} must hold real numbers, not objects: {error}") from None


def _has_axes(item: Any) -> bool:
    return is_pil_image(item) or isinstance(item, list | tuple) or bool(getattr(item, "shape", ()))


def _is_null_object(value: Any) -> bool:
    """Detect ``pd.NA`` and ``np.ma.masked``, whose comparisons return the object itself."""
    # Comparing a NaN would set the floating-point flag that NumPy reports as a RuntimeWarning.
    return not isinstance(value, Real | np.bool_) and (value == value) is value


_find_null_objects = np.frompyfunc(_is_null_object, 1, 1)
