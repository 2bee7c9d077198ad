"""Tell counts from other values, and look a function of scaled counts up in a small table for each cell."""

import numpy as np

from knockon.kernels.jit import kernel


@kernel
def count_above_whole(values: np.ndarray, tolerance: np.floating) -> int:
    """How many values exceed the whole number below them by more than `tolerance`."""
    count = 0
    for entry in range(values.size):
        count += values[entry] - np.floor(values[entry]) > tolerance
    return count


@kernel
def look_up_counts(
    indptr: np.ndarray, counts: np.ndarray, table: np.ndarray, sizes: np.ndarray, out: np.ndarray
) -> np.ndarray:
    """Set `out` to `table[cell, count]`, and return the positions of the counts that the table lacks.

    At those positions `out` is the count divided by its cell's size.
    """
    lacking = np.empty(counts.size, dtype=np.int64)
    n_lacking = 0
    width = np.float32(table.shape[1])
    for cell in range(indptr.size - 1):
        row = table[cell]
        for entry in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            count = counts[entry]
            whole = np.uint32(count) if count < width else np.uint32(0)
            if np.float32(whole) == count:
                out[entry] = row[whole]
            else:
                out[entry] = count / sizes[cell]
                lacking[n_lacking] = entry
                n_lacking += 1
    return lacking[:n_lacking]
