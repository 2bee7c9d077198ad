"""The same numbers as the official scorers gave on the same inputs; make_official.py makes them again."""

import json
from pathlib import Path

import numpy as np
import pytest
from vcc import screens

import knockon as ko

RULES = ["cell-eval-0.6", "cell-eval-0.8"]


def official(scorer, case):
    return json.loads((Path(__file__).parent / "official" / f"{scorer}.json").read_text())[case]


@pytest.fixture
def inputs(request, case):
    return screens.CASES[case](request.getfixturevalue("real_data") if screens.is_real(case) else None)


def assert_same_table(ours, theirs, *, tolerance=1e-6):
    assert list(ours) == list(theirs)
    for name, column in theirs.items():
        if isinstance(column[0], str):
            assert list(ours[name]) == column
        else:
            np.testing.assert_allclose(
                ours[name], np.array(column, float), rtol=0, atol=tolerance, err_msg=name
            )


def means(summary):
    row = summary["statistic"].index("mean")
    return {name: column[row] for name, column in summary.items() if name != "statistic"}


def anchor(result, which):
    return {name: row[which] for name, row in result.details["scaling"].items()}


def by_key(table):
    keys = zip(table["perturbation"], table["metric"], strict=True)
    return dict(zip(keys, np.array(table["value"], float), strict=True))


@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize("case", [case for case in screens.CASES if case != "constant-counts"])
def test_2025(case, inputs, rules):
    truth, prediction = inputs
    theirs = official(rules, case)
    result = ko.score(prediction, truth, protocol="vcc-2025", rules=rules)

    for name in ("overlap_at_N", "discrimination_score_l1"):
        assert list(result.tables["results"][name]) == theirs["results"][name]
    assert_same_table(result.tables["results"], theirs["results"])
    assert_same_table(result.tables["agg_results"], theirs["agg_results"])
    assert anchor(result, "baseline") == pytest.approx(means(theirs["baseline"]), abs=1e-6)
    assert_same_table(result.tables["baseline_diff"], theirs["baseline_diff"])
    assert result.score == pytest.approx(theirs["baseline_diff"]["from_baseline"][-1], abs=1e-6)


@pytest.mark.parametrize("rules", RULES)
def test_2025_with_tied_fold_changes_brackets_the_official_value(rules):
    """Rounded constant cells silence many genes alike, and cell-eval sorts those with an unstable sort."""
    truth, prediction = screens.CASES["constant-counts"](None)
    theirs = official(rules, "constant-counts")["results"]
    result = ko.score(prediction, truth, protocol="vcc-2025", rules=rules)

    ties = {label: ends for label, *ends in zip(*result.tables["des_ties"].values(), strict=True)}
    assert any("equal fold change" in note for note in result.notes)
    for label, des, mae, pds in zip(*theirs.values(), strict=True):
        ours = result.per_perturbation[label]
        least, most = ties.get(label, [ours["overlap_at_N"]] * 2)
        assert least <= des <= most
        assert least <= ours["overlap_at_N"] <= most
        assert (ours["mae"], ours["discrimination_score_l1"]) == (pytest.approx(mae, abs=1e-6), pds)


@pytest.mark.parametrize("rules", RULES)
def test_2025_baseline_from_training_data(rules):
    truth, prediction = screens.CASES["counts"](None)
    theirs = official(rules, "counts")
    result = ko.score(prediction, truth, protocol="vcc-2025", rules=rules, train=screens.training_screen())

    assert anchor(result, "baseline") == pytest.approx(means(theirs["baseline_from_train"]), abs=1e-6)
    assert_same_table(result.tables["baseline_diff"], theirs["baseline_diff_from_train"])


@pytest.mark.parametrize("case", screens.COUNT_CASES)
def test_2026(case, inputs):
    truth, prediction = inputs
    theirs = official("cell-eval2", case)
    result = ko.score(prediction, truth, protocol="vcc-2026")

    assert by_key(result.tables["results"]) == pytest.approx(by_key(theirs["results"]), abs=1e-9, nan_ok=True)
    assert_same_table(result.tables["agg_results"], theirs["agg_results"], tolerance=1e-9)
    if "refused" in theirs:
        assert result.score is None
        assert any("cannot be scaled" in note for note in result.notes)
        return
    replicate = dict(zip(*theirs["replicate"].values(), strict=True))
    for which, expected in (("baseline", means(theirs["baseline"])), ("replicate", replicate)):
        assert anchor(result, which) == pytest.approx(
            {name: expected[name] for name in result.scaled}, abs=1e-9
        )
    assert_same_table(result.tables["baseline_diff"], theirs["baseline_diff"], tolerance=1e-8)
    assert result.score == pytest.approx(theirs["baseline_diff"]["from_replicate"][-1], abs=1e-8)
