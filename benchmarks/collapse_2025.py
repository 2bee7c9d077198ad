"""Why nobody could win MAE in 2025: a replicate's error beside the baseline's, by decile of expression.

    python benchmarks/collapse_2025.py SCREEN.h5ad

The screen holds raw counts, labelled in `target_gene`. Each group is split at random into a truth and a
replicate. The baseline is the mean of the replicate's groups, so it knows nothing of any one perturbation.
"""

import argparse

import anndata
import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

CONTROL = "non-targeting"


def mean_logs(screen, seed):
    """For each half, the mean log of each group under the 2025 rule."""
    counts = csr_matrix(screen.X, dtype=np.float32)
    totals = np.asarray(counts.sum(axis=1)).ravel()
    logs = counts.multiply((np.median(totals) / np.maximum(totals, 1))[:, None]).tocsr().log1p()
    rng, halves = np.random.default_rng(seed), ({}, {})
    for label, rows in screen.obs.groupby("target_gene", observed=True).indices.items():
        for half, own in zip(halves, np.array_split(rng.permutation(rows), 2), strict=True):
            half[label] = np.asarray(logs[own].mean(axis=0)).ravel()
    return [pd.DataFrame(half) for half in halves]


def errors_by_decile(screen, seed=0):
    truth, replicate = mean_logs(screen, seed)
    level, baseline = truth.pop(CONTROL), replicate.mean(axis=1)
    errors = pd.DataFrame(
        {
            "mean log": level,
            "replicate": (replicate.drop(columns=CONTROL) - truth).abs().mean(axis=1),
            "baseline": truth.sub(baseline, axis=0).abs().mean(axis=1),
        }
    )
    deciles = pd.qcut(level.rank(method="first"), 10, labels=range(1, 11)).rename("decile")
    table = errors.groupby(deciles, observed=True).mean()
    table = pd.concat([table, errors.mean().to_frame("all").T])
    return table.assign(ratio=table["replicate"] / table["baseline"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("screen")
    print(errors_by_decile(anndata.read_h5ad(parser.parse_args().screen)).round(4).to_string())
