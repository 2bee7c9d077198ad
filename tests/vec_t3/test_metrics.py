"""The fast metrics beside slow, plain references."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist, jensenshannon, pdist
from scipy.spatial.transform import Rotation
from scipy.stats import rankdata
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression

from knockon.kernels.sparse import Rows
from knockon.metrics import shape
from knockon.metrics.components import principal_components
from knockon.metrics.composition import CompositionProbe
from knockon.metrics.distribution import KernelDistance, VariogramDistance
from knockon.metrics.neighbourhood import neighbourhoods
from knockon.metrics.profiles import Profiles, pseudobulk
from knockon.metrics.response import average_ranks


def expression(n_cells, n_genes, seed=0, n_types=5):
    rng = np.random.default_rng(seed)
    types = np.arange(n_cells) % n_types
    rates = np.random.default_rng(0).lognormal(-1.5, 0.7, (n_types, n_genes))[types]
    return np.log1p(rng.poisson(rates) * rng.uniform(20, 60, (n_cells, 1))).astype(np.float32), types


def profiles(values):
    return Profiles(Rows.from_dense(values))


def test_pseudobulk_is_numpys_float32_mean_to_the_bit():
    values = expression(5000, 40)[0]
    assert np.array_equal(pseudobulk(Rows.from_dense(values)), values.mean(axis=0))


def test_average_ranks():
    values = np.random.default_rng(0).integers(0, 20, 100).astype(float)
    assert np.array_equal(average_ranks(values), rankdata(values))


@pytest.mark.parametrize(
    ("n_cells", "n_genes"),
    [
        (800, 80),
        (799, 80),
        (150, 500),
        (501, 310),
        (100, 600),
        (320, 1100),
        (1200, 1010),
        (34, 1200),
        (600, 12),
    ],
)
def test_components_span_what_scikit_learn_finds_with_each_of_its_solvers(n_cells, n_genes):
    values = expression(n_cells, n_genes)[0]
    ours = principal_components(profiles(values), n_components=30).project(values[:100])
    theirs = PCA(min(30, n_genes), random_state=0).fit(values).transform(values[:100])
    assert pdist(ours) == pytest.approx(pdist(theirs), rel=2e-3)


def test_components_of_many_cells_follow_the_rounding_of_scikit_learns_mean():
    values = np.random.default_rng(0).choice(np.float32([4.7, 5.3]), (60_000, 40)) * np.linspace(
        1, 1.3, 40, dtype="f4"
    )
    theirs = PCA(30).fit(values).components_
    exact = PCA(30).fit(values.astype(np.float64)).components_
    ours = principal_components(profiles(values), n_components=30).axes.T
    errors = [np.linalg.norm(axes.T @ axes - theirs.T @ theirs) for axes in (ours, exact)]
    assert errors[0] < errors[1] / 3


@pytest.mark.parametrize(("n_predicted", "n_true", "repeated"), [(2, 31, 0), (97, 96, 0), (200, 150, 149)])
def test_kernel_distance(n_predicted, n_true, repeated):
    predicted, true = expression(n_predicted, 20, seed=1)[0] * 1.3, expression(n_true, 20)[0]
    true = np.vstack([true, true[np.arange(repeated) % 3]])
    apart = pdist(true, "sqeuclidean")
    rates = np.array([0.25, 0.5, 1, 2, 4]) / np.median(apart[apart > 0])
    parts = pdist(predicted, "sqeuclidean"), apart, cdist(predicted, true, "sqeuclidean").ravel()
    expected = np.dot([1, 1, -2], [np.exp(-np.outer(rates, part)).mean() for part in parts])
    distance = KernelDistance(profiles(true), KernelDistance.find_components(profiles(true)), seed=0)
    assert distance(profiles(predicted)) == pytest.approx(expected, abs=1e-6)


def test_variogram_of_two_genes_has_one_pair():
    predicted, true = expression(300, 2, seed=1)[0] * 2, expression(700, 2)[0]
    roots = [np.sqrt(np.abs(np.diff(values))).mean() for values in (predicted, true)]
    distance = VariogramDistance(profiles(true), seed=0)
    assert distance(profiles(predicted)) == pytest.approx((roots[0] - roots[1]) ** 2, rel=1e-4)


@pytest.mark.parametrize("n_types", [2, 5, 16, 35])
def test_composition_probe_is_scikit_learns_classifier(n_types):
    true, types = expression(2100, 40, n_types=n_types)
    true[:, 0], true[:, 1] = 0, 1.7
    predicted = expression(300, 40, seed=1, n_types=n_types)[0][::n_types]
    spread = np.r_[1, 1, true[:, 2:].std(axis=0)]
    shares = LogisticRegression(max_iter=300).fit(true / spread, types).predict_proba(predicted / spread)
    expected = jensenshannon(shares.mean(axis=0), np.bincount(types), base=2) ** 2
    found = CompositionProbe.fit(Rows.from_dense(true), types).divergence(Rows.from_dense(predicted))
    assert expected > 0.1
    assert found == pytest.approx(expected, abs=0.002)


def test_a_cell_is_its_own_neighbour_once_however_many_share_its_position():
    positions = np.vstack([np.zeros((40, 3)), np.random.default_rng(0).normal(size=(20, 3))])
    means = neighbourhoods(Rows.from_dense(np.eye(60)), positions, side="truth").dense(np.arange(60))
    assert np.diag(means) == pytest.approx(1 / 15)
    assert ((means > 0).sum(axis=1) == 15).all()


def helix(n_cells, seed):
    rng = np.random.default_rng(seed)
    along = rng.beta(2, 3, n_cells) * 9
    return np.column_stack([2 * np.cos(along), 1.3 * np.sin(along), along]) + rng.normal(0, 0.1, (n_cells, 3))


def form(prediction, truth):
    clouds = shape.MatchedClouds(prediction, truth, seed=0)
    return clouds.sliced_distances().min(), clouds.dice(), shape.pair_distance_gap(prediction, truth, seed=0)


@pytest.mark.parametrize("seed", range(6))
def test_a_rotated_cloud_scores_the_same(seed):
    prediction, truth = helix(400, 1), helix(500, 2)
    turn = Rotation.from_rotvec(np.random.default_rng(seed).normal(size=3) * 2).apply
    expected = form(prediction, truth)
    assert form(turn(prediction) + 100, truth) == pytest.approx(expected, abs=1e-7)
    # The official directions of the slices are fixed in the truth's frame, whose signs are arbitrary.
    sliced, *others = form(prediction, turn(truth))
    assert others == pytest.approx(expected[1:], abs=1e-7)
    assert sliced == pytest.approx(expected[0], rel=0.1)


def test_a_mirror_image_scores_worse():
    prediction, truth = helix(2000, 1), helix(2000, 2)
    same, mirrored = form(prediction, truth), form(prediction * [1, 1, -1], truth)
    assert mirrored[0] > 1.5 * same[0]
    assert mirrored[1] < same[1]
