"""Onsets: steps at which the energy of a whitened signal rises, at a time scale chosen from it."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft
from scipy.ndimage import median_filter
from scipy.signal import find_peaks

CONTEXT_WINDOWS = 4  # The length of the context, and the minimum distance between onsets.

# The smallest log energy ratio of an onset is interpolated between these window lengths.
_THRESHOLD_LENGTHS = (32, 91)
_THRESHOLDS = (1.2, 0.9)
# A window length scores each rise by its log ratio minus this, clipped to the range.
_CLEAR_LOG_RATIO = 1.8
_SCORE_RANGE = (-0.6, 2.0)
_SCORE_TOLERANCE = 0.05
_LOCAL_WINDOWS = 129  # The length of the running median that follows the noise floor.
_DYNAMIC_RANGE = 1e4  # Of the energy, from the typical event down to the floor.
_SUBWAVE_ENERGY_RATIO = 8
_SPECTRUM_LENGTH = 64
_MAX_FRAME_COUNT = 2048


class Onsets(NamedTuple):
    """The onsets of a signal, found with energy windows of `window_length` steps."""

    indices: np.ndarray
    window_length: int


def compute_event_energy(whitened: np.ndarray) -> np.ndarray:
    """Return the energy at each step of `whitened`, in the bands that exceed the noise floor.

    Each channel of `whitened`, of shape (n_steps, n_channels), passes a filter whose gain is the
    excess of its mean spectrum over that floor, so a channel without events contributes little.
    """
    length = min(_SPECTRUM_LENGTH, len(whitened) // 8 * 2)
    taper = np.hanning(length + 1)[:-1].astype(np.float32)
    frame_count = _MAX_FRAME_COUNT // min(whitened.shape[1], 3)
    hop = max(length // 4, len(whitened) // frame_count)
    energy = np.zeros(len(whitened))
    for channel in whitened.T:
        frames = sliding_window_view(channel, length)[::hop]
        power = np.square(abs(fft.rfft(frames * taper)), dtype=float)
        totals = power.sum(axis=1, keepdims=True) + 1e-30
        # Limit the loudest frames, which may be artifacts.
        power *= np.minimum(1, np.quantile(totals, 0.95) / totals)
        # The median of an exponential distribution is log(2) times its mean.
        floor = 0.9 * np.median(power[::4]) / np.log(2)
        kernel = fft.fftshift(fft.irfft(np.maximum(power.mean(axis=0) - floor, 0))) * taper
        energy += np.square(np.convolve(channel.astype(float), kernel, "same"))
    return energy


def find_onsets(energy: np.ndarray, max_window_length: int) -> Onsets:
    """Find the rises of `energy` at the window length that separates them best from the noise.

    Among the lengths that score about equally, it takes the one with the most onsets in excess of
    the rises just below the threshold.
    """
    cumulative = np.append(0, energy.cumsum())
    lengths = [length for length in list_window_lengths(max_window_length) if length >= 8] or [8]
    rises = [_find_rises(cumulative, length) for length in lengths]
    # Clear rises score up to a limit, so that an event does not gain from being split.
    scores = [np.clip(ratios - _CLEAR_LOG_RATIO, *_SCORE_RANGE).sum() for _, ratios in rises]
    is_near_best = np.array(scores) >= max(scores) - _SCORE_TOLERANCE * abs(max(scores))
    is_onset = [ratios > _get_threshold(length) for (_, ratios), length in zip(rises, lengths)]
    margins = [mask.sum() - np.sum(~mask) for mask in is_onset]
    best = max(np.flatnonzero(is_near_best), key=lambda index: (margins[index], index))
    return Onsets(rises[best][0][is_onset[best]], lengths[best])


def _get_threshold(window_length: int) -> float:
    """Return the smallest log ratio of an onset. The energy of a long window fluctuates less."""
    return float(np.interp(window_length, _THRESHOLD_LENGTHS, _THRESHOLDS))


def list_window_lengths(max_length: int) -> list[int]:
    """Return lengths half an octave apart, from 4 steps to `max_length` and at most 1,024."""
    lengths = (round(2 ** (exponent / 2)) for exponent in range(4, 21))
    return [length for length in lengths if length <= max(4, max_length)]


def _find_rises(cumulative: np.ndarray, window_length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and heights of the peaks of log(energy in a window / energy before it).

    `cumulative` is the cumulative energy. Both energies are raised by the local noise floor.
    """
    step_count = len(cumulative) - 1
    hop = window_length // 4
    hops_per_window = window_length // hop
    context_length = CONTEXT_WINDOWS * window_length
    starts = np.arange(0, step_count, hop)
    stops = np.minimum(starts + window_length, step_count)
    after = (cumulative[stops] - cumulative[starts]) / window_length
    # A guard interval keeps the rising edge of an event out of its context.
    context_stops = np.maximum(starts - window_length // 2, 0)
    context_starts = np.maximum(context_stops - context_length, 0)
    context_sums = cumulative[context_stops] - cumulative[context_starts]
    before = context_sums / np.maximum(context_stops - context_starts, window_length)

    floor = _estimate_floor(after[::hops_per_window]).repeat(hops_per_window)[: len(starts)]
    before = np.where(context_stops < window_length, floor, before)
    threshold = _get_threshold(window_length)
    log_ratios = np.log((after + floor) / (before + floor))
    peaks, _ = find_peaks(log_ratios, height=2 * threshold / 3, distance=context_length / hop)
    indices = np.minimum(starts[peaks] + window_length // 2, step_count - 1)
    is_kept = ~_find_subwaves(indices, after[peaks], log_ratios[peaks] > threshold)
    return indices[is_kept], log_ratios[peaks[is_kept]]


def _estimate_floor(energies: np.ndarray) -> np.ndarray:
    """Return the local noise floor for the `energies` of consecutive windows.

    The lower bound keeps it positive in dropouts and in signals without noise.
    """
    floor = median_filter(energies, min(_LOCAL_WINDOWS, len(energies)))
    event_energy = max(np.quantile(energies, 0.98), 1e-5 * energies.mean())
    return np.maximum(floor, max(0.1 * np.median(floor), event_energy / _DYNAMIC_RANGE, 1e-300))


def _find_subwaves(indices: np.ndarray, energies: np.ndarray, is_onset: np.ndarray) -> np.ndarray:
    """Return a mask of the onsets that are waves of a stronger event, as P and T waves are.

    They are far weaker than an adjacent onset, at a lag that is short and the same in many events.
    """
    is_subwave = np.zeros(len(indices), bool)
    for direction in (1, -1, 1):
        remaining = np.flatnonzero(is_onset & ~is_subwave)[::direction]
        lags = abs(np.diff(indices[remaining]))
        is_weak = _SUBWAVE_ENERGY_RATIO * energies[remaining[:-1]] < energies[remaining[1:]]
        if not is_weak.any():
            continue
        lag = np.median(lags[is_weak])
        is_locked = is_weak & (abs(lags - lag) <= lag / 5)
        is_common = is_locked.sum() >= max(4, len(lags) / 8, 0.7 * is_weak.sum())
        if is_common and lag < 0.7 * lags.mean():
            is_subwave[remaining[:-1][is_locked]] = True
    return is_subwave
