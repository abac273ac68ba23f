"""Scanpy and umap-learn as oracles, and scanpy as the reader of what we write."""

import inspect
import warnings
from functools import cache

import anndata
import matplotlib.pyplot as plt
import muon
import numpy as np
import pytest
import scanpy as sc
from anndata.acc import A
from helpers import as_bytes, blobs, cells, edge_stretch, neighbored, purity
from mudata import MuData
from scipy import sparse, stats
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors
from umap.umap_ import find_ab_params, fuzzy_simplicial_set

import sc_umapx as ux

SEARCHES = [(15, "euclidean"), (3, "euclidean"), (40, "cosine"), (15, "correlation"), (15, "manhattan")]
CALIBRATIONS = [(1.0, 0.0), (1.0, 0.3), (0.0, 1.0), (0.5, 1.0), (2.5, 1.0)]
CURVES = [(0.5, 1.0), (0.001, 1.0), (0.0, 1.0), (0.1, 1.0), (0.99, 1.0), (0.3, 2.0), (0.2, 0.5)]
POINTS, TYPES = blobs(apart=3)


@cache
def by_scanpy(k=15, **options):
    sc.pp.neighbors(adata := cells(POINTS), k, use=A.obsm["X_pca"], **options)
    return adata


@pytest.mark.parametrize(("k", "metric"), SEARCHES)
def test_graphs_equal_scanpys(k, metric):
    ours, theirs = neighbored(POINTS, k, use=A.obsm["X_pca"], metric=metric), by_scanpy(k, metric=metric)
    for key in ("connectivities", "distances"):
        assert abs(ours.obsp[key] - theirs.obsp[key]).max() < 1e-4
    for name in ("n_neighbors", "method", "metric", "use_rep"):
        assert ours.uns["neighbors"]["params"][name] == theirs.uns["neighbors"]["params"][name]


@pytest.mark.parametrize(("connectivity", "mix"), CALIBRATIONS)
def test_calibration_equals_umap_learns(connectivity, mix):
    ours = neighbored(POINTS, local_connectivity=connectivity, set_op_mix_ratio=mix)
    distances, indices = NearestNeighbors(n_neighbors=15).fit(POINTS).kneighbors(POINTS)
    distances[:, 0] = 0
    options = {"local_connectivity": connectivity, "set_op_mix_ratio": mix}
    theirs = fuzzy_simplicial_set(POINTS, 15, None, None, knn_indices=indices, knn_dists=distances, **options)[0]
    assert abs(ours.obsp["connectivities"] - theirs).max() < 1e-4


def test_the_gaussian_kernel_is_scanpys():
    ours = neighbored(POINTS, method="gauss")
    assert abs(ours.obsp["connectivities"] - by_scanpy(method="gauss").obsp["connectivities"]).max() < 1e-6
    ux.tl.umap(ours)
    assert purity(ours.obsm["X_umap"], TYPES) > 0.99


