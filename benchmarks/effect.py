"""The effect score, with its intervals and tables, beside veckit and cell-eval on their benchmark files.

    python benchmarks/effect.py [embryo] [screen] [--no-peers]

The files are simulated, and are those of vec_t3.py and screens.py. cell-eval's figure is the one that
screens.py recorded, where there is one.
"""

import argparse
import json
import os

import screens
import vec_t3
from harness import DATA, KNOCKON, THREADS, first_run, measure, peer_python, report, seconds


def time_ours(name, files, peer):
    command = [*KNOCKON, "score", *files, "--protocol", "effect", "--json"]
    ours = measure(command, repeats=3, warm=True)
    if json.loads(ours.output)["interval"] is None:
        raise RuntimeError(f"{name}: the score has no interval, so the time would mean nothing")
    report(f"effect, {name}", ours, peer)
    report(f"effect, {name}, first run", first_run(command), peer)


def time_one_more(name, prediction, truth, wt=None):
    os.environ["KNOCKON_THREADS"] = str(THREADS)
    import knockon

    for details in (True, False):
        benchmark = knockon.Benchmark(truth, wt, details=details)
        aligned = benchmark.read(prediction)
        took = seconds(lambda benchmark=benchmark, aligned=aligned: benchmark.score(aligned))
        print(f"{f'one more {name}, details={details}':48s}{took:7.3f} s", flush=True)


def embryo(*, peers):
    prediction, truth, wt = vec_t3.make_files()
    peer = None
    if peers:
        files = ["--input", prediction, "--target", truth, "--wt", wt]
        peer = measure([peer_python("veckit").with_name("veckit"), "--task", "T3", *files], repeats=3)
        report("veckit", peer)
    time_ours("embryo", [prediction, "--truth", truth, "--wt", wt], peer)
    time_one_more("embryo", prediction, truth, wt)


def screen(*, peers):
    folder = DATA / "screen-counts"
    screens.simulate(folder, screens.CASES["counts"])
    peer = None
    if peers:
        options = ["--profile", "vcc", "--num-threads", THREADS]
        peer = screens.peer_scorer("cell-eval-0.8", "cell-eval", folder, options, reuse=True)
        report("cell-eval", peer)
    time_ours("screen", [folder / "prediction.h5ad", "--truth", folder / "truth.h5ad"], peer)
    time_one_more("screen", folder / "prediction.h5ad", folder / "truth.h5ad")


def main():
    cases = {"embryo": embryo, "screen": screen}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help="embryo or screen; by default both")
    parser.add_argument("--no-peers", action="store_true", help="time knockon alone")
    arguments = parser.parse_args()
    for name in arguments.cases or cases:
        cases[name](peers=not arguments.no_peers)


if __name__ == "__main__":
    main()
