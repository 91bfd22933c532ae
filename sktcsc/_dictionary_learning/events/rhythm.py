"""Cycles of a rhythm, such as a pulse wave, that has no quiet interval for onsets to rise from."""

from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.ndimage import uniform_filter1d
from scipy.signal import find_peaks

_MIN_CYCLE_COUNT = 8
_EXCERPT_COUNT = 8
_EXCERPT_CYCLES = 16
_POINTS_PER_CYCLE = 16
_MAX_CYCLE_CHANGE = 0.15  # The relative squared difference between two similar cycles.
_MIN_COVERAGE = 0.3
# Less is a sinusoid or narrowband noise, and more is a multiple of the true period.
_HARMONIC_FRACTION_RANGE = (0.02, 0.9)
_MAX_INTERFERENCE_JITTER = 0.003


class Rhythm(NamedTuple):
    """A non-sinusoidal waveform that repeats without a pause."""

    coverage: float  # The fraction of the signal in cycles that are similar to their predecessors.
    period: int
    polarity: int  # The sign of the sharper side of the waveform.
    is_strictly_periodic: bool  # As electrical interference is, and physiological rhythms are not.


def find_rhythm(channel: np.ndarray, max_period: float) -> Rhythm | None:
    """Return the rhythm that covers most of `channel`, or None if none has up to `max_period`."""
    scales = np.round(12 * 2 ** (np.arange(18) / 2)).astype(int)
    scales = scales[scales <= min(1.2 * max_period, len(channel) / _MIN_CYCLE_COUNT)]
    rhythms = filter(None, (_measure_rhythm(channel, scale) for scale in scales))
    return max(rhythms, key=lambda rhythm: (not rhythm.is_strictly_periodic, rhythm), default=None)


def find_cycle_peaks(channel: np.ndarray, rhythm: Rhythm) -> np.ndarray:
    """Return the index of the peak of each cycle of `rhythm` in `channel`."""
    band = rhythm.polarity * _apply_band_pass(channel, rhythm.period)
    peaks, _ = find_peaks(band, height=0, distance=0.6 * rhythm.period)
    # Far lower peaks are noise during a pause of the rhythm.
    return peaks[band[peaks] >= np.quantile(band[peaks], 0.75) / 4] if len(peaks) else peaks


def _apply_band_pass(channel: np.ndarray, period: int) -> np.ndarray:
    """Keep about the first four harmonics of `period`."""
    channel = channel.astype(float)
    return uniform_filter1d(channel, period // 8 | 1) - uniform_filter1d(channel, period | 1)


def _measure_rhythm(channel: np.ndarray, scale: int) -> Rhythm | None:
    """Compare adjacent cycles of about `scale` steps, in evenly spaced excerpts of `channel`."""
    length = _EXCERPT_CYCLES * scale
    if len(channel) > _EXCERPT_COUNT * length:
        starts = np.linspace(0, len(channel) - length, _EXCERPT_COUNT).astype(int)
        channel = np.concatenate([channel[start : start + length] for start in starts])
    stride = max(1, scale // 32)
    means = channel[: len(channel) // stride * stride].reshape(-1, stride).mean(axis=1)
    band = _apply_band_pass(means, scale // stride)
    # The median over cycles ignores artifacts.
    rows = band[: len(band) // (scale // stride) * (scale // stride)].reshape(-1, scale // stride)
    polarity = 1 if np.median(rows.max(axis=1) + rows.min(axis=1)) >= 0 else -1
    rounding_error = 1e-11 * abs(means).max()
    peaks, _ = find_peaks(polarity * band, height=rounding_error, distance=0.6 * scale / stride)
    if len(peaks) < _MIN_CYCLE_COUNT:
        return None

    intervals = np.diff(peaks)
    period = np.median(intervals)
    phases = np.arange(_POINTS_PER_CYCLE) / _POINTS_PER_CYCLE
    cycles = np.interp(peaks[:-1, None] + intervals[:, None] * phases, np.arange(len(band)), band)
    energies = np.square(cycles[1:]).sum(axis=1)
    is_similar = np.square(np.diff(cycles, axis=0)).sum(axis=1) < _MAX_CYCLE_CHANGE * energies
    is_similar &= abs(intervals[1:] - period) < 0.3 * period
    coverage = intervals[1:][is_similar].sum() / len(band)
    if coverage < _MIN_COVERAGE or period * stride > 1.3 * scale:
        return None

    mean_cycle = (cycles[1:][is_similar] / np.sqrt(energies[is_similar, None])).mean(axis=0)
    power = np.square(abs(fft.rfft(mean_cycle)))
    low, high = _HARMONIC_FRACTION_RANGE
    if not low * power[1:].sum() < power[2:].sum() < high * power[1:].sum():
        return None
    spans = peaks[4:] - peaks[:-4]
    jitter = np.quantile(abs(spans - np.median(spans)), 0.6)
    is_strictly_periodic = jitter <= max(1, _MAX_INTERFERENCE_JITTER * 4 * period)
    return Rhythm(coverage, round(period * stride), polarity, bool(is_strictly_periodic))
