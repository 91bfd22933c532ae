"""The initial atoms and the automatic alpha."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace

from sktcsc._csc.atoms import normalize_atoms
from sktcsc._csc.model import DetrendedStack, Model
from sktcsc._csc.patches import PatchSample, compute_patch_energies, sample_patches, taper_patches
from sktcsc._utils.devices import to_numpy

_ALPHA_PER_PATCH_NORM = 0.1


class Initializer(NamedTuple):
    """An estimator's rules for the start of learning. Each receives the first stacks."""

    estimate_alpha: Callable[[list[DetrendedStack]], float]
    initialize_atoms: Callable[[Model, list[DetrendedStack], int], np.ndarray]  # Takes a seed.


def compute_common_scale(stacks: Sequence[DetrendedStack]) -> float:
    """Return the root mean square of all detrended samples, or one if that is zero."""
    scales = np.concatenate([stack.scale for stack in stacks])
    sizes = [math.prod(stack.values.shape[1:]) for stack in stacks for _ in stack.scale]
    return float(np.sqrt(np.average(scales**2, weights=sizes))) or 1.0


def estimate_alpha(
    stacks: Sequence[DetrendedStack], atom_shape: tuple[int, ...], noise_energy: float = 0
) -> float:
    """Return a fraction of the norm of a typical patch, after subtracting `noise_energy`.

    Patches are weighted by their energy, so constant regions have no effect.
    """
    common_scale = compute_common_scale(stacks)
    energy_sum = 0.0
    squared_energy_sum = 0.0
    for stack in stacks:
        energies = compute_patch_energies(stack.values, atom_shape).reshape(len(stack.scale), -1)
        weights = (stack.scale / common_scale) ** 2
        float64 = array_namespace(energies).float64
        energy_sum += weights @ to_numpy(energies.sum(axis=1, dtype=float64))
        squared_energy_sum += weights**2 @ to_numpy((energies**2).sum(axis=1, dtype=float64))
    if not energy_sum:
        return 1.0
    signal_energy = squared_energy_sum / energy_sum - noise_energy / common_scale**2
    return _ALPHA_PER_PATCH_NORM * common_scale * math.sqrt(max(signal_energy, 0))


def initialize_atoms(
    model: Model,
    stacks: Sequence[DetrendedStack],
    seed: int,
    n_atoms: int,
    atom_shape: tuple[int, ...],
) -> np.ndarray:
    """Return tapered patches of the samples, drawn in proportion to their energy."""
    common_scale = compute_common_scale(stacks)
    candidates: list[PatchSample] = []
    # One stream for all stacks, so that the draw does not depend on how samples are stacked.
    random_generator = np.random.default_rng((seed, 0))
    for stack in stacks:
        values = stack.rescale_values(common_scale)
        sample = sample_patches(values, stack.observed_mask, atom_shape, n_atoms, random_generator)
        candidates = [PatchSample.merge([*candidates, sample], n_atoms)]
    patches = taper_patches(candidates[0].patches)
    # The noise separates equal patches, and initializes the atoms for which there is no patch.
    noise = np.random.default_rng(seed).standard_normal((n_atoms, *patches.shape[1:]))
    atoms = 0.01 * normalize_atoms(noise)
    atoms[: len(patches)] += normalize_atoms(patches)
    return model.constraint.normalize(atoms)
