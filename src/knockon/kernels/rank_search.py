"""Exact rank sums and tie terms, by looking up a population's sorted values among the controls'.

Each gene's control values are the leaves of a static search tree with `LANES` children a node, so that one
vector comparison descends one level. All values of a gene descend together, which leaves the processor no
branch to guess and many independent loads. Zeros are one tie group, and are counted without being visited.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from knockon.kernels.jit import kernel
from knockon.kernels.rank_sort import LANES, ByGene, aligned_empty
from knockon.kernels.threads import spans, thread_map

_MAX_LEVELS = 16
_BUILT_GENES = 1024


class ControlIndex(NamedTuple):
    """The controls' sorted values, the tree above them, and each gene's totals over the controls alone."""

    leaves: ByGene
    nodes: np.ndarray
    node_starts: np.ndarray
    positives: np.ndarray
    ties: np.ndarray
    sums: np.ndarray
    n_cells: int


def index_controls(leaves: ByGene, n_cells: int) -> ControlIndex:
    """Build the search trees over sorted values that are finite and not negative."""
    sizes = np.zeros_like(leaves.widths)
    level = leaves.widths
    while (level > LANES).any():
        level = np.where(level > LANES, -(-level // LANES**2) * LANES, 0)
        sizes += level
    nodes = aligned_empty(int(sizes.sum()), leaves.values.dtype)
    node_starts = np.cumsum(sizes) - sizes
    positives, ties, sums = np.empty((3, len(sizes)))

    def build(genes: tuple[int, int]) -> None:
        _build(*leaves, nodes, node_starts, *genes, positives, ties, sums)

    thread_map(build, spans(len(sizes), _BUILT_GENES))
    return ControlIndex(leaves, nodes, node_starts, positives, ties, sums, n_cells)


def rank_genes(
    index: ControlIndex, population: ByGene, n_cells: int, *, first: int = 0, copies: int = 1
) -> np.ndarray:
    """Three rows: U, the tie term and the sum of values, of a population of `n_cells`.

    The population's genes are those of the index from `first` on. Each of its values counts `copies` times.
    """
    genes = slice(first, first + len(population.starts))
    out = np.empty((3, len(population.starts)))
    _rank(
        index.leaves.values,
        index.leaves.starts[genes],
        index.leaves.counts[genes],
        index.leaves.widths[genes],
        index.nodes,
        index.node_starts[genes],
        index.positives[genes],
        index.ties[genes],
        float(index.n_cells),
        population.values,
        population.starts,
        population.counts,
        float(n_cells),
        copies,
        out,
    )
    return out


def _lane_counter(comparison: str) -> Any:
    """`f(array, start, value)`: how many of the `LANES` values from `start` compare true with `value`.

    Numba does not vectorise so short a loop. LLVM lowers this to whichever vectors the processor has.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, start, value = arguments
        vector = ir.VectorType(value.type, LANES)
        address = builder.gep(context.make_array(signature.args[0])(context, builder, array).data, [start])
        block = builder.load(builder.bitcast(address, vector.as_pointer()), align=4)
        single = builder.insert_element(ir.Constant(vector, ir.Undefined), value, ir.IntType(32)(0))
        repeated = builder.shuffle_vector(
            single, single, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)
        )
        mask = builder.bitcast(builder.fcmp_ordered(comparison, block, repeated), ir.IntType(LANES))
        return builder.ctpop(builder.zext(mask, ir.IntType(64)))

    def count_lanes(_context: Any, array: Any, start: Any, value: Any) -> Any:
        return types.int64(array, types.int64, array.dtype), generate

    return intrinsic(count_lanes)


@intrinsic
def _prefetch(_context: Any, array: Any, position: Any) -> Any:
    """Ask for the cache line of `array[position]`; a position outside the array is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        word = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(3), word(1)])

    return types.void(array, types.int64), generate


_count_below = _lane_counter("<")
_count_equal = _lane_counter("==")


@kernel
def _build(
    values: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    widths: np.ndarray,
    nodes: np.ndarray,
    node_starts: np.ndarray,
    first_gene: int,
    last_gene: int,
    positives: np.ndarray,
    ties: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Lay out each gene's levels from the lowest up; an entry is the last value of a node below it."""
    for gene in range(first_gene, last_gene):
        below, below_start, size, level_start = values, starts[gene], widths[gene], node_starts[gene]
        while size > LANES:
            children = size // LANES
            size = (children + LANES - 1) // LANES * LANES
            for child in range(size):
                last = below_start + child * LANES + LANES - 1
                nodes[level_start + child] = below[last] if child < children else np.inf
            below, below_start = nodes, level_start
            level_start += size

        first, end = starts[gene], starts[gene] + counts[gene]
        while first < end and values[first] <= 0:
            first += 1
        # The k-th repeat of a value raises t^3 - t by 3 k (k + 1).
        total, tie, repeats = 0.0, 0.0, 0
        for position in range(first, end):
            value = values[np.uint64(position)]
            total += value
            tie += repeats * (repeats + 1)
            repeats = (repeats + 1) * (values[np.uint64(position + 1)] == value)
        positives[gene], ties[gene], sums[gene] = end - first, 3 * tie, total


