"""Time every command, and its Python form, over sizes and storages, beside the time to read its input.

    python benchmarks/sweep.py [embryo] [screen] [--sizes tiny,usual,tenfold] [--only TEXT]

The files are simulated, with a seed and shapes that no other benchmark uses. Each line gives a whole
process (one run, kernels compiled), the same call in this process with nothing left to import, and the
seconds that anndata needs to read the files. Commands that spend their time elsewhere than on reading
are timed on CSR alone.
"""

import argparse
import contextlib
import io
import shutil
from pathlib import Path

import anndata
from harness import DATA, KNOCKON, measure, seconds

from knockon.cli.app import run
from knockon.data.write import whole_folder
from knockon.simulate import Screen, Species

SEED = 41
EMBRYO_CELLS = {"tiny": 1_200, "usual": 40_000, "tenfold": 400_000}
SCREEN_SHAPES = {"tiny": (200, 4, 50), "usual": (6_000, 15, 250), "tenfold": (6_000, 150, 250)}
STORAGES = {
    "csr": (lambda values: values, None),
    "csc": (lambda values: values.tocsc(), None),
    "dense": (lambda values: values.toarray(), None),
    "gzip": (lambda values: values, 1),
}
# Each command with whether its storage is varied.
COMMANDS = {
    "embryo": {
        "score PRED --truth TRUTH --wt WT": True,
        "score PRED --truth TRUTH --wt WT --protocol vec-t3": True,
        "de TRUTH --wt WT --out OUT.csv": True,
        "check PRED --protocol vec-t3 --genes TRUTH": False,
        "pack TRUTH --protocol vec-t3 --genes WT --out OUT.h5ad": False,
        "compare PRED WT --truth TRUTH --wt WT": False,
        "predict --wt WT --gene GENE --out OUT.h5ad": False,
        "audit --truth TRUTH --wt WT": False,
    },
    "screen": {
        "score PRED --truth TRUTH": True,
        "score PRED --truth TRUTH --protocol vcc-2025": True,
        "score PRED --truth TRUTH --protocol vcc-2026": True,
        "de TRUTH --out OUT.parquet": True,
        "check PRED --protocol vcc-2026 --genes TRUTH": False,
        "pack PRED --protocol vcc-2025 --genes TRUTH --out OUT.vcc": False,
        "compare PRED TRUTH --truth TRUTH": False,
        "predict --screen TRUTH --gene GENE --out OUT.h5ad": False,
        "backtest --screen TRUTH --gene GENE --gene OTHER": False,
        "audit --truth TRUTH": False,
    },
}


def simulate(kind: str, size: str, folder: Path) -> dict[str, str]:
    """Write the files in each storage unless they are there, and give two genes to knock out."""
    if kind == "embryo":
        species, cells = Species(seed=SEED), EMBRYO_CELLS[size]
        mutation = species.ladder["validation"]
        mutant, wild_type = species.embryo(8.75, mutation, run=1), species.embryo(8.75)
        genes = {"GENE": mutation.gene}
        makers = {
            "PRED": lambda: mutant.draw(max(1000, cells // 6), seed=1).to_anndata(),
            "TRUTH": lambda: mutant.draw(cells).to_anndata(),
            "WT": lambda: wild_type.draw(cells).to_anndata(),
        }
    else:
        n_genes, n_targets, cells = SCREEN_SHAPES[size]
        screen = Screen(n_genes=n_genes, n_targets=n_targets, density=0.3, seed=SEED)
        genes = {"GENE": screen.targets[0], "OTHER": screen.targets[1]}
        makers = {
            "PRED": lambda: screen.draw(cells=cells, controls=8 * cells, seed=1, imperfect=True),
            "TRUTH": lambda: screen.draw(cells=cells, controls=8 * cells),
        }
    if not folder.exists():
        with whole_folder(folder) as partial:
            for name, make in makers.items():
                data = make()
                data.layers.pop("counts", None)
                values = data.X
                for storage, (convert, level) in STORAGES.items():
                    data.X = convert(values)
                    options = {"compression": "gzip", "compression_opts": level} if level else {}
                    data.write_h5ad(partial / f"{name}-{storage}.h5ad", **options)
    return genes


def in_process(words: list[str]) -> None:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        run(words)


def sweep(kind: str, size: str, only: str) -> None:
    folder = DATA / f"sweep-{kind}-{size}"
    genes, out = simulate(kind, size, folder), DATA / "sweep-out"
    for storage in STORAGES:
        files = {path.name.split("-")[0]: str(path) for path in folder.glob(f"*-{storage}.h5ad")}
        reading = {
            name: seconds(lambda p=path: anndata.read_h5ad(p), repeats=1) for name, path in files.items()
        }
        for command, varied in COMMANDS[kind].items():
            if only not in command or not (varied or storage == "csr"):
                continue
            words = [
                (files | genes).get(word, word.replace("OUT", str(out / "out"))) for word in command.split()
            ]
            if size == "tiny":
                in_process(words)
            whole = measure([*KNOCKON, *words], statuses=(0, 1))
            # Past a few seconds, start-up is lost in the total.
            call = (
                f"{seconds(lambda w=words: in_process(w), repeats=1):6.2f}" if whole.seconds < 3 else "     -"
            )
            read = sum(time for name, time in reading.items() if name in command.split())
            print(f"{kind} {size:8}{storage:6}{command:58}{whole}  call {call}  read {read:5.2f}", flush=True)
    shutil.rmtree(out, ignore_errors=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kinds", nargs="*", default=list(COMMANDS))
    parser.add_argument("--sizes", default="tiny,usual,tenfold")
    parser.add_argument("--only", default="")
    arguments = parser.parse_args()
    for kind in arguments.kinds:
        for size in arguments.sizes.split(","):
            sweep(kind, size, arguments.only)


if __name__ == "__main__":
    main()
