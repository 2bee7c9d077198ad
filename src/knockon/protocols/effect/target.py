"""One term's truth: its distance from a prediction, its unit, and whether the knockout shows in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from knockon.metrics.summary import trace_of_square
from knockon.metrics.uncertainty import upper_limit
from knockon.protocols.effect.measure import Measured
from knockon.protocols.effect.terms import FLOOR_IN_VARIANCES, Term

_SIGMAS = 3.5
_BEYOND_EMBRYOS = 2.5


class Distance(NamedTuple):
    """For each perturbation: the squared distance less the truth's sampling variance, and its deviations."""

    values: NDArray
    deviations: NDArray


@dataclass(frozen=True)
class Target:
    """The summaries of the truth (a row a perturbation) and of its references (a row a context).

    A `square` is the trace of a squared sampling covariance. `weights` sum to 1 over the perturbations with
    enough cells. `between` is the mean distance between two wild types of a context, or 0 with only one, and
    `by_chance` what that leads one to expect of a knockout with no effect. `unsure` and `unsure_square`
    describe what removing a run factor may have left behind. `mixing` is for `cells`: in each row a
    direction whose error is discounted, by that row's squared length.
    """

    truth: NDArray
    deviations: NDArray
    variance: NDArray
    square: NDArray
    weights: NDArray
    contexts: NDArray
    reference: NDArray
    reference_variance: NDArray
    reference_square: NDArray
    blind: NDArray
    between: NDArray
    by_chance: NDArray
    mixing: NDArray
    unsure: NDArray
    unsure_square: NDArray

    def squared(self, population: int, residual: NDArray) -> float:
        """A residual's squared length, less its discount."""
        eased = self.mixing[population]
        return float(residual @ residual - (eased @ residual[: eased.size]) ** 2)

    def distance_at(self, term: Term, population: int, value: NDArray) -> tuple[float, NDArray]:
        residual, slope = term.residual(value, self.truth[population])
        distance = self.squared(population, residual) - self.variance[population]
        if (eased := self.mixing[population]).size:
            distance += np.square(self.deviations[population] @ eased).sum()
            slope = slope - (eased @ residual) * eased
        deviations = self.deviations[population] @ slope.astype(np.float32)
        return float(distance), -2 * deviations.astype(np.float64)

    def distance(self, term: Term, values: Sequence[NDArray], *, emphasised: bool = True) -> Distance:
        """The distance of one summary for each perturbation."""
        each = [self.distance_at(term, population, value) for population, value in enumerate(values)]
        distances, deviations = map(np.array, zip(*each, strict=True))
        if emphasised and (emphasis := self.emphasis(term)):
            residuals = self._eased(np.array(values) - self.truth)
            common = self._common(residuals)
            distances += emphasis * (np.einsum("ij,ij->i", residuals, common) - self._within * self.variance)
            deviations -= 2 * emphasis * np.einsum("ikj,ij->ik", self.deviations, self._eased(common))
        return Distance(distances, deviations)

    def distance_by_context(self, term: Term, values: NDArray, *, emphasised: bool = True) -> Distance:
        return self.distance(term, [values[context] for context in self.contexts], emphasised=emphasised)

    def emphasis(self, term: Term) -> float:
        """How many more times `cells` counts the error that a context's perturbations have in common.

        Few cells show little of one perturbation's covariance, but a whole screen shows what they share. That
        error is brought to the floor that its own, smaller, noise allows.
        """
        if term.name != "cells" or len(self.weights) == 1:
            return 0.0
        noise = self.weights @ (self._within * self.variance + self.reference_variance[self.contexts])
        floor = max(
            FLOOR_IN_VARIANCES * noise,
            term.tolerance**2 * max(self._length(term) - self.weights @ self.variance, 0),
            1e-12,
        )
        return max(FLOOR_IN_VARIANCES * float(self.weights @ self.variance) / floor - 1, 0.0)

    def noise_rates(self, term: Term) -> NDArray:
        """What independent noise of variance 1 in each perturbation adds to its distance."""
        return 1 + self.emphasis(term) * self._within

    def common_slopes(self, term: Term, values: Sequence[NDArray]) -> NDArray:
        """Half the gradient of the emphasised error, in each perturbation's summary."""
        return self.emphasis(term) * self._eased(self._common(self._eased(np.array(values) - self.truth)))

    @property
    def _within(self) -> NDArray:
        """Each perturbation's weight within its context."""
        return self.weights / np.maximum(np.bincount(self.contexts, self.weights), 1e-300)[self.contexts]

    def _common(self, residuals: NDArray) -> NDArray:
        members = np.arange(len(self.reference))[:, None] == self.contexts
        return ((members * self._within) @ residuals)[self.contexts]

    def _eased(self, vectors: NDArray) -> NDArray:
        """Each row shortened along its discounted direction."""
        if not self.mixing.size:
            return vectors
        kept = np.sqrt(np.maximum(1 - np.einsum("ij,ij->i", self.mixing, self.mixing), 0))
        return vectors - (np.einsum("ij,ij->i", self.mixing, vectors) / (1 + kept))[:, None] * self.mixing

    def floor(self, term: Term) -> float:
        """The least unit: it keeps a part that the knockout leaves alone from amplifying noise."""
        return max(
            FLOOR_IN_VARIANCES * float(self.weights @ self.variance),
            term.tolerance**2 * self._length(term),
            float(self.weights @ self.between),
            1e-12,
        )

    def stands_out(self, term: Term, distance: Distance, *, from_reference: bool) -> bool:
        """Whether a distance exceeds the sampling noise, the least change, and that between embryos.

        The reference is a sample, and has noise of its own. The gene-blind answer is taken as given.
        """
        weights = self.weights
        theirs = self.reference_variance[self.contexts] + self.unsure
        their_root = np.sqrt(self.reference_square[self.contexts]) + np.sqrt(self.unsure_square)
        if not from_reference:
            theirs, their_root = 0 * theirs, 0 * their_root
        squares = weights**2 @ (self.square + 2 * np.sqrt(self.square) * their_root)
        squares += np.square(np.bincount(self.contexts, weights * their_root)).sum()
        noise = float(weights @ (self.variance + theirs))
        excess = float(weights @ (distance.values - theirs))
        by_chance = float(weights @ self.by_chance) * from_reference
        # A pair of wild types may happen to be alike, so they never vouch for less than the tolerance.
        least = max(term.least_change, term.tolerance if by_chance else 0) ** 2 * self._length(term)
        limit = upper_limit(noise, 2 * squares, sigmas=_SIGMAS) - noise
        if term.uses_programmes:
            # Products of few cells have heavier tails than the limit assumes.
            limit = max(limit, 2 * noise * float(weights @ weights))
        if term.name == "hand" and FLOOR_IN_VARIANCES * noise > self._length(term):
            return False  # with so few cells the midplane itself is in doubt
        return excess > max(limit, least, _BEYOND_EMBRYOS * by_chance, 1e-10)

    def _length(self, term: Term) -> float:
        """The squared length that the term's tolerances are fractions of."""
        if term.part == "shape":
            return 1.0
        return float(self.weights @ np.einsum("ij,ij->i", self.truth, self.truth))


def between_embryos(term: Term, embryos: Sequence[Measured]) -> float:
    """The mean squared distance between two of these embryos, less their sampling variances."""
    summaries = [embryo.summaries[term.name] for embryo in embryos if embryo.count >= term.fewest_cells]
    distances = [
        np.square(term.residual(one.value, other.value)[0]).sum() - one.variance - other.variance
        for one, other in combinations(summaries, 2)
    ]
    return max(float(np.mean(distances)), 0.0) if distances else 0.0


def squares(term: Term, populations: Sequence[Measured]) -> NDArray:
    return np.array([trace_of_square(measured.summaries[term.name].deviations) for measured in populations])
