"""Which side of an embryo its one-sided genes are on.

The leading programmes follow the head-to-tail and back-to-belly axes, which a mirror image shares. Left and
right differ in a few genes, too few to lead a covariance, so those are sought directly.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from knockon.kernels.sparse import Rows
from knockon.metrics.anatomy import Cloud, normalised
from knockon.metrics.programmes import Programmes
from knockon.metrics.summary import Summary, fold_sums, from_folds

_FEWEST_CELLS = 100
_SIGMAS = 4.5
_FLAT = 1e-3


@dataclass(frozen=True)
class Sides:
    """`plane` (16 x 2) mixes programmes into two whose gradients span the midplane.

    `loadings` turns a cell's shares into its one-sided score, which is limited to `cap`. `width` is the usual
    distance of a cell from the midplane, in radii.
    """

    plane: NDArray
    loadings: NDArray
    cap: float
    width: float

    def scores(self, rows: Rows) -> NDArray:
        return rows.with_data(rows.data * self.loadings[rows.indices]).totals()


class _Placed(NamedTuple):
    rows: Rows
    points: NDArray
    gradients: NDArray


def fit_sides(
    embryos: Sequence[tuple[Rows, NDArray]], programmes: Programmes, scale: NDArray
) -> Sides | None:
    """Find the genes that favour one side in any of these embryos, or in all together. None if no gene does.

    An embryo is its shares of the programmes' genes, which `scale` standardises, and its positions.
    """
    placed = []
    for rows, positions in embryos:
        if rows.n_cells >= _FEWEST_CELLS:
            cloud = normalised(positions)
            rows, points = rows.take(np.flatnonzero(cloud.near)), cloud.points
            scores, sizes = programmes.project(rows, rows.gene_sums() / rows.n_cells)
            gradients = (scores * programmes.weights(sizes)[:, None]).T @ points
            placed.append(_Placed(rows, points, gradients / rows.n_cells))
    if not placed:
        return None
    plane = np.linalg.svd(np.hstack([embryo.gradients for embryo in placed]))[0][:, :2]
    across = [embryo.points @ _normal(plane.T @ embryo.gradients) for embryo in placed]
    if (width := float(np.abs(np.concatenate(across)).mean())) < _FLAT:
        return None
    evidence = np.array(
        [_evidence(one.rows, np.tanh(way / width)) for one, way in zip(placed, across, strict=True)]
    )
    evidence = np.vstack([evidence, evidence.sum(axis=0) / np.sqrt(len(evidence))])
    strongest = np.take_along_axis(evidence, np.abs(evidence).argmax(axis=0)[None], axis=0)[0]
    excess = np.sign(strongest) * np.maximum(np.abs(strongest) - _SIGMAS, 0)
    if not excess.any():
        return None
    sides = Sides(plane, (excess / np.linalg.norm(excess) * scale).astype(np.float32), 0.0, width)
    seen = np.concatenate([sides.scores(embryo.rows) for embryo in placed])
    return Sides(plane, sides.loadings, 2 * float(np.quantile(np.abs(seen[seen != 0]), 0.95)), width)


def hand_summary(
    sides: Sides, sided: NDArray, cloud: Cloud, scores: NDArray, weights: NDArray, folds: NDArray, count: int
) -> Summary:
    """The covariance of the one-sided score with the side of the midplane. A mirror negates it."""
    total = max(weights.sum(), 1e-300)
    points = cloud.points - weights @ cloud.points / total
    by_fold = fold_sums(folds, count, scores @ sides.plane * weights[:, None], points) / total
    gradients = by_fold.sum(axis=0)
    normal = _normal(gradients)
    side = np.tanh(points @ normal / sides.width)
    sided = np.clip(sided, -sides.cap, sides.cap)
    sided = (sided - weights @ sided / total) * weights / total
    value = sided @ side
    influence = np.bincount(folds, sided * (side - weights @ side / total) - value * weights / total, count)
    if normal.any():
        # The midplane is itself estimated, and tilting it moves cells from one side to the other.
        tilts = np.cross(by_fold[:, 0], gradients[1]) + np.cross(gradients[0], by_fold[:, 1])
        tilts = (tilts - np.outer(tilts @ normal, normal)) / np.linalg.norm(np.cross(*gradients))
        influence = influence + tilts @ (sided * (1 - side**2) @ points) / sides.width
    return from_folds(np.array([value]), influence)


def _normal(gradients: NDArray) -> NDArray:
    normal = np.cross(*gradients)
    length = np.linalg.norm(normal)
    return normal / length if length > 1e-12 else np.zeros(3)


def _evidence(rows: Rows, side: NDArray) -> NDArray:
    """Each gene's covariance with the side, in standard errors."""
    side = side - side.mean()
    mean, weighted = rows.gene_sums() / rows.n_cells, rows.scaled(side)
    squares = weighted.with_data(np.square(weighted.data)).gene_sums()
    squares += mean * (mean * (side @ side) - 2 * weighted.scaled(side).gene_sums())
    return weighted.gene_sums() / np.sqrt(np.maximum(squares, 1e-12))
