"""Column sums in float32, added in a stated order so that they round as another program's do."""

import numpy as np

from knockon.kernels.jit import kernel


@kernel
def add_rows_to_lanes(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    factor: np.float32,
    lane_of_row: np.ndarray,
    lanes: np.ndarray,
) -> None:
    """Add `factor` times each row, in order, to its own row of `lanes`."""
    for row in range(lane_of_row.size):
        lane = lanes[lane_of_row[row]]
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            lane[np.uint32(indices[entry])] += values[entry] * factor
