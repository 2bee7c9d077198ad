import re
from pathlib import Path

import pytest

import knockon as ko

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in ko.__all__ if f"`ko.{name}" not in reference] == []


def test_the_example_protocol_scores(embryos):
    page, names = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8"), {}
    exec(re.search(r"```python\n(import numpy.*?)```", page, re.DOTALL)[1], names)
    pred, truth, wt = embryos
    benchmark = ko.Benchmark(truth, wt, protocol=names["MeanError"])
    assert benchmark.score(wt).score < benchmark.score(pred).score < benchmark.score(truth).score == 0
