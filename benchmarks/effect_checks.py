"""Statistical checks of the effect score on simulated data. The tests run small versions of them.

    python benchmarks/effect_checks.py [behaviour] [null] [coverage] [--repeats N]

Exits with 1 if a check fails.
"""

import argparse
import sys
from dataclasses import replace

import numpy as np

from knockon.benchmark import Benchmark
from knockon.data.cells import Cells
from knockon.kernels.sparse import Rows
from knockon.metrics.uncertainty import paired_difference
from knockon.simulate import Screen, Species

FULL, PREDICTED = 50_000, 7_000
IDEAL = {"animal": None, "run": None}


def thinned(cells, rate, rng):
    counts = rng.binomial(cells.read().to_dense().astype(np.int64), rate)
    return Cells.from_rows(Rows.from_dense(counts), cells.genes, scale="counts", positions=cells.positions)


def distortions(replicate, wild_type, rng):
    points = replicate.positions
    turn = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    mirrored, strays = points * [-1, 1, 1], rng.choice(len(points), 40, replace=False)
    astray = mirrored.copy()
    astray[strays] = 1e6 * rng.normal(size=(40, 3))
    return {
        "Replicate": replicate,
        "Replicate, rotated": replace(replicate, positions=points @ turn * np.linalg.det(turn) + 1000),
        "Replicate, thinned to 60%": thinned(replicate, 0.6, rng),
        "Replicate of 1,000 cells": replicate.take(np.arange(1000)),
        "Replicate, 30% too large": replace(replicate, positions=points * 1.3),
        "Replicate, 30% too small": replace(replicate, positions=points * 0.7),
        "Replicate, mirrored": replace(replicate, positions=mirrored),
        "Replicate, mirrored, with 40 stray cells": replace(replicate, positions=astray),
        "Replicate, positions shuffled": replace(replicate, positions=rng.permutation(points)),
        "Wild type, redrawn": wild_type,
        "Wild type, redrawn and thinned to 60%": thinned(wild_type, 0.6, rng),
        "One cell repeated": replace(replicate.take(np.zeros(len(points), int)), positions=points),
    }


