"""Summaries of where a population's cells lie and of what they express there.

None depends on the cloud's position, the order of its cells or, but for `axes`, its orientation. Only `size`
depends on its scale. Pairs of cells are counted in full, through voxels, so no pair is drawn at random.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from knockon.kernels.summaries import PROGRAMMES
from knockon.kernels.voxel_pairs import CARRIED, add_rows, sum_pairs
from knockon.metrics.summary import Summary, fold_sums, from_folds

REACH = 3.0
"""A cell further from the centre than this many median distances is a stray: counted, but not placed."""
VOXEL = 1 / 6
BAND_NODES = np.array([0.15, 0.35, 0.7, 1.1], np.float32)
"""Three overlapping bands of distance peak at the first three nodes. Like VOXEL and BIN, in radii."""
BIN = 0.2
BINS = 26


class Cloud(NamedTuple):
    """The cells that are `near`, about their centre and in units of their mean distance from it."""

    points: NDArray
    near: NDArray
    centre: NDArray
    radius: float


def normalised(positions: NDArray) -> Cloud:
    """Centre and scale two or three columns of positions, leaving out strays."""
    points = np.zeros((len(positions), 3))
    points[:, : positions.shape[1]] = positions
    everyone = np.ones(len(points), bool)
    if not len(points):
        return Cloud(points, everyone, np.zeros(3), 0.0)
    unit = max(float(np.abs(points).max()), 1e-300)  # keeps the squares of extreme coordinates finite
    points /= unit
    centre = np.median(points, axis=0)
    for _ in range(8):
        offsets = points - centre
        lengths = _lengths(offsets)
        reach = REACH * np.median(lengths)
        if reach <= 0:
            return Cloud(np.zeros_like(points), everyone, centre * unit, 0.0)
        step = (reach / np.maximum(lengths, reach)) @ offsets / len(points)
        if step @ step < (1e-7 * reach) ** 2:
            break
        centre = centre + step
    near = lengths <= reach
    points = points[near]
    centre = np.ones(len(points)) @ points / len(points)
    points -= centre
    radius = float(_lengths(points).mean())
    return Cloud(points / max(radius, 1e-9 * reach), near, centre * unit, radius * unit)


def _lengths(vectors: NDArray) -> NDArray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def with_strays(form: Summary, cloud: Cloud, folds: NDArray, count: int) -> Summary:
    """`form` with the share of stray cells appended: a few cost almost nothing, and many cost much."""
    strays, total = ~cloud.near, max(len(folds), 1)
    share = strays.sum() / total
    own = from_folds(np.array([share]), np.bincount(folds, strays - share, count) / total)
    value, deviations = np.append(form.value, share), np.hstack([form.deviations, own.deviations])
    return Summary(value, deviations, form.variance + own.variance)


def axes_summary(cloud: Cloud, scores: NDArray, weights: NDArray, folds: NDArray, count: int) -> Summary:
    """The covariance of centred programme scores with position (16 x 3), in the cloud's own frame."""
    total = max(weights.sum(), 1e-300)
    points = cloud.points - weights @ cloud.points / total
    products = fold_sums(folds, count, scores * weights[:, None], points) / total
    value = products.sum(axis=0)
    share = np.bincount(folds, weights, count) / total + _growth(cloud, folds, count)
    return from_folds(value, products - share[:, None, None] * value)


def size_summary(cloud: Cloud, folds: NDArray, count: int) -> Summary:
    """The logarithm of the radius."""
    return from_folds(np.log([max(cloud.radius, 1e-12)]), _growth(cloud, folds, count))


