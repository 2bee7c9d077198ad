"""Local expression: the mean profile of the cells around each cell."""

import numpy as np

from knockon.kernels.sparse import Rows
from knockon.metrics.profiles import Profiles
from knockon.metrics.shape import require_extent, search_tree
from knockon.metrics.undefined import require_cells

N_NEIGHBOURS = 15


def neighbourhoods(rows: Rows, positions: np.ndarray, *, side: str) -> Profiles:
    """For each cell, the mean of itself and its 14 nearest other cells, found when it is asked for."""
    require_cells(len(positions), least=N_NEIGHBOURS, side=side)
    require_extent(positions, side=side)
    tree = search_tree(positions)

    def nearest(cells: np.ndarray) -> np.ndarray:
        found = tree.query(positions[cells], k=N_NEIGHBOURS)[1]
        # Among many cells at one position, the search need not return the cell itself.
        crowded_out = (found != cells[:, None]).all(axis=1)
        found[crowded_out, -1] = cells[crowded_out]
        return found

    return Profiles(rows, nearest)
