import numpy as np
import pytest
from anndata import AnnData
from helpers import (
    N_APPROXIMATE,
    N_EXACT,
    as_bytes,
    blobs,
    both_searches,
    cells,
    least_recall,
    neighbored,
    recall,
    refused,
    stored_neighbors,
)
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsTransformer, kneighbors_graph

import sc_umapx as ux

POINTS = blobs()[0]
DISTANCES = cdist(POINTS, POINTS)


@both_searches
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
def test_neighbors_are_the_nearest(n_cells, metric):
    adata = neighbored(blobs(n_cells, 21)[0], metric=metric)
    assert recall(adata, metric=metric) >= least_recall(n_cells)


@both_searches
@pytest.mark.parametrize("k", [2, 17, 18, 130])
def test_n_neighbors_counts_the_cell_itself(n_cells, k):
    adata = neighbored(blobs(n_cells)[0], k)
    assert (np.diff(adata.obsp["distances"].indptr) == k - 1).all()
    assert recall(adata) >= least_recall(n_cells)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
def test_thousands_of_neighbors_are_exact_at_a_large_offset(metric):
    points = blobs(2103)[0].astype(float) + (1e9 if metric == "euclidean" else 0)
    points[1] = points[0]
    assert recall(neighbored(points, 2050, metric=metric), metric=metric, rows=np.arange(50)) == 1


@pytest.mark.parametrize(("n_cells", "transformer"), [(10_000, None), (N_APPROXIMATE, "sklearn")])
def test_the_search_is_exact_to_ten_thousand_cells_and_beyond_on_request(n_cells, transformer):
    assert recall(neighbored(blobs(n_cells, 30, 1)[0], transformer=transformer)) == 1


@pytest.mark.parametrize(
    ("key_added", "key", "prefix"), [(None, "neighbors", ""), ("neighbors", "neighbors", ""), ("k", "k", "k_")]
)
def test_slots_follow_scanpys_conventions(key_added, key, prefix):
    adata = neighbored(POINTS, key_added=key_added)
    assert set(adata.uns) == {key}
    assert set(adata.obsp) == {adata.uns[key]["connectivities_key"], adata.uns[key]["distances_key"]}
    assert set(adata.obsp) == {f"{prefix}connectivities", f"{prefix}distances"}
    for graph in adata.obsp.values():
        assert type(graph) is sparse.csr_matrix
        assert graph.dtype == np.float32


def test_copy_leaves_the_original_alone():
    adata = cells(POINTS)
    result = ux.pp.neighbors(adata, copy=True)
    assert as_bytes(adata) == as_bytes(cells(POINTS))
    assert ux.pp.neighbors(adata) is None
    assert as_bytes(adata) == as_bytes(result)


@pytest.mark.parametrize(
    ("n_vars", "arguments", "source", "width"),
    [
        (50, {}, "X", 50),
        (51, {}, "X_pca", 10),
        (51, {"n_pcs": 3}, "X_pca", 3),
        (51, {"n_pcs": 0}, "X", 51),
        (51, {"use_rep": "X"}, "X", 51),
        (50, {"use_rep": "other", "n_pcs": 4}, "other", 4),
    ],
)
def test_the_representation_is_chosen_by_scanpys_rules(n_vars, arguments, source, width):
    adata = AnnData(blobs(N_EXACT, n_vars, seed=1)[0], obsm={"X_pca": POINTS, "other": blobs(seed=2)[0]})
    ux.pp.neighbors(adata, **arguments)
    assert recall(adata, (adata.X if source == "X" else adata.obsm[source])[:, :width]) == 1


def test_scanpy_twos_name_for_the_pca_is_read():
    adata = AnnData(blobs(N_EXACT, 60)[0], obsm={"pca": POINTS})
    ux.pp.neighbors(adata)
    assert recall(adata, POINTS) == 1


def test_a_missing_pca_is_computed_with_a_warning():
    adata = AnnData(blobs(N_EXACT, 60)[0])
    with pytest.warns(UserWarning, match="X_pca.* is missing") as caught:
        ux.pp.neighbors(adata)
    assert caught[0].filename == __file__
    assert adata.obsm["X_pca"].shape == (N_EXACT, 50)
    assert recall(adata) == 1


@pytest.mark.parametrize("bandwidth", [0.5, 1.0, 2.0])
@pytest.mark.parametrize("connectivity", [1, 2])
def test_weights_are_umaps_formula(bandwidth, connectivity):
    adata = neighbored(POINTS, 20, bandwidth=bandwidth, local_connectivity=connectivity)
    indices, distances = stored_neighbors(adata)
    excess = np.maximum(distances - distances[:, [connectivity - 1]], 0).astype(float)
    low, high = np.zeros((N_EXACT, 1)), np.full((N_EXACT, 1), 100.0)
    for _ in range(50):
        sigma = (low + high) / 2
        is_wide = np.exp(-excess / sigma).sum(axis=1, keepdims=True) > bandwidth * np.log2(20)
        low, high = np.where(is_wide, low, sigma), np.where(is_wide, sigma, high)
    sigma = np.maximum(sigma, 1e-3 * distances.sum(axis=1, keepdims=True) / 20)
    directed = np.zeros((N_EXACT, N_EXACT))
    np.put_along_axis(directed, indices, np.exp(-excess / sigma), axis=1)
    expected = directed + directed.T - directed * directed.T
    np.testing.assert_allclose(adata.obsp["connectivities"].toarray(), expected, atol=1e-4)


