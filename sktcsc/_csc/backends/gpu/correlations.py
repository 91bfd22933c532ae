"""The kernels that read patches of a flat array: the scan, correlations and the gradient.

Under circular boundaries, the margins of `flat` must repeat the sample. Matrix products run on the
tensor cores; `PRECISION` is Triton's `input_precision`.
"""

import triton
import triton.language as tl


@triton.jit
def _load_patches(
    flat: tl.tensor,
    tap_offsets: tl.tensor,
    positions: tl.tensor,
    is_position: tl.tensor,
    taps: tl.tensor,
    CHANNEL_COUNT: tl.constexpr,
    TAP_COUNT: tl.constexpr,
) -> tl.tensor:
    """Return a block with one row per position and one column per tap, zero-padded."""
    is_tap = taps < TAP_COUNT
    rows = flat + positions.to(tl.int64) * CHANNEL_COUNT
    offsets = tl.load(tap_offsets + taps, is_tap, 0)
    return tl.load(rows[:, None] + offsets[None, :], is_position[:, None] & is_tap[None, :], 0.0)


@triton.jit(do_not_specialize=["slot_count", "sample_pixels", "per_position"])
def scan_slots(
    flat: tl.tensor,
    atoms: tl.tensor,
    tap_offsets: tl.tensor,
    slot_pixels: tl.tensor,
    alphas: tl.tensor,
    admitted_maps: tl.tensor,
    is_selected: tl.tensor,
    maxima: tl.tensor,
    excess: tl.tensor,
    slot_count: int,
    sample_pixels: int,
    atom_count: int,
    per_position: int,
    CHANNEL_COUNT: tl.constexpr,
    TAP_COUNT: tl.constexpr,
    SLOT_BLOCK: tl.constexpr,
    ATOM_BLOCK: tl.constexpr,
    TAP_BLOCK: tl.constexpr,
    POSITIVE: tl.constexpr,
    IS_PER_MAP: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Correlate a block of slots with a block of atoms, and mark the entries that should enter.

    `is_selected` has shape (n_samples, n_slots, n_atoms), and is cleared for the samples whose
    alpha is infinite. Each program writes one entry of `maxima` and, if `IS_PER_MAP`, its atoms'
    entries in one row of `excess`.
    """
    block_count = tl.cdiv(slot_count, SLOT_BLOCK)
    sample = tl.program_id(0) // block_count
    first_slot = tl.program_id(0) % block_count * SLOT_BLOCK
    slots = first_slot + tl.arange(0, SLOT_BLOCK)
    atom_indices = tl.program_id(1) * ATOM_BLOCK + tl.arange(0, ATOM_BLOCK)
    is_slot = slots < slot_count
    is_atom = atom_indices < atom_count
    is_entry = is_slot[:, None] & is_atom[None, :]
    first_key = (sample.to(tl.int64) * slot_count + first_slot) * atom_count
    is_selected += first_key
    flag_offsets = tl.arange(0, SLOT_BLOCK)[:, None] * atom_count + atom_indices[None, :]
    alpha = tl.load(alphas + sample)
    if alpha == float("inf"):
        tl.store(is_selected + flag_offsets, tl.zeros((SLOT_BLOCK, ATOM_BLOCK), tl.int8), is_entry)
        return

    positions = sample * sample_pixels + tl.load(slot_pixels + slots, is_slot, 0)
    correlations = tl.zeros((SLOT_BLOCK, ATOM_BLOCK), alpha.dtype)
    for first_tap in range(0, TAP_COUNT, TAP_BLOCK):
        taps = first_tap + tl.arange(0, TAP_BLOCK)
        patches = _load_patches(
            flat, tap_offsets, positions, is_slot, taps, CHANNEL_COUNT, TAP_COUNT
        )
        atom_pointers = atoms + atom_indices[None, :] * TAP_COUNT + taps[:, None]
        block = tl.load(atom_pointers, (taps < TAP_COUNT)[:, None] & is_atom[None, :], 0.0)
        correlations = tl.dot(
            patches, block, correlations, input_precision=PRECISION, out_dtype=alpha.dtype
        )

    scores = tl.maximum(correlations, 0.0) if POSITIVE else tl.abs(correlations)
    max_score = tl.max(scores)
    tl.store(maxima + tl.program_id(0) * tl.num_programs(1) + tl.program_id(1), max_score)
    if max_score <= alpha:
        return
    if IS_PER_MAP:
        overshoot = tl.maximum(scores - alpha, 0.0)
        excess_pointers = excess + tl.program_id(0).to(tl.int64) * atom_count + atom_indices
        tl.store(excess_pointers, tl.sum(overshoot * overshoot, 0), is_atom)
        scores *= tl.load(admitted_maps + sample * atom_count + atom_indices, is_atom, 0.0)[None, :]
    flags = tl.load(is_selected + flag_offsets, is_entry, 0) != 0
    for _ in range(per_position):
        scores = tl.where(flags, 0.0, scores)
        flags |= (scores == tl.max(scores, 1)[:, None]) & (scores > alpha)
    tl.store(is_selected + flag_offsets, flags.to(tl.int8), is_entry)


@triton.jit(do_not_specialize=["code_count"])
def correlate_codes(
    flat: tl.tensor,
    atoms: tl.tensor,
    tap_offsets: tl.tensor,
    positions: tl.tensor,
    atom_indices: tl.tensor,
    correlations: tl.tensor,
    code_count: int,
    CHANNEL_COUNT: tl.constexpr,
    TAP_COUNT: tl.constexpr,
    CODE_BLOCK: tl.constexpr,
    TAP_BLOCK: tl.constexpr,
) -> None:
    """Write the inner product of each code's atom with its patch."""
    codes = tl.program_id(0) * CODE_BLOCK + tl.arange(0, CODE_BLOCK)
    is_code = codes < code_count
    code_positions = tl.load(positions + codes, is_code, 0)
    atom_rows = atoms + tl.load(atom_indices + codes, is_code, 0) * TAP_COUNT
    products = tl.zeros((CODE_BLOCK, TAP_BLOCK), flat.dtype.element_ty)
    for first_tap in range(0, TAP_COUNT, TAP_BLOCK):
        taps = first_tap + tl.arange(0, TAP_BLOCK)
        patches = _load_patches(
            flat, tap_offsets, code_positions, is_code, taps, CHANNEL_COUNT, TAP_COUNT
        )
        products += patches * tl.load(
            atom_rows[:, None] + taps[None, :], (taps < TAP_COUNT)[None, :], 0.0
        )
    tl.store(correlations + codes, tl.sum(products, 1), is_code)


@triton.jit(do_not_specialize=["code_count", "chunk_size"])
def accumulate_patches(
    flat: tl.tensor,
    tap_offsets: tl.tensor,
    positions: tl.tensor,
    atom_indices: tl.tensor,
    values: tl.tensor,
    partial_sums: tl.tensor,
    code_count: int,
    chunk_size: int,
    atom_count: int,
    CHANNEL_COUNT: tl.constexpr,
    TAP_COUNT: tl.constexpr,
    CODE_BLOCK: tl.constexpr,
    ATOM_BLOCK: tl.constexpr,
    TAP_BLOCK: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Sum each atom's codes times their patches, into shape (n_chunks, n_atoms, n_taps).

    A product with a one-hot matrix replaces atomic additions, whose order would vary.
    """
    chunk = tl.program_id(0)
    taps = tl.program_id(1) * TAP_BLOCK + tl.arange(0, TAP_BLOCK)
    rows = tl.program_id(2) * ATOM_BLOCK + tl.arange(0, ATOM_BLOCK)
    stop = tl.minimum((chunk + 1) * chunk_size, code_count)
    sums = tl.zeros((ATOM_BLOCK, TAP_BLOCK), flat.dtype.element_ty)
    for first_code in range(chunk * chunk_size, stop, CODE_BLOCK):
        codes = first_code + tl.arange(0, CODE_BLOCK)
        code_values = tl.load(values + codes, codes < stop, 0.0)
        code_positions = tl.load(positions + codes, codes < stop, 0)
        code_atoms = tl.load(atom_indices + codes, codes < stop, 0)
        patches = _load_patches(
            flat, tap_offsets, code_positions, code_values != 0, taps, CHANNEL_COUNT, TAP_COUNT
        )
        one_hot = tl.where(rows[:, None] == code_atoms[None, :], code_values[None, :], 0.0)
        sums = tl.dot(one_hot, patches, sums, input_precision=PRECISION, out_dtype=sums.dtype)
    entries = (chunk.to(tl.int64) * atom_count + rows[:, None]) * TAP_COUNT + taps[None, :]
    is_entry = (rows < atom_count)[:, None] & (taps < TAP_COUNT)[None, :]
    tl.store(partial_sums + entries, sums, is_entry)


@triton.jit(do_not_specialize=["tile_count"])
def sum_by_map(
    code_starts: tl.tensor,
    atom_indices: tl.tensor,
    values: tl.tensor,
    partial_sums: tl.tensor,
    tile_count: int,
    atom_count: int,
    CHUNK_TILES: tl.constexpr,
    CODE_BLOCK: tl.constexpr,
    ATOM_BLOCK: tl.constexpr,
) -> None:
    """Sum `values` and their squares in float64, into shape (n_samples, n_chunks, 2, n_atoms)."""
    chunk_count = tl.cdiv(tile_count, CHUNK_TILES)
    code_starts += tl.program_id(0) // chunk_count * tile_count
    first_tile = tl.program_id(0) % chunk_count * CHUNK_TILES
    start = tl.load(code_starts + first_tile)
    stop = tl.load(code_starts + tl.minimum(first_tile + CHUNK_TILES, tile_count))
    rows = tl.program_id(1) * ATOM_BLOCK + tl.arange(0, ATOM_BLOCK)
    sums = tl.zeros((ATOM_BLOCK, CODE_BLOCK), tl.float64)
    squared_sums = tl.zeros((ATOM_BLOCK, CODE_BLOCK), tl.float64)
    for first_code in range(start, stop, CODE_BLOCK):
        codes = first_code + tl.arange(0, CODE_BLOCK)
        code_values = tl.load(values + codes, codes < stop, 0.0).to(tl.float64)
        code_atoms = tl.load(atom_indices + codes, codes < stop, 0)
        terms = tl.where(rows[:, None] == code_atoms[None, :], code_values[None, :], 0.0)
        sums += terms
        squared_sums += terms * terms
    partial_sums += tl.program_id(0).to(tl.int64) * 2 * atom_count
    tl.store(partial_sums + rows, tl.sum(sums, 1), rows < atom_count)
    tl.store(partial_sums + atom_count + rows, tl.sum(squared_sums, 1), rows < atom_count)
