"""Audit `effect` over many seeds, on simulated embryos and screens and on three measured data sets.

    python benchmarks/audit_seeds.py [--seeds 20] [--first 0] [--chains 24] [--only NAME ...]

The measured data is read from $KNOCKON_DATA, and is left out where that is unset. Moffitt and Lohoff hold
only wild types, so an effect is planted in half of their cells. Exits with 1 if any audit finds a hole.
"""

import argparse
import os
import sys
import time
from collections import Counter
from functools import cache
from pathlib import Path

import anndata
import numpy as np

import knockon as ko
from knockon.simulate import Screen, Species


def embryos(seed, *, cells=10_000, genes=200):
    """A mutant at 60% of the wild type's depth and from another run, with two wild-type animals."""
    species = Species(seed=seed, n_genes=genes)
    mutation = species.ladder[("validation", "test", "train")[seed % 3]]
    mutant = species.embryo(mutation.stage, mutation, animal=2, run=1, depth=80)
    wild_types = [species.embryo(mutation.stage, animal=animal, depth=130) for animal in (0, 1)]
    return mutant.draw(cells).to_cells(), [one.draw(cells).to_cells() for one in wild_types]


def screens(seed, *, cells=300, genes=500, targets=12):
    return Screen(n_genes=genes, n_targets=targets, seed=seed).draw(cells=cells, controls=5 * cells), None


@cache
def measured(name):
    return anndata.read_h5ad(Path(os.environ["KNOCKON_DATA"]) / f"{name}.h5ad")


def planted(wild_type, rng):
    """A mutant at 70% depth: a common cell type is mostly lost, and genes fall in half of the types."""
    types = wild_type.obs["celltype"]
    lost = rng.choice(types.value_counts().index[:4])
    mutant = wild_type[(types != lost).to_numpy() | (rng.random(len(types)) < 0.3)].copy()
    by_size = types.value_counts().index
    hit = mutant.obs["celltype"].isin(by_size[rng.integers(2) :: 2]).to_numpy()
    left = np.where(rng.random(mutant.n_vars) < 0.2, rng.uniform(0.1, 0.6, mutant.n_vars), 1)
    counts = mutant.X.tocoo()
    kept = 0.7 * np.where(hit[counts.row], left[counts.col], 1)
    counts.data = rng.binomial(np.rint(counts.data).astype(int), kept).astype(np.float32)
    mutant.X = counts.tocsr()
    return mutant


def halves(data, rng):
    first = rng.random(data.n_obs) < 0.5
    return data[first].copy(), data[~first].copy()


def papalexi(seed):
    return measured("papalexi_eccite_ko"), None


def moffitt(seed):
    """Either animal is split into mutant and wild type, and the other one is the second wild type."""
    data, rng = measured("moffitt_merfish_hypothalamus"), np.random.default_rng(seed)
    own = (data.obs["replicate"] == ("animal1", "animal7")[seed % 2]).to_numpy()
    mutant, wild_type = halves(data[own], rng)
    return planted(mutant, rng), [wild_type, data[~own].copy()]


def lohoff(seed):
    rng = np.random.default_rng(seed)
    mutant, wild_type = halves(measured("lohoff_seqfish_e85"), rng)
    return planted(mutant, rng), wild_type


SIMULATED = {"embryos": embryos, "screens": screens}
MEASURED = {"papalexi": papalexi, "moffitt": moffitt, "lohoff": lohoff}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--chains", type=int, default=24)
    parser.add_argument("--only", nargs="+", choices=[*SIMULATED, *MEASURED])
    arguments = parser.parse_args()
    if not os.environ.get("KNOCKON_DATA"):
        print("KNOCKON_DATA is not set, so the measured data is left out.")
    failed = False
    for name, make in (SIMULATED | (MEASURED if os.environ.get("KNOCKON_DATA") else {})).items():
        if name not in (arguments.only or [name]):
            continue
        start, totals = time.process_time(), Counter()
        for seed in range(arguments.first, arguments.first + arguments.seeds):
            try:
                audit = ko.audit(*make(seed), chains=arguments.chains, seed=seed)
            except ko.InputError as error:
                print(f"  {name}, seed {seed}: not audited. {error}", flush=True)
                continue
            totals.update(audits=1, holes=len(audit.holes), earned=len(audit.benign), **audit.sample)
            for hole in audit.holes:
                print(f"  {name}, seed {seed}: {hole.summary} {hole.recipe}", flush=True)
        failed |= bool(totals["holes"]) or not totals["audits"]
        print(
            f"{name}: {totals['holes']} holes in {totals['audits']} audits; {totals['scorings']:,} scorings, "
            f"{totals['earned']} earned gains, {totals['scored cells'] // max(totals['audits'], 1):,} scored "
            f"cells an audit, {time.process_time() - start:.0f} s of CPU",
            flush=True,
        )
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