@pytest.mark.parametrize(
    "distances",
    [
        DISTANCES,
        kneighbors_graph(POINTS, 14, mode="distance"),
        kneighbors_graph(POINTS, 15, mode="distance", include_self=True),
        sparse.coo_array(kneighbors_graph(POINTS, 40, mode="distance")),
    ],
    ids=["full", "sparse", "with self", "wider"],
)
def test_precomputed_distances_give_the_graph_of_their_points(distances):
    expected, before = neighbored(POINTS).obsp, as_bytes(distances)
    given, by_key = neighbored(POINTS[::-1], distances=distances), cells(POINTS[::-1])
    by_key.obsp["mine"] = distances.tocsr() if sparse.issparse(distances) else distances
    ux.pp.neighbors(by_key, distances="mine")
    for key in expected:
        assert abs(given.obsp[key] - expected[key]).max() < 1e-4
        assert as_bytes(by_key.obsp[key]) == as_bytes(given.obsp[key])
    assert as_bytes(distances) == before


def test_x_itself_may_be_the_distances():
    adata = AnnData(DISTANCES)
    ux.pp.neighbors(adata, metric="precomputed")
    assert recall(adata, POINTS) == 1


def test_too_few_precomputed_neighbors_lower_k_with_a_warning():
    with pytest.warns(UserWarning, match="`n_neighbors` is 6"):
        adata = neighbored(POINTS, distances=kneighbors_graph(POINTS, 5, mode="distance"))
    assert adata.uns["neighbors"]["params"]["n_neighbors"] == 6


def test_a_transformers_own_settings_hold():
    adata = neighbored(POINTS, transformer=KNeighborsTransformer(n_neighbors=8, metric="chebyshev"))
    assert adata.uns["neighbors"]["params"]["n_neighbors"] == 8
    assert recall(adata, metric="chebyshev") == 1


@pytest.mark.parametrize(
    ("arguments", "error", "match"),
    [
        ({"n_neighbors": 1}, ValueError, "`n_neighbors` must be at least 2"),
        ({"n_neighbors": 2.5}, TypeError, "`n_neighbors` must be a whole number"),
        ({"n_pcs": 11}, ValueError, r"`n_pcs` is 11, but `obsm\['X_pca'\]` has 10"),
        ({"n_pcs": -1}, ValueError, "`n_pcs`"),
        ({"use": "X_scvi"}, KeyError, "X_scvi.* is missing.*X_pca"),
        ({"use_rep": "X"}, KeyError, "`X` is missing"),
        ({"metric": 3}, TypeError, "`metric`"),
        ({"method": "tsne"}, ValueError, "`method`"),
        ({"knn": False}, ValueError, "`knn=False` needs"),
        ({"transformer": "faiss"}, ValueError, "`transformer`"),
        ({"local_connectivity": -1}, ValueError, "`local_connectivity`"),
        ({"set_op_mix_ratio": 1.1}, ValueError, "`set_op_mix_ratio`"),
        ({"bandwidth": float("nan")}, ValueError, "`bandwidth`"),
        ({"n_jobs": 0}, ValueError, "`n_jobs`"),
        ({"random_state": 1, "rng": 2}, ValueError, "either `random_state` or `rng`"),
        ({"key_added": "a/b"}, ValueError, "`key_added`"),
        ({"distances": "absent"}, KeyError, "absent.* is missing"),
        ({"distances": DISTANCES[:, 1:]}, ValueError, "`distances` has shape"),
        ({"distances": -DISTANCES}, ValueError, "negative or NaN"),
        ({"distances": DISTANCES * np.nan}, ValueError, "negative or NaN"),
        ({"distances": sparse.csr_matrix((N_EXACT, N_EXACT))}, ValueError, "no neighbor"),
    ],
)
def test_bad_arguments_are_refused_by_name(arguments, error, match):
    adata = neighbored(POINTS, 5)
    with refused(adata, error, match):
        ux.pp.neighbors(adata, **arguments)


def test_a_key_that_holds_another_result_is_refused():
    adata = cells(POINTS)
    adata.uns["leiden"] = {"params": {"resolution": 1.0}}
    with refused(adata, ValueError, r"uns\['leiden'\]` holds another result"):
        ux.pp.neighbors(adata, key_added="leiden")