@kernel
def _rank(
    leaves: np.ndarray,
    leaf_starts: np.ndarray,
    leaf_counts: np.ndarray,
    leaf_widths: np.ndarray,
    nodes: np.ndarray,
    node_starts: np.ndarray,
    control_positives: np.ndarray,
    control_ties: np.ndarray,
    n_controls: float,
    values: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    n_cells: float,
    copies: int,
    out: np.ndarray,
) -> None:
    longest = 0
    for gene in range(len(starts)):
        longest = max(longest, counts[gene])
    distinct = np.empty(longest + 1, values.dtype)
    run_ends = np.zeros(longest + 2, np.int64)
    places = np.empty(longest + 1, np.int64)
    level_starts = np.empty(_MAX_LEVELS, np.int64)

    for gene in range(len(starts)):
        first, end = starts[gene], starts[gene] + counts[gene]
        while first < end and values[first] <= 0:
            first += 1

        following = min(gene + 1, len(starts) - 1)
        for offset in range(0, counts[following] + 1, LANES):
            _prefetch(values, starts[following] + offset)
        for offset in range(0, leaf_widths[following] // LANES + 2 * LANES, LANES):
            _prefetch(nodes, node_starts[following] + offset)
        ahead = leaf_starts[following]
        ahead_end = ahead + leaf_widths[following]

        total, n_distinct = 0.0, 0
        run_ends[0] = first
        for position in range(first, end):
            value = values[np.uint64(position)]
            total += value
            distinct[np.uint64(n_distinct)] = value
            run_ends[np.uint64(n_distinct + 1)] = position + 1
            n_distinct += values[np.uint64(position + 1)] != value

        n_levels, size, level_start = 0, leaf_widths[gene], node_starts[gene]
        while size > LANES:
            size = (size // LANES + LANES - 1) // LANES * LANES
            level_starts[n_levels] = level_start
            level_start += size
            n_levels += 1
        for item in range(n_distinct):
            places[item] = 0
        for level in range(n_levels - 1, -1, -1):
            level_start = level_starts[level]
            for item in range(n_distinct):
                node = places[item]
                places[item] = (node + _count_below(nodes, level_start + node, distinct[item])) * LANES

        leaf_start, leaf_count = leaf_starts[gene], leaf_counts[gene]
        twice_u, tie = 0, 0.0
        for item in range(n_distinct):
            value, leaf = distinct[item], places[item]
            _prefetch(leaves, ahead)
            ahead = min(ahead + LANES, ahead_end)
            below = leaf + _count_below(leaves, leaf_start + leaf, value)
            equal = _count_equal(leaves, leaf_start + leaf, value)
            if below + equal == leaf + LANES:
                # The tie may go on past this leaf: gallop to its end.
                low, step = leaf + LANES, LANES
                while low + step < leaf_count and leaves[leaf_start + low + step - 1] == value:
                    low += step
                    step *= 2
                while step > LANES:
                    step //= 2
                    if low + step < leaf_count and leaves[leaf_start + low + step - 1] == value:
                        low += step
                if low < leaf_count:
                    low += _count_equal(leaves, leaf_start + low, value)
                equal = low - below
            repeats = (run_ends[item + 1] - run_ends[item]) * copies
            twice_u += repeats * (2 * below + equal)
            # What the group's t^3 - t gains over the controls' own.
            tie += float(repeats) * float(repeats * repeats - 1 + 3 * equal * (repeats + equal))

        positives = (end - first) * copies
        zeros, control_zeros = n_cells - positives, n_controls - control_positives[gene]
        pooled_zeros = zeros + control_zeros
        out[0, gene] = 0.5 * twice_u + positives * (n_controls - leaf_count) + 0.5 * zeros * control_zeros
        out[1, gene] = tie + control_ties[gene] + (pooled_zeros - 1) * pooled_zeros * (pooled_zeros + 1)
        out[2, gene] = total * copies
