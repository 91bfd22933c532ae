"""The mapping from rows with time labels to a regular time grid."""

from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sktcsc._inputs.time_labels import parse_times

_MAX_STEPS_PER_ROW = 100  # A longer pause than this, per row of the series, is a wrong timestamp.
_SHORTENED_PAUSE_STEPS = 8
_MAX_JITTER_RATIO = 1.6  # An interval within this factor of one time step counts as one step.


class TimeAxis:
    """Time labels in any order, and their indices on a grid of the typical time step.

    A grid step without a label is an *absent row*. If long pauses, such as the nights between
    trading days, make up most of the grid, each is shortened to 8 steps. That keeps the cost
    proportional to the number of rows, and keeps the period of sessions of equal length.

    Parameters
    ----------
    labels : narwhals Series of shape (n_rows,)
        Dates, durations or numbers.
    axis : int
        The negative index of the array axis that they label.
    """

    def __init__(self, labels: nw.Series[Any], axis: int) -> None:
        self.labels = labels
        self.axis = axis

    @cached_property
    def times(self) -> np.ndarray:
        """The labels as datetime64 (in UTC, if they have a zone), timedelta64 or numbers."""
        return parse_times(self.labels)

    @property
    def is_numeric(self) -> bool:
        """Whether `elapsed` and `step` are in the labels' own unit, as opposed to seconds."""
        return self.times.dtype.kind not in "mM"

    @cached_property
    def step(self) -> float:
        """The typical interval between consecutive rows; NaN for a single row."""
        intervals = self._intervals
        if not len(intervals):
            return np.nan
        # The lower quartile is one step even if most rows are absent or some come in a burst.
        quartile = np.quantile(intervals, 0.25, method="lower")
        is_one_step = abs(np.log(intervals / quartile)) < np.log(_MAX_JITTER_RATIO)
        return float(intervals[is_one_step].mean())

    @cached_property
    def row_indices(self) -> np.ndarray:
        """Each row's index on the grid, with shape (n_rows,)."""
        row_count = len(self.labels)
        if row_count < 2:
            return np.arange(row_count)
        step_counts = np.maximum(1, np.rint(self._intervals / self.step))
        if step_counts.max() > _MAX_STEPS_PER_ROW * row_count:
            raise ValueError(
                f"X has {row_count:,} rows, and a pause after "
                f"{self._get_sorted_label(step_counts.argmax())} of {step_counts.max():,.0f} "
                "typical time steps. Correct that timestamp, or split X there."
            )
        shortened_counts = np.minimum(step_counts, _SHORTENED_PAUSE_STEPS)
        if 2 * shortened_counts.sum() < step_counts.sum():
            step_counts = shortened_counts
        indices = np.zeros(row_count, np.intp)
        indices[self._order[1:]] = np.cumsum(step_counts)
        return indices

    @cached_property
    def elapsed(self) -> np.ndarray:
        """The time since the first row at each grid step, interpolated for absent rows."""
        sorted_indices = self.row_indices[self._order]
        grid = np.arange(sorted_indices[-1] + 1)
        return np.interp(grid, sorted_indices, self._row_times[self._order])

    def insert_absent_rows(self, values: np.ndarray) -> np.ndarray:
        """Sort `values` along the time axis, and insert NaN for absent rows."""
        shape = list(values.shape)
        shape[self.axis] = self.row_indices.max(initial=-1) + 1
        regular = np.full(shape, np.nan, values.dtype)
        regular.swapaxes(0, self.axis)[self.row_indices] = values.swapaxes(0, self.axis)
        return regular

    def select_rows(self, regular: np.ndarray) -> np.ndarray:
        """Invert `insert_absent_rows`."""
        return regular.take(self.row_indices, self.axis)

    def get_labels(self, grid_indices: np.ndarray) -> Any:
        """Return the label of the row nearest to each grid index, in the labels' own library."""
        order = self._order
        ranks = np.interp(grid_indices, self.row_indices[order], np.arange(len(order)))
        labels = self.labels[order[np.rint(ranks).astype(np.intp)]].to_native()
        return getattr(labels, "array", labels)  # pandas would align a Series by its index.

    @cached_property
    def _row_times(self) -> np.ndarray:
        elapsed = self.times - self.times.min()  # In integers: float64 rounds nanosecond times.
        return elapsed.astype(float) if self.is_numeric else elapsed / np.timedelta64(1, "s")

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(self._row_times, kind="stable")

    @cached_property
    def _intervals(self) -> np.ndarray:
        intervals = np.diff(self._row_times[self._order])
        if not intervals.all():
            raise ValueError(
                f"X has the duplicate timestamp {self._get_sorted_label(intervals.argmin())}. "
                "Aggregate or drop duplicate rows, or set a time zone. For several series, pivot "
                "to one column per sensor, or pass table.set_index([instance, time]) as X."
            )
        return intervals

    def _get_sorted_label(self, rank: Any) -> Any:
        return self.labels[int(self._order[rank])]
