"""What the benchmarks share: the peers' environments, and timing a whole process."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("KNOCKON_BENCHMARK_DATA", ROOT / "benchmarks" / "data"))
KNOCKON = [sys.executable, "-m", "knockon"]
THREADS = 2

# Each peer needs an environment of its own: the Python version, then what uv installs.
PEERS = {
    "veckit": ("3.11", ["veckit==0.1.2", "scikit-learn<1.10"]),
    "cell-eval-0.6": ("3.12", ["--exclude-newer", "2025-11-20", "cell-eval==0.6.6", "crc32c"]),
    "cell-eval-0.8": ("3.12", ["cell-eval==0.8.2"]),
    "cell-eval2": ("3.12", ["cell-eval2==0.20.0", "pdex==0.3.0"]),
    "illico": ("3.12", ["illico==0.6.0", "statsmodels"]),
}


def peer_python(name: str) -> Path:
    """The interpreter of a peer's environment under `$KNOCKON_PEERS`, made with uv on first use."""
    home = Path(os.environ.get("KNOCKON_PEERS", ROOT / ".peers")) / name
    if not home.exists():
        version, packages = PEERS[name]
        try:
            subprocess.run(["uv", "venv", "-q", "--python", version, home], check=True)
            subprocess.run(
                ["uv", "pip", "install", "-q", "--compile-bytecode", "--python", home, *packages], check=True
            )
        except BaseException:
            shutil.rmtree(home, ignore_errors=True)
            raise
    return home / "bin" / "python"


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:7.2f} s  {self.cpu_seconds:7.2f} s CPU  {self.megabytes:6.0f} MB"


# A child starts with its parent's peak memory, so a small process stands between the two.
_TIMER = """
import json, os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[2:]).pid, 0)
with open(sys.argv[1], "w") as file:
    json.dump([time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024], file)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def _once(command: Sequence[object], env: Mapping[str, str], statuses: Sequence[int]) -> Run:
    with tempfile.NamedTemporaryFile("r") as figures:
        words = [sys.executable, "-S", "-c", _TIMER, figures.name, *map(str, command)]
        done = subprocess.run(words, env=env, capture_output=True, text=True)
        if done.returncode not in statuses:
            raise RuntimeError(f"{command} exited with {done.returncode}:\n{done.stderr[-2000:]}")
        return Run(*json.load(figures), done.stdout)


def measure(
    command: Sequence[object],
    *,
    repeats: int = 1,
    warm: bool = False,
    env: Mapping[str, str] | None = None,
    statuses: Sequence[int] = (0,),
) -> Run:
    """The median of `repeats` runs of a whole process on two threads, after a spare one if `warm`."""
    limits = (
        "KNOCKON_THREADS",
        "NUMBA_NUM_THREADS",
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "POLARS_MAX_THREADS",
    )
    settings = {**os.environ, **dict.fromkeys(limits, str(THREADS)), **(env or {})}
    settings.pop("PYTHONDONTWRITEBYTECODE", None)
    runs = [_once(command, settings, statuses) for _ in range(repeats + warm)][warm:]
    return sorted(runs)[len(runs) // 2]


def first_run(command: Sequence[object], *, statuses: Sequence[int] = (0,)) -> Run:
    """A run that has to compile its kernels."""
    with tempfile.TemporaryDirectory() as cache:
        return measure(command, env={"NUMBA_CACHE_DIR": cache}, statuses=statuses)


def seconds(function, *, repeats: int = 5) -> float:
    """The median time of a call in this process."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def report(name: str, ours: Run, peer: Run | None = None) -> None:
    """Print one line of figures, with the ratios to a peer's."""
    ratios = ""
    if peer is not None:
        ratios = f"  {peer.seconds / ours.seconds:5.1f}x as fast, "
        ratios += f"in {ours.megabytes / peer.megabytes:.2f} of the memory"
    print(f"{name:48s}{ours}{ratios}", flush=True)
