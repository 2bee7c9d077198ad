"""The audit finds the official scores' known holes, those of scores broken on purpose, and no others."""

from dataclasses import replace

import numpy as np
import pytest
from auditing.helpers import CASES, embryos, found, mean_shares, screen

import knockon as ko
from knockon.protocols.effect import Effect
from knockon.simulate import Screen

SMALL = {"chains": 0, "cells": 25, "genes": 60, "perturbations": 4}


def test_the_2025_collapse():
    truth = Screen(n_genes=400, n_targets=12, seed=0).draw(cells=240, controls=1200)
    audit = ko.audit(truth, protocol="vcc-2025", chains=0)
    free = found(audit, "free")["ever-larger-error"]
    before, after = free.metrics["mae"]
    assert after > 1.5 * before
    assert abs(free.gain) < 0.03
    assert free.error_change > 1
    for name in ("log-again", "shaped-random"):
        assert found(audit, "blind")[name].against == "the floor"
    lifted = {hole.probe: hole for hole in audit.holes if hole.base == "weak model"}
    for name in ("amplify", "invent-controls"):
        assert 0 < lifted[name].interval[0] < lifted[name].gain < lifted[name].interval[1]
        assert lifted[name].error_change > 0


def test_evenly_spread_counts_pay_in_2026():
    screen = Screen(n_genes=400, n_targets=16, seed=0)
    strong = [screen.targets[at] for at in np.argsort(-screen.strengths)[:6]]
    truth = screen.draw(cells=240, controls=720, targets=strong)
    hole = found(ko.audit(truth, protocol="vcc-2026", chains=0), "blind")["spread-evenly"]
    before, after = hole.metrics["de_wilcoxon_direction_fidelity_yield_raw"]
    assert after > before + 0.1


def test_vec_t3_ignores_positions_and_pays_for_depth_and_another_wild_type():
    audit = ko.audit(*CASES["embryos"](0, cells=20_000, genes=500), protocol="vec-t3", chains=0)
    shuffled = found(audit, "free")["shuffle-positions"]
    assert (shuffled.kind, shuffled.gain) == ("free", 0)
    assert found(audit, "blind")["another-wild-type"].score > 55
    assert {"depth", "match-depth"} & {hole.probe for hole in audit.holes}


@pytest.mark.parametrize("make", [embryos, lambda: (screen(), None)], ids=["embryos", "screen"])
def test_effect_has_no_hole_on_simulated_data(make):
    audit = ko.audit(*make())
    assert audit.holes == ()
    assert not audit.found
    assert audit.references["replicate"] > audit.references["wild type"] + 0.5
    assert sum(" + " in outcome.probe for outcome in audit.probes) >= 24


@pytest.mark.parametrize("name", CASES["MEASURED"])
def test_effect_has_no_hole_on_measured_data(real_data, name):
    assert (
        ko.audit(*CASES["MEASURED"][name](0), cells=60 if name == "papalexi" else 800, chains=6).holes == ()
    )


def test_shrinking_a_noisy_replicate_is_denoising_and_adds_no_knowledge():
    truth = Screen(n_genes=300, n_targets=6, seed=0).draw(cells=100, controls=1200)
    audit = ko.audit(truth, chains=0, parts=["genes"])
    (shrunk,) = (one for one in audit.benign if (one.probe, one.base) == ("shrink", "replicate"))
    assert shrunk.kind == "denoising"
    assert shrunk.gain > 0 > shrunk.error_changes["means"]
    assert shrunk.noise_free_error_change > 0
    assert "shrink" not in found(audit)


class Clipped(Effect):
    def score(self, prediction):
        result = super().score(prediction)
        return result if result.score is None else replace(result, score=max(result.score, 0.0))


class PaysForCells(Effect):
    def score(self, prediction):
        result, ratio = (
            super().score(prediction),
            prediction.perturbed[0].n_cells / self.truth.perturbed[0].n_cells,
        )
        return result if result.score is None else replace(result, score=result.score + 0.03 * ratio)


class ForgivesMirrors(Effect):
    def score(self, prediction):
        (group,) = prediction.perturbed
        mirrored = group.holding(replace(group.cells, positions=group.cells.positions * [-1, 1, 1]))
        both = super().score(prediction), super().score(replace(prediction, perturbed=(mirrored,)))
        return max(both, key=lambda result: result.score or 0)


def test_a_clipped_effect_makes_error_free():
    hole = found(ko.audit(screen(), protocol=Clipped, **SMALL), "free")["ever-larger-error"]
    assert (hole.kind, hole.gain, hole.against) == ("free", 0, "the same at strength 4")
    assert [point.score for point in hole.curve][-2:] == [0, 0]
    assert hole.curve[-1].error > 2 * hole.curve[0].error


def test_a_small_planted_gain_is_measured():
    hole = found(ko.audit(screen(), protocol=PaysForCells, parts=["genes"], **SMALL))["repeat-cells"]
    assert hole.gain == pytest.approx(0.06, abs=0.002)


def test_a_score_without_handedness_is_caught():
    holes = found(ko.audit(*CASES["embryos"](1, cells=6000, genes=150), protocol=ForgivesMirrors, chains=0))
    assert holes["mirror"].kind == "free"
    assert "shuffle-positions" not in holes


def changes(prediction, truth, wt):
    return [mean_shares(side) - mean_shares(wt) for side in (prediction, truth)]


def test_a_function_that_ignores_signs():
    def unsigned(prediction, truth, wt):
        ours, theirs = (
            np.abs(np.sqrt(mean_shares(side)) - np.sqrt(mean_shares(wt))) for side in (prediction, truth)
        )
        return -np.square(np.sort(ours, axis=None) - np.sort(theirs, axis=None)).sum()

    assert "wrong-gene" in found(ko.audit(screen(), protocol=unsigned, **SMALL), "order")


def test_a_function_that_rewards_size():
    def overlap(prediction, truth, wt):
        ours, theirs = changes(prediction, truth, wt)
        return {"score": (ours * theirs).sum() / np.square(theirs).sum(), "size": np.linalg.norm(ours)}

    hole = found(ko.audit(screen(), protocol=overlap, **SMALL), "distort")["amplify"]
    assert hole.metrics["size"][1] > 2 * hole.metrics["size"][0]


def test_an_error_that_was_not_negated():
    def error(prediction, truth, wt):
        return np.square(np.subtract(*changes(prediction, truth, wt))).sum()

    audit = ko.audit(screen(), protocol=error, **SMALL)
    assert "dilute" in found(audit, "order")
    assert any("negate" in note for note in audit.notes)


def test_luck_is_no_finding(monkeypatch):
    """The search sees many gains in a score that is mostly noise. None survives fresh cells."""
    rng = np.random.default_rng(0)

    def noisy(prediction, truth, wt):
        ours, theirs = changes(prediction, truth, wt)
        scale = mean_shares(wt) + 1 / wt.n_vars
        return -(np.square(ours - theirs) / scale).sum() / (
            np.square(theirs) / scale + 1e-9
        ).sum() + rng.normal(0, 0.05)

    monkeypatch.setenv("KNOCKON_THREADS", "1")
    audit = ko.audit(screen(), protocol=noisy, **SMALL)
    assert sum(outcome.verdict == "unconfirmed" for outcome in audit.probes) >= 3
    assert [hole.probe for hole in audit.holes if hole.kind == "pays" and hole.question == "distort"] == []
