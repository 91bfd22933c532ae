"""What a fit derives from long signals: the atoms' length and initial values, and alpha."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy import fft
from scipy.ndimage import uniform_filter1d
from scipy.signal import correlate, detrend, find_peaks

from sktcsc._csc.atoms import normalize_atoms
from sktcsc._csc.initialization import compute_common_scale, estimate_alpha
from sktcsc._csc.model import DetrendedStack
from sktcsc._csc.patches import compute_patch_energies
from sktcsc._dictionary_learning.events.analysis import (
    MIN_ONSET_COUNT,
    SignalAnalysis,
    analyze_signal,
    fill_signal,
)
from sktcsc._dictionary_learning.events.from_signals import match_atoms
from sktcsc._dictionary_learning.events.noise_model import (
    MAX_ORDER,
    MIN_DROPOUT_LENGTH,
    estimate_noise_inflation,
    find_white_floors,
    fit_whitening_filters,
    whiten_atoms,
    whiten_signal,
)
from sktcsc._dictionary_learning.events.onsets import CONTEXT_WINDOWS, list_window_lengths
from sktcsc._dictionary_learning.events.pursuit import (
    MIN_Z_SCORE,
    Correlator,
    add_matches,
    find_local_maxima,
    pursue_atoms,
)
from sktcsc._dictionary_learning.excerpts import load_excerpts, select_evenly
from sktcsc._dictionary_learning.templates import MIN_RECURRENCE_COUNT
from sktcsc._inputs.samples import Samples
from sktcsc._utils.devices import to_numpy
from sktcsc._utils.stacks import compute_squared_norms

_MIN_ATOM_LENGTH = 16
_MIN_EVENT_COUNT = 5
_MAX_ENTRIES = 2**20  # Of the excerpts that are analyzed.
_MAX_STEPS = 2**17
_MAX_ATOM_LENGTHS = 768
_DURATIONS_PER_ATOM = 2  # A burst under a Hann window then just fits.
_ALPHA_PER_NOISE_STD = 4.5
_LOW_ORDER = 4  # Of a noise model that follows only the broad shape of the spectrum.
_LOUD_CHANNEL_RATIO = 6  # At ten times the others' noise, one channel of four hid planted atoms.
_MAX_NOISE_RATIO = 3  # Of any frequency band in the training data, to the band of the atoms.


def contains_long_signals(samples: Samples) -> bool:
    """Return whether the samples are signals in which waveforms can recur, and not short rows."""
    return samples.axes.n_convolved == 1 and get_lengths(samples)[1] > 2 * _MIN_ATOM_LENGTH


def get_lengths(samples: Samples) -> tuple[int, int]:
    """Return the minimum and the median length of signals."""
    axis = int(samples.axes.channel_axis == 0)
    shapes = samples.shapes[: 1 if samples.is_array else None]
    lengths = [shape[axis] for shape in shapes]
    return min(lengths), int(np.median(lengths))


def load_joined_excerpts(samples: Samples, atom_length: int | None) -> np.ndarray:
    """Return excerpts of signals as one signal, each centred and followed by a dropout.

    If `atom_length` is known, it bounds their length further.
    """
    channel_count = samples.axes.split_shape(samples.shapes[0])[1]
    max_steps = min(_MAX_STEPS, max(_MAX_ENTRIES // channel_count, 2**12))
    if atom_length is not None:
        max_steps = min(max_steps, max(_MAX_ATOM_LENGTHS * atom_length, 2**15))
    separator = np.full((MIN_DROPOUT_LENGTH, channel_count), np.nan)
    pieces = []
    for excerpt in load_excerpts(samples, max_steps):
        subsample = np.ma.masked_invalid(excerpt[:: len(excerpt) // 256 | 1])
        pieces += [excerpt - subsample.mean(axis=0).filled(0), separator]
    return np.concatenate(pieces[:-1])


def analyze_excerpts(signal: np.ndarray, samples: Samples) -> SignalAnalysis:
    """Analyze `signal`, the result of `load_joined_excerpts` for `samples`."""
    signal = np.pad(signal, ((0, max(0, 64 - len(signal))), (0, 0)), constant_values=np.nan)
    sample_length = get_lengths(samples)[1]
    analysis = analyze_signal(signal, 0, sample_length)
    if len(analysis.onsets) >= MIN_ONSET_COUNT or analysis.is_dense:
        return analysis
    # Events that are too weak for onsets also escape the robust fit, which then filters them out.
    analysis = analyze_signal(signal, 0, sample_length, _LOW_ORDER)
    has_onsets = len(analysis.onsets) >= MIN_ONSET_COUNT
    if has_onsets or not analysis.has_noise_model or not _estimate_duration(analysis.whitened):
        return analysis
    return analysis._replace(noise_inflation=estimate_noise_inflation(analysis.whitened))


def estimate_atom_length(analysis: SignalAnalysis) -> int:
    """Return the period of a rhythm, or a length that holds a typical event."""
    if analysis.period is not None:
        return analysis.period
    lengths = [_MIN_ATOM_LENGTH]
    if len(analysis.onsets) < MIN_ONSET_COUNT:
        lengths.append(_DURATIONS_PER_ATOM * _estimate_duration(analysis.whitened))
    if len(analysis.onsets) >= MIN_RECURRENCE_COUNT:
        half_interval = int(np.median(np.diff(analysis.onsets))) // 2
        context_length = min(CONTEXT_WINDOWS * analysis.window_length, half_interval)
        lengths.append(_measure_support(analysis, min(half_interval, 3 * context_length // 2)))
        if len(analysis.onsets) >= MIN_ONSET_COUNT:
            lengths.append(context_length)
    return max(lengths)


def _measure_support(analysis: SignalAnalysis, max_radius: int) -> int:
    """Return the length of the window around the onsets in which the signal's power is raised.

    Whitening shortens smooth waveforms, so this is measured before it.
    """
    onsets = analysis.onsets[select_evenly(len(analysis.onsets), 64)]
    lags = np.arange(-max_radius, max_radius + 1)
    patches = analysis.values.take(onsets[:, None] + lags, axis=0, mode="clip")
    patches = detrend(patches * abs(analysis.filters[:, 0]), axis=1)
    patches -= np.median(patches, axis=1, keepdims=True)
    power = uniform_filter1d(np.square(patches).sum(axis=2), analysis.window_length // 2)
    profile = np.median(power, axis=0)
    floor = np.quantile(profile, 0.1)
    peak = profile.argmax()
    is_quiet = profile - floor < max(0.02 * (profile[peak] - floor), floor / 2)
    radii = [np.append(side, True).argmax() for side in (is_quiet[peak:], is_quiet[peak::-1])]
    # A burst under a Hann window exceeds 2 % of its peak power over 70 % of its length.
    return int(2 * min(max(radii) * 1.5, max_radius))


def _estimate_duration(whitened: np.ndarray) -> int:
    """Return the duration of the events, or zero if `whitened` is like white noise.

    It is the width of the triangle that best matches the autocovariance of the magnitudes, above
    that at the following lags. All events contribute to it, even if no single one is significant.
    """
    magnitudes = np.linalg.norm(whitened, axis=1).astype(float)
    is_observed = magnitudes > 0
    if not is_observed.any():
        return 0
    magnitudes = np.minimum(magnitudes, np.quantile(magnitudes[is_observed], 0.99))  # Artifacts.
    deviations = (magnitudes - magnitudes[is_observed].mean()) * is_observed
    covariances = correlate(deviations, deviations, method="fft")[len(deviations) - 1 :]
    durations = list_window_lengths(len(deviations) // 8)
    contrasts = []
    for duration in durations:
        triangle = np.arange(duration - 1, 0, -1)
        weights = np.append(triangle, np.full(duration, -triangle.sum() / duration))
        contrasts.append(weights @ covariances[1 : 2 * duration] / np.linalg.norm(weights))
    standard_error = covariances[0] / np.sqrt(is_observed.sum())
    min_contrast = max(MIN_Z_SCORE * standard_error, max(contrasts) / 2)
    peaks, _ = find_peaks([-np.inf, *contrasts], height=min_contrast)
    # Longer durations are slow modulations, which clusters of dense events also cause.
    indices = [index for index in peaks - 1 if durations[index] <= len(deviations) / 32]
    return durations[max(indices, key=contrasts.__getitem__)] if indices else 0


def drop_unused_atoms(analysis: SignalAnalysis, atoms: np.ndarray, positive: bool) -> np.ndarray:
    """Drop the atoms that explain only a few of many events, since those are artifacts."""
    if len(atoms) < 2 or analysis.is_dense:
        return atoms
    matches = match_atoms(analysis, atoms, positive, uses_pursuit=True)
    counts = np.bincount(matches.atom, minlength=len(atoms))
    return atoms[counts >= min(_MIN_EVENT_COUNT, counts.max() / 4)]


def equalize_noise(
    stack: np.ndarray, filters: np.ndarray, atoms: np.ndarray, positive: bool
) -> np.ndarray:
    """Attenuate the noise wherever it is much stronger than in the frequency bands of `atoms`.

    Hum, drift or a noisy channel would otherwise attract the atoms. Their matches are subtracted
    before the filtering and added back after it, so the events keep their shape and units.

    Parameters
    ----------
    stack : ndarray of shape (n_samples, n_steps, n_channels)
        NaN marks missing entries, which stay missing.
    filters : ndarray of shape (n_channels, n_taps)
        The whitening filters of the noise.
    atoms : ndarray of shape (n_atoms, length, n_channels)
        Of unit norm.
    """
    length = atoms.shape[1]
    step_count = stack.shape[1]
    whitened_atoms = whiten_atoms(atoms, filters)
    norms = np.sqrt(compute_squared_norms(whitened_atoms))
    fft_length = fft.next_fast_len(step_count + 4 * filters.shape[1], real=True)
    responses = fft.rfft(filters.T, fft_length, axis=0)
    gains = np.minimum(1, _MAX_NOISE_RATIO * abs(responses) / np.median(norms))
    if gains.min() == 1 or step_count < 2 * filters.shape[1]:
        return stack
    colouring = np.divide(gains, responses, out=np.zeros_like(responses), where=responses != 0)

    unit_atoms = normalize_atoms(whitened_atoms).astype(np.float32)
    result = np.zeros(stack.shape)
    for signal, equalized in zip(stack, result):
        values = fill_signal(signal)
        missing_mask = np.isnan(signal)
        whitened = whiten_signal(values, filters, missing_mask)
        correlations = np.ascontiguousarray(Correlator(whitened, length).correlate(unit_atoms))
        magnitudes = abs(correlations).max(axis=0)
        peaks = magnitudes[find_local_maxima(magnitudes, length, MIN_Z_SCORE)]
        threshold = max(MIN_Z_SCORE, np.median(peaks) / 3 if len(peaks) else 0)
        matches = pursue_atoms(
            correlations, unit_atoms, np.full_like(correlations, threshold), positive
        )
        add_matches(equalized, atoms, matches._replace(value=matches.value / norms[matches.atom]))
        residual = whiten_signal(values - equalized, filters, missing_mask)
        # A movement or a burst of noise is attenuated too.
        energy = abs(uniform_filter1d(np.square(residual).sum(axis=1), length))
        limit = 2 * np.quantile(energy[:: max(1, length // 4)], 0.9) + 1e-30
        residual *= np.sqrt(limit / np.maximum(energy, limit))[:, None]
        equalized += fft.irfft(
            fft.rfft(residual, fft_length, axis=0) * colouring, fft_length, axis=0
        )[:step_count]
    return np.where(np.isnan(stack), np.nan, result).astype(stack.dtype)


def estimate_signal_alpha(
    stacks: Sequence[DetrendedStack],
    atom_shape: tuple[int, ...],
    checks_channels: bool,
    noise_inflation: float,
) -> float:
    """Return `estimate_alpha`, raised until white noise seldom exceeds it but strong patches do.

    With `checks_channels`, it warns of a channel that has far more noise than the others. The
    noise level is divided by `noise_inflation`, the field of `SignalAnalysis`.

    References
    ----------
    D. L. Donoho and I. M. Johnstone, "Ideal spatial adaptation by wavelet shrinkage", Biometrika
    81(3), 1994.
    """
    common_scale = compute_common_scale(stacks)
    excerpts = [
        _copy_excerpt(stacks[index], common_scale) for index in select_evenly(len(stacks), 8)
    ]
    signal = np.concatenate([excerpt.reshape(-1, excerpt.shape[-1]) for excerpt in excerpts])
    noise_stds = _estimate_white_noise_stds(signal) / noise_inflation
    if checks_channels:
        _warn_of_loud_channel(noise_stds)
    noise_std = common_scale * float(np.sqrt(np.mean(np.square(noise_stds))))
    max_energy = max(
        compute_patch_energies(np.nan_to_num(excerpt), atom_shape).max() for excerpt in excerpts
    )
    min_alpha = min(_ALPHA_PER_NOISE_STD * noise_std, common_scale * float(np.sqrt(max_energy)) / 2)
    noise_energy = atom_shape[0] * len(noise_stds) * noise_std**2
    return max(estimate_alpha(stacks, atom_shape, noise_energy), min_alpha)


def _copy_excerpt(stack: DetrendedStack, common_scale: float) -> np.ndarray:
    """Return the middle of `stack` on the host, divided by `common_scale`, with NaN for missing."""
    _, step_count, channel_count = stack.values.shape
    max_steps = max(_MAX_STEPS // channel_count, 2**12)
    start = max(0, (step_count - max_steps) // 2)
    region = slice(max(1, max_steps // step_count)), slice(start, start + max_steps)
    excerpt = to_numpy(stack.values[region]) * (stack.scale[region[0], None, None] / common_scale)
    if stack.observed_mask is not None:
        excerpt[~to_numpy(stack.observed_mask[region])] = np.nan
    return excerpt


def _estimate_white_noise_stds(signal: np.ndarray) -> np.ndarray:
    """Return the level of each channel's noise floor, which dominates its filter's norm."""
    values = fill_signal(signal)
    filters = fit_whitening_filters(values, MAX_ORDER)
    floors = find_white_floors(values, whiten_signal(values, filters, np.isnan(signal)), filters)
    if floors is not None:  # The filters describe dense events, and not the noise.
        return np.where(np.isfinite(floors), floors, 0)
    norms = np.linalg.norm(fit_whitening_filters(values, _LOW_ORDER), axis=1)
    return np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)


def _warn_of_loud_channel(noise_stds: np.ndarray) -> None:
    if not noise_stds.any():
        return
    ratio = noise_stds.max() / np.quantile(noise_stds[noise_stds > 0], 0.5, method="lower")
    if ratio > _LOUD_CHANNEL_RATIO:
        warnings.warn(
            f"Channel {noise_stds.argmax()} has over {_LOUD_CHANNEL_RATIO} times the median "
            f"channel's noise, so it may dominate the atoms. Divide it by {ratio:.3g}, or drop it.",
            stacklevel=2,
        )
