import anndata
import numpy as np
import pytest
from helpers import as_bytes, blobs, cells, purity, with_graph
from scipy import sparse
from scipy.spatial import KDTree

import sc_umapx as ux


def log_radii(points):
    return np.log(np.mean(KDTree(points).query(points, range(2, 16))[0] ** 2, axis=1))


def uneven(n_cells=900, seed=0):
    """Three far clusters of widths 1, 2 and 4."""
    rng, types = np.random.default_rng(seed), np.arange(n_cells) % 3
    return cells(rng.normal(size=(n_cells, 10)) * 2.0 ** types[:, None] + 40 * np.eye(10)[types], types)


def density_correlation(adata):
    return np.corrcoef(log_radii(adata.obsm["X_pca"]), log_radii(adata.obsm["X_umap"]))[0, 1]


def test_density_is_kept_where_plain_umap_erases_it():
    plain, dense = (ux.tl.umap(uneven(), densmap=densmap, copy=True) for densmap in (False, True))
    assert density_correlation(plain) < 0.4
    assert density_correlation(dense) > 0.85
    assert purity(dense.obsm["X_umap"], dense.obs["cell_type"]) > 0.99


def test_a_dense_cluster_nested_in_a_sparse_one_shows_as_such():
    is_core = np.arange(1500) < 500
    points = np.random.default_rng(0).normal(size=(1500, 50)) * np.where(is_core, 0.3, 1.0)[:, None]
    positions = ux.tl.umap(cells(points), densmap=True, copy=True).obsm["X_umap"]
    from_centre = np.linalg.norm(positions - np.median(positions[is_core], axis=0), axis=1)
    assert np.quantile(from_centre[is_core], 0.9) < np.quantile(from_centre[~is_core], 0.1)
    assert np.median(from_centre[is_core]) < np.median(from_centre[~is_core]) / 2
    # Around it, not beside it.
    assert np.linalg.norm(positions[is_core].mean(axis=0) - positions[~is_core].mean(axis=0)) < np.median(
        from_centre[~is_core] / 3
    )


def test_density_is_kept_on_real_data(real_data):
    adata = anndata.read_h5ad(real_data / "pbmc3k.h5ad")
    ux.tl.umap(adata, densmap=True)
    assert density_correlation(adata) > 0.8


def test_a_joint_graph_keeps_density():
    adata = uneven()
    adata.obsm["X_protein"] = uneven(seed=1).obsm["X_pca"]
    ux.pp.neighbors(adata, use=["X_pca", "X_protein"])
    ux.tl.umap(adata, densmap=True)
    assert density_correlation(adata) > 0.8


def test_another_tools_graph_keeps_density():
    ours = ux.pp.neighbors(uneven(), copy=True)
    adata = with_graph(ours.obsp["connectivities"])
    adata.obsp["near"] = sparse.csr_array(ours.obsp["distances"].astype(np.float64).tocsc()) + sparse.eye(900)
    adata.uns["neighbors"] = {"connectivities_key": "connectivities", "distances_key": "near"}
    ux.tl.umap(adata, densmap=True)
    adata.obsm["X_pca"] = ours.obsm["X_pca"]
    assert density_correlation(adata) > 0.85


def test_a_rebuilt_graph_brings_its_own_distances():
    adata = ux.pp.neighbors(uneven(), copy=True)
    adata.obsm["X_pca"] = np.roll(uneven(seed=1).obsm["X_pca"], 1, axis=0)
    with pytest.warns(UserWarning, match="rebuilt"):
        ux.tl.umap(adata, densmap=True)
    assert density_correlation(adata) > 0.85


@pytest.mark.parametrize("off", [{"dens_lambda": 0}, {"dens_frac": 0}])
def test_no_weight_or_no_epochs_is_plain_umap(off):
    assert as_bytes(ux.tl.umap(uneven(), densmap=True, copy=True, **off)) == as_bytes(
        ux.tl.umap(uneven(), copy=True)
    )


def test_more_weight_keeps_more_density():
    scores = [density_correlation(ux.tl.umap(uneven(), densmap=True, dens_lambda=x, copy=True)) for x in (0.05, 2)]
    assert scores[0] < scores[1] - 0.05


def test_parameters_are_recorded():
    params = ux.tl.umap(uneven(90), densmap=True, dens_lambda=1, dens_frac=1, copy=True).uns["umap"]["params"]
    assert (params["densmap"], params["dens_lambda"], params["dens_frac"]) == (True, 1, 1)


def test_threads_do_not_change_the_bits():
    adata = ux.pp.neighbors(cells(blobs(7001)[0]), copy=True)
    one, many = (ux.tl.umap(adata, densmap=True, maxiter=20, n_jobs=n, copy=True) for n in (1, 3))
    assert as_bytes(one.obsm) == as_bytes(many.obsm)


@pytest.mark.parametrize("n_distinct", [1, 5, 200])
def test_twins_give_a_finite_layout(n_distinct):
    points = blobs(300)[0]
    points[n_distinct:] = points[np.arange(n_distinct, 300) % min(n_distinct, 5)]
    assert np.abs(ux.tl.umap(cells(points), densmap=True, copy=True).obsm["X_umap"]).max() < 200


def test_cells_without_edges_do_not_upset_the_rest():
    ours, kept = ux.pp.neighbors(uneven(), copy=True), sparse.diags((np.arange(900) >= 30).astype(float))
    adata = with_graph(kept @ ours.obsp["connectivities"] @ kept)
    adata.obsp["distances"] = kept @ ours.obsp["distances"] @ kept
    ux.tl.umap(adata, densmap=True)
    adata.obsm["X_pca"] = ours.obsm["X_pca"]
    assert np.isfinite(adata.obsm["X_umap"]).all()
    assert density_correlation(adata[30:]) > 0.85


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"dens_lambda": -1}, ValueError, "`dens_lambda` must be between"),
        ({"dens_frac": 1.5}, ValueError, "`dens_frac` must be between"),
        ({"dens_frac": "half"}, TypeError, "`dens_frac` must be a number"),
        ({"densmap": 2.0}, TypeError, "True or False"),
        ({"neighbors_key": "connectivities"}, ValueError, "needs each cell's distances"),
    ],
)
def test_bad_arguments_are_refused_and_nothing_is_written(arguments, error, message):
    adata = ux.pp.neighbors(uneven(90), copy=True)
    before = as_bytes(adata)
    with pytest.raises(error, match=message):
        ux.tl.umap(adata, **{"densmap": True} | arguments)
    assert as_bytes(adata) == before


def test_nan_distances_are_refused():
    adata = ux.pp.neighbors(uneven(90), copy=True)
    adata.obsp["distances"].data[3] = np.nan
    with pytest.raises(ValueError, match="has negative or NaN distances"):
        ux.tl.umap(adata, densmap=True)


def test_a_coalesced_graph_takes_density_from_its_parts():
    adata = uneven()
    adata.obsm["X_protein"] = 100 * uneven(seed=1).obsm["X_pca"]
    for name in ("X_pca", "X_protein"):
        ux.pp.neighbors(adata, use=name, key_added=f"by_{name}")
    ux.pp.coalesce(adata, ["by_X_pca", "by_X_protein"])
    ux.tl.umap(adata, densmap=True)
    assert density_correlation(adata) > 0.8
