"""Reproduce the figures of docs/predict.md.

    KNOCKON_DATA=DIR python benchmarks/predict_accuracy.py [--only NAME] [--seeds 101 102 ...]

DIR holds the real data sets and, under networks/, the tables that the page names.
"""

import argparse
import json
import os
import tempfile
import warnings
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from scipy.spatial import KDTree

import knockon as ko
from knockon.predict import GeneBlindWarning, explain
from knockon.simulate import Screen, write_embryos

FRESH_SEEDS = (101, 102, 103, 104, 105, 106)
SPATIAL = ("axes", "niche", "shape")


def show(title, table):
    print(f"\n{title}\n{table.round(3).to_string()}", flush=True)


def human(data):
    return [data / "networks" / f"{name}_human.csv.gz" for name in ("collectri", "omnipath_signalling")]


def papalexi(data):
    path = data / "papalexi_eccite_ko.h5ad"
    result = ko.backtest(screen=path, network=human(data))
    columns = ["score", "difference", "low", "high", "genes", "specific"]
    table = result.to_frame().set_index("entry")[columns]
    by_genes = ko.backtest(screen=path, network=human(data), parts=["genes"])
    sums = {row.entry: pd.DataFrame(row.per_knockout).T.sum() for row in by_genes.rows}
    table["genes, unweighted"] = [sums[entry].score / sums[entry].possible for entry in table.index]
    show("Papalexi, each gene held out (real)", table)

    cells = anndata.read_h5ad(path)
    blind = ko.Benchmark(cells, parts=["genes"]).score(cells).references["best gene-blind answer"]
    print(f"best gene-blind answer, chosen with the truth in hand: genes {blind:.3f}")
    show(
        "Its knockouts, by what the model earns",
        pd.DataFrame(by_genes["model"].per_knockout).T[["score", "possible"]],
    )

    shares = cells.X.toarray() / np.maximum(np.asarray(cells.X.sum(axis=1)), 1)
    labels, networks = cells.obs.target_gene.to_numpy(), [pd.read_csv(table) for table in human(data)]
    controls = shares[labels == "non-targeting"]
    spread = np.sqrt(controls.var(axis=0) + np.quantile(controls.var(axis=0), 0.25))
    covered = {}
    for gene in result.knockouts:
        told = explain(ko.predict(screen=cells[labels != gene], gene=gene, network=networks, cells=1))[gene]
        own = shares[labels == gene]
        error = (own.mean(axis=0) - controls.mean(axis=0)) / spread - told.genes.effect
        variance = told.genes.uncertainty**2 + own.var(axis=0) / len(own) / spread**2
        covered[gene] = (told.confidence, (error**2 <= 1.96**2 * variance).mean())
    coverage = pd.DataFrame(covered, index=["confidence", "covered"]).T.astype({"covered": float})
    print(f"\nwithin 1.96 uncertainties: {coverage.covered.mean():.3f}; least {coverage.covered.min():.3f}")
    print(coverage.groupby("confidence").covered.agg(["size", "mean"]).round(3))


def tal1(data):
    cells = anndata.read_h5ad(data / "tal1_chimera_e85.h5ad")
    cells = cells[:, [not gene.startswith(("Hba-", "Hbb-")) and gene != "Xist" for gene in cells.var_names]]
    labelled, mutant = cells[cells.obs.condition == "WT"], cells[cells.obs.condition != "WT"].copy()
    wt = anndata.AnnData(labelled.X.copy(), var=labelled.var[[]])
    benchmark, rows = ko.Benchmark(mutant, labelled), {}
    for seed in range(5):
        prediction = ko.predict(wt, gene="Tal1", network=data / "networks/collectri_mouse.csv.gz", seed=seed)
        result = benchmark.score(prediction)
        states = result.to_frame("states")
        blood = states[states.state.str.startswith("Blood")][["wild_type", "predicted", "observed"]].sum()
        rows[seed] = {"score": result.score, "genes": result.metrics["genes"], **blood.add_prefix("blood, ")}
    show("Tal1 from unlabelled wild-type cells, by seed (real)", pd.DataFrame(rows).T)


def mab21l2(data):
    wt = data / "vec/sample_wt.h5ad"
    benchmark, rows = ko.Benchmark(data / "vec/sample_mab21l2_ko.h5ad", wt), {}
    for method in ("model", "no-change"):
        for seed in range(3):
            result = benchmark.score(ko.predict(wt, gene="Mab21l2", method=method, seed=seed))
            rows[method, seed] = {"score": result.score, "genes": result.metrics["genes"]}
            rows[method, seed] |= dict(zip(("low", "high"), result.interval, strict=True))
    show("Mab21l2 from wild type alone, by seed (real, 150 cells a side)", pd.DataFrame(rows).T)


