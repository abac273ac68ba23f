import pickle

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from helpers import N_APPROXIMATE, as_bytes, blobs, both_searches, cells, purity
from mapped import ingested
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.manifold import TSNE
from sklearn.neighbors import KNeighborsTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import sc_umapx as ux

POINTS, TYPES = blobs()


@pytest.mark.filterwarnings("ignore:There are only")
@parametrize_with_checks([ux.UMAP(), ux.NeighborsTransformer(5)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@both_searches
def test_the_bits_are_those_of_tl_umap_and_tl_ingest(n_cells):
    points = blobs(n_cells + 50)[0]
    adata, graph = cells(points[50:]), {"metric": "cosine", "set_op_mix_ratio": 0.8, "local_connectivity": 2}
    ux.pp.neighbors(adata, 9, **graph)
    ux.tl.umap(adata, min_dist=0.1, n_components=3, maxiter=30, alpha=0.7, gamma=2, init_pos="random", rng=4)
    layout = {"n_epochs": 30, "learning_rate": 0.7, "repulsion_strength": 2, "init": "random", "random_state": 4}
    fitted = ux.UMAP(9, 3, min_dist=0.1, **graph, **layout).fit(points[50:])
    assert as_bytes(fitted.embedding_) == as_bytes(adata.obsm["X_umap"])
    assert as_bytes(fitted.graph_) == as_bytes(adata.obsp["connectivities"])
    assert as_bytes(fitted.transform(points[:50])) == as_bytes(ingested(points[:50], adata, None).obsm["X_umap"])


def test_labels_are_a_second_view_and_minus_one_is_unknown():
    labels = np.random.default_rng(0).integers(-1, 2, len(POINTS))
    adata = cells(POINTS, labels)
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.remove_categories("-1")
    fitted = ux.UMAP().fit(POINTS, labels)
    assert as_bytes(fitted.embedding_) == as_bytes(ux.tl.umap(adata, use=["X_pca", "cell_type"], out=True))
    assert purity(fitted.embedding_[labels >= 0], labels[labels >= 0]) > 0.9
    assert as_bytes(ux.UMAP(target_weight=0).fit(POINTS, labels).embedding_) == as_bytes(
        ux.UMAP().fit_transform(POINTS)
    )


def test_a_continuous_target_orders_the_rows():
    target = np.random.default_rng(0).random(len(POINTS))
    positions = ux.UMAP(target_metric="euclidean", target_weight=0.8).fit_transform(POINTS, target)
    assert purity(positions, target > 0.5) > 0.9
    with pytest.raises(ValueError, match="set `target_metric`"):
        ux.UMAP().fit(POINTS, target)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_each_row_is_placed_on_its_own_and_a_fitted_one_where_it_is(container):
    fitted = pickle.loads(pickle.dumps(ux.UMAP().fit(container(POINTS[:300]))))
    together = fitted.transform(container(POINTS))
    np.testing.assert_array_equal(together[:300], fitted.embedding_)
    np.testing.assert_array_equal(fitted.transform(POINTS[350:351]), together[350:351])
    assert purity(together, TYPES) == 1


def test_a_pipeline_gives_a_data_frame():
    frame = pd.DataFrame(POINTS, [f"cell {i}" for i in range(len(POINTS))]).add_prefix("marker ")
    result = make_pipeline(StandardScaler(), ux.UMAP()).set_output(transform="pandas").fit_transform(frame)
    assert (list(result), list(result.index)) == (["umap0", "umap1"], list(frame.index))


def test_precomputed_distances_embed_and_do_not_transform():
    fitted = ux.UMAP(metric="precomputed").fit(distances := cdist(POINTS, POINTS))
    assert purity(fitted.embedding_, TYPES) == 1
    with pytest.raises(ValueError, match="no place among precomputed"):
        fitted.transform(distances)


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_the_transformer_equals_scikit_learns(mode, metric):
    ours, theirs = (
        kind(n_neighbors=7, mode=mode, metric=metric) for kind in (ux.NeighborsTransformer, KNeighborsTransformer)
    )
    for method, rows in (("fit_transform", POINTS[:300]), ("transform", POINTS[300:])):
        found, expected = (getattr(one, method)(rows.astype(np.float64)) for one in (ours, theirs))
        np.testing.assert_array_equal(found.indices, expected.indices)
        np.testing.assert_allclose(found.data, expected.data, atol=1e-5)


def test_the_transformer_keeps_its_recall_where_it_approximates():
    points = blobs(2 * N_APPROXIMATE)[0]
    found, expected = (
        kind(n_neighbors=5).fit(points[500:]).transform(points[:500])
        for kind in (ux.NeighborsTransformer, KNeighborsTransformer)
    )
    assert found.multiply(expected).nnz > 0.98 * expected.nnz


@pytest.mark.parametrize("function", [sc.pp.neighbors, sc.pp.bbknn])
def test_scanpy_builds_its_own_graph_with_the_transformer(function):
    ours, theirs = (sc.AnnData(POINTS, {"batch": pd.Categorical(np.arange(len(POINTS)) % 3)}) for _ in range(2))
    function(ours, transformer=ux.NeighborsTransformer())
    function(theirs)
    assert abs(ours.obsp["connectivities"] - theirs.obsp["connectivities"]).max() < 1e-3


def test_tsne_takes_the_transformer():
    tsne = TSNE(perplexity=5, metric="precomputed", init="random", max_iter=250, random_state=0)
    assert purity(make_pipeline(ux.NeighborsTransformer(16), tsne).fit_transform(POINTS), TYPES) > 0.95
