"""Rank several predictions of one truth, and say which of their differences are noise."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from html import escape
from itertools import combinations
from os import PathLike
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np

from knockon.benchmark import Benchmark
from knockon.data.experiment import Experiment
from knockon.data.layout import Source, as_list
from knockon.errors import InputError, listed
from knockon.metrics.uncertainty import pack, paired_difference, standard_error, t_quantile
from knockon.protocols import DEFAULT_PROTOCOL
from knockon.result import Result, plain, shown
from knockon.runtime import LOCAL, Runtime

if TYPE_CHECKING:
    import pandas as pd

_SPLITS = 8
_COVERS = {
    "cells": "The interval of a difference covers the sampling of the truth's cells and the luck of each "
    "prediction's own draw. That of a score covers the first alone. Neither covers other embryos or runs.",
    "perturbations": "The intervals cover the choice of perturbations, as if these were drawn from many more, "
    "with the protocol's anchors taken as given.",
    "halves": f"The intervals cover the sampling of the truth's cells and of each prediction's. They come from "
    f"{_SPLITS} random splits of both into halves, and do not cover other embryos or runs.",
}


@dataclass(frozen=True)
class Entry:
    """One prediction. Its rank is one more than the number that are clearly better."""

    name: str
    rank: int | None
    score: float | None
    interval: tuple[float, float] | None
    tied_with: tuple[str, ...]
    result: Result


@dataclass(frozen=True)
class Pair:
    """The higher score less the lower, with its standard error and 95% interval where they can be had.

    `sampling_explains` marks a clear difference that would not be clear without the two sampling costs.
    """

    better: str
    worse: str
    difference: float
    error: float | None = None
    low: float | None = None
    high: float | None = None
    is_noise: bool | None = None
    sampling_explains: bool = False

    @property
    def sentence(self) -> str:
        gap = f"{self.difference:.3g}"
        if self.is_noise is None:
            return f"{self.better} leads {self.worse} by {gap}. Whether that is noise is not known."
        if self.difference == 0:
            return f"{self.better} and {self.worse} have the same score."
        gap += f" (95% interval {self.low:.3g} to {self.high:.3g})"
        if self.is_noise:
            return f"{self.better} and {self.worse} cannot be told apart: the gap of {gap} is noise."
        cause = f" But sampling explains it: {self.worse} has fewer or noisier cells."
        return f"{self.better} beats {self.worse} by {gap}." + cause * self.sampling_explains


@dataclass(frozen=True, repr=False)
class Comparison:
    """Predictions from best to worst, and every pair of them. `covers` says what the intervals cover."""

    protocol: str
    entries: tuple[Entry, ...]
    pairs: tuple[Pair, ...]
    covers: str
    notes: tuple[str, ...]

    @property
    def verdict(self) -> list[str]:
        """Who wins, and then each prediction against the next."""
        if not self.pairs:
            return ["There is no ranking, as the score is undefined. The notes say why."]
        best = self.entries[0]
        if self.pairs[0].is_noise is None:
            headline = f"{best.name} has the highest score."
        elif best.tied_with:
            headline = f"No clear winner: {best.name} leads, within noise of {', '.join(best.tied_with)}."
        else:
            headline = f"{best.name} is the best, beyond noise."
        names = [entry.name for entry in self.entries]
        neighbours = set(zip(names, names[1:], strict=False))
        return [headline, *(pair.sentence for pair in self.pairs if (pair.better, pair.worse) in neighbours)]

    def _rows(self) -> list[dict[str, Any]]:
        return [
            {
                "name": entry.name,
                "rank": entry.rank,
                "score": entry.score,
                "low": entry.interval and entry.interval[0],
                "high": entry.interval and entry.interval[1],
            }
            for entry in self.entries
        ]

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        ranking = [
            {**row, "tied_with": entry.tied_with, "result": entry.result.to_dict()}
            for row, entry in zip(self._rows(), self.entries, strict=True)
        ]
        whole = {"protocol": self.protocol, "verdict": self.verdict, "ranking": ranking}
        return plain(
            whole | {"pairs": [*map(asdict, self.pairs)], "covers": self.covers, "notes": self.notes}
        )

    def to_frame(self) -> "pd.DataFrame":
        """A row for each prediction: its rank, score and interval, and the protocol's metrics."""
        import pandas as pd

        rows = [
            {**row, **entry.result.metrics} for row, entry in zip(self._rows(), self.entries, strict=True)
        ]
        return pd.DataFrame(rows).set_index("name")

    def __repr__(self) -> str:
        scores = ", ".join(f"{entry.name}={shown(entry.score)}" for entry in self.entries)
        return f"<{self.protocol} comparison: {scores}. {self.verdict[0]}>"

    def _repr_html_(self) -> str:
        lines = "".join(f"<p>{escape(line)}</p>" for line in (*self.verdict, self.covers))
        return self.to_frame().to_html() + lines


