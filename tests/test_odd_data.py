"""Values that break neighbor searches, through both searches and on to the layout."""

import numpy as np
import pytest
from anndata import AnnData
from helpers import (
    blobs,
    both_searches,
    cells,
    edge_stretch,
    least_recall,
    neighbored,
    purity,
    recall,
    refused,
    stored_neighbors,
)
from scipy import sparse

import sc_umapx as ux
from sc_umapx import _runtime
from sc_umapx.core.backend.workers import Workers
from sc_umapx.core.neighbors.ivf.index import InvertedFile


def laid_out(adata):
    ux.tl.umap(adata)
    assert np.isfinite(adata.obsm["X_umap"]).all()
    return adata.obsm["X_umap"]


@both_searches
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_twins_are_each_others_nearest_at_a_stored_zero(n_cells, metric):
    points, types = blobs(n_cells)
    points[-1], types[-1] = points[0], types[0]
    adata = neighbored(points, metric=metric)
    indices, distances = stored_neighbors(adata)
    assert (indices[0, 0], indices[-1, 0]) == (n_cells - 1, 0)
    assert distances[0, 0] == distances[-1, 0] == 0
    assert adata.obsp["connectivities"][0, n_cells - 1] == 1
    assert purity(laid_out(adata), types) == 1


@pytest.mark.parametrize(("n_cells", "n_rows"), [(2000, 1), (9000, 5), (100_000, 5)])
def test_each_much_repeated_row_becomes_one_clump(n_cells, n_rows):
    types = np.random.default_rng(0).integers(n_rows, size=n_cells)
    adata = neighbored(blobs(n_rows)[0][types])
    indices, distances = stored_neighbors(adata)
    assert (types[indices] == types[:, None]).all()
    assert (indices != np.arange(n_cells)[:, None]).all()
    assert (np.diff(np.sort(indices), axis=1) > 0).all()
    assert not distances.any()
    assert sparse.csgraph.connected_components(adata.obsp["connectivities"])[0] == n_rows
    assert purity(laid_out(adata)[:2000], types[:2000]) == 1


def test_repeated_rows_are_cut_into_short_lists():
    """Each then finds its neighbors in its first list, and probes no other."""
    index = InvertedFile.build(blobs(5)[0][np.arange(200_000) % 5], "euclidean", 14, Workers())
    assert np.diff(index.lists.starts).max() < 2500


def test_a_tight_blob_in_a_wide_cloud_is_indexed_on_its_own_scale():
    """Otherwise every pair of its cells would be measured."""
    points = np.random.default_rng(0).normal(size=(40_000, 10)).astype(np.float32)
    points[:20_000] = points[-1] + 1e-4 * points[:20_000]
    index = InvertedFile.build(points, "euclidean", 14, Workers())
    sizes, is_in_blob = np.diff(index.lists.starts), index.lists.members < 20_000
    steps = np.repeat(2.0**-index.frame.exponent / index.codes.per_step, sizes)
    assert np.mean(steps[is_in_blob] < 1e-4) > 0.99
    assert len(np.unique(np.repeat(index.centres, sizes, axis=0)[is_in_blob], axis=0)) > 30
    assert recall(neighbored(points)) > 0.98


VALUES = {
    "large offset": lambda points: points + 1e9,
    "large offset in float32": lambda points: (points + 1e4).astype(np.float32),
    "tiny": lambda points: points * 1e-20,
    "huge": lambda points: points * 1e20,
    "tiny in float32": lambda points: (points * 1e-20).astype(np.float32),
    "huge in float32": lambda points: (points * 1e20).astype(np.float32),
    "constant columns": lambda points: np.pad(points, ((0, 0), (2, 1)), constant_values=1e12),
    "one feature": lambda points: points[:, :1],
    "one wild cell": lambda points: np.vstack([points[:-1], np.full(10, 1e12)]),
    "columns of unlike scales": lambda points: points * 8.0 ** np.arange(-5, 5),
    "many ties": lambda points: np.rint(points[:, :4]),
}


@both_searches
@pytest.mark.parametrize("values", VALUES)
def test_odd_values_have_the_neighbors_of_float64_brute_force(n_cells, values):
    adata = neighbored(VALUES[values](np.round(blobs(n_cells)[0].astype(float) * 2**16) / 2**16))
    assert recall(adata) >= least_recall(n_cells)
    assert edge_stretch(laid_out(adata), adata.obsp["connectivities"]) < 0.2


@both_searches
@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_angles_ignore_each_rows_scale(n_cells, metric):
    points = blobs(n_cells)[0].astype(float)
    scales = 10.0 ** np.random.default_rng(0).integers(-20, 21, size=(n_cells, 1))
    assert recall(neighbored(points * scales, metric=metric), points, metric) >= least_recall(n_cells)


