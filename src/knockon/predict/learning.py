"""Part 5, `learning`: the weight of each term, what all mutants share, and what related ones share."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from knockon.predict.knowledge import Knowledge, same_gene
from knockon.predict.lessons import TERMS, Lesson
from knockon.predict.settings import Mutation
from knockon.predict.states import WildType

# Standard deviations of a term's weight: of its average about the default of 1, and between genes.
_PRIOR, BETWEEN_GENES = 0.5, 0.8


class Kinship(NamedTuple):
    """How responses are correlated: the share common to all genes, the share of the rest that follows the
    network, and the correlation between contexts."""

    shared: float
    network: float
    contexts: float


_DEFAULT = Kinship(0.15, 0.8, 0.6)
_DEFAULT_WORTH = 3
_GRID = ((0.0, 0.05, 0.15, 0.3, 0.6, 0.9), (0.0, 0.5, 0.8, 1.0), (0.2, 0.6, 0.9))


def term_weights(lessons: Sequence[Lesson]) -> dict[str, float]:
    """The posterior mean. Genes differ, so however well one knockout is measured it counts as one example."""
    identity = np.eye(len(TERMS))
    information, score = identity / _PRIOR**2, np.ones(len(TERMS)) / _PRIOR**2
    for lesson in lessons:
        damping = np.linalg.inv(identity + BETWEEN_GENES**2 * lesson.information)
        information, score = information + damping @ lesson.information, score + damping @ lesson.score
    return dict(zip(TERMS, np.maximum(np.linalg.solve(information, score), 0).tolist(), strict=True))


class Borrowed(NamedTuple):
    """Each gene's relative change, the variance left in units of its spread, and each lesson's weight."""

    relative: np.ndarray
    variance: np.ndarray
    weights: np.ndarray
    explained: float


class Relatives:
    """A Gaussian process over genes for what the terms leave unexplained, in one context."""

    def __init__(
        self,
        lessons: Sequence[Lesson],
        weights: dict[str, float],
        wild_type: WildType,
        context: str,
        knowledge: Knowledge,
    ) -> None:
        self._mutations = [lesson.mutation for lesson in lessons]
        self._wild_type, self._knowledge = wild_type, knowledge
        contexts = np.array([lesson.context for lesson in lessons])
        self._here = contexts == context
        # A gene that is higher here than in a lesson's wild type takes over the absolute change only.
        effects = np.array(
            [
                item.residual(weights) * np.minimum(item.wild_type.shares, wild_type.mean) / wild_type.spread
                for item in lessons
            ],
            np.float32,
        )
        unit_noise = np.maximum(wild_type.sample.means.variance / wild_type.spread**2, 1e-3)
        noise = 1 / np.array([lesson.cells for lesson in lessons])
        trust = 1 / (noise + np.median(noise))
        signal = trust @ effects**2 / trust.sum() - trust @ noise / trust.sum() * unit_noise
        average = max(float(signal.mean()), 1e-3 * noise.min())
        self._signal = 0.9 * np.maximum(signal, 0) + 0.1 * average

        parts = (
            knowledge.kernel(self._mutations, self._mutations),
            same_gene(self._mutations, self._mutations),
            contexts[:, None] == contexts,
        )
        self.kinship = _tuned(parts, effects, noise * unit_noise.mean() / average)
        scale = noise**-0.5
        values, vectors = np.linalg.eigh(_correlation(self.kinship, *parts) * scale * scale[:, None])
        self._basis = vectors * scale[:, None]
        self._gain = (1 / (np.maximum(values, 0)[:, None] + unit_noise / self._signal)).astype(np.float32)
        self._projected = self._basis.T.astype(np.float32) @ effects * self._gain

    def borrow(self, mutation: Mutation) -> Borrowed:
        asked = [mutation]
        related, same = self._knowledge.kernel(asked, self._mutations), same_gene(asked, self._mutations)
        loading = (_correlation(self.kinship, related, same, self._here)[0] @ self._basis).astype(np.float32)
        wild_type, known = self._wild_type, np.minimum(loading**2 @ self._gain, 1)
        relative = (
            loading
            @ self._projected
            * wild_type.spread
            / np.where(wild_type.mean > 0, wild_type.mean, np.inf)
        )
        importance = self._signal / self._signal.sum()
        weights = self._basis @ (loading * (self._gain @ importance))
        return Borrowed(relative, self._signal * (1 - known), weights, float(known @ importance))


def _correlation(kinship: Kinship, related: np.ndarray, same: np.ndarray, together: np.ndarray) -> np.ndarray:
    specific = kinship.network * related + (1 - kinship.network) * same
    return (kinship.shared + (1 - kinship.shared) * specific) * np.where(together, 1, kinship.contexts)


def _tuned(
    parts: tuple[np.ndarray, np.ndarray, np.ndarray], effects: np.ndarray, noise: np.ndarray
) -> Kinship:
    """The kinship that best predicts each lesson from the others, drawn to the default where they are few."""
    if len(effects) < 3:
        return _DEFAULT
    products = (effects @ effects.T).astype(np.float64)

    def error(kinship: Kinship) -> float:
        inverse = np.linalg.inv(_correlation(kinship, *parts) + np.diag(noise + 1e-6))
        left_out = inverse / np.diag(inverse)[:, None]
        return float(((left_out @ products) * left_out).sum(axis=1) @ (1 / (noise + np.median(noise))))

    # A share that these lessons say nothing about keeps its default.
    telling = (True, (parts[0] != parts[1]).any(), not parts[2].all())
    axes = [
        values if tells else (default,)
        for values, tells, default in zip(_GRID, telling, _DEFAULT, strict=True)
    ]
    best = min((Kinship(*values) for values in itertools.product(*axes)), key=error)
    return Kinship(*np.average([best, _DEFAULT], axis=0, weights=[len(effects), _DEFAULT_WORTH]).tolist())
