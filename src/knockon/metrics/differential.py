"""The rank-sum test of many populations against one set of controls, in bounded memory.

The controls are sorted by gene once, and each population is read, sorted and looked up among them. Where the
sorted controls would take more than the allowed memory, that is done for one slab of genes at a time.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from knockon.data.cells import Cells
from knockon.data.scale import Values
from knockon.kernels.rank_search import ControlIndex, index_controls, rank_genes
from knockon.kernels.rank_sort import ByGene, count_genes, crop, segment_widths, sort_by_gene
from knockon.kernels.sparse import Rows
from knockon.kernels.threads import spans, thread_stream
from knockon.metrics.differential_stats import RankSums
from knockon.runtime import LOCAL, Runtime

__all__ = ["Blocks", "RankSums", "Reference", "rank_sums"]

INDEX_BYTES = 768 << 20

_BLOCK_VALUES = 1 << 19
_HELD_VALUES = 1 << 24
_POPULATION_BYTES = 256 << 20
_PART_TESTS = 1 << 20

Transform: TypeAlias = Callable[[Rows], Rows]
Summarise: TypeAlias = Callable[["Blocks"], Any]


@dataclass(frozen=True)
class _Reading:
    """How cells become the values to rank. With a `span` of genes, only their transformed values are kept."""

    values: Values
    dtype: Any
    transform: Transform | None
    prepare: Transform | None = None
    span: tuple[int, int] | None = None

    def __call__(self, cells: Cells) -> tuple[Rows, Rows]:
        rows = cells.read(self.values, dtype=self.dtype)
        if self.prepare is not None:
            rows = self.prepare(rows)
        transformed = rows if self.transform is None else self.transform(rows)
        if self.span is not None:
            rows = transformed = crop(transformed, *self.span)
        return rows, transformed


class Blocks:
    """A population in blocks of rows. Iterating gives each block as read, and as transformed.

    A small population is read once and held. A large one is read again for each pass.
    """

    def __init__(self, cells: Cells, reading: _Reading, *, with_sums: bool = False) -> None:
        self.n_cells = cells.n_cells
        stored = int(cells.matrix.sizes(cells.rows).sum())
        # Small blocks stay in the processor's cache. Each has a count for every gene, so many would add up.
        self._parts = cells.split(_BLOCK_VALUES * min(8, 1 + stored // (128 * _BLOCK_VALUES)))
        self._reading, self._with_sums, self._hold = reading, with_sums, stored <= _HELD_VALUES
        self._held: dict[int, tuple[Rows, Rows]] = {}
        self._surveys: dict[int, tuple[np.ndarray, np.ndarray | float, np.dtype]] = {}

    def __iter__(self) -> Iterator[tuple[Rows, Rows]]:
        return thread_stream(self._read, range(len(self._parts)))

    def _read(self, block: int) -> tuple[Rows, Rows]:
        pair = self._held.get(block) or self._reading(self._parts[block])
        if block not in self._surveys:
            rows = pair[1]
            self._surveys[block] = (
                count_genes(rows),
                rows.gene_sums() if self._with_sums else 0.0,
                rows.data.dtype,
            )
        if self._hold:
            self._held[block] = pair
        return pair

    def survey(self) -> tuple[np.ndarray, np.ndarray | float, np.dtype]:
        """Each block's `count_genes`, each gene's sum if that was asked for, and the type of the values."""
        blocks = range(len(self._parts))
        for _ in thread_stream(self._read, [block for block in blocks if block not in self._surveys]):
            pass
        counts, sums, dtypes = zip(*(self._surveys[block] for block in blocks), strict=True)
        return np.stack(counts), sum(sums), dtypes[0]

    def sort(self, genes: np.ndarray) -> ByGene:
        """The transformed values of these genes, sorted."""
        counts, _, dtype = self.survey()
        return sort_by_gene(lambda block: self._read(block)[1], counts, genes, dtype)

    def slabs(self, genes: np.ndarray, memory: int) -> list[slice]:
        """The fewest runs of `genes`, about equal in size, whose sorted values take about `memory` bytes."""
        counts, _, dtype = self.survey()
        ends = np.cumsum(segment_widths(counts.sum(axis=0)[genes])) * dtype.itemsize
        if not len(ends) or ends[-1] <= memory:
            return [slice(0, len(ends))]
        shares = np.linspace(0, ends[-1], -(-ends[-1] // memory) + 1)
        edges = np.unique(np.searchsorted(ends, shares, side="right"))
        return [slice(first, last) for first, last in pairwise(edges.tolist())]

    def release(self) -> None:
        """Hold no blocks from now on."""
        self._hold = False
        self._held.clear()


class Reference:
    """Control cells, ready to have any number of populations tested against them, from any thread.

    Cells are read as `values` in `dtype`. Each block of whole cells then goes through `transform`, which must
    be picklable and return finite float32 or float64 values that are not negative. The genes tested are those
    in the mask `genes` whose control mean is above `min_mean`; the attribute `genes` holds their positions,
    and `summary` what `summarise` made of the controls' blocks. The sorted controls take about `memory` bytes
    at most, and are kept if all of them fit.
    """

    def __init__(
        self,
        controls: Cells,
        *,
        values: Values = "stored",
        dtype: Any = np.float32,
        transform: Transform | None = None,
        genes: np.ndarray | None = None,
        min_mean: float | None = None,
        summarise: Summarise | None = None,
        memory: int = INDEX_BYTES,
        runtime: Runtime = LOCAL,
    ) -> None:
        self._runtime, self._reading = runtime, _Reading(values, dtype, transform)
        self._controls = Blocks(controls, self._reading, with_sums=min_mean is not None)
        self.summary = None if summarise is None else summarise(self._controls)
        _, sums, self._dtype = self._controls.survey()
        tested = np.ones(controls.n_genes, bool) if genes is None else np.array(genes, bool)
        if min_mean is not None:
            tested &= sums / max(controls.n_cells, 1) > min_mean
        self.genes = np.flatnonzero(tested)
        self._slabs = self._controls.slabs(self.genes, memory)
        self._kept = self._index(self._slabs[0]) if len(self._slabs) == 1 else None
        self._controls.release()

    def test(
        self,
        populations: Sequence[Cells],
        *,
        prepare: Transform | None = None,
        summarise: Summarise | None = None,
    ) -> RankSums:
        """Test each population.

        `prepare` changes each block as it is read, before the transform. `summarise` is called on each
        population's blocks, which saves it a read of its own. Both must be picklable.
        """
        statistics = np.empty((3, len(populations), len(self.genes)))
        control_sums = np.empty(len(self.genes))
        summaries: list[Any] = [None] * len(populations)
        reading = replace(self._reading, prepare=prepare)
        for slab in self._slabs:
            index = self._kept or self._index(slab)
            control_sums[slab] = index.sums
            job = partial(_test, index, self.genes[slab], reading, None if slab.start else summarise)
            for row, (columns, summary) in enumerate(
                self._runtime.map(job, populations, label="Testing genes")
            ):
                statistics[:, row, slab] = columns
                if not slab.start:
                    summaries[row] = summary
            del index, job
        n_cells = np.array([cells.n_cells for cells in populations], np.int64)
        return _result(statistics, n_cells, control_sums, self._controls.n_cells, summaries)

    def stream(
        self,
        populations: Sequence[Cells],
        *,
        prepare: Transform | None = None,
        summarise: Summarise | None = None,
    ) -> Iterator[RankSums]:
        """The rows of `test` in consecutive parts, each of a bounded size."""
        # Controls in slabs are sorted again for each part, so parts grow with the number of slabs.
        step = max(1, _PART_TESTS * min(len(self._slabs) ** 2, 8) // max(len(self.genes), 1))
        for first, last in spans(len(populations), step):
            yield self.test(populations[first:last], prepare=prepare, summarise=summarise)

    def test_copies(self, profile: np.ndarray, n_cells: Sequence[int] | np.ndarray) -> RankSums:
        """Test populations of `n_cells` copies of `profile`, the transformed values of all genes."""
        sizes, rows = np.unique(np.asarray(n_cells, np.int64), return_inverse=True)
        cell = Rows.from_dense(profile[None], self._dtype)
        statistics = np.empty((3, len(sizes), len(self.genes)))
        control_sums = np.empty(len(self.genes))
        for slab in self._slabs:
            index = self._kept or self._index(slab)
            control_sums[slab] = index.sums
            by_gene = _sort_rows(cell, self.genes[slab], self._dtype)
            for row, size in enumerate(sizes.tolist()):
                statistics[:, row, slab] = rank_genes(index, by_gene, size, copies=size)
            del index
        return _result(statistics[:, rows], sizes[rows], control_sums, self._controls.n_cells)

    def _index(self, slab: slice) -> ControlIndex:
        return index_controls(self._controls.sort(self.genes[slab]), self._controls.n_cells)


def rank_sums(population: Rows, controls: Rows) -> RankSums:
    """Test one population in memory against its controls. Values are finite and not negative."""
    genes, dtype = np.arange(controls.n_genes), np.result_type(population.data, controls.data)
    n_cells, n_controls = population.n_cells, controls.n_cells
    index = index_controls(_sort_rows(controls, genes, dtype), n_controls)
    statistics = rank_genes(index, _sort_rows(population, genes, dtype), n_cells)
    return _result(statistics, np.array(n_cells), index.sums, n_controls)


def _sort_rows(rows: Rows, genes: np.ndarray, dtype: np.dtype) -> ByGene:
    return sort_by_gene(lambda _: rows, count_genes(rows)[None], genes, dtype)


def _test(
    index: ControlIndex, genes: np.ndarray, reading: _Reading, summarise: Summarise | None, cells: Cells
) -> tuple[np.ndarray, Any]:
    if summarise is None and len(genes) and genes[-1] - genes[0] < cells.n_genes * 2 // 3:
        reading = replace(reading, span=(int(genes[0]), int(genes[-1]) + 1))
    blocks = Blocks(cells, reading)
    summary = None if summarise is None else summarise(blocks)
    columns = [
        rank_genes(index, blocks.sort(genes[slab]), cells.n_cells, first=slab.start)
        for slab in blocks.slabs(genes, _POPULATION_BYTES)
    ]
    return np.concatenate(columns, axis=1), summary


def _result(
    statistics: np.ndarray,
    n_cells: np.ndarray,
    control_sums: np.ndarray,
    n_controls: int,
    summaries: Sequence[Any] = (),
) -> RankSums:
    u, ties, sums = statistics
    sums /= np.maximum(n_cells, 1)[..., None]
    return RankSums(u, ties, sums, control_sums / max(n_controls, 1), n_cells, n_controls, summaries)
