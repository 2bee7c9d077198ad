"""What each knockout of a screen does: a shared response, its pathway's programme, and targets of its own."""

import numpy as np

_PATHWAY_SIZE = 6
_KNOCKDOWN = np.log(0.15)


def _signature(rng: np.random.Generator, n_genes: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Some genes, and the change of each in natural logs."""
    genes = rng.choice(n_genes, min(size, n_genes), replace=False)
    return genes, rng.choice([-1, 1], len(genes), p=[0.6, 0.4]) * rng.gamma(3, 1 / 3, len(genes))


class Responses:
    """Targets lie on pathways, as activators or inhibitors. Their strengths run from null to strong."""

    def __init__(self, rng: np.random.Generator, level: np.ndarray, n_targets: int) -> None:
        self._n_genes = n_genes = len(level)
        self.targets = rng.permutation(np.argsort(-level)[: max(n_targets, n_genes // 2)])[:n_targets]
        self.strengths = rng.permutation(np.clip(np.linspace(1, -0.25, n_targets), 0, 1) ** 1.5)
        n_pathways = max(1, n_targets // _PATHWAY_SIZE)
        self._pathway = rng.permutation(n_targets) % n_pathways
        self._sign = rng.choice([1, -1], n_targets, p=[0.8, 0.2])
        self._shared = _signature(rng, n_genes, n_genes // 6)
        self._programmes = [_signature(rng, n_genes, max(4, n_genes // 14)) for _ in range(n_pathways)]
        self._own = [_signature(rng, n_genes, max(2, round(n_genes**0.5 / 2))) for _ in range(n_targets)]

    def _dense(self, signature: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        values = np.zeros(self._n_genes)
        values[signature[0]] = signature[1]
        return values

    def programmes(self, most: int) -> np.ndarray:
        """The shared response and the first pathways' programmes, a row each."""
        return np.stack([self._dense(signature) for signature in [self._shared, *self._programmes][:most]])

    def change(self, index: int) -> np.ndarray:
        """The log change of each gene. A target of strength 0 loses its own transcript and nothing else."""
        pathway = self._sign[index] * self._dense(self._programmes[self._pathway[index]])
        strength = self.strengths[index]
        change = strength * (0.8 * pathway + self._dense(self._own[index]))
        change += 0.3 * np.sqrt(strength) * self._dense(self._shared)
        change[self.targets[index]] = _KNOCKDOWN
        return change

    def guess(self, index: int, rng: np.random.Generator) -> np.ndarray:
        """A mediocre prediction: part of the effect on half the genes, some shared response, and errors."""
        guess = rng.uniform(0.4, 1) * self.change(index) * (rng.random(self._n_genes) < 0.5)
        guess += 0.08 * self._dense(self._shared) + 0.15 * self._dense(
            _signature(rng, self._n_genes, self._n_genes // 20)
        )
        guess[self.targets[index]] = _KNOCKDOWN
        return guess

    def edges(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The true network, as sources, targets and signs. An activator's targets fall without it."""
        edges = []
        for index, source in enumerate(self.targets):
            genes, changes = self._own[index]
            mates = np.flatnonzero(self._pathway[:index] == self._pathway[index])
            targets = np.concatenate([genes, self.targets[mates]])
            signs = np.concatenate([-np.sign(changes), self._sign[index] * self._sign[mates]])
            edges.append((np.full(len(targets), source), targets, signs))
        sources, targets, signs = (np.concatenate(column) for column in zip(*edges, strict=True))
        return sources, targets, signs
