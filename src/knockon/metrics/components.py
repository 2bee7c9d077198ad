"""Principal components as scikit-learn's `PCA(random_state=0)` finds them, without importing it.

For middling sizes scikit-learn approximates the components by seeded power iterations, and metrics computed
in that space depend on the approximation. The subspace that those iterations reach depends only on the
random start and on the scatter matrix of the genes, so it is found here without a dense copy of the cells.
"""

from typing import Any, NamedTuple

import numpy as np

from knockon.metrics.profiles import Profiles

_OVERSAMPLING = 10
_MOST_GENES_FOR_SCATTER = 1000


class Components(NamedTuple):
    """A centre (genes) and orthonormal axes (genes x components), in float32."""

    centre: np.ndarray
    axes: np.ndarray

    def project(self, dense: np.ndarray) -> np.ndarray:
        """The coordinates of dense profiles."""
        return dense @ self.axes - self.centre @ self.axes


class _Scatter:
    """The genes' centred scatter matrix: held for a panel, applied block by block for a transcriptome."""

    def __init__(self, profiles: Profiles) -> None:
        self._profiles = profiles
        n_genes = profiles.n_genes
        matrix = np.zeros((n_genes, n_genes)) if n_genes <= _MOST_GENES_FOR_SCATTER else None
        sums = np.zeros(n_genes)
        running_sums = np.zeros(n_genes, np.float32)
        origin: Any = None
        for block in profiles.blocks():
            running_sums = np.vstack([running_sums, block]).sum(axis=0)
            # Measuring from a point near the centre keeps float32 products from cancelling.
            origin = block.mean(axis=0) if origin is None else origin
            block -= origin
            sums += np.ones(len(block), np.float32) @ block
            if matrix is not None:
                matrix += block.T @ block
        offset = sums / profiles.n_cells
        self.exact_centre = offset + origin
        self.centre = running_sums / np.float32(profiles.n_cells)
        self.matrix = None if matrix is None else matrix - np.outer(sums, offset)

    def times(self, vectors: np.ndarray) -> np.ndarray:
        if self.matrix is not None:
            return self.matrix @ vectors
        product = np.zeros_like(vectors)
        single = vectors.astype(np.float32)
        for block in self._profiles.blocks():
            block -= self.centre
            product += block.T @ (block @ single)
        return product


def principal_components(profiles: Profiles, *, n_components: int) -> Components:
    """The leading components, up to sign, by the solver that scikit-learn picks for this shape."""
    n_cells, n_genes = profiles.n_cells, profiles.n_genes
    n_components = min(n_components, n_genes)
    scatter = _Scatter(profiles)
    if scatter.matrix is not None and n_cells >= 10 * n_genes:
        # Here scikit-learn centres the finished products, with its float32 mean. On whole embryos that
        # mean's rounding turns the last components enough to reach a metric's fifth decimal.
        exact, rounded = scatter.exact_centre, scatter.centre.astype(np.float64)
        rounding = n_cells * (np.outer(exact, exact) - np.outer(rounded, rounded))
        axes = _leading_eigenvectors(scatter.matrix + rounding)
    elif max(n_cells, n_genes) > 500 and n_components < 0.8 * min(n_cells, n_genes):
        axes = _randomised_axes(profiles, scatter, n_components)
    elif n_cells < n_genes:
        centred = profiles.dense(np.arange(n_cells)) - scatter.centre
        axes = np.linalg.svd(centred, full_matrices=False).Vh.T
    else:
        axes = _leading_eigenvectors(scatter.times(np.eye(n_genes)))
    return Components(scatter.centre, np.ascontiguousarray(axes[:, :n_components], dtype=np.float32))


def _leading_eigenvectors(symmetric: np.ndarray) -> np.ndarray:
    return np.linalg.eigh(symmetric).eigenvectors[:, ::-1]


def _randomised_axes(profiles: Profiles, scatter: _Scatter, n_components: int) -> np.ndarray:
    n_cells, n_genes = profiles.n_cells, profiles.n_genes
    shorter = min(n_cells, n_genes)
    basis = np.random.RandomState(0).normal(size=(shorter, n_components + _OVERSAMPLING))
    wide = n_cells < n_genes
    if wide:
        basis = (profiles.dense(np.arange(n_cells)) - scatter.centre).T @ basis.astype(np.float32)
    for _ in range(7 if n_components < 0.1 * shorter else 4):
        basis = np.linalg.qr(scatter.times(basis.astype(np.float64))).Q
    image = scatter.times(basis)
    variances, turn = np.linalg.eigh(basis.T @ image)
    if wide:
        return basis @ turn[:, ::-1]
    # With more cells than genes the last step is taken among the cells, which whitens the basis.
    varying = variances > variances[-1] * 1e-12
    whitened = image @ turn * np.where(varying, np.abs(variances).clip(1e-300) ** -0.5, 0.0)
    return np.linalg.svd(whitened, full_matrices=False).U
