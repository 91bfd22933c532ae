"""The kernel for coordinate descent on a working set; `cd.sweeps` describes the method."""

import numpy as np

from sktcsc._csc.backends.cpu.kernels import add_atom, compute_dot_product, correlate_atom
from sktcsc._csc.backends.cpu.packing import CLIPPED, Stencil
from sktcsc._csc.cd.sweeps import FULL_SWEEP_INTERVAL, MULTIPLIER_INTERVAL
from sktcsc._csc.codes import Codes
from sktcsc._utils.jit import jit_inline, jit_kernel
from sktcsc._utils.vectors import LANES, splat, store

# Adjacent codes would stall on each other's stores, so this many ranges of a list are interleaved.
# More than two would evict each other from the L1 cache.
_STREAM_COUNT = 2
# Between full sweeps, a code stays active while its squared step is this fraction of the mean.
_ACTIVE_STEP_FRACTION = 0.2


@jit_kernel
def run_sweeps(
    residual: np.ndarray,
    multipliers: np.ndarray,
    weights: np.ndarray,
    stencil: Stencil,
    atoms: np.ndarray,
    squared_atoms: np.ndarray,
    span: tuple[int, int],
    codes: Codes,
    alphas: np.ndarray,
    ridges: np.ndarray,
    multiplier_decays: np.ndarray,
    positive: bool,
    relaxation: float,
    sweep_count: int,
) -> None:
    """Update one tile's `codes`, the `residual`, and the `multipliers` in `span`, in place.

    `residual` includes the multipliers, and `atoms` and `squared_atoms` are packed. The other
    parameters are those of `Workspace.update_codes`.
    """
    code_count = len(codes.value)
    sample_pixels = len(stencil.flags)
    real = residual.dtype.type
    zero = real(0)
    step_sizes = np.empty(code_count, residual.dtype)  # Negative until first computed.
    visit_order = np.empty(code_count, np.uint32)
    active_set = np.empty(code_count, np.uint32)
    # A mask on one sample marks the whole stack as clipped, so both branches below must round an
    # atom's norm identically.
    squared_norms = np.empty(len(atoms), residual.dtype)
    ones = np.empty(LANES, residual.dtype)
    store(ones, 0, splat(ones, 1))
    zero_offsets = np.zeros(len(stencil.chunk_offsets), np.intp)
    for k in range(len(atoms)):
        squared_norms[k] = compute_dot_product(ones, np.intp(0), zero_offsets, squared_atoms, k)
    start = stop = 0
    while stop < code_count:
        start = stop
        sample = codes.position[stop] // sample_pixels
        while stop < code_count and codes.position[stop] < (sample + 1) * sample_pixels:
            step_sizes[stop] = -1
            stop += 1
        stream_length = (stop - start) // _STREAM_COUNT + 1
        visit_count = 0
        for offset in range(stream_length):
            for i in range(start + offset, stop, stream_length):
                visit_order[visit_count] = i
                visit_count += 1
        decay = multiplier_decays[sample]
        origin = sample * sample_pixels
        alpha = real(alphas[sample] / (1 - decay))
        lower = real(-np.inf if positive else -alpha)
        active_count = nonzero_count = 0
        min_squared_step = zero
        for sweep in range(sweep_count):
            is_full = sweep % FULL_SWEEP_INTERVAL == 0
            visit_count = stop - start if is_full else active_count
            active_count = 0
            squared_step_sum = zero
            for visit in range(visit_count):
                i = visit_order[visit] if is_full else active_set[visit]
                position = np.intp(codes.position[i])
                atom = np.intp(codes.atom[i])
                old = codes.value[i]
                flags = stencil.flags[np.uintp(position - origin)]
                correlation = correlate_atom(residual, stencil, atoms, position, atom, flags)
                if old == 0 and (lower <= correlation) & (correlation <= alpha):
                    continue
                ridge = real(ridges[sample, np.uintp(atom)])
                if step_sizes[i] < 0:
                    curvature = (
                        correlate_atom(weights, stencil, squared_atoms, position, atom, flags)
                        if flags & CLIPPED
                        else squared_norms[atom]
                    )
                    step_sizes[i] = relaxation / (curvature + ridge) if curvature > 0 else 0
                new = zero
                step = step_sizes[i]
                if step > 0:
                    target = old + step * (correlation - ridge * old)
                    new = max(target - step * alpha, zero) + min(target - step * lower, zero)
                change = new - old
                codes.value[i] = new
                add_atom(residual, weights, stencil, atoms, position, atom, flags, -change)
                squared_step_sum += change * change
                active_set[np.uintp(active_count)] = i
                active_count += (new != 0) & (change * change >= min_squared_step)
            nonzero_count = nonzero_count or active_count  # The count after the first sweep.
            min_squared_step = real(
                _ACTIVE_STEP_FRACTION * squared_step_sum / max(1, nonzero_count)
            )
            if decay and (sweep + 1) % MULTIPLIER_INTERVAL == 0:
                _set_sample_multipliers(residual, multipliers, stencil, span, sample, decay)


@jit_kernel
def set_multipliers(
    residual: np.ndarray,
    multipliers: np.ndarray,
    stencil: Stencil,
    span: tuple[int, int],
    samples: np.ndarray,
    factors: np.ndarray,
) -> None:
    """Set the multipliers of `samples` in `span` to `factors` times the `residual`.

    `residual` includes the multipliers, before and after.
    """
    for sample in samples:
        _set_sample_multipliers(residual, multipliers, stencil, span, sample, factors[sample])


@jit_inline
def _set_sample_multipliers(
    residual: np.ndarray,
    multipliers: np.ndarray,
    stencil: Stencil,
    span: tuple[int, int],
    sample: int,
    factor: float,
) -> None:
    sample_pixels = len(stencil.flags)
    rounded_factor = residual.dtype.type(factor)
    start = max(span[0], sample * sample_pixels)
    stop = min(span[1], (sample + 1) * sample_pixels)
    for i in range(np.uintp(start * stencil.n_channels), np.uintp(stop * stencil.n_channels)):
        new = rounded_factor * residual[i]
        residual[i] += new - multipliers[i]
        multipliers[i] = new