def compare(
    predictions: "Sequence[Source] | Mapping[str, Source]",
    truth: "Source | Sequence[Source] | Experiment",
    wt: "Source | Sequence[Source] | None" = None,
    *,
    protocol: str = DEFAULT_PROTOCOL,
    seed: int = 0,
    runtime: Runtime = LOCAL,
    **options: Any,
) -> Comparison:
    """Score two or more predictions, given as a list or by name, and compare each pair on the same truth.

    The keywords are those of `Benchmark`.
    """
    named = dict(predictions) if isinstance(predictions, Mapping) else _named(as_list(predictions))
    if len(named) < 2:
        raise InputError("A comparison takes two or more predictions. For one, use `knockon score`.")
    benchmark = Benchmark(truth, wt, protocol=protocol, seed=seed, runtime=runtime, **options)
    aligned = {str(name): benchmark.read(source) for name, source in named.items()}
    results = {name: benchmark.score(prediction) for name, prediction in aligned.items()}
    scored = [name for name, result in results.items() if result.score is not None]
    if len(scored) > 1 and not all(results[name].uncertainty for name in scored):
        settings = {**options, "protocol": protocol, "seed": seed, "cache": None}
        errors = _by_halves(benchmark.truth, [aligned[name] for name in scored], settings, runtime)
        results |= {
            name: replace(results[name], uncertainty=one) for name, one in zip(scored, errors, strict=True)
        }
    return rank(results)


def rank(results: Mapping[str, Result]) -> Comparison:
    """Compare named results that come from one `Benchmark`."""
    scores = {name: result.score for name, result in results.items() if result.score is not None}
    order = sorted(scores, key=lambda name: -scores[name])
    pairs = tuple(_pair(better, worse, results, scores) for better, worse in combinations(order, 2))
    entries = [
        Entry(
            name,
            1 + sum(pair.worse == name and not pair.is_noise and pair.difference > 0 for pair in pairs),
            scores[name],
            results[name].interval or _interval(scores[name], results[name].uncertainty),
            tuple(
                pair.worse if pair.better == name else pair.better
                for pair in pairs
                if pair.is_noise and name in (pair.better, pair.worse)
            ),
            results[name],
        )
        for name in order
    ]
    entries += [
        Entry(name, None, None, None, (), result) for name, result in results.items() if name not in scores
    ]
    uncertainty = entries[0].result.uncertainty
    covers = "There are no intervals: the truth has too few cells or perturbations to give any."
    notes = [note for result in results.values() for note in result.notes]
    if uncertainty:
        covers = _COVERS.get(
            uncertainty["over"], f"The intervals cover the sampling of {uncertainty['over']}."
        )
        if len(pairs) > 3:
            notes.append(
                f"Each of the {len(pairs)} pairs is judged alone: one equal pair in twenty looks unequal."
            )
    return Comparison(entries[0].result.protocol, tuple(entries), pairs, covers, tuple(dict.fromkeys(notes)))


def _named(sources: Sequence[Source]) -> dict[str, Source]:
    """By file name, or by whole path where file names repeat."""
    paths = [PurePath(source) if isinstance(source, str | PathLike) else None for source in sources]
    if twice := [str(path) for path, count in Counter(paths).items() if path and count > 1]:
        raise InputError(f"{listed(twice)}: given twice. Name each prediction once.")
    counts = Counter(path.name for path in paths if path)
    names = [
        f"prediction {number}" if path is None else path.name if counts[path.name] == 1 else str(path)
        for number, path in enumerate(paths, 1)
    ]
    return dict(zip(names, sources, strict=True))


def _interval(score: float, uncertainty: Mapping[str, Any] | None) -> tuple[float, float] | None:
    if not uncertainty:
        return None
    margin = t_quantile(uncertainty["freedom"]) * standard_error(uncertainty)
    return score - margin, score + margin


def _pair(better: str, worse: str, results: Mapping[str, Result], scores: Mapping[str, float]) -> Pair:
    first, second = results[better], results[worse]
    if not (first.uncertainty and second.uncertainty):
        return Pair(better, worse, scores[better] - scores[worse])
    gap = paired_difference(
        scores[better], first.uncertainty, scores[worse], second.uncertainty, redrawn=True
    )
    handicap = (second.metrics.get("sampling_cost") or 0) - (first.metrics.get("sampling_cost") or 0)
    explained = not gap.is_noise and handicap >= max(gap.low, gap.value / 2)
    return Pair(better, worse, gap.value, gap.error, gap.low, gap.high, gap.is_noise, explained)


def _half(experiment: Experiment, seed: Sequence[int], side: int) -> Experiment:
    """One of two random halves of each perturbed population. Those of equal size are cut alike."""
    perturbed = []
    for at, group in enumerate(experiment.perturbed):
        orders = [np.random.default_rng([*seed, at]).permutation(cells.n_cells) for cells in group.replicates]
        rows = [np.sort(order[side::2]) if len(order) > 1 else order for order in orders]
        perturbed.append(
            group.holding(*(cells.take(own) for cells, own in zip(group.replicates, rows, strict=True)))
        )
    return replace(experiment, perturbed=tuple(perturbed), files=())


def _by_halves(
    truth: Experiment, predictions: Sequence[Experiment], settings: Mapping[str, Any], runtime: Runtime
) -> list[dict[str, Any] | None]:
    """Sampling errors under a protocol that gives none: two halves differ by twice the whole's error."""
    gaps = []
    for split in range(_SPLITS):
        scores = []
        for side in (0, 1):
            benchmark = Benchmark(_half(truth, (settings["seed"], split, 0), side), **settings)
            halves = [_half(prediction, (settings["seed"], split, 1), side) for prediction in predictions]
            scores.append([benchmark.score(half).score for half in halves])
        gaps.append(np.subtract(*np.array(scores, np.float64)) / 2)
        if runtime.progress:
            runtime.progress("Scoring halves", split + 1, _SPLITS)
    usable = np.array([gap for gap in gaps if np.isfinite(gap).all()])
    if len(usable) < _SPLITS / 2:
        return [None] * len(predictions)
    return [pack(column / np.sqrt(len(usable)), over="halves", freedom=len(usable)) for column in usable.T]
