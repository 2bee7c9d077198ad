"""A simulated screen as files: training targets, held-out targets, and a prediction of those."""

from typing import Any

from knockon.data.tables import write_csv
from knockon.data.write import PathLike, whole_folder
from knockon.errors import InputError
from knockon.simulate.folder import LISTS, refuse_overwriting, write_lists
from knockon.simulate.sample import provenance
from knockon.simulate.screen import CONTROL, Screen


def write_screen(
    out: PathLike,
    *,
    seed: int = 0,
    n_genes: int = 2000,
    n_targets: int = 20,
    n_train_targets: int = 40,
    n_contexts: int = 1,
    cells: int = 100,
    controls: int = 1000,
    density: float = 0.47,
    logs: bool = False,
    compress: bool = False,
    prediction: bool = True,
) -> dict[str, Any]:
    """Write the screen into `out`, and give the manifest. Training targets are optional."""
    if min(n_targets, cells) < 1 or min(n_train_targets, controls) < 0:
        raise InputError("A screen needs at least one held-out target, with at least one cell.")
    screen = Screen(
        n_genes=n_genes,
        n_targets=n_targets + n_train_targets,
        n_contexts=n_contexts,
        density=density,
        seed=seed,
    )
    held_out = screen.targets[:n_targets]
    targets = {
        "truth": held_out,
        "train": screen.targets[n_targets:],
        "prediction": held_out if prediction else [],
    }
    manifest = provenance(seed) | {
        "genes": "genes.txt",
        "network": "network.csv",
        "control": CONTROL,
        "contexts": screen.contexts,
        "scale": "log1p" if logs else "counts",
        "files": {f"{role}.h5ad": {"targets": labels} for role, labels in targets.items() if labels},
        "strengths": dict(zip(screen.targets, screen.strengths.tolist(), strict=True)),
    }
    refuse_overwriting(out, [*manifest["files"], "targets.csv", *LISTS])
    with whole_folder(out) as folder:
        for number, (role, labels) in enumerate(targets.items()):
            if labels:
                screen.write(
                    folder / f"{role}.h5ad",
                    cells=cells,
                    controls=controls,
                    targets=labels,
                    seed=number,
                    logs=logs,
                    imperfect=role == "prediction",
                    compress=compress,
                )
        write_csv(folder / "targets.csv", {"target_gene": held_out})
        write_lists(folder, screen.genes, screen.network(), manifest)
    return manifest
