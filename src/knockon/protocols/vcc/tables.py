"""The tables that cell-eval and cell-eval2 write, with the same columns and rows."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from knockon.data.tables import Table

_STATISTICS_2025 = ("count", "null_count", "mean", "std", "min", "25%", "50%", "75%", "max")
_STATISTICS_2026 = ("count", "null_count", "mean", "std", "min", "max", "median")


def _statistics(values: np.ndarray) -> dict[str, float]:
    """Statistics of the values that are defined. Quartiles are the nearest value, with halves rounded up."""
    ordered = np.sort(values[~np.isnan(values)]).astype(np.float64)
    count = len(ordered)
    if not count:
        return {"count": 0.0, "null_count": float(len(values))}
    places = {"min": 0, "25%": 0.25, "50%": 0.5, "75%": 0.75, "max": 1}
    return {
        "count": float(count),
        "null_count": float(len(values) - count),
        "mean": float(ordered.mean()),
        "std": float(ordered.std(ddof=1)) if count > 1 else math.nan,
        "median": float(ordered[(count - 1) // 2] + ordered[count // 2]) / 2,
        **{name: float(ordered[int(share * (count - 1) + 0.5)]) for name, share in places.items()},
    }


def _summary(columns: Mapping[str, Mapping[str, float]], rows: Sequence[str]) -> Table:
    values = {name: [column.get(row, math.nan) for row in rows] for name, column in columns.items()}
    return {"statistic": list(rows), **values}


def tables_2025(labels: Sequence[str], values: Mapping[str, np.ndarray]) -> dict[str, Table]:
    """`results` with a column for each metric, and `agg_results`."""
    statistics = {name: _statistics(column) for name, column in values.items()}
    return {
        "results": {"perturbation": labels, **values},
        "agg_results": _summary(statistics, _STATISTICS_2025),
    }


def tables_2026(
    labels: Sequence[str], values: Mapping[str, np.ndarray], metrics: Mapping[str, float], *, gated: str
) -> dict[str, Table]:
    """`results` with a row for each perturbation and metric, and `agg_results`.

    The metric `gated` has no row where it is undefined; the others have an empty one.
    """
    kept = {
        name: np.flatnonzero(~np.isnan(column)) if name == gated else np.arange(len(labels))
        for name, column in values.items()
    }
    statistics = {name: {"mean": metrics[name]} for name in sorted(metrics)}
    for name, rows in kept.items():
        statistics[name] = _statistics(values[name][rows]) | {"count": float(len(rows)), "null_count": 0.0}
    results: Table = {
        "perturbation": [labels[row] for rows in kept.values() for row in rows.tolist()],
        "metric": [name for name, rows in kept.items() for _ in rows],
        "value": np.concatenate([values[name][rows] for name, rows in kept.items()]),
    }
    return {"results": results, "agg_results": _summary(statistics, _STATISTICS_2026)}
