"""Kernels for groups of patches in a flat float32 array.

A patch is given by the flat index of its origin and by `chunk_offsets`: the offsets from the origin
of its chunks of `LANES` consecutive entries. A group is a row of origins. No index is checked.
"""

import numpy as np

from sktcsc._utils.jit import jit_inline, jit_kernel
from sktcsc._utils.vectors import (
    LANES,
    WIDE_LANES,
    add,
    load,
    load_wide,
    multiply,
    multiply_add,
    reduce_max,
    reduce_sum,
    splat_wide,
    store,
    subtract,
)

# Patches are processed in blocks of this many entries, and matrix rows are padded to whole blocks.
BLOCK_SIZE = 2 * WIDE_LANES
CHUNKS_PER_BLOCK = BLOCK_SIZE // LANES


@jit_kernel
def find_nearest_patches(
    guide: np.ndarray,
    pixel_weights: np.ndarray,
    penalty: np.ndarray,
    offsets: np.ndarray,
    window_origins: np.ndarray,
    block_offsets: np.ndarray,
    block_lengths: np.ndarray,
    groups: np.ndarray,
) -> None:
    """Write the origins of the patches nearest to each reference patch, nearest first.

    Parameters
    ----------
    guide : ndarray of shape (n_entries + WIDE_LANES,)
        The values that are compared.
    pixel_weights : ndarray of shape (n_entries,)
        The weight of each squared difference, indexed by the entry of the reference patch.
    penalty : ndarray of shape (n_pixels + WIDE_LANES,)
        A term added to each distance, indexed by the candidate's origin.
    offsets : ndarray of shape (n_compared,)
        The offsets, from a patch's origin, of the entries that are compared.
    window_origins : ndarray of shape (n_groups,)
        The first candidate origin in each group's search window.
    block_offsets, block_lengths : ndarray of shape (n_blocks,)
        The blocks of up to `WIDE_LANES` consecutive candidates that make up a search window.
        `n_blocks` is a multiple of four.
    groups : ndarray of shape (n_groups, group_size)
        Column 0 holds the origins of the reference patches. The other columns are overwritten.
    """
    group_size = groups.shape[1]
    # A similarity is a negated distance.
    best_similarities = np.empty(group_size, np.float32)
    similarities = np.empty(WIDE_LANES, np.float32)
    for group_index in range(len(groups)):
        group = groups[group_index]
        reference = group[0]
        window_origin = window_origins[group_index]
        group[:] = reference
        best_similarities[:] = -np.inf
        best_similarities[0] = np.inf
        for block in range(0, len(block_offsets), 4):
            start_0 = window_origin + block_offsets[block]
            start_1 = window_origin + block_offsets[block + 1]
            start_2 = window_origin + block_offsets[block + 2]
            start_3 = window_origin + block_offsets[block + 3]
            sum_0 = load_wide(penalty, start_0)
            sum_1 = load_wide(penalty, start_1)
            sum_2 = load_wide(penalty, start_2)
            sum_3 = load_wide(penalty, start_3)
            for offset in offsets:
                value = splat_wide(guide, guide[np.uintp(reference + offset)])
                weight = splat_wide(guide, pixel_weights[np.uintp(reference + offset)])
                sum_0 = _add_squared_error(weight, load_wide(guide, start_0 + offset), value, sum_0)
                sum_1 = _add_squared_error(weight, load_wide(guide, start_1 + offset), value, sum_1)
                sum_2 = _add_squared_error(weight, load_wide(guide, start_2 + offset), value, sum_2)
                sum_3 = _add_squared_error(weight, load_wide(guide, start_3 + offset), value, sum_3)
            for i, distances in enumerate((sum_0, sum_1, sum_2, sum_3)):
                negated = subtract(splat_wide(guide, 0), distances)
                if reduce_max(negated) <= best_similarities[group_size - 1]:
                    continue
                store(similarities, 0, negated)
                for lane in range(block_lengths[block + i]):
                    origin = window_origin + block_offsets[block + i] + lane
                    rank = group_size - 1
                    if similarities[lane] > best_similarities[rank] and origin != reference:
                        while similarities[lane] > best_similarities[rank - 1]:
                            best_similarities[rank] = best_similarities[rank - 1]
                            group[rank] = group[rank - 1]
                            rank -= 1
                        best_similarities[rank] = similarities[lane]
                        group[rank] = origin


