"""A toy tissue and a toy screen with planted answers, made without the simulator."""

import anndata
import numpy as np
import pandas as pd

GENES = [f"G{number}" for number in range(60)]
TYPES = ["heart", "gut", "brain", "skin", "blood", "somite", "limb", "eye"]
MASTER, TARGET, REPRESSED, HOUSEKEEPER, SILENT, CLOCK = "G0", "G40", "G41", "G50", "G59", "G58"
NETWORK = pd.DataFrame(
    [(MASTER, TARGET, 1), (MASTER, REPRESSED, -1), *(("Hidden", gene, 1) for gene in GENES[1:5])],
    columns=["source", "target", "weight"],
)
CENTRES = 100 * np.array([[x, y, z] for x in (0, 1) for y in (0, 1.3) for z in (0, 1.7)])


def rates():
    """Type k has genes 5k to 5k + 4 as markers."""
    table = np.full((len(TYPES), len(GENES)), 0.02)
    table[:, 40:] = 3
    for kind in range(len(TYPES)):
        table[kind, 5 * kind : 5 * kind + 5] = 12
    table[:, GENES.index(SILENT)] = 0.005
    return table


def tissue(n_cells=2400, *, seed=0, table=None, sizes=None, depth=1.0, centres=CENTRES):
    """Each type fills a cube of its own, and the cubes touch."""
    rng, table = np.random.default_rng(seed), rates() if table is None else table
    kinds = rng.choice(len(table), n_cells, p=None if sizes is None else np.divide(sizes, sum(sizes)))
    counts = rng.poisson(table[kinds] * depth * rng.lognormal(0, 0.3, (n_cells, 1))).astype(np.float32)
    obs = pd.DataFrame(
        {"celltype": np.array([*TYPES, "foreign"])[kinds]}, index=np.arange(n_cells).astype(str)
    )
    positions = centres[kinds % len(centres)] + rng.uniform(-50, 50, (n_cells, 3)) * [1, 1.3, 1.7]
    return anndata.AnnData(counts, obs, pd.DataFrame(index=GENES), obsm={"spatial_3D": positions})


def counts(cells):
    values = cells.layers.get("counts", cells.X)
    return pd.DataFrame(values.toarray() if hasattr(values, "toarray") else values, columns=cells.var_names)


def shares(cells):
    values = counts(cells)
    return values.div(values.sum(axis=1), axis=0)


def types(cells):
    """Each cell's type, read from its markers."""
    return np.array(TYPES)[counts(cells)[GENES[:40]].to_numpy().reshape(-1, 8, 5).sum(axis=2).argmax(axis=1)]


FAMILY = ["A1", "A2", "A3", "A4"]
LONERS = ["B1", "B2", "B3", "B4"]
FAMILY_NETWORK = pd.DataFrame(
    [(gene, "Hub") for gene in FAMILY] + [(gene, f"Own{gene}") for gene in LONERS],
    columns=["source", "target"],
)


def screen(*, seed=0, cells=150, context=None):
    """Losing a gene of the family halves G0 to G9. The loners do nothing."""
    rng = np.random.default_rng(seed)
    labels = np.repeat([*FAMILY, *LONERS, *["non-targeting"] * 4], cells)
    means = np.full((len(labels), len(GENES)), 4.0)
    means[np.isin(labels, FAMILY), :10] = 2
    obs = pd.DataFrame({"target_gene": labels}, index=[f"{context}{at}" for at in range(len(labels))])
    obs = obs if context is None else obs.assign(context=context)
    return anndata.AnnData(rng.poisson(means).astype(np.float32), obs, pd.DataFrame(index=GENES))
