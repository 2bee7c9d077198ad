"""A full audit beside one score by the peer, on the peers' benchmark files.

    python benchmarks/audit_speed.py [embryo] [screen] [--no-peers]

The files are simulated, and are those of vec_t3.py and screens.py. cell-eval's figure is the one that
screens.py recorded, where there is one. The exit status is 1 if an audit takes over five times as long.
"""

import argparse
import json
import sys

import screens
import vec_t3
from harness import DATA, KNOCKON, THREADS, measure, peer_python, report

MOST_TIMES_THE_PEER = 5


def embryo(*, peers):
    prediction, truth, wt = vec_t3.make_files()
    files = ["--truth", truth, "--wt", wt, "--wt", wt.with_stem(f"{wt.stem}_b")]
    if not peers:
        return files, ("vec-t3", "effect"), None
    theirs = ["--task", "T3", "--input", prediction, "--target", truth, "--wt", wt]
    peer = measure([peer_python("veckit").with_name("veckit"), *theirs], repeats=3)
    report("veckit, one score", peer)
    return files, ("vec-t3", "effect"), peer


def screen(*, peers):
    folder, peer = DATA / "screen-counts", None
    screens.simulate(folder, screens.CASES["counts"])
    if peers:
        options = ["--profile", "vcc", "--num-threads", THREADS]
        peer = screens.peer_scorer("cell-eval-0.8", "cell-eval", folder, options, reuse=True)
        report("cell-eval, one score", peer)
    return ["--truth", folder / "truth.h5ad"], ("vcc-2025", "vcc-2026", "effect"), peer


def main():
    cases = {"embryo": embryo, "screen": screen}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="|".join(cases))
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    slow = False
    for name in arguments.cases or cases:
        files, protocols, peer = cases[name](peers=not arguments.no_peers)
        for protocol in protocols:
            command = [*KNOCKON, "audit", *files, "--protocol", protocol, "--json"]
            ours = measure(command, statuses=(0, 1))
            report(f"audit of {protocol}, {name}", ours)
            against = f" It takes {ours.seconds / peer.seconds:.2f} of the peer's scores." if peer else ""
            print(f"    {json.loads(ours.output)['headline']}{against}", flush=True)
            slow |= peer is not None and ours.seconds > MOST_TIMES_THE_PEER * peer.seconds
    return int(slow)


if __name__ == "__main__":
    sys.exit(main())
