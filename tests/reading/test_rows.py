"""The sparse kernels against NumPy, and the threads that run them."""

import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from knockon.kernels.sparse import Rows, side_by_side, stack
from knockon.kernels.threads import thread_count, thread_map

matrices = arrays(
    np.float32, array_shapes(min_dims=2, max_dims=2, max_side=12), elements=st.sampled_from([0, 0, 1, 2.5, 9])
)


@given(matrices, st.integers(0, 99))
def test_rearranging_rows_agrees_with_numpy(values, seed):
    rng, rows = np.random.default_rng(seed), Rows.from_dense(values)
    cells, genes = rng.integers(len(values), size=7), rng.permutation(values.shape[1])[:5]
    for found, expected in [
        (rows.take(cells), values[cells]),
        (rows.take_genes(genes), values[:, genes]),
        (rows.transpose(), values.T),
        (rows.with_data(rows.data % 2.5).without_zeros(), values % 2.5),
        (stack([Rows.empty(values.shape[1]), rows]), values),
        (stack([rows, rows.take(cells)]), np.vstack([values, values[cells]])),
        (side_by_side([rows, rows.take_genes(genes)]), np.hstack([values, values[:, genes]])),
    ]:
        np.testing.assert_array_equal(found.to_dense(), expected)
        np.testing.assert_array_equal(found.indices, np.nonzero(expected)[1])
    np.testing.assert_array_equal(rows.totals(), values.sum(axis=1))
    np.testing.assert_array_equal(rows.gene_sums(), values.sum(axis=0))
    np.testing.assert_array_equal(rows.least(), [min(row[row > 0], default=1) for row in values])


def test_nested_maps_keep_their_order(monkeypatch):
    monkeypatch.setenv("KNOCKON_THREADS", "3")
    assert thread_map(lambda n: sum(thread_map(abs, range(-n, 0))), range(20)) == [
        n * (n + 1) // 2 for n in range(20)
    ]


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="no affinity on this system")
def test_only_usable_cores_count(monkeypatch):
    monkeypatch.delenv("KNOCKON_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {5})
    assert thread_count() == 1
