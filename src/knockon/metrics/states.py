"""Cell states that are recognised by expression, so that files need not share their names."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from knockon.kernels.sparse import Rows
from knockon.kernels.summaries import likeliest
from knockon.metrics.programmes import narrowed, sums_by_group

MOST_STATES = 64
_CLUSTERS = 12
_CELLS_FOR_A_CLUSTER = 50
_ROUNDS = 15


@dataclass(frozen=True)
class States:
    """Named states, each with the logarithm of its mean shares of `genes` (genes x states)."""

    names: NDArray
    genes: NDArray
    log_profiles: NDArray

    def assign(self, shares: Rows) -> NDArray:
        """Each cell's likeliest state, or -1 for an empty cell. Having no prior, the rule ignores depth."""
        rows = shares if shares.n_genes == len(self.genes) else narrowed(shares, self.genes)
        best = np.empty(rows.n_cells, np.int64)
        likeliest(rows.indptr, rows.indices, rows.data, self.log_profiles, best)
        return best


def named_states(shares: Rows, labels: NDArray, genes: NDArray) -> States:
    """The commonest labels of cells that hold shares of `genes` alone. An empty label is none."""
    names, codes, counts = np.unique(labels.astype(str), return_inverse=True, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    kept = np.sort(order[names[order] != ""][:MOST_STATES])
    number = np.full(len(names), -1)
    number[kept] = np.arange(len(kept))
    return States(names[kept], genes, _log_profiles(sums_by_group(shares, number[codes], len(kept))))


def clustered_states(shares: Rows, scores: NDArray, genes: NDArray, gene_names: Sequence[str]) -> States:
    """Clusters of unlabelled cells, each named after its two clearest markers.

    They start as repeated halvings of the widest cluster in the programme `scores`, and are then refined.
    """
    codes = np.zeros(shares.n_cells, np.int64)
    count = int(np.clip(shares.n_cells // _CELLS_FOR_A_CLUSTER, 1, _CLUSTERS))
    for new in range(1, count):
        scatter = [np.cov(scores[codes == code].T, ddof=0) * (codes == code).sum() for code in range(new)]
        spreads, directions = np.linalg.eigh(np.array(scatter))
        widest = int(spreads[:, -1].argmax())
        members = np.flatnonzero(codes == widest)
        along = scores[members] @ directions[widest, :, -1]
        if not 0 < (beyond := along > along.mean()).sum() < len(members):
            break
        codes[members[beyond]] = new
    for _ in range(_ROUNDS):
        sums = sums_by_group(shares, codes, count)
        log_profiles = _log_profiles(sums[sums.any(axis=1)] if sums.any() else sums[:1])
        codes = States(np.array([]), genes, log_profiles).assign(shares)
    excess = np.exp(log_profiles) * (log_profiles - np.log(np.exp(log_profiles).mean(axis=1, keepdims=True)))
    markers = [", ".join(gene_names[genes[at]] for at in np.argsort(-column)[:2]) for column in excess.T]
    names = [f"cluster {number} ({text})" for number, text in enumerate(markers, 1)]
    return States(np.array(names), genes, log_profiles)


def _log_profiles(sums: NDArray) -> NDArray:
    """Each state gains one average cell, so that a gene which it happened to lack does not rule it out."""
    overall = sums.sum(axis=0) + 1e-6 * max(sums.sum(), 1) / sums.shape[1]
    smoothed = sums + overall / overall.sum() * min(sums.sum() / len(sums), 1) + 1e-30
    return np.ascontiguousarray(np.log(smoothed / smoothed.sum(axis=1, keepdims=True)).T, np.float32)
