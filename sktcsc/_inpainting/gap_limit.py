"""The `max_gap` parameter, which leaves long gaps along the time axis missing."""

from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np

from sktcsc._inpainting.missing_pattern import find_nearest_observed
from sktcsc._inputs.time_axis import TimeAxis
from sktcsc._utils.checks import check_number


class GapLimit(NamedTuple):
    length: float
    is_duration: bool  # If so, `length` is in seconds, and otherwise in steps.

    def check_time_axis(self, time_axis: TimeAxis | None, n_axes: int) -> None:
        """Raise unless the limit applies to samples with `n_axes` convolution axes."""
        if self.is_duration and (time_axis is None or time_axis.is_numeric):
            raise ValueError(
                "max_gap is a duration, but X has no dates or durations as time labels. Give X "
                "such an index, or give max_gap in steps."
            )
        if time_axis is None and n_axes > 1:
            raise ValueError(
                "max_gap applies along time, but X holds images without a time axis. Pass "
                "series, or a DataArray whose first dimension is time."
            )

    def find_long_gaps(self, missing_mask: np.ndarray, time_axis: TimeAxis | None) -> np.ndarray:
        """Return the entries in gaps over the limit, for a mask (n_samples, n_steps, ...).

        As in xarray, a gap's length is the distance between the observed entries on either side.
        At an end of the series, the first or last step stands in for the absent one.
        """
        self.check_time_axis(time_axis, missing_mask.ndim - 2)
        n_steps = missing_mask.shape[1]
        times = np.arange(n_steps, dtype=float)
        if time_axis is not None and n_steps > 1:
            elapsed = time_axis.elapsed
            steps = np.maximum(1, np.rint(np.diff(elapsed) / time_axis.step))
            times = elapsed if self.is_duration else np.r_[0, steps.cumsum()]
        start, stop = (
            times.take(indices, mode="clip") for indices in find_nearest_observed(missing_mask, 1)
        )
        return missing_mask & (stop - start > self.length * (1 + np.finfo(np.float32).eps))


def parse_max_gap(max_gap: Any) -> GapLimit | None:
    """Validate the parameter."""
    if max_gap is None or (isinstance(max_gap, float) and max_gap == np.inf):
        return None
    if isinstance(max_gap, str):
        import pandas as pd

        if not any(map(str.isalpha, max_gap)) and ":" not in max_gap:  # pandas assumes nanoseconds.
            raise ValueError(
                f"max_gap={max_gap!r} has no unit. Pass a number of steps, or a duration such as "
                "'3h'."
            )
        try:
            max_gap = pd.Timedelta(max_gap)
        except ValueError as error:
            raise ValueError(f"max_gap={max_gap!r} is no duration such as '3h': {error}") from None
    if isinstance(max_gap, np.timedelta64):
        limit = GapLimit(max_gap / np.timedelta64(1, "s"), True)
    elif isinstance(max_gap, timedelta):
        limit = GapLimit(max_gap.total_seconds(), True)
    else:
        limit = GapLimit(max_gap, False)
    check_number("max_gap, in steps or as a duration,", limit.length)
    return limit
