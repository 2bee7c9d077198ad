"""Read a user's files once into wild types and lessons."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from knockon.data.cells import Cells
from knockon.data.experiment import Experiment, Population
from knockon.data.labels import find_names
from knockon.data.layout import Layout, as_list
from knockon.data.network import read_network
from knockon.data.origin import refuse_unmatched
from knockon.data.read import open_cells
from knockon.errors import InputError, listed
from knockon.predict.delay import match_earlier
from knockon.predict.knowledge import Knowledge
from knockon.predict.lessons import Lesson, embryo_lesson, screen_lesson
from knockon.predict.mechanism import Reference
from knockon.predict.sample import Sample, means_of, read_sample
from knockon.predict.settings import Knockout, Mutation, names
from knockon.predict.states import find_states
from knockon.runtime import Runtime

MOST_LESSONS = 1000


@dataclass(frozen=True, eq=False)
class Study:
    """All that a predictor may see: a wild type for each context, and the observed knockouts' lessons."""

    genes: np.ndarray
    references: Mapping[str, Reference]
    lessons: tuple[Lesson, ...]
    embryo: bool
    notes: tuple[str, ...] = ()

    def without(self, genes: Sequence[str]) -> "Study":
        """With no trace of the knockouts of these genes, in any context."""
        dropped = {gene.casefold() for gene in genes}
        kept = [lesson for lesson in self.lessons if lesson.mutation.gene.casefold() not in dropped]
        return replace(self, lessons=tuple(kept))


class Files:
    """Opens a command's files, and remembers them. Unless told otherwise it prefers a `counts` layer."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.opened: list[tuple[str, Cells]] = []

    def open(self, source: Any, role: str) -> Cells:
        layout = self.layout
        if prefer_counts := layout.layer is None and layout.scale is None and not isinstance(source, Cells):
            layout = replace(layout, layer="counts")
        cells = open_cells(source, layout, role=role)
        if prefer_counts:
            unmatched = {option: text for option, text in cells.origin.unmatched.items() if option != "layer"}
            cells = replace(cells, origin=replace(cells.origin, unmatched=unmatched))
        if not cells.n_cells or not cells.n_genes:
            raise InputError(f"{cells.name}: has no cells or no genes. Give a file that has both.")
        cells = cells if cells.scale else cells.with_scale(layout.scale)
        self.opened.append((role, cells))
        return cells

    def population(self, sources: Any, role: str, *, gene: str | None = None) -> list[Cells]:
        """The replicates of a wild type, or of this gene's mutant. A file with several labels gives those cells."""
        found = []
        for source in as_list(sources):
            cells = self.open(source, role)
            groups = cells.labels.groups() if cells.labels else {}
            if len(groups) > 1:
                control = find_names([self.layout.control.strip()], list(groups))[0]
                others = [at for at in range(len(groups)) if at != control]
                place = control if gene is None else find_names([gene], list(groups))[0]
                place = others[0] if gene is not None and len(others) == 1 else place
                if place < 0:
                    raise InputError(
                        f"{cells.name}: has several labels in {self.layout.label_column!r}, and none is "
                        f"{gene or self.layout.control!r}. Keep only the cells of {role}, or see --control. "
                        f"The labels are: {listed(groups, most=20)}."
                    )
                cells = cells.take(list(groups.values())[place])
            found.append(cells)
        if not found:
            raise InputError(f"No file was given as {role}. Name one.")
        return found

    def close(self) -> tuple[str, ...]:
        """Refuse a reading option that fitted no file, and give the notes on how each was read."""
        refuse_unmatched(cells.origin for _, cells in self.opened)
        return tuple(dict.fromkeys(note for _, cells in self.opened for note in cells.notes))


def mutation_of(knockout: Knockout) -> Mutation:
    gene = knockout.gene.strip() if isinstance(knockout.gene, str) else knockout.gene
    return Mutation(gene, names(knockout.lineage), knockout.pathway, knockout.dose)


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

    def lesson(self, knockout: Knockout) -> Lesson:
        mutation, rng = mutation_of(knockout), _rng(self._seed, 2)
        self.knowledge.check_pathway(mutation.pathway)
        role = f"the {mutation.gene} knockout"
        mutant = self.sample(self._files.population(knockout.mutant, role, gene=mutation.gene))
        wild_type = self.sample(self._files.population(knockout.wt, f"the wild type of {role}"))
        reference = self.reference(wild_type.at_depth(mutant.depth, rng), knockout.stage, [mutation.gene])
        return embryo_lesson(reference, mutation, mutant, mutant.depth / wild_type.depth, rng)


def read_screen(files: Files, sources: Any) -> Experiment:
    """A screen, with every context that has controls, whether or not it has perturbations."""
    opened, layout = [files.open(source, "the screen") for source in as_list(sources)], files.layout
    if not opened:
        raise InputError("No file was given as the screen. Name one.")
    replicates: dict[tuple[str, str], list[Cells]] = {}
    for cells in opened:
        if cells.labels is None:
            raise InputError(
                f"{cells.name}: has no column {layout.label_column!r}. Name the perturbations' column with "
                f"--label-column, or give an embryo with --wt. Its columns are: {listed(cells.origin.columns, most=20)}."
            )
        labels, cells = cells.labels, cells.on_genes(opened[0].genes)
        place = find_names([layout.control.strip()], labels.names)[0]
        control = labels.names[place] if place >= 0 else None
        for context, rows in (
            cells.contexts.groups() if cells.contexts else {"": np.arange(cells.n_cells)}
        ).items():
            for label, within in labels.take(rows).groups().items():
                key = (context, layout.control if label == control else label)
                replicates.setdefault(key, []).append(cells.take(rows[within]))
    groups = [
        Population(label, context, tuple(found)) for (context, label), found in sorted(replicates.items())
    ]
    controls = {group.context: group for group in groups if group.label == layout.control}
    if not groups or (bare := [group for group in groups if group.context not in controls]):
        where = f" in context {bare[0].context!r}" if controls else ""
        raise InputError(
            f"{opened[0].name}: no cell{where} is labelled {layout.control!r} in {layout.label_column!r}. Name the "
            f"controls with --control. The labels are: {listed(dict.fromkeys(group.label for group in groups), most=20)}."
        )
    perturbed = tuple(group for group in groups if group.label != layout.control)
    return Experiment(opened[0].genes, perturbed, controls, tuple(opened))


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
    order = np.lexsort([[-group.n_cells for group in groups], -closeness])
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
