"""Given starts, new cells and pinned ones."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from anndata.acc import A
from helpers import as_bytes, blobs, cells, edge_stretch, embedded, neighbored, purity, with_graph
from scipy import sparse, stats
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

import sc_umapx as ux


def n_pieces(positions, gap=0.75):
    """Count the pieces of at least 1% of the cells that no gap this wide divides."""
    tree = KDTree(positions)
    labels = sparse.csgraph.connected_components(tree.sparse_distance_matrix(tree, gap), directed=False)[1]
    return (np.bincount(labels) >= 0.01 * len(positions)).sum()


@pytest.fixture(scope="module")
def fork():
    """Two noisy branches from one stem, with their default map."""
    rng = np.random.default_rng(0)
    directions = rng.normal(size=(3, 30))
    points = 2.5 * rng.random((3000, 1)) * directions[rng.integers(3, size=3000)] + rng.normal(size=(3000, 30))
    adata = neighbored(points.astype(np.float32))
    ux.tl.umap(adata)
    return adata


@pytest.mark.parametrize("has_coordinates", [True, False])
@pytest.mark.parametrize("factor", [1e-3, 3, 1000])
def test_a_map_on_any_scale_comes_back_whole_and_the_same_way_round(fork, factor, has_coordinates):
    start = fork.obsm["X_umap"] @ [[0.6, 0.8], [0.8, -0.6]] * factor + 50 * factor
    adata = fork if has_coordinates else with_graph(fork.obsp["connectivities"])
    positions = ux.tl.umap(adata, init_pos=start, out=True)
    assert n_pieces(positions) == 1
    assert stats.pearsonr(positions, start).statistic.min() > 0.95


def test_an_outlier_in_the_start_changes_little(fork):
    start = fork.obsm["X_umap"].copy()
    start[0] = 1e6
    positions = ux.tl.umap(fork, init_pos=start, out=True)
    assert stats.pearsonr(positions, fork.obsm["X_umap"]).statistic.min() > 0.95
    assert np.ptp(positions) == pytest.approx(np.ptp(fork.obsm["X_umap"]), rel=0.25)


@pytest.mark.parametrize("seed", range(3))
def test_a_random_array_ends_as_well_as_the_default(fork, seed):
    positions = ux.tl.umap(fork, init_pos=np.random.default_rng(seed).normal(size=(3000, 2)), out=True)
    graph, true = fork.obsp["connectivities"], pdist(fork.obsm["X_pca"][:500])
    ours, default = (stats.spearmanr(pdist(one[:500]), true)[0] for one in (positions, fork.obsm["X_umap"]))
    assert n_pieces(positions) == 1
    assert edge_stretch(positions, graph) < 1.1 * edge_stretch(fork.obsm["X_umap"], graph)
    assert ours > default - 0.03


@pytest.mark.parametrize("arguments", [{"maxiter": 0}, {"alpha": 1e-6}])
def test_without_epochs_or_steps_each_cell_stays_near_its_start(fork, arguments):
    positions = ux.tl.umap(fork, init_pos="X_umap", out=True, **arguments)
    assert stats.pearsonr(positions, fork.obsm["X_umap"]).statistic.min() > 0.99


def growing(apart, n_cells=4000):
    """Return cells whose `X_umap` is NaN for type 0 and a third of the others, their types, and the old ones."""
    points, types = blobs(n_cells, n_types=6, apart=apart)
    is_old = (types > 0) & (np.arange(n_cells) % 3 > 0)
    adata = cells(points)
    adata.obsm["X_umap"] = np.full((n_cells, 2), np.nan, np.float32)
    adata.obsm["X_umap"][is_old] = embedded(points[is_old])
    return adata, types, is_old


@pytest.mark.parametrize("apart", [1.5, 6], ids=["touching", "disconnected"])
@pytest.mark.parametrize("factor", [1, 1000, 1e-3])
def test_pinned_cells_stay_and_a_new_type_gets_a_cluster_of_its_own(apart, factor):
    adata, types, is_old = growing(apart)
    start, fresh = adata.obsm["X_umap"] * np.float32(factor) + np.float32(factor), embedded(adata.obsm["X_pca"])
    positions = ux.tl.umap(adata, init_pos=start, pin=is_old, out=True)
    np.testing.assert_array_equal(positions[is_old], start[is_old])
    assert purity(positions, types) > purity(fresh, types) - 0.02
    assert purity(positions, types == 0) > purity(fresh, types == 0) - 0.01
    assert 0.5 < positions[types == 0].std(axis=0).mean() / positions[types == 1].std(axis=0).mean() < 2


@pytest.mark.parametrize("has_coordinates", [True, False])
@pytest.mark.parametrize("apart", [1.5, 6])
def test_new_cells_without_a_pin_join_a_map_that_keeps_its_arrangement(apart, has_coordinates):
    adata, types, is_old = growing(apart)
    start, fresh = adata.obsm["X_umap"], embedded(adata.obsm["X_pca"])
    adata = adata if has_coordinates else with_graph(neighbored(adata.obsm["X_pca"]).obsp["connectivities"])
    positions = ux.tl.umap(adata, init_pos=start, out=True)
    assert stats.pearsonr(positions[is_old], start[is_old]).statistic.min() > 0.9
    assert purity(positions, types) > purity(fresh, types) - 0.02


def test_a_joined_sample_grows_the_stored_map_by_any_kind_of_mask(tmp_path):
    points, _ = blobs(900)
    old, new = cells(points[:600]), cells(points[600:])
    ux.tl.umap(old)
    old.obs["is_old"] = True
    both = ad.concat([old, new], join="outer", index_unique="-")
    mask = np.arange(900) < 600
    expected = ux.tl.umap(both, init_pos="X_umap", pin=mask, out=True, n_jobs=1)
    for pin in ("is_old", A.obs["is_old"], both.obs["is_old"], list(mask), pd.array(mask, "boolean")):
        np.testing.assert_array_equal(ux.tl.umap(both, pin=pin, out=True), expected)
    ux.tl.umap(both, pin="is_old")
    np.testing.assert_array_equal(both.obsm["X_umap"][:600], old.obsm["X_umap"])
    both.write_h5ad(tmp_path / "grown.h5ad")
    ux.tl.ingest(query := cells(points[600:700]), ad.read_h5ad(tmp_path / "grown.h5ad"))
    assert np.median(np.linalg.norm(query.obsm["X_umap"] - expected[600:700], axis=1)) < 1


@pytest.mark.parametrize("n_pinned", [0, 1, 17, 399, 400])
@pytest.mark.parametrize("n_components", [1, 2, 3])
def test_any_number_of_cells_can_be_pinned(n_pinned, n_components):
    points, types = blobs(400)
    start = embedded(points, n_components=n_components)
    positions = embedded(points, init_pos=start, pin=np.arange(400) < n_pinned, n_components=n_components, rng=1)
    np.testing.assert_array_equal((positions == start).all(axis=1), np.arange(400) < n_pinned)
    assert purity(positions, types) > 0.99


OLD = np.arange(400) < 300


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"pin": ~OLD}, ValueError, "marks 100 cells whose start is NaN, first '300'"),
        ({"pin": OLD.astype(int)}, TypeError, "True and False"),
        ({"pin": "sample"}, TypeError, "True and False"),
        ({"pin": "old"}, KeyError, "missing.*sample"),
        ({"pin": np.flatnonzero(OLD)}, ValueError, r"shape \(300,\)"),
        ({"pin": pd.Series(OLD, np.arange(400)[::-1].astype(str))}, ValueError, "another order"),
        ({"pin": OLD, "init_pos": "spectral"}, ValueError, "needs the cells' positions"),
        ({"pin": OLD, "densmap": True}, ValueError, "without `densmap`"),
        ({"pin": OLD, "output_metric": "torus"}, ValueError, "flat map"),
        ({"pin": OLD, "sketch": 200}, ValueError, "cannot go with `sketch`"),
        ({"init_pos": "X_umap", "output_metric": "torus"}, ValueError, "only a flat map can grow"),
        ({"init_pos": np.tile([0, np.nan], (400, 1))}, ValueError, "partly NaN"),
        ({"init_pos": np.tile([0, np.inf], (400, 1))}, ValueError, "infinite"),
    ],
)
def test_what_cannot_be_pinned_or_grown_is_refused_and_changes_nothing(arguments, error, message):
    adata = cells(blobs(400)[0])
    adata.obs["sample"] = np.where(OLD, "old", "new")
    adata.obsm["X_umap"] = np.where(OLD[:, None], adata.obsm["X_pca"][:, :2], np.nan)
    before = as_bytes(adata)
    with pytest.raises(error, match=message):
        ux.tl.umap(adata, **arguments)
    assert as_bytes(adata) == before
