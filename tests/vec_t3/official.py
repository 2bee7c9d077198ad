"""Answers from veckit itself. Run with veckit's interpreter: `python official.py JOBS.json`.

A job is {"mode": "whole" | "ranked" | "board", "prediction", "truth", "wt", "seed"}. One JSON list of
answers is printed, unrounded, with NaN as null.
"""

import json
import sys
from pathlib import Path

import anndata
import numpy as np
import score_h5ad
import veckit
from common import core_metrics as core
from common import shape_metrics as shape
from scipy import sparse

WEIGHTS = {"de_score": 30, "de_direction": 25, "severity_slope": 25, "mmd_u": 12, "variogram": 8}


def dense(path):
    values = anndata.read_h5ad(path).X
    return np.asarray(values.toarray() if sparse.issparse(values) else values, dtype=np.float32)


def five(prediction, truth, wt, seed):
    return {
        "de_score": core.de_score(prediction, truth, wt)["score"],
        "de_direction": core.de_direction(prediction, truth, wt),
        "severity_slope": core.severity_slope(prediction, truth, wt)[0],
        "mmd_u": core.mmd_unbiased(prediction, truth, seed=seed),
        "variogram": core.variogram_score(prediction, truth, seed=seed),
    }


def ranked(prediction, truth, wt, seed):
    return {"metrics": five(dense(prediction), dense(truth), dense(wt), seed)}


def board(prediction, truth, wt, seed):
    def tenth(cells):
        rng = np.random.default_rng(seed)
        return cells[np.sort(rng.choice(len(cells), round(0.1 * len(cells)), replace=False))]

    drawn, reference = tenth(dense(truth)), tenth(dense(wt))
    scored, spare = (drawn[half] for half in core.split_half(len(drawn), seed))
    metrics, floor, ceiling = (
        five(x, scored, reference, seed) for x in (dense(prediction), reference, spare)
    )
    skills = {}
    for name in WEIGHTS:
        values = [side[name] for side in (metrics, floor, ceiling)]
        values = np.abs(values) if name == "severity_slope" else values
        skills[name] = core.skill(*values, lower_is_better=not name.startswith("de_"))
    score = sum(weight * np.nan_to_num(skills[name]) for name, weight in WEIGHTS.items())
    return {"score": score, "metrics": metrics, "floor": floor, "ceiling": ceiling, "skills": skills}


def whole(prediction, truth, wt, seed):
    """The whole panel as released, and the frame's metrics again with every frame right-handed."""
    load, frame = score_h5ad._load_task_metrics, shape._canonicalise
    mirrored = []

    def load_unrounded(task):
        modules = load(task)
        modules[1].round = lambda value, digits: value
        return modules

    def right_handed(cloud):
        framed, radius = frame(cloud)
        mirrored.append(bool(np.linalg.det((cloud - cloud.mean(axis=0)).T @ framed) < 0))
        return (framed * [1, 1, -1] if mirrored[-1] else framed), radius

    clouds = [anndata.read_h5ad(path).obsm["spatial_3D"].astype(np.float32) for path in (prediction, truth)]
    score_h5ad._load_task_metrics = load_unrounded
    metrics = veckit.score("T3", prediction, truth, wt=wt, seed=seed)["metrics"]
    shape._canonicalise = right_handed
    distance, spread = shape.sliced_wasserstein(*clouds, seed=seed)
    dice = shape.occupancy_dice(*clouds, seed=seed)[0]
    score_h5ad._load_task_metrics, shape._canonicalise = load, frame
    mended = {"sliced_wasserstein": distance, "_sw_flip_spread": spread, "occupancy_dice": dice}
    return {"metrics": metrics, "left_handed": any(mirrored), "right_handed": mended}


if __name__ == "__main__":
    modes = {"board": board, "ranked": ranked, "whole": whole}
    answers = [modes[job.pop("mode")](**job) for job in json.loads(Path(sys.argv[1]).read_text())]
    print(json.dumps(json.loads(json.dumps(answers, default=float), parse_constant=lambda _: None)))
