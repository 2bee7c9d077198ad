import io
import tarfile

import anndata
import numpy as np
import pandas as pd
import zstandard

from knockon.data.h5ad import write_h5ad


def counts(cells=60, genes=40, seed=0):
    rng = np.random.default_rng(seed)
    rates = np.random.default_rng(99).lognormal(0, 1, genes) * rng.lognormal(0, 0.3, (cells, 1))
    return rng.poisson(rates).astype(np.float32)


def logs(values, total=1e4):
    return np.log1p(total * values / np.maximum(values.sum(axis=1, keepdims=True), 1)).astype(np.float32)


def annotated(values, *, positions=False, **obs):
    cells, genes = values.shape
    data = anndata.AnnData(
        values,
        obs=pd.DataFrame(obs, index=[f"cell{at}" for at in range(cells)]),
        var=pd.DataFrame(index=[f"Gene{at}" for at in range(genes)]),
    )
    if positions:
        data.obsm["spatial_3D"] = np.random.default_rng(cells).normal(size=(cells, 3)) * [90, 50, 20]
    return data


def saved(path, data, **options):
    write_h5ad(path, data, **options)
    return path


def archived(path, h5ad, *, member="pred.h5ad.zst", extra=()):
    with tarfile.open(path, "w") as tar:
        for name, content in [*extra, (member, zstandard.compress(h5ad.read_bytes()))]:
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return path