@both_searches
def test_recall_holds_without_any_structure(n_cells):
    assert recall(neighbored(blobs(n_cells, 50, 1)[0])) >= least_recall(n_cells)


@both_searches
@pytest.mark.parametrize("is_sorted", [True, False])
def test_tiny_clusters_beside_a_giant_one_are_found_in_any_row_order(n_cells, is_sorted):
    rng = np.random.default_rng(0)
    types = np.concatenate([np.repeat(np.arange(1, 6), 20), np.zeros(n_cells - 100, int)])
    types = types if is_sorted else rng.permutation(types)
    adata = neighbored(4 * rng.normal(size=(6, 20))[types] + rng.normal(size=(n_cells, 20)))
    assert recall(adata) >= least_recall(n_cells)
    assert recall(adata, rows=np.flatnonzero(types)) >= least_recall(n_cells)
    assert purity(laid_out(adata), types) == 1


@both_searches
def test_quality_does_not_depend_on_row_order(n_cells):
    points, types = blobs(n_cells, 20, 8, apart=1)
    stretch = []
    for rows in (np.arange(n_cells), np.lexsort((points[:, 0], types))):
        adata = neighbored(points[rows])
        assert recall(adata) >= least_recall(n_cells)
        stretch.append(edge_stretch(laid_out(adata), adata.obsp["connectivities"]))
    assert stretch[1] == pytest.approx(stretch[0], rel=0.15)


@both_searches
@pytest.mark.parametrize(("metric", "fill"), [("cosine", 0), ("correlation", 0), ("correlation", 0.1)])
def test_a_row_without_direction_is_at_zero_from_its_like_and_one_from_the_rest(n_cells, metric, fill):
    points = blobs(n_cells)[0]
    points[:3] = fill
    adata = neighbored(points, metric=metric)
    indices, distances = stored_neighbors(adata)
    assert [set(row) for row in indices[:3, :2]] == [{1, 2}, {0, 2}, {0, 1}]
    np.testing.assert_allclose(distances[:3], np.tile([0, 0] + [1] * 12, (3, 1)), atol=1e-6)
    assert np.isfinite(adata.obsp["connectivities"].data).all()
    laid_out(adata)


@pytest.mark.parametrize("function", [ux.pp.neighbors, ux.tl.umap])
@pytest.mark.parametrize("n_cells", [0, 1])
def test_fewer_than_two_cells_are_refused(function, n_cells):
    adata = AnnData(np.ones((n_cells, 3)))
    with refused(adata, ValueError, f"at least 2 cells, and `n_obs` is {n_cells}"):
        function(adata)


@pytest.mark.parametrize("n_cells", range(2, 21))
def test_k_above_the_cell_count_is_lowered_with_a_warning_and_recorded(n_cells):
    with pytest.warns(UserWarning, match=f"`n_neighbors` is {n_cells}, not 21"):
        adata = neighbored(blobs(n_cells)[0], 21)
    assert adata.uns["neighbors"]["params"]["n_neighbors"] == n_cells
    assert recall(adata) == 1
    assert len(np.unique(laid_out(adata), axis=0)) == n_cells


@pytest.mark.parametrize("start", ["multilevel", "spectral", "pca", "random"])
@pytest.mark.parametrize(("n_cells", "n_components"), [(2, 2), (3, 3), (10, 10), (2, 10)])
def test_there_may_be_as_many_components_as_cells(n_cells, n_components, start):
    adata = neighbored(blobs(n_cells, 2)[0], 2)
    ux.tl.umap(adata, n_components=n_components, init_pos=start)
    assert np.isfinite(adata.obsm["X_umap"]).all()
    assert np.unique(adata.obsm["X_umap"], axis=0).shape == (n_cells, n_components)


@pytest.mark.parametrize("function", [ux.pp.neighbors, ux.tl.umap])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize(
    ("value", "match"),
    [(np.nan, "NaN or infinite.*row 7"), (-np.inf, "NaN or infinite.*row 7"), (1e300, "Rescale it")],
)
def test_values_without_a_distance_are_refused(function, container, value, match):
    points = blobs()[0].astype(float)
    points[7, 3] = value
    adata = cells(container(points))
    with refused(adata, ValueError, rf"obsm\['X_pca'\]`.*{match}"):
        function(adata)


@pytest.mark.parametrize(
    "arguments", [{"n_neighbors": 2000}, {"knn": False, "method": "gauss"}], ids=["huge k", "all distances"]
)
def test_a_request_that_cannot_fit_is_refused_with_the_estimate(monkeypatch, arguments):
    monkeypatch.setattr(_runtime, "memory_limit", lambda: 10**8)
    adata = cells(blobs(2500, 2)[0])
    with refused(adata, MemoryError, r"needs about 0.2 GB of memory, and this process may use 0.1 GB"):
        ux.pp.neighbors(adata, **arguments)