def pair_summaries(
    cloud: Cloud, scores: NDArray, weights: NDArray, folds: NDArray, count: int
) -> tuple[Summary, Summary]:
    """The scores' covariance between distinct cells by band, and the distribution of their distances."""
    voxel, places, counts = _voxels(cloud.points)
    own = np.column_stack([scores * weights[:, None], weights])
    carried = np.zeros((len(counts), CARRIED))
    add_rows(voxel, own, carried)
    fields = np.zeros((len(counts), len(BAND_NODES), CARRIED), np.float32)
    within = np.zeros((len(counts), BINS))
    sum_pairs(places, counts, carried.astype(np.float32), BAND_NODES, BIN, fields, within)

    by_fold = np.zeros((count * len(counts), CARRIED))
    slots = folds * len(counts) + voxel
    add_rows(slots, own, by_fold)
    banded = fields[:, :-1].astype(np.float64)
    niche = _niche(by_fold.reshape(count, len(counts), CARRIED), banded, fold_sums(folds, count, own, own))

    # A cell is not its own neighbour: take it out of the bins that its voxel's pairing with itself filled.
    rest = np.sqrt(2 * places[3]) / BIN
    within[:, 0] -= 1 - rest
    within[:, 1] -= rest
    members = np.bincount(slots, minlength=count * len(counts)).reshape(count, len(counts))
    return niche, _form(members, within, _growth(cloud, folds, count))


def _growth(cloud: Cloud, folds: NDArray, count: int) -> NDArray:
    """Each fold's contribution to the logarithm of the radius."""
    if count == 1 or not cloud.radius:
        return np.zeros(count)
    lengths = _lengths(cloud.points)
    return np.bincount(folds, lengths - lengths.mean(), count) / len(lengths)


def _voxels(points: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Each cell's voxel, and the voxels' places and counts.

    The grid follows the cloud's principal axes and is symmetric about its centre, so it turns with the cloud.
    """
    upright = points @ np.linalg.eigh(points.T @ points)[1]
    steps = np.rint(upright / VOXEL).astype(np.int64)
    side = 2 * int(np.abs(steps).max(initial=0)) + 1
    code = (steps + side // 2) @ [side * side, side, 1]
    filled = np.bincount(code)
    voxel = (np.cumsum(filled > 0) - 1)[code]
    counts = filled[filled > 0].astype(np.float64)
    sums = np.zeros((len(counts), 4))
    add_rows(voxel, np.column_stack([upright, np.einsum("ij,ij->i", upright, upright)]), sums)
    sums /= counts[:, None]
    sums[:, 3] = np.maximum(sums[:, 3] - np.square(sums[:, :3]).sum(axis=1), 0)
    return voxel, np.ascontiguousarray(sums.T, np.float32), counts


def _niche(by_fold: NDArray, fields: NDArray, with_itself: NDArray) -> Summary:
    count, voxels, _ = by_fold.shape
    bands = fields.shape[1]
    pairs = by_fold.transpose(0, 2, 1) @ fields.reshape(voxels, bands * CARRIED)
    pairs = pairs.reshape(count, CARRIED, bands, CARRIED).transpose(0, 2, 1, 3)
    pairs[:, 0] -= with_itself
    # A band that holds less than one pair has no covariance to speak of.
    pairs /= np.maximum(pairs[:, :, -1, -1].sum(axis=0), 1)[:, None, None]
    whole = pairs.sum(axis=0)
    value = whole[:, :PROGRAMMES, :PROGRAMMES]
    moved_mean = by_fold[:, :, :PROGRAMMES].sum(axis=1) / max(by_fold[:, :, -1].sum(), 1e-300)
    half = pairs[:, :, :PROGRAMMES, :PROGRAMMES] - pairs[:, :, -1:, -1:] * value
    half -= moved_mean[:, None, :, None] * whole[:, None, -1, :PROGRAMMES]
    return from_folds(value, half + half.transpose(0, 1, 3, 2))


def _form(members: NDArray, within: NDArray, growth: NDArray) -> Summary:
    cells = members.sum()
    pairs = members @ within / max(cells * (cells - 1), 1)
    density = pairs.sum(axis=0)
    influence = 2 * np.cumsum(pairs - np.outer(members.sum(axis=1) / max(cells, 1), density), axis=1)
    # A larger radius shortens every distance, in radii.
    slope = (np.arange(BINS) + 0.5) * (density + np.append(density[1:], 0)) / 2
    return from_folds(np.cumsum(density) * BIN**0.5, (influence + np.outer(growth, slope)) * BIN**0.5)
