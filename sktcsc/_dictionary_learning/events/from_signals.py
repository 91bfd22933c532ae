"""Events of long signals: onsets assigned to atoms, and the matches of the atoms between them.

Onsets need no model of an event, so they cover rare shapes and noise-like events such as cymbals.
Matching pursuit adds the events that are too weak, or too close to another, to have an onset.
"""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
from scipy.ndimage import median_filter

from sktcsc._csc.atoms import find_peak_positions, normalize_atoms
from sktcsc._csc.model import CodingReport, Model
from sktcsc._dictionary_learning.events.analysis import (
    MIN_ONSET_COUNT,
    SignalAnalysis,
    analyze_signal,
)
from sktcsc._dictionary_learning.events.from_codes import detect_code_events
from sktcsc._dictionary_learning.events.noise_model import whiten_atoms
from sktcsc._dictionary_learning.events.onsets import CONTEXT_WINDOWS
from sktcsc._dictionary_learning.events.pursuit import (
    MIN_Z_SCORE,
    Correlator,
    Matches,
    add_matches,
    pursue_atoms,
)
from sktcsc._dictionary_learning.events.table import Events
from sktcsc._utils.parallel import parallel_map
from sktcsc._utils.stacks import compute_squared_norms

# A match without an onset needs these fractions of the median amplitude at the onsets.
_MIN_FRACTION_OF_ATOM_AMPLITUDE = 0.5
_MIN_FRACTION_OF_OVERALL_AMPLITUDE = 0.3
# A frequent atom keeps a low false discovery rate at a lower threshold.
_FREQUENT_MATCH_COUNT = 32
_FREQUENT_THRESHOLD_FACTOR = 0.8
_MAX_CALIBRATION_ROUNDS = 6
_CALIBRATION_TOLERANCE = 0.03
_MAX_ROUNDS_WITHOUT_ONSETS = 12  # Of pursuit, since such events may overlap many times.
_SUPPORT_STDS = 6  # The width of an atom's support, in standard deviations of its energy.
_LOCAL_MATCH_COUNT = 25  # The length of the running median that follows a change of gain.
# The residual energy above the noise that a match may leave, relative to its own energy.
_MAX_ISOLATED_RESIDUAL_RATIO = 0.5
_MAX_OVERLAPPING_RESIDUAL_RATIO = 0.1
# A fit is the fraction of the energy at an onset, above the noise, that its match explains.
_MIN_MEDIAN_FIT = 0.6
_MIN_RELATIVE_FIT = 0.2
_MIN_RELATIVE_CYCLE_FIT = 0.5
# An onset is noise below these fractions of both the noise threshold and the median amplitude.
_NOISE_ONSET_THRESHOLD_FRACTION = 0.8
_NOISE_ONSET_AMPLITUDE_FRACTION = 0.4


def is_analyzable(step_count: int, atom_length: int) -> bool:
    """Return whether a signal has enough steps to estimate its noise model from."""
    return step_count >= max(512, 4 * atom_length)


