"""Draw molecule counts from rates. The random numbers come from the caller."""

import numpy as np

from knockon.kernels.jit import kernel


@kernel
def draw_molecules(
    rates: np.ndarray,
    totals: np.ndarray,
    uniforms: np.ndarray,
    concentration: float,
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
) -> None:
    """Dirichlet-multinomial counts as CSR: `totals[i]` molecules in cell i, one uniform for each.

    A molecule either repeats an earlier one of its cell, as in a burst, or is drawn from the rates.
    """
    n_cells, n_genes = rates.shape
    cumulative = np.empty(n_genes, np.float64)
    counts = np.zeros(n_genes, np.int32)
    drawn = np.empty(len(uniforms), np.int32)
    first = 0
    stored = 0
    indptr[0] = 0
    for cell in range(n_cells):
        total = 0.0
        for gene in range(n_genes):
            total += rates[cell, gene]
            cumulative[gene] = total
        for molecule in range(totals[cell]):
            ticket = uniforms[first + molecule] * (molecule + concentration)
            if ticket < molecule:
                chosen = np.int64(drawn[first + int(ticket)])
            else:
                wanted = (ticket - molecule) / concentration * total
                chosen = np.int64(0)
                span = n_genes
                while span > 1:
                    half = span >> 1
                    chosen += half * (cumulative[chosen + half - 1] <= wanted)
                    span -= half
            drawn[first + molecule] = chosen
            counts[chosen] += 1
        first += totals[cell]
        for gene in range(n_genes):
            indices[stored] = gene
            data[stored] = counts[gene]
            stored += counts[gene] > 0
            counts[gene] = 0
        indptr[cell + 1] = stored


@kernel
def draw_negative_binomial(
    means: np.ndarray,
    doublings: np.ndarray,
    uniforms: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
) -> None:
    """Negative-binomial counts as CSR, by inversion, with size `2 ** doublings[gene]` (1 to 16).

    A size that is a power of two gives the chance of zero by squaring, which costs far less than `pow`.
    """
    n_cells, n_genes = means.shape
    odds = np.empty(n_genes, np.float64)
    zero = np.empty(n_genes, np.float64)
    stored = 0
    indptr[0] = 0
    for cell in range(n_cells):
        for gene in range(n_genes):
            size = float(1 << doublings[gene])
            chance = size / (size + means[cell, gene])
            odds[gene] = 1.0 - chance
            for step in range(4):
                chance *= chance if step < doublings[gene] else 1.0
            zero[gene] = chance
        found = stored
        for gene in range(n_genes):
            indices[found] = gene
            found += uniforms[cell, gene] >= zero[gene]
        for entry in range(stored, found):
            column = indices[entry]
            extra = float((1 << doublings[column]) - 1)
            chance = zero[column]
            left = uniforms[cell, column]
            count = 0.0
            while left >= chance and chance > 1e-250:
                left -= chance
                count += 1.0
                chance *= odds[column] * (count + extra) / count
            data[entry] = count
        stored = found
        indptr[cell + 1] = stored
