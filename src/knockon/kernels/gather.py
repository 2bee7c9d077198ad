"""Dense rows and per-gene sums, gathered from the arrays of a CSR block."""

import numpy as np

from knockon.kernels.jit import kernel


@kernel
def add_rows(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, groups: np.ndarray, out: np.ndarray
) -> None:
    """Add the rows `groups[i]` to `out[i]`, one after the other, in the precision of `out`."""
    for group in range(groups.shape[0]):
        total = out[group]
        for member in range(groups.shape[1]):
            row = groups[group, member]
            for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                total[np.uint32(indices[entry])] += data[entry]
