"""Searches beside the index: sparse rows, brute force for few cells, and pynndescent for many."""

import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import as_bytes, blobs, cells, neighbored, purity, recall, refused
from scipy import sparse
from scipy.spatial.distance import cdist

import sc_umapx as ux
from sc_umapx.core.neighbors import search as nearest

slow = pytest.mark.skipif(
    not os.environ.get("SC_UMAPX_TEST_SLOW"),
    reason="pynndescent compiles for two minutes; set SC_UMAPX_TEST_SLOW=1",
)


def largest_gap(x, y):
    return np.abs(x - y).max()


OTHER_METRICS = [
    ("manhattan", "cityblock", {}),
    ("minkowski", "minkowski", {"p": 3}),
    (largest_gap, "chebyshev", {}),
]


@pytest.fixture
def stays_sparse(monkeypatch):
    """Treat a small sparse matrix as one that is too large to make dense."""
    monkeypatch.setattr(nearest, "MAX_DENSE_VALUES", 0)
    monkeypatch.setattr(nearest, "MAX_DENSE_COLUMNS", 8)


@pytest.fixture
def stand_in(monkeypatch):
    """Replace pynndescent by brute force with its habits: it lists self, and spoils its input."""
    calls = []

    def search(data, *, metric, metric_kwds, n_neighbors, **options):
        calls.append(options)
        distances = cdist(data, data, metric, **metric_kwds).astype(np.float32)
        indices = np.argsort(distances, axis=1)[:, :n_neighbors].astype(np.int32)
        data[:] = 0
        return SimpleNamespace(neighbor_graph=(indices, np.take_along_axis(distances, indices, axis=1)))

    names = SimpleNamespace(named_distances=dict.fromkeys(["euclidean", "minkowski"]))
    monkeypatch.setitem(sys.modules, "pynndescent", SimpleNamespace(NNDescent=search))
    monkeypatch.setitem(sys.modules, "pynndescent.distances", names)
    return calls


@pytest.mark.parametrize(("metric", "oracle", "options"), OTHER_METRICS)
def test_few_cells_are_searched_exactly_under_any_metric(metric, oracle, options):
    points, types = blobs(150)
    adata = neighbored(points, metric=metric, metric_kwds=options)
    assert recall(adata, metric=oracle, **options) == 1
    ux.tl.umap(adata)
    assert purity(adata.obsm["X_umap"], types) == 1


@pytest.mark.usefixtures("stays_sparse")
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_wide_sparse_input_is_searched_as_it_is(metric):
    points, types = blobs(n_features=40)
    points = np.maximum(points, 0)
    adata = neighbored(sparse.csr_matrix(points), metric=metric)
    assert recall(adata, points, metric) == 1
    ux.tl.umap(adata)
    assert purity(adata.obsm["X_umap"], types) == 1


@pytest.mark.parametrize(
    ("metric", "scale", "offset"), [("euclidean", 1e-20, 0), ("euclidean", 1.0, 1e9), ("cosine", 1e20, 0)]
)
def test_wide_counts_have_their_true_neighbors_in_any_container(metric, scale, offset):
    counts = np.random.default_rng(0).poisson(0.1, (333, 301)) * scale
    counts[:, 5] += offset
    counts[1], counts[2:4] = counts[0], counts[2:4] * (offset > 0)
    adata = neighbored(sparse.csr_matrix(counts), metric=metric)
    true = np.sort(np.nan_to_num(cdist(counts, counts, metric), nan=1), axis=1)[:, 1:15]
    true[2:4] = true[2:4] if metric == "euclidean" else [0] + [1] * 13
    found = adata.obsp["distances"].data.reshape(-1, 14)
    np.testing.assert_allclose(found, true, rtol=1e-5, atol=1e-12 * (metric == "cosine"))
    assert as_bytes(neighbored(counts, metric=metric).obsp) == as_bytes(adata.obsp)


def test_recall_holds_on_counts_that_all_round_alike():
    counts = np.log1p(np.random.default_rng(0).poisson(0.3, (10_500, 250))).astype(np.float32)
    assert recall(neighbored(counts)) > 0.99


def test_pynndescent_gets_a_copy_the_options_and_the_seed(stand_in):
    points = np.repeat(blobs(100)[0], 2, axis=0)
    arguments = {"metric": "minkowski", "metric_kwds": {"p": 3}, "random_state": 7}
    adata = neighbored(points.copy(), transformer="pynndescent", **arguments)
    assert recall(adata, points, "minkowski", p=3) == 1
    assert as_bytes(adata.obsm["X_pca"]) == as_bytes(points)
    assert [call["random_state"] for call in stand_in] == [7]


@pytest.mark.usefixtures("stand_in")
def test_an_unknown_metric_is_refused_with_the_choices():
    adata = cells(blobs()[0])
    with refused(adata, ValueError, "`metric` must be .*minkowski.*not 'euclid'"):
        ux.pp.neighbors(adata, metric="euclid")


@slow
@pytest.mark.parametrize(("metric", "oracle", "options"), OTHER_METRICS)
def test_many_cells_are_searched_by_pynndescent(metric, oracle, options):
    points = blobs(4200)[0]
    points[1] = points[0]
    adata = neighbored(points, metric=metric, metric_kwds=options, n_jobs=1)
    assert recall(adata, metric=oracle, **options) > 0.9
    assert adata.obsp["distances"].indices[0] == 1
    assert as_bytes(neighbored(points, metric=metric, metric_kwds=options, n_jobs=2)) == as_bytes(adata)


@slow
@pytest.mark.usefixtures("stays_sparse")
def test_many_wide_sparse_cells_are_searched_by_pynndescent(monkeypatch):
    monkeypatch.setattr(nearest, "MAX_EXACT_SPARSE_CELLS", 0)
    points, types = blobs(4200, 20)
    points = np.maximum(points, 0)
    adata = neighbored(sparse.csr_matrix(points), metric="cosine")
    assert recall(adata, points, "cosine") > 0.9
    ux.tl.umap(adata)
    assert purity(adata.obsm["X_umap"], types) > 0.99
