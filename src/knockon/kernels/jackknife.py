"""How a log profile of summed counts moves when each cell in turn is left out."""

import math

import numpy as np

from knockon.kernels.jit import vector_kernel

SERIES_LIMIT = 1 / 4
"""Up to here seven terms of the series give log(1 - z) to 12 digits."""


@vector_kernel
def _log_of_rest(z: float) -> float:
    """log(1 - z) for small z, as -2 atanh(z / (2 - z)). Unlike `math.log1p` it runs in vector registers."""
    ratio = z / (2 - z)
    square = ratio * ratio
    fourth = square * square
    low = (1 + square * (1 / 3)) + fourth * (1 / 5 + square * (1 / 7))
    high = (1 / 9 + square * (1 / 11)) + fourth * (1 / 13)
    return -2 * ratio * (low + fourth * fourth * high)


@vector_kernel
def add_leave_one_out(
    indptr: np.ndarray,
    indices: np.ndarray,
    counts: np.ndarray,
    sums: np.ndarray,
    total: float,
    target: float,
    shifts: np.ndarray,
) -> float:
    """Add each cell's shift of log1p(target * sums / total) to `shifts`, and return the sum of their squares.

    Without a cell that holds the share s of all counts, and y of one gene, that gene's value moves by
    log(1 - z) - log(1 - s), where z = (s + y * target / total) / (1 + sums * target / total).
    """
    n_genes = sums.size
    scale = target / total
    damping = np.empty(n_genes)
    largest_small = np.empty(n_genes, dtype=np.float32)
    for gene in range(n_genes):
        damping[gene] = 1 / (1 + scale * sums[gene])
        largest_small[gene] = SERIES_LIMIT / 2 / (scale * damping[gene])
    dense = np.zeros(n_genes, dtype=np.float32)
    large = np.empty(n_genes, dtype=np.int64)
    squares = 0.0
    for cell in range(indptr.size - 1):
        held = 0.0
        n_large = 0
        for entry in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            column = np.uint32(indices[entry])
            dense[column] = counts[entry]
            held += counts[entry]
            if counts[entry] > largest_small[column]:
                large[n_large] = column
                n_large += 1
        share = held / total

        if share > SERIES_LIMIT / 2:
            rest = total - held
            for gene in range(n_genes):
                without = math.log1p(target * (sums[gene] - dense[gene]) / rest) if rest > 0 else 0.0
                shift = without + math.log(damping[gene])
                shifts[gene] += shift
                squares += shift * shift
                dense[gene] = 0
            continue

        offset = math.log1p(-share)
        for slot in range(n_large):
            # Put the exact value in place of what the series below will add for this gene.
            gene = large[slot]
            exact = math.log1p(-(share + scale * dense[gene]) * damping[gene]) - offset
            stand_in = _log_of_rest(share * damping[gene]) - offset
            shifts[gene] += exact - stand_in
            squares += exact * exact - stand_in * stand_in
            dense[gene] = 0
        for gene in range(n_genes):
            shift = _log_of_rest((share + scale * dense[gene]) * damping[gene]) - offset
            shifts[gene] += shift
            squares += shift * shift
            dense[gene] = 0
    return squares