def detect_signal_events(
    model: Model, atoms: np.ndarray, stack: np.ndarray, n_jobs: int | None, uses_pursuit: bool
) -> tuple[Events, CodingReport]:
    """Return the events of a stack of signals, of shape (n_samples, n_steps, n_channels).

    Each signal is analyzed in segments, which bounds the memory and follows changes of the noise.
    """
    step_count = stack.shape[1]
    segment_count = -(-step_count // max(2**18, 512 * atoms.shape[1]))
    boundaries = np.linspace(0, step_count, segment_count + 1).astype(int)
    segments = [
        (index, start, stop) for index in range(len(stack)) for start, stop in pairwise(boundaries)
    ]
    detect = partial(_detect_segment_events, model, atoms, stack, uses_pursuit)
    results = parallel_map(detect, segments, n_jobs, shared_memory=True)
    return Events(len(stack), *map(np.concatenate, zip(*results))), CodingReport()


def _detect_segment_events(
    model: Model,
    atoms: np.ndarray,
    stack: np.ndarray,
    uses_pursuit: bool,
    segment: tuple[int, int, int],
) -> tuple[np.ndarray, ...]:
    """Return the array fields of `Events` for a segment (sample index, start, stop)."""
    index, start, stop = segment
    halo = 4 * atoms.shape[1]
    steps = np.arange(start - halo, stop + halo)
    if not model.circular:
        steps = steps[(steps >= 0) & (steps < stack.shape[1])]
    signal = stack[index].take(steps, axis=0, mode="wrap")
    analysis = analyze_signal(signal, atoms.shape[1], len(signal))
    if analysis.is_dense:  # The lasso separates overlapping events better than greedy pursuit.
        open_model = replace(model, circular=False)
        events, _ = detect_code_events(open_model, atoms, signal[None], 1, rejects_noise=True)
        atom_indices = events.atom
        amplitudes = events.amplitude
        peaks = steps[0] + events.coordinates[:, 0]
    else:
        starts, atom_indices, amplitudes = match_atoms(
            analysis, atoms, model.positive, uses_pursuit
        )
        peaks = steps[0] + starts + find_peak_positions(atoms)[atom_indices, 0]
    inside = np.flatnonzero((peaks >= start) & (peaks < stop))
    order = inside[np.argsort(peaks[inside], kind="stable")]
    amplitudes = amplitudes[order].astype(stack.dtype)
    return np.full(len(order), index), atom_indices[order], peaks[order, None], amplitudes


def match_atoms(
    analysis: SignalAnalysis, atoms: np.ndarray, positive: bool, uses_pursuit: bool
) -> Matches:
    """Return one match for each event, with its amplitude in the units of the data."""
    length = atoms.shape[1]
    radius = analysis.window_length
    whitened_atoms = whiten_atoms(atoms, analysis.filters)
    unit_atoms = normalize_atoms(whitened_atoms).astype(np.float32)
    centroids = np.rint(np.square(unit_atoms).sum(axis=2) @ np.arange(length)).astype(int)
    # The padding lets atoms overhang the ends. All positions below include it.
    signal = np.pad(analysis.whitened, ((length, length), (0, 0)))
    correlations = Correlator(signal, length).correlate(unit_atoms)
    correlations = np.ascontiguousarray(correlations[:, : len(signal) - length])
    window_energies = _compute_window_energies(signal, length)
    # An event is reported at its atom's peak, which must therefore be near the onset.
    peaks = find_peak_positions(atoms)[:, 0]
    anchors = centroids.clip(peaks - 2 * radius, peaks + 2 * radius)
    matches = _match_onsets(correlations, analysis.onsets + length, anchors, radius, positive)

    if analysis.period is not None:
        matches = _drop_false_cycles(matches, window_energies)
    else:
        thresholds = _compute_noise_thresholds(correlations, length)
        onset_counts = np.bincount(matches.atom, minlength=len(atoms))
        thresholds[onset_counts >= _FREQUENT_MATCH_COUNT] *= _FREQUENT_THRESHOLD_FACTOR
        matches = _drop_false_onsets(matches, thresholds, window_energies)
        if uses_pursuit:
            pursued = _pursue_typical_matches(
                correlations, unit_atoms, thresholds, matches, positive
            )
            add_matches(signal, -unit_atoms, pursued)
            residual_ratios = _compute_residual_ratios(pursued, signal, unit_atoms, centroids)
            matches = _merge_matches(matches, pursued, residual_ratios, centroids, radius, length)
    norms = np.sqrt(compute_squared_norms(whitened_atoms))
    return Matches(matches.start - length, matches.atom, matches.value / norms[matches.atom])


def _pursue_typical_matches(
    correlations: np.ndarray,
    atoms: np.ndarray,
    thresholds: np.ndarray,
    onset_matches: Matches,
    positive: bool,
) -> Matches:
    """Call `pursue_atoms` with `thresholds` raised to a fraction of the typical amplitudes."""
    references = onset_matches
    pursue = pursue_atoms
    if len(references.value) < MIN_ONSET_COUNT:
        pursue = partial(pursue_atoms, max_rounds=_MAX_ROUNDS_WITHOUT_ONSETS)
        references, thresholds = _calibrate_thresholds(correlations, atoms, thresholds, positive)
    if len(references.value) >= MIN_ONSET_COUNT:
        amplitude_thresholds = _compute_amplitude_thresholds(references, thresholds.shape)
        thresholds = np.maximum(thresholds, amplitude_thresholds, dtype=np.float32)
    return pursue(correlations, atoms, thresholds, positive)


def _calibrate_thresholds(
    correlations: np.ndarray, atoms: np.ndarray, thresholds: np.ndarray, positive: bool
) -> tuple[Matches, np.ndarray]:
    """Return matches and noise thresholds for a signal whose events have no onsets.

    Dense events inflate the estimate of the noise, so it is repeated on the residual of pursuit.
    """
    for _ in range(_MAX_CALIBRATION_ROUNDS):
        residual = correlations.copy()
        matches = pursue_atoms(residual, atoms, thresholds, positive, _MAX_ROUNDS_WITHOUT_ONSETS)
        if len(matches.value) < _FREQUENT_MATCH_COUNT:
            break
        previous_mean = thresholds.mean()
        thresholds = _compute_noise_thresholds(residual, atoms.shape[1])
        thresholds *= _FREQUENT_THRESHOLD_FACTOR
        if thresholds.mean() > (1 - _CALIBRATION_TOLERANCE) * previous_mean:
            break
    return matches, thresholds


def _match_onsets(
    correlations: np.ndarray, onsets: np.ndarray, anchors: np.ndarray, radius: int, positive: bool
) -> Matches:
    """Return, for each onset, the best match whose step `anchors[atom]` is within `radius`."""
    atom_count, start_count = correlations.shape
    lags = np.arange(-radius, radius + 1)
    starts = (onsets[:, None, None] - anchors[:, None] + lags).clip(0, start_count - 1)
    values = correlations[np.arange(atom_count)[:, None], starts]
    values = values.reshape(len(onsets), atom_count * len(lags))
    atoms, lag_indices = np.divmod((values if positive else abs(values)).argmax(axis=1), len(lags))
    starts = starts[np.arange(len(onsets)), atoms, lag_indices]
    values = correlations[atoms, starts].astype(float)
    return Matches(starts, atoms, values).take(values > 0 if positive else values != 0)


def _compute_window_energies(signal: np.ndarray, length: int) -> np.ndarray:
    """Return the sum of squares of the `length` steps from each step of `signal` on."""
    cumulative = np.append(0, np.einsum("tc,tc->t", signal, signal).cumsum(dtype=float))
    return cumulative[length:] - cumulative[:-length]


def _compute_noise_thresholds(correlations: np.ndarray, length: int) -> np.ndarray:
    """Return, for each of `correlations`, the magnitude that the local noise does not reach."""
    hop = max(1, length // 4)
    magnitudes = abs(correlations[:, ::hop])
    # The median magnitude of a standard normal variable is 0.6745.
    noise_stds = np.array([median_filter(row, min(513, len(row))) for row in magnitudes]) / 0.6745
    # An estimate just below the whitened level of 1 is sampling error.
    thresholds = MIN_Z_SCORE * np.maximum(noise_stds, np.clip(1.2 * noise_stds, 0.05, 1))
    return thresholds.astype(np.float32).take(np.arange(correlations.shape[1]) // hop, axis=1)


def _drop_false_cycles(matches: Matches, window_energies: np.ndarray) -> Matches:
    """Drop the cycles of a rhythm that the atoms explain far worse than usual."""
    if not len(matches.value):
        return matches
    fits = np.square(matches.value) / np.maximum(window_energies[matches.start], 1e-30)
    return matches.take(fits >= _MIN_RELATIVE_CYCLE_FIT * np.median(fits))


def _drop_false_onsets(
    matches: Matches, thresholds: np.ndarray, window_energies: np.ndarray
) -> Matches:
    """Drop onsets that are noise or artifacts, provided that the atoms explain most onsets."""
    if not len(matches.value):
        return matches
    magnitudes = abs(matches.value)
    noise_energy = np.quantile(window_energies[:: len(window_energies) // 4096 | 1], 0.25)
    fits = magnitudes**2 / np.maximum(window_energies[matches.start] - noise_energy, magnitudes**2)
    if np.median(fits) < _MIN_MEDIAN_FIT:
        return matches
    min_magnitudes = np.minimum(
        _NOISE_ONSET_THRESHOLD_FRACTION * thresholds[matches.atom, matches.start],
        _NOISE_ONSET_AMPLITUDE_FRACTION * np.median(magnitudes),
    )
    return matches.take(
        (magnitudes >= min_magnitudes) & (fits >= _MIN_RELATIVE_FIT * np.median(fits))
    )


def _compute_amplitude_thresholds(matches: Matches, shape: tuple[int, ...]) -> np.ndarray:
    """Return thresholds of `shape` (n_atoms, n_steps) that follow the amplitudes of `matches`."""
    matches = matches.take(np.argsort(matches.start))
    amplitudes = abs(matches.value)
    local_medians = median_filter(amplitudes, min(_LOCAL_MATCH_COUNT, len(amplitudes)))
    fractions = np.full(shape[0], _MIN_FRACTION_OF_OVERALL_AMPLITUDE)
    for atom in np.flatnonzero(np.bincount(matches.atom) >= MIN_ONSET_COUNT // 2):
        ratio = np.median((amplitudes / local_medians)[matches.atom == atom])
        fractions[atom] = max(fractions[atom], _MIN_FRACTION_OF_ATOM_AMPLITUDE * ratio)
    return np.outer(fractions, np.interp(np.arange(shape[1]), matches.start, local_medians))


def _compute_residual_ratios(
    matches: Matches, residual: np.ndarray, atoms: np.ndarray, centroids: np.ndarray
) -> np.ndarray:
    """Return the residual energy around each match that exceeds the noise, relative to its own."""
    length = atoms.shape[1]
    squared_lags = np.square(np.arange(length) - centroids[:, None])
    spread = np.sqrt(np.einsum("ktc,kt->k", np.square(atoms), squared_lags).max())
    width = int(min(_SUPPORT_STDS * spread + 1, length))
    energies = _compute_window_energies(residual, width)
    # Most windows may hold events, so the noise's upper range is extrapolated from low quantiles.
    lower, upper = np.quantile(energies[length : -length : max(1, width // 4)], [0.05, 0.25])
    starts = matches.start + centroids[matches.atom] - width // 2
    excess = energies.take(starts, mode="clip") - (upper + 3 * (upper - lower))
    return np.maximum(excess, 0) / np.square(matches.value)


def _merge_matches(
    onset_matches: Matches,
    pursued: Matches,
    residual_ratios: np.ndarray,
    centroids: np.ndarray,
    window_length: int,
    atom_length: int,
) -> Matches:
    """Return the `pursued` matches that fit well, and the onset matches that those do not cover.

    Several atoms can approximate one event of another shape, so a match that overlaps another, or
    lies in the context of an onset, must fit more closely.
    """
    onset_times = onset_matches.start + centroids[onset_matches.atom]
    times = pursued.start + centroids[pursued.atom]
    onset_distances = _compute_distances(times, onset_times)
    neighbour_distances = _compute_distances(times, times, rank=1)
    is_overlapping = neighbour_distances < atom_length
    is_overlapping |= (window_length < onset_distances) & (
        onset_distances < CONTEXT_WINDOWS * window_length
    )
    is_accepted = residual_ratios < np.where(
        is_overlapping, _MAX_OVERLAPPING_RESIDUAL_RATIO, _MAX_ISOLATED_RESIDUAL_RATIO
    )
    # Independent events seldom coincide. If they do more often than not, they are split events.
    is_at_onset = is_accepted & (onset_distances <= window_length)
    is_coincident = is_at_onset & (neighbour_distances <= min(2 * window_length, atom_length // 2))
    if is_coincident.sum() > 2 * np.sum(is_accepted & ~is_at_onset):
        is_accepted &= ~is_coincident
    is_covered = _compute_distances(onset_times, times[is_accepted]) <= max(
        window_length, atom_length // 2
    )
    return onset_matches.take(~is_covered).concatenate(pursued.take(is_accepted))


def _compute_distances(times: np.ndarray, references: np.ndarray, rank: int = 0) -> np.ndarray:
    """Return each time's distance to its nearest reference, or second nearest if `rank` is 1."""
    references = np.pad(np.sort(references).astype(float), 2, constant_values=(-np.inf, np.inf))
    nearby = references[references.searchsorted(times)[:, None] + np.arange(-2, 2)]
    return np.sort(abs(nearby - times[:, None]), axis=1)[:, rank]
