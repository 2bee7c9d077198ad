"""Split the change in mean log expression from wild type to mutant into its sources."""

import numpy as np
from numpy.typing import NDArray

from knockon.kernels.sparse import Rows
from knockon.metrics.programmes import sums_by_group
from knockon.metrics.states import States

SOURCES = ("depth", "run", "tissue sampled", "composition", "within states")
_ENOUGH_MOLECULES = 30
_SLABS, _MOST_SLABS_CUT = 20, 5


def split_change(
    shares: tuple[Rows, Rows],
    sections: tuple[NDArray | None, NDArray | None],
    states: States,
    *,
    log_factor: NDArray | None,
    rng: np.random.Generator,
) -> NDArray:
    """The share of each of `SOURCES` in the change from the first population to the second.

    Sources are taken out in that order, and each share is its projection on the whole change, so they sum
    to 1 and may be negative. One that the data cannot show is NaN. `sections` holds each cell's z coordinate.
    Without `log_factor`, the run is taken to be what most states have in common.
    """
    whole = _mean_log(shares[1]) - _mean_log(shares[0])
    counts = [rows for rows in map(_molecules, shares) if rows is not None]
    depth = run = np.full_like(whole, np.nan)
    matched = list(shares)
    if len(counts) == 2:
        ratio = np.full(len(whole), np.median(counts[1].totals()) / np.median(counts[0].totals()))
        matched = _thinned_alike(counts, ratio, rng)
        depth = whole - (_mean_log(matched[1]) - _mean_log(matched[0]))
        factor = np.exp(_common_log_ratio(matched, states) if log_factor is None else log_factor)
        matched = _thinned_alike(counts, ratio * factor, rng)
        run = whole - depth - (_mean_log(matched[1]) - _mean_log(matched[0]))

    count = len(states.names)
    codes = [states.assign(rows) for rows in matched]
    sizes = [np.bincount(code[code >= 0], minlength=count) for code in codes]
    sums = sum(sums_by_group(_logs(rows), code, count) for rows, code in zip(matched, codes, strict=True))
    profiles = sums / np.maximum(sizes[0] + sizes[1], 1)[:, None]
    shift = sizes[1] / max(sizes[1].sum(), 1) - sizes[0] / max(sizes[0].sum(), 1)
    tissue = np.full_like(whole, np.nan)
    stacks = [_trimmed_stacks(z, code, count) for z, code in zip(sections, codes, strict=True)]
    if stacks[0] is not None and stacks[1] is not None:
        gaps = np.square(np.sqrt(stacks[1])[:, None] - np.sqrt(stacks[0])).sum(axis=2)
        ours, theirs = np.unravel_index(gaps.argmin(), gaps.shape)
        tissue = (shift - (stacks[1][ours] - stacks[0][theirs])) @ profiles
    parts = np.array([depth, run, tissue, shift @ profiles - np.nan_to_num(tissue)])
    projected = parts @ whole / max(whole @ whole, 1e-300)
    return np.append(projected, 1 - np.nansum(projected))


def _logs(rows: Rows) -> Rows:
    return rows.with_data(np.log1p(rows.normalised(1e4).data))


def _mean_log(rows: Rows) -> NDArray:
    return _logs(rows).gene_sums() / max(np.count_nonzero(np.diff(rows.indptr)), 1)


def _molecules(shares: Rows) -> Rows | None:
    """Counts, taking each cell's least value for one molecule. None if the values are not multiples of it."""
    filled = np.diff(shares.indptr) > 0
    least = np.ones(shares.n_cells)
    least[filled] = np.minimum.reduceat(shares.data, shares.indptr[:-1][filled])
    counts = shares.scaled(1 / np.maximum(least, 1e-9)).data
    whole = np.rint(counts)
    return shares.with_data(whole) if np.mean(np.abs(counts - whole) < 0.05) > 0.9 else None


def _thinned_alike(counts: list[Rows], ratio: NDArray, rng: np.random.Generator) -> list[Rows]:
    """Drop molecules of each gene from the side that `ratio`, the second over the first, favours."""
    thinned = []
    for rows, rate in zip(counts, (ratio, 1 / ratio), strict=True):
        kept = rng.binomial(rows.data.astype(np.int64), np.minimum(rate, 1)[rows.indices]).astype(np.float32)
        left = kept > 0
        indptr = np.append(0, np.cumsum(left))[rows.indptr]
        thinned.append(Rows(indptr, rows.indices[left], kept[left], rows.n_genes))
    return thinned


def _common_log_ratio(counts: list[Rows], states: States) -> NDArray:
    """Each gene's median log ratio over the states that express it, or 0 with fewer than three of them."""
    before, after = (sums_by_group(rows, states.assign(rows), len(states.names)) for rows in counts)
    totals = [np.maximum(side.sum(axis=1, keepdims=True), 1) for side in (before, after)]
    ratios = np.log((after + 0.5) / totals[1] * totals[0] / (before + 0.5))
    telling = (before + after) * np.minimum(*totals) / (totals[0] + totals[1]) >= _ENOUGH_MOLECULES / 2
    common = telling.sum(axis=0) >= 3
    log_ratio = np.zeros(len(common))
    log_ratio[common] = np.nanmedian(np.where(telling, ratios, np.nan)[:, common], axis=0)
    return log_ratio


def _trimmed_stacks(z: NDArray | None, codes: NDArray, count: int) -> NDArray | None:
    """The composition of a stack of sections, cut short by up to a quarter at either end. None if it is no stack."""
    if z is None or not np.ptp(z):
        return None
    z, codes = z[codes >= 0], codes[codes >= 0]
    levels, level, sizes = np.unique(
        np.rint((z - z.min()) / np.ptp(z) * 1e6), return_inverse=True, return_counts=True
    )
    if not 2 * _MOST_SLABS_CUT <= len(levels) <= len(z) / 20:
        return None
    slab = ((np.cumsum(sizes) - sizes / 2) / len(z) * _SLABS).astype(np.int64)[level]
    table = np.bincount(slab * count + codes, minlength=_SLABS * count).reshape(_SLABS, count)
    cuts = range(_MOST_SLABS_CUT + 1)
    stacks = np.array([table[low : _SLABS - high].sum(axis=0) for low in cuts for high in cuts])
    return stacks / np.maximum(stacks.sum(axis=1, keepdims=True), 1)
