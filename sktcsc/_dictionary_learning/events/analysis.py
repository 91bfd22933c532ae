"""The analysis of a signal that needs no atoms: its noise model, and its onsets or cycles."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import binary_opening, uniform_filter1d

from sktcsc._csc.background import interpolate_missing
from sktcsc._dictionary_learning.events.noise_model import (
    MAX_ORDER,
    find_white_floors,
    fit_whitening_filters,
    whiten_signal,
)
from sktcsc._dictionary_learning.events.onsets import compute_event_energy, find_onsets
from sktcsc._dictionary_learning.events.rhythm import find_cycle_peaks, find_rhythm

MIN_ONSET_COUNT = 8  # Fewer onsets may all be artifacts, and say nothing of a typical event.

_TREND_LENGTH = 512
_MAX_RHYTHM_CHANNELS = 4
_MIN_ONSETS_PER_CYCLE = 0.96


class SignalAnalysis(NamedTuple):
    """A signal, whitened, with the approximate position of each strong event."""

    values: np.ndarray  # (n_steps, n_channels), with missing entries interpolated
    filters: np.ndarray  # (n_channels, n_taps)
    whitened: np.ndarray  # (n_steps, n_channels)
    energy: np.ndarray  # (n_steps,), in the frequency bands of the events
    onsets: np.ndarray  # Indices of steps.
    window_length: int  # The precision of the onsets, in steps.
    period: int | None = None  # If given, `onsets` are the peaks of a rhythm of this period.
    is_dense: bool = False  # Whether events overlap so much that there are no `onsets`.
    noise_inflation: float = 1.0  # The factor by which weak events raise the modelled noise level.

    @property
    def has_noise_model(self) -> bool:
        """Whether `filters` come from the autoregressive model."""
        return self.period is None and not self.is_dense


def analyze_signal(
    signal: np.ndarray, atom_length: int, sample_length: int, max_order: int = MAX_ORDER
) -> SignalAnalysis:
    """Whiten `signal` and find its onsets, or the cycles of a rhythm if those are more.

    Parameters
    ----------
    signal : ndarray of shape (n_steps, n_channels)
        NaN marks missing entries.
    atom_length : int
        Events of this length are considered even in a short signal; zero if unknown.
    sample_length : int
        The length of the samples, if `signal` is a concatenation of them, and else its own.
    max_order : int
        Of the noise model.
    """
    values = fill_signal(signal)
    filters = fit_whitening_filters(values, min(max_order, sample_length // 8))
    whitened = whiten_signal(values, filters, np.isnan(signal))
    energy = compute_event_energy(whitened)
    max_window_length = max(min(len(signal) // 32, sample_length // 8), atom_length // 4)
    onsets, window_length = find_onsets(energy, max_window_length)
    analysis = SignalAnalysis(values, filters, whitened, energy, onsets, window_length)

    # The noise model predicts a steady rhythm, so whitening removes it.
    predictability = abs(filters[:, 0]) * values[:: len(values) // 1024 | 1].std(axis=0)
    max_period = min(1.3 * len(signal) / max(len(onsets), 1), sample_length / 2)
    for channel in np.argsort(-predictability, kind="stable")[:_MAX_RHYTHM_CHANNELS]:
        rhythm = find_rhythm(values[:, channel], max_period) if filters[channel].any() else None
        if rhythm is None or (rhythm.is_strictly_periodic and len(onsets) >= MIN_ONSET_COUNT):
            continue
        peaks = find_cycle_peaks(values[:, channel], rhythm)
        if _are_cycles_covered(onsets, peaks, rhythm.period):
            return analysis
        return _analyze_rhythm(values, channel, peaks, rhythm.period)

    floors = find_white_floors(values, whitened, filters)
    return analysis if floors is None else _analyze_dense_events(signal, values, floors)


def _analyze_dense_events(
    signal: np.ndarray, values: np.ndarray, floors: np.ndarray
) -> SignalAnalysis:
    """Take the noise as white, with the standard deviation `floors` in each channel."""
    filters = 1 / floors[:, None]
    trend = uniform_filter1d(values, _TREND_LENGTH, axis=0)
    whitened = whiten_signal(values - trend, filters, np.isnan(signal))
    energy = np.square(whitened, dtype=float).sum(axis=1)
    return SignalAnalysis(values, filters, whitened, energy, np.empty(0, int), 0, is_dense=True)


def fill_signal(signal: np.ndarray) -> np.ndarray:
    """Return `signal` in double precision, with NaN replaced by linear interpolation."""
    values = signal.astype(float)
    observed_mask = ~np.isnan(values)
    if observed_mask.all():
        return values
    return interpolate_missing(values[None], observed_mask[None])[0]


def _are_cycles_covered(onsets: np.ndarray, peaks: np.ndarray, period: int) -> bool:
    """Return whether the runs of regular cycles have about one onset per cycle, or more."""
    intervals = np.diff(peaks)
    is_regular = binary_opening(abs(intervals - period) < period / 5, np.ones(4, bool))
    onset_counts = np.diff(onsets.searchsorted(peaks - period // 2))
    return onset_counts[is_regular].sum() >= _MIN_ONSETS_PER_CYCLE * is_regular.sum() > 0


def _analyze_rhythm(
    values: np.ndarray, channel: int, peaks: np.ndarray, period: int
) -> SignalAnalysis:
    """Use a band-pass filter in place of the noise model, and cycle peaks in place of onsets."""
    half_length = max(1, period // 8)
    filters = np.zeros((values.shape[1], 2 * half_length))
    filters[channel] = np.repeat([1.0, -1.0], half_length)
    filters /= np.median(abs(whiten_signal(values, filters)[:, channel])) or 1.0
    filtered = whiten_signal(values, filters)
    energy = np.square(filtered[:, channel], dtype=float)
    return SignalAnalysis(values, filters, filtered, energy, peaks, period // 6, period)
