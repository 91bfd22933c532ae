"""Initial atoms for signals: waveforms that recur in the whitened signal, found one at a time.

One patch of a noisy recording is mostly noise, but the mean of its best matches is not. Each round
refines several candidate patches in that way, keeps the template whose matches predict each other
best, and removes those matches from the signal.

References
----------
C. D. Woody, "Characterization of an adaptive filter for the analysis of variable latency
neuroelectric signals", Medical and Biological Engineering 5, 1967.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from sktcsc._csc.atoms import AtomConstraint, align_atoms, normalize_atoms
from sktcsc._csc.patches import find_best_shifts, get_max_shift, taper_patches
from sktcsc._dictionary_learning.events.analysis import MIN_ONSET_COUNT, SignalAnalysis
from sktcsc._dictionary_learning.events.pursuit import (
    MIN_Z_SCORE,
    Correlator,
    Matches,
    add_matches,
    find_local_maxima,
)
from sktcsc._dictionary_learning.excerpts import select_evenly
from sktcsc._utils.stacks import compute_squared_norms

MIN_RECURRENCE_COUNT = 3

_MAX_PEAK_COUNT = 192  # Only the steps around this many energy peaks are searched.
_CANDIDATE_COUNT = 8
_SURVIVOR_COUNTS = (4, 2, 2, 1)  # Of the candidates, after each refinement.
_MAX_ROUNDS = 32
_LENIENT_Z_SCORE = 3.0  # With a given count, even an insignificant template beats a random patch.
_MIN_LOCAL_Z_SCORE = 4.0  # In standard deviations of the matched patch itself.
_MIN_GAIN = 30.0  # In units of the noise variance.
_MIN_GAIN_FRACTION = 0.01  # Of the total gain of the earlier templates.
_DUPLICATE_CORRELATION = 0.8
_FREQUENT_DUPLICATE_CORRELATION = 0.92


class _Template(NamedTuple):
    waveform: np.ndarray  # (length, n_channels), whitened and of unit norm
    starts: np.ndarray  # Of its matches.
    weights: np.ndarray  # The signed weight of each match in `waveform`.
    z_scores: np.ndarray  # The correlation of each match with the mean of the others.
    reliability: float  # The fraction of its correlation with its matches that is not their noise.

    def compute_gain(self, threshold: float) -> float:
        """Return the cross-validated decrease of a lasso objective whose alpha is `threshold`."""
        return np.square(np.maximum(self.z_scores - threshold, 0)).sum() / 2

    @property
    def is_significant(self) -> bool:
        return self.compute_gain(MIN_Z_SCORE) > _MIN_GAIN

    @property
    def is_frequent(self) -> bool:
        """Whether it is accurate and common enough to count even if weak or like another."""
        return len(self.starts) >= _MAX_PEAK_COUNT // 8 and self.reliability > 0.9


class TemplateSearch:
    """Finds the distinct waveforms of `length` steps that recur in a signal.

    Parameters
    ----------
    max_count : int or None
        If None, only significant templates are returned. Otherwise, weaker ones are too.

    Attributes
    ----------
    has_significant_template : bool
        After `find_atoms`, whether any template recurs more than one of pure noise would.
    """

    def __init__(
        self,
        analysis: SignalAnalysis,
        length: int,
        max_count: int | None,
        constraint: AtomConstraint,
        positive: bool,
    ) -> None:
        self._analysis = analysis
        self._length = length
        self._max_count = max_count
        self._constraint = constraint
        self._positive = positive
        self._threshold = MIN_Z_SCORE if max_count is None else _LENIENT_Z_SCORE
        self._has_onsets = len(analysis.onsets) >= MIN_ONSET_COUNT
        self._signal, self._energy, self._steps = _extract_peak_regions(analysis, length)
        self.has_significant_template = False

    def find_atoms(self, seed: int) -> np.ndarray:
        """Return atoms of shape (n_atoms, length, n_channels), not whitened, and possibly none."""
        length = self._length
        onsets = self._analysis.onsets
        templates: list[_Template] = []
        atoms = []
        matched_steps = np.empty(0, int)
        values = self._analysis.values
        if self._analysis.has_noise_model:  # The mean of an ignored channel is mostly chance.
            values = values * self._analysis.filters.any(axis=1)
        for template in self._generate_templates(np.random.default_rng(seed)):
            centres = self._steps[template.starts + length // 2]
            if templates and _is_time_locked(centres, matched_steps, onsets, length):
                continue
            matched_steps = np.union1d(matched_steps, centres)
            if not any(_is_duplicate(template, earlier) for earlier in templates):
                templates.append(template)
                starts = centres - length // 2
                atoms.append(_average_matches(values, starts, template.weights, length))
            if len(atoms) == self._max_count:
                break
        self.has_significant_template = any(template.is_significant for template in templates)
        return self._constraint.normalize(np.reshape(atoms, (-1, length, self._signal.shape[1])))

    def _generate_templates(self, random_generator: np.random.Generator) -> Iterator[_Template]:
        """Yield a template in each round, and remove its matches, until rounds find none."""
        # Events without onsets are weak, so many candidates are noise.
        remaining_attempts = 1 if self._has_onsets else 3
        total_gain = 0.0
        for _ in range(_MAX_ROUNDS):
            waveforms = _sample_candidates(
                self._signal, self._energy, self._length, random_generator
            )
            if not len(waveforms):
                return
            correlator = Correlator(self._signal, self._length)
            template = self._refine_candidates(correlator, waveforms)
            gain = template.compute_gain(self._threshold)
            if gain > max(
                _MIN_GAIN, 0 if template.is_frequent else _MIN_GAIN_FRACTION * total_gain
            ):
                yield template
                total_gain += gain
                self._remove_matches(correlator, template)
            elif not (remaining_attempts := remaining_attempts - 1):
                return

    def _refine_candidates(self, correlator: Correlator, waveforms: np.ndarray) -> _Template:
        """Return the best template that iterated averaging makes of `waveforms`."""
        for survivor_count in _SURVIVOR_COUNTS:
            correlations = correlator.correlate(waveforms)
            templates = _refine_templates(
                self._signal, correlations, self._length, self._constraint, self._positive
            )
            if self._analysis.noise_inflation > 1:
                templates = [self._correct_z_scores(template) for template in templates]
            templates.sort(key=lambda template: -template.compute_gain(self._threshold))
            # Weak templates take several iterations to rise above the noise.
            survivors = templates[: survivor_count if self._has_onsets else None]
            waveforms = np.array([template.waveform for template in survivors])
        return templates[0]

    def _correct_z_scores(self, template: _Template) -> _Template:
        """Scale `z_scores` by `noise_inflation`, if most matches exceed their local noise.

        Amplitude-modulated noise has quiet intervals too, but its matches fit poorly.
        """
        patches = _take_patches(self._signal, template.starts, self._length)
        envelope = uniform_filter1d(np.square(template.waveform), self._length // 4 | 1, axis=0)
        local_stds = np.sqrt(np.tensordot(np.square(patches), abs(envelope), 2))
        is_distinct = template.z_scores > _MIN_LOCAL_Z_SCORE * local_stds
        if 2 * is_distinct.sum() <= len(is_distinct):
            return template
        return template._replace(z_scores=self._analysis.noise_inflation * template.z_scores)

    def _remove_matches(self, correlator: Correlator, template: _Template) -> None:
        """Zero the occurrences of any amplitude that fit nearly as well as the matches.

        Those of a similar but different shape remain for a later round. Dense events are
        subtracted instead, since zeroing would also remove those that overlap them.
        """
        [correlations] = correlator.correlate(template.waveform[None])
        threshold = MIN_Z_SCORE / self._analysis.noise_inflation
        starts = _find_matches(correlations, self._length, self._positive, threshold)
        if self._analysis.noise_inflation > 1:
            matches = Matches(starts, np.zeros_like(starts), -correlations[starts].astype(float))
            add_matches(self._signal, template.waveform[None], matches)
            energy = np.square(self._signal, dtype=float).sum(axis=1)
            self._energy = abs(uniform_filter1d(energy, max(1, self._length // 2)))
            return
        starts = np.union1d(starts, template.starts)
        fits = _compute_fits(self._signal, correlations, starts, self._length)
        starts = starts[fits >= 0.8 * np.median(fits[np.isin(starts, template.starts)])]
        steps = starts[:, None] + np.arange(self._length)
        self._signal[steps] = 0
        self._energy[steps] = 0


def _extract_peak_regions(
    analysis: SignalAnalysis, length: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Concatenate the steps around energy peaks, with the few strongest peaks attenuated.

    Returns the whitened signal, the smoothed energy and the original index of each step, all
    padded by two atom lengths.
    """
    radius = max(1, length // 2)
    energy = abs(uniform_filter1d(analysis.energy, radius))
    peaks = _rank_peaks(energy, radius)[: max(len(analysis.onsets), _MAX_PEAK_COUNT)]
    is_peak = np.zeros(len(energy), bool)
    is_peak[peaks[select_evenly(len(peaks), _MAX_PEAK_COUNT)]] = True
    steps = np.flatnonzero(maximum_filter1d(is_peak, 3 * length) | (len(peaks) == 0))

    onset_count = len(analysis.onsets)
    rare_count = max(4, onset_count // 20)
    if onset_count >= MIN_RECURRENCE_COUNT:  # A few onsets may be all the events that there are.
        rare_count = min(rare_count, onset_count // 2)
    limit = 4 * energy[peaks[: rare_count + 1]].min(initial=1e300)
    attenuation = limit / np.maximum(maximum_filter1d(energy[steps], 2 * length), limit)
    whitened = analysis.whitened[steps] * np.sqrt(attenuation, dtype=np.float32)[:, None]
    return (
        np.pad(whitened, ((2 * length, 2 * length), (0, 0))),
        np.pad(energy[steps] * attenuation, 2 * length),
        np.pad(steps, 2 * length, "edge"),
    )


def _sample_candidates(
    signal: np.ndarray, energy: np.ndarray, length: int, random_generator: np.random.Generator
) -> np.ndarray:
    """Return tapered patches around peaks of `energy`, at ranks that are spaced geometrically."""
    peaks = _rank_peaks(energy, max(1, length // 2))
    levels = (
        np.arange(_CANDIDATE_COUNT) + random_generator.random(_CANDIDATE_COUNT)
    ) / _CANDIDATE_COUNT
    ranks = np.unique(((1 + len(peaks) / 4) ** levels).astype(int) - 1)[: len(peaks)]
    return normalize_atoms(taper_patches(_take_patches(signal, peaks[ranks] - length // 2, length)))


def _refine_templates(
    signal: np.ndarray,
    correlations: np.ndarray,
    length: int,
    constraint: AtomConstraint,
    positive: bool,
) -> list[_Template]:
    """Return, for each row of `correlations`, the centred mean of its best matches in `signal`."""
    [max_shift] = get_max_shift((length,))
    matches = []
    sums = []
    for row in correlations:
        starts = _find_matches(row, length, positive, 0.0)
        threshold = _get_third_largest(abs(row[starts])) / 2
        starts = starts[abs(row[starts]) > threshold]
        # A strong waveform of another shape can correlate as much as a match, but fits worse.
        fits = _compute_fits(signal, row, starts, length)
        starts = starts[fits >= _get_third_largest(fits) / 2]
        weights = np.copysign(np.minimum(abs(row[starts]) - threshold, threshold), row[starts])
        patches = _take_patches(signal, starts - max_shift, length + 2 * max_shift)
        matches.append((starts, weights, patches))
        sums.append(np.tensordot(weights, patches, 1))
    shifts = find_best_shifts(constraint.truncate_rank(np.array(sums, float)), (length,))[:, 0]
    windows = [slice(max_shift + shift, max_shift + shift + length) for shift in shifts]
    waveforms = constraint.normalize(
        np.array([total[window] for total, window in zip(sums, windows)], float)
    )
    return [
        _Template(
            waveform, starts + shift, weights, *_cross_validate_patches(patches[:, window], weights)
        )
        for waveform, shift, window, (starts, weights, patches) in zip(
            waveforms, shifts, windows, matches
        )
    ]


def _compute_fits(
    signal: np.ndarray, correlations: np.ndarray, starts: np.ndarray, length: int
) -> np.ndarray:
    """Return the fraction of the energy of each patch that a unit waveform explains."""
    energies = compute_squared_norms(_take_patches(signal, starts, length))
    return np.square(correlations[starts]) / np.maximum(energies, 1e-30)


def _get_third_largest(values: np.ndarray) -> float:
    """Skip the largest value, which may be the candidate's own, and one that may be chance."""
    return np.sort(values)[-3:][:1].sum()


def _cross_validate_patches(patches: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the `z_scores` and the `reliability` of the weighted mean of `patches`."""
    total = np.tensordot(weights, patches, 1)
    products = np.tensordot(patches, total, 2).astype(float)
    self_products = weights * compute_squared_norms(patches)
    squared_norm = float(weights @ products)
    rest_squared_norms = squared_norm - weights * (2 * products - self_products)
    rest_norms = np.sqrt(np.maximum(rest_squared_norms, 1e-4 * squared_norm + 1e-300))
    held_out = np.sign(weights) * (products - self_products) / rest_norms
    return held_out, abs(weights) @ held_out / (np.sqrt(abs(squared_norm)) or 1)


def _is_time_locked(
    steps: np.ndarray, earlier_steps: np.ndarray, onsets: np.ndarray, length: int
) -> bool:
    """Return whether matches lie at a fixed lag from earlier ones, and have no onsets of their own.

    They are then a part of those events, as the T wave is of a heartbeat.
    """
    if len(onsets) and np.median(abs(steps[:, None] - onsets).min(axis=1)) < length / 4:
        return False
    following = earlier_steps.searchsorted(steps)
    lags = steps - earlier_steps.take([following - 1, following], mode="clip")
    deviations = np.median(abs(lags - np.median(lags, axis=1, keepdims=True)), axis=1)
    return bool(deviations.min() < length / 4)


def _is_duplicate(template: _Template, earlier: _Template) -> bool:
    correlation = align_atoms(template.waveform[None], earlier.waveform[None])[0].item()
    limit = _FREQUENT_DUPLICATE_CORRELATION if template.is_frequent else _DUPLICATE_CORRELATION
    return abs(correlation) >= limit * template.reliability


def _average_matches(
    values: np.ndarray, starts: np.ndarray, weights: np.ndarray, length: int
) -> np.ndarray:
    """Return a robust weighted mean of patches, each minus the line through its two margins."""
    margin = max(1, length // 4)
    patches = _take_patches(values, starts - margin, length + 2 * margin)
    ramp = (np.arange(length)[:, None] + (margin + 1) / 2) / (length + margin)
    left = patches[:, :margin].mean(axis=1, keepdims=True)
    right = patches[:, -margin:].mean(axis=1, keepdims=True)
    patches = patches[:, margin:-margin] - left - (right - left) * ramp
    energies = compute_squared_norms(patches) + 1e-300
    limit = np.median(abs(weights))
    weights = weights.clip(-limit, limit) * np.minimum(1, 2 * np.median(energies) / energies)
    weights /= abs(weights).sum()
    spectra = fft.rfft(patches * np.sign(weights)[:, None, None], axis=1)
    mean = np.tensordot(abs(weights), spectra, 1)
    # Hum or a noisy channel averages out slowly, so frequencies within their error are removed.
    squared_errors = np.tensordot(np.square(weights), np.square(abs(spectra - mean)), 1)
    power = np.square(abs(mean)) + 1e-300
    gains = np.maximum(1 - 3 * squared_errors / power, 1e-3)
    return fft.irfft(gains * mean, length, axis=0)


def _find_matches(
    correlations: np.ndarray, length: int, positive: bool, threshold: float
) -> np.ndarray:
    """Return the starts at which `correlations` peaks above `threshold`, outside the padding."""
    interior = correlations[length : -2 * length]
    return length + find_local_maxima(
        interior if positive else abs(interior), length // 2, threshold
    )


def _rank_peaks(energy: np.ndarray, radius: int) -> np.ndarray:
    """Return the local maxima of `energy`, the highest first."""
    peaks = find_local_maxima(energy, radius, 1e-12 * energy.max())
    return peaks[np.argsort(-energy[peaks], kind="stable")]


def _take_patches(signal: np.ndarray, starts: np.ndarray, length: int) -> np.ndarray:
    return signal.take(starts[:, None] + np.arange(length), axis=0, mode="clip")
