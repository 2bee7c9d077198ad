"""Cell-type composition, read from expression by a classifier that was trained on the truth."""

from typing import Any

import numpy as np

from knockon.kernels.sparse import Rows
from knockon.metrics.levels import gene_variances
from knockon.metrics.profiles import draw
from knockon.metrics.undefined import Undefined

_MOST_TRAINING_CELLS = 60_000


class CompositionProbe:
    """A logistic regression from expression to the truth's cell types.

    The model, penalty and stopping rule are those of scikit-learn's `LogisticRegression(max_iter=300)` on
    genes scaled to unit variance. It is fitted on the sparse values alone.
    """

    def __init__(self, truth: Rows, cell_types: np.ndarray) -> None:
        codes = np.unique(cell_types, return_inverse=True)[1]
        counts = np.bincount(codes)
        if len(codes) > _MOST_TRAINING_CELLS:
            chosen = np.sort(draw(np.random.default_rng(0), len(codes), most=_MOST_TRAINING_CELLS))
            truth = truth.take(chosen)
            seen, codes = np.unique(codes[chosen], return_inverse=True)
            counts = counts[seen]
        if len(counts) < 2:
            raise Undefined("the truth has only one cell type")
        self._counts = counts
        self._weights, self._intercepts = _fit(truth, codes, len(counts))

    def divergence(self, prediction: Rows) -> float:
        """The Jensen-Shannon divergence, in bits, of the predicted from the true composition. Best at 0."""
        probabilities = _probabilities(prediction.to_scipy(), self._weights, self._intercepts)
        shares = np.array([probabilities.mean(axis=1, dtype=np.float64), self._counts]) + 1e-6
        shares /= shares.sum(axis=1, keepdims=True)
        return float((shares * np.log2(shares / shares.mean(axis=0))).sum() / 2)


def _probabilities(matrix: Any, weights: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
    """Types x cells."""
    values = np.ascontiguousarray((matrix @ weights.astype(np.float32)).T)
    values += intercepts.astype(np.float32)[:, None]
    values -= values.max(axis=0)
    np.exp(values.clip(-60, out=values), out=values)
    values /= values.sum(axis=0)
    return values


def _fit(rows: Rows, codes: np.ndarray, n_types: int) -> tuple[np.ndarray, np.ndarray]:
    """Weights (genes x types, for unscaled genes) and intercepts."""
    from scipy.optimize import minimize

    matrix, n_cells, n_genes = rows.to_scipy(), rows.n_cells, rows.n_genes
    variances = gene_variances(rows)
    spread = np.sqrt(np.where(variances > 0, variances, 1.0))[:, None]
    # Of two types, the first is the reference and keeps weights of zero.
    fixed = int(n_types == 2)
    labelled = (codes, np.arange(n_cells))

    def unpack(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        table = np.pad(flat.reshape(n_genes + 1, -1), ((0, 0), (fixed, 0)))
        return table[:-1], table[-1]

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights, intercepts = unpack(flat)
        errors = _probabilities(matrix, weights / spread, intercepts)
        loss = np.square(weights).sum() / 2 - np.log(errors[labelled]).sum(dtype=np.float64)
        errors[labelled] -= 1
        gradient = np.vstack([matrix.T @ errors.T / spread + weights, errors.sum(axis=1)])
        return loss / n_cells, gradient[:, fixed:].ravel() / n_cells

    start = np.zeros((n_genes + 1) * (n_types - fixed))
    options = {"maxiter": 300, "maxls": 50, "gtol": 1e-4, "ftol": 64 * np.finfo(float).eps}
    weights, intercepts = unpack(
        minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options).x
    )
    return weights / spread, intercepts
