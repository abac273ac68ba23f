"""Scores of embeddings of several views, on AnnData and MuData."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from anndata import AnnData
from helpers import blobs, cells
from mudata import MuData, read_h5mu
from sklearn import manifold

import sc_umapx as ux

VIEWS = ["X_pca", "X_protein"]


@pytest.fixture
def adata():
    points, types = blobs(n_features=16, apart=2)
    adata = cells(points[:, :10], types)
    adata.obsm["X_protein"] = 50 * points[:, 10:]
    return adata


def as_mudata(adata, protein_cells=slice(None, None, -1)):
    parts = {
        name: AnnData(adata.obsm[key], obs=adata.obs) for name, key in zip(["rna", "prot"], VIEWS, strict=True)
    }
    for name, part in parts.items():
        part.var_names = name + part.var_names
    return MuData({"rna": parts["rna"], "prot": parts["prot"][protein_cells].copy()})


def test_a_joint_embedding_is_scored_against_the_weighted_views(adata):
    ux.pp.neighbors(adata, use=[*VIEWS, "cell_type"], weights=[1, 0.5, 1])
    ux.tl.umap(adata)
    rna, protein = (adata.obsm[key] / np.sqrt(adata.obsm[key].var(axis=0).sum()) for key in VIEWS)
    expected = manifold.trustworthiness(np.hstack([rna, 0.5 * protein]), adata.obsm["X_umap"], n_neighbors=15)
    assert ux.metrics.trustworthiness(adata) == pytest.approx(expected, abs=1e-4)
    with pytest.raises(ValueError, match="Set `use` along with `metric`"):
        ux.metrics.trustworthiness(adata, metric="cosine")


def test_a_coalesced_graph_is_scored_against_the_views_of_its_parts(adata):
    for key in VIEWS:
        ux.pp.neighbors(adata, use=key, key_added=key)
    ux.pp.coalesce(adata, VIEWS)
    ux.tl.umap(adata)
    side_by_side = np.hstack([adata.obsm[key] / np.sqrt(adata.obsm[key].var(axis=0).sum()) for key in VIEWS])
    expected = manifold.trustworthiness(side_by_side, adata.obsm["X_umap"], n_neighbors=15)
    assert ux.metrics.trustworthiness(adata) == pytest.approx(expected, abs=1e-4)
    ux.tl.reliability(adata, n_runs=1)
    assert (adata.obs[["umap_reliability", "umap_stability"]].median() > 0.8).all()


def test_a_mudata_scores_as_the_same_views_in_an_anndata(adata, tmp_path):
    mdata = as_mudata(adata)
    ux.pp.neighbors(adata, use=VIEWS)
    ux.tl.umap(adata)
    ux.tl.umap(mdata)
    for data in (adata, mdata):
        ux.tl.reliability(data, n_runs=1)
    mdata.write(tmp_path / "cells.h5mu")
    mdata = read_h5mu(tmp_path / "cells.h5mu")
    columns = ["umap_reliability", "umap_stability"]
    np.testing.assert_array_equal(mdata.obs[columns], adata.obs[columns])
    np.testing.assert_array_equal(
        ux.metrics.quality(mdata, label_key="prot:cell_type"), ux.metrics.quality(adata, label_key="cell_type")
    )
    assert ux.metrics.continuity(mdata, use="prot") == ux.metrics.continuity(adata, use="X_protein")
    assert ux.metrics.reproducibility(mdata, sizes=0.7, n_repeats=1)["distance_correlation"][0] > 0.7
    ax = ux.pl.parameter_grid(mdata, 15, 0.5, color="rna:cell_type", show=False)
    assert ax.collections[0].get_offsets().shape == (adata.n_obs, 2)
    plt.close("all")


def test_a_view_that_some_cells_lack_is_left_out_of_the_scores_with_a_warning(adata):
    mdata = as_mudata(adata, slice(200))
    ux.tl.umap(mdata)
    with pytest.warns(UserWarning, match=r"Some cells lack `mod\['prot'\]"):
        trust = ux.metrics.trustworthiness(mdata)
    assert trust == pytest.approx(ux.metrics.trustworthiness(mdata, use="rna"), abs=1e-5)
    assert ux.tl.reliability(mdata, copy=True).obs["umap_reliability"].notna().all()


@pytest.mark.parametrize("arguments", [{"densmap": True}, {"output_metric": "torus"}])
def test_further_runs_are_of_the_same_kind(adata, arguments):
    ux.tl.umap(adata, min_dist=0.2, **arguments)
    ax = ux.pl.parameter_grid(adata, 15, 0.2, umap_kwargs=arguments, show=False)
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), adata.obsm["X_umap"])
    plt.close("all")
    ux.tl.reliability(adata, n_runs=1)
    assert adata.obs["umap_stability"].median() > 0.5
    table = ux.metrics.reproducibility(adata, sizes=1, n_repeats=1)
    assert table["distance_correlation"][0] > 0.5
    assert table["procrustes_correlation"].isna()[0] == ("output_metric" in arguments)
