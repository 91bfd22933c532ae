"""The kernels that write to a flat array: synthesis, and sweeps of coordinate descent.

One program visits the codes of one tile in sequence, with one atom's taps spread over its threads.
`code_starts` holds the index of the first code of each tile of each sample, and one more entry.
Indices within one sample fit in 32 bits, since a larger sample would be streamed in slabs.
"""

import triton
import triton.language as tl


@triton.jit
def _locate_patch(
    pixel: tl.tensor,
    tap_offsets: tl.tensor,
    is_tap: tl.tensor,
    source_pixels: tl.tensor,
    weights: tl.tensor,
    CHANNEL_COUNT: tl.constexpr,
    IS_BOUNDARY: tl.constexpr,
    HAS_MASK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Return the entries of one sample under an atom at `pixel`, and which are observed."""
    entries = pixel * CHANNEL_COUNT + tap_offsets
    is_observed = is_tap
    if IS_BOUNDARY:
        sources = tl.load(source_pixels + pixel + tap_offsets // CHANNEL_COUNT, is_tap, -1)
        entries = sources * CHANNEL_COUNT + tap_offsets % CHANNEL_COUNT
        is_observed = sources >= 0
    if HAS_MASK:
        is_observed &= tl.load(weights + entries, is_observed, 0.0) != 0
    return entries, is_observed


@triton.jit
def _visit_codes(
    flat: tl.tensor,
    weights: tl.tensor,
    atoms: tl.tensor,
    tap_offsets: tl.tensor,
    source_pixels: tl.tensor,
    positions: tl.tensor,
    atom_indices: tl.tensor,
    values: tl.tensor,
    step_table: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    sample_origin: tl.tensor,
    includes_zeros: tl.tensor,
    relaxation: tl.tensor,
    CHANNEL_COUNT: tl.constexpr,
    TAP_COUNT: tl.constexpr,
    TAP_BLOCK: tl.constexpr,
    IS_BOUNDARY: tl.constexpr,
    HAS_MASK: tl.constexpr,
    POSITIVE: tl.constexpr,
    IS_SYNTHESIS: tl.constexpr,
) -> None:
    taps = tl.arange(0, TAP_BLOCK)
    is_tap = taps < TAP_COUNT
    for i in range(start, stop):
        old = tl.load(values + i)
        pixel = tl.load(positions + i) - sample_origin
        atom_index = tl.load(atom_indices + i)
        if (old != 0) | includes_zeros:
            entries, is_observed = _locate_patch(
                pixel, tap_offsets, is_tap, source_pixels, weights,
                CHANNEL_COUNT, IS_BOUNDARY, HAS_MASK,
            )  # fmt: skip
            patch = tl.load(flat + entries, is_observed, 0.0)
            atom = tl.load(atoms + atom_index * TAP_COUNT + taps, is_observed, 0.0)
            if IS_SYNTHESIS:
                coefficient = old
            else:
                alpha = tl.load(step_table + 3 * atom_index)
                ridge = tl.load(step_table + 3 * atom_index + 1)
                if IS_BOUNDARY or HAS_MASK:
                    curvature = tl.sum(atom * atom)
                else:
                    curvature = tl.load(step_table + 3 * atom_index + 2)
                is_free = (curvature > 0) & (ridge < float("inf"))
                ridge = tl.where(is_free, ridge, 0.0)
                step = relaxation / tl.where(is_free, curvature + ridge, 1.0)
                target = old + step * (tl.sum(patch * atom) - ridge * old)
                new = tl.maximum(target - step * alpha, 0.0)
                if not POSITIVE:
                    new += tl.minimum(target + step * alpha, 0.0)
                new = tl.where(is_free, new, 0.0)
                coefficient = old - new
                tl.store(values + i, new)
            if coefficient != 0:
                tl.store(flat + entries, patch + coefficient * atom, is_observed)
            tl.debug_barrier()  # Other threads load these entries for the next code.


@triton.jit(
    do_not_specialize=[
        "first_tile", "colour_size", "tile_count", "sample_pixels", "atom_count", "sweep_count",
        "starts_with_zeros",
    ]
)  # fmt: skip
def update_tiles(
    flat: tl.tensor,
    weights: tl.tensor,
    atoms: tl.tensor,
    tap_offsets: tl.tensor,
    source_pixels: tl.tensor,
    is_boundary_tile: tl.tensor,
    code_starts: tl.tensor,
    positions: tl.tensor,
    atom_indices: tl.tensor,
    values: tl.tensor,
    step_table: tl.tensor,
    first_tile: int,
    colour_size: int,
    tile_count: int,
    sample_pixels: int,
    atom_count: int,
    sweep_count: int,
    starts_with_zeros: int,
    relaxation: float,
    CHANNEL_COUNT: tl.constexpr,
    TAP_COUNT: tl.constexpr,
    TAP_BLOCK: tl.constexpr,
    HAS_MASK: tl.constexpr,
    POSITIVE: tl.constexpr,
    IS_SYNTHESIS: tl.constexpr,
) -> None:
    """Visit the codes in the tiles of one colour, `sweep_count` times.

    If `IS_SYNTHESIS`, each code times its atom is added to `flat`. Otherwise `flat` is the
    residual, and each code takes a step of coordinate descent, in place. `step_table` has shape
    (n_samples, n_atoms, 3) and holds alpha, the ridge and the atom's squared norm. Codes that are
    zero are visited only in the first sweep, and only if `starts_with_zeros`.
    """
    sample = tl.program_id(0) // colour_size
    tile = first_tile + tl.program_id(0) % colour_size
    start = tl.load(code_starts + sample * tile_count + tile)
    stop = tl.load(code_starts + sample * tile_count + tile + 1)
    sample_origin = sample * sample_pixels
    flat += sample_origin.to(tl.int64) * CHANNEL_COUNT
    weights += sample_origin.to(tl.int64) * CHANNEL_COUNT
    step_table += sample.to(tl.int64) * atom_count * 3
    taps = tl.arange(0, TAP_BLOCK)
    offsets = tl.load(tap_offsets + taps, taps < TAP_COUNT, 0)
    is_boundary = tl.load(is_boundary_tile + tile) != 0
    for sweep in range(sweep_count):
        includes_zeros = (sweep == 0) & (starts_with_zeros != 0)
        if is_boundary:
            _visit_codes(
                flat, weights, atoms, offsets, source_pixels, positions, atom_indices, values,
                step_table, start, stop, sample_origin, includes_zeros, relaxation,
                CHANNEL_COUNT, TAP_COUNT, TAP_BLOCK, True, HAS_MASK, POSITIVE, IS_SYNTHESIS,
            )  # fmt: skip
        else:
            _visit_codes(
                flat, weights, atoms, offsets, source_pixels, positions, atom_indices, values,
                step_table, start, stop, sample_origin, includes_zeros, relaxation,
                CHANNEL_COUNT, TAP_COUNT, TAP_BLOCK, False, HAS_MASK, POSITIVE, IS_SYNTHESIS,
            )  # fmt: skip


@triton.jit
def set_multipliers(
    residual: tl.tensor,
    multipliers: tl.tensor,
    factors: tl.tensor,
    sample_size: int,
    BLOCK: tl.constexpr,
) -> None:
    """Set the multipliers to each sample's factor times `residual`, which includes them."""
    block_count = tl.cdiv(sample_size, BLOCK)
    sample = tl.program_id(0) // block_count
    entries = (tl.program_id(0) % block_count).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    is_valid = entries < sample_size
    entries += sample.to(tl.int64) * sample_size
    total = tl.load(residual + entries, is_valid, 0.0)
    new = tl.load(factors + sample) * total
    total += new - tl.load(multipliers + entries, is_valid, 0.0)
    tl.store(residual + entries, total, is_valid)
    tl.store(multipliers + entries, new, is_valid)
