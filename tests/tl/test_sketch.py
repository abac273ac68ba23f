import anndata as ad
import numpy as np
import pytest
from helpers import as_bytes, blobs, cells, purity
from mapped import ingested

import sc_umapx as ux


@pytest.fixture(scope="module")
def atlas():
    """Four common types, and a fifth of 30 cells in 60,000."""
    points, types = blobs(60_000, apart=3)
    points[-30:, 9] += 12
    points[-30:] = points[-1] + np.random.default_rng(0).normal(size=(30, 10))
    types[-30:] = 4
    adata = cells(points, types)
    ux.tl.umap(adata, sketch=2000)
    return adata


def test_a_sketch_keeps_a_rare_type_that_a_uniform_one_would_lose(atlas):
    chosen, types = atlas.obs["umap_sketch"], np.asarray(atlas.obs["cell_type"], int)
    assert chosen.sum() == 2000
    assert chosen[types == 4].sum() >= 20  # by chance, 1
    np.testing.assert_allclose(np.bincount(types[chosen])[:4] / 2000, 0.25, atol=0.05)
    assert purity(atlas.obsm["X_umap"], types) > 0.999
    assert purity(atlas.obsm["X_umap"], types == 4) > 1 - 3 / 60_000
    assert not atlas.obsp


def test_a_sketch_keeps_a_rare_type_that_is_no_farther_out_than_noisy_cells():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(60_000, 40)) * rng.lognormal(0, 0.3, (60_000, 1))
    points[:60] = 5 * np.eye(40)[39] + 0.7 * rng.normal(size=(60, 40))
    points[:, :12] *= 1.2
    adata = cells(points.astype(np.float32))
    ux.tl.umap(adata, sketch=3000)
    assert adata.obs["umap_sketch"].iloc[:60].sum() >= 12  # by chance, 3


def test_a_sketched_file_is_a_reference_that_places_its_cells_again(atlas, tmp_path):
    atlas.write_h5ad(tmp_path / "atlas.h5ad")
    rows = np.flatnonzero(~atlas.obs["umap_sketch"])[-500:]
    query = ingested(atlas.obsm["X_pca"][rows], ad.read_h5ad(tmp_path / "atlas.h5ad"))
    np.testing.assert_array_equal(query.obsm["X_umap"], atlas.obsm["X_umap"][rows])
    assert list(query.obs["cell_type"]) == list(atlas.obs["cell_type"].iloc[rows])


def test_threads_do_not_change_a_sketch_and_the_seed_does(atlas):
    same, other = (
        ux.tl.umap(cells(atlas.obsm["X_pca"]), sketch=2000, copy=True, n_jobs=1, random_state=seed)
        for seed in (0, 1)
    )
    np.testing.assert_array_equal(same.obsm["X_umap"], atlas.obsm["X_umap"])
    assert (other.obs["umap_sketch"] != same.obs["umap_sketch"]).any()


def test_a_sketch_of_everything_is_the_plain_layout():
    adata = cells(blobs()[0])
    plain = ux.tl.umap(adata, copy=True)
    ux.tl.umap(adata, sketch=10**6)
    np.testing.assert_array_equal(adata.obsm["X_umap"], plain.obsm["X_umap"])


def test_a_sketch_follows_a_stored_graphs_settings_a_start_and_several_views():
    points, types = blobs(1500)
    adata = cells(points, types)
    ux.pp.neighbors(adata, 8, 6, metric="cosine")
    ux.tl.umap(adata, sketch=300, init_pos=points[:, :2], key_added="small")
    params = adata.uns["small"]["sc_umapx"]["graph"]["params"]
    assert (params["n_neighbors"], params["n_pcs"], params["metric"]) == (8, 6, "cosine")
    assert adata.obs["small_sketch"].sum() == 300
    adata.obsm["X_protein"] = np.where(np.arange(1500)[:, None] % 3, points[:, 5:], np.nan)
    ux.tl.umap(adata, sketch=300, use=["X_pca", "X_protein"])
    assert purity(adata.obsm["X_umap"], types) > 0.99


def test_a_mudata_is_sketched_by_its_modalities():
    mudata = pytest.importorskip("mudata")
    points, types = blobs(1500)
    parts = {"rna": cells(points), "prot": ad.AnnData(points[:, 5:])[:1000].copy()}
    ux.tl.umap(mdata := mudata.MuData(parts), sketch=300)
    assert purity(mdata.obsm["X_umap"], types) > 0.99
    query = ux.tl.ingest(mudata.MuData({name: part.copy() for name, part in parts.items()}), mdata, copy=True)
    is_mapped = ~mdata.obs["umap_sketch"]
    np.testing.assert_array_equal(query.obsm["X_umap"][is_mapped], mdata.obsm["X_umap"][is_mapped])


def test_identical_cells_can_be_sketched():
    adata = cells(np.ones((3000, 3)))
    ux.tl.umap(adata, sketch=100)
    assert adata.obs["umap_sketch"].sum() == 100
    assert np.isfinite(adata.obsm["X_umap"]).all()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"sketch": 1}, ValueError, "at least 2"),
        ({"sketch": 0.1}, TypeError, "whole number"),
        ({"sketch": 50, "densmap": True}, ValueError, "densmap"),
        ({"sketch": 50, "use": "X_scVI"}, KeyError, "X_scVI"),
        ({"sketch": 50, "key_added": "X_pca"}, ValueError, "another `out`"),
    ],
)
def test_bad_requests_are_refused_and_nothing_is_written(options, error, message):
    adata = cells(blobs()[0])
    before = as_bytes(adata)
    with pytest.raises(error, match=message):
        ux.tl.umap(adata, **options)
    assert as_bytes(adata) == before
