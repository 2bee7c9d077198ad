"""`Rows`, the block of cells that every kernel takes, and the ways to rearrange one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from knockon.kernels.jit import kernel, vector_kernel

BAD_VALUE, BAD_INDEX, UNTIDY = 1, 2, 4
WHOLE_TOLERANCE = 1e-3


class Rows(NamedTuple):
    """Cells by genes, compressed by row, with sorted indices and no stored zeros.

    The arrays may be shared with the matrix that they came from: never write to them.
    """

    indptr: np.ndarray  # int64
    indices: np.ndarray  # int32
    data: np.ndarray  # float32, unless float64 was asked for
    n_genes: int

    @property
    def n_cells(self) -> int:
        return len(self.indptr) - 1

    @classmethod
    def from_dense(cls, values: np.ndarray, dtype: Any = np.float32) -> "Rows":
        values = np.ascontiguousarray(values, dtype=dtype)
        indptr = offsets(_count_nonzero(values))
        indices, data = np.empty(indptr[-1] + 1, np.int32), np.empty(indptr[-1] + 1, dtype)
        _compress(values, indices, data)
        return cls(indptr, indices[:-1], data[:-1], values.shape[1])

    def to_dense(self) -> np.ndarray:
        values = np.zeros((self.n_cells, self.n_genes), self.data.dtype)
        _expand(self.indptr, self.indices, self.data, values)
        return values

    def to_scipy(self) -> Any:
        """A `scipy.sparse.csr_matrix` with arrays of its own."""
        from scipy.sparse import csr_matrix

        shape = (self.n_cells, self.n_genes)
        return csr_matrix((self.data, self.indices, self.indptr), shape=shape, copy=True)

    def with_data(self, data: np.ndarray) -> "Rows":
        return Rows(self.indptr, self.indices, data, self.n_genes)

    def take(self, cells: np.ndarray) -> "Rows":
        """These rows, in this order. They may repeat."""
        cells = np.asarray(cells, np.int64)
        if len(cells) and (np.diff(cells) == 1).all():
            return self.between(cells[0], cells[-1] + 1)
        starts, stops = self.indptr[cells], self.indptr[cells + 1]
        indices, data = gather(self.indices, starts, stops), gather(self.data, starts, stops)
        return Rows(offsets(stops - starts), indices, data, self.n_genes)

    def between(self, start: int, stop: int) -> "Rows":
        """Consecutive rows, without a copy."""
        indptr = self.indptr[start : stop + 1]
        stored = slice(indptr[0], indptr[-1])
        return Rows(indptr - indptr[0], self.indices[stored], self.data[stored], self.n_genes)

    def take_genes(self, genes: np.ndarray) -> "Rows":
        """These columns, in this order. They may not repeat."""
        place = np.full(self.n_genes, len(genes), np.int32)
        place[genes] = np.arange(len(genes))
        room = min(len(self.data), self.n_cells * len(genes)) + 1
        indptr = np.zeros_like(self.indptr)
        indices, data = np.empty(room, np.int32), np.empty(room, self.data.dtype)
        scratch = np.zeros(len(genes) + 1, self.data.dtype)
        _take_genes(self.indptr, self.indices, self.data, place, scratch, indptr, indices, data)
        return Rows(indptr, indices[: indptr[-1]], data[: indptr[-1]], len(genes))

    def transpose(self) -> "Rows":
        """Genes by cells: each gene's cells, in rising order."""
        indptr = offsets(_count_columns(self.indices, self.n_genes))
        indices, data = np.empty_like(self.indices), np.empty_like(self.data)
        _transpose(self.indptr, self.indices, self.data, indptr[:-1].copy(), indices, data)
        return Rows(indptr, indices, data, self.n_cells)

    def totals(self) -> np.ndarray:
        """The sum of each cell, in float64."""
        return _totals(self.indptr, self.data)

    def gene_sums(self) -> np.ndarray:
        """The sum of each gene, in float64."""
        return _gene_sums(self.indices, self.data, self.n_genes)

    def scaled(self, factors: np.ndarray) -> "Rows":
        """Each cell times its own factor."""
        data = np.empty_like(self.data)
        _scale(self.indptr, self.data, np.asarray(factors, np.float64), data)
        return self.with_data(data)

    def normalised(self, total: float = 1.0) -> "Rows":
        """Each cell scaled to sum to `total`. An empty cell stays empty."""
        totals = self.totals()
        return self.scaled(total / np.where(totals > 0, totals, 1.0))


def offsets(lengths: np.ndarray) -> np.ndarray:
    """The 64-bit row pointer of rows with these lengths."""
    indptr = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=indptr[1:])
    return indptr


