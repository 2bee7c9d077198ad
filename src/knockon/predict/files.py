"""Open a command's files, and pick the populations out of them."""

from dataclasses import replace
from typing import Any

from knockon.data.cells import Cells
from knockon.data.experiment import Experiment, Population
from knockon.data.groups import control_name, group_rows
from knockon.data.labels import find_names
from knockon.data.layout import Layout, as_list
from knockon.data.origin import refuse_unmatched
from knockon.data.read import open_cells
from knockon.errors import InputError, listed
from knockon.predict.settings import Knockout, Mutation, names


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
        cells = cells if cells.scale else cells.with_scale(layout.scale)
        self.opened.append((role, cells))
        return cells

    def population(self, sources: Any, role: str, *, gene: str | None = None) -> list[Cells]:
        """The replicates of a wild type, or of this gene's mutant, picked by label from a mixed file."""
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

    def knockout(self, knockout: Knockout) -> tuple[Mutation, list[Cells], list[Cells]]:
        """An observed knockout's mutation, mutant and wild type."""
        mutation = mutation_of(knockout)
        role = f"the {mutation.gene} knockout"
        mutant = self.population(knockout.mutant, role, gene=mutation.gene)
        return mutation, mutant, self.population(knockout.wt, f"the wild type of {role}")

    def close(self) -> tuple[str, ...]:
        """Refuse a reading option that fitted no file, and give the notes on how each was read."""
        refuse_unmatched(cells.origin for _, cells in self.opened)
        return tuple(dict.fromkeys(note for _, cells in self.opened for note in cells.notes))


def mutation_of(knockout: Knockout) -> Mutation:
    gene = knockout.gene.strip() if isinstance(knockout.gene, str) else knockout.gene
    return Mutation(gene, names(knockout.lineage), knockout.pathway, knockout.dose)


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
                f"--label-column, or give an embryo with --wt. "
                f"Its columns are: {listed(cells.origin.columns, most=20)}."
            )
        cells, control = cells.on_genes(opened[0].genes), control_name(cells.labels, layout)
        for (context, label), rows in group_rows(cells).items():
            key = (context, layout.control if label == control else label)
            replicates.setdefault(key, []).append(cells.take(rows))
    groups = [
        Population(label, context, tuple(found)) for (context, label), found in sorted(replicates.items())
    ]
    controls = {group.context: group for group in groups if group.label == layout.control}
    if not groups or (bare := [group for group in groups if group.context not in controls]):
        where = f" in context {bare[0].context!r}" if controls else ""
        raise InputError(
            f"{opened[0].name}: no cell{where} is labelled {layout.control!r} in {layout.label_column!r}. "
            "Name the controls with --control. "
            f"The labels are: {listed(dict.fromkeys(group.label for group in groups), most=20)}."
        )
    perturbed = tuple(group for group in groups if group.label != layout.control)
    return Experiment(opened[0].genes, perturbed, controls, tuple(opened))
