"""Read a user's files once into wild types and lessons."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from knockon.data.cells import Cells
from knockon.data.experiment import Experiment, Population
from knockon.data.network import read_network
from knockon.predict.delay import match_earlier
from knockon.predict.files import Files
from knockon.predict.knowledge import Knowledge
from knockon.predict.lessons import Lesson, Observation, embryo_lesson, screen_lesson
from knockon.predict.mechanism import Reference
from knockon.predict.sample import Sample, means_of, read_sample
from knockon.predict.settings import Knockout, Mutation
from knockon.predict.states import find_states
from knockon.runtime import Runtime

MOST_LESSONS = 1000


@dataclass(frozen=True, eq=False)
class Study:
    """All that a predictor may see: a wild type for each context, and the observed knockouts' lessons."""

    genes: np.ndarray
    references: Mapping[str, Reference]
    lessons: tuple[Observation, ...]
    embryo: bool
    notes: tuple[str, ...] = ()

    def without(self, genes: Sequence[str]) -> "Study":
        """With no trace of the knockouts of these genes, in any context."""
        dropped = {gene.casefold() for gene in genes}
        kept = [lesson for lesson in self.lessons if lesson.mutation.gene.casefold() not in dropped]
        return replace(self, lessons=tuple(kept))


def _rng(seed: int, step: int) -> np.random.Generator:
    return np.random.default_rng([seed, step])


class Embryos:
    """Reads embryos on the genes of the first wild type. Each file's cells are read once."""

    def __init__(
        self,
        files: Files,
        genes: np.ndarray,
        *,
        network: Any,
        earlier: Mapping[float, Any],
        atlas: Any,
        seed: int,
    ) -> None:
        self._files, self.genes, self._seed = files, genes, seed
        self.knowledge = Knowledge(read_network(network), genes)
        self._atlas = None if atlas is None else files.open(atlas, "the atlas")
        self.stages = {
            float(stage): self.sample(files.population(source, f"the wild type of stage {stage}"))
            for stage, source in earlier.items()
        }

    def sample(self, replicates: Sequence[Cells]) -> Sample:
        return read_sample([cells.on_genes(self.genes) for cells in replicates], _rng(self._seed, 0))

    def reference(self, sample: Sample, stage: float | None, genes: Sequence[str]) -> Reference:
        """A wild type, with the stages that come before its own."""
        rng = _rng(self._seed, 1)
        wild_type = find_states(sample, self.genes, rng)
        earlier = [
            match_earlier(wild_type, other, stage - then, rng)
            for then, other in sorted(self.stages.items())
            if stage is not None and then < stage
        ]
        return Reference(wild_type, self.knowledge, genes, earlier=earlier, atlas=self._atlas)

    def _sides(self, knockout: Knockout) -> tuple[Mutation, list[Cells], list[Cells]]:
        mutation, mutant, wild_type = self._files.knockout(knockout)
        self.knowledge.check_pathway(mutation.pathway)
        mutant, wild_type = ([cells.on_genes(self.genes) for cells in side] for side in (mutant, wild_type))
        return mutation, mutant, wild_type

    def observation(self, knockout: Knockout) -> Observation:
        mutation, mutant, wild_type = self._sides(knockout)
        return Observation(mutation, "", means_of(mutant), means_of(wild_type))

    def lesson(self, knockout: Knockout) -> Lesson:
        mutation, *sides = self._sides(knockout)
        (mutant, wild_type), rng = map(self.sample, sides), _rng(self._seed, 2)
        reference = self.reference(wild_type.at_depth(mutant.depth, rng), knockout.stage, [mutation.gene])
        return embryo_lesson(reference, mutation, mutant, mutant.depth / wild_type.depth, rng)


def _lesson(references: Mapping[str, Reference], group: Population) -> Lesson | None:
    means = means_of(group.replicates)
    if not means.n_cells:
        return None
    return screen_lesson(references[group.context], Mutation(group.label), group.context, means)


def _most_related(screen: Experiment, knowledge: Knowledge, wanted: Sequence[Mutation]) -> list[Population]:
    groups = list(screen.perturbed)
    if len(groups) <= MOST_LESSONS:
        return groups
    closeness = np.concatenate(
        [
            np.abs(knowledge.kernel([Mutation(group.label) for group in groups[at : at + 500]], wanted)).max(
                axis=1
            )
            for at in range(0, len(groups), 500)
        ]
    )
    order = np.lexsort((np.array([-group.n_cells for group in groups]), -closeness))
    return [groups[at] for at in sorted(order[:MOST_LESSONS])]


def study_screen(
    screen: Experiment,
    wanted: Sequence[Mutation],
    *,
    network: Any,
    atlas: Cells | None,
    seed: int,
    runtime: Runtime,
) -> Study:
    """A screen's controls as wild types, and its perturbations as lessons."""
    knowledge = Knowledge(read_network(network), screen.genes)
    for pathway in {mutation.pathway for mutation in wanted}:
        knowledge.check_pathway(pathway)
    groups = _most_related(screen, knowledge, wanted)
    genes = [*(group.label for group in groups), *(mutation.gene for mutation in wanted)]
    references = {}
    for context, controls in screen.controls.items():
        # Cells of a screen are not moved, so positions play no part.
        sample = read_sample([replace(cells, positions=None) for cells in controls.replicates], _rng(seed, 0))
        wild_type = find_states(sample, screen.genes, _rng(seed, 1))
        references[context] = Reference(wild_type, knowledge, genes, atlas=atlas)
    lessons = runtime.map(partial(_lesson, references), groups, label="Reading perturbations")
    notes = [
        f"Of {len(screen.perturbed):,} perturbations, the {len(groups):,} most related were learnt from."
    ]
    notes = notes * (len(groups) < len(screen.perturbed))
    return Study(screen.genes, references, tuple(filter(None, lessons)), False, (*screen.notes, *notes))
