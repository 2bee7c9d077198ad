"""Time knockon beside cell-eval, cell-eval2 and illico on simulated screens, and compare the numbers.

    python benchmarks/screens.py                    every case
    python benchmarks/screens.py counts logs        these cases
    python benchmarks/screens.py --only de          one comparison
    python benchmarks/screens.py --reuse-peers      the peers' figures and outputs of the last run

Each figure is a whole process on two threads, with the files in the page cache. Ours is the median of three
runs after one that fills Numba's cache; a peer runs once, or like ours where it takes only seconds. The exit
status is 1 if any number disagrees.
"""

import argparse
import json
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from harness import DATA, KNOCKON, THREADS, Run, measure, peer_python, report

from knockon.simulate import write_screen

TOLERANCE = 1e-6


@dataclass(frozen=True)
class Case:
    genes: int = 18_080
    targets: int = 20
    controls: int = 4000
    logs: bool = False
    compress: bool = False
    dense: bool = False
    peers: bool = True


CASES = {
    "counts": Case(),
    "logs": Case(logs=True),
    "compressed": Case(targets=6, controls=1600, compress=True),
    "dense": Case(targets=6, controls=1600, dense=True),
    "300-genes": Case(genes=300, targets=50),
    "tenfold": Case(targets=200, peers=False),
}

# illico tests values as they are stored, and leaves reading and writing to its caller.
ILLICO = """
import sys, anndata
from illico import asymptotic_wilcoxon
path, scale, threads, out = sys.argv[1:]
table = asymptotic_wilcoxon(
    anndata.read_h5ad(path), is_log1p=scale == "logs", group_keys="target_gene", reference="non-targeting",
    n_threads=int(threads),
)
table.to_pickle(out + ".pickle")
"""
ILLICO_TO_CSV = "import sys, pandas; pandas.read_pickle(sys.argv[1] + '.pickle').to_csv(sys.argv[1])"


def simulate(folder: Path, case: Case) -> None:
    """Write `truth.h5ad` and `prediction.h5ad`, with rows in random order, unless they are there."""
    if folder.exists():
        return
    partial = folder.with_suffix(".partial")
    write_screen(
        partial,
        n_genes=case.genes,
        n_targets=case.targets,
        n_train_targets=0,
        cells=400,
        controls=case.controls,
        logs=case.logs,
        compress=case.compress,
    )
    for path in partial.glob("*.h5ad") if case.dense else ():
        data = anndata.read_h5ad(path)
        data.X = data.X.toarray()
        data.write_h5ad(path)
    partial.rename(folder)


def run_peer(out: Path, command: list[object], *, reuse: bool, repeats: int = 1) -> Run:
    """Time a peer that writes into `out`, and keep its figures there."""
    record = out / "figures.json"
    if not (reuse and record.exists()):
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()
        record.write_text(json.dumps(measure(command, repeats=repeats)))
    return Run(*json.loads(record.read_text()))


def score(folder: Path, *options: str) -> Run:
    files = [folder / "prediction.h5ad", "--truth", folder / "truth.h5ad"]
    return measure([*KNOCKON, "score", *files, "--json", *options], repeats=3, warm=True)


def peer_scorer(name: str, program: str, folder: Path, options: list[object], *, reuse: bool) -> Run:
    files = ["-ap", folder / "prediction.h5ad", "-ar", folder / "truth.h5ad", "-o", folder / name]
    command = [peer_python(name).with_name(program), "run", *files, *options]
    return run_peer(folder / name, command, reuse=reuse)


def largest_difference(ours: object, theirs: object) -> float:
    """Infinite where only one side is undefined."""
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    both_undefined = np.isnan(ours) & np.isnan(theirs)
    return float(np.where(both_undefined, 0, np.nan_to_num(np.abs(ours - theirs), nan=np.inf)).max())


