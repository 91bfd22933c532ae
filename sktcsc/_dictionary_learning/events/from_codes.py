"""Events from sparse codes, for samples of any order: adjacent codes are merged and refitted."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import fft, ndimage
from scipy.spatial import KDTree

from sktcsc._csc.atoms import find_peak_positions, normalize_atoms
from sktcsc._csc.backends.cpu.backend import CpuBackend
from sktcsc._csc.background import fit_background
from sktcsc._csc.cd.sweeps import sweep_working_set
from sktcsc._csc.codes import Codes
from sktcsc._csc.layout import Layout, get_layout
from sktcsc._csc.model import (
    CodingReport,
    Model,
    build_problem,
    decode_stack,
    encode_stack,
    subtract_background,
)
from sktcsc._csc.patches import build_patch_indices, get_max_shift
from sktcsc._csc.problem import Problem
from sktcsc._dictionary_learning.events.table import Events
from sktcsc._utils.stacks import compute_squared_norms

_MAIN_LOBE_CORRELATION = 0.25  # Two events of one atom are resolved below this autocorrelation.
_MAX_CORRECTION_RATIO = 0.5  # Codes that only correct an event's width reach this fraction of it.
# A Gaussian bump on a background then gets its amplitude to within 3 %.
_REFIT_COUNT = 4
_SWEEPS_PER_REFIT = 16
_NOISE_SAMPLE_SIZE = 512
_MIN_Z_SCORE = 4


def detect_code_events(
    model: Model, atoms: np.ndarray, stack: np.ndarray, n_jobs: int | None, rejects_noise: bool
) -> tuple[Events, CodingReport]:
    """Return the events of `stack` whose peaks lie inside their samples.

    `rejects_noise` raises the threshold above alpha, as `_compute_adaptive_thresholds` describes.
    """
    model = replace(model, backend=CpuBackend())  # Merging works on host arrays.
    (layout, _, solution), report = encode_stack(model, atoms, stack, n_jobs)
    detrended = subtract_background(model, stack)
    codes = solution.codes.drop_zeros()
    values = codes.value / detrended.scale_factor[codes.position // layout.sample_pixels]
    codes = codes._replace(value=values.astype(model.dtype))
    problem = build_problem(model, detrended)
    codes = _refit_codes(problem, atoms, codes, model.knot_spacing, rejects_noise, n_jobs)

    sample, corners = layout.unravel_positions(codes.position)
    peaks = np.stack(corners, axis=1) + find_peak_positions(atoms)[codes.atom]
    peaks = peaks % layout.shape if layout.circular else peaks - layout.margin
    inside = np.flatnonzero(((peaks >= 0) & (peaks < layout.shape)).all(axis=1))
    order = inside[np.lexsort((*peaks[inside].T[::-1], sample[inside]))]
    amplitudes = (codes.value * detrended.scale_factor[sample]).astype(stack.dtype)
    columns = (sample, codes.atom.astype(np.intp), peaks, amplitudes)
    return Events(len(stack), *(column[order] for column in columns)), report


def _refit_codes(
    problem: Problem,
    atoms: np.ndarray,
    codes: Codes,
    knot_spacing: tuple[float, ...] | None,
    rejects_noise: bool,
    n_jobs: int | None,
) -> Codes:
    """Alternately merge `codes`, refit them by least squares, and drop those below the threshold.

    The background was fitted first and absorbed some of each event, so each round restores the
    background of the current events to the target.
    """
    layout = get_layout(problem.target.shape, atoms.shape[1:-1], problem.circular)
    squared_norms = compute_squared_norms(atoms)
    atoms = atoms.astype(problem.target.dtype)
    unpenalized = replace(problem, alpha=0 * problem.alpha, tube_alpha=0 * problem.alpha)
    for refit_index in range(_REFIT_COUNT):
        codes = _merge_codes(layout, codes, atoms)
        if refit_index and knot_spacing:
            background = decode_stack(layout, atoms, codes, None, None)
            background -= fit_background(background, problem.observed_mask, knot_spacing)[1]
            if problem.observed_mask is not None:
                background *= problem.observed_mask
            target = np.add(background, problem.target, out=background)
            unpenalized = replace(unpenalized, target=target)
        workspace = unpenalized.create_workspace(atoms, codes, n_jobs)
        sweep_working_set(workspace, _SWEEPS_PER_REFIT)
        codes = workspace.get_codes()
        sample = codes.position // layout.sample_pixels
        magnitudes = abs(codes.value) * squared_norms[codes.atom]
        thresholds = problem.alpha[sample]
        if rejects_noise:
            noise_stds = _estimate_correlation_stds(layout.get_interior(workspace.residual), atoms)
            map_indices = sample * len(atoms) + codes.atom
            thresholds = _compute_adaptive_thresholds(
                thresholds, noise_stds.ravel()[map_indices], map_indices, magnitudes
            )
        codes = codes.take(magnitudes > thresholds)
    return codes


def _compute_adaptive_thresholds(
    alphas: np.ndarray, noise_stds: np.ndarray, map_indices: np.ndarray, magnitudes: np.ndarray
) -> np.ndarray:
    """Return the threshold for each code, given arrays of shape (n_codes,).

    Codes below twice alpha and a fifth of the typical magnitude in their map only correct other
    events. Codes above twice alpha and half of it are kept, since a dense pattern would otherwise
    count as its own noise. In between, the noise decides.
    """
    order = np.lexsort((magnitudes, map_indices))
    first = map_indices[order].searchsorted(map_indices, "left")
    last = map_indices[order].searchsorted(map_indices, "right") - 1
    # The 0.9 quantile lies above the noise and below the outliers.
    typical_magnitudes = magnitudes[order][first + (last - first) * 9 // 10]
    lower = np.minimum(typical_magnitudes / 5, 2 * alphas)
    upper = np.maximum(typical_magnitudes / 2, 2 * alphas)
    return np.maximum(alphas, (_MIN_Z_SCORE * noise_stds).clip(lower, upper))


def _estimate_correlation_stds(residual: np.ndarray, atoms: np.ndarray) -> np.ndarray:
    """Return the root mean square correlation of each sample's residual with each atom."""
    shape = tuple(map(min, atoms.shape[1:-1], residual.shape[1:-1]))
    grid_shape = np.subtract(residual.shape[1:-1], shape) + 1
    chosen = np.unique(
        np.random.default_rng(0).integers(grid_shape.prod(), size=_NOISE_SAMPLE_SIZE)
    )
    indices: list[Any] = build_patch_indices(np.unravel_index(chosen, grid_shape), shape)
    patches = residual[:, *indices].reshape(len(residual), len(chosen), -1)
    correlations = patches @ atoms[:, *map(slice, shape)].reshape(len(atoms), -1).T
    return np.sqrt(np.square(correlations).mean(axis=1))


