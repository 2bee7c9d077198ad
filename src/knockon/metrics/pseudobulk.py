"""Squared errors between log profiles of summed counts, less what the sampling of cells adds to them.

Profiles have one row a perturbation. `targets` holds the column of each perturbation's own gene, or -1; that
gene is left out of its errors.
"""

from collections.abc import Iterable
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from knockon.kernels.jackknife import add_leave_one_out
from knockon.kernels.sparse import Rows

PROFILE_TOTAL = 50_000.0


def log_profile(sums: np.ndarray) -> np.ndarray:
    """log1p of summed counts that are scaled to a total of 50,000; zeros where there are no counts."""
    totals = sums.sum(axis=-1, keepdims=True)
    scaled = sums * np.divide(PROFILE_TOTAL, totals, out=np.zeros_like(totals), where=totals > 0)
    return np.log1p(scaled, out=scaled)


class Shifts(NamedTuple):
    """How a log profile moves as each cell of a block is left out: summed by gene, and squared and summed."""

    sums: np.ndarray
    squares: float
    n_cells: int


def leave_one_out(rows: Rows, sums: np.ndarray) -> Shifts:
    """The shifts of one block of a population whose summed counts are `sums`."""
    shifts, total = np.zeros(sums.size), float(sums.sum())
    squares = add_leave_one_out(*rows[:3], sums, total, PROFILE_TOTAL, shifts) if total else 0.0
    return Shifts(shifts, squares, rows.n_cells)


def sampling_noise(blocks: Iterable[Shifts]) -> float:
    """The jackknife variance of a population's log profile, summed over genes."""
    shifts, squares, n_cells = reduce(lambda total, block: Shifts(*map(add, total, block)), blocks)
    return max((n_cells - 1) / n_cells * (squares - float(np.square(shifts).sum()) / n_cells), 0.0)


def unbiased_error(
    first: np.ndarray, second: np.ndarray, noise: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """The mean squared difference over genes, less the `noise` of both sides. The best is 0."""
    gaps = first - second
    _zero_targets(gaps, targets)
    return (np.einsum("pg,pg->p", gaps, gaps) - noise) * _gene_weights(targets, gaps.shape[1])


def credited_noise(
    prediction: np.ndarray, noise: np.ndarray, true_noise: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """The part of a prediction's claimed noise that is taken off its error.

    No perturbation gets more than its truth has, and all together get no more than the spread between the
    predicted profiles, which real noise would have caused.
    """
    weights = _gene_weights(targets, prediction.shape[1])
    capped = np.minimum(noise, true_noise)
    claimed = capped @ weights
    if claimed == 0:
        return capped
    deviations = prediction - prediction.mean(axis=0)
    _zero_targets(deviations, targets)
    named = targets >= 0
    gene_weights = weights.sum() - np.bincount(targets[named], weights[named], prediction.shape[1])
    offsets = np.divide(
        np.square(weights @ deviations),
        gene_weights,
        out=np.zeros(gene_weights.shape),
        where=gene_weights > 0,
    )
    spread = np.maximum(np.einsum("pg,pg,p->g", deviations, deviations, weights) - offsets, 0).sum()
    return capped * min(1.0, spread / claimed)


def _zero_targets(values: np.ndarray, targets: np.ndarray) -> None:
    named = np.flatnonzero(targets >= 0)
    values[named, targets[named]] = 0


def _gene_weights(targets: np.ndarray, n_genes: int) -> np.ndarray:
    return 1 / np.maximum(n_genes - (targets >= 0), 1)
