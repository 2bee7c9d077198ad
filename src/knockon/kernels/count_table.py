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
    indptr: np.ndarray, counts: np.ndarray, table: np.ndarray, out: np.ndarray, lacking: np.ndarray
) -> None:
    """Set `out` to `table[cell, count]`, and mark in `lacking` the counts that are not in the table."""
    last = np.float32(table.shape[1] - 1)
    for cell in range(indptr.size - 1):
        start, stop = indptr[cell], indptr[cell + 1]
        row, values, target, marks = table[cell], counts[start:stop], out[start:stop], lacking[start:stop]
        for entry in range(values.size):
            marks[entry] = np.floor(min(values[entry], last)) != values[entry]
        for entry in range(values.size):
            target[entry] = row[np.uint32(np.int32(min(values[entry], last)))]
