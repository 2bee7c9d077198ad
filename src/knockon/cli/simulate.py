"""`knockon simulate`."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from knockon.cli import options, show

app = Typer(help="Write simulated data, in which the whole truth is known.", no_args_is_help=True)

Folder = Annotated[Path, Option("--out", "-o", metavar="DIR", help="The folder to write.")]


@app.command()
def embryo(
    out: Folder,
    seed: options.Seed = 0,
    cells: Annotated[
        int | None,
        Option(min=1, help="Cells in each file.", show_default="as in the real files, 25,000 to 59,000"),
    ] = None,
    genes: Annotated[int, Option(help="Genes on the panel.")] = 500,
) -> None:
    """Wild-type embryos of three stages, and four knockouts with two replicates each."""
    from knockon.simulate import write_embryos

    manifest = write_embryos(out, seed=seed, cells=cells, n_genes=genes)
    show.say(f"Wrote {len(manifest['files'])} simulated embryos to {out}. manifest.json says which is what.")
    show.print_table(
        ["knockout", "gene", "lineage", "stage", "wild type", "replicates"],
        [
            [
                role,
                knockout["gene"],
                knockout["lineage"],
                knockout["stage"],
                knockout["wt"],
                " ".join(knockout["files"]),
            ]
            for role, knockout in manifest["knockouts"].items()
        ],
    )


@app.command()
def screen(
    out: Folder,
    seed: options.Seed = 0,
    genes: Annotated[int, Option(help="Genes measured.")] = 2000,
    targets: Annotated[int, Option(min=1, help="Held-out targets, in truth.h5ad.")] = 20,
    train_targets: Annotated[
        int, Option(min=0, help="Other targets, in train.h5ad. 0 writes no such file.")
    ] = 40,
    cells: Annotated[int, Option(min=1, help="Cells for each target, in each context.")] = 100,
    controls: Annotated[int, Option(min=0, help="Control cells in each file and context.")] = 1000,
    contexts: Annotated[int, Option(min=1, help="Cell lines.")] = 1,
    density: Annotated[
        float, Option(help="The share of values that are not zero. It sets the depth.")
    ] = 0.47,
    logs: Annotated[bool, Option("--logs", help="Write log1p of counts per 10,000, not counts.")] = False,
    compress: Annotated[bool, Option("--compress", help="Compress the files with gzip.")] = False,
    prediction: Annotated[bool, Option(help="Write a mediocre prediction of the held-out targets.")] = True,
) -> None:
    """A pooled screen, split into training and held-out targets. Any size is written in bounded memory."""
    from knockon.simulate import write_screen

    manifest = write_screen(
        out,
        seed=seed,
        n_genes=genes,
        n_targets=targets,
        n_train_targets=train_targets,
        n_contexts=contexts,
        cells=cells,
        controls=controls,
        density=density,
        logs=logs,
        compress=compress,
        prediction=prediction,
    )
    show.say(f"Wrote a simulated screen to {out}: {', '.join(manifest['files'])}, with manifest.json.")