@pytest.mark.parametrize(("min_dist", "spread"), CURVES)
def test_a_and_b_equal_umap_learns(min_dist, spread):
    params = ux.tl.umap(cells(POINTS), min_dist=min_dist, spread=spread, maxiter=0, copy=True).uns["umap"][
        "params"
    ]
    assert (params["a"], params["b"]) == pytest.approx(find_ab_params(spread, min_dist), rel=1e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("search", SEARCHES)
def test_scanpys_graph_is_laid_out_and_left_alone(search):
    adata = by_scanpy(search[0], metric=search[1]).copy()
    ux.tl.umap(adata)
    assert as_bytes(adata.obsp) == as_bytes(by_scanpy(search[0], metric=search[1]).obsp)
    assert edge_stretch(adata.obsm["X_umap"], adata.obsp["connectivities"]) < 0.2


@pytest.mark.parametrize("change", ["subset", "new PCA"])
def test_a_stale_graph_of_scanpys_is_noticed_and_kept(change):
    adata = by_scanpy()[:: 2 if change == "subset" else 1].copy()
    if change == "new PCA":
        adata.obsm["X_pca"] = blobs(seed=1)[0]
    before = as_bytes(adata.obsp)
    with pytest.warns(UserWarning, match="rebuilt"):
        ux.tl.umap(adata)
    assert as_bytes(adata.obsp) == before
    assert as_bytes(adata.obsm) == as_bytes(ux.tl.umap(cells(adata.obsm["X_pca"]), copy=True).obsm)


@pytest.mark.parametrize(("ours", "theirs"), [(ux.pp.neighbors, sc.pp.neighbors), (ux.tl.umap, sc.tl.umap)])
def test_every_argument_of_scanpys_is_accepted(ours, theirs):
    assert inspect.signature(theirs).parameters.keys() <= inspect.signature(ours).parameters.keys()


@pytest.mark.parametrize("key", [None, "mine"])
def test_leiden_finds_the_clusters_and_plots_show_our_positions(key):
    adata = cells(POINTS, TYPES)
    ux.pp.neighbors(adata, key_added=key)
    ux.tl.umap(adata, neighbors_key=key, key_added=key)
    graph = f"{key}_connectivities" if key else "connectivities"
    sc.tl.leiden(adata, 0.3, flavor="igraph", n_iterations=2, use=A.obsp[graph])
    assert adjusted_rand_score(TYPES, adata.obs["leiden"]) > 0.99
    axes = sc.pl.embedding(adata, key or "umap", color="leiden", edges=True, neighbors_key=key, show=False)
    np.testing.assert_array_equal(axes.collections[0].get_offsets(), adata.obsm[key or "X_umap"])
    plt.close("all")


def test_paga_diffmap_and_dpt_follow_a_trajectory_and_paga_starts_a_layout():
    time = np.linspace(0, 1, 400)
    points = 20 * time[:, None] + np.random.default_rng(0).normal(size=(400, 5))
    adata = cells(points, (time * 3.999).astype(int))
    ux.pp.neighbors(adata)
    sc.tl.paga(adata, "cell_type")
    np.testing.assert_array_equal(
        adata.uns["paga"]["connectivities"].toarray() > 0, np.eye(4, k=1) + np.eye(4, k=-1)
    )
    adata.uns["iroot"] = 0
    sc.tl.diffmap(adata)
    sc.tl.dpt(adata)
    assert stats.spearmanr(adata.obs["dpt_pseudotime"], time)[0] > 0.98

    sc.pl.paga(adata, pos=np.array([[0.0, 3], [0.1, 2], [0, 1], [0.1, 0]]), show=False)
    plt.close("all")
    ux.tl.umap(adata, init_pos="paga")
    assert stats.spearmanr(adata.obsm["X_umap"][:, 1], time)[0] < -0.9


@pytest.mark.filterwarnings("error:.*rebuilt")
@pytest.mark.parametrize("form", ["h5ad", "zarr"])
@pytest.mark.parametrize("arguments", [{}, {"metric": "minkowski", "metric_kwds": {"p": 3}, "n_pcs": 5}])
def test_results_survive_a_round_trip(tmp_path, form, arguments):
    adata = neighbored(POINTS, rng=np.random.default_rng(1), **arguments)
    ux.tl.umap(adata)
    with anndata.settings.override(allow_write_nullable_strings=True):
        getattr(adata, f"write_{form}")(tmp_path / f"cells.{form}")
    back = getattr(anndata, f"read_{form}")(tmp_path / f"cells.{form}")
    assert back.uns == adata.uns
    assert as_bytes(back.obsp) == as_bytes(adata.obsp)
    assert all(isinstance(graph, sparse.csr_matrix) for graph in back.obsp.values())
    ux.tl.umap(back, key_added="again")
    assert as_bytes(back.obsm["again"]) == as_bytes(back.obsm["X_umap"]) == as_bytes(adata.obsm["X_umap"])


def test_real_cells_keep_their_types_together(real_data):
    adata = anndata.read_h5ad(real_data / "pbmc3k.h5ad")
    ux.tl.umap(adata)
    types = adata.obs["cell_type"].cat.codes
    assert purity(adata.obsm["X_umap"], types) > purity(adata.obsm["X_pca"], types) - 0.03


def with_genes():
    adata = anndata.AnnData(np.tile(POINTS, 6), cells(POINTS, TYPES).obs)
    sc.pp.pca(adata, 8)
    return adata


def test_scanpy_ingests_onto_our_graph():
    accuracies = []
    for neighbors in (ux.pp.neighbors, sc.pp.neighbors):
        neighbors(reference := with_genes())
        sc.tl.ingest(
            query := anndata.AnnData(reference.X[::2]), reference, obs="cell_type", embedding_method="pca"
        )
        accuracies.append(np.mean(np.asarray(query.obs["cell_type"]) == TYPES[::2].astype(str)))
    assert accuracies[0] == pytest.approx(accuracies[1], abs=0.01)
    assert accuracies[0] > 0.95


@pytest.mark.filterwarnings("ignore::FutureWarning:muon")
def test_muon_builds_on_our_graphs_and_we_on_its_own():
    mdata = MuData({"rna": with_genes(), "prot": anndata.AnnData(POINTS[:, :5], var={"var_names": list("abcde")})})
    for modality in mdata.mod.values():
        ux.pp.neighbors(modality)
    muon.pp.neighbors(mdata)
    with warnings.catch_warnings(action="error", category=UserWarning):
        ux.tl.umap(mdata)
    assert purity(mdata.obsm["X_umap"], TYPES) > 0.99
    assert ux.metrics.trustworthiness(mdata) == ux.metrics.trustworthiness(mdata, use=["rna", "prot"])
    with pytest.raises(ValueError, match="WNN"):
        ux.metrics.reproducibility(mdata)


@pytest.mark.parametrize("use", [None, ["X_pca", "cell_type"]])
def test_scanpys_other_readers_take_our_graph(use):
    ux.pp.neighbors(adata := with_genes(), use=use)
    sc.tl.umap(adata, maxiter=50)
    sc.tl.draw_graph(adata, "fr")
    assert min(purity(adata.obsm[key], TYPES) for key in ("X_umap", "X_draw_graph_fr")) > 0.95
    assert sc.metrics.morans_i(adata, vals=TYPES.astype(float)) > 0.95
