"""Graphs that other tools made, and graphs that no longer fit their cells."""

import numpy as np
import pytest
from helpers import (
    N_EXACT,
    as_bytes,
    blobs,
    both_searches,
    edge_stretch,
    neighbored,
    purity,
    refused,
    with_graph,
)
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.neighbors import kneighbors_graph

import sc_umapx as ux

POINTS, TYPES = blobs()


@pytest.fixture
def graph():
    return neighbored(POINTS).obsp["connectivities"]


def laid_out(graph):
    adata = with_graph(graph)
    before = as_bytes(adata.obsp)
    ux.tl.umap(adata)
    assert as_bytes(adata.obsp) == before
    assert set(adata.uns) == {"umap"}
    return adata.obsm["X_umap"]


def unsorted(graph):
    order = np.lexsort((-graph.indices, graph.tocoo().row))
    return sparse.csr_matrix((graph.data[order], graph.indices[order], graph.indptr))


def with_wide_indices(graph):
    graph.indices, graph.indptr = graph.indices.astype(np.int64), graph.indptr.astype(np.int64)
    return graph


def read_only(graph):
    for part in (graph.data, graph.indices, graph.indptr):
        part.flags.writeable = False
    return graph


def with_stored_zeros(graph):
    full = sparse.csr_matrix(np.ones(graph.shape))
    full.data = graph.toarray().ravel()
    return full


FORMS = {
    "unsorted": unsorted,
    "self loops": lambda graph: (graph + sparse.eye(N_EXACT)).tocsr(),
    "self loops above 1": lambda graph: (graph + 9 * sparse.eye(N_EXACT)).tocsr(),
    "weights above 1": lambda graph: graph * 64,
    "faint weights": lambda graph: graph * 2.0**-40,
    "one triangle": lambda graph: sparse.triu(graph, format="csr"),
    "repeated entries": lambda g: sparse.csr_matrix(
        (np.repeat(g.data / 2, 2), np.repeat(g.indices, 2), 2 * g.indptr)
    ),
    "stored zeros": with_stored_zeros,
    "64-bit indices": with_wide_indices,
    "read-only": read_only,
    "float64": lambda graph: graph.astype(np.float64),
    "csr_array": sparse.csr_array,
    "csc": sparse.csc_matrix,
    "dense": lambda graph: graph.toarray(),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_a_graph_gives_the_same_layout(graph, form):
    graph.data = np.maximum(np.round(graph.data * 256), 1) / 256  # so that every form is exact
    np.testing.assert_array_equal(laid_out(FORMS[form](graph.copy())), laid_out(graph))


@pytest.mark.parametrize("dtype", [bool, np.int64, np.float64])
def test_a_directed_adjacency_matrix_is_laid_out(dtype):
    graph = kneighbors_graph(POINTS, 10, include_self=True).astype(dtype)
    positions = laid_out(graph)
    assert purity(positions, TYPES) == 1
    assert edge_stretch(positions, graph) < 0.2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "params",
    [
        {"n_neighbors": 6, "method": "umap", "metric": "euclidean", "n_pcs": 50, "use_rep": "X_pca", "bbknn": {}},
        {"n_neighbors": 20, "method": "umap", "metric": "euclidean", "use_rep": {"rna": -1}, "n_pcs": {"rna": -1}},
        {"n_neighbors": np.array([15]), "method": np.array(["umap"])},
        {},
    ],
    ids=["bbknn", "muon", "old anndata", "no parameters"],
)
def test_another_tools_graph_is_used_even_where_the_pca_disagrees(graph, params):
    adata = with_graph(graph)
    adata.obsm["X_pca"] = blobs(n_features=50, seed=1)[0]
    adata.uns["neighbors"] = {
        "connectivities_key": "connectivities",
        "distances_key": "distances",
        "params": params,
    }
    ux.tl.umap(adata)
    assert purity(adata.obsm["X_umap"], TYPES) == 1


