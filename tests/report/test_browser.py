import pytest
from report.helpers import MARKUP

pytestmark = pytest.mark.browser

# For each canvas: the pixels drawn, a hash of which they are, and a hash of their colours.
_PICTURES = """async () => {
  await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
  return [...document.querySelectorAll(".clouds canvas")].map((canvas) => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    let drawn = 0, outline = 0, colours = 0;
    new Uint32Array(data.buffer).forEach((pixel, at) => {
      if (pixel) [drawn, outline, colours] = [drawn + 1, (outline * 31 + at) | 0, (colours * 31 + pixel) | 0];
    });
    return { drawn, outline, colours };
  });
}"""


def pictures(page, aspect):
    return [picture[aspect] for picture in page.evaluate(_PICTURES)]


def all_differ(before, after):
    return all(one != other for one, other in zip(before, after, strict=True))


def check_basics(page, *, clouds=0):
    """Marks are drawn, names are text, and a phone needs no sideways scrolling."""
    assert page.locator(".plot").count() == page.locator(".plot:has(.point)").count() > 0
    drawn = pictures(page, "drawn")
    assert len(drawn) == clouds and all(count > 10_000 for count in drawn)
    assert MARKUP in page.locator("body").inner_text()
    assert page.locator("#injected").count() == 0
    assert page.locator(".badge").inner_text() == "Simulated data"
    page.set_viewport_size({"width": 380, "height": 800})
    page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize("name", ["predicted_screen", "comparison", "backtest", "audit"])
def test_a_page_opens_offline(open_page, name):
    check_basics(open_page(name))


def test_a_prediction_stands_beside_its_wild_type(open_page):
    page = open_page("prediction")
    assert MARKUP in page.locator(".ytick").all_text_contents()
    check_basics(page, clouds=2)


def test_the_embryos_turn_together_and_answer_the_controls(open_page, embryos):
    page = open_page("embryo")
    start, whole = pictures(page, "outline"), pictures(page, "drawn")
    box = page.locator("canvas").first.bounding_box()
    page.mouse.move(box["x"] + 100, box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + 220, box["y"] + 130)
    page.mouse.up()
    assert all_differ(start, pictures(page, "outline"))
    page.click(".reset")
    assert pictures(page, "outline") == start

    seen = [pictures(page, "colours")]
    for gene in (MARKUP, embryos.wt.var_names[embryos.wt.X.sum(axis=0).argmax()]):
        page.fill(".gene", gene.upper())
        assert page.locator(".ramp-title").inner_text().startswith(gene)
        seen.append(pictures(page, "colours"))
        assert all_differ(*seen[-2:])
    page.click("[data-mode=change]")
    assert all_differ(seen[-1], pictures(page, "colours"))

    page.click("[data-mode=state]")
    page.select_option(".slice-axis", label="Long axis")
    sliced = pictures(page, "drawn")
    assert all(0 < part < 0.7 * count for part, count in zip(sliced, whole, strict=True))
    page.locator(".slice-at").fill("0.6")
    assert all_differ(sliced, pictures(page, "drawn"))
    page.select_option(".slice-axis", label="None")
    page.locator("[data-state]", has_text="Atrium").dblclick()
    assert all(0 < part < 0.3 * count for part, count in zip(pictures(page, "drawn"), whole, strict=True))
    page.click(".all-states")
    assert pictures(page, "drawn") == whole
    check_basics(page, clouds=3)


def test_a_screens_table_sorts_and_leads_to_each_perturbation(open_page):
    page = open_page("screen")
    explorer = page.locator(".explorer")

    def errors():
        return explorer.locator("td[data-name=mae]").evaluate_all(
            "cells => cells.map(cell => +cell.dataset.value)"
        )

    def points():
        return explorer.locator(".plot").evaluate("plot => plot.data[0].x")

    explorer.locator("thead th", has_text="mae").click()
    assert errors() == sorted(errors(), reverse=True) and len(set(errors())) == 8
    explorer.locator("thead th", has_text="mae").click()
    assert errors() == sorted(errors())
    before, row = points(), explorer.locator("tbody tr:not(.chosen)").first
    name = row.locator("th").inner_text()
    row.click()
    assert explorer.locator("h3").inner_text() == name and points() != before
    explorer.locator("input").fill("INJECTED")
    assert explorer.locator("tbody tr:visible").count() == 1
    check_basics(page)
