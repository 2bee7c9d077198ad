"""The inputs on which the official scorers were run.

They come from NumPy's frozen `RandomState` stream, so that they stay the same in every version.
"""

from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse

CONTROL = "non-targeting"
LABEL = "target_gene"
REAL_FILES = {"arc": "arc_vcc_h1_subset.h5ad", "papalexi": "papalexi_eccite_ko.h5ad"}
# In an order that is not the sorted one, with a label that names no gene and holds a slash.
TARGETS = ["G3", "G20", "G100", "G7", "G55", "G41", "G12", "pair/1"]


def screen(values, labels, genes, order=None):
    obs = pd.DataFrame(
        {LABEL: pd.Categorical(labels, categories=order)},
        index=[f"cell{row}" for row in range(len(labels))],
    )
    return ad.AnnData(sparse.csr_matrix(values, dtype=np.float32), obs=obs, var=pd.DataFrame(index=genes))


def labels_of(data):
    return data.obs[LABEL].to_numpy().astype(str)


def with_values(data, values):
    return ad.AnnData(sparse.csr_matrix(values, dtype=np.float32), obs=data.obs.copy(), var=data.var[[]])


def simulate(seed, *, skill=1.0, depth=3000, cells=60, controls=200, n_genes=240, world=0):
    """Counts of a screen. `skill` is the share of the true effects in it; `world` picks the cell line."""
    fixed = np.random.RandomState(1000 + world)
    genes = [f"G{gene}" for gene in range(n_genes)]
    level = fixed.normal(0, 1.6, n_genes)
    level[-12:] -= 9
    level[-1] = -np.inf
    effects = fixed.normal(0, 0.9, (len(TARGETS), n_genes)) * (fixed.rand(len(TARGETS), n_genes) < 0.3)
    effects += fixed.normal(0, 0.3, n_genes) * (fixed.rand(n_genes) < 0.2)
    effects *= np.array([1, 1, 0.8, 0.6, 0.5, 0.3, 0.0, 1])[:, None]

    random = np.random.RandomState(seed)
    effects = skill * effects + (1 - skill) * random.normal(0, 0.35, effects.shape)
    for row, target in enumerate(TARGETS):
        if target in genes:
            effects[row, genes.index(target)] = -2
    sizes = [cells + 3 * row for row in range(len(TARGETS))] + [controls]
    group = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    rates = np.exp(level + np.vstack([effects, np.zeros(n_genes)]))
    rates = (rates / rates.sum(axis=1, keepdims=True))[group]
    rates *= depth * random.lognormal(0, 0.3, (len(group), 1)) * random.gamma(8, 1 / 8, rates.shape)
    labels = np.array([*TARGETS, CONTROL])[group]
    return screen(random.poisson(rates), labels, genes, order=[*TARGETS[:3], CONTROL, *TARGETS[3:]])


def logs(data):
    counts = data.X.toarray().astype(np.float64)
    return with_values(data, np.log1p(1e4 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)))


def in_float64(data, *, log):
    """Dense float64, in which logs of equal shares need not tie."""
    counts = data.X.toarray().astype(np.float64)
    values = np.log1p(counts * (1e4 / counts.sum(axis=1, keepdims=True))) if log else counts
    return ad.AnnData(values, obs=data.obs.copy(), var=data.var[[]])


def group_means(data):
    """Each cell replaced by the mean of its group."""
    values, labels = data.X.toarray().astype(np.float64), labels_of(data)
    for label in set(labels):
        values[labels == label] = values[labels == label].mean(axis=0)
    return values


def constant_cells(data):
    """Identical cells in each perturbation, beside controls that are left alone."""
    is_control = (labels_of(data) == CONTROL)[:, None]
    return np.where(is_control, data.X.toarray(), group_means(data))


def invented_controls(data):
    """Tripled effects around controls that are 7 everywhere."""
    means = group_means(data)
    effects = means - means[labels_of(data) == CONTROL][0]
    return with_values(data, np.clip(7 + 3 * effects, 0, 14))


def with_empty_cells(data):
    values = data.X.toarray()
    values[::7] = 0
    return with_values(data, values)


def halves(data):
    """Two random halves of a screen, as truth and prediction."""
    first = np.random.RandomState(0).rand(data.n_obs) < 0.5
    data = ad.AnnData(data.X, obs=data.obs[[LABEL]], var=data.var[[]])
    return data[first].copy(), data[~first].copy()


def _model(**options):
    return simulate(2, **{"skill": 0.1, "depth": 2400, "cells": 50} | options)


def _real(name, folder):
    return halves(ad.read_h5ad(Path(folder) / REAL_FILES[name]))


def _arc_whole(folder):
    """The whole Arc file, and as its prediction the same cells at 60% of their depth."""
    data = ad.read_h5ad(Path(folder) / REAL_FILES["arc"])
    data = ad.AnnData(data.X, obs=data.obs[[LABEL]], var=data.var[[]])
    return data, with_values(data, np.random.RandomState(0).binomial(data.X.toarray(), 0.6))


# name -> function of the real-data folder, giving (truth, prediction)
COUNT_CASES = {
    "counts": lambda _: (simulate(1), _model()),
    "shallow": lambda _: (simulate(1, depth=500, cells=150, controls=400), _model(depth=400, cells=120)),
    "empty-cells": lambda _: (with_empty_cells(simulate(1)), with_empty_cells(_model())),
    "few-cells": lambda _: (simulate(1), _model(cells=1)),
    "constant-counts": lambda _: (simulate(1), with_values(_model(), constant_cells(_model()).round())),
    "second-context": lambda _: (simulate(3, world=1), _model(world=1, skill=0.6)),
    "arc": lambda folder: _real("arc", folder),
    "arc-whole": _arc_whole,
    "papalexi": lambda folder: _real("papalexi", folder),
}
LOG_CASES = {
    "logs": lambda _: (logs(simulate(1)), logs(_model())),
    "logs-against-counts": lambda _: (simulate(1), logs(_model())),
    "few-cells-logs": lambda _: (logs(simulate(1)), logs(_model(cells=1))),
    "constant-logs": lambda _: (logs(simulate(1)), with_values(_model(), constant_cells(logs(_model())))),
    "invented-controls": lambda _: (logs(simulate(1)), invented_controls(logs(_model()))),
    "float64": lambda _: (in_float64(simulate(1), log=False), in_float64(_model(), log=True)),
    "arc-logs": lambda folder: tuple(map(logs, _real("arc", folder))),
    "papalexi-logs": lambda folder: tuple(map(logs, _real("papalexi", folder))),
}
CASES = COUNT_CASES | LOG_CASES


def is_real(case):
    return case.startswith(tuple(REAL_FILES))


def training_screen():
    """Other perturbations of the same cell line, from which a 2025 baseline is built."""
    data = simulate(5, skill=0.3, depth=2800)
    data.obs[LABEL] = data.obs[LABEL].cat.rename_categories(
        {target: f"G{200 + row}" for row, target in enumerate(TARGETS)}
    )
    return data
