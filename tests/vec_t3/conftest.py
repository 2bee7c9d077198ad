from types import SimpleNamespace

import pytest

from knockon.simulate import Species


@pytest.fixture(scope="session")
def embryos():
    """Simulated: a knockout large enough for the portal's randomised PCA, a littermate and the wild type."""
    species = Species(seed=0)
    mutation = species.ladder["train"]

    def draw(n_cells, *mutations, animal):
        return species.embryo(mutation.stage, *mutations, animal=animal).draw(n_cells, seed=1).to_anndata()

    return SimpleNamespace(
        truth=draw(11_005, mutation, animal=0),
        littermate=draw(4000, mutation, animal=1),
        wt=draw(6000, animal=2),
        genes=list(species.genes),
    )