@pytest.mark.parametrize("weight", [-0.5, np.nan, np.inf, 1e300])
@pytest.mark.filterwarnings("ignore:overflow")
def test_impossible_weights_are_refused(graph, weight):
    graph = graph.astype(np.float64)
    graph.data[7] = weight
    adata = with_graph(graph)
    with refused(adata, ValueError, r"obsp\['connectivities'\]` has negative, NaN or infinite weights"):
        ux.tl.umap(adata)


@pytest.mark.parametrize(
    ("part", "value"), [("indices", N_EXACT), ("indices", -1), ("indices", 2**32 + 1), ("indptr", 10**6)]
)
def test_indices_out_of_range_are_refused(graph, part, value):
    adata = with_graph(with_wide_indices(graph))
    getattr(adata.obsp["connectivities"], part)[7] = value
    with refused(adata, ValueError, r"obsp\['connectivities'\]`.*out of range"):
        ux.tl.umap(adata)


def test_a_graph_without_edges_is_refused():
    adata = with_graph(sparse.eye(9, format="csr"))
    with refused(adata, ValueError, "has no edges"):
        ux.tl.umap(adata)


@both_searches
@pytest.mark.parametrize("change", ["subset", "new PCA", "one value"])
def test_a_stale_graph_is_rebuilt_from_its_record(n_cells, change):
    recipe = {"n_neighbors": 9, "metric": "cosine", "n_pcs": 7, "local_connectivity": 2, "key_added": "rna"}
    adata = neighbored(blobs(n_cells)[0], **recipe)
    if change == "subset":
        adata = adata[1:].copy()
    elif change == "new PCA":
        adata.obsm["X_pca"] = blobs(n_cells, seed=1)[0]
    else:
        adata.obsm["X_pca"][-1, 6] += 1
    with pytest.warns(UserWarning, match="It is rebuilt from the recorded parameters"):
        ux.tl.umap(adata, neighbors_key="rna")
    fresh = ux.tl.umap(neighbored(adata.obsm["X_pca"], **recipe), neighbors_key="rna", copy=True)
    for slot in ("obsm", "obsp", "uns"):
        assert as_bytes(getattr(adata, slot)) == as_bytes(getattr(fresh, slot))


@pytest.mark.filterwarnings("error")
def test_reordering_the_cells_keeps_the_graph():
    adata = neighbored(POINTS)[np.argsort(TYPES)].copy()
    ux.tl.umap(adata)
    assert purity(adata.obsm["X_umap"], np.sort(TYPES)) == 1


def test_a_pca_whose_rows_alone_were_reordered_is_noticed():
    adata = neighbored(POINTS)
    adata.obsm["X_pca"] = POINTS[::-1].copy()
    with pytest.warns(UserWarning, match="rebuilt"):
        ux.tl.umap(adata)
    assert purity(adata.obsm["X_umap"], TYPES[::-1]) == 1


@pytest.mark.parametrize("lost", ["distances", "function", "representation"])
def test_a_subset_that_cannot_be_rebuilt_is_refused_with_a_way_out(lost):
    arguments = {"distances": {"distances": cdist(POINTS[:99], POINTS[:99])}, "function": {"metric": cosine}}
    adata = neighbored(POINTS[:99], **arguments.get(lost, {}))[:80].copy()
    if lost == "representation":
        del adata.obsm["X_pca"]
    with refused(adata, ValueError, "Cells were removed.*neighbors_key='connectivities'"):
        ux.tl.umap(adata)
    ux.tl.umap(adata, neighbors_key="connectivities")
    assert purity(adata.obsm["X_umap"], TYPES[:80]) > 0.95


def cosine(x, y):
    """Share a name with a built-in metric, which must not be used in its place."""
    return np.abs(x - y).sum()


def test_a_record_from_a_newer_version_is_refused():
    adata = neighbored(POINTS)
    adata.uns["neighbors"]["sc_umapx"]["format"] += 1
    with refused(adata, ValueError, "Upgrade sc_umapx"):
        ux.tl.umap(adata)
