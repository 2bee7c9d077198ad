import pytest
from reading.helpers import saved

from knockon.simulate import Screen, Species


@pytest.fixture(scope="session")
def embryos(tmp_path_factory):
    """Paths of a small simulated prediction, truth and wild type."""
    folder, species = tmp_path_factory.mktemp("embryos"), Species(seed=3, n_genes=150)
    mutation = species.ladder["validation"]
    mutant, wild_type = species.embryo(mutation.stage, mutation), species.embryo(mutation.stage)
    samples = {"pred": mutant.draw(1200, seed=1), "truth": mutant.draw(3000), "wt": wild_type.draw(3000)}
    return [saved(folder / f"{name}.h5ad", sample.to_anndata()) for name, sample in samples.items()]


@pytest.fixture(scope="session")
def screens(tmp_path_factory):
    """Paths of a small simulated prediction and truth."""
    folder, screen = tmp_path_factory.mktemp("screens"), Screen(n_genes=300, n_targets=10, seed=0)
    return [
        saved(folder / "pred.h5ad", screen.draw(cells=120, controls=400, seed=1, imperfect=True)),
        saved(folder / "truth.h5ad", screen.draw(cells=120, controls=400)),
    ]


@pytest.fixture(
    params=["effect embryo", "vec-t3 embryo", "effect screen", "vcc-2025 screen", "vcc-2026 screen"]
)
def case(request, embryos, screens):
    """A protocol, and the files that it scores."""
    protocol, kind = request.param.split()
    return protocol, embryos if kind == "embryo" else screens
