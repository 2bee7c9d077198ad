"""Sums over all pairs of occupied voxels, which stand for all pairs of cells."""

import math

import numpy as np
from numpy.typing import NDArray

from knockon.kernels.jit import kernel, vector_kernel
from knockon.kernels.summaries import PROGRAMMES

CARRIED = PROGRAMMES + 1  # a voxel's weighted scores, and its weight


@kernel
def add_rows(groups: NDArray, values: NDArray, sums: NDArray) -> None:
    """Add each row of `values` to its group's row of `sums`."""
    for row in range(len(groups)):
        for column in range(values.shape[1]):
            sums[groups[row], column] += values[row, column]


@vector_kernel
def sum_pairs(
    places: NDArray,
    counts: NDArray,
    carried: NDArray,
    nodes: NDArray,
    step: float,
    fields: NDArray,
    within: NDArray,
) -> None:
    """For each voxel, add up what the voxels carry by band of distance, and their cells by bin of distance.

    `places` is 4 x voxels: the centroid, and the mean squared distance of the voxel's cells from it. The
    distance of two voxels is the root mean square over their cells. Band b has full weight at `nodes[b]` and
    none at the nodes beside it; bin b likewise at `b * step`. A voxel is also paired with itself.
    """
    voxels = len(counts)
    bands = len(nodes) - 1
    last_bin = within.shape[1] - 1.001
    distances = np.empty(voxels, np.float32)
    near = np.empty(voxels, np.int64)
    for one in range(voxels):
        x, y, z, spread = places[0, one], places[1, one], places[2, one], places[3, one]
        for other in range(one + 1):
            dx, dy, dz = places[0, other] - x, places[1, other] - y, places[2, other] - z
            distances[other] = math.sqrt(dx * dx + dy * dy + dz * dz + spread + places[3, other])
        found = 0
        for other in range(one + 1):
            place = min(distances[other] / step, last_bin)
            low = np.uint64(place)
            high = low + np.uint64(1)
            rest = place - low
            within[one, low] += (1 - rest) * counts[other]
            within[one, high] += rest * counts[other]
            if other < one:
                within[other, low] += (1 - rest) * counts[one]
                within[other, high] += rest * counts[one]
            near[found] = other
            found += distances[other] < nodes[bands]
        for at in range(found):
            other = near[at]
            distance = max(distances[other], nodes[0])
            band = 0
            for node in range(1, bands):
                band += distance >= nodes[node]
            outer = (distance - nodes[band]) / (nodes[band + 1] - nodes[band])
            inner = np.float32(1) - outer
            for k in range(CARRIED):
                fields[one, band, k] += inner * carried[other, k]
                fields[one, band + 1, k] += outer * carried[other, k]
            if other < one:
                for k in range(CARRIED):
                    fields[other, band, k] += inner * carried[one, k]
                    fields[other, band + 1, k] += outer * carried[one, k]
