"""Distances between two populations of cells, each estimated from a seeded sample. All are best at 0.

One random stream draws the prediction's cells and then the truth's, so the truth's side of a metric depends
on the prediction only through its number of cells. It is kept for the last few such numbers.
"""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from math import comb
from typing import NamedTuple

import numpy as np

from knockon.kernels.pairs import add_root_differences, sum_doubled_powers
from knockon.metrics.components import Components, principal_components
from knockon.metrics.profiles import Profiles, draw
from knockon.metrics.undefined import Undefined, require_cells

_SIZES_KEPT = 8
_STRIP = 96


class _KernelSide(NamedTuple):
    predicted_cells: np.ndarray
    points: np.ndarray
    widest_rate: float
    within: float


class KernelDistance:
    """The unbiased squared maximum mean discrepancy in the truth's principal components.

    It is the mean over five Gaussian kernels, at 1/4 to 4 times the inverse of the truth's median squared
    distance.
    """

    N_COMPONENTS = 30
    MOST_CELLS = 2000

    def __init__(self, truth: Profiles, components: Components, *, seed: int) -> None:
        self._truth = truth
        self._components = components
        self._seed = seed
        self._side = lru_cache(_SIZES_KEPT)(self._measure_truth)

    @classmethod
    def find_components(cls, truth: Profiles) -> Components:
        """The space in which this truth is compared."""
        require_cells(truth.n_cells, least=cls.least_cells(truth.n_genes), side="truth")
        return principal_components(truth, n_components=cls.N_COMPONENTS)

    @classmethod
    def least_cells(cls, n_genes: int) -> int:
        """With fewer cells in the truth, the last component would be an arbitrary direction."""
        return min(cls.N_COMPONENTS, n_genes) + 1

    def __call__(self, prediction: Profiles) -> float:
        require_cells(prediction.n_cells, least=2, side="prediction")
        side = self._side(prediction.n_cells)
        points = self._components.project(prediction.dense(side.predicted_cells))
        between = _kernel_sum(points, side.points, side.widest_rate) / (len(points) * len(side.points))
        return _mean_kernel_within(points, side.widest_rate) + side.within - 2 * between

    def _measure_truth(self, n_predicted: int) -> _KernelSide:
        rng = np.random.default_rng(self._seed)
        predicted_cells = draw(rng, n_predicted, most=self.MOST_CELLS)
        dense = self._truth.dense(draw(rng, self._truth.n_cells, most=self.MOST_CELLS))
        points = self._components.project(dense)
        widest_rate = 0.25 / (_median_squared_distance(points, _count_equal_pairs(dense)) + 1e-9)
        return _KernelSide(predicted_cells, points, widest_rate, _mean_kernel_within(points, widest_rate))


