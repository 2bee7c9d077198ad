"""Score a simulated screen of the 2026 Virtual Cell Challenge's size straight from its compressed files.

    python benchmarks/full_size.py                  3 contexts x 300 targets x 400 cells, 18,533 genes
    python benchmarks/full_size.py --share 0.05     a twentieth of the targets and controls

The truth also holds controls, and the prediction none. Each protocol runs once, as a whole process on two
threads. The files are kept for the next run. At full size they take about 14 GB, and the temporary folder
needs about 20 GB more. The exit status is 1 if a protocol takes 4 GB of memory or more.
"""

import argparse
import json
import sys
from pathlib import Path

import h5py
from harness import DATA, KNOCKON, measure, report

from knockon.data.write import whole_folder
from knockon.simulate import Screen

GENES, CONTEXTS, TARGETS, CELLS, CONTROLS = 18_533, 3, 300, 400, 18_400
DENSITY = 0.335  # Enough for more than 2^31 stored values in the prediction's 360,000 cells.
LIMIT_MEGABYTES = 4e9 / 2**20
PROTOCOLS = ["vcc-2026", "effect"]


def simulate(folder: Path, targets: int, controls: int) -> None:
    if folder.exists():
        return
    screen = Screen(n_genes=GENES, n_targets=targets, n_contexts=CONTEXTS, density=DENSITY)
    with whole_folder(folder) as partial:
        screen.write(partial / "truth.h5ad", cells=CELLS, controls=controls, seed=0, compress=True)
        screen.write(
            partial / "prediction.h5ad", cells=CELLS, controls=0, seed=1, imperfect=True, compress=True
        )


def describe(path: Path) -> str:
    with h5py.File(path) as file:
        (cells, genes), stored = file["X"].attrs["shape"], int(file["X/indptr"][-1])
    return (
        f"{path.name}: {cells:,} cells x {genes:,} genes, {stored:,} stored values "
        f"({stored / 2**31:.2f} x 2^31), {path.stat().st_size / 1e9:.1f} GB, simulated"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--share", type=float, default=1.0)
    parser.add_argument("--only", action="append", choices=PROTOCOLS)
    parser.add_argument("--no-anchors", action="store_true", help="vcc-2026's raw metrics alone")
    arguments = parser.parse_args()

    folder = DATA / f"full-size-{arguments.share:g}"
    simulate(folder, round(TARGETS * arguments.share), round(CONTROLS * arguments.share))
    truth, prediction = folder / "truth.h5ad", folder / "prediction.h5ad"
    print(describe(truth), describe(prediction), sep="\n", flush=True)
    fits = True
    for protocol in arguments.only or PROTOCOLS:
        options = ["--no-anchors"] if arguments.no_anchors and protocol == "vcc-2026" else []
        run = measure(
            [*KNOCKON, "score", prediction, "--truth", truth, "--protocol", protocol, "--json", *options]
        )
        report(" ".join([protocol, *options]), run)
        print(f"  score {json.loads(run.output)['score']}")
        fits &= run.megabytes < LIMIT_MEGABYTES
    return 0 if fits else 1


if __name__ == "__main__":
    sys.exit(main())
