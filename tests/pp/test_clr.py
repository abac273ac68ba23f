import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from anndata import AnnData, read_h5ad
from helpers import as_bytes
from scipy import sparse

import sc_umapx as ux

COUNTS = np.random.default_rng(0).negative_binomial(1, 0.1, (53, 7))


def normalised(counts, **options):
    return ux.pp.clr(AnnData(counts), copy=True, **options).X


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("container", [np.array, sparse.csr_matrix])
def test_it_agrees_with_muon(axis, container):
    muon = pytest.importorskip("muon")
    expected = muon.prot.pp.clr(AnnData(COUNTS.astype(float)), inplace=False, axis=axis).X
    adata = AnnData(counts := container(COUNTS))
    ux.pp.clr(adata, axis=axis)
    assert sparse.issparse(adata.X) == sparse.issparse(counts)
    np.testing.assert_allclose(adata.to_df(), expected, rtol=1e-6)
    assert as_bytes(counts) == as_bytes(container(COUNTS))


def test_cells_that_were_not_measured_stay_nan_and_do_not_count():
    result = normalised(np.vstack([COUNTS, np.full((4, 7), np.nan)]))
    assert np.isnan(result[53:]).all()
    np.testing.assert_array_equal(result[:53], normalised(COUNTS))


def test_antibodies_among_genes_or_in_obsm_go_to_obsm_with_their_names():
    kinds = ["Gene Expression"] * 7 + ["Antibody Capture"] * 7
    adata = AnnData(sparse.csr_matrix(np.hstack([COUNTS + 1, COUNTS])), var={"feature_types": kinds})
    adata.obsm["counts"] = pd.DataFrame(COUNTS, adata.obs_names, adata.var_names[7:])
    before = as_bytes(adata.X)
    ux.pp.clr(adata)
    ux.pp.clr(adata, use="counts", key_added="again")
    assert as_bytes(adata.X) == before
    pd.testing.assert_frame_equal(adata.obsm["X_protein"], adata.obsm["again"])
    np.testing.assert_array_equal(adata.obsm["X_protein"], normalised(COUNTS))


def test_in_a_mudata_the_protein_modality_is_meant():
    mudata = pytest.importorskip("mudata")
    mdata = mudata.MuData({"rna": AnnData(COUNTS), "adt": AnnData(COUNTS * 2, layers={"counts": COUNTS})})
    ux.pp.clr(mdata, layer="counts")
    np.testing.assert_array_equal(mdata["adt"].X, normalised(COUNTS))
    np.testing.assert_array_equal(mdata["rna"].X, COUNTS)


def test_values_that_are_not_counts_are_refused_or_warned_of():
    with pytest.raises(ValueError, match="not counts"):
        normalised(COUNTS - 1)
    with pytest.raises(ValueError, match="`axis`"):
        normalised(COUNTS, axis=2)
    with pytest.raises(ValueError, match="gex_only=False"):
        ux.pp.clr(AnnData(COUNTS, var={"feature_types": ["Gene Expression"] * 7}))
    with pytest.warns(UserWarning, match="normalised already"):
        normalised(normalised(COUNTS))


@pytest.mark.filterwarnings("ignore")
def test_a_10x_file_reaches_a_joint_embedding(real_data):
    mudata = pytest.importorskip("mudata")
    adata = sc.read_10x_h5(real_data / "formats" / "hao_rna_adt_tiny_10x.h5", gex_only=False)
    mdata = mudata.MuData(adata)
    ux.pp.clr(mdata)
    mdata["rna"].X = mdata["rna"].X.log1p()
    ux.tl.umap(mdata)
    assert [name.split(":")[0] for name in mdata.uns["neighbors"]["sc_umapx"]["views"]["name"]] == ["rna", "prot"]
    assert np.isfinite(mdata.obsm["X_umap"]).all()


def test_antibodies_with_a_slash_can_be_saved(tmp_path):
    var = pd.DataFrame({"feature_types": ["Gene Expression", *["Antibody Capture"] * 2]}, ["g", "CD11a/CD18", "b"])
    adata = AnnData(COUNTS[:, :3], var=var)
    with pytest.warns(UserWarning, match="'CD11a/CD18': 'CD11a_CD18'"):
        ux.pp.clr(adata)
    adata.write_h5ad(tmp_path / "cells.h5ad")
    assert list(read_h5ad(tmp_path / "cells.h5ad").obsm["X_protein"]) == ["CD11a_CD18", "b"]
    adata.var_names = ["g", "CD11a/CD18", "CD11a_CD18"]
    with pytest.raises(ValueError, match="would be confused"):
        ux.pp.clr(adata)