def vcc_2025(folder: Path, case: Case, *, reuse: bool) -> tuple[Run, Run | None, dict[str, float]]:
    """`cell-eval run` computes no baseline, so ours is given the published one."""
    ours = score(folder, "--protocol", "vcc-2025", "--rules", "cell-eval-0.8", "--baseline", "validation")
    if not case.peers:
        return ours, None, {}
    options = ["--profile", "vcc", "--num-threads", THREADS]
    peer = peer_scorer("cell-eval-0.8", "cell-eval", folder, options, reuse=reuse)
    theirs = pd.read_csv(folder / "cell-eval-0.8" / "results.csv", index_col="perturbation")
    mine = pd.DataFrame(json.loads(ours.output)["per_perturbation"]).T.loc[theirs.index]
    return ours, peer, {name: largest_difference(mine[name], theirs[name]) for name in theirs}


def vcc_2026(folder: Path, case: Case, *, reuse: bool) -> tuple[Run, Run | None, dict[str, float]]:
    """`cell-eval2 run` computes no anchors, so neither does ours."""
    ours = score(folder, "--protocol", "vcc-2026", "--no-anchors")
    if not case.peers:
        return ours, None, {}
    options = ["--preset", "vcc2026", "--pert-col", "target_gene"]
    for setting in ("de.backend=pdex", "device=cpu", f"num_threads={THREADS}"):
        options += ["--set", setting]
    peer = peer_scorer("cell-eval2", "cell-eval2", folder, options, reuse=reuse)
    theirs = pd.read_csv(folder / "cell-eval2" / "agg_results.csv", index_col=0).loc["mean"]
    mine = json.loads(ours.output)["metrics"]
    return ours, peer, {name: largest_difference(value, theirs[name]) for name, value in mine.items()}


def de(folder: Path, case: Case, *, reuse: bool) -> tuple[Run, Run | None, dict[str, float]]:
    truth, table = folder / "truth.h5ad", folder / "de.parquet"
    ours = measure([*KNOCKON, "de", truth, "--no-normalise", "--out", table], repeats=3, warm=True)
    if not case.peers:
        return ours, None, {}
    python, out = peer_python("illico"), folder / "illico" / "de.csv"
    command = [python, "-c", ILLICO, truth, "logs" if case.logs else "counts", THREADS, out]
    peer = run_peer(out.parent, command, reuse=reuse, repeats=3)
    measure([python, "-c", ILLICO_TO_CSV, out])
    mine = pd.read_parquet(table).set_index(["perturbation", "gene"])
    theirs = pd.read_csv(out, index_col=[0, 1], keep_default_na=False, na_values="").loc[mine.index]
    # Where U equals its mean, SciPy and knockon give 1. illico corrects for continuity past the mean.
    theirs.loc[(mine["u"] == mine["n_cells"] * mine["n_controls"] / 2).to_numpy(), "p_value"] = 1
    pairs = {"u": "statistic", "p_value": "p_value"}
    return ours, peer, {name: largest_difference(mine[name], theirs[pairs[name]]) for name in pairs}


COMPARISONS = {
    "vcc-2025": (vcc_2025, "cell-eval 0.8.2"),
    "vcc-2026": (vcc_2026, "cell-eval2 0.20.0"),
    "de": (de, "illico 0.6.0"),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--only", action="append", choices=list(COMPARISONS))
    parser.add_argument("--reuse-peers", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {', '.join(sorted(unknown))}")

    agree, timed = True, {}
    for name in arguments.cases or CASES:
        case, folder = CASES[name], DATA / f"screen-{name}"
        simulate(folder, case)
        print(
            f"\n{name}: {400 * case.targets + case.controls:,} cells x {case.genes:,} genes a file, simulated"
        )
        for title in arguments.only or COMPARISONS:
            if case.logs and title == "vcc-2026":
                continue
            compare, peer_name = COMPARISONS[title]
            ours, peer, differences = compare(folder, case, reuse=arguments.reuse_peers)
            timed[name, title] = ours
            if peer is not None:
                report(f"  {peer_name}", peer)
            report(f"  knockon {title}", ours, peer)
            if differences:
                worst = max(differences, key=differences.get)
                verdict = "agree" if differences[worst] <= TOLERANCE else "DISAGREE"
                print(
                    f"    {len(differences)} columns {verdict}: at most {differences[worst]:.1g}, in {worst}"
                )
                agree &= differences[worst] <= TOLERANCE
            if name == "tenfold" and ("counts", title) in timed:
                print(f"    {ours.seconds / timed['counts', title].seconds:.1f} times the time of `counts`")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
