import numpy as np
import pytest
from anndata import read_h5ad
from helpers import as_bytes, blobs, cells, with_graph
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score

import sc_umapx as ux
from sc_umapx.core.scores import cells as cell_scores


@pytest.fixture
def adata():
    adata = cells(*blobs(apart=1.5))
    ux.tl.umap(adata)
    return adata


def test_the_score_counts_strangers_within_reach_of_the_median_neighbor(adata):
    ux.tl.reliability(adata)
    distances, graph = cdist(*[adata.obsm["X_umap"]] * 2), adata.obsp["connectivities"].toarray() > 0
    expected = []
    for cell, (row, is_neighbor) in enumerate(zip(distances, graph, strict=True)):
        strangers = np.delete(row, [cell, *np.flatnonzero(is_neighbor)])
        expected.append(max(0, 1 - 2 * np.mean(strangers <= np.quantile(row[is_neighbor], 0.5, method="lower"))))
    np.testing.assert_allclose(adata.obs["umap_reliability"], expected, atol=1e-6)


def test_ranks_among_a_sample_stay_near_the_exact_ones(monkeypatch):
    adata = cells(blobs(5_003)[0])
    adata.obsm["X_umap"] = adata.obsm["X_pca"][:, :2]
    exact = ux.tl.reliability(adata, copy=True).obs["umap_reliability"]
    monkeypatch.setattr(cell_scores, "MAX_FULLY_SCORED_CELLS", 100)
    errors = ux.tl.reliability(adata, copy=True).obs["umap_reliability"] - exact
    assert abs(errors.mean()) < 0.002
    assert 0 < errors.std() < 0.005


@pytest.mark.parametrize("name", ["pbmc10k_cite", "paul15", "thymus_25k"])
def test_moved_cells_are_found_in_real_data(real_data, name):
    adata, rng = read_h5ad(real_data / f"{name}.h5ad"), np.random.default_rng(0)
    ux.tl.umap(adata)
    is_moved = rng.permutation(adata.n_obs) < 0.02 * adata.n_obs
    adata.obsm["X_umap"][is_moved] = rng.choice(adata.obsm["X_umap"][~is_moved], is_moved.sum())
    ux.tl.reliability(adata)
    assert roc_auc_score(is_moved, -adata.obs["umap_reliability"]) >= 0.9


def test_random_and_collapsed_embeddings_score_near_zero(adata):
    adata.obsm["X_random"] = np.random.default_rng(0).permutation(adata.obsm["X_umap"])
    adata.obsm["point"] = np.zeros((adata.n_obs, 2))
    ux.tl.reliability(adata, "random")
    ux.tl.reliability(adata, "point", key_added="dot")
    assert adata.obs["random_reliability"].mean() < 0.15
    assert (adata.obs["dot_reliability"] == 0).all()


def test_stability_singles_out_a_cell_that_no_further_run_puts_there(adata):
    positions = adata.obsm["X_umap"]
    positions[7] = positions[np.linalg.norm(positions - positions[7], axis=1).argmax()]
    before = as_bytes(adata)
    one, many = (ux.tl.reliability(adata, n_runs=2, n_jobs=n_jobs, copy=True) for n_jobs in (1, 3))
    assert as_bytes(adata) == before
    assert as_bytes(one) == as_bytes(many)
    assert one.uns.pop("sc_umapx")["derived"]["X_umap"]["obs"] == ["umap_reliability", "umap_stability"]
    assert as_bytes(one) | {"obs": None} == before | {"obs": None}
    assert one.obs["umap_stability"].argmin() == 7
    assert 0.9 < one.obs["umap_stability"].median() < 1


def test_an_arbitrary_arrangement_is_less_stable_than_a_real_one():
    def stability(points):
        adata = cells(points.astype(np.float32))
        ux.tl.umap(adata)
        return ux.tl.reliability(adata, n_runs=2, copy=True).obs["umap_stability"].mean()

    rng = np.random.default_rng(0)
    assert stability(rng.normal(size=(600, 30))) < 0.8 < 0.95 < stability(rng.random((600, 2)) * [2, 1])


def test_a_bare_graph_is_enough_and_a_cell_without_edges_has_no_score(adata):
    keep = sparse.diags((np.arange(adata.n_obs) > 0).astype(np.float32))
    bare = with_graph(keep @ adata.obsp["connectivities"] @ keep)
    bare.obsm["X_umap"] = adata.obsm["X_umap"]
    bare.uns["umap"] = {"params": {"a": 0.583, "b": 1.334}}  # all that scanpy records
    ux.tl.reliability(bare, n_runs=1)
    assert np.flatnonzero(bare.obs["umap_reliability"].isna()).tolist() == [0]
    assert bare.obs["umap_stability"].median() > 0.7


def test_a_subset_is_scored_against_its_own_neighbors(adata):
    subset = adata[::4].copy()
    with pytest.warns(UserWarning, match="Cells were removed"):
        ux.tl.reliability(subset)
    assert subset.obs["umap_reliability"].notna().all()
    assert subset.obsp["distances"].nnz == 14 * subset.n_obs


def test_a_refusal_writes_nothing(adata):
    before = as_bytes(adata)
    with pytest.raises(ValueError, match="Leave `n_runs` at 0"):
        ux.tl.reliability(adata, "pca", n_runs=2)
    with pytest.raises(KeyError, match=r"obsm\['X_tsne'\]"):
        ux.tl.reliability(adata, "tsne")
    assert as_bytes(adata) == before
