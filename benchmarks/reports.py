"""What a report adds to a command, what it weighs, and how soon it opens; and the time of the demo."""

import shutil
import tempfile
import time
from pathlib import Path

from harness import KNOCKON, first_run, measure, report

from knockon.data.h5ad import write_h5ad
from knockon.simulate import Species, write_screen

CELLS = 50_000


def embryos(folder):
    species = Species()
    mutation = species.ladder["train"]
    for run, (name, genotype) in enumerate({"wt": None, "truth": mutation, "prediction": mutation}.items()):
        sample = species.embryo(9.5, genotype, animal=run, run=run, depth=95).draw(CELLS)
        write_h5ad(folder / f"{name}.h5ad", sample.to_anndata())
    return ["score", folder / "prediction.h5ad", "--truth", folder / "truth.h5ad", "--wt", folder / "wt.h5ad"]


def screen(folder):
    write_screen(folder, n_targets=300, n_train_targets=0, cells=40)
    return ["score", folder / "prediction.h5ad", "--truth", folder / "truth.h5ad"]


def opening(page):
    """Seconds until the answer is painted, and until every figure is."""
    from playwright.sync_api import sync_playwright

    quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--disable-background-networking",
        "--disable-component-update",
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        tab = browser.new_page(offline=True)
        start = time.perf_counter()
        tab.goto(page.as_uri())
        tab.wait_for_selector("body[data-ready]:not(:has(.embryos:not([data-frames])))")
        complete = time.perf_counter() - start
        painted = tab.evaluate("performance.getEntriesByName('first-contentful-paint')[0].startTime") / 1000
    return painted, complete


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder, page = Path(scratch), Path(scratch) / "report.html"
        embryo_command = embryos(folder)
        (folder / "screen").mkdir()
        cases = {
            f"{CELLS:,} cells a side, effect": embryo_command,
            f"{CELLS:,} cells a side, vec-t3": [*embryo_command, "--protocol", "vec-t3"],
            "300 perturbations": screen(folder / "screen"),
        }
        for name, command in cases.items():
            reported = measure([*KNOCKON, *command, "--report", page], repeats=3, warm=True)
            plain = measure([*KNOCKON, *command], repeats=3)
            report(name, plain)
            report("  with --report", reported)
            print(
                f"  adds {reported.seconds - plain.seconds:.2f} s, weighs {page.stat().st_size / 1e6:.1f} MB"
            )
            if shutil.which("chromium"):
                print("  answer after {:.2f} s, every figure after {:.2f} s".format(*opening(page)))
        demo = [*KNOCKON, "demo", "--out", folder / "demo"]
        report("demo, compilation included", first_run(demo))
        report("demo", measure(demo, warm=True))


if __name__ == "__main__":
    main()
