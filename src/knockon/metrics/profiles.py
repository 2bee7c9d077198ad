"""Expression profiles that are made dense only a few at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from knockon.kernels.gather import add_rows
from knockon.kernels.sparse import Rows

_BLOCK_VALUES = 1 << 20


@dataclass(frozen=True)
class Profiles:
    """One profile a cell: its own row, or the mean of the rows that `neighbours` gives for it.

    `neighbours` maps an array of cells to a matrix with one row of cell numbers for each.
    """

    rows: Rows
    neighbours: Callable[[np.ndarray], np.ndarray] | None = None

    @property
    def n_cells(self) -> int:
        return self.rows.n_cells

    @property
    def n_genes(self) -> int:
        return self.rows.n_genes

    def dense(self, cells: np.ndarray) -> np.ndarray:
        """The profiles of some cells, as float32 cells x genes."""
        return self._means(cells[:, None] if self.neighbours is None else self.neighbours(cells))

    def blocks(self) -> Iterator[np.ndarray]:
        """Every profile in order, in dense blocks of a few megabytes."""
        step = max(1, _BLOCK_VALUES // self.n_genes)
        for start in range(0, self.n_cells, step):
            yield self.dense(np.arange(start, min(start + step, self.n_cells)))

    def _means(self, groups: np.ndarray) -> np.ndarray:
        out = np.zeros((len(groups), self.n_genes), np.float32)
        add_rows(*self.rows[:3], np.ascontiguousarray(groups, dtype=np.int64), out)
        if groups.shape[1] > 1:
            out /= np.float32(groups.shape[1])
        return out


def pseudobulk(rows: Rows) -> np.ndarray:
    """Each gene's mean, summed cell after cell in float32: to the bit, NumPy's mean of the dense matrix.

    Metrics that rank genes by their means then break near-ties as the official scorer does.
    """
    cells = Profiles(rows)
    return cells._means(np.arange(cells.n_cells)[None, :])[0]


def draw(rng: np.random.Generator, n_cells: int, *, most: int) -> np.ndarray:
    """Up to `most` cell numbers, at random and without replacement."""
    return rng.choice(n_cells, min(most, n_cells), replace=False)
