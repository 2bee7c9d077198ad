"""Is a prediction on the right scale? Comparisons of means, totals and variances."""

from dataclasses import dataclass

import numpy as np

from knockon.kernels.sparse import Rows
from knockon.metrics.profiles import pseudobulk
from knockon.metrics.undefined import Undefined


def linear_totals(rows: Rows) -> np.ndarray:
    """Each cell's sum of `expm1`, for rows of log1p values."""
    return rows.with_data(np.expm1(np.minimum(rows.data, np.float32(50)))).totals()


def gene_variances(rows: Rows) -> np.ndarray:
    """Each gene's variance over cells, and exactly 0 for a gene that is constant but for rounding."""
    means = rows.gene_sums() / rows.n_cells
    squares = rows.with_data(np.square(rows.data)).gene_sums() / rows.n_cells
    variances = squares - means**2
    return np.where(variances > 2e-7 * squares, variances, 0.0)


@dataclass(frozen=True)
class Levels:
    """A population's mean profile, its median library size, and the mean variance of its genes."""

    mean: np.ndarray
    library_size: float
    variance: float

    @classmethod
    def of(cls, rows: Rows) -> "Levels":
        """Measure rows of log1p values."""
        return cls(
            pseudobulk(rows), float(np.median(linear_totals(rows))), float(gene_variances(rows).mean())
        )


def relative_error(prediction: Levels, truth: Levels) -> float:
    """The length of the error in the mean profile, over the length of the true one. Best at 0."""
    if not truth.mean.any():
        raise Undefined("the truth is zero everywhere")
    return float(np.linalg.norm(prediction.mean - truth.mean) / np.linalg.norm(truth.mean))


def mean_correlation(prediction: Levels, truth: Levels) -> float:
    """Pearson's correlation of the mean profiles. Best at 1."""
    for side, levels in (("truth", truth), ("prediction", prediction)):
        if np.ptp(levels.mean) == 0:
            raise Undefined(f"every gene of the {side} has the same mean")
    return float(np.corrcoef(prediction.mean, truth.mean)[0, 1])


def library_size_ratio(prediction: Levels, truth: Levels) -> float:
    """The predicted median library size over the true one. Best at 1."""
    if truth.library_size == 0:
        raise Undefined("most cells of the truth are empty")
    return prediction.library_size / truth.library_size


def variance_ratio(prediction: Levels, truth: Levels) -> float:
    """The predicted mean variance of a gene over the true one. Best at 1."""
    if truth.variance == 0:
        raise Undefined("all cells of the truth are the same")
    return prediction.variance / truth.variance
