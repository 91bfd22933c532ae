"""The kernel for the background's B-splines."""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["size", "source_count", "target_count", "window"])
def apply_spline_basis(
    source: tl.tensor,
    target: tl.tensor,
    knot_spacing: tl.tensor,
    size: int,
    source_count: int,
    target_count: int,
    row_length: int,
    window: int,
    ADJOINT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """See `Backend.apply_spline_basis`. Each of the `size` targets gathers `window` sources."""
    entries = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    is_entry = entries < size
    rows = entries // row_length
    source += rows // target_count * source_count * row_length + entries % row_length
    spacing = tl.load(knot_spacing)  # In float64, which a scalar argument would not be.
    # Pixels and knots share their midpoint, and `centre` is a target's offset from it.
    centre = (2 * (rows % target_count) - (target_count - 1)).to(tl.float64) / 2
    if ADJOINT:
        source_step = 1 / spacing
    else:
        source_step = tl.full((), 1.0, tl.float64)
        centre /= spacing
    source_midpoint = tl.cast(source_count - 1, tl.float64) / 2
    first = tl.ceil((centre - 1.5) / source_step + source_midpoint).to(tl.int64)
    first = tl.maximum(first, 0)
    total = tl.zeros((BLOCK,), target.dtype.element_ty)
    for offset in range(window):
        index = first + offset
        distance = tl.abs((index - source_midpoint) * source_step - centre).to(total.dtype)
        tail = tl.maximum(1.5 - distance, 0.0)
        weight = tl.where(distance < 0.5, 0.75 - distance * distance, tail * tail / 2)
        total += weight * tl.load(
            source + index * row_length, is_entry & (index < source_count), 0.0
        )
    tl.store(target + entries, total, is_entry)
