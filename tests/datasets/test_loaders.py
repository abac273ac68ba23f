import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree

import sc_umapx as ux
from sc_umapx.datasets import _tissue_t_cells


@pytest.fixture
def offline(real_data, monkeypatch):
    monkeypatch.setenv("SC_UMAPX_DATA", str(real_data / "downloads"))
    monkeypatch.setattr("pooch.core.stream_download", lambda url, *_, **__: pytest.fail(f"would download {url}"))


def test_t_cells_are_gated_and_unnamed_channels_borrow_a_panel(write_fcs, monkeypatch):
    panel = ["CD19", "CD3-IgD", *_tissue_t_cells.MARKERS[1:]]
    rest = np.arange(17) * 100
    t_cell, b_cell, other = [0, 9000, *rest], [9000, 9000, *rest], [0, 0, *rest]
    files = [
        write_fcs("412C_mLN_026", [other, t_cell, t_cell], [""] * len(panel)),
        write_fcs("428_Donor_Lung_029", [t_cell, b_cell, other], panel),
    ]
    monkeypatch.setattr(_tissue_t_cells, "fetch", lambda _: files)
    adata = ux.datasets.tissue_t_cells()
    np.testing.assert_allclose(adata.X, np.arcsinh(np.array([t_cell[1:]] * 3) / 250), rtol=1e-6)
    assert list(adata.obs["tissue"]) == ["Lymph node", "Lymph node", "Lung"]
    assert list(adata.obs["donor"]) == ["412C", "412C", "428C"]


@pytest.mark.usefixtures("offline")
def test_tissue_t_cells_are_those_that_the_authors_gated(real_data):
    adata, theirs = ux.datasets.tissue_t_cells(), ad.read_h5ad(real_data / "tissue_t_cells.h5ad")
    distances, rows = KDTree(theirs.X).query(adata.X, distance_upper_bound=1e-3)
    shared = np.isfinite(distances)
    assert shared.sum() > 0.99 * max(adata.n_obs, theirs.n_obs)
    for key in ("tissue", "donor"):
        expected = theirs.obs[key].astype(str).replace("Mesenteric LN", "Lymph node").to_numpy()[rows[shared]]
        np.testing.assert_array_equal(adata.obs[key][shared].astype(str), expected)


@pytest.mark.usefixtures("offline")
def test_blood_t_nk_has_each_event_once_and_lineages_with_their_markers():
    adata = ux.datasets.blood_t_nk()
    assert (adata.shape, adata.obs["lineage"].isna().sum()) == ((86_018 - 2056, 30), 2056)
    medians = adata.to_df().groupby(adata.obs["lineage"]).median()
    highest = medians[["CD4", "CD8", "CD161", "TCRgd", "CD56"]].idxmax()
    assert highest.tolist() == ["CD4 T", "CD8 T", "MAIT/NKT", "gamma-delta T", "NK"]


@pytest.mark.usefixtures("offline")
def test_pbmc_cite_has_the_published_counts_and_types_near_published_gates(real_data, tmp_path):
    ux.datasets.pbmc_cite().write_h5ad(tmp_path / "pbmc.h5ad")
    adata, theirs = ad.read_h5ad(tmp_path / "pbmc.h5ad"), ad.read_h5ad(real_data / "pbmc10k_cite.h5ad")
    assert (adata.layers["counts"] != theirs.X).nnz == 0
    np.testing.assert_array_equal(adata.obsm["protein_counts"], theirs.obsm["protein_counts"])
    np.testing.assert_allclose(adata.X.expm1().sum(axis=1), 10_000, rtol=1e-3)
    assert adata.obsm["X_pca"].shape == (6855, 50)
    assert list(adata.obsm["X_protein"]) == list(theirs.uns["protein_names"])
    table = pd.crosstab(theirs.obs["cell_type"], adata.obs["cell_type"]).drop("undefined")
    assert table.max(axis=1).sum() > 0.95 * table.sum().sum()