def _distance_factors(first: np.ndarray, second: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Two matrices whose product is `scale` times the squared distances between two sets of points."""
    left = np.column_stack([first, np.square(first).sum(axis=1), np.ones(len(first), np.float32)])
    right = np.vstack([-2 * second.T, np.ones(len(second), np.float32), np.square(second).sum(axis=1)])
    return left * np.float32(scale), right


def _upper_strips(points: np.ndarray, scale: float) -> Iterator[np.ndarray]:
    """Scaled squared distances in strips, each starting with its square on the diagonal."""
    left, right = _distance_factors(points, points, scale)
    for start in range(0, len(points), _STRIP):
        yield left[start : start + _STRIP] @ right[:, start:]


def _count_equal_pairs(dense: np.ndarray) -> int:
    return sum(comb(copies, 2) for copies in Counter(map(bytes, dense)).values())


def _median_squared_distance(points: np.ndarray, coinciding: int) -> float:
    """The median over pairs of points, less the `coinciding` ones, which rounding may set apart."""
    parts = []
    for strip in _upper_strips(points, 1.0):
        side = len(strip)
        parts += [strip[:, :side][~np.tri(side, dtype=bool)], strip[:, side:].ravel()]
    distances = np.concatenate(parts)
    apart = len(distances) - coinciding
    if apart == 0:
        raise Undefined("all cells of the truth are the same")
    middle = coinciding + apart // 2
    distances.partition(middle)
    below = distances[middle] if apart % 2 else distances[:middle].max()
    return max(0.0, float(below + distances[middle]) / 2)


def _mean_of_kernels(exponents: np.ndarray) -> float:
    """Sum, over pairs, the mean of the five kernels. Each kernel is the square of the one before."""
    np.exp(np.clip(exponents, -80, 0, out=exponents), out=exponents)
    return sum_doubled_powers(exponents) / 5


def _kernel_sum(first: np.ndarray, second: np.ndarray, widest_rate: float) -> float:
    left, right = _distance_factors(first, second, -widest_rate)
    return sum(_mean_of_kernels(left[at : at + _STRIP] @ right) for at in range(0, len(left), _STRIP))


def _mean_kernel_within(points: np.ndarray, widest_rate: float) -> float:
    total = 0.0
    lower = np.tri(_STRIP, dtype=bool)
    for strip in _upper_strips(points - points.mean(axis=0), -widest_rate):
        side = len(strip)
        strip[:, :side][lower[:side, :side]] = -np.inf
        total += _mean_of_kernels(strip)
    return 2 * total / (len(points) * (len(points) - 1))


class _VariogramSide(NamedTuple):
    predicted_cells: np.ndarray
    pairs: tuple[np.ndarray, np.ndarray]
    repeats: np.ndarray
    values: np.ndarray


class VariogramDistance:
    """Over random pairs of genes, the mean squared error in the cells' mean `sqrt(abs(x_i - x_j))`."""

    N_PAIRS = 20_000
    MOST_CELLS = 1500

    def __init__(self, truth: Profiles, *, seed: int) -> None:
        self._truth = truth
        self._seed = seed
        self._side = lru_cache(_SIZES_KEPT)(self._measure_truth)

    def __call__(self, prediction: Profiles) -> float:
        require_cells(self._truth.n_cells, least=1, side="truth")
        require_cells(prediction.n_cells, least=1, side="prediction")
        if self._truth.n_genes < 2:
            raise Undefined("at least 2 genes are needed")
        side = self._side(prediction.n_cells)
        errors = _variogram(prediction, side.predicted_cells, side.pairs) - side.values
        return float(np.average(errors**2, weights=side.repeats))

    def _measure_truth(self, n_predicted: int) -> _VariogramSide:
        rng = np.random.default_rng(self._seed)
        n_genes = self._truth.n_genes
        predicted_cells = draw(rng, n_predicted, most=self.MOST_CELLS)
        true_cells = draw(rng, self._truth.n_cells, most=self.MOST_CELLS)
        low, high = np.sort([rng.integers(0, n_genes, self.N_PAIRS) for _ in range(2)], axis=0)
        codes, repeats = np.unique((low * n_genes + high)[low != high], return_counts=True)
        pairs = np.divmod(codes, n_genes)
        return _VariogramSide(predicted_cells, pairs, repeats, _variogram(self._truth, true_cells, pairs))


def _variogram(profiles: Profiles, cells: np.ndarray, pairs: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    sums = np.zeros(len(pairs[0]))
    for start in range(0, len(cells), 256):
        add_root_differences(np.ascontiguousarray(profiles.dense(cells[start : start + 256]).T), *pairs, sums)
    return sums / len(cells)


def energy_distance(prediction: Profiles, truth: Profiles, *, seed: int) -> float:
    """Twice the mean distance between the sides, less the mean distance within each, over all genes.

    The sums are in float32 and keep the rounding left on the diagonal, which reaches the fifth decimal of
    the official value.
    """
    require_cells(truth.n_cells, least=2, side="truth")
    require_cells(prediction.n_cells, least=2, side="prediction")
    rng = np.random.default_rng(seed)
    predicted, true = (side.dense(draw(rng, side.n_cells, most=1500)) for side in (prediction, truth))
    energy = 2 * _distances(predicted, true).mean()
    for cells in (predicted, true):
        energy -= _distances(cells, cells).sum() / (len(cells) * (len(cells) - 1))
    return float(energy)


def _distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    squared = np.add.outer(*(np.einsum("cg,cg->c", cells, cells) for cells in (first, second)))
    products = first @ second.T
    products *= 2
    squared -= products
    return np.sqrt(squared.clip(0, out=squared), out=squared)
