"""What a second Dask worker and a prepared truth each save, on the tenfold screen of screens.py.

    python benchmarks/scale_out.py

The scheduler and its workers, of one core each, run on loopback. The exit status is 1 if a result changes.
"""

import os
import sys
import tempfile

from distributed import LocalCluster
from harness import DATA, KNOCKON, measure, report
from screens import CASES, simulate


def main() -> int:
    folder = DATA / "screen-tenfold"
    simulate(folder, CASES["tenfold"])
    score = [*KNOCKON, "score", folder / "prediction.h5ad", "--truth", folder / "truth.h5ad", "--json"]
    same = True
    for protocol in ("effect", "vcc-2026"):
        with tempfile.TemporaryDirectory() as cache:
            first, second = (measure([*score, "--protocol", protocol, "--cache", cache]) for _ in range(2))
        report(f"{protocol}, filling the cache", first)
        report(f"{protocol}, from the cache", second, first)
        same &= first.output == second.output

    os.environ.update(KNOCKON_THREADS="1", OPENBLAS_NUM_THREADS="1")
    runs = []
    for workers in (1, 2):
        with LocalCluster(
            n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster:
            options = ["--protocol", "vcc-2026", "--no-anchors", "--cluster", cluster.scheduler_address]
            runs.append(measure([*score, *options]))
        print(f"vcc-2026 --no-anchors on {workers} worker(s): {runs[-1].seconds:.1f} s", flush=True)
    print(f"{runs[0].seconds / runs[1].seconds:.2f}x as fast on two")
    return 0 if same and runs[0].output == runs[1].output else 1


if __name__ == "__main__":
    sys.exit(main())
