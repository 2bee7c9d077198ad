"""What a network says of a gene: what it regulates, and whose loss cuts the same paths."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from knockon.data.network import Network
from knockon.errors import InputError, listed
from knockon.predict.settings import Mutation

_ONWARD = 0.5
_STEPS = 6


class Knowledge:
    """A network beside the genes of a panel."""

    def __init__(self, network: Network, genes: np.ndarray) -> None:
        from scipy.sparse import csr_array

        self.network = network
        # One spare node without edges stands for every name that the network lacks.
        size = len(network.nodes) + 1
        self._edges = csr_array((network.weights, (network.sources, network.targets)), shape=(size, size))
        outflow = np.bincount(network.sources, np.abs(network.weights), size)
        flow = (network.weights / outflow[network.sources]).astype(np.float32)
        self._flow = csr_array((flow, (network.sources, network.targets)), shape=(size, size))
        self._panel = network.find(genes)
        self._reaches: dict[tuple[str, str | None], Any] = {}

    def check_pathway(self, pathway: str | None) -> None:
        if pathway is None or self.targets_of(pathway).any():
            return
        if not self.network.tables:
            raise InputError(
                f"--pathway {pathway} needs a --network table that lists its genes, such as PROGENy."
            )
        reach = np.bincount(self.network.sources, np.isin(self.network.targets, self._panel))
        reach[np.intersect1d(self.network.targets, np.arange(len(reach)))] = 0
        nodes = list(self.network.nodes)
        raise InputError(
            f"{', '.join(self.network.tables)}: no source {pathway!r} has a target among the measured genes. "
            "Add its table with --network, or choose another, such as "
            f"{listed([nodes[at].upper() for at in np.argsort(-reach)[:14] if reach[at]], most=14)}."
        )

    def _row(self, name: str) -> np.ndarray:
        return self._edges[[self.network.find([name])[0] % self._edges.shape[0]]].toarray()[0]

    def n_targets(self, gene: str) -> int:
        """How many targets the gene has, measured or not."""
        return int(np.count_nonzero(self._row(gene)))

    def targets_of(self, name: str) -> np.ndarray:
        """The signed weight of each panel gene as a direct target. The strongest has size 1."""
        weights = self._row(name)[self._panel]
        return weights / max(np.abs(weights).max(), 1e-300)

    def targets(self, mutation: Mutation) -> np.ndarray:
        """The targets of the gene and of its pathway together."""
        weights = self.targets_of(mutation.gene)
        if mutation.pathway is not None:
            weights = np.clip(weights + self.targets_of(mutation.pathway), -1, 1)
        return weights

    def _reach(self, mutation: Mutation) -> Any:
        """Signed square roots of where a walk downstream of the gene spends its time, at unit length."""
        from scipy.sparse import csr_array

        key = (mutation.gene, mutation.pathway)
        if key not in self._reaches:
            here = np.zeros(self._flow.shape[0], np.float32)
            here[self.network.find([name for name in key if name])] = 1
            here[-1] = 0
            visits = here.copy()
            for _ in range(_STEPS):
                here = _ONWARD * (here @ self._flow)
                visits += here
            roots = np.sign(visits) * np.sqrt(np.abs(visits))
            self._reaches[key] = csr_array(roots[None] / max(float(np.linalg.norm(roots)), 1e-30))
        return self._reaches[key]

    def kernel(self, rows: Sequence[Mutation], columns: Sequence[Mutation]) -> np.ndarray:
        """How alike two losses are, from -1 to 1: the overlap of the paths that they cut."""
        from scipy.sparse import vstack

        left, right = (vstack([self._reach(item) for item in side], "csr") for side in (rows, columns))
        overlap = (left.toarray() @ right.toarray().T).astype(np.float64)
        return np.where(same_gene(rows, columns), 1.0, overlap)


def same_gene(rows: Sequence[Mutation], columns: Sequence[Mutation]) -> np.ndarray:
    left, right = (np.array([item.gene.casefold() for item in side]) for side in (rows, columns))
    return left[:, None] == right