def behaviour(repeats):
    """Three knockouts, each as an ideal embryo and as a varied one from another run."""
    rows = {}
    for seed in range(max(repeats // 100, 1)):
        species, rng = Species(seed=seed), np.random.default_rng(seed)
        for role in ("train", "validation", "test"):
            mutation = species.ladder[role]
            for normal, varied in ((IDEAL, IDEAL), ({}, {"run": 1})):
                wild, mutant = (
                    species.embryo(mutation.stage, **normal),
                    species.embryo(mutation.stage, mutation, **varied),
                )
                wt, truth = wild.draw(FULL).to_cells(), mutant.draw(FULL).to_cells()
                whole, half = (
                    Benchmark(one, wt, details=False) for one in (truth, truth.take(np.arange(FULL // 2)))
                )
                drawn = [embryo.draw(PREDICTED, seed=1).to_cells() for embryo in (mutant, wild)]
                scores = {
                    "Wild type": whole.score(wt).score,
                    "The other half of the mutant": half.score(truth.take(np.arange(FULL // 2, FULL))).score,
                    **{name: whole.score(cells).score for name, cells in distortions(*drawn, rng).items()},
                }
                for name, score in scores.items():
                    rows.setdefault(name, []).append(score)
    rows = {name: np.array(scores) for name, scores in rows.items()}
    print(f"{len(rows['Wild type'])} embryos: median, lowest, highest")
    for name, scores in rows.items():
        print(f"  {name:44}{np.median(scores):8.3f}{scores.min():9.3f}{scores.max():9.3f}")

    def loss(name):
        return rows["Replicate"] - rows[name]

    sizes = np.concatenate([loss("Replicate, 30% too large"), loss("Replicate, 30% too small")])
    yield "the wild type scores 0", f"{np.abs(rows['Wild type']).max():g}", not rows["Wild type"].any()
    least = rows["The other half of the mutant"].min()
    yield "the other half scores at least 0.9", f"{least:.3f}", least >= 0.9
    for name, limit in (("Replicate, thinned to 60%", 0.03), ("Replicate, rotated", 0.01)):
        yield (
            f"{name}: moves by at most {limit}",
            f"{np.abs(loss(name)).max():.2g}",
            np.abs(loss(name)).max() <= limit,
        )
    for name in ("Replicate, mirrored", "Replicate, positions shuffled", "One cell repeated"):
        yield f"{name}: loses at least 0.1", f"{loss(name).min():.3f}", loss(name).min() >= 0.1
    yield (
        "a size 30% off costs 0.02 to 0.3",
        f"{sizes.min():.3f} to {sizes.max():.3f}",
        0.02 < sizes.min() < sizes.max() < 0.3,
    )


def null(repeats):
    """How often a knockout with no effect is given a score, and one with an effect is not."""
    cases = {}
    for seed in range(max(repeats // 10, 1)):
        species = Species(seed=seed)
        none, real = species.ladder["null"], species.ladder["validation"]
        wt = species.embryo(8.75, depth=130, **IDEAL).draw(FULL // 2).to_cells()
        shallow = species.embryo(8.75, none, depth=65, **IDEAL).draw(FULL).to_cells()
        other_run = species.embryo(8.75, none, depth=65, animal=None, run=1).draw(FULL).to_cells()
        mutant = species.embryo(8.75, real, depth=65, animal=None, run=1).draw(FULL).to_cells()
        spared = {"unaffected": none.unaffected}
        for name, wanted, truth, options in (
            ("no effect, at half the depth", False, shallow, {}),
            ("no effect, at half the depth, 500 cells", False, shallow.take(np.arange(500)), {}),
            ("no effect, in another run, with --unaffected", False, other_run, spared),
            ("no effect, in another run, without it", True, other_run, {}),
            ("an effect, in another run, with --unaffected", True, mutant, spared),
        ):
            scored = Benchmark(truth, wt, details=False, **options).score(wt).score is not None
            cases.setdefault((name, wanted), []).append(scored)
    for (name, wanted), scored in cases.items():
        right = np.mean(np.array(scored) == wanted)
        yield (
            f"{name}: {'a' if wanted else 'no'} score",
            f"scored {sum(scored)} of {len(scored)}",
            right >= 0.95,
        )


def _covered(name, values, lows, highs, target=None):
    target = np.mean(values) if target is None else target
    share = np.mean((np.array(lows) <= target) & (target <= np.array(highs)))
    return f"coverage, {name}", f"{share:.1%} of {len(values)}", 0.9 <= share <= 0.99


def _coverage(label, benchmarks, predictions, planted=None):
    """The predictions stay, and the truth is drawn anew. The target is the mean score, or a planted one."""
    results = [{name: one.score(cells) for name, cells in predictions.items()} for one in benchmarks]
    for name in predictions:
        estimates = [(each[name].score, *each[name].interval) for each in results]
        yield _covered(f"{label}, {name}", *zip(*estimates, strict=True), planted and planted[name])
    first, second = list(predictions)[:2]
    pairs = [(each[first], each[second]) for each in results]
    gaps = [paired_difference(a.score, a.uncertainty, b.score, b.uncertainty) for a, b in pairs]
    estimates = [(gap.value, gap.low, gap.high) for gap in gaps]
    target = planted and planted[first] - planted[second]
    yield _covered(f"{label}, their difference", *zip(*estimates, strict=True), target)


def _planted_genes(predictions, wt, population):
    """The `genes` part against a whole population, straight from its definition."""
    wild, mutant = wt.read("shares").to_dense(), population.read("shares").to_dense()
    variance = (wild.var(axis=0, dtype=np.float64) + mutant.var(axis=0, dtype=np.float64)) / 2
    variance += np.quantile(variance[variance > 0], 0.25)

    def distance(shares):
        return np.sum(
            (shares.mean(axis=0, dtype=np.float64) - mutant.mean(axis=0, dtype=np.float64)) ** 2 / variance
        )

    return {
        name: 1 - distance(cells.read("shares").to_dense()) / distance(wild)
        for name, cells in predictions.items()
    }


def coverage(repeats):
    species, rng = Species(seed=0), np.random.default_rng(0)
    mutation = species.ladder["validation"]
    wt = species.embryo(8.75, **IDEAL).draw(20_000).to_cells()
    mutant = species.embryo(8.75, mutation, **IDEAL)
    population = mutant.draw(300_000).to_cells()
    predictions = {
        "a replicate": mutant.draw(PREDICTED, seed=1).to_cells(),
        "a wrong knockout": species.embryo(8.75, species.ladder["test"], **IDEAL).draw(PREDICTED).to_cells(),
    }

    def truths(cells, **options):
        for _ in range(repeats):
            yield Benchmark(
                population.take(rng.integers(population.n_cells, size=cells)), wt, details=False, **options
            )

    planted = _planted_genes(predictions, wt, population)
    yield from _coverage(
        "genes, against the planted value", truths(10_000, parts=["genes"]), predictions, planted
    )
    yield from _coverage("embryo of 10,000 cells", truths(10_000), predictions)

    screen = Screen(n_genes=300, n_targets=12, seed=0)
    drawn = {"a replicate": screen.draw(cells=200, controls=10, seed=1)}
    drawn["a mediocre model"] = screen.draw(cells=200, controls=10, seed=2, imperfect=True)
    pool = Benchmark(screen.draw(cells=8000, controls=2000), parts=["genes"], details=False)

    def screens():
        for _ in range(repeats):
            groups = [
                one.holding(one.cells.take(rng.integers(8000, size=200))) for one in pool.truth.perturbed
            ]
            yield Benchmark(replace(pool.truth, perturbed=tuple(groups), files=()), details=False)

    yield from _coverage(
        "screen of 12 x 200 cells", screens(), {name: pool.read(one) for name, one in drawn.items()}
    )

    benchmark = Benchmark(population.take(np.arange(FULL)), wt)
    wrong = species.embryo(8.75, species.ladder["test"], **IDEAL).draw(100_000).to_cells()
    gaps = []
    for _ in range(repeats):
        a, b = (benchmark.score(wrong.take(rng.integers(wrong.n_cells, size=PREDICTED))) for _ in range(2))
        gap = paired_difference(a.score, a.uncertainty, b.score, b.uncertainty, redrawn=True)
        gaps.append((gap.value, gap.low, gap.high))
    yield _covered("two draws of one model", *zip(*gaps, strict=True), 0.0)


def main():
    checks = {"behaviour": behaviour, "null": null, "coverage": coverage}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"some of {', '.join(checks)}")
    parser.add_argument("--repeats", type=int, default=200)
    arguments = parser.parse_args()
    failed = False
    for name in arguments.checks or checks:
        for claim, figure, holds in checks[name](arguments.repeats):
            print(f"{'ok    ' if holds else 'FAILED'} {claim}: {figure}", flush=True)
            failed |= not holds
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
