"""Patches: the atom-shaped windows of a sample."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sktcsc._csc.backends.dispatch import get_backend
from sktcsc._csc.background import interpolate_missing
from sktcsc._csc.codes import Array
from sktcsc._utils.devices import to_numpy

_MIN_SHIFT_GAIN = 0.002  # The fraction of its energy that an atom must gain by a shift.


def compute_patch_energies(stack: Array, atom_shape: tuple[int, ...]) -> Array:
    """Return the sum of squares of the patch that starts at each pixel, zero-padded at the end."""
    return get_backend(stack).compute_patch_energies(stack, atom_shape)


def build_patch_indices(corners: Sequence[np.ndarray], shape: tuple[int, ...]) -> list[np.ndarray]:
    """Return, for each axis, the index array that extracts patches with these first `corners`."""
    return [np.add.outer(start, offset) for start, offset in zip(corners, np.indices(shape))]


def taper_patches(patches: np.ndarray) -> np.ndarray:
    """Multiply patches by a Hann window.

    An atom initialized as a whole patch matches only that location. One initialized as the
    patch's centre matches many, and converges to their common pattern.
    """
    for axis, width in enumerate(patches.shape[1:-1], 2):
        patches = patches * np.hanning(width + 2)[1:-1, *[None] * (patches.ndim - axis)]
    return patches


def get_max_shift(atom_shape: tuple[int, ...]) -> np.ndarray:
    """Return the largest shift of an atom in one recentring, along each axis."""
    return (np.array(atom_shape) + 2) // 4


def find_best_shifts(extended_atoms: np.ndarray, atom_shape: tuple[int, ...]) -> np.ndarray:
    """Return the shift of each atom's window that maximizes its energy, penalized if off-centre.

    `extended_atoms` are larger than `atom_shape` by `get_max_shift` on every side. The result has
    shape (n_atoms, n_axes).
    """
    max_shift = get_max_shift(atom_shape)
    windows = (slice(None), *map(slice, 2 * max_shift + 1))

    def compute_window_energies(weights: np.ndarray) -> np.ndarray:
        return compute_patch_energies(extended_atoms * weights[..., None], atom_shape)[windows]

    scores = compute_window_energies(np.ones(()))
    energies = np.maximum(scores, 1e-300)
    for coords, width in zip(list[np.ndarray](np.indices(extended_atoms.shape[1:-1])), atom_shape):
        centroids = compute_window_energies(np.sqrt(coords)) / energies
        variances = compute_window_energies(coords) / energies - centroids**2
        offsets = np.maximum(abs(centroids - coords[windows[1:]] - (width - 1) / 2) - 1, 0)
        # An offset of one standard deviation halves the score.
        scores /= 1 + (offsets**2 / np.maximum(variances, (width / 8) ** 2)) ** 2
    scores[:, *max_shift] += _MIN_SHIFT_GAIN * energies[:, *max_shift]
    best = scores.reshape(len(extended_atoms), -1).argmax(axis=1)
    return np.stack(np.unravel_index(best, scores.shape[1:]), axis=1) - max_shift


class PatchSample(NamedTuple):
    """A weighted random sample of patches, without replacement."""

    patches: np.ndarray  # (n_patches, *atom_shape, n_channels)
    keys: np.ndarray  # (n_patches,): the largest keys of several samples form a sample of the union

    @classmethod
    def merge(cls, samples: Sequence["PatchSample"], count: int) -> "PatchSample":
        patches, keys = map(np.concatenate, zip(*samples))
        best = np.argsort(-keys, kind="stable")[:count]
        return cls(patches[best], keys[best])


def sample_patches(
    stack: Array,
    observed_mask: Array | None,
    atom_shape: tuple[int, ...],
    count: int,
    random_generator: np.random.Generator,
) -> PatchSample:
    """Draw up to `count` patches that lie inside the samples, in proportion to their energy.

    Missing entries are interpolated, so that an initial atom does not contain the mask's pattern.
    """
    backend = get_backend(stack)
    corner_counts = np.subtract(stack.shape[1:-1], atom_shape) + 1
    if not count or corner_counts.min() < 1:
        return PatchSample(np.empty((0, *atom_shape, stack.shape[-1]), np.float32), np.empty(0))
    energies = compute_patch_energies(stack, atom_shape)[:, *map(slice, corner_counts.tolist())]
    shape = tuple(energies.shape)
    energies = energies.reshape(-1)
    # Drawn on the host, so that all devices select the same patches.
    noise = random_generator.standard_exponential(len(energies), np.float32)
    keys = energies / (backend.to_device(noise) + 1e-12)
    best = backend.find_largest(keys, min(count, len(keys)))
    best = best[energies[best] > 1e-10 * energies.max()]
    sample, *corners = np.unravel_index(to_numpy(best), shape)
    indices = (sample[:, *[None] * len(corners)], *build_patch_indices(corners, atom_shape))
    index = tuple(map(backend.to_device, indices))
    patches = to_numpy(stack[index])
    if observed_mask is not None and len(patches):
        patch_masks = to_numpy(observed_mask[index])
        patches = interpolate_missing(np.where(patch_masks, patches, np.nan), patch_masks)
    return PatchSample(patches, to_numpy(keys[best]))
