"""Selecting the working set: the non-zero codes, and the zeros that most violate optimality."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sktcsc._csc.backends.cpu.correlation import Correlator, DirectCorrelator, correlate_positions
from sktcsc._csc.backends.cpu.tiling import slice_codes
from sktcsc._csc.backends.protocol import Optimality
from sktcsc._csc.codes import Codes
from sktcsc._utils.jit import jit_inline, jit_kernel
from sktcsc._utils.vectors import LANES, load, maximum, multiply, reduce_max, splat

_MAX_NEW_ENTRIES = 2**17  # Per call of a kernel, whose output is allocated for the worst case.
_DIRECT_BLOCK_SIZE = 192  # Positions, whose correlations stay in a processor's cache.


class SelectionRule(NamedTuple):
    """The parameters of a scan; `Workspace.scan_residual` describes the selection."""

    sample_pixels: int
    alpha: np.ndarray  # (n_samples,)
    positive: bool
    per_position: int
    admitted_maps: np.ndarray  # (n_samples, n_atoms)
    is_per_map: bool  # Whether to apply `admitted_maps`, and to accumulate the excess.


class _Outputs(NamedTuple):
    selected: Codes
    correlations: np.ndarray
    upper_bounds: np.ndarray
    optimality: Optimality


def select_working_set(
    correlator: Correlator,
    flat: np.ndarray,
    positions: np.ndarray,
    codes: Codes,
    rule: SelectionRule,
    upper_bounds: np.ndarray,
) -> tuple[Codes, np.ndarray, Optimality]:
    """Return the new working set, its correlations, and the statistics for the duality gap.

    Codes outside the sorted `positions` are dropped. The largest correlation with `flat` at each
    of `positions` is written to `upper_bounds`.
    """
    dtype = upper_bounds.dtype
    map_shape = rule.admitted_maps.shape
    optimality = Optimality(np.zeros(map_shape[0]), np.zeros(map_shape), np.zeros(map_shape[0]))
    code_chunks = [Codes.allocate(dtype)]
    correlation_chunks = [np.empty(0, dtype)]
    for chunk, select in _generate_chunks(correlator, flat, positions, rule.per_position):
        current = slice_codes(codes, chunk[0], chunk[-1] + 1)
        capacity = len(current.value) + rule.per_position * len(chunk)
        selected = Codes.allocate(dtype, capacity)
        correlations = np.empty(capacity, dtype)
        outputs = _Outputs(selected, correlations, upper_bounds, optimality)
        _, count = select(current, rule, outputs, 0, 0)
        code_chunks.append(selected.take(slice(count)))
        correlation_chunks.append(correlations[:count])
    return Codes.concatenate(code_chunks), np.concatenate(correlation_chunks), optimality


def _generate_chunks(
    correlator: Correlator, flat: np.ndarray, positions: np.ndarray, per_position: int
) -> Iterator[tuple[np.ndarray, Callable[..., tuple[int, int]]]]:
    """Yield ranges of `positions`, each with the kernel that selects among them."""
    if isinstance(correlator, DirectCorrelator):
        chunk_size = _MAX_NEW_ENTRIES // (1 + per_position) + 1
        for start in range(0, len(positions), chunk_size):
            chunk = positions[start : start + chunk_size]
            yield chunk, partial(_correlate_and_select, correlator, flat, chunk)
    else:
        for block in correlator.generate_blocks(flat, positions):
            yield block.positions, partial(_select_in_block, *block)


@jit_kernel
def _correlate_and_select(
    correlator: DirectCorrelator,
    flat: np.ndarray,
    positions: np.ndarray,
    current: Codes,
    rule: SelectionRule,
    outputs: _Outputs,
    cursor: int,
    count: int,
) -> tuple[int, int]:
    """Call `_select_in_block` on one block after another, without reacquiring the GIL."""
    rows = np.arange(_DIRECT_BLOCK_SIZE)
    for start in range(0, len(positions), _DIRECT_BLOCK_SIZE):
        block = positions[start : start + _DIRECT_BLOCK_SIZE]
        table = correlate_positions(correlator, flat, block)
        cursor, count = _select_in_block(block, table, rows, current, rule, outputs, cursor, count)
    return cursor, count


@jit_inline
def _find_max_magnitude(array: np.ndarray, start: int, width: int, signs: Any) -> float:
    """Return the maximum of zero, `width` entries, and their products with the vector `signs`."""
    maxima = splat(array, 0)
    for i in range(width // LANES):
        chunk = load(array, start + i * LANES)
        maxima = maximum(maxima, maximum(chunk, multiply(chunk, signs)))
    return reduce_max(maxima)


@jit_kernel
def _select_in_block(
    positions: np.ndarray,
    table: np.ndarray,
    rows: np.ndarray,
    current: Codes,
    rule: SelectionRule,
    outputs: _Outputs,
    cursor: int,
    count: int,
) -> tuple[int, int]:
    """Read `current` from `cursor`, write `outputs` from `count`, and return both advanced.

    Overwrites `table`.
    """
    sample_pixels, alpha, positive, per_position, admitted_maps, is_per_map = rule
    selected, correlations, upper_bounds, optimality = outputs
    n_atoms = admitted_maps.shape[1]
    zero = table.dtype.type(0)
    width = n_atoms + -n_atoms % LANES
    sign = table.dtype.type(0 if positive else -1)
    signs = splat(table, sign)
    for i in range(len(positions)):
        position = positions[i]
        row = np.uintp(rows[i])
        sample = np.uint32(position) // np.uint32(sample_pixels)
        start = rows[i] * table.shape[1]
        threshold = table.dtype.type(alpha[sample])
        upper_bounds[position] = magnitude = _find_max_magnitude(table, start, width, signs)
        optimality.max_correlation[sample] = max(optimality.max_correlation[sample], magnitude)
        for k in range(n_atoms if is_per_map and magnitude > threshold else 0):
            excess = max(max(table[row, k], sign * table[row, k]) - threshold, zero)
            optimality.excess[sample, k] += excess * excess
        while cursor < len(current.value) and current.position[cursor] <= position:
            atom = current.atom[cursor]
            value = current.value[cursor]
            cursor += 1
            if value == 0 or current.position[cursor - 1] < position:
                continue
            selected.position[count] = position
            selected.atom[count] = atom
            selected.value[count] = value
            correlations[count] = table[row, atom]
            optimality.code_correlation[sample] += np.float64(value) * correlations[count]
            count += 1
        if magnitude <= threshold:
            continue
        for j in range(count - 1, -1, -1):
            if selected.position[j] != position:
                break
            table[row, selected.atom[j]] = 0
        for k in range(n_atoms if is_per_map else 0):
            table[row, k] *= admitted_maps[sample, k]
        for _ in range(per_position):
            magnitude = _find_max_magnitude(table, start, width, signs)
            if magnitude <= threshold:
                break
            atom = 0
            while max(table[row, np.uintp(atom)], sign * table[row, np.uintp(atom)]) != magnitude:
                atom += 1
            selected.position[count] = position
            selected.atom[count] = atom
            selected.value[count] = 0
            correlations[count] = table[row, atom]
            table[row, atom] = 0
            count += 1
    return cursor, count
