"""Events as arrays, and as the columns that `find_events` returns."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from sktcsc._inputs.samples import Samples


class Events(NamedTuple):
    """The events of `n_samples` consecutive samples, ordered by sample and then by coordinates."""

    n_samples: int
    sample: np.ndarray  # (n_events,)
    atom: np.ndarray  # (n_events,)
    coordinates: np.ndarray  # (n_events, n_axes): of the atom's peak
    amplitude: np.ndarray  # (n_events,)

    @classmethod
    def concatenate(cls, batches: Iterable["Events"]) -> "Events":
        """Join the events of consecutive batches of samples, and renumber the samples."""
        sample_counts, sample_indices, *columns = zip(*batches)
        offsets = np.cumsum([0, *sample_counts])
        sample = np.concatenate([offset + index for offset, index in zip(offsets, sample_indices)])
        return cls(int(offsets[-1]), sample, *map(np.concatenate, columns))


def build_event_columns(
    events: Events, samples: Samples, sampling_rate: float | None
) -> dict[str, Any]:
    """Return the result of `find_events`."""
    columns = {"sample": events.sample, "atom": events.atom}
    for axis, coordinates in enumerate(events.coordinates.T):
        columns[f"axis_{axis}"] = np.ascontiguousarray(coordinates)
    columns["amplitude"] = events.amplitude
    if sampling_rate is not None:
        return columns | {"time": columns["axis_0"] / sampling_rate}

    times = []
    boundaries = events.sample.searchsorted(np.arange(1, len(samples)))
    for index, steps in enumerate(np.split(columns["axis_0"], boundaries)):
        time_axis = samples.get_time_axis(index)
        if time_axis is None:
            return columns
        times.append(time_axis.get_labels(steps))
    return columns | {"time": _concatenate_times(times)}


def _concatenate_times(times: list[Any]) -> Any:
    """Join the times of several samples in their own library's type, which keeps the time zone."""
    if len(times) == 1:
        return times[0]
    series = [nw.from_native(labels, series_only=True, pass_through=True) for labels in times]
    if all(isinstance(labels, nw.Series) for labels in series):
        frames = [labels.alias("time").to_frame() for labels in series]
        return nw.concat(frames)["time"].to_native()
    import pandas as pd  # The labels are pandas arrays, which narwhals does not wrap.

    return pd.concat(map(pd.Series, times)).array
