"""L1 distances between all pairs of long vectors."""

import numpy as np

from knockon.kernels.jit import kernel


@kernel
def manhattan_distances(points: np.ndarray, others_by_gene: np.ndarray, skipped: np.ndarray) -> np.ndarray:
    """From each row of `points` to each column of `others_by_gene`, without the point's `skipped` gene.

    Every sum runs in float64 and in the order of the genes. Give a few points at a time: each gene's row is
    then read once for all of them.
    """
    distances = np.zeros((points.shape[0], others_by_gene.shape[1]))
    for gene in range(others_by_gene.shape[0]):
        others = others_by_gene[gene]
        for point in range(points.shape[0]):
            if gene != skipped[point]:
                value = np.float64(points[point, gene])
                sums = distances[point]
                for other in range(others.size):
                    sums[other] += abs(value - np.float64(others[other]))
    return distances
