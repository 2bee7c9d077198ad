"""The unranked metrics that `--all` adds, on the means of each cell's logs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from knockon.data.cells import Cells
from knockon.kernels.sparse import Rows
from knockon.metrics import centroids
from knockon.runtime import Arrays, Runtime

ReadLogs: TypeAlias = Callable[[Cells], Rows]


def _moments(read: ReadLogs, cells: Cells) -> np.ndarray:
    sums = np.zeros((2, cells.n_genes))
    for block in cells.split():
        rows = read(block)
        rows = rows.with_data(rows.data.astype(np.float64))
        sums += [rows.gene_sums(), rows.with_data(np.square(rows.data)).gene_sums()]
    return sums / cells.n_cells


def mean_and_variance(
    groups: Sequence[Cells], read: ReadLogs, runtime: Runtime
) -> tuple[np.ndarray, np.ndarray]:
    """Each group's mean and variance of the logs, by gene."""
    means, squares = np.stack(list(runtime.map(partial(_moments, read), groups, label="Means")), axis=1)
    return means, np.maximum(squares - np.square(means), 0)


def read_log1p(cells: Cells) -> Rows:
    """Counts as log1p of counts per 10,000."""
    return replace(cells, scale="counts").read("log1p")


@dataclass(frozen=True)
class Diagnostics:
    """What the diagnostics need of one context of a truth."""

    means: np.ndarray
    control: np.ndarray
    weights: np.ndarray

    @staticmethod
    def measure(populations: Sequence[Cells], controls: Cells, read: ReadLogs, runtime: Runtime) -> Arrays:
        """The fields of this class."""
        means, variances = mean_and_variance([*populations, controls], read, runtime)
        n_cells = np.array([cells.n_cells for cells in populations])
        weights = centroids.specificity_weights(means[:-1], variances[:-1], n_cells)
        return {"means": means[:-1], "control": means[-1], "weights": weights}

    def score(self, means: np.ndarray, control: np.ndarray) -> dict[str, np.ndarray]:
        """Each diagnostic by perturbation, for predicted means whose effects are taken from `control`."""
        means = means.astype(np.float64)
        true_effects, effects = self.means - self.control, means - control
        return {
            "rank_rmse": centroids.rank_error(self.means, means),
            "rank_cosine": centroids.rank_error(true_effects, effects, cosine=True),
            "centroid_pearson": centroids.centroid_correlation_score(self.means, means),
            "centroid_accuracy": centroids.centroid_accuracy_score(self.means, means),
            "weighted_mse": centroids.weighted_squared_error(self.means, means, self.weights),
            "pearson_delta": centroids.correlation_score(true_effects, effects),
        }


_NEEDS = {
    "rank_rmse": "two perturbations",
    "rank_cosine": "two perturbations",
    "centroid_accuracy": "two perturbations",
    "centroid_pearson": "a true and a predicted profile that differ from the mean of the true perturbations",
    "weighted_mse": "two cells of the perturbation and two of others, and genes that tell them apart",
    "pearson_delta": "a true and a predicted effect that vary between genes",
}


def why_undefined(values: Mapping[str, np.ndarray], needed: Mapping[str, str] = _NEEDS) -> list[str]:
    """A note for each metric of `needed`, by default the diagnostics, that some perturbation lacks."""
    return [
        f"{name} is undefined for {count:,} of {len(values[name]):,} perturbations: it needs {needs}."
        for name, needs in needed.items()
        if name in values and (count := int(np.isnan(values[name]).sum()))
    ]
