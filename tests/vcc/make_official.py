"""Make the values in official/ again, by running the official scorers on the inputs of screens.py.

    KNOCKON_PEERS=ENVIRONMENTS KNOCKON_DATA=FOLDER python tests/vcc/make_official.py [SCORER...]

ENVIRONMENTS holds one virtual environment for each scorer, under the names below:

    cell-eval-0.6   cell-eval==0.6.6 pdex==0.1.26 scanpy==1.11.5
    cell-eval-0.8   cell-eval==0.8.2 pdex==0.3.0 scanpy==1.12.5
    cell-eval2      cell-eval2==0.20.0 pdex==0.3.0

The script starts itself in each, and there calls the scorer's own command line. Only scores are stored.
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
from importlib.metadata import entry_points, version
from pathlib import Path

SCORERS = {"cell-eval-0.6": "cell-eval", "cell-eval-0.8": "cell-eval", "cell-eval2": "cell-eval2"}
PRESET = ["--preset", "vcc2026", "--pert-col", "target_gene"]
PRESET += ["--set", "de.backend=pdex", "--set", "device=cpu", "--set", "num_threads=1"]


def call(program, *arguments):
    """Run a console script in this process, so that its kernels are compiled only once."""
    (script,) = entry_points(group="console_scripts", name=program)
    sys.argv = [program, *map(str, arguments)]
    script.load()()


def read_table(path, *only):
    """A CSV file as its columns. Empty and undefined values become None."""

    def parse(text):
        try:
            return None if text in ("", "NaN") else float(text)
        except ValueError:
            return text

    with path.open(newline="") as file:
        header, *rows = csv.reader(file)
    return {name: [parse(row[header.index(name)]) for row in rows] for name in only or header}


def run_2025(case):
    def run(prediction, out):
        call("cell-eval", "run", "-ap", prediction, "-ar", case / "truth.h5ad", "--profile", "vcc", "-o", out)
        return out / "agg_results.csv"

    summary = run(case / "prediction.h5ad", case / "run")
    tables = {name: read_table(case / "run" / f"{name}.csv") for name in ("results", "agg_results")}
    for source, suffix in (("truth", ""), ("train", "_from_train")):
        if not (case / f"{source}.h5ad").exists():
            continue
        baseline, difference = case / f"{source}_baseline.h5ad", case / f"{source}_diff.csv"
        call(
            "cell-eval", "baseline", "-a", case / f"{source}.h5ad", "-c", case / "cells.csv",
            "-o", baseline, "--skip-de",
        )  # fmt: skip
        baseline_summary = run(baseline, case / source)
        call("cell-eval", "score", "-i", summary, "-I", baseline_summary, "-o", difference)
        tables[f"baseline{suffix}"] = read_table(baseline_summary)
        tables[f"baseline_diff{suffix}"] = read_table(difference)
    return tables


def run_2026(case):
    truth, bundle = case / "truth.h5ad", case / "bundle"
    call("cell-eval2", "run", "-ap", case / "prediction.h5ad", "-ar", truth, *PRESET, "-o", case / "run")
    tables = {name: read_table(case / "run" / f"{name}.csv") for name in ("results", "agg_results")}
    try:
        call(
            "cell-eval2", "baseline", "-ar", truth, *PRESET, "-o", case / "baseline",
            "--save-pred", case / "baseline.h5ad",
        )  # fmt: skip
        call(
            "cell-eval2", "prep-real-bundle", "--real", truth, "--baseline", case / "baseline.h5ad",
            *PRESET, "-o", bundle,
        )  # fmt: skip
    except (SystemExit, ValueError) as refusal:
        return tables | {"refused": str(refusal)[:200]}
    call(
        "cell-eval2", "score", "--user-agg", case / "run" / "agg_results.csv", "--real-bundle", bundle,
        "-o", case / "score.csv",
    )  # fmt: skip
    import polars

    polars.read_parquet(bundle / "anchor_agg.parquet").write_csv(case / "anchor.csv")
    return tables | {
        "baseline": read_table(bundle / "baseline_agg.csv"),
        "replicate": read_table(case / "anchor.csv", "metric", "replicate"),
        "baseline_diff": read_table(case / "score.csv", "metric", "from_baseline", "from_replicate"),
    }


def score_cases(scorer, folder):
    """Runs inside the scorer's environment."""
    run = run_2026 if scorer == "cell-eval2" else run_2025
    versions = {name: version(name) for name in (SCORERS[scorer], "pdex", "scanpy")}
    lines = [f'"versions": {json.dumps(versions)}']
    lines += [f'"{case.name}": {json.dumps(run(case))}' for case in sorted(Path(folder).iterdir())]
    (Path(__file__).parent / "official" / f"{scorer}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main(scorers):
    import screens

    for scorer in scorers or SCORERS:
        with tempfile.TemporaryDirectory() as folder:
            for name, make in (screens.COUNT_CASES if scorer == "cell-eval2" else screens.CASES).items():
                case = Path(folder) / name
                case.mkdir()
                truth, prediction = make(os.environ["KNOCKON_DATA"])
                truth.write_h5ad(case / "truth.h5ad")
                prediction.write_h5ad(case / "prediction.h5ad")
                truth.obs[screens.LABEL].value_counts().rename("n_cells").to_csv(case / "cells.csv")
                if name == "counts":
                    screens.training_screen().write_h5ad(case / "train.h5ad")
            python = Path(os.environ["KNOCKON_PEERS"]) / scorer / "bin" / "python"
            command = [python, Path(__file__).resolve(), "--inside", scorer, folder]
            # cell-eval's order of tied genes depends on the number of threads.
            subprocess.run(command, check=True, env=os.environ | {"POLARS_MAX_THREADS": "1"})


if __name__ == "__main__":
    if sys.argv[1:2] == ["--inside"]:
        score_cases(*sys.argv[2:])
    else:
        main(sys.argv[1:])
