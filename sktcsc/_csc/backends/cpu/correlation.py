"""Correlating a flat array with every atom, a cache-sized block of positions at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numba.core.codegen import get_host_cpu_features
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from sktcsc._csc.layout import Layout
from sktcsc._utils.jit import jit_inline, jit_kernel
from sktcsc._utils.vectors import LANES, WIDE_LANES, load_wide, multiply_add, splat_wide, store

_BLOCK_COEFFICIENTS = 2**17  # Half a megabyte, which stays in a processor's cache.
_PANEL_WIDTH = WIDE_LANES  # The number of atoms in one SIMD vector.
_PAIR_PANELS = "+avx512f" in get_host_cpu_features()  # Only then do two fit in the registers.


class CorrelationBlock(NamedTuple):
    positions: np.ndarray
    table: np.ndarray  # A column per atom, padded with zeros to a whole number of vectors.
    rows: np.ndarray  # Each position's row in `table`.


class DirectCorrelator(NamedTuple):
    """The operands of `correlate_positions`, which is the faster method for small atoms."""

    n_channels: int
    tap_offsets: np.ndarray
    panels: np.ndarray  # (n_panels, n_taps, panel width): the atoms, padded with zeros
    pair_panels: bool  # It does not change the result.

    @classmethod
    def from_atoms(cls, layout: Layout, atoms: np.ndarray) -> "DirectCorrelator":
        rows = np.zeros((len(atoms) + -len(atoms) % _PANEL_WIDTH, atoms[0].size), atoms.dtype)
        rows[: len(atoms)] = atoms.reshape(len(atoms), -1)
        panels = rows.reshape(-1, _PANEL_WIDTH, atoms[0].size).transpose(0, 2, 1).copy()
        return cls(layout.n_channels, layout.tap_offsets, panels, _PAIR_PANELS)


@jit_kernel
def correlate_positions(
    correlator: DirectCorrelator, flat: np.ndarray, positions: np.ndarray
) -> np.ndarray:
    """Return the `CorrelationBlock.table` whose first rows belong to `positions`.

    It is the product of the patches at `positions`, which are never copied, with the panels.
    """
    n_channels, tap_offsets, panels, pair_panels = correlator
    starts = positions * n_channels
    table = np.empty((len(positions) + 5, len(panels) * _PANEL_WIDTH), flat.dtype)
    paired_count = len(panels) // 2 * 2 if pair_panels else 0
    for panel in range(0, paired_count, 2):
        _multiply_panel(flat, starts, tap_offsets, panels, table, panel, True)
    for panel in range(paired_count, len(panels)):
        _multiply_panel(flat, starts, tap_offsets, panels, table, panel, False)
    return table


@jit_inline
def _multiply_panel(
    flat: np.ndarray,
    starts: np.ndarray,
    tap_offsets: np.ndarray,
    panels: np.ndarray,
    table: np.ndarray,
    panel: int,
    include_next: bool,
) -> None:
    """Accumulate six positions at a time in registers. The compiler removes unused sums."""
    last = len(starts) - 1
    width = table.shape[1]
    panel_size = len(tap_offsets) * _PANEL_WIDTH
    for i in range(0, len(starts), 6):
        start0 = starts[i]
        start1 = starts[min(i + 1, last)]
        start2 = starts[min(i + 2, last)]
        start3 = starts[min(i + 3, last)]
        start4 = starts[min(i + 4, last)]
        start5 = starts[min(i + 5, last)]
        sums0 = sums1 = sums2 = sums3 = sums4 = sums5 = (splat_wide(flat, 0), splat_wide(flat, 0))
        for tap in range(len(tap_offsets)):
            offset = tap_offsets[tap]
            entry = panel * panel_size + tap * _PANEL_WIDTH
            pair = (load_wide(panels, entry), load_wide(panels, entry + include_next * panel_size))
            sums0 = _accumulate_pair(splat_wide(flat, flat[np.uintp(start0 + offset)]), pair, sums0)
            sums1 = _accumulate_pair(splat_wide(flat, flat[np.uintp(start1 + offset)]), pair, sums1)
            sums2 = _accumulate_pair(splat_wide(flat, flat[np.uintp(start2 + offset)]), pair, sums2)
            sums3 = _accumulate_pair(splat_wide(flat, flat[np.uintp(start3 + offset)]), pair, sums3)
            sums4 = _accumulate_pair(splat_wide(flat, flat[np.uintp(start4 + offset)]), pair, sums4)
            sums5 = _accumulate_pair(splat_wide(flat, flat[np.uintp(start5 + offset)]), pair, sums5)
        for row, sums in enumerate((sums0, sums1, sums2, sums3, sums4, sums5)):
            store(table, (i + row) * width + panel * _PANEL_WIDTH, sums[0])
            if include_next:
                store(table, (i + row) * width + (panel + 1) * _PANEL_WIDTH, sums[1])


@jit_inline
def _accumulate_pair(value: Any, pair: Any, sums: Any) -> Any:
    return multiply_add(value, pair[0], sums[0]), multiply_add(value, pair[1], sums[1])


class SpectralCorrelator:
    """Overlap-save FFTs along the last axis, and a matrix product per frequency for the others.

    Faster for wide atoms. Unlike a full FFT it keeps the atoms' spectra small, and it skips the
    segments that contain no requested position.
    """

    def __init__(self, layout: Layout, atoms: np.ndarray) -> None:
        self.layout = layout
        self.segment_length = _choose_segment_length(layout)
        self.hop_length = self.segment_length - layout.margin[-1]
        rows = atoms.reshape(len(atoms), -1, layout.atom_shape[-1], layout.n_channels)
        spectra = fft.rfft(rows.transpose(2, 1, 3, 0), self.segment_length, axis=0)
        self.spectra = spectra.conj().reshape(len(spectra), -1, len(atoms))

    def generate_blocks(
        self, flat: np.ndarray, positions: np.ndarray
    ) -> Iterator[CorrelationBlock]:
        """Yield the correlations at the sorted `positions`."""
        # One sample at a time, since BLAS rounds differently for different numbers of rows.
        sample_starts = np.arange(1, self.layout.n_samples) * self.layout.sample_pixels
        for sample_positions in np.split(positions, positions.searchsorted(sample_starts)):
            if len(sample_positions):
                yield from self._generate_sample_blocks(flat, sample_positions)

    def _generate_sample_blocks(
        self, flat: np.ndarray, positions: np.ndarray
    ) -> Iterator[CorrelationBlock]:
        layout = self.layout
        n_atoms = self.spectra.shape[-1]
        row_length = layout.padded_shape[-1]
        row, column = np.divmod(positions, row_length)
        segment, offset = np.divmod(column, self.hop_length)
        # A long signal is a single row, so transform only the segments that the tile spans.
        first_segment = segment.min()
        segments_per_row = np.ptp(segment) + 1
        segment += (row - row[0]) * segments_per_row - first_segment
        atom_row_segments = layout.row_offsets // row_length * segments_per_row
        run_starts = np.flatnonzero(np.diff(segment, prepend=-1, append=-1))
        run_index = np.arange(len(run_starts) - 1).repeat(np.diff(run_starts))
        rows = layout.unflatten(flat).reshape(-1, row_length, layout.n_channels)
        end_row = row[-1] + layout.last_pixel_offset // row_length + 1
        rows = rows[row[0] : end_row, first_segment * self.hop_length :]
        spectra = self._transform_segments(rows, segments_per_row)
        runs_per_block = max(8, 2 * _BLOCK_COEFFICIENTS // (self.segment_length * n_atoms))
        for start in range(0, len(run_starts) - 1, runs_per_block):
            bounds = run_starts[start : start + runs_per_block + 1]
            run_count = len(bounds) - 1
            patches = spectra.take(segment[bounds[:-1], None] + atom_row_segments, axis=1)
            products = patches.reshape(len(spectra), run_count, -1) @ self.spectra
            table = fft.irfft(products, self.segment_length, axis=0).reshape(-1, n_atoms)
            if n_atoms % LANES:
                table = np.hstack([table, np.zeros((len(table), -n_atoms % LANES), table.dtype)])
            block = slice(bounds[0], bounds[-1])
            table_rows = offset[block] * run_count + run_index[block] - start
            yield CorrelationBlock(positions[block], table, table_rows)

    def _transform_segments(self, rows: np.ndarray, segments_per_row: int) -> np.ndarray:
        """Return the spectra of overlapping segments, with axes (frequency, segment, channel)."""
        width = (segments_per_row - 1) * self.hop_length + self.segment_length
        rows = np.pad(rows[:, :width], ((0, 0), (0, max(0, width - rows.shape[1])), (0, 0)))
        segments = sliding_window_view(rows, self.segment_length, axis=1)[:, :: self.hop_length]
        spectra = fft.rfft(segments.transpose(3, 0, 1, 2), axis=0)
        return spectra.reshape(len(spectra), -1, rows.shape[-1])


def _choose_segment_length(layout: Layout) -> int:
    """Segments overlap by one atom, so at about six atom lengths the overhead is small."""
    margin = layout.margin[-1]
    column_count = layout.padded_shape[-1] - margin
    segments_per_row = -(-column_count // max(5 * margin, 48))
    return fft.next_fast_len(-(-column_count // segments_per_row) + margin, real=True)


type Correlator = DirectCorrelator | SpectralCorrelator


def make_correlator(layout: Layout, atoms: np.ndarray) -> Correlator:
    """Return the faster correlator, by a model of the cost per position fitted to timings."""
    n_atoms = len(atoms)
    tap_count = atoms[0].size
    direct_cost = tap_count * (n_atoms + -n_atoms % _PANEL_WIDTH)
    product_cost = 16 * (tap_count // layout.atom_shape[-1]) * (n_atoms + 3)
    fft_cost = 400 * (n_atoms + layout.n_channels + 5)
    interpreter_cost = 1e7 / layout.sample_pixels
    if direct_cost < product_cost + fft_cost + interpreter_cost:
        return DirectCorrelator.from_atoms(layout, atoms)
    return SpectralCorrelator(layout, atoms)
