"""The model: the terms at their learnt weights, and what is borrowed from observed knockouts."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from knockon.predict.learning import BETWEEN_GENES, Borrowed, Relatives, term_weights
from knockon.predict.lessons import Lesson
from knockon.predict.mechanism import PART_OF, Mechanism, Outcome, Reference
from knockon.predict.settings import Mutation, Settings

MOVING_PARTS = ("composition", "delay", "programme", "learning")


@dataclass(frozen=True, eq=False)
class Plan:
    """The population to draw. `steps` holds each part's change of the mean shares; they sum to the whole."""

    mutation: Mutation
    outcome: Outcome
    mechanism: Mechanism | None = None
    weights: dict[str, float] = field(default_factory=dict)
    steps: dict[str, np.ndarray] = field(default_factory=dict)
    borrowed: Borrowed | None = None
    depth_ratio: float = 1.0
    log_shift: np.ndarray | None = None

    def uncertainty(self) -> np.ndarray:
        """The standard deviation of each gene's effect, in units of its spread between cells."""
        spread = self.outcome.wild_type.spread
        variance = np.zeros(len(spread))
        for part in self.steps.keys() - {"learning"}:
            variance += (BETWEEN_GENES * self.steps[part] / spread) ** 2
        # With no observed knockout, as much again is taken to go unforeseen, spread over all genes.
        return np.sqrt(variance + (variance.mean() if self.borrowed is None else self.borrowed.variance))


class Model:
    """Fitted to some lessons, for one wild type."""

    def __init__(
        self,
        reference: Reference,
        lessons: Sequence[Lesson],
        settings: Settings,
        *,
        context: str,
        embryo: bool,
    ) -> None:
        self._reference, self._settings, self._embryo = reference, settings, embryo
        self._lessons = lessons = list(lessons) if settings.uses("learning") else []
        learnt = term_weights(lessons)
        self._weights = {name: weight for name, weight in learnt.items() if settings.uses(PART_OF[name])}
        self._relatives = (
            Relatives(lessons, self._weights, reference.wild_type, context, reference.knowledge)
            if lessons
            else None
        )

    def plan(self, mutation: Mutation) -> Plan:
        mechanism = self._reference.mechanism(mutation, located=self._settings.uses("site"))
        weights = {name: self._weights[name] for name in mechanism.applicable if name in self._weights}
        outcomes = [Outcome.unchanged(self._reference.wild_type)]
        for done in range(1, len(MOVING_PARTS)):
            so_far = {name: value for name, value in weights.items() if PART_OF[name] in MOVING_PARTS[:done]}
            acts = any(PART_OF[name] == MOVING_PARTS[done - 1] for name in so_far)
            outcomes.append(mechanism.outcome(so_far) if acts else outcomes[-1])
        outcome, borrowed, depth_ratio = outcomes[-1], None, 1.0
        if self._relatives is not None:
            # A screen's lessons are means over all cells. An embryo's are changes where the gene acts.
            reach = mechanism.site.affected if self._embryo else mechanism.site.deleted
            borrowed = self._relatives.borrow(mutation)
            borrowed = borrowed._replace(variance=borrowed.variance * (outcome.composition @ reach) ** 2)
            outcome = outcome.changed(reach[:, None] * borrowed.relative)
        if self._settings.carry_run and self._lessons:
            factors = [item.run_factor for item in self._lessons if item.run_factor is not None]
            outcome = outcome.changed(np.expm1(np.log(factors).mean(axis=0)))
            depth_ratio = float(np.exp(np.mean([np.log(item.depth_ratio) for item in self._lessons])))
        changes = np.diff([item.mean for item in (*outcomes, outcome)], axis=0)
        steps = dict(zip(MOVING_PARTS, changes, strict=True))
        return Plan(mutation, outcome, mechanism, weights, steps, borrowed, depth_ratio)
