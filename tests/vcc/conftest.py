import pytest
from vcc import screens


@pytest.fixture
def pair():
    """A truth and a prediction, as counts."""
    return screens.CASES["counts"](None)


@pytest.fixture
def saved(tmp_path):
    """A function that saves an AnnData object and gives its path."""

    def save(data, name="prediction"):
        data.write_h5ad(path := tmp_path / f"{name}.h5ad")
        return path

    return save