def _merge_codes(layout: Layout, codes: Codes, atoms: np.ndarray) -> Codes:
    """Return one code for each cluster, at the cluster's centroid.

    A code joins a larger one of the same atom if it lies in the main lobe of that atom's
    autocorrelation, if it is below the side lobe of the larger one, or if it is close and so small
    that it only corrects the shape.
    """
    sample, corners = layout.unravel_positions(codes.position)
    coordinates = np.stack(corners, axis=1)
    magnitudes = abs(codes.value)
    ranks = np.argsort(np.argsort(magnitudes, kind="stable"))
    first, second = _find_overlapping_pairs(layout, sample * len(atoms) + codes.atom, coordinates)
    weak, strong = np.where(ranks[first] < ranks[second], [first, second], [second, first])
    lags = coordinates[weak] - coordinates[strong]
    if layout.circular:
        half_grid = np.array(layout.grid_shape) // 2
        lags = (lags + half_grid) % layout.grid_shape - half_grid

    autocorrelations, main_lobe_mask = _compute_autocorrelations(atoms)
    lag_index = (codes.atom[weak], *(lags + layout.margin).T)
    is_in_main_lobe = main_lobe_mask[lag_index]
    is_close = (abs(lags) <= get_max_shift(layout.atom_shape)).all(axis=1)
    max_ratios = np.maximum(autocorrelations[lag_index], _MAX_CORRECTION_RATIO * is_close)
    is_kept = np.ones(len(magnitudes), bool)
    is_kept[weak[is_in_main_lobe | (magnitudes[weak] < max_ratios * magnitudes[strong])]] = False

    weights = is_in_main_lobe * magnitudes[weak]
    moments = np.zeros(coordinates.shape)
    np.add.at(moments, strong, lags * weights[:, None])
    total_weights = magnitudes + np.bincount(strong, weights, len(magnitudes))
    shifts = np.rint(moments / total_weights[:, None]).astype(int)
    coordinates = (coordinates + shifts) % layout.grid_shape
    map_coordinates = (codes.atom[is_kept], *coordinates[is_kept].T)
    merged = layout.build_codes(sample[is_kept], map_coordinates, codes.value[is_kept])
    return merged.sort_by_position()


def _find_overlapping_pairs(
    layout: Layout, map_indices: np.ndarray, coordinates: np.ndarray
) -> np.ndarray:
    """Return the indices of each two codes of one map whose atoms overlap: (2, n_pairs)."""
    radii = np.array(layout.margin) + 0.5
    periods = [0, *(layout.grid_shape / radii)] if layout.circular else None
    points = np.c_[2.0 * map_indices, coordinates / radii]
    tree = KDTree(points, boxsize=periods, balanced_tree=False)
    return tree.query_pairs(1, np.inf, output_type="ndarray").T


def _compute_autocorrelations(atoms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the magnitude of each atom's autocorrelation, and a mask of its main lobe."""
    axes = tuple(range(1, atoms.ndim - 1))
    shape = 2 * np.array(atoms.shape[1:-1]) - 1
    spectra = fft.rfftn(normalize_atoms(atoms.astype(float)), shape, axes)
    correlations = fft.fftshift(fft.irfftn(np.square(abs(spectra)).sum(axis=-1), shape, axes), axes)
    # Adjacent lags always count, since an event between two pixels is coded by both.
    is_adjacent = np.zeros(correlations.shape, bool)
    is_adjacent[:, *(slice(max(size // 2 - 1, 0), size // 2 + 2) for size in shape)] = True
    within_atom = ndimage.generate_binary_structure(is_adjacent.ndim, 1)
    within_atom[[0, 2]] = False
    is_high = is_adjacent | (correlations > _MAIN_LOBE_CORRELATION)
    return abs(correlations), ndimage.binary_propagation(is_adjacent, within_atom, is_high)
