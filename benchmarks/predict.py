"""Time `knockon predict` as a whole process, on simulated files of the real sizes.

    python benchmarks/predict.py [--only embryo|screen] [--targets 300] [--uncompressed]

The screen's prediction takes about 6 GB of disk while it runs, or 16 GB uncompressed.
"""

import argparse
import json
import tempfile
from pathlib import Path

from harness import DATA, KNOCKON, first_run, measure, report

from knockon.simulate import Screen, write_embryos

GENES, TRAINING_TARGETS, TRAINING_CELLS, CONTROLS = 18_000, 150, 100, 5_000


def embryo(scratch: Path) -> None:
    folder = DATA / "embryo"
    if not (folder / "manifest.json").exists():
        write_embryos(folder)
    knockouts = json.loads((folder / "manifest.json").read_text())["knockouts"]
    asked, train = knockouts["validation"], knockouts["train"]
    command = [*KNOCKON, "predict", "--wt", folder / asked["wt"], "--gene", asked["gene"]]
    command += ["--lineage", asked["lineage"], "--network", folder / "network.csv", "--stage", asked["stage"]]
    command += [
        word for stage, file in asked["earlier"].items() for word in ("--earlier", f"{stage}={folder / file}")
    ]
    command += ["--train", folder / train["files"][0], "--train-gene", train["gene"]]
    command += [
        "--train-wt",
        folder / train["wt"],
        "--train-stage",
        train["stage"],
        "--out",
        scratch / "embryo.h5ad",
    ]
    report("one embryo, first run", first_run(command))
    report("one embryo", measure(command, repeats=3, warm=True))


def screen(scratch: Path, n_targets: int, *, compress: bool) -> None:
    folder = DATA / "predict-screen"
    simulated = Screen(n_genes=GENES, n_targets=TRAINING_TARGETS + 300)
    if not (folder / "train.h5ad").exists():
        folder.mkdir(parents=True, exist_ok=True)
        simulated.network().to_csv(folder / "network.csv", index=False)
        known = simulated.targets[:TRAINING_TARGETS]
        simulated.write(folder / "train.h5ad", cells=TRAINING_CELLS, controls=CONTROLS, targets=known)
    (scratch / "targets.csv").write_text(
        "\n".join(["gene", *simulated.targets[TRAINING_TARGETS:][:n_targets]])
    )
    command = [*KNOCKON, "predict", "--screen", folder / "train.h5ad", "--network", folder / "network.csv"]
    command += [
        "--targets",
        scratch / "targets.csv",
        "--out",
        scratch / "screen.h5ad",
        *["--compress"] * compress,
    ]
    report(f"{n_targets} perturbations x 400 cells x {GENES:,} genes", measure(command))
    print(f"wrote {(scratch / 'screen.h5ad').stat().st_size / 1e9:.1f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["embryo", "screen"])
    parser.add_argument("--targets", type=int, default=300)
    parser.add_argument("--uncompressed", action="store_true")
    arguments = parser.parse_args()
    DATA.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=DATA) as scratch:
        if arguments.only != "screen":
            embryo(Path(scratch))
        if arguments.only != "embryo":
            screen(Path(scratch), arguments.targets, compress=not arguments.uncompressed)


if __name__ == "__main__":
    main()
