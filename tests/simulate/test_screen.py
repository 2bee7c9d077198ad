import anndata
import numpy as np
import pytest
from scipy import stats

from knockon.kernels.molecules import draw_negative_binomial
from knockon.simulate import Screen


@pytest.fixture(scope="module")
def screen():
    return Screen(n_genes=600, n_targets=12, seed=1)


@pytest.mark.parametrize("doublings", range(5))
def test_the_sampler_inverts_scipys_negative_binomial(doublings):
    rng = np.random.default_rng(doublings)
    means = rng.lognormal(0, 2.5, (40, 50)).astype(np.float32)
    uniforms = rng.random(means.shape)
    indptr, indices, data = np.empty(41, np.int64), np.empty(2001, np.int32), np.empty(2000, np.float32)
    draw_negative_binomial(means, np.full(50, doublings), uniforms, indptr, indices, data)
    drawn = np.zeros(means.shape)
    drawn[np.repeat(np.arange(40), np.diff(indptr)), indices[: indptr[-1]]] = data[: indptr[-1]]
    size = 2**doublings
    np.testing.assert_array_equal(
        drawn, stats.nbinom.ppf(uniforms, size, size / (size + means.astype(float)))
    )


@pytest.mark.parametrize("density", [0.08, 0.47, 0.8])
def test_the_density_is_as_asked(density):
    counts = Screen(n_genes=1000, n_targets=4, density=density).draw(cells=50, controls=400).X
    assert counts.nnz / np.prod(counts.shape) == pytest.approx(density, abs=0.02)


def test_counts_follow_the_planted_shares(screen):
    target = screen.targets[np.argmax(screen.strengths)]
    data = screen.draw(cells=3000, controls=3000, targets=[target])
    for label in (target, "non-targeting"):
        counts = data[data.obs.target_gene == label].X.toarray()
        common = screen.shares(label) > 1e-4
        z = (counts.mean(axis=0) - screen.depth * np.exp(0.35**2 / 2) * screen.shares(label))[common]
        assert np.abs(z / (counts.std(axis=0)[common] / np.sqrt(3000))).max() < 5
    assert data.obs.target_gene[:100].nunique() == 2


def test_responses_run_from_null_to_strong_and_the_prediction_is_mediocre(screen):
    control = screen.shares("non-targeting")
    effects = np.array([np.log(screen.shares(target) / control) for target in screen.targets])
    guesses = np.array([np.log(screen.shares(target, imperfect=True) / control) for target in screen.targets])
    moved = (np.abs(effects) > 0.3).sum(axis=1)
    assert set(moved[screen.strengths == 0]) == {1}
    assert moved.max() > 50
    assert 0.5 < np.corrcoef(effects.ravel(), guesses.ravel())[0, 1] < 0.9


def test_the_network_tells_part_of_the_response(screen):
    target = screen.targets[np.argmax(screen.strengths)]
    effect = dict(
        zip(screen.genes, np.log(screen.shares(target) / screen.shares("non-targeting")), strict=True)
    )
    edges = screen.network().query("source == @target")
    assert np.mean([effect[row.target] * row.weight for row in edges.itertuples()]) < -0.2


@pytest.mark.parametrize(("logs", "compress"), [(False, False), (True, True)])
def test_the_file_holds_the_drawn_cells_on_any_number_of_threads(tmp_path, monkeypatch, logs, compress):
    screen = Screen(n_genes=3000, n_targets=3, n_contexts=2)
    monkeypatch.setenv("KNOCKON_THREADS", "3")
    screen.write(tmp_path / "screen.h5ad", cells=100, controls=200, logs=logs, compress=compress)
    monkeypatch.setenv("KNOCKON_THREADS", "1")
    drawn = screen.draw(cells=100, controls=200, logs=logs)
    written = anndata.read_h5ad(tmp_path / "screen.h5ad")
    assert (written.X != drawn.X).nnz == 0
    assert written.obs.to_numpy().tolist() == drawn.obs.to_numpy().tolist()
    assert sorted(written.obs.value_counts()) == [100] * 6 + [200] * 2
    assert "simulated" in written.uns
    if logs:
        np.testing.assert_allclose(written.X.expm1().sum(axis=1), 10_000, rtol=1e-4)
