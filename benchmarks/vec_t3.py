"""vec-t3 beside veckit at the challenge's size: time, memory, and agreement of every number.

    python benchmarks/vec_t3.py [--repeats N]

The embryos are simulated. The prediction is 7,449 cells of the knockout's littermate. The exit status is 1
if a number disagrees.
"""

import argparse
import json
import os
import subprocess
import sys

from harness import DATA, KNOCKON, ROOT, THREADS, first_run, measure, peer_python, report, seconds

sys.path.append(str(ROOT / "tests" / "vec_t3"))
from agreement import ask_veckit, board_disagreements, whole_disagreements


def make_files():
    folder = DATA / "embryo"
    if not (folder / "manifest.json").exists():
        subprocess.run([*KNOCKON, "simulate", "embryo", "--out", folder], check=True)
    prediction = DATA / "vec_t3_prediction.h5ad"
    pack = ["pack", folder / "train_2.h5ad", "--protocol", "vec-t3", "--genes", folder / "genes.txt"]
    subprocess.run([*KNOCKON, *pack, "--out", prediction], check=True, stdout=subprocess.DEVNULL)
    return prediction, folder / "train_1.h5ad", folder / "wt_9.5.h5ad"


def time_one_more(prediction, truth, wt, peer):
    os.environ["KNOCKON_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = str(THREADS)
    import anndata

    import knockon

    benchmark = knockon.Benchmark(truth, wt=wt, protocol="vec-t3")
    loaded = anndata.read_h5ad(prediction)
    benchmark.score(loaded)
    sizes = iter(range(7000, 7400))
    cases = {
        "a file": lambda: prediction,
        "AnnData": lambda: loaded,
        "AnnData of a new size": lambda: loaded[: next(sizes)],
    }
    for name, source in cases.items():
        took = seconds(lambda source=source: benchmark.score(source()), repeats=21)
        print(f"{'one more prediction, ' + name:48s}{took:7.3f} s  {peer.seconds / took:5.0f}x as fast")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    prediction, truth, wt = make_files()
    python = peer_python("veckit")

    veckit = [
        python.with_name("veckit"),
        "--task",
        "T3",
        "--input",
        prediction,
        "--target",
        truth,
        "--wt",
        wt,
    ]
    peer = measure(veckit, repeats=repeats)
    report("veckit", peer)
    score = [*KNOCKON, "score", prediction, "--truth", truth, "--wt", wt, "--protocol", "vec-t3", "--json"]
    results = []
    for name, flags in (("board score", []), ("--whole --all", ["--whole", "--all"])):
        ours = measure([*score, *flags], repeats=2 * repeats + 1, warm=True)
        report(name, ours, peer)
        report(f"{name}, first run", first_run([*score, *flags]), peer)
        results.append(json.loads(ours.output))
    time_one_more(prediction, truth, wt, peer)

    files = {"prediction": prediction, "truth": truth, "wt": wt, "seed": 0}
    board, whole = ask_veckit(python, [files | {"mode": mode} for mode in ("board", "whole")])
    print(f"board score {results[0]['score']:.6f}; from veckit's functions {board['score']:.6f}")
    wrong = board_disagreements(results[0], board), whole_disagreements(results[1]["metrics"], whole)
    frame = "made right-handed" if whole["left_handed"] else "as released"
    print(f"{len(whole['metrics'])} values compared with veckit's (frames {frame}); disagreements: {wrong}")
    return int(any(wrong))


if __name__ == "__main__":
    sys.exit(main())
