"""Correlating and adding single atoms, and the sums over a list of codes.

`flat`, `residual` and `weights` are flat arrays, and `atoms` are packed. An atom that wraps around
is applied once for each subset of the axes that it wraps; `weights`, which are zero in the
margins, clip each copy.
"""

import numpy as np

from sktcsc._csc.backends.cpu.packing import CLIPPED, Stencil
from sktcsc._csc.backends.protocol import ObjectiveTerms
from sktcsc._csc.codes import Codes
from sktcsc._utils.jit import jit_inline, jit_kernel
from sktcsc._utils.vectors import LANES, add, load, multiply, multiply_add, reduce_sum, splat, store


@jit_inline
def compute_dot_product(
    flat: np.ndarray, start: int, offsets: np.ndarray, atoms: np.ndarray, atom: int
) -> float:
    """Return the inner product of one atom with the chunks of `flat` at ``start + offsets``."""
    sum0 = sum1 = sum2 = sum3 = splat(flat, 0)  # Four accumulators hide the latency of each.
    row = atom * atoms.shape[1]
    for group in range(len(offsets) // 4):
        i = 4 * group
        sum0 = multiply_add(load(flat, start + offsets[i]), load(atoms, row), sum0)
        sum1 = multiply_add(load(flat, start + offsets[i + 1]), load(atoms, row + LANES), sum1)
        sum2 = multiply_add(load(flat, start + offsets[i + 2]), load(atoms, row + 2 * LANES), sum2)
        sum3 = multiply_add(load(flat, start + offsets[i + 3]), load(atoms, row + 3 * LANES), sum3)
        row += 4 * LANES
    return reduce_sum(add(add(sum0, sum1), add(sum2, sum3)))


@jit_inline
def _get_first_entry(stencil: Stencil, position: int, axes: int) -> int:
    """Return the first entry of the copy of an atom that is wrapped around the bit set `axes`."""
    return (position - stencil.wrap_offsets[np.uintp(axes)]) * stencil.n_channels


@jit_inline
def get_flags(stencil: Stencil, position: int) -> int:
    return stencil.flags[np.uint32(position) % np.uint32(len(stencil.flags))]


@jit_inline
def correlate_atom(
    flat: np.ndarray, stencil: Stencil, atoms: np.ndarray, position: int, atom: int, flags: int
) -> float:
    result = flat.dtype.type(0)
    axes = wrapped_axes = flags >> 2
    while True:
        start = _get_first_entry(stencil, position, axes)
        result += compute_dot_product(flat, start, stencil.chunk_offsets, atoms, atom)
        if axes == 0:
            return result
        axes = (axes - 1) & wrapped_axes  # The next smaller subset.


@jit_inline
def add_atom(
    flat: np.ndarray,
    weights: np.ndarray,
    stencil: Stencil,
    atoms: np.ndarray,
    position: int,
    atom: int,
    flags: int,
    coefficient: float,
) -> None:
    offsets = stencil.chunk_offsets
    row = atom * atoms.shape[1]
    scale = splat(flat, coefficient)
    axes = wrapped_axes = flags >> 2
    while True:
        start = _get_first_entry(stencil, position, axes)
        for group in range(len(offsets) // 4):
            for i in range(4 * group, 4 * group + 4):
                entry = start + offsets[np.uintp(i)]
                chunk = load(atoms, row + i * LANES)
                if flags & CLIPPED:
                    chunk = multiply(chunk, load(weights, entry))
                store(flat, entry, multiply_add(scale, chunk, load(flat, entry)))
        if axes == 0:
            return
        axes = (axes - 1) & wrapped_axes


@jit_kernel
def add_atoms(
    flat: np.ndarray, weights: np.ndarray, stencil: Stencil, atoms: np.ndarray, codes: Codes
) -> None:
    """Add each code times its atom, times `weights`, to `flat`."""
    for i in range(len(codes.value)):
        position = np.intp(codes.position[i])
        value = codes.value[i]
        if value != 0:
            flags = get_flags(stencil, position)
            add_atom(flat, weights, stencil, atoms, position, np.intp(codes.atom[i]), flags, value)


@jit_kernel
def correlate_atoms(
    flat: np.ndarray, stencil: Stencil, atoms: np.ndarray, codes: Codes
) -> np.ndarray:
    """Return the inner product of `flat` with the atom of each entry of `codes`."""
    correlations = np.empty(len(codes.value), flat.dtype)
    for i in range(len(correlations)):
        position = np.intp(codes.position[i])
        flags = get_flags(stencil, position)
        atom = np.intp(codes.atom[i])
        correlations[i] = correlate_atom(flat, stencil, atoms, position, atom, flags)
    return correlations


@jit_kernel
def accumulate_patches(
    flat: np.ndarray, stencil: Stencil, codes: Codes, code_limits: np.ndarray, sums: np.ndarray
) -> np.ndarray:
    """Add each code, clipped to its atom's limit, times its patch to that atom's packed `sums`.

    Returns each atom's sum of codes times clipped codes.
    """
    offsets = stencil.chunk_offsets
    curvature = np.zeros(len(sums))
    for i in range(len(codes.value)):
        value = codes.value[i]
        limit = code_limits[codes.atom[i]]
        if value == 0:
            continue
        clipped = min(max(value, -limit), limit)
        curvature[codes.atom[i]] += clipped * value
        position = np.intp(codes.position[i])
        scale = splat(flat, clipped)
        row = codes.atom[i] * sums.shape[1]
        axes = wrapped_axes = get_flags(stencil, position) >> 2
        while True:
            start = _get_first_entry(stencil, position, axes)
            for j in range(len(offsets)):
                entry = row + j * LANES
                chunk = load(flat, start + offsets[j])
                store(sums, entry, multiply_add(scale, chunk, load(sums, entry)))
            if axes == 0:
                break
            axes = (axes - 1) & wrapped_axes
    return curvature


@jit_kernel
def accumulate_objective_terms(
    residual: np.ndarray,
    stencil: Stencil,
    span: tuple[int, int],
    codes: Codes,
    terms: ObjectiveTerms,
) -> None:
    """Add the contributions of the residual in `span` and of its `codes` to `terms`."""
    sample_pixels = len(stencil.flags)
    i = 0
    for sample in range(span[0] // sample_pixels, (span[1] - 1) // sample_pixels + 1):
        start = max(span[0], sample * sample_pixels)
        stop = min(span[1], (sample + 1) * sample_pixels)
        squared_norm = l1_norm = 0.0
        for j in range(np.uintp(start * stencil.n_channels), np.uintp(stop * stencil.n_channels)):
            squared_norm += np.float64(residual[j]) * residual[j]
        while i < len(codes.value) and codes.position[i] < stop:
            value = np.float64(codes.value[i])
            l1_norm += abs(value)
            terms.squared_map_norms[sample, np.uintp(codes.atom[i])] += value * value
            i += 1
        terms.data_loss[sample] += squared_norm / 2
        terms.l1_norm[sample] += l1_norm