def arc(data):
    result = ko.backtest(screen=data / "arc_vcc_h1_subset.h5ad", network=human(data), ablations=False)
    show("Arc H1 subset, each gene held out (real)", result.to_frame().iloc[:, :7])


def _texture(cells):
    """Genes detected for each cell, and the median distance to the nearest of 7,000 cells."""
    chosen = np.random.default_rng(0).permutation(cells.n_obs)[:7000]
    positions = cells.obsm["spatial_3D"][chosen]
    return (cells.X[chosen] > 0).sum() / 7000, np.median(KDTree(positions).query(positions, [2])[0])


def _one_species(folder, seed):
    write_embryos(folder, seed=seed)
    found = json.loads((folder / "manifest.json").read_text())["knockouts"]

    def knockout(role, replicates=2):
        item = found[role]
        files = [folder / name for name in item["files"][:replicates]]
        return ko.Knockout(
            files, gene=item["gene"], wt=folder / item["wt"], stage=item["stage"], lineage=item["lineage"]
        )

    train, wt = knockout("train", 1), folder / found["null"]["wt"]
    known = {"network": folder / "network.csv", "earlier": {8.25: folder / "wt_8.25.h5ad"}}
    scores, extras = [], {}
    for role in ("validation", "test", "null"):
        held = knockout(role)
        prediction = ko.predict(
            wt, gene=held.gene, lineage=held.lineage, stage=held.stage, train=train, **known
        )
        extras[f"size of effect, {role}"] = np.linalg.norm(explain(prediction)[held.gene].genes.effect)
        if role == "null":
            continue
        for protocol in ("effect", "vec-t3"):
            result = ko.backtest(
                [train, held], gene=held.gene, protocol=protocol, ablations=protocol == "effect", **known
            )
            scores += [(role, protocol, row.entry, seed, row.score) for row in result.rows]
        unmoved = prediction.copy()
        unmoved.obsm["spatial_3D"] = prediction.obsm["wild_type_3D"]
        benchmark = ko.Benchmark(held.mutant, wt, parts=SPATIAL, details=False)
        for entry, cells in (("model", prediction), ("without form", unmoved), ("no-change", wt)):
            scores.append((role, "spatial parts", entry, seed, benchmark.score(cells).score))
        ratios = np.divide(_texture(prediction), _texture(anndata.read_h5ad(wt)))
        extras |= {
            f"genes a cell over wild type's, {role}": ratios[0],
            f"spacing over wild type's, {role}": ratios[1],
        }
    return scores, extras


def embryos(seeds):
    scores, extras = [], {}
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            rows, extras[seed] = _one_species(Path(folder), seed)
        scores += rows
    table = pd.DataFrame(scores, columns=["knockout", "protocol", "entry", "seed", "score"])
    for (role, protocol), part in table.groupby(["knockout", "protocol"], sort=False):
        wide = part.pivot_table("score", "entry", "seed", sort=False)
        summary = {"mean": wide.mean(axis=1), "model wins": (wide.loc["model"] > wide).sum(axis=1)}
        show(f"The {role} knockout, {protocol}, by seed (simulated)", wide.assign(**summary))
    show("Effects and texture, by seed (simulated)", pd.DataFrame(extras))


def screen(seeds):
    simulated = Screen(n_genes=2000, n_targets=100, seed=seeds[0])
    cells = simulated.draw(cells=100, controls=2000)
    result = ko.backtest(screen=cells, network=simulated.network(), folds=10, ablations=False, details=False)
    show("A screen of 100 perturbations in 10 folds (simulated)", result.to_frame().iloc[:, :7])


def main():
    real, simulated = (papalexi, tal1, mab21l2, arc), (embryos, screen)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[study.__name__ for study in (*real, *simulated)])
    parser.add_argument("--seeds", nargs="+", type=int, default=FRESH_SEEDS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", GeneBlindWarning)
    for study in (*real, *simulated):
        if arguments.only and study.__name__ not in arguments.only:
            continue
        if study in simulated:
            study(arguments.seeds)
        elif data := os.environ.get("KNOCKON_DATA"):
            study(Path(data))
        else:
            print(f"{study.__name__}: skipped, as KNOCKON_DATA does not name the folder of real data")


if __name__ == "__main__":
    main()