@jit_kernel
def fit_weights(
    flat: np.ndarray,
    groups: np.ndarray,
    chunk_offsets: np.ndarray,
    threshold: float,
    weights: np.ndarray,
) -> None:
    """Set each group's weight matrix to ``H (I + G / threshold**2)**-2 H``.

    H subtracts the mean patch, and G is the Gram matrix of the centered patches divided by the
    number of entries in a patch. `weights` has shape (n_groups, group_size, padded group_size).
    """
    group_size, padded_size = weights.shape[1:]
    patch_size = len(chunk_offsets) * LANES
    patches = _allocate_matrix(group_size, patch_size)
    gram = np.zeros((group_size, padded_size), np.float32)
    rows = np.arange(group_size).astype(np.uintp)
    for group_index in range(len(groups)):
        _gather_patches(flat, groups[group_index], rows, chunk_offsets, patches)
        _center_columns(patches)
        _compute_gram(patches, gram)
        max_diagonal = 0.0
        for i in range(group_size):
            max_diagonal = max(max_diagonal, gram[i, i])
        # Inversion in single precision fails above a condition number of about a million.
        ridge = np.float32(max(threshold**2 * patch_size, 1e-5 * max_diagonal))
        for i in range(group_size):
            for j in range(padded_size):
                gram[i, j] *= 1 / ridge
            gram[i, i] += 1
        _invert_matrix(gram)
        for i in range(group_size):  # The constant vector has eigenvalue one, so this applies H.
            for j in range(group_size):
                gram[i, j] -= np.float32(1 / group_size)
        _multiply_rows(gram, rows, group_size, rows, gram, weights[group_index])


