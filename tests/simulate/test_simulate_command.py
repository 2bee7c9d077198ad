import json

import anndata
import numpy as np
import pytest
from scipy import sparse

from knockon.data.tables import read_gene_list


@pytest.mark.filterwarnings("ignore:Observation names")
def test_the_embryo_files_are_what_the_manifest_says(cli, tmp_path):
    assert (
        cli("simulate", "embryo", "--out", tmp_path, "--cells", 2000, "--genes", 150, "--seed", 2).status == 0
    )
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert {path.name for path in tmp_path.glob("*.h5ad")} == set(manifest["files"])
    assert [knockout["on_panel"] for knockout in manifest["knockouts"].values()] == [True, True, False, True]
    knockout = manifest["knockouts"]["validation"]
    wild, mutant = (anndata.read_h5ad(tmp_path / name) for name in (knockout["wt"], knockout["files"][0]))
    for data in (wild, mutant):
        assert data.shape == (2000, 150)
        assert "simulated" in data.uns
        assert data.var_names.tolist() == read_gene_list(tmp_path / "genes.txt").tolist()
        counts = data.layers["counts"].toarray()
        logs = np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True))
        np.testing.assert_allclose(sparse.csr_matrix(data.X).toarray(), logs, rtol=1e-5)
        assert np.diff(data.obsm["spatial_3D"][:, 2]).min() > -1e-9
    assert wild.X.format == "csc" and isinstance(mutant.X, np.ndarray)
    assert (wild.layers["counts"].data % 1 == 0.5).any()
    assert np.abs(wild.obsm["spatial_3D"].mean(axis=0)).max() < 50 < mutant.obsm["spatial_3D"][:, :2].min()
    assert set(knockout["unaffected"]) <= set(wild.obs.celltype)
    assert len(set(wild.obs.celltype) & set(mutant.obs.celltype)) == 2


def test_a_screen_holds_out_its_targets(cli, tmp_path):
    sizes = ["--genes", 100, "--targets", 3, "--train-targets", 5, "--cells", 10, "--controls", 20]
    assert cli("simulate", "screen", "--out", tmp_path, *sizes).status == 0
    labels = {
        name: set(anndata.read_h5ad(tmp_path / f"{name}.h5ad").obs.target_gene)
        for name in ("train", "truth", "prediction")
    }
    assert labels["train"] & labels["truth"] == {"non-targeting"}
    assert len(labels["train"]) == 6
    assert (
        labels["truth"]
        == labels["prediction"]
        == {"non-targeting", *read_gene_list(tmp_path / "targets.csv")}
    )


@pytest.mark.parametrize(
    "arguments",
    [
        ["embryo", "--genes", 3],
        ["embryo", "--cells", 10**9],
        ["screen", "--density", 1.5],
        ["screen", "--density", "nan"],
        ["screen", "--genes", 30],
        ["screen", "--cells", 10**9],
    ],
)
def test_bad_sizes_are_refused_and_leave_nothing(cli, tmp_path, arguments):
    outcome = cli("simulate", *arguments, "--out", tmp_path / "out")
    assert outcome.status == 2
    assert outcome.err.startswith("error: ")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (["simulate", "screen"], "truth.h5ad"),
        (["simulate", "embryo"], "manifest.json"),
        (["demo"], "report.html"),
    ],
)
def test_a_users_own_files_are_not_overwritten(cli, tmp_path, command, name):
    (tmp_path / name).write_text("mine")
    outcome = cli(*command, "--out", tmp_path)
    assert outcome.status == 2 and name in outcome.err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_an_earlier_simulation_is_replaced(cli, tmp_path):
    for seed in (0, 1):
        assert (
            cli("simulate", "screen", "--out", tmp_path, "--genes", 60, "--cells", 2, "--seed", seed).status
            == 0
        )
    assert json.loads((tmp_path / "manifest.json").read_text())["simulated"]["seed"] == 1
