"""Part 2, `composition`: states that depend on the gene shrink, and so do their descendants."""

from collections.abc import Sequence

import numpy as np

from knockon.predict.delay import Earlier
from knockon.predict.site import Site, dependence_on, steadied
from knockon.predict.states import WildType, squared_distances

# The loss of a state that wholly depends on the gene. Most genes that merely mark a state do not make it.
REGULATOR_LOSS, MARKER_LOSS = 0.7, 0.1
_LEAST_SURVIVAL = 0.02
_INHERITED = 0.5


def _inherited(wild_type: WildType, stage: Earlier, dependence: np.ndarray, column: int | None) -> np.ndarray:
    """The dependence of each state's forebears: its own earlier cells, and for a new state its neighbour."""
    if column is not None:
        levels = steadied(stage.profiles[:, column], (stage.sizes + 1) * wild_type.depth)
        dependence = np.maximum(dependence, dependence_on(levels, wild_type.composition, wild_type.depth))
    distances = squared_distances(wild_type.centres, wild_type.centres)
    np.fill_diagonal(distances, np.inf)
    distances[:, stage.abundance < 0.5] = np.inf
    parents = distances.argmin(axis=1)
    novelty = np.clip(1 - 2 * stage.abundance, 0, 1) * np.isfinite(distances.min(axis=1))
    return np.maximum(dependence, novelty * dependence[parents])


def expected_loss(
    wild_type: WildType, site: Site, earlier: Sequence[Earlier], *, column: int | None, regulator: bool
) -> np.ndarray:
    """The share of each state's cells that the default model removes."""
    dependence = site.dependence
    if dependence.any():
        for stage in earlier:
            dependence = np.maximum(
                dependence, _INHERITED * _inherited(wild_type, stage, site.dependence, column)
            )
    return (REGULATOR_LOSS if regulator else MARKER_LOSS) * site.deleted * dependence


def survival(loss: np.ndarray) -> np.ndarray:
    return np.maximum(1 - loss, _LEAST_SURVIVAL)