@jit_kernel
def find_support(
    chunk_mask: np.ndarray, groups: np.ndarray, chunk_offsets: np.ndarray, support: np.ndarray
) -> None:
    """Set ``support[group, block, patch]`` if `chunk_mask` is true at a chunk of that block."""
    for group_index in range(len(groups)):
        for chunk in range(len(chunk_offsets)):
            row = support[group_index, chunk // CHUNKS_PER_BLOCK]
            for i in range(len(row)):
                row[i] |= chunk_mask[np.uintp(groups[group_index, i] + chunk_offsets[chunk])]


@jit_kernel
def apply_weights(
    flat: np.ndarray,
    groups: np.ndarray,
    chunk_offsets: np.ndarray,
    weights: np.ndarray,
    support: np.ndarray,
    is_input_sparse: bool,
    sums: np.ndarray,
) -> None:
    """Multiply each group's patches by its weight matrix, and accumulate them in `sums`.

    `support` has shape (n_groups, n_blocks, group_size). Only the blocks that it marks are
    accumulated. If `is_input_sparse`, `flat` must be zero in all other blocks.
    """
    group_size = groups.shape[1]
    all_rows = np.arange(group_size).astype(np.uintp)
    support_rows = np.zeros(group_size, np.uintp)
    inputs = _allocate_matrix(group_size, BLOCK_SIZE)
    outputs = np.empty_like(inputs)
    for group_index in range(len(groups)):
        group = groups[group_index]
        for block in range(support.shape[1]):
            n_rows = 0
            for i in range(group_size):
                support_rows[n_rows] = i
                n_rows += support[group_index, block, i]
            if not n_rows:
                continue
            input_rows = support_rows[:n_rows] if is_input_sparse else all_rows
            offsets = chunk_offsets[block * CHUNKS_PER_BLOCK : (block + 1) * CHUNKS_PER_BLOCK]
            _gather_patches(flat, group, input_rows, offsets, inputs)
            _multiply_rows(weights[group_index], support_rows, n_rows, input_rows, inputs, outputs)
            _scatter_patches(outputs, group, support_rows[:n_rows], offsets, sums)


@jit_kernel
def compute_resolvents(matrices: np.ndarray) -> np.ndarray:
    """Return ``inv(I + matrix)`` for each positive semidefinite matrix of a float32 stack."""
    n_matrices, size, _ = matrices.shape
    inverses = np.empty_like(matrices)
    buffer = _allocate_matrix(size, size)
    for index in range(n_matrices):
        for i in range(size):
            for j in range(size):
                buffer[i, j] = matrices[index, i, j]
            buffer[i, i] += 1
        _invert_matrix(buffer)
        for i in range(size):
            for j in range(size):
                inverses[index, i, j] = buffer[i, j]
    return inverses


@jit_kernel
def extract_patches(flat: np.ndarray, origins: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return ``flat[origins[:, None] + offsets]``, without building that index."""
    patches = np.empty((len(origins), len(offsets)), flat.dtype)
    for i, origin in enumerate(origins):
        for j in range(len(offsets)):
            patches[i, j] = flat[np.uintp(origin + offsets[j])]
    return patches


@jit_kernel
def aggregate_patches(
    patches: np.ndarray, origins: np.ndarray, offsets: np.ndarray, sums: np.ndarray
) -> None:
    """Add each row of `patches` to ``sums[origin + offsets]``."""
    for i, origin in enumerate(origins):
        for j in range(len(offsets)):
            sums[np.uintp(origin + offsets[j])] += patches[i, j]


@jit_inline
def _add_squared_error(
    weight: np.ndarray, candidates: np.ndarray, reference: np.ndarray, sums: np.ndarray
) -> np.ndarray:
    difference = subtract(candidates, reference)
    return multiply_add(multiply(weight, difference), difference, sums)


@jit_inline
def _allocate_matrix(n_rows: int, n_columns: int) -> np.ndarray:
    return np.zeros((n_rows, n_columns + -n_columns % BLOCK_SIZE), np.float32)


@jit_inline
def _gather_patches(
    flat: np.ndarray,
    group: np.ndarray,
    rows: np.ndarray,
    chunk_offsets: np.ndarray,
    patches: np.ndarray,
) -> None:
    """Copy the patch at ``group[rows[i]]`` to ``patches[i]``."""
    for i in range(len(rows)):
        origin = group[rows[i]]
        row_start = i * patches.shape[1]
        for chunk in range(len(chunk_offsets)):
            store(patches, row_start + chunk * LANES, load(flat, origin + chunk_offsets[chunk]))


@jit_inline
def _scatter_patches(
    patches: np.ndarray,
    group: np.ndarray,
    rows: np.ndarray,
    chunk_offsets: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add ``patches[i]`` to the patch of `sums` at ``group[rows[i]]``."""
    for i in range(len(rows)):
        origin = group[rows[i]]
        row_start = i * patches.shape[1]
        for chunk in range(len(chunk_offsets)):
            index = origin + chunk_offsets[chunk]
            store(sums, index, add(load(sums, index), load(patches, row_start + chunk * LANES)))


@jit_inline
def _center_columns(matrix: np.ndarray) -> None:
    n_rows, n_columns = matrix.shape
    for column in range(0, n_columns, WIDE_LANES):
        mean = splat_wide(matrix, 0)
        for index in range(column, n_rows * n_columns, n_columns):
            mean = add(mean, load_wide(matrix, index))
        mean = multiply(mean, splat_wide(matrix, 1 / n_rows))
        for index in range(column, n_rows * n_columns, n_columns):
            store(matrix, index, subtract(load_wide(matrix, index), mean))


@jit_inline
def _compute_gram(matrix: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to ``matrix @ matrix.T``. The number of rows is a multiple of four."""
    n_rows, n_columns = matrix.shape
    for i in range(n_rows):
        for j in range(0, i + 1, 4):
            sum_0 = sum_1 = sum_2 = sum_3 = splat_wide(matrix, 0)
            for column in range(0, n_columns, WIDE_LANES):
                values = load_wide(matrix, i * n_columns + column)
                index = j * n_columns + column
                sum_0 = multiply_add(values, load_wide(matrix, index), sum_0)
                sum_1 = multiply_add(values, load_wide(matrix, index + n_columns), sum_1)
                sum_2 = multiply_add(values, load_wide(matrix, index + 2 * n_columns), sum_2)
                sum_3 = multiply_add(values, load_wide(matrix, index + 3 * n_columns), sum_3)
            out[i, j] = out[j, i] = reduce_sum(sum_0)
            out[i, j + 1] = out[j + 1, i] = reduce_sum(sum_1)
            out[i, j + 2] = out[j + 2, i] = reduce_sum(sum_2)
            out[i, j + 3] = out[j + 3, i] = reduce_sum(sum_3)


@jit_inline
def _invert_matrix(matrix: np.ndarray) -> None:
    """Invert in place by Gauss-Jordan elimination. A positive definite matrix needs no pivoting."""
    n_rows, n_columns = matrix.shape
    factors = np.empty(n_rows, np.float32)
    for pivot in range(n_rows):
        for i in range(n_rows):
            factors[i] = -matrix[i, pivot]
            matrix[i, pivot] = 0
        scale = splat_wide(matrix, -1 / factors[pivot])
        factors[pivot] = 0
        matrix[pivot, pivot] = 1
        for column in range(0, n_columns, BLOCK_SIZE):
            index = pivot * n_columns + column
            left = multiply(scale, load_wide(matrix, index))
            right = multiply(scale, load_wide(matrix, index + WIDE_LANES))
            store(matrix, index, left)
            store(matrix, index + WIDE_LANES, right)
            for i in range(n_rows):
                factor = splat_wide(matrix, factors[i])
                index = i * n_columns + column
                store(matrix, index, multiply_add(factor, left, load_wide(matrix, index)))
                index += WIDE_LANES
                store(matrix, index, multiply_add(factor, right, load_wide(matrix, index)))


@jit_inline
def _multiply_rows(
    square: np.ndarray,
    rows: np.ndarray,
    n_rows: int,
    columns: np.ndarray,
    matrix: np.ndarray,
    out: np.ndarray,
) -> None:
    """Set ``out[:n_rows]`` to ``square[ix_(rows[:n_rows], columns)] @ matrix[:len(columns)]``.

    It works on tiles of four rows by two vectors, whose eight independent accumulators hide the
    latency of a multiply-add. So `rows` and `out` must extend to a multiple of four rows.
    """
    width = matrix.shape[1]
    for start in range(0, width, BLOCK_SIZE):
        for i in range(0, n_rows, 4):
            left_0 = left_1 = left_2 = left_3 = splat_wide(matrix, 0)
            right_0 = right_1 = right_2 = right_3 = splat_wide(matrix, 0)
            row_0 = rows[i]
            row_1 = rows[i + 1]
            row_2 = rows[i + 2]
            row_3 = rows[i + 3]
            for j in range(len(columns)):
                column = columns[j]
                left = load_wide(matrix, j * width + start)
                right = load_wide(matrix, j * width + start + WIDE_LANES)
                factor = splat_wide(matrix, square[row_0, column])
                left_0 = multiply_add(factor, left, left_0)
                right_0 = multiply_add(factor, right, right_0)
                factor = splat_wide(matrix, square[row_1, column])
                left_1 = multiply_add(factor, left, left_1)
                right_1 = multiply_add(factor, right, right_1)
                factor = splat_wide(matrix, square[row_2, column])
                left_2 = multiply_add(factor, left, left_2)
                right_2 = multiply_add(factor, right, right_2)
                factor = splat_wide(matrix, square[row_3, column])
                left_3 = multiply_add(factor, left, left_3)
                right_3 = multiply_add(factor, right, right_3)
            tile = (left_0, right_0), (left_1, right_1), (left_2, right_2), (left_3, right_3)
            for k, (left, right) in enumerate(tile):
                store(out, (i + k) * width + start, left)
                store(out, (i + k) * width + start + WIDE_LANES, right)