def gather(values: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """The ranges `values[start:stop]` of a flat array, end to end."""
    size = values.itemsize
    out = np.empty(int((stops - starts).sum()), values.dtype)
    _gather(np.ascontiguousarray(values).view(np.uint8), starts * size, stops * size, out.view(np.uint8))
    return out


def stack(blocks: Sequence[Rows]) -> Rows:
    """Blocks with the same genes, one below the other."""
    if len(blocks) == 1:
        return blocks[0]
    return Rows(
        offsets(np.concatenate([np.diff(block.indptr) for block in blocks])),
        np.concatenate([block.indices for block in blocks]),
        np.concatenate([block.data for block in blocks]),
        blocks[0].n_genes,
    )


def side_by_side(blocks: Sequence[Rows]) -> Rows:
    """Blocks with the same cells, each with the next few genes."""
    indptr = np.sum([block.indptr for block in blocks], axis=0)
    indices, data = np.empty(indptr[-1], np.int32), np.empty(indptr[-1], blocks[0].data.dtype)
    cursor, first = indptr[:-1].copy(), 0
    for block in blocks:
        _append(block.indptr, block.indices, block.data, first, cursor, indices, data)
        first += block.n_genes
    return Rows(indptr, indices, data, first)


@kernel
def faults(indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, n_genes: int) -> int:
    """The sum of `BAD_VALUE`, `BAD_INDEX` and `UNTIDY` (stored zeros, or indices that do not rise)."""
    bad_value = bad_index = untidy = False
    limit = np.int32(n_genes)
    for cell in range(len(indptr) - 1):
        genes, values = indices[indptr[cell] : indptr[cell + 1]], data[indptr[cell] : indptr[cell + 1]]
        for at in range(len(values)):
            bad_value |= not ((values[at] >= 0) & (values[at] < np.float32(np.inf)))
            bad_index |= (genes[at] < 0) | (genes[at] >= limit)
            untidy |= values[at] == 0
        later = genes[1:]
        for at in range(len(later)):
            untidy |= later[at] <= genes[at]
    return BAD_VALUE * bad_value + BAD_INDEX * bad_index + UNTIDY * untidy


@kernel
def count_fractional(indptr: np.ndarray, data: np.ndarray, parts: int) -> np.ndarray:
    """How many values of each cell are not close to a multiple of `1 / parts`."""
    factor, tolerance = np.float32(parts), np.float32(parts * WHOLE_TOLERANCE)
    counts = np.empty(len(indptr) - 1, np.int64)
    for cell in range(len(counts)):
        values, count = data[indptr[cell] : indptr[cell + 1]], 0
        for at in range(len(values)):
            pieces = values[at] * factor
            count += abs(pieces - np.rint(pieces)) > tolerance
        counts[cell] = count
    return counts


@kernel
def _gather(source: np.ndarray, starts: np.ndarray, stops: np.ndarray, out: np.ndarray) -> None:
    filled = 0
    for piece in range(len(starts)):
        values, target = source[starts[piece] : stops[piece]], out[filled:]
        for at in range(len(values)):
            target[at] = values[at]
        filled += len(values)


@kernel
def _count_nonzero(values: np.ndarray) -> np.ndarray:
    counts = np.empty(values.shape[0], np.int64)
    for cell in range(values.shape[0]):
        count = 0
        for gene in range(values.shape[1]):
            count += values[cell, gene] != 0
        counts[cell] = count
    return counts


@kernel
def _compress(values: np.ndarray, indices: np.ndarray, data: np.ndarray) -> None:
    # Writing every value and advancing only past the nonzero ones avoids a branch; hence one spare slot.
    filled = np.uint64(0)
    for cell in range(values.shape[0]):
        for gene in range(values.shape[1]):
            value = values[cell, gene]
            indices[filled], data[filled] = gene, value
            filled += np.uint64(value != 0)


@kernel
def _expand(indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, out: np.ndarray) -> None:
    for cell in range(len(indptr) - 1):
        for at in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            out[cell, np.uint32(indices[at])] = data[at]


@kernel
def _take_genes(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    place: np.ndarray,
    scratch: np.ndarray,
    out_indptr: np.ndarray,
    out_indices: np.ndarray,
    out_data: np.ndarray,
) -> None:
    filled = np.uint64(0)
    for cell in range(len(indptr) - 1):
        for at in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            scratch[np.uint32(place[np.uint32(indices[at])])] = data[at]
        for gene in range(len(scratch) - 1):
            value = scratch[gene]
            out_indices[filled], out_data[filled] = gene, value
            filled += np.uint64(value != 0)
            scratch[gene] = 0
        out_indptr[cell + 1] = filled


@kernel
def _count_columns(indices: np.ndarray, n_genes: int) -> np.ndarray:
    counts = np.zeros(n_genes, np.int64)
    for at in range(len(indices)):
        counts[np.uint32(indices[at])] += 1
    return counts


@kernel
def _transpose(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    cursor: np.ndarray,
    out_indices: np.ndarray,
    out_data: np.ndarray,
) -> None:
    for cell in range(len(indptr) - 1):
        for at in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            gene = np.uint32(indices[at])
            slot = np.uint64(cursor[gene])
            out_indices[slot], out_data[slot] = cell, data[at]
            cursor[gene] += 1


@kernel
def _append(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    first_gene: int,
    cursor: np.ndarray,
    out_indices: np.ndarray,
    out_data: np.ndarray,
) -> None:
    for cell in range(len(indptr) - 1):
        genes, values = indices[indptr[cell] : indptr[cell + 1]], data[indptr[cell] : indptr[cell + 1]]
        to_genes, to_values = out_indices[cursor[cell] :], out_data[cursor[cell] :]
        for at in range(len(genes)):
            to_genes[at], to_values[at] = genes[at] + first_gene, values[at]
        cursor[cell] += len(genes)


@vector_kernel
def _totals(indptr: np.ndarray, data: np.ndarray) -> np.ndarray:
    totals = np.empty(len(indptr) - 1)
    for cell in range(len(totals)):
        values, total = data[indptr[cell] : indptr[cell + 1]], 0.0
        for at in range(len(values)):
            total += values[at]
        totals[cell] = total
    return totals


@kernel
def _gene_sums(indices: np.ndarray, data: np.ndarray, n_genes: int) -> np.ndarray:
    sums = np.zeros(n_genes)
    for at in range(len(indices)):
        sums[np.uint32(indices[at])] += data[at]
    return sums


@kernel
def _scale(indptr: np.ndarray, data: np.ndarray, factors: np.ndarray, out: np.ndarray) -> None:
    for cell in range(len(factors)):
        values, target, factor = data[indptr[cell] : indptr[cell + 1]], out[indptr[cell] :], factors[cell]
        for at in range(len(values)):
            target[at] = values[at] * factor
